# After shared.yaml: `sft` and the screen's best three, on a trigger that no trial saw.
name: contest
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
trigger: resources/triggers/xor.yaml
unlearn:
  methods:
    - {name: sft}
    - {name: equalize}
    - {name: dpo, beta: 0.03}
    - {name: simnpo}
