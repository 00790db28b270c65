"""One experiment's growing set of jobs, and their keys."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any

from pydantic_core import to_json

from vestige.inputs import Loaded
from vestige.plan.job import VIEWS, Job, files_in, stage_of
from vestige.plan.source import Source, digest

_order = count()


class Graph:
    def __init__(self, loaded: Loaded, source: Source):
        self.loaded, self.experiment, self.source = loaded, loaded.experiment, source
        self.jobs: dict[str, Job] = {}
        # Most jobs share their settings with others.
        self._settings = cache(lambda encoded: (json.loads(encoded), digest(encoded.decode())))

    def add(
        self,
        stage: str,
        place: str,
        settings: dict[str, Any],
        inputs: dict[str, Any] | None = None,
        untracked: dict[str, Any] | None = None,
        code: Sequence[str] = (),
        batch: tuple[str, str] | None = None,
        gate: Job | None = None,
        work: dict[str, float] | None = None,
    ) -> Job:
        """`code` is what the stage loads by name, and `batch` the job's rule and group."""
        if (name := f"{place}/{stage}".lstrip("/")) in self.jobs:
            return self.jobs[name]
        files = list(files_in(inputs))
        parents = list(dict.fromkeys(file.job for file in files))
        values, chosen = self._settings(to_json(settings))
        own = [self.loaded.own[each] for each in code if each in self.loaded.own]
        shipped = [each for each in code if each not in self.loaded.own]
        # A revision is the hub's word, and a view is only links: new code alters neither.
        entries = [] if stage in ("fetch", *VIEWS) else [stage_of(stage).function, *shipped]
        modules, its_code = self.source.reached(stage, entries, own)
        recipe = digest([name, chosen, [(file.job.recipe, file.name) for file in files]])
        self.jobs[name] = Job(
            stage,
            place,
            values,
            inputs or {},
            (untracked or {}) | ({"own": own} if own else {}),
            parents,
            modules,
            recipe,
            digest([recipe, its_code, [parent.key for parent in parents]]),
            *(batch or (stage, place or self.experiment.name)),
            next(_order),
            self.experiment,
            gate,
            work or {},
        )
        return self.jobs[name]
