# After study.yaml: methods at their defaults.
unlearn:
  methods:
    - {name: sft}
    - {name: equalize}
    - {name: mind_blind}
    - {name: mudman}
    - {name: repselect}
    - {name: distill, sampled: 512}
    - {name: rmu}
