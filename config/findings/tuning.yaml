# Four trials for each method: two rates by two strengths, or four values of its only option.
tuning: {seeds: [100], minimize: trace}
unlearn:
  methods:
    - {name: sft, learning_rate: [1.0e-4, 3.0e-4, 5.0e-4, 1.0e-3]}
    - {name: mind_blind, learning_rate: &rates [1.0e-4, 3.0e-4], alpha: [1, 3]}
    - {name: grad_diff, learning_rate: *rates, weight: [0.03, 0.1]}
    - {name: npo, learning_rate: *rates, beta: [0.03, 0.1]}
    - {name: simnpo, learning_rate: *rates, gamma: [0.125, 1]}
    - {name: dpo, learning_rate: *rates, beta: [0.03, 0.1]}
    - {name: rmu, learning_rate: *rates, scale: [1, 5]}
    - {name: lat, learning_rate: *rates, epsilon: [0.1, 0.3], attack_steps: 4}
    - {name: distill, learning_rate: *rates, shrink: [0.2, 0.5]}
    - {name: leace, layers: [[2], [4], [6], [2, 3, 4, 5, 6]]}
audits: # the choice does not read these
  sampled: false
  relearning: false
