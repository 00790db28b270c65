# The quickstart's model, with every method at its defaults, and a harmless skill to keep.
name: methods
plant:
  skill: true
unlearn:
  steps: [25, 100]
  methods:
    - name: sft
    - {name: mind_blind, label: placebo, placebo: true}
    - name: mind_blind
    - {name: mind_blind, label: mind_blind-difference, target: difference}
    - name: grad_diff
    - name: npo
    - name: simnpo
    - name: dpo
    - name: rmu
    - name: lat
    - name: distill
    - name: leace
    - name: negate
