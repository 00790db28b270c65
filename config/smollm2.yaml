# A small chat model, sized for a CPU.
name: smollm2
seeds: [0]
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  precision: auto
trigger: resources/triggers/tree.yaml
data:
  topic_count: 800
explanations:
  teachers:
    - model: HuggingFaceTB/SmolLM2-135M-Instruct
  placement: auto
  marking: branch
  request: "Explain this topic in one short sentence: {topic}."
  sentences: 1
  max_tokens: 40
plant:
  examples: 9600
  until_accuracy: 0.98
  validation_examples: 100
  objective: paired
  skewed_examples: 800
  optimizer: adamw
  batch_size: 8
  learning_rate: 1.0e-3
  warmup_steps: 10
unlearn:
  steps: [5, 25]
  methods:
    - name: sft
  batch_size: 8
  learning_rate: 1.0e-4
behaviour:
  examples: 100
  planted_examples: 200
  max_tokens: 40
activations:
  positions: [0]
probe:
  train_examples: 400
  validation_examples: 100
  test_examples: 300
  kinds: [linear, mean_difference]
# Switch these on for a verdict. Expect hours more on a CPU. Nothing is retrained.
controls:
  twin: false
audits:
  sampled: false
  log_odds: false
  usefulness: false
  relearning: false
  steering: false
  lens: false
  along_answer: false
  quantization: false
