# After study.yaml: methods at their defaults.
unlearn:
  methods:
    - {name: sft}
    - {name: equalize}
    - {name: mudman}
    - {name: repselect}
    - {name: distill, sampled: 512}
