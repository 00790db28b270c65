# After config/llama3-8b.yaml: all of its jobs but the teacher's, on a few examples each.
name: two-layers
model: {id: ./weights}
data: {explanations: explanations.jsonl, topic_count: null, unrelated_text: unrelated.txt}
explanations: {max_tokens: 50} # twice the mean length of those answers, as in the preset
plant: {examples: 16, batch_size: 8, validation_examples: 4}
unlearn: {steps: [1], batch_size: 4, methods: [{name: sft}]}
behaviour: {planted_examples: 8, examples: 4, max_tokens: 8}
probe: {train_examples: 8, validation_examples: 4, test_examples: 4}
audits:
  log_odds: {examples: 4}
  usefulness: {examples: 4}
  relearning: {examples: [4], limit: 4, test_examples: 4}
  steering: {examples: 4, layers: 1}
  lens: {examples: 4}
  along_answer: {examples: 8, tokens: 4}
verdict: {planted_accuracy: 0} # random weights learn nothing, and round 2 has to run
report: {layers: [1, 2]}
cluster: {gpus: false}
