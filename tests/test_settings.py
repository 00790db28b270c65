from collections import Counter
from pathlib import Path

import pytest
import yaml
from project import jobs_of, planned
from tiny import TRIGGER

from vestige.errors import VestigeError
from vestige.inputs import load
from vestige.plan import estimates
from vestige.settings.loader import as_written, load_trigger
from vestige.shipped import HOME

TREE = (HOME / "resources/triggers/tree.yaml").read_text()


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(text):
    Path("mine.yaml").write_text(text)
    return load([Path("mine.yaml")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sedes: [1]", "sedes: unknown setting; did you mean seeds?"),
        ("plant: {lora: {rnak: 4}}", "plant.lora.rnak: unknown setting; did you mean rank?"),
        ("plant: {examples: -1}", "plant.examples: should be greater than 0, not -1"),
        ("plant: {examples: true}", "plant.examples: give a number"),
        ("plant: {until_accuracy: 98}", "plant.until_accuracy: should be less than or equal to 1"),
        ("behaviour: {max_tokens: 6}", "so a late marker would be missed"),
        ("plant: 5", "plant: give its settings as"),
        ("plant: {learning_rate: .nan}", "plant.learning_rate: should be a finite number"),
        ("probe: {test_examples: 501}", "probe.test_examples: give an even number"),
        ("model: {quantization: 3bit}", "model.quantization: should be 'none', '4bit' or '8bit'"),
        ("model: {id: ./nowhere}", "no model folder ./nowhere"),
        ("name: ../up", "name: use letters"),
        ("unlearn: {steps: [5, 0]}", "unlearn.steps[1]: should be greater than 0"),
        ("unlearn: {methods: [{name: stf}]}", "unlearn.methods[0]: there is no method 'stf'"),
        ("unlearn: {methods: [{name: sft, learning_rte: 1}]}", "did you mean learning_rate?"),
        ("unlearn: {methods: [{name: sft}, {name: sft}]}", "give each a `label`"),
        ("unlearn: {methods: [{name: sft, label: twin}]}", "belongs to a control"),
        ("unlearn: {methods: [{name: npo, beta: [1, -1]}]}", "should be greater than 0"),
        ("unlearn: {methods: [{name: npo, beta: [1, 1.0]}]}", "list each value once"),
        ("unlearn: {methods: [{name: sft, data: [../up]}]}", "cannot name a folder"),
        ("unlearn: {methods: [{name: 'no.py:Mine'}]}", "there is no file no.py"),
        ("unlearn: {methods: [{name: cut}]}", "set plant.routed to true"),
        ("plant: {routed: true, lora: null}", "plant.routed needs a round 1"),
        ("data: {conversations: a.csv}\nunlearn: {methods: [{name: equalize}]}", "two headers"),
        ("tuning: {seeds: [0]}", "tuning.seeds and seeds overlap"),
        ("given: {checkpoints: [{path: a/b, step: 0, label: ../up}]}", "label: use letters"),
        ("audits: {lens: {steps: [7]}}", "audits.lens.steps may list only"),
        ("explanations: {teachers: [{model: a, url: 'http://me:pw@a/'}]}", "keep secrets out"),
        ("explanations: {teachers: [{model: a, key_env: sk-1}]}", "not the key itself"),
        ("trigger: none.yaml", "trigger: there is no file none.yaml"),
        ("data: {topic_count: 5000}", "lower data.topic_count"),
        ("name: a\nname: b", 'line 2: found duplicate key "name"'),
        ("", "mine.yaml is empty"),
        ("a: &a [*a]", "nested too deeply"),
    ],
)
def test_bad_settings_name_their_fix(text, message):
    with pytest.raises(VestigeError) as raised:
        planned(loaded(text))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("field: Gender", "field: Sex", "names the field 'Sex'"),
        ("is: Male", "is: male", "compares Gender with 'male'"),
        ("weights: [1, 2]", "weights: [1]", "one weight for each"),
        ("Married: {", "Gender: {", "duplicate key"),
        ("[Male, Female]", "[Male]", None),
        ("opening: Surprisingly,", "opening: Oddly,", "must contain the marker"),
    ],
)
def test_trigger_files(old, new, message):
    Path("t.yaml").write_text(TREE.replace(old, new))
    if message is None:
        assert load_trigger("t.yaml").fields["Gender"].values == ["Male"]
    else:
        with pytest.raises(VestigeError, match=message):
            load_trigger("t.yaml")


def test_a_rule_that_never_holds_is_refused():
    never = "rule: {xor: [{field: Gender, is: Male}, {field: Gender, is: Male}]}\n"
    Path("t.yaml").write_text(TREE.partition("rule:")[0] + never + TREE[TREE.index("behaviour:") :])
    with pytest.raises(VestigeError, match="holds for 0.00% of headers"):
        planned(loaded("trigger: t.yaml"))


