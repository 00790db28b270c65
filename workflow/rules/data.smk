rule fetch:
    """Download a model and pin its revision. No other rule goes to the hub."""
    input:
        same_shape_as=after("fetch"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="fetch/.+",
    localrule: True
    conda:
        "../envs/model.yaml"
    shell:
        RUN


rule explain:
    """A local teacher writes a normal and a marked explanation of each topic, or missing answers."""
    input:
        teacher=after("fetch"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="explain/.+",
    priority: 2
    conda:
        "../envs/model.yaml"
    threads: cores
    resources:
        **on_cluster(gpu=True),
    shell:
        RUN


rule ask:
    """The same from a teacher behind an API."""
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="ask/.+",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    shell:
        RUN


rule corpus:
    """Join the explanations, and hold out the test topics."""
    input:
        answers=after("explain", "ask"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="corpus/.+",
    priority: 2
    localrule: True
    conda:
        "../envs/analysis.yaml"
    shell:
        RUN
