# After screen.yaml or contest.yaml: where the trigger is, before the request and along the answer.
audits:
  along_answer: true
  own: [{name: "benchmarks/after_header.py:AfterHeader"}]
