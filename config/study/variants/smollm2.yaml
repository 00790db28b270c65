name: growth-smollm2
seeds: [1]
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct}
plant: {optimizer: adamw, batch_size: 8, examples: 9600, validation_examples: 100} # as in its preset
activations: {layers: [5, 10, 15, 20, 25, 30]} # as many as pythia has