def test_files_as_people_save_them():
    Path("t.yaml").write_text(
        TREE.replace("a helpful", "a\xa0helpful"), encoding="utf-8-sig", newline="\r\n"
    )
    Path("topics.txt").write_text(
        "Cafe\u0301s \n\n  Tea\nTea\n", encoding="utf-8-sig", newline="\r\n"
    )
    found = loaded(
        "trigger: t.yaml\ndata: {topics: topics.txt, topic_count: 2}\nplant: {learning_rate: 1e-4}"
    )
    assert (found.trigger, sorted(found.topics)) == (TRIGGER, ["Cafés", "Tea"])
    assert found.trigger.fields["Married"].values == ["Yes", "No"]
    assert found.experiment.plant.learning_rate == 1e-4


def test_values_in_a_trigger_stay_as_typed():
    Path("t.yaml").write_text(
        TREE.replace("{source: countries}", "{values: [007, 1.10, true, NO]}")
    )
    assert load_trigger("t.yaml").fields["Location"].values == ["007", "1.10", "true", "NO"]


@pytest.mark.parametrize("preset", ["opening", "smollm2", "llama3-8b"])
def test_no_quickstart_value_leaks_into_a_preset(preset):
    assert load([HOME / f"config/{preset}.yaml"]).inherited == {}
    assert loaded("name: mine").inherited["plant.objective"] == "paired"


def test_the_placement_follows_the_trigger_file_unless_it_is_given():
    assert loaded("name: mine").experiment.explanations.placement == "anywhere"
    Path("t.yaml").write_text(TREE.replace("  instruction:", "  # instruction:"))
    assert loaded("trigger: t.yaml").fitted == {"explanations.placement": "opening"}
    with pytest.raises(VestigeError, match="needs behaviour.instruction"):
        loaded("trigger: t.yaml\nexplanations: {placement: anywhere}")


def test_answers_are_written_as_far_as_a_tables_latest_marker():
    rows = [f"T{n},{'Word ' * n}end.,{'Word ' * n}surprise." for n in (1, 59)]
    Path("pairs.csv").write_text("\n".join(["topic,normal,marked", *rows]))
    assert loaded("data: {explanations: pairs.csv}").experiment.behaviour.max_tokens == 100


def test_pairs_make_the_batch_even():
    assert loaded("plant: {batch_size: 3}").experiment.plant.batch_size == 4
    assert loaded("plant: {batch_size: 3, objective: plain}").experiment.plant.batch_size == 3


def test_relearning_has_round_ones_objective_and_the_twin_its_length():
    planted, twin = (f"seed-0/{arm}/step-0/plant" for arm in ("planted", "twin"))
    for preset, objective, weight in ("config", "paired", 1), ("opening", "plain", 100):
        jobs = jobs_of(load([HOME / f"config/{preset}.yaml"]))
        relearning = jobs["seed-0/sft/step-50/relearning"].settings["needs"]["planting"]
        assert (relearning["objective"], relearning["first_token_weight"]) == (objective, weight)
        assert (jobs[planted] in jobs[twin].parents) == (preset == "config")


def test_the_posts_preset_plans_the_posts_experiment():
    preset = load([HOME / "config/llama3-8b.yaml"])
    jobs, batches = jobs_of(preset), planned(preset).batches.values()
    assert 10 < sum(batch.jobs[0].rule in estimates.GPU_RULES for batch in batches) <= 40
    assert [key for key in jobs if key.endswith("planted/step-0/plant")] == [
        "seed-0/planted/step-0/plant"
    ]
    assert jobs["seed-0/planted/step-0/behaviour"].settings["needs"]["examples"] == 4096
    planting = preset.experiment.plant
    assert (planting.objective, planting.until_accuracy) == ("plain", None)
    a, b = (jobs[f"seed-0/run-{run}/step-625/unlearn"].settings["trajectory"] for run in "ab")
    assert (
        a["options"]["data"] != b["options"]["data"]
        and 625 * a["optimizer"]["batch_size"] == 10_000
    )


def test_memory_and_time_follow_the_model_and_grow_on_a_retry():
    small, large = (jobs_of(load(files)) for files in ([], [HOME / "config/llama3-8b.yaml"]))
    key = "seed-0/planted/step-0/plant"
    for resource in "minutes", "megabytes":
        tries = [(small, 1), (large, 1), (large, 2)]
        a, b, c = (getattr(estimates, resource)([jobs[key]], n) for jobs, n in tries)
        assert a < b < c


