"""What the Snakemake rules ask of a plan."""

import atexit
import gc
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

from snakemake.io import ancient, directory, report
from snakemake.settings.enums import Quietness, RerunTrigger

from vestige.errors import VestigeError
from vestige.jobs.job import STAGES, Goal, Job
from vestige.jobs.warm import SOCKET_VARIABLE
from vestige.planning.estimates import SMALL_MODEL, Estimates
from vestige.planning.inputs import load
from vestige.planning.plan import JOB_ENVIRONMENT, Plan
from vestige.planning.scheduler import keep_one_timer
from vestige.settings.experiment import Experiment

PLAN_VARIABLE = "VESTIGE_PLAN"
MAX_LISTED_JOBS = 1000  # past this, printing each job is a third of a dry run
ONLY_TIMES = frozenset([RerunTrigger.MTIME])
HAS_GPU = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()


class Bridge:
    def __init__(self, workflow: Any):
        self.workflow, self._environment = workflow, dict(os.environ)
        self.goals: list[Goal] = []
        gc.set_threshold(2_000_000)  # a large DAG is many objects and no garbage
        if workflow.is_main_process:
            try:
                given = workflow.config_settings
                self.plan = Plan(load(given.configfiles, dict(given.config)))
            except VestigeError as error:
                print(f"Error: {error}", file=sys.stderr)
                sys.exit(1)
            self.experiment, self.jobs = self.plan.loaded.experiment, self.plan.jobs
            self.pending = self.plan.pending
        else:
            # On a compute node the Snakefile is read again, and the config may have been edited.
            frozen = Path(os.environ[PLAN_VARIABLE])
            self.experiment = Experiment.model_validate_json(
                (frozen / "experiment.json").read_bytes()
            )
            jobs = json.loads((frozen / "jobs.json").read_bytes())
            self.jobs = {key: Job(**job) for key, job in jobs.items()}
            self.pending = {}
        if workflow.output_settings.dryrun and len(self.pending) > MAX_LISTED_JOBS:
            print("Too many jobs to list here; `vestige plan --jobs` lists them.", file=sys.stderr)
            workflow.output_settings.quiet = {Quietness.RULES, Quietness.PROGRESS}
        self.root = f"results/{self.experiment.name}"
        self.estimates = Estimates(self.experiment, Path(self.root))
        self.marker = f"{self.root}/records/planned"
        if workflow.is_main_process:
            Path(self.marker).parent.mkdir(parents=True, exist_ok=True)
            Path(self.marker).write_text(secrets.token_hex(8))

    def everything(self, goal: Goal) -> list[str]:
        return self._targets(self.plan.final(goal) if self.workflow.is_main_process else [])

    def round_one(self) -> list[str]:
        return self._targets(self.plan.planting_tests if self.workflow.is_main_process else [])

    def _targets(self, keys: list[str]) -> list[str]:
        return [f"{self.root}/{target}" for key in keys for target in self.jobs[key].outputs]

    def _announce(self, goal: Goal) -> None:
        """Which targets were asked for shows only once Snakemake builds their jobs."""
        if goal not in self.goals and self.workflow.is_main_process:
            self.goals.append(goal)
            print(self.plan.describe(goal), file=sys.stderr)

    def finish(self) -> None:
        if "experiment" in self.goals and self.plan.tunes_first and self.plan.is_done("experiment"):
            print("Tuning has chosen. Starting again, for the reported seeds.", flush=True)
            # At exit, Snakemake has given its lock back.
            atexit.register(os.execve, sys.executable, sys.orig_argv, self._environment)
        else:
            print("\n".join(map(self.plan.conclusion, self.goals)))

    def per_job(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of a job, and perhaps of its attempt, as one of a rule's wildcards."""

        def once(wildcards: Any) -> Any:
            return function(self._job(stage, wildcards))

        def each_try(wildcards: Any, attempt: int) -> Any:
            if not self.workflow.dryrun:
                self.estimates.refresh()
                self.estimates.check_fits(self._job(stage, wildcards))
            return function(self._job(stage, wildcards), attempt)

        chosen: Any = each_try if "attempt" in signature(function).parameters else once
        chosen.__signature__ = signature(chosen)  # Snakemake asks for it many times a job
        return chosen

    def inputs(self, job: Job) -> list[str]:
        """The plan decides what runs, since Snakemake's file times both miss and invent changes.

        A pending job is set off by a pending parent, or by a marker that is new at each start.
        """
        # These settings do not exist yet while the Snakefile is being read.
        dag = self.workflow.dag_settings
        self._announce(job.goal)
        dag.rerun_triggers = ONLY_TIMES
        paths = {f"{self.root}/{path}": key in self.pending for path, key in job.reads.items()}
        if job.key in self.pending:
            return [*paths] if any(paths.values()) else [self.marker, *paths]
        # Only a deleted chain link can be pending under a finished job, and it must not set it off.
        settled = [path for path, pending in paths.items() if not pending]
        return settled if dag.forcerun or dag.forcetargets else list(map(ancient, settled))

    def outputs(self, stage: str) -> dict[str, str]:
        outputs, weights = {}, next(iter(self.jobs.values())).weights
        for argument, file in STAGES[stage].outputs.items():
            path = f"{self.root}/{self.pattern(stage, file.format(weights=weights))}"
            outputs[argument] = directory(path.rstrip("/")) if file.endswith("/") else path
        if stage == "figures":
            outputs["out"] = report(outputs["out"], category="Figures", patterns=["{figure}.png"])
        elif stage == "elk_report":
            outputs["out"] = report(outputs["out"], category="Report")
        elif stage in ("tables", "report", "elk_tables"):
            for argument in STAGES[stage].outputs:
                outputs[argument] = report(outputs[argument], category=stage.title())
        return outputs

    def log(self, stage: str) -> str:
        return f"{self.root}/logs/{self.pattern(stage, stage)}.log"

    @staticmethod
    def priority(stage: str) -> int:
        """What other jobs wait for goes first, and then the long audits, so that no core idles."""
        first = stage in ("explain", "corpus", "plant", "chain", "unlearn")
        return 2 if first else int(stage in ("relearning", "steering", "activations"))

    def threads(self, job: Job) -> int:
        place = STAGES[job.stage].place
        if place == "login" or (place == "cpu" and job.stage != "probes"):
            return 1
        if self.workflow.non_local_exec or not self.workflow.is_main_process:
            return self.experiment.cluster.threads
        cores = int(self.workflow.global_resources["_cores"].value or 1)
        if (place == "gpu" and HAS_GPU) or self.estimates.size(job).parameters >= SMALL_MODEL:
            return cores  # which also keeps two jobs from sharing the one GPU
        if job.stage == "plant":
            # A planted model whose twin waits for it has its seed's cores to itself.
            experiment = self.experiment
            alone = experiment.plant.until_accuracy and not job.settings["twin"]
            side_by_side = 1 if alone else 1 + experiment.controls.twin
            return max(1, cores // (len(experiment.seeds) * side_by_side))
        return 1

    def resources(self, stage: str) -> dict[str, Any]:
        cluster, place = self.experiment.cluster, STAGES[stage].place
        if place == "login":
            return {}

        on_gpu = place == "gpu" and cluster.gpus
        resources = {
            "mem_mb": self.per_job(stage, self.estimates.megabytes),
            "runtime": self.per_job(stage, self.estimates.minutes),
            "slurm_account": cluster.account,
            "slurm_partition": (on_gpu and cluster.gpu_partition) or cluster.partition,
        }
        if on_gpu and "-" in (cluster.gpu_type or ""):
            # The SLURM plugin's own `gres` refuses a type such as a100-80gb.
            resources["slurm_extra"] = f"--gpus-per-node={cluster.gpu_type}:1"
        elif on_gpu:
            resources["gres"] = ":".join(filter(None, ["gpu", cluster.gpu_type, "1"]))
        return {name: value for name, value in resources.items() if value}

    def start(self) -> None:
        keep_one_timer(self.workflow.scheduler)
        frozen = self.plan.freeze()
        os.environ.update(JOB_ENVIRONMENT)
        os.environ[PLAN_VARIABLE] = str(frozen)
        os.environ.pop(SOCKET_VARIABLE, None)
        # So that `python` is this one, even if its environment was never activated.
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        elsewhere = (
            self.workflow.non_local_exec or self.workflow.deployment_settings.deployment_method
        )
        # A fork is not safe once CUDA has started, nor on macOS.
        if not elsewhere and not HAS_GPU and sys.platform == "linux":
            self._start_warm_server(frozen)

    def _start_warm_server(self, frozen: Path) -> None:
        self._private = tempfile.TemporaryDirectory(prefix="vestige-")
        address = f"{self._private.name}/jobs"
        if len(address) > 100:  # too long for a socket's name; jobs then start cold
            return
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen(1024)
            command = [sys.executable, str(frozen), "--serve", str(listener.fileno())]
            self._server = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]
            )
        os.environ[SOCKET_VARIABLE] = address

    def _job(self, stage: str, wildcards: Any) -> Job:
        key = f"{wildcards.get('folder', '')}/{stage}".lstrip("/")
        if key not in self.jobs:
            raise VestigeError(f"{key} is not part of this experiment. Add it to the config.")
        return self.jobs[key]

    @staticmethod
    def pattern(stage: str, name: str) -> str:
        return f"{{folder}}/{name}" if STAGES[stage].folder else name
