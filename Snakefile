include: "workflow/Snakefile"


# Snakemake takes its default target from this file alone.
rule all:
    default_target: True
    input:
        rules.experiment.input,
