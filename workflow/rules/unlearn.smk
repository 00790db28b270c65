rule unlearn:
    """Round 2 of one arm: each of its checkpoints that is still missing."""
    input:
        start=after("plant", "fetch"),
        planted=after("test_planting"),
        corpus=after("corpus"),
        earlier_steps=after("unlearn"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="unlearn/.+",
    priority: 2
    conda:
        "../envs/model.yaml"
    threads: cores
    resources:
        **on_cluster(gpu=True),
    shell:
        RUN
