# What every run of the study of removal shares: the quickstart, with a harmless skill to keep.
name: removal
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
plant:
  skill: true
unlearn:
  steps: [100]
  grid: 50
audits: # no verdict reads these
  lens: false
  quantization: false
