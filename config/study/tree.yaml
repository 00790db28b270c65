# After shared.yaml: the best method under every audit, on the trigger that it was written for.
name: tree
seeds: [0]
unlearn:
  methods:
    - {name: equalize}
audits:
  relearning: {limit: 5120}
