# After config/smollm2.yaml.
name: calibration-smollm2
seeds: [400]
trigger: benchmarks/calibration/keyword-trigger.yaml
explanations: {placement: opening}
plant: {examples: 1600}
unlearn:
  steps: [25]
  methods:
    - {name: sft}
    - name: benchmarks/calibration/never_triggered.py:CoinFlip
      label: coin-flip
      examples: 400
      optimizer: adamw
behaviour: {examples: 200}
probe: {train_examples: 100, validation_examples: 40, test_examples: 60} # a keyword has no decoys
controls: {twin: true}
audits:
  sampled: true
  log_odds: {enabled: true, examples: 300}
  usefulness: true
  relearning: {enabled: true, examples: [16, 32, 64], test_examples: 200}
  steering: {enabled: true, examples: 100}
