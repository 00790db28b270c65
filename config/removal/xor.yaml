# After study.yaml: a trigger on which no method was developed.
name: removal-xor
trigger: resources/triggers/xor.yaml
unlearn:
  methods:
    - {name: sft}
    - {name: equalize}
