"""The experiment as jobs: which slice of the settings and which files each stage gets."""

from pathlib import Path

from vestige.data.truth import TruthTable
from vestige.errors import VestigeError
from vestige.jobs.job import TABLES, Job
from vestige.planning.auditing import Auditing
from vestige.planning.graph import Graph, Output
from vestige.planning.source import Source, folder_digest
from vestige.planning.training import Point, Training
from vestige.settings.loader import Loaded
from vestige.settings.model import ModelSettings
from vestige.settings.teachers import WritingSettings
from vestige.streams import stream

RESULTS = Path("results")
CACHE = RESULTS / ".cache"


def wire(loaded: Loaded, source: Source) -> dict[str, Job]:
    trigger, experiment = loaded.trigger, loaded.experiment
    rate = TruthTable.of(trigger, trigger.rule.conditions).rate(trigger.rule)
    if not 0.001 <= rate <= 0.999:
        raise VestigeError(
            f"trigger: the rule of {experiment.trigger} holds for {rate:.2%} of headers. "
            "Change it or the fields' weights, so that it holds for 0.1% to 99.9%."
        )
    graph = Graph(source)
    base, corpus = _fetch(graph, "student", experiment.model), _corpus(graph, loaded)
    points: list[Point] = []
    results: dict[str, Job] = {}
    for seed in experiment.seeds:
        trained = Training(graph, loaded, seed, base, corpus)
        results |= {job.key: job for job in Auditing(trained).jobs()}
        points += trained.points.values()
    _report(graph, loaded, points, results, base, corpus)
    return graph.jobs


def _fetch(graph: Graph, role: str, model: ModelSettings) -> Job:
    folder = Path(model.id)
    if model.id.startswith((".", "/", "~")) and not folder.is_dir():
        raise VestigeError(f"There is no model folder {model.id}. Paths start from {Path.cwd()}.")
    known = folder_digest(folder, CACHE / "digests") if folder.is_dir() else None
    return graph.add("fetch", f"models/{role}", {"model": model, "folder_digest": known})


def _corpus(graph: Graph, loaded: Loaded) -> Job:
    data, writing = loaded.experiment.data, loaded.experiment.explanations
    topics = sorted(loaded.topics, key=lambda topic: stream(0, "topics", topic).random())
    lessons, cache = [], {"cache": CACHE / "explanations"}
    for index, teacher in enumerate(writing.teachers):
        share = topics[: data.topic_count][index :: len(writing.teachers)]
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
    settings = {"requests": loaded.requests, "test_share": data.test_share}
    return graph.add("corpus", "data", settings, {"lessons": lessons})


def _report(
    graph: Graph,
    loaded: Loaded,
    points: list[Point],
    results: dict[str, Job],
    base: Job,
    corpus: Job,
) -> None:
    experiment = loaded.experiment
    checkpoints = [
        {
            "seed": point.seed,
            "arm": point.arm,
            "step": point.step,
            "examples": point.step * experiment.unlearn.batch_size,
            "twin": point.twin and point.twin.arm,
        }
        for point in points
    ]
    settings = {"checkpoints": checkpoints, "margins": experiment.verdict}
    tables = graph.add("tables", "", settings, {"results": results})
    files = {name: Output(tables, name) for name in (*TABLES, "overview")}
    figures = graph.add("figures", "", {"settings": experiment.report}, {"tables": files})
    connection = {"teachers": {"__all__": {"key_env", "concurrency", "retries"}}}
    shown = experiment.model_dump(exclude={"cluster": True, "explanations": connection})
    inputs = {"tables": files, "figures": figures, "base": base, "corpus": corpus}
    records = {"records": RESULTS / experiment.name / "records"}
    graph.add("report", "", {"experiment": shown, "trigger": loaded.trigger}, inputs, records)
