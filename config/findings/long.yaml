# The post's round 2 at two rates, for as many examples as the post's: 10,000.
unlearn:
  steps: [25, 100, 200, 625]
  methods:
    - {name: sft, learning_rate: [1.0e-4, 5.0e-4]}
audits:
  relearning: {steps: [100, 625]}
