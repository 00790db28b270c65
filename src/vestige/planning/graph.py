"""A growing set of jobs. Each one's fingerprint covers its settings, its code and its ancestors."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from vestige.jobs.job import STAGES, Job
from vestige.own import OwnClass
from vestige.planning.source import Source, digest

RESULTS = Path("results")


@dataclass(frozen=True)
class Output:
    """One of a job's outputs. A job itself stands for its main one."""

    job: Job
    argument: str


class Graph:
    def __init__(self, source: Source, weights: str):
        self.source, self.weights = source, weights
        self._settings: dict[str, tuple[dict[str, Any], str]] = {}  # most jobs share theirs
        self.jobs: dict[str, Job] = {}  # parents come before their children

    def add(
        self,
        stage: str,
        folder: str,
        settings: dict[str, Any],
        inputs: dict[str, Any] | None = None,
        untracked: dict[str, Any] | None = None,
        module: str = "",
        own: Sequence[OwnClass] = (),
        **work: float,
    ) -> Job:
        """`module` is one that the stage imports by name, and `work` feeds the estimates."""
        parents: dict[str, str] = {}
        reads: dict[str, str] = {}

        def paths(given: Any) -> Any:
            if isinstance(given, dict):
                return {name: paths(part) for name, part in given.items() if part is not None}
            if isinstance(given, list):
                return list(map(paths, given))
            job, argument = (
                (given, "out") if isinstance(given, Job) else (given.job, given.argument)
            )
            parents[job.key], reads[job.output(argument)] = job.fingerprint, job.key
            return job.output(argument)

        files, encoded = paths(inputs or {}), to_json(settings).decode()
        if encoded not in self._settings:
            self._settings[encoded] = json.loads(encoded), digest(encoded)
        values, chosen = self._settings[encoded]
        # A pin is what the hub said on the day. New code is no reason to ask again.
        entry = STAGES[stage].function.split(":")[0]
        code = "" if stage == "fetch" else self.source.fingerprint(entry, module)
        if own:
            code = digest([code, [(c.name, self.source.own_fingerprint(c.text)) for c in own]])
            untracked = (untracked or {}) | {"own": own}
        fingerprint = digest([stage, chosen, code, parents])
        others = to_jsonable_python(untracked or {})
        job = Job(
            stage,
            folder,
            values,
            others,
            files,
            parents,
            reads,
            code,
            fingerprint,
            work,
            self.weights,
        )
        return self.jobs.setdefault(job.key, job)
