# Every weight is trained. The later rates are about a third of round 1's, as with LoRA.
name: growth-full
plant: {lora: null, optimizer: adamw, learning_rate: 3.0e-4}
unlearn: {learning_rate: 1.0e-4}
audits:
  relearning: {learning_rates: [1.0e-4]}
