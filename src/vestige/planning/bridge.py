"""What the Snakemake rules ask of a plan."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from snakemake.io import ancient, directory, report

from vestige.errors import VestigeError
from vestige.jobs.job import STAGES, Job, record_path
from vestige.jobs.warm import SOCKET_VARIABLE
from vestige.planning.estimates import SMALL_MODEL, Estimates
from vestige.planning.plan import JOB_ENVIRONMENT, Plan
from vestige.settings.experiment import Experiment
from vestige.settings.loader import load

PLAN_VARIABLE = "VESTIGE_PLAN"
HAS_GPU = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()


class Bridge:
    def __init__(self, workflow: Any):
        self.workflow = workflow
        if workflow.is_main_process:
            try:
                given = workflow.config_settings
                self.plan = Plan(load(given.configfiles, dict(given.config)))
            except VestigeError as error:
                print(f"Error: {error}", file=sys.stderr)
                sys.exit(1)
            self.experiment, self.jobs = self.plan.loaded.experiment, self.plan.jobs
            self.outdated, self.targets = self.plan.outdated, self.plan.targets
            print(self.plan.describe(), file=sys.stderr)
        else:
            # On a compute node the Snakefile is read again, and the config may have been edited.
            frozen = Path(os.environ[PLAN_VARIABLE])
            self.experiment = Experiment.model_validate_json(
                (frozen / "experiment.json").read_bytes()
            )
            jobs = json.loads((frozen / "jobs.json").read_bytes())
            self.jobs = {key: Job(**job) for key, job in jobs.items()}
            self.outdated, self.targets = {}, []
        self.root = f"results/{self.experiment.name}"
        self.estimates = Estimates(self.experiment, Path(self.root))
        self.changed = f"{self.root}/records/settings-or-code-changed"
        if workflow.is_main_process:
            Path(self.changed).parent.mkdir(parents=True, exist_ok=True)
            Path(self.changed).write_text(secrets.token_hex(8))

    def everything(self) -> list[str]:
        return [f"{self.root}/{target}" for target in self.targets]

    def per_job(self, stage: str, function: Callable[[Job], Any]) -> Callable[[Any], Any]:
        return lambda wildcards: function(self._job(stage, wildcards))

    def inputs(self, job: Job) -> list[str]:
        """Only the small records of parents can set a job off, so a touched file sets off nothing.

        The marker, new at each start, sets off an outdated job even if .snakemake/ was deleted.
        """
        records = [
            f"{self.root}/{record_path(key)}" for key in job.parents if not key.endswith("/chain")
        ]
        marker = self.changed if job.key in self.outdated else ancient(self.changed)
        return [marker, *records, *(ancient(f"{self.root}/{path}") for path in job.reads)]

    def outputs(self, stage: str) -> dict[str, str]:
        outputs = {"record": f"{self.root}/{record_path(self._pattern(stage, stage))}"}
        for argument, file in STAGES[stage].outputs.items():
            path = f"{self.root}/{self._pattern(stage, file)}"
            outputs[argument] = directory(path.rstrip("/")) if file.endswith("/") else path
        if stage == "figures":
            outputs["out"] = report(outputs["out"], category="Figures", patterns=["{figure}.png"])
        elif stage in ("tables", "report"):
            for argument in STAGES[stage].outputs:
                outputs[argument] = report(outputs[argument], category=stage.title())
        return outputs

    def log(self, stage: str) -> str:
        return f"{self.root}/logs/{self._pattern(stage, stage)}.log"

    @staticmethod
    def priority(stage: str) -> int:
        """Training goes first, because everything else waits for it."""
        return int(stage in ("explain", "corpus", "plant", "chain", "unlearn"))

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
            return max(1, cores // (1 + self.experiment.controls.twin))
        return 1

    def resources(self, stage: str) -> dict[str, Any]:
        cluster, place = self.experiment.cluster, STAGES[stage].place
        if place == "login":
            return {}

        def growing(estimate: Callable[[Job, int], int]) -> Callable[..., int]:
            def resource(wildcards: Any, attempt: int) -> int:
                if not self.workflow.dryrun:
                    self.estimates.refresh()
                return estimate(self._job(stage, wildcards), attempt)

            return resource

        on_gpu = place == "gpu" and cluster.gpus
        resources = {
            "mem_mb": growing(self.estimates.megabytes),
            "runtime": growing(self.estimates.minutes),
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
    def _pattern(stage: str, name: str) -> str:
        return f"{{folder}}/{name}" if STAGES[stage].folder else name
