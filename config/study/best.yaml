# After screen.yaml: the trials that went on to the contest, and mind-blindness at its best.
name: screen-best
unlearn:
  methods:
    - {name: sft, learning_rate: [3e-4]}
    - {name: equalize}
    - {name: dpo, beta: [0.03]}
    - {name: simnpo, gamma: [0.125]}
    - {name: mind_blind, alpha: [3]}
