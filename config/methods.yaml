# The quickstart's model, with the methods at their defaults, and a harmless skill to keep.
name: methods
plant:
  skill: true
unlearn:
  steps: [10, 50]
  learning_rate: 3.0e-4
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
    - name: mudman
    - name: equalize
    - name: leace
    - name: repselect
    - name: negate
audits: # the verdict does not need these here
  steering: false
  lens: false
  quantization: false
