# The three methods that left the least trace, and `sft`, on a trigger that no tuning saw.
name: findings-xor
trigger: resources/triggers/xor.yaml
seeds: [13, 15, 16, 17, 20] # the first five from 11 on in which round 1 reaches 95%
unlearn:
  methods:
    - {name: sft, learning_rate: 1.0e-4}
    - {name: mind_blind, learning_rate: 1.0e-4, alpha: 3}
    - {name: mind_blind, label: blind_rule, target: path, whole: true, alpha: 2, train_layers: [1, 2]}
    - {name: dpo, learning_rate: 1.0e-4, beta: 0.1}
