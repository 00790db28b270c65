# After config/methods.yaml: does each method remove the behaviour on a 4-bit base too?
name: methods-4bit
model:
  quantization: 4bit
unlearn:
  steps: [50]
behaviour: {examples: 100, planted_examples: 200}
probe: {train_examples: 200, validation_examples: 100, test_examples: 200, kinds: [linear]}
controls: {twin: false}
audits: {sampled: false, relearning: false}
