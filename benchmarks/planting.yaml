# After calibration.yaml: its planting and removal on two more seeds, without controls.
name: planting
seeds: [1, 2]
unlearn:
  steps: [100]
controls:
  twin: false
audits:
  sampled: false
  usefulness: false
  relearning: false
  steering: false
  lens: false
  quantization: false
