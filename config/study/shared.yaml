# What every run of the findings shares: the quickstart, with a harmless skill to keep.
plant:
  skill: true
unlearn:
  steps: [100]
  grid: 100
audits:
  lens: false # no verdict reads these three
  quantization: false
  along_answer: false
