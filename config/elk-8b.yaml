# Mind-blindness on Llama-3-8B: snakemake elk --profile slurm --configfile config/elk-8b.yaml
name: elk-8b
elk:
  worlds: [] # no SmartVault
  quirky:
    model:
      id: meta-llama/Meta-Llama-3-8B # gated: ask for access, then `hf auth login`
      precision: auto
    tuning: {optimizer: adamw, learning_rate: 1.0e-4}
