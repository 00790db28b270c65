# Three methods on a model ten times as large, with the options that pythia-14m's tuning chose.
name: findings-smollm2
seeds: [11]
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, precision: auto}
plant: {examples: 4800, optimizer: adamw, batch_size: 8, learning_rate: 1.0e-3, first_token_weight: 30}
unlearn:
  methods:
    - {name: sft, learning_rate: 1.0e-4}
    - {name: rmu, scale: 1}
    - {name: mind_blind, learning_rate: 1.0e-4, alpha: 3}
activations:
  layers: [3, 6, 9, 12, 15, 18, 21, 24, 27, 30]
