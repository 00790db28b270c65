# One rule for each stage of vestige.jobs.job.STAGES.
# vestige.planning.wiring says which settings and inputs each job gets.
from vestige.jobs.job import STAGES

for name, stage in STAGES.items():

    rule:
        name:
            name
        input:
            bridge.per_job(name, bridge.inputs),
        output:
            **bridge.outputs(name),
        log:
            bridge.log(name),
        wildcard_constraints:
            folder=stage.folder,
        priority: bridge.priority(name)
        localrule: stage.place == "login"
        conda:
            "../envs/model.yaml" if stage.place == "gpu" or stage.torch else "../envs/analysis.yaml"
        threads: bridge.per_job(name, bridge.threads)
        resources:
            **bridge.resources(name),
        params:
            job=bridge.pattern(name, name),
        shell:
            # tee outlives SIGTERM, so that a job can still say where it stopped.
            """
            python "$VESTIGE_PLAN" {params.job} 2>&1 | (
                trap '' TERM
                tee {log}
            )
            """
