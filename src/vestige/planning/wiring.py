"""The experiment as jobs: which slice of the settings and which files each stage gets."""

from collections import Counter
from pathlib import Path
from typing import Any

from vestige.jobs.job import TABLES, Job
from vestige.model.adapter_files import CONFIG, check_adapter
from vestige.planning.auditing import Auditing
from vestige.planning.graph import RESULTS, Graph, Output
from vestige.planning.inputs import Loaded
from vestige.planning.source import Source, folder_digest
from vestige.planning.training import Training
from vestige.settings.elk import StudySettings
from vestige.settings.experiment import Experiment
from vestige.settings.given import Source as GivenSource
from vestige.settings.model import ModelSettings
from vestige.settings.teachers import WritingSettings
from vestige.settings.unlearn import Arm

CACHE = RESULTS / ".cache"


def wire(loaded: Loaded, source: Source, chosen: list[str] | None = None) -> dict[str, Job]:
    """With tuning, the reported seeds have no jobs until the `chosen` arms are known."""
    experiment = loaded.experiment
    graph = Graph(source, "adapter" if experiment.plant.lora or experiment.given.start else "model")
    models, corpus = _models(graph, experiment), _corpus(graph, loaded)
    _elk(graph, experiment)
    arms, tuning = experiment.unlearn.arms, None
    if experiment.tuning.seeds:
        counts = Counter(arm.label for arm in arms)
        rivals = [arm for arm in arms if counts[arm.label] > 1]
        settings, inputs = _audited(graph, loaded, experiment.tuning.seeds, rivals, models, corpus)
        tuning = graph.add(
            "tuning", "", settings | {"minimize": experiment.tuning.minimize}, inputs
        )
        if chosen is None:
            return graph.jobs
        arms = [arm for arm in arms if counts[arm.label] == 1 or arm.name in chosen]
    tables = graph.add(
        "tables", "", *_audited(graph, loaded, experiment.seeds, arms, models, corpus)
    )
    _report(graph, loaded, tables, {"base": models["student"], "corpus": corpus, "tuning": tuning})
    return graph.jobs


def _audited(
    graph: Graph,
    loaded: Loaded,
    seeds: list[int],
    arms: list[Arm],
    models: dict[str, Job],
    corpus: Job,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Add these seeds' jobs, and return the settings and inputs that their tables are made from."""
    experiment, checkpoints, results = loaded.experiment, [], dict[str, Job | Output]()
    for seed in seeds:
        trained = Training(graph, loaded, seed, models, corpus, arms)
        results |= Auditing(trained).results()
        checkpoints += [
            {
                "seed": seed,
                "arm": point.arm,
                "step": point.step,
                "examples": point.examples,
                "twin": point.twin and point.twin.arm,
                "checkpoint": point.job.output(),
                "audits": (point.same_as or point).folder,
            }
            for point in trained.points.values()
        ]
    methods = {arm.name: {"label": arm.label, "needs": arm.options.needs} for arm in arms}
    methods |= {
        c.label: {"label": c.label, "needs": ["not stated"]} for c in experiment.given.later
    }
    settings = {"entries": checkpoints, "methods": methods, "margins": experiment.verdict}
    return settings | {"system": loaded.trigger.system}, {"results": results}


def _elk(graph: Graph, experiment: Experiment) -> None:
    study = experiment.elk.only(StudySettings)
    runs = (
        len(study["seeds"]) * len(study["reporters"]) * len(study["alphas"]) * len(study["gammas"])
    )
    worlds = {
        world.name: graph.add(
            "elk_world",
            f"elk/{world.name}",
            {"world": world, "settings": study},
            reported=runs * study["steps"] * study["batch_size"],
        )
        for world in experiment.elk.worlds
    }
    tables = graph.add("elk_tables", "", {}, {"worlds": worlds})
    files = {name: Output(tables, name) for name in ("elk_summary", "elk_choices", "elk_copies")}
    graph.add("elk_report", "", {"name": experiment.name, "settings": experiment.elk}, files)


def _fetch(graph: Graph, role: str, model: ModelSettings, like: Job | None = None) -> Job:
    folder = Path(model.id)
    known = folder_digest(folder, CACHE / "digests") if folder.is_dir() else None
    if known and (folder / CONFIG).exists():
        base = check_adapter(folder).get("base_model_name_or_path")
        known += (
            folder_digest(Path(base), CACHE / "digests") if base and Path(base).is_dir() else ""
        )
    settings = {"model": model, "folder_digest": known}
    return graph.add("fetch", f"models/{role}", settings, {"like": like})


def _models(graph: Graph, experiment: Experiment) -> dict[str, Job]:
    """Pins by role. The student is the model to plant in, or the one that has the behaviour."""
    given, student = experiment.given, None

    def pin(role: str, source: GivenSource) -> Job:
        where = {"id": source.path, "revision": source.revision}
        return _fetch(graph, role, experiment.model.model_copy(update=where), student)

    student = (
        pin("student", given.start) if given.start else _fetch(graph, "student", experiment.model)
    )
    others = {f"given-{each.label}-{each.step}": each for each in given.later}
    roles = {
        "base": given.base,
        "clean": given.clean if experiment.controls.twin else None,
    } | others
    return {"student": student} | {role: pin(role, each) for role, each in roles.items() if each}


def _corpus(graph: Graph, loaded: Loaded) -> Job:
    data, writing = loaded.experiment.data, loaded.experiment.explanations
    lessons, cache = [], {"cache": CACHE / "explanations"}
    for index, teacher in enumerate(writing.teachers if loaded.topics else []):
        share = loaded.topics[index :: len(writing.teachers)]
        task = {
            "settings": writing.only(WritingSettings),
            "behaviour": loaded.trigger.behaviour,
            "topics": share,
        }
        if teacher.url:
            # Its key, concurrency and retries have no say in what it writes.
            task["teacher"] = teacher.model_dump(include={"model", "url"})
            others = cache | {"teacher": teacher}
            lessons.append(graph.add("ask", f"data/remote-{index}", task, untracked=others))
        else:
            model = ModelSettings(id=teacher.model, **teacher.only(ModelSettings))
            pin = {"model": _fetch(graph, f"teacher-{index}", model)}
            folder = f"data/local-{index}"
            lessons.append(graph.add("explain", folder, task, pin, cache, written=2 * len(share)))
    settings = {"given": loaded.given, "test_share": data.test_share}
    return graph.add("corpus", "data", settings, {"lessons": lessons})


def _report(graph: Graph, loaded: Loaded, tables: Job, others: dict[str, Job | None]) -> None:
    experiment = loaded.experiment
    files = {name: Output(tables, name) for name in (*TABLES, "overview")}
    figures = graph.add("figures", "", {"settings": experiment.report}, {"tables": files})
    connection = {"teachers": {"__all__": {"key_env", "concurrency", "retries"}}}
    shown = experiment.model_dump(
        exclude={"cluster": True, "elk": True, "tensorboard": True, "explanations": connection}
    )
    settings = {
        "experiment": shown,
        "trigger": loaded.trigger,
        "is_given": bool(experiment.given.start),
    }
    inputs = {"tables": files, "figures": figures} | others
    records = {"records": RESULTS / experiment.name / "records"}
    graph.add("report", "", settings, inputs, records)
