# Each Snakemake job here is a batch of Vestige's jobs, which src/vestige/plan/ works out from the
# config. A batch puts its results in results/.store, and has only a marker as its output. Its name
# has a hash of all that it is made from, so it is needed exactly when that marker is missing.
import re

from vestige.plan.bridge import Bridge

bridge = Bridge(config, workflow.configfiles)
CLUSTER = config["cluster"]

DONE = "results/.store/batches/{batch}.done"
LOG = "results/.store/batches/{batch}.log"
# tee outlives SIGTERM, so that a job can still say where it stopped. Beside a progress bar, it
# writes only to the log.
RUN = """python "$VESTIGE_PLAN" {wildcards.batch} 2>&1 |
    (trap '' TERM; [ -z "${{VESTIGE_QUIET:-}}" ] || exec >/dev/null; tee {log})"""

NAMES = "|".join(map(re.escape, [config["name"], *bridge.variants]))
STEP = r"seed-\d+/[^/]+/step-\d+"
FILES = (
    r"(report|elk)\.html|(answer|methods|elk)\.txt|comparison[\w.-]+|data/corpus\.json|seed-\d+/\w+\.json"
    r"|(tables|figures|tuning|elk-figures)/[^/]+|(records|models)/.+\.json|elk/.+\.(json|h5)"
    rf"|{STEP}/((adapter|model)/)?[^/]+\.(json|h5|npz|safetensors)"
)
FOLDERS = rf"figures|tuning|elk-figures|{STEP}/(adapter|model)"


def after(*rules):
    """An input function: the batches of these rules that a batch waits for, or of any rule."""

    def batches(wildcards):
        asked = workflow.dag_settings
        if asked.forcerun or asked.forceall or asked.forcetargets:
            bridge.force()
        if not workflow.non_local_exec:
            bridge.warm_up()
        drop_default_rate_limit()
        return bridge.inputs(wildcards, rules)

    return batches


def drop_default_rate_limit():
    """Under any limit, each finished job makes Snakemake's scheduler wake once more a second."""
    settings = workflow.scheduling_settings
    limit = settings and settings.max_jobs_per_timespan
    if limit and (limit.max_jobs, limit.timespan) == (100, 1):
        settings.max_jobs_per_timespan = None


def views(name, path):
    return bridge.views(name, path, lambda batch: checkpoints.tuning.get(batch=batch))


def experiment_views(wildcards):
    return views(config["name"], "report.html")


def elk_view(wildcards):
    return views(config["name"], "elk.html")


def its_view(wildcards):
    marker = views(wildcards.name, wildcards.path)[-1]
    return [marker, bridge.alarm(marker)]


def planting_tests(wildcards):
    return bridge.round_one()


def cores(wildcards):
    if workflow.non_local_exec or bridge.is_job:
        return CLUSTER["threads"]
    return bridge.threads(wildcards, workflow.cores)


def relearning_first(wildcards):
    """It is the longest audit, and a checkpoint's waits for its twin's."""
    return 3 if "/relearning/" in wildcards.batch else 1


def on_cluster(gpu):
    """A rule's resources."""
    gpu, kind = gpu and CLUSTER["gpus"], CLUSTER["gpu_type"]
    resources = {
        "mem_mb": lambda wildcards, attempt: bridge.megabytes(wildcards, attempt),
        "runtime": lambda wildcards, attempt: bridge.minutes(wildcards, attempt),
        "slurm_account": CLUSTER["account"],
        "slurm_partition": (gpu and CLUSTER["gpu_partition"]) or CLUSTER["partition"],
    }
    if gpu and "-" in (kind or ""):
        # The SLURM plugin's own `gres` refuses a type such as a100-80gb.
        resources["slurm_extra"] = f"--gpus-per-node={kind}:1"
    elif gpu:
        resources["gres"] = ":".join(filter(None, ["gpu", kind, "1"]))
    return {name: value for name, value in resources.items() if value}
