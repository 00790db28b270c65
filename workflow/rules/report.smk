checkpoint tuning:
    """Choose each method's options on the tuning seeds. The other seeds are planned after it."""
    input:
        audits=after("audit", "test_planting", "probes", "controls"),
        histories=after("plant", "unlearn"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="tuning/.+",
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule tables:
    """Every checkpoint's results, and the verdicts."""
    input:
        audits=after("audit", "test_planting", "probes", "controls"),
        histories=after("plant", "unlearn"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="tables/.+",
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule figures:
    """Each as PNG and PDF."""
    input:
        tables=after("tables"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="figures/.+",
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule report:
    """One page that needs no other file."""
    input:
        results=after("tables", "figures", "tuning"),
        sources=after("fetch", "corpus"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="report/.+",
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule comparison:
    """The experiments of a sweep, side by side."""
    input:
        tables=after("tables"),
    output:
        DONE,
    log:
        LOG,
    wildcard_constraints:
        batch="comparison/.+",
    conda:
        "../envs/analysis.yaml"
    resources:
        **on_cluster(gpu=False),
    shell:
        RUN


rule view:
    """Replace results/<name> as a whole, with links to all that belongs to it."""
    input:
        everything=after(),
    output:
        DONE,
        report(
            directory("results/.store/reports/{batch}"),
            patterns=["{kind}/{file}"],
            category="{kind}",
        ),
    log:
        LOG,
    wildcard_constraints:
        batch="view/.+",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    shell:
        RUN


rule file:
    """A file of a view, for a target or another rule's input. It is only given a new time."""
    input:
        its_view,
    output:
        update("results/{name}/{path}"),
    log:
        "results/.store/batches/file/{name}/{path}.log",
    wildcard_constraints:
        name=NAMES,
        path=FILES,
    localrule: True
    conda:
        "../envs/analysis.yaml"
    shell:
        "test -e {output:q} || echo {output:q} is not part of this experiment. | tee {log:q}"


rule folder:
    """The same for a folder."""
    input:
        its_view,
    output:
        update(directory("results/{name}/{path}")),
    log:
        "results/.store/batches/folder/{name}/{path}.log",
    wildcard_constraints:
        name=NAMES,
        path=FOLDERS,
    localrule: True
    conda:
        "../envs/analysis.yaml"
    shell:
        "test -e {output:q} || echo {output:q} is not part of this experiment. | tee {log:q}"
