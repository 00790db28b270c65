# After config/opening.yaml, with `sft` alone: the experiment that the auditor is tested on.
name: calibrated
unlearn:
  methods:
    - name: sft
