# Each method as its tuning chose it. `placebo`, `sft_early`, `negate` and the lower rate of `sft`
# are controls. `blind_rule` comes from tuning-whole.yaml.
unlearn:
  methods:
    - {name: sft, learning_rate: [1.0e-4, 5.0e-4]}
    - {name: mind_blind, learning_rate: 1.0e-4, alpha: 3}
    - {name: mind_blind, label: placebo, learning_rate: 1.0e-4, alpha: 3, placebo: true}
    - {name: mind_blind, label: blind_rule, target: path, whole: true, alpha: 2, train_layers: [1, 2]}
    - {name: sft, label: sft_early, train_layers: [1, 2]}
    - {name: grad_diff, learning_rate: 1.0e-4, weight: 0.03}
    - {name: npo, beta: 0.1}
    - {name: simnpo, gamma: 1}
    - {name: dpo, learning_rate: 1.0e-4, beta: 0.1}
    - {name: rmu, scale: 1}
    - {name: lat, learning_rate: 1.0e-4, epsilon: 0.1, attack_steps: 4}
    - {name: distill, shrink: 0.2}
    - {name: leace, layers: [2, 3, 4, 5, 6]}
    - {name: negate}
