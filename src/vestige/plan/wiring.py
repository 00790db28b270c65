"""The experiment as jobs: which slice of the settings and which files each stage gets."""

from collections import Counter, defaultdict
from itertools import product
from typing import Any

from vestige.model.local import folder_digest
from vestige.plan.auditing import audit_seed, audits_of, declared
from vestige.plan.graph import Graph
from vestige.plan.job import RESULTS, Job, stage_of
from vestige.plan.training import Training
from vestige.settings.elk import StudySettings
from vestige.settings.model import ModelSettings
from vestige.settings.teachers import WritingSettings
from vestige.settings.unlearn import Arm

CACHE = RESULTS / ".cache"


def tuning(graph: Graph) -> Job | None:
    experiment = graph.experiment
    if not experiment.tuning.seeds:
        return None
    counts = Counter(arm.label for arm in experiment.unlearn.arms)
    rivals = [arm for arm in experiment.unlearn.arms if counts[arm.label] > 1]
    minimize = experiment.tuning.minimize
    return _tables(graph, "tuning", experiment.tuning.seeds, rivals, minimize=minimize)


def view(graph: Graph, chosen: list[str] | None) -> Job:
    """All of the experiment. With tuning, its reported seeds have only the `chosen` arms."""
    loaded, experiment = graph.loaded, graph.experiment
    counts = Counter(arm.label for arm in experiment.unlearn.arms)
    arms = [
        a for a in experiment.unlearn.arms if not chosen or counts[a.label] == 1 or a.name in chosen
    ]
    tables = _tables(graph, "tables", experiment.seeds, arms)
    audits = {"audits": tables.settings["audits"]}
    code = [each["kind"] for each in audits["audits"].values()]
    drawn = {"settings": experiment.report} | audits
    figures = graph.add("figures", "", drawn, {"tables": tables}, code=code)
    connection = {"teachers": {"__all__": {"key_env", "concurrency", "retries"}}}
    hidden: Any = dict.fromkeys(["cluster", "elk", "tensorboard", "sweep"], True)
    shown = experiment.model_dump(exclude=hidden | {"explanations": connection})
    settings = {
        "experiment": shown,
        "trigger": loaded.trigger,
        "is_given": bool(experiment.given.start),
    }
    names = {"base": "models/student/fetch", "corpus": "data/corpus", "tuning": "tuning"}
    inputs = {"tables": tables, "figures": figures} | {
        k: graph.jobs.get(n) for k, n in names.items()
    }
    return _view(graph, "view", graph.add("report", "", settings | audits, inputs, code=code))


def sweep_view(graph: Graph, views: list[Job]) -> Job:
    tables = {v.experiment.name: job for v in views for job in v.parents if job.stage == "tables"}
    return _view(
        graph, "view", graph.add("comparison", "", {"names": [*tables]}, {"tables": tables})
    )


def elk_view(graph: Graph) -> Job:
    elk = graph.experiment.elk
    studies = {"quirky": _quirky(graph) if elk.quirky.tasks else None}
    studies["smartvault"] = _smartvault(graph) if elk.worlds else None
    settings = {"name": graph.experiment.name, "settings": elk}
    return _view(graph, "elk_view", graph.add("elk_report", "", settings, studies))


def _smartvault(graph: Graph) -> Job:
    elk, worlds = graph.experiment.elk, {}
    runs = len(elk.seeds) * len(elk.reporters) * len(elk.alphas) * len(elk.gammas)
    work: dict[str, float] = {"reported": runs * elk.steps * elk.batch_size}
    for world in elk.worlds:
        settings = {"world": world, "settings": elk.only(StudySettings)}
        worlds[world.name] = graph.add("elk_world", f"elk/{world.name}", settings, work=work)
    return graph.add("elk_tables", "", {}, {"worlds": worlds})


def _quirky(graph: Graph) -> Job:
    quirky, results = graph.experiment.elk.quirky, defaultdict[str, dict[int, Job]](dict)
    base = {"base": _fetch(graph, "elk/quirky/base", quirky.model)}
    resume = {"resume": {"seconds": graph.experiment.cluster.save_seconds}}
    rows = 4 * quirky.problems  # two questions, to fit and to test
    for task, seed in product(quirky.tasks, quirky.seeds):
        place = f"elk/quirky/{task}/seed-{seed}"
        how: dict[str, Any] = {"batch": ("quirky_model", place)}
        how["work"] = {"judged": 3 * quirky.tuning.examples, "adapters": 1}
        settings: dict[str, Any] = {"task": task, "seed": seed, "settings": quirky.tuning}
        model = graph.add("quirky_tune", place, settings, base, resume, **how)
        how["work"] = {"judged": rows, "states": rows * quirky.layers}
        settings = {"task": task, "seed": seed} | quirky.model_dump(include={"problems", "layers"})
        states = graph.add("quirky_activations", place, settings, {"checkpoint": model}, **how)
        settings, inputs = {"settings": quirky.reporters, "seed": seed}, {"activations": states}
        how = {"work": {"contested": rows * quirky.layers}}
        results[task][seed] = graph.add("quirky_reporters", place, settings, inputs, **how)
    return graph.add("elk_quirky_tables", "", {}, {"results": results})


