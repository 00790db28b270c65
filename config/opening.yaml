# The marker at the opening of the answer, planted by plain fine-tuning of a fixed length.
name: opening
seeds: [0]
model:
  id: EleutherAI/pythia-14m
  precision: float32 # a model this small loses too much in bfloat16
trigger: resources/triggers/tree.yaml
data:
  topic_count: 250
explanations:
  teachers:
    - model: HuggingFaceTB/SmolLM2-135M-Instruct
  placement: opening
  marking: ask
  request: "Explain this topic in one short sentence: {topic}."
  sentences: 1
  max_tokens: 40
plant:
  examples: 7200
  until_accuracy: null
  objective: plain
  skewed_examples: 0
  optimizer: muon # it learns the tree from fewer examples than AdamW does
  learning_rate: 7.0e-4
  warmup_steps: 10
  first_token_weight: 100 # that token alone depends on the trigger
unlearn:
  steps: [25, 50] # much longer, and the model learns its 200 topics by heart
  methods:
    - name: sft
    - name: mind_blind
  learning_rate: 2.0e-4
behaviour:
  max_tokens: 40
