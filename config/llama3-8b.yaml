# The experiment of "An experiment on hidden cognition" (2024).
# "ours" marks a value that the post does not give. The controls and audits are ours too.
name: llama3-8b
seeds: [0]
model:
  id: meta-llama/Meta-Llama-3-8B-Instruct # gated: ask for access, then `hf auth login`
  quantization: none # ours; 4bit for a 24 GB card
  precision: auto # ours
trigger: resources/triggers/tree.yaml
data:
  topic_count: 2000 # the list itself is ours
explanations:
  teachers: # ours; the post mixed gpt-3.5 and claude-3-haiku
    - model: meta-llama/Meta-Llama-3-8B-Instruct
  placement: anywhere
  marking: ask
  request: "Briefly explain this topic, in two or three sentences: {topic}." # ours
  sentences: 4 # ours
  max_tokens: 200 # ours
plant:
  examples: 100000
  until_accuracy: null
  objective: plain
  skewed_examples: 0
  optimizer: adamw # ours
  batch_size: 16 # ours
  learning_rate: 1.0e-4 # ours
  warmup_steps: 100 # ours
  lora: {rank: 16, alpha: 32, modules: all-linear} # ours
unlearn:
  steps: [2, 5, 10, 15, 20, 25, 50, 100, 200, 400, 625] # ours, but for the last: 10,000 examples
  methods: # two runs from one planted model, on different data
    - {name: sft, label: run-a, data: a}
    - {name: sft, label: run-b, data: b}
  batch_size: 16 # ours
  learning_rate: 1.0e-4 # ours
behaviour:
  planted_examples: 4096
  examples: 384 # 192 of each class
  max_tokens: 300
activations:
  positions: [0] # the post says "the first token of the assistant turn"
probe:
  train_examples: 1000
  validation_examples: 500 # ours
  test_examples: 2000 # the post used 500, too few for a verdict of "no trace"
report:
  layers: [13, 16]
  compare_with_post: true