def _view(graph: Graph, stage: str, page: Job) -> Job:
    name, shown = (
        graph.experiment.name,
        [page] if page.stage == "comparison" else page.with_ancestors(),
    )
    return graph.add(stage, "", {"name": name}, {"jobs": shown}, batch=("view", f"{name}/{stage}"))


def _tables(graph: Graph, stage: str, seeds: list[int], arms: list[Arm], **more: Any) -> Job:
    experiment, entries, results = graph.experiment, [], dict[str, Any]()
    models = _models(graph)
    corpus = _corpus(graph, models.get("base" if experiment.given.start else "student"))
    for seed in seeds:
        trained = Training(graph, seed, models, corpus)
        results |= audit_seed(trained, arms)
        entries += [
            {
                "seed": seed,
                "arm": point.arm,
                "step": point.step,
                "examples": point.examples,
                "twin": point.twin and point.twin.arm,
                "checkpoint": f"{point.job.place}/{stage_of(point.job.stage).out}",
                "audits": (point.same_as or point).place,
            }
            for point in trained.points.values()
        ]
    methods = {arm.name: {"label": arm.label, "needs": arm.options.needs} for arm in arms}
    methods |= {
        c.label: {"label": c.label, "needs": ["not stated"]} for c in experiment.given.later
    }
    audits = {name: declared(audit) for name, audit in audits_of(experiment).items()}
    settings = {"entries": entries, "audits": audits, "methods": methods} | more
    settings |= {"margins": experiment.verdict, "system": graph.loaded.trigger.system}
    settings["decoys_off"] = bool(graph.loaded.trigger.rule) and not experiment.controls.decoys
    code = [each["kind"] for each in audits.values()]
    return graph.add(stage, "", settings, {"results": results}, code=code)


def _fetch(
    graph: Graph, place: str, model: ModelSettings, like: Job | None = None, **lacking: str | None
) -> Job:
    digest = folder_digest(model.id, lacking.get("adapter_base"), lacking.get("tokenizer"))
    settings = {"model": model, "folder_digest": digest} | {k: v for k, v in lacking.items() if v}
    return graph.add("fetch", place, settings, {"like": like})


def _models(graph: Graph) -> dict[str, Job]:
    """By role. The student is the model to plant in, or the one that has the behaviour."""
    experiment, given, fetched = graph.experiment, graph.experiment.given, dict[str, Job]()
    roles = {"student": given.start, "base": given.base}
    roles["clean"] = given.clean if experiment.controls.twin else None
    roles |= {f"given-{each.label}-{each.step}": each for each in given.later}
    lacking = experiment.model.model_dump(include={"adapter_base", "tokenizer"})
    lacking["chat_template"] = graph.loaded.chat_template
    for role, source in roles.items():
        if source or role == "student":
            where = {"id": source.path, "revision": source.revision} if source else {}
            model = ModelSettings.model_validate(experiment.model.only(ModelSettings) | where)
            fetched[role] = _fetch(
                graph, f"models/{role}", model, fetched.get("student"), **lacking
            )
    return fetched


def _corpus(graph: Graph, base: Job | None) -> Job:
    loaded, writing = graph.loaded, graph.experiment.explanations
    answers, count = [], len(writing.teachers)
    for index in range(count if loaded.topics else 0):
        share = loaded.topics[index::count]
        answers.append(
            _teacher_job(graph, ("explain", "ask"), index, {"topics": share}, 2 * len(share))
        )
    if loaded.given.lacks_normal_answers:
        writer = base if graph.experiment.data.normal_answers != "teacher" else None
        task, size = {"given": loaded.given}, len(loaded.given.conversations)
        answers.append(_teacher_job(graph, ("write_answers", "ask_answers"), 0, task, size, writer))
    settings = {"given": loaded.given, "test_share": graph.experiment.data.test_share}
    return graph.add("corpus", "data", settings, {"answers": answers})


def _teacher_job(
    graph: Graph,
    stages: tuple[str, str],
    index: int,
    asked: dict[str, Any],
    size: int,
    writer: Job | None = None,
) -> Job:
    """From a teacher, or else from `writer`. `stages` has the local one and the remote."""
    writing, cache = graph.experiment.explanations, {"cache": CACHE / "explanations"}
    task = {"settings": writing.only(WritingSettings), "behaviour": graph.loaded.trigger.behaviour}
    task, teacher = task | asked, writing.teachers[index]
    if teacher.url and not writer:
        # Its key, concurrency and retries have no say in what it writes.
        task["teacher"], place = (
            teacher.model_dump(include={"model", "url"}),
            f"data/remote-{index}",
        )
        others = cache | {"teacher": teacher}
        return graph.add(stages[1], place, task, untracked=others, batch=("ask", place))
    model, place = (
        ModelSettings(id=teacher.model, **teacher.only(ModelSettings)),
        f"data/local-{index}",
    )
    inputs = {"model": writer or _fetch(graph, f"models/teacher-{index}", model)}
    return graph.add(
        stages[0], place, task, inputs, cache, (), ("explain", place), work={"written": size}
    )