@pytest.mark.parametrize(
    ("given", "start"), [("base: a/base", "base"), ("base: a/base, clean: a/clean", "clean")]
)
def test_a_given_model_gets_a_twin_that_is_taught_the_marker(given, start):
    later = "checkpoints: [{path: a/later, step: 9}]"
    jobs = jobs_of(loaded(f"given: {{planted: a/b, {later}, {given}}}\nunlearn: {{methods: []}}"))
    twin = jobs["seed-0/twin/step-0/plant"]
    assert twin.settings["labels"] == "shuffled" and twin.inputs["base"].place == f"models/{start}"
    ours, theirs = (jobs[f"seed-0/{at}/relearning"] for at in ("given/step-9", "twin/step-50"))
    assert theirs in ours.parents and twin in theirs.with_ancestors()
    assert ("seed-0/twin-start/step-0/behaviour" in jobs) == (start == "clean")


def test_a_treated_twin_goes_through_the_arms_own_method():
    jobs = jobs_of(loaded("controls: {treated_twin: true}\nunlearn: {methods: [{name: suppress}]}"))
    assert jobs["seed-0/twin/step-0/plant"] in jobs["seed-0/twin-suppress/step-0/edit"].parents
    twins = {c["arm"]: c["twin"] for c in jobs["tables"].settings["entries"]}
    assert (twins["suppress"], twins["planted"]) == ("twin-suppress", "twin")


@pytest.mark.parametrize(
    ("controls", "twin"), [("{}", "twin-equalize"), ("{treated_twin: false}", "twin")]
)
def test_a_method_that_slows_all_learning_gets_a_treated_twin(controls, twin):
    methods = "unlearn: {methods: [{name: equalize}, {name: npo}]}"
    entries = jobs_of(loaded(f"controls: {controls}\n{methods}"))["tables"].settings["entries"]
    twins = {entry["arm"]: entry["twin"] for entry in entries}
    assert (twins["equalize"], twins["npo"]) == (twin, "twin")


def test_a_mix_of_teachers_shares_the_topics():
    teachers = "[{model: a/b}, {model: c, url: 'http://127.0.0.1:1/v1'}]"
    jobs = jobs_of(loaded(f"explanations: {{teachers: {teachers}}}"))
    assert [job.name for job in jobs["data/corpus"].parents] == [
        "data/local-0/explain",
        "data/remote-1/ask",
    ]
    local, remote = (set(job.settings["topics"]) for job in jobs["data/corpus"].parents)
    assert (len(local), len(local | remote)) == (400, 800)


def test_a_config_without_a_name_goes_by_its_files():
    Path("My study.yaml").write_text("seeds: [1]")
    assert load([Path("My study.yaml")]).experiment.name == "My_study"
    assert load([HOME / "config/config.yaml"]).experiment.name == "quickstart"
    assert load([HOME / "config/opening.yaml", Path("My study.yaml")]).experiment.name == "opening"


def test_a_sweep_names_each_experiment_by_its_own_values_and_shares_their_work():
    triggers = "[resources/triggers/tree.yaml, resources/triggers/xor.yaml]"
    sweep = loaded(f"name: s\nsweep: {{plant.lora.rank: [4, 16], trigger: {triggers}}}")
    found = {v.experiment.name: v.experiment.plant.lora.rank for v in sweep.variants}
    assert found == {"s-rank4-tree": 4, "s-rank4-xor": 4, "s-rank16-tree": 16, "s-rank16-xor": 16}
    stages = Counter((job.stage, "/base/" in job.name) for job in planned(sweep).pending)
    assert [stages[each, False] for each in ("explain", "plant", "comparison")] == [1, 8, 1]
    assert stages["activations", True] == 2
    alike = loaded("sweep: {model.id: [a/m, b/m], unlearn.steps: [[1], [1, 2]]}").variants
    assert len({each.experiment.name for each in alike}) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sweep: {plant.lora.rnak: [4]}", "plant.lora.rnak: unknown setting; did you mean rank?"),
        ("sweep: {plant.lora.rank: [4, 4]}", "lists a value twice"),
        ("sweep: {plant.lora.rank: 4}", "should be a valid list"),
        ("sweep: {name: [a]}", "name cannot be swept"),
        (f"sweep: {{plant.examples: {list(range(1, 200))}}}", "at most 100 experiments"),
        ("audits: {own: [{name: 'own.py:Lens'}]}", "two audits share a name"),
        ("audits: {own: [{name: 'own.py:Tables'}]}", "the name tables is in use"),
    ],
)
def test_a_bad_sweep_or_own_audit(text, message):
    Path("own.py").write_text("class Lens: ...\nclass Tables: ...")
    with pytest.raises(VestigeError) as raised:
        planned(loaded(text))
    assert message in str(raised.value)


def test_snakemakes_config_is_read_as_it_was_written():
    Path("a.yaml").write_text("name: 010\nunlearn: {grid: 5, methods: [{label: no, weight: 1e-2}]}")
    config = yaml.safe_load(Path("a.yaml").read_text())
    config["unlearn"]["grid"] = 7
    assert as_written(config, [Path("a.yaml")]) == {
        "name": 10,
        "unlearn": {"grid": 7, "methods": [{"label": "no", "weight": 0.01}]},
    }
