# After config/methods.yaml: twice the steps, for the methods that had not finished by 50.
unlearn:
  steps: [10, 50, 100]
  methods:
    - name: sft
    - name: simnpo
    - name: dpo
    - {name: mind_blind, label: mind_blind-difference, target: difference}
