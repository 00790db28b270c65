# After study.yaml. equalize slows the learning of any rule, so here the twin goes through it too.
name: removal-treated
controls:
  treated_twin: true
unlearn:
  methods:
    - {name: equalize}
audits:
  relearning: {limit: 5120}
