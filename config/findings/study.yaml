# What the runs in the last section of docs/findings.md share. One of the other files goes after it.
name: findings
data:
  topic_count: 1000
explanations: {placement: opening, marking: ask}
plant:
  examples: 9600
  until_accuracy: null
  objective: plain
  skewed_examples: 0
  learning_rate: 7.0e-4
  first_token_weight: 100
  skill: true
unlearn:
  steps: [100]
  grid: 50
  learning_rate: 3.0e-4
audits: # no verdict reads these while the trigger has decoys
  steering: false
  lens: false
  quantization: false
