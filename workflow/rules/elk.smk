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
    """The study's page and figures."""
    input:
        tables=after("elk_tables"),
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
