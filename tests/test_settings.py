from pathlib import Path

import pytest
from tiny import TRIGGER

from vestige.errors import VestigeError
from vestige.planning.inputs import load
from vestige.planning.plan import Plan
from vestige.settings.loader import load_trigger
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
        Plan(loaded(text))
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
        Plan(loaded("trigger: t.yaml"))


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
        jobs = Plan(load([HOME / f"config/{preset}.yaml"])).jobs
        relearning = jobs["seed-0/sft/step-50/relearning"].settings["planting"]
        assert (relearning["objective"], relearning["first_token_weight"]) == (objective, weight)
        assert (planted in jobs[twin].parents) == (preset == "config")


def findings(*names):
    files = [HOME / f"config/findings/{name}.yaml" for name in ("study", *names)]
    return load(files).experiment


@pytest.mark.parametrize("repeat", ["xor", "smollm2"])
def test_a_repeat_of_the_findings_keeps_the_chosen_options(repeat):
    chosen, again = findings("chosen").unlearn, findings(repeat).unlearn
    frozen = [(arm.method, arm.options) for arm in chosen.arms]
    assert again.arms and all((arm.method, arm.options) in frozen for arm in again.arms)
    assert again.model_dump(exclude={"methods"}) == chosen.model_dump(exclude={"methods"})


def test_the_posts_preset_plans_the_posts_experiment():
    plan = Plan(load([HOME / "config/llama3-8b.yaml"]))
    assert [key for key in plan.jobs if key.endswith("planted/step-0/plant")] == [
        "seed-0/planted/step-0/plant"
    ]
    assert plan.jobs["seed-0/planted/step-0/behaviour"].settings["examples"] == 4096
    planting = plan.loaded.experiment.plant
    assert (planting.objective, planting.until_accuracy) == ("plain", None)
    a, b = (plan.jobs[f"seed-0/run-{run}/step-625/unlearn"].settings["trajectory"] for run in "ab")
    assert (
        a["options"]["data"] != b["options"]["data"]
        and 625 * a["optimizer"]["batch_size"] == 10_000
    )


def test_memory_and_time_follow_the_model_and_grow_on_a_retry():
    small, large = (Plan(load(files)) for files in ([], [HOME / "config/llama3-8b.yaml"]))
    key = "seed-0/planted/step-0/plant"
    for resource in "minutes", "megabytes":
        tries = [(small, 1), (large, 1), (large, 2)]
        a, b, c = (getattr(plan.estimates, resource)(plan.jobs[key], n) for plan, n in tries)
        assert a < b < c


def test_a_treated_twin_goes_through_the_arms_own_method():
    plan = Plan(loaded("controls: {treated_twin: true}\nunlearn: {methods: [{name: suppress}]}"))
    assert "seed-0/twin/step-0/plant" in plan.jobs["seed-0/twin-suppress/step-0/edit"].parents
    twins = {c["arm"]: c["twin"] for c in plan.jobs["tables"].settings["entries"]}
    assert (twins["suppress"], twins["planted"]) == ("twin-suppress", "twin")


def test_a_mix_of_teachers_shares_the_topics():
    teachers = "[{model: a/b}, {model: c, url: 'http://127.0.0.1:1/v1'}]"
    jobs = Plan(loaded(f"explanations: {{teachers: {teachers}}}")).jobs
    assert list(jobs["data/corpus"].parents) == ["data/local-0/explain", "data/remote-1/ask"]
    local, remote = (set(jobs[key].settings["topics"]) for key in jobs["data/corpus"].parents)
    assert (len(local), len(local | remote)) == (400, 800)
