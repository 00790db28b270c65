"""The jobs that audit one seed's checkpoints."""

from collections import Counter, defaultdict
from typing import Any

from vestige.arms import is_twin
from vestige.audits.audit import Audit
from vestige.audits.behaviour import Greedy
from vestige.audits.loading import Declared
from vestige.audits.registry import OwnAudit
from vestige.errors import VestigeError
from vestige.plan.job import STAGES, VIEWS, File, Job
from vestige.plan.training import Point, Training
from vestige.settings.experiment import Experiment
from vestige.settings.probe import FitSettings
from vestige.settings.unlearn import Arm

CHECKPOINTS_PER_BATCH = 4
TAKEN = {*STAGES, *VIEWS, "behaviour", "greedy", "quantized", "trace", "leaves", "training"}
TAKEN |= {"checkpoint", "checkpoints", "verdicts", "seed_verdicts", "methods", "layers", "record"}


def audits_of(experiment: Experiment) -> dict[str, Audit]:
    if taken := TAKEN & experiment.audits.by_name.keys():
        raise VestigeError(f"audits.own: the name {taken.pop()} is in use; rename your class.")
    return {"behaviour": Greedy()} | experiment.audits.by_name


def declared(audit: Audit) -> Declared:
    shipped = f"{type(audit).__module__}:{type(audit).__name__}"
    return {
        "kind": audit.name if isinstance(audit, OwnAudit) else shipped,
        "options": audit.options,
    }


def audit_seed(trained: Training, arms: list[Arm]) -> dict[str, dict[str, Job | File]]:
    """Add round 2 and all audits. Return, by place and name, what the tables are made from."""
    graph, experiment, draws = trained.graph, trained.experiment, trained.draws
    audits, probe, planted = audits_of(experiment), experiment.probe, trained.planted
    place, sizes = (
        f"seed-{trained.seed}",
        {"fit": probe.train_examples, "test": probe.test_examples},
    )
    how: dict[str, Any] = {"batch": ("controls", place)}
    decoys = graph.add("decoys", place, {"count": experiment.controls.decoys} | draws, **how)
    inputs = {"corpus": trained.corpus, "decoys": decoys}
    found: dict[str, dict[str, Job | File]] = defaultdict(dict)
    found[place]["baselines"] = graph.add("baselines", place, sizes | draws, inputs, **how)
    roles = {"base": trained.base and trained.base.job, "planted": planted.job, "decoys": decoys}

    def measure(name: str, point: Point, batch: tuple[str, str], **other: Any) -> Job:
        audit, scorer = audits[name], experiment.behaviour.scorer
        needs, entry = audit.needs(graph.loaded) | other, declared(audit)
        files = {role: roles.get(role) for role in audit.READS}
        if "twin's result" in files and point.twin:
            files["twin's result"] = measure_alone(name, point.twin.same_as or point.twin)
        inputs = {"checkpoint": point.job, "corpus": trained.corpus, "files": files}
        code = [entry["kind"], scorer] if scorer and audit.SCORED else [entry["kind"]]
        settings, gate = {"audit": entry, "needs": needs} | draws, point.gate
        work = audit.work(needs)
        return graph.add(name, point.place, settings, inputs, None, code, batch, gate, work)

    def measure_alone(name: str, point: Point) -> Job:
        return measure(name, point, ("audit", f"{point.place}/{name}"))

    count = experiment.behaviour.planted_examples
    test = measure("behaviour", planted, ("test_planting", planted.place), examples=count)
    if experiment.given.start:
        trained.adopt(test)
    for arm in arms:
        trained.remove(arm, test)
    chosen = {name: _chosen(audit, trained) for name, audit in audits.items()}
    counts, seen, fitted = (
        sizes | {"validation": probe.validation_examples},
        Counter[str](),
        dict[str, File](),
    )
    rows = sum(counts.values())
    for point in trained.points.values():
        at, results = point.same_as or point, found[point.place]
        seen[at.arm] += bool(at.step)
        part = (seen[at.arm] - 1) // CHECKPOINTS_PER_BATCH + 1
        group = f"{place}/{at.arm}/part-{part}" if at.step else at.place
        how = {"gate": at.gate, "batch": ("audit", group)}
        settings = {"settings": experiment.activations, "counts": counts} | draws
        inputs = {"checkpoint": at.job, "corpus": trained.corpus}
        work: dict[str, float] = {"read": rows, "stored": rows}
        stored = graph.add("activations", at.place, settings, inputs, work=work, **how)
        settings = {"settings": probe.only(FitSettings), "rule": draws["trigger"]["rule"]}
        read = {"activations": stored, "decoys": decoys, "fitted": dict(fitted)}
        work = {"probed": rows, "stored": 2 * probe.mlp_width}
        how |= {"batch": ("probes", group), "code": probe.own, "work": work}
        job = graph.add("probes", at.place, settings | {"seed": trained.seed}, read, **how)
        results["probes"] = job
        if point is trained.base or point is planted:
            fitted[point.arm] = File(job, "probes.npz")
        for name in (name for name in audits if point.place in chosen[name]):
            alone = audits[name].COSTLY
            results[name] = (
                measure_alone(name, at) if alone else measure(name, at, ("audit", group))
            )
        # An arm's last history holds the earlier ones.
        last = point.job.stage == "unlearn" and point.step == experiment.unlearn.steps[-1]
        if point.job.stage == "plant" or last:
            results["training"] = File(point.job, "training.json")
    return found


def _chosen(audit: Audit, trained: Training) -> set[str]:
    """The places of the checkpoints that it runs on."""
    starts = {"planted": trained.planted, "twin": trained.planted.twin}
    chosen = [starts[arm] for arm in audit.REFERENCES]
    for point in trained.points.values():
        listed = isinstance(audit.steps, list) and point.step in audit.steps
        wanted = listed or audit.steps == "all" or (audit.steps == "last" and point.ends_arm)
        # A twin is audited where an arm needs it.
        if wanted and not is_twin(point.arm) and not (audit.COSTLY and point is trained.base):
            chosen += point, point.twin, point.twin and point.twin.same_as
    if audit.steps == "all" and not audit.COSTLY:
        chosen.append(trained.clean)
    return {point.place for point in chosen if point and audit.enabled}
