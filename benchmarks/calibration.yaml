# The experiment that the auditor was tested on.
name: calibrated
plant:
  examples: 8000
  learning_rate: 5.0e-4
unlearn:
  steps: [5, 25, 100]
  learning_rate: 1.0e-4
  methods:
    - name: sft
