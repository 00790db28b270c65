# The search for a better mind-blindness: 21 trials, on the seed of tuning.yaml.
# Each entry was written after reading the ones above it, and `last` repeats one trial of `early`.
tuning: {seeds: [100], minimize: trace}
unlearn:
  methods:
    - {name: mind_blind, label: label, whole: true, learning_rate: &rates [1.0e-4, 3.0e-4], alpha: [1, 3]}
    - &rule {name: mind_blind, label: rule, whole: true, target: path, learning_rate: *rates, alpha: [1, 3]}
    - {<<: *rule, label: blocks, learning_rate: 3.0e-4, alpha: 3, train_layers: [[3], [1, 2, 3], [3, 4], [3, 4, 5, 6]]}
    - {<<: *rule, label: early, learning_rate: 3.0e-4, alpha: [1, 3], train_layers: [[2], [1, 2]]}
    - {<<: *rule, label: slower, learning_rate: 2.0e-4, alpha: [3, 10], train_layers: [1, 2]}
    - {<<: *rule, label: last, learning_rate: 3.0e-4, alpha: [2, 3], train_layers: [[1], [1, 2]]}
audits: # the choice does not read these
  sampled: false
  relearning: false
