include: "workflow/Snakefile"


# Snakemake takes its default target from this file alone.
rule all:
    input:
        rules.experiment.input,
    default_target: True
