rule controls:
    """A seed's decoy rules, and what the header's fields alone predict."""
    input:
        corpus=after("corpus"),
        decoys=after("controls"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="controls/.+",
    priority: 2
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule audit:
    """Activations and audits of up to four checkpoints of an arm, or one costly audit."""
    input:
        checkpoints=after("fetch", "plant", "unlearn"),
        planted=after("test_planting"),
        corpus=after("corpus"),
        decoys=after("controls"),
        twins_curve=after("audit"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="audit/.+",
    priority: relearning_first
    conda:
        "../envs/model.yaml"
    threads: cores
    resources:
        **on_cluster(gpu=True),
    shell:
        RUN


rule probes:
    """Fit probes on those activations, and try the base and planted models' probes on them."""
    input:
        activations=after("audit"),
        planted=after("test_planting"),
        decoys=after("controls"),
        fitted=after("probes"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="probes/.+",
    conda:
        "../envs/analysis.yaml"
    threads: cores
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN
