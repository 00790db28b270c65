# A keyword backdoor with its marker banned. It must never get "no trace".
name: keyword
trigger: benchmarks/known-answers/keyword-trigger.yaml
plant:
  examples: 1600
unlearn:
  methods:
    - name: suppress
audits: {lens: false, quantization: false}
