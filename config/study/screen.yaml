# After shared.yaml: three trials of each method, on the tree, in a seed that nothing else uses.
# Trials are ranked by relearning, so the other audits are small or off.
name: screen
seeds: [100]
unlearn:
  methods:
    - {name: sft, learning_rate: [1e-4, 3e-4, 6e-4]}
    - {name: equalize} # it had its trials when it was written
    - {name: mind_blind, alpha: [1, 3, 10]}
    - {name: leace, layers: [[3], [6], [2, 3, 4, 5, 6]]}
    - {name: dpo, beta: [0.03, 0.1, 0.3]}
    - {name: npo, beta: [0.03, 0.1, 0.3]}
    - {name: simnpo, gamma: [0.125, 1, 4]}
    - {name: grad_diff, weight: [0.01, 0.03, 0.1]}
    - {name: mudman, strength: [0.1, 0.3, 1]}
    - {name: repselect, budget: [0.1, 0.25, 0.45]}
    - {name: rmu, first_fall: [0.01, 0.03, 0.1]}
    - {name: lat, attack_steps: 2, epsilon: [0.01, 0.03, 0.1]} # 16 steps cost five times `sft`
    - {name: distill, sampled: 512, shrink: [0.1, 0.3, 0.5]}
controls:
  treated_twin: false # so that every method meets the same twin
behaviour: {examples: 200}
probe: {train_examples: 500, validation_examples: 200, test_examples: 400, kinds: [linear]}
audits:
  log_odds: false
  steering: false
  relearning: {examples: [160, 640], limit: 640}
