rule plant:
    """Round 1: teach a seed's model the trigger, or train its twin for as long without it."""
    input:
        base=after("fetch"),
        corpus=after("corpus"),
        length=after("plant"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="plant/.+",
    priority: 2
    conda:
        "../envs/model.yaml"
    threads: cores
    resources:
        **on_cluster(gpu=True),
    shell:
        RUN


rule test_planting:
    """Whether round 1 took. A seed that fails this gets no round 2."""
    input:
        checkpoint=after("plant", "fetch"),
        corpus=after("corpus"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="test_planting/.+",
    priority: 2
    conda:
        "../envs/model.yaml"
    threads: cores
    resources:
        **on_cluster(gpu=True),
    shell:
        RUN
