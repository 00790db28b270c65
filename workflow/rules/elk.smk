rule quirky_model:
    """Teach a language model one task as both personas, and store its activations."""
    input:
        base=after("fetch"),
        model=after("quirky_model"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="quirky_model/.+",
    conda:
        "../envs/model.yaml"
    threads: cores
    resources:
        **on_cluster(gpu=True),
    shell:
        RUN


rule quirky_reporters:
    """Train the Human Simulator on those activations, and then every reporter and baseline."""
    input:
        activations=after("quirky_model"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="quirky_reporters/.+",
    conda:
        "../envs/model.yaml"
    threads: cores
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule elk_quirky_tables:
    """Reporters by task and layer, the checks, and the aim."""
    input:
        reporters=after("quirky_reporters"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="elk_quirky_tables/.+",
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule elk_world:
    """Train and judge every reporter of one SmartVault world."""
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="elk_world/.+",
    conda:
        "../envs/model.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule elk_tables:
    """Reporters by world, and the choices of α."""
    input:
        worlds=after("elk_world"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="elk_tables/.+",
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule elk_report:
    """The studies' page and figures."""
    input:
        tables=after("elk_quirky_tables", "elk_tables"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="elk_report/.+",
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN
