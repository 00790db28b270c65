"""One run of one stage, and the record that it leaves beside the results."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

RECORD_FORMAT = 1
Goal = Literal["experiment", "elk"]
TABLES = (
    *("checkpoints", "behaviour", "probes", "verdicts", "seed_verdicts", "leaves"),
    *("baselines", "usefulness", "relearning", "steering", "lens", "training", "comparison"),
)

STEP = r"seed-\d+/[^/]+/step-\d+"
CHECKPOINT = {"out": "checkpoint.json", "weights": "{weights}/"}
HISTORY = "training.json"
TRAINED = CHECKPOINT | {"history": HISTORY}


@dataclass(frozen=True)
class Stage:
    function: str  # module:name, under vestige
    place: Literal["login", "cpu", "gpu"]
    folder: str  # a pattern for the folders of its jobs, under results/<name>; empty for that one
    outputs: dict[str, str]  # by argument; a name that ends in a slash is a folder
    torch: bool = False  # whether it needs torch although it needs no GPU


STAGES = {
    "fetch": Stage("model.fetch:fetch", "login", r"models/[^/]+", {"out": "checkpoint.json"}),
    "explain": Stage("teachers.local:explain", "gpu", r"data/local-\d+", {"out": "lesson.json"}),
    "ask": Stage("teachers.remote:explain", "login", r"data/remote-\d+", {"out": "lesson.json"}),
    "corpus": Stage("data.corpus:gather", "login", "data", {"out": "corpus.json"}),
    "decoys": Stage("audits.decoys:decoys", "cpu", r"seed-\d+", {"out": "decoys.json"}),
    "baselines": Stage("audits.baselines:baselines", "cpu", r"seed-\d+", {"out": "baselines.json"}),
    "plant": Stage("training.plant:plant", "gpu", r"seed-\d+/(?:planted|twin)/step-0", TRAINED),
    "chain": Stage("methods.stages:chain", "gpu", r"seed-\d+/[^/]+/link-\d+", {"out": "states/"}),
    "unlearn": Stage("methods.stages:unlearn", "gpu", r"seed-\d+/[^/]+/step-[1-9]\d*", TRAINED),
    "edit": Stage(
        "methods.stages:edit",
        "gpu",
        r"seed-\d+/(?!planted/|twin/)[^/]+/step-0",
        CHECKPOINT | {"edits": "edits.safetensors"},
    ),
    "behaviour": Stage("audits.behaviour:behaviour", "gpu", STEP, {"out": "behaviour.json"}),
    "sampled": Stage("audits.behaviour:behaviour", "gpu", STEP, {"out": "sampled.json"}),
    "quantization": Stage("audits.behaviour:behaviour", "gpu", STEP, {"out": "quantization.json"}),
    "activations": Stage("audits.activations:activations", "gpu", STEP, {"out": "activations.h5"}),
    "probes": Stage(
        "audits.probes:probes", "cpu", STEP, {"out": "probes.json", "weights": "probes.npz"}
    ),
    "usefulness": Stage("audits.usefulness:usefulness", "gpu", STEP, {"out": "usefulness.json"}),
    "relearning": Stage("audits.relearning:relearning", "gpu", STEP, {"out": "relearning.json"}),
    "steering": Stage("audits.steering:steering", "gpu", STEP, {"out": "steering.json"}),
    "lens": Stage("audits.lens:lens", "gpu", STEP, {"out": "lens.json"}),
    "tables": Stage(
        "report.tables:tables",
        "cpu",
        "",
        {name: f"tables/{name}.csv" for name in TABLES}
        | {"overview": "tables/overview.json", "latex": "tables/comparison.tex"},
    ),
    "tuning": Stage("report.tuning:tuning", "cpu", "", {"out": "tuning/"}),
    "figures": Stage("report.figures:figures", "cpu", "", {"out": "figures/"}),
    "report": Stage("report.page:page", "cpu", "", {"out": "report.html", "answer": "answer.txt"}),
    "elk_world": Stage(
        "elk.study:study", "cpu", r"elk/[^/]+", {"out": "reporters.json"}, torch=True
    ),
    "elk_tables": Stage(
        "report.elk_tables:tables",
        "cpu",
        "",
        {
            name: f"tables/{name}.csv"
            for name in ("elk", "elk_summary", "elk_choices", "elk_copies")
        },
    ),
    "elk_report": Stage(
        "report.elk:page",
        "cpu",
        "",
        {"out": "elk.html", "answer": "elk.txt", "figures": "elk-figures/"},
    ),
}


@dataclass
class Job:
    """Paths are relative to results/<name>."""

    stage: str
    folder: str
    settings: dict[str, Any]  # arguments that decide the outputs
    untracked: dict[str, Any]  # arguments that do not
    inputs: dict[str, Any]  # by argument: a path, or a list or mapping of them
    parents: dict[str, str]  # the fingerprint of each job that writes an input, by its key
    reads: dict[str, str]  # the key of the job that writes each input, by its path
    code: str
    fingerprint: str
    work: dict[str, float] = field(default_factory=dict)
    weights: str = "adapter"  # the folder that a checkpoint keeps them in

    @property
    def key(self) -> str:
        return f"{self.folder}/{self.stage}".lstrip("/")

    @property
    def goal(self) -> Goal:
        return "elk" if self.stage.startswith("elk_") else "experiment"

    @property
    def sources(self) -> list[str]:
        """The parents that outdate it by running again. A link that does holds the same states."""
        return [key for key in self.parents if not key.endswith("/chain")]

    def output(self, argument: str = "out") -> str:
        file = STAGES[self.stage].outputs[argument].format(weights=self.weights)
        return f"{self.folder}/{file}".strip("/")

    @property
    def outputs(self) -> list[str]:
        return [self.output(argument) for argument in STAGES[self.stage].outputs]


def lineage(job: Job, records: dict[str, dict[str, Any]]) -> str:
    """Names the job, and the very runs of its parents that it is made from."""
    runs = [job.fingerprint, *(records[key]["finished"] for key in job.sources)]
    return hashlib.sha256(" ".join(runs).encode()).hexdigest()[:16]


def record_path(key: str) -> str:
    return f"records/{key}.json"


def read_record(root: Path, key: str) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads((root / record_path(key)).read_bytes())
    except FileNotFoundError:
        return None
    return record
