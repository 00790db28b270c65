# The study on a model ten times as large. Options are pythia-14m's, where they carry over.
name: findings-smollm2
seeds: [11, 12]
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, precision: auto}
plant: {examples: 4800, optimizer: adamw, batch_size: 8, learning_rate: 1.0e-3, first_token_weight: 30}
unlearn:
  methods:
    - {name: sft}
    - {name: rmu, scale: 1}
    - {name: mind_blind, alpha: 3}
activations:
  layers: [3, 6, 9, 12, 15, 18, 21, 24, 27, 30]
