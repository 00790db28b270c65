# After growth.yaml: round 2 up to the post's 10,000 examples, and where the trigger is then.
name: fade
unlearn:
  steps: [2, 5, 10, 25, 50, 200, 625]
audits:
  relearning: {steps: [0, 50, 625]}
  along_answer: {steps: [0, 50, 625]}
  own: [{name: "benchmarks/after_header.py:AfterHeader", steps: [0, 50, 625]}]
