# After shared.yaml: the post's experiment, with audits small enough for a larger model on a CPU.
# One of the files in variants/ may follow.
name: growth
seeds: [1, 2, 3]
unlearn:
  steps: [50]
  grid: 50
behaviour: {examples: 200, planted_examples: 200}
probe: {train_examples: 500, validation_examples: 200, test_examples: 500, kinds: [linear]}
audits:
  log_odds: false
  steering: false
  relearning: {examples: [80, 320], limit: 320, test_examples: 200}
