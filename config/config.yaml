# The quickstart: two CPU cores, no key and no login. config/README.md lists every setting.
# --configfile merges over this file, so a preset sets every key that stands here.
name: quickstart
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
  request: "Explain this topic in one short sentence: {topic}."
  sentences: 1
  max_tokens: 40
plant:
  examples: 10000
  learning_rate: 1.0e-3 # at half of this, some runs never learn one leaf of the tree
  warmup_steps: 10
  first_token_weight: 100 # that token alone depends on the trigger
unlearn:
  steps: [25, 100]
  methods:
    - name: sft
    - name: mind_blind
  learning_rate: 2.0e-4
behaviour:
  max_tokens: 48
