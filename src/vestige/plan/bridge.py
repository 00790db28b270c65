"""What the Snakemake rules ask of a plan."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from vestige.errors import VestigeError
from vestige.files import replacing
from vestige.inputs import load_chosen
from vestige.plan import estimates
from vestige.plan.frozen import FROZEN, freeze
from vestige.plan.job import Job
from vestige.plan.plan import Batch, Plan
from vestige.plan.runner import FORCED, frozen_batch
from vestige.plan.summary import conclusion, describe, planting_tests
from vestige.plan.view import BATCHES
from vestige.plan.warm import start_server
from vestige.settings.loader import as_written
from vestige.settings.sweep import variants

PLAN_VARIABLE = "VESTIGE_PLAN"
HAS_GPU = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()
SMALL_MODEL = 50e6  # below this, batches side by side beat threads within one


class Bridge:
    def __init__(self, config: dict[str, Any], files: Sequence[Path]):
        """`config` gets every setting, for users' own rules."""
        # On a compute node the Snakefile is read again, and the config may have been edited since.
        self.is_job, self.goals = PLAN_VARIABLE in os.environ, list[Job]()
        if not self.is_job:
            with _one_message():
                self.plan = Plan(load_chosen(as_written(config, files), files))
            os.environ[PLAN_VARIABLE] = str(freeze(self.plan, []))
            # So that `python` is this one, even if its environment was never activated.
            os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.frozen = Path(os.environ[PLAN_VARIABLE])
        if not self.is_job:
            (self.frozen / "config.json").write_text(self.plan.loaded.experiment.model_dump_json())
        config.update(json.loads((self.frozen / "config.json").read_bytes()))
        self.variants = list(variants(config["name"], config["sweep"]))

    def views(self, name: str, path: str, wait: Callable[[str], object]) -> list[str]:
        """The batches that make `path` of a view. `wait` raises until one of tuning is done."""
        elk = path.removeprefix("records/").removeprefix("tables/").startswith("elk")
        with _one_message():
            while (goals := self.plan.goals(name, elk))[-1].stage == "tuning":
                for batch in [self._require(goal) for goal in goals]:
                    wait(batch.name)
                if self.plan.goals(name) == goals:
                    raise VestigeError("Tuning has not finished. Run the workflow again.")
            return [str(self._require(goal, path).marker) for goal in goals]

    @staticmethod
    def alarm(marker: str) -> str:
        """A file that is new while `marker` is missing. A missing input alone outdates nothing."""
        file = FROZEN / "-".join(Path(marker).parts[-3:-1])
        file.write_text(marker)
        os.utime(file, (1, 1) if Path(marker).exists() else None)
        return str(file)

    def round_one(self) -> list[str]:
        with _one_message():
            for goal in (goals := self.plan.goals()):
                self._require(goal)
        batches = (self.plan.batch_of[test] for goal in goals for test in planting_tests(goal))
        return [str(batch.marker) for batch in batches if batch]

    def _require(self, goal: Job, wanted: str = "") -> Batch:
        freeze(self.plan, self.plan.require(goal, wanted))
        pending = (
            b for b in self.plan.batches.values() if not self.plan.pending.isdisjoint(b.jobs)
        )
        with replacing(self.frozen / "work.json") as draft:  # for the progress bar
            draft.write_text(json.dumps({b.name: estimates.work_seconds(b.jobs) for b in pending}))
        if goal not in self.goals:
            self.goals.append(goal)
            print(*describe(self.plan, goal), sep="\n", file=sys.stderr)
        return cast(Batch, self.plan.batch_of[goal])

    def batch(self, wildcards: Any) -> Batch:
        name = wildcards.batch
        return frozen_batch(self.frozen, name) if self.is_job else self.plan.batch(name)

    def inputs(self, wildcards: Any, rules: Sequence[str]) -> list[str]:
        after = self.batch(wildcards).after
        return [f"{BATCHES}/{n}.done" for n in after if not rules or n.partition("/")[0] in rules]

    def threads(self, wildcards: Any, cores: int) -> int:
        """On this machine."""
        if not (jobs := self.batch(wildcards).jobs):
            return 1
        job, experiment = jobs[0], jobs[0].experiment
        shares_gpu = HAS_GPU and job.rule in estimates.GPU_RULES
        if shares_gpu or estimates.size(job).parameters >= SMALL_MODEL:
            return cores  # which also keeps two batches from sharing the one GPU
        if job.stage != "plant":
            return 1
        # A planted model whose twin waits for it has its seed's cores to itself.
        alone = experiment.plant.until_accuracy and job.settings["labels"] == "true"
        side_by_side = len(experiment.seeds) * (1 if alone else 1 + experiment.controls.twin)
        return max(1, cores // side_by_side // max(1, len(self.variants)))

    def megabytes(self, wildcards: Any, attempt: int) -> int:
        if not (jobs := self.batch(wildcards).jobs):
            return 1000
        estimates.check_fits(jobs)  # again, since the model's size may have been a guess
        return estimates.megabytes(jobs, attempt)

    def minutes(self, wildcards: Any, attempt: int) -> int:
        return estimates.minutes(jobs, attempt) if (jobs := self.batch(wildcards).jobs) else 5

    def force(self) -> None:
        """A batch that Snakemake starts then makes its finished jobs again."""
        os.environ.setdefault(FORCED, datetime.now(UTC).isoformat())

    def warm_up(self) -> None:
        # A fork is not safe once CUDA has started, nor on macOS.
        if not (HAS_GPU or self.is_job or hasattr(self, "_server")) and sys.platform == "linux":
            self._server = start_server(self.frozen)

    def finish(self) -> None:
        views = [goal for goal in self.goals if goal.stage != "tuning"] or self.goals
        last = [goal for goal in views if goal.experiment.name not in self.variants] or views
        print(*(line for goal in last for line in conclusion(goal)), sep="\n")


@contextmanager
def _one_message() -> Iterator[None]:
    try:
        yield
    except VestigeError as error:
        sys.exit(f"Error: {error}")
