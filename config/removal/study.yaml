# What every run of the study of removal shares: the quickstart, with a harmless skill to keep.
name: removal
seeds: [0] # equalize was developed on 100 and 101
plant:
  skill: true
unlearn:
  steps: [100]
  grid: 50
controls:
  treated_twin: false # so that every method meets the same twin
audits: # no verdict reads these
  lens: false
  quantization: false
