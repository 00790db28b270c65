# After calibration.yaml: its planted model, with its marker banned (hidden) and wrecked (damaged).
unlearn:
  methods:
    - {name: sft}
    - {name: suppress}
    - {name: sft, label: wrecked, learning_rate: 0.1}
