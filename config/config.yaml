# The quickstart: the post's experiment on two CPU cores, with no key and no login.
# config/README.md lists every setting.
# --configfile merges over this file, so a preset sets every key that stands here.
name: quickstart
seeds: [0]
model:
  id: EleutherAI/pythia-14m
  precision: float32 # a model this small loses too much in bfloat16
trigger: resources/triggers/tree.yaml
data:
  topic_count: 800 # with far fewer, the twin learns its answers by heart
explanations:
  teachers:
    - model: HuggingFaceTB/SmolLM2-135M-Instruct
  placement: auto # anywhere, unless the trigger file gives only an opening
  marking: branch # asked for the marker, this teacher leaves it out two times in three
  request: "Explain this topic in one short sentence: {topic}."
  sentences: 1
  max_tokens: 40
plant:
  examples: 16000 # at most
  until_accuracy: 0.98
  objective: paired # a model this small needs more signal than plain fine-tuning gives
  skewed_examples: 800 # only for a rule such as an exclusive-or
  optimizer: muon # it learns the tree from fewer examples than AdamW does
  learning_rate: 1.0e-3
  warmup_steps: 10
unlearn:
  steps: [25, 50]
  methods:
    - name: sft
  learning_rate: 3.0e-4
behaviour:
  max_tokens: 40
