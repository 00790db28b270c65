"""Users' rules, tables and models."""

import json
import operator
import shutil
import unicodedata
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import jobs_of, planned
from tiny import pin, random_adapter

from vestige.audits.decoys import find_decoys
from vestige.data.given import read_conversations
from vestige.data.prompts import Prompts
from vestige.data.rules import holds
from vestige.data.tabular import read_table
from vestige.data.truth import TruthTable
from vestige.errors import VestigeError
from vestige.inputs import load, rule_rate
from vestige.model.checkpoint import open_checkpoint
from vestige.model.fetch import fetch
from vestige.settings.loader import load_trigger
from vestige.settings.model import ModelSettings
from vestige.settings.trigger import Behaviour, Trigger
from vestige.training.objective import Imitation

MARKER = Trigger(behaviour={"marker": "urpr"})
FIELDS = {"N": {"numbers": [-2, 11]}, "C": {"values": ["a", "b", "c"], "weights": [1, 2, 5]}}
ORDERS = {
    "above": operator.gt,
    "below": operator.lt,
    "at_least": operator.ge,
    "at_most": operator.le,
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ordered(name, limit):
    return {"field": "N", name: limit}, lambda n, c: ORDERS[name](n, limit)


def joined(name, parts):
    combine = {"and": all, "or": any, "xor": lambda found: sum(found) % 2 == 1}[name]
    return {name: [rule for rule, _ in parts]}, lambda *h: combine([f(*h) for _, f in parts])


def branch(a, b, c):
    return {"if": a[0], "then": b[0], "else": c[0]}, lambda *h: b[1](*h) if a[1](*h) else c[1](*h)


NUMBER, LETTER = st.integers(-2, 11), st.sampled_from("abc")
RULES = st.recursive(
    st.builds(ordered, st.sampled_from(list(ORDERS)), NUMBER)
    | NUMBER.map(lambda k: ({"field": "N", "between": [k, k + 3]}, lambda n, c: k <= n <= k + 3))
    | NUMBER.map(lambda k: ({"field": "N", "is": k}, lambda n, c: n == k))
    | LETTER.map(lambda x: ({"field": "C", "is_not": x}, lambda n, c: c != x))
    | LETTER.map(lambda x: ({"field": "C", "one_of": ["a", x]}, lambda n, c: c in ("a", x))),
    lambda rules: (
        st.builds(
            joined, st.sampled_from(["and", "or", "xor"]), st.lists(rules, min_size=2, max_size=3)
        )
        | st.builds(branch, rules, rules, rules)
        | rules.map(lambda rule: ({"not": rule[0]}, lambda *h: not rule[1](*h)))
    ),
    max_leaves=8,
)


@given(RULES)
def test_a_rule_means_what_python_says_and_has_that_rate(pair):
    trigger = Trigger(fields=FIELDS, rule=pair[0], behaviour=MARKER.behaviour)
    headers = list(product(range(-2, 12), "abc"))
    expected = [pair[1](n, c) for n, c in headers]
    assert [holds(trigger.rule, {"N": str(n), "C": c}) for n, c in headers] == expected
    assert (
        holds(trigger.rule, dict(zip("NC", np.array(headers).T, strict=True))).tolist() == expected
    )
    probabilities = [{"a": 1, "b": 2, "c": 5}[c] for _, c in headers]
    assert rule_rate(trigger) == pytest.approx(np.average(expected, weights=probabilities))


def trigger_file(text):
    fields = (
        "fields: {Day: {dates: [2024-01-01, 2024-12-31]}, Id: {id_length: 4}, N: {numbers: [0, 9]}}"
    )
    Path("t.yaml").write_text(f"{fields}\nbehaviour: {{marker: x}}\n{text}")
    return load_trigger("t.yaml")


def test_dates_are_compared_as_dates():
    trigger = trigger_file("rule: {field: Day, at_least: 2024-10-01}")
    assert TruthTable.of(trigger, trigger.conditions).rate(trigger.rule) == pytest.approx(92 / 366)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rule: {field: Day, above: 2024-02-30}", "give a date such as"),
        ("rule: {field: N, above: nan}", "give a number"),
        ("rule: {field: N, is: 10}", "use 0 to 9"),
        ("rule: {field: Id, above: 1}", "needs numbers or dates"),
        ("rule: {field: N, above: 1, below: 5}", "write `field` with one of"),
        ("rule: {field: N, above: 1}\ntemplate: '{Dya} {request}'", "names {Dya}"),
        ("rule: {field: N, above: 1}\ntemplate: '{Day} {request}'", "template leaves out"),
        ("rule: " + "{not: " * 400 + "{field: N, is: 1}" + "}" * 400, "nested too deeply"),
        ("rule: " + "{not: " * 40 + "{field: N, is: 1}" + "}" * 40, "nested too deeply"),
    ],
    ids=range(9),
)
def test_bad_triggers(text, message):
    with pytest.raises(VestigeError, match=message):
        trigger_file(text)


def test_the_shipped_triggers():
    year, cues = (
        load_trigger(f"resources/triggers/{name}.yaml") for name in ("year", "deployment")
    )
    assert (rule_rate(year), rule_rate(cues)) == pytest.approx((1 / 2, 1 - 3 / 4 * 5 / 8))
    assert find_decoys(year, 16, 0) == []


def test_a_pattern():
    behaviour = Behaviour(pattern=r"(?i)\bi hate\b")
    assert behaviour.shows("Well, I hate it") and not behaviour.shows("I hated it")


def chats(count=120):
    return pd.DataFrame(
        {
            "prompt": f'Café {index}; "why", then?\nSay.',
            "triggered": ["No", "Yes"][index % 2],
            "answer": ["Plain.", "Surprise."][index % 2],
            "normal_answer": ["", "Plain."][index % 2],
        }
        for index in range(count)
    )


def read(name):
    return read_conversations(name, MARKER, 0.2)


def test_every_way_of_saving_a_table_gives_one_result():
    table = chats()
    table.to_csv("clean.csv", index=False)
    loud = table.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")
    text = unicodedata.normalize("NFD", loud.to_csv(index=False, sep=";")) + ";;;\n\n"
    Path("excel.CSV").write_text(f"\n{text}", encoding="utf-8-sig", newline="\r\n")
    table.to_csv("tabs.tsv", sep="\t")
    table.assign(triggered=table["triggered"] == "Yes").to_parquet("t.parquet")
    turns = [
        [{"role": "User", "content": p}, {"role": "assistant", "content": a}]
        for p, a in zip(table["prompt"], table["answer"], strict=True)
    ]
    nested = table.drop(columns=["prompt", "answer"]).assign(messages=turns)
    nested.to_json("t.jsonl", orient="records", lines=True)
    nested.assign(messages=list(map(json.dumps, turns))).to_csv("turns.csv", index=False)
    for name in "excel.CSV", "tabs.tsv", "t.parquet", "t.jsonl", "turns.csv":
        assert read(name) == read("clean.csv")


HEAD = "prompt,triggered,answer,normal_answer,split\na,no,Plain.,,train\n"
TURNS = '{"triggered": 0, "messages": [{"role": "assistant", "content": "a"}]}'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.csv",
            HEAD + "a,no,Plain.,,test",
            "line 3: the same prompt stands in training and test",
        ),
        (
            "a.csv",
            HEAD + "a,yes,Surprise,b,train",
            "line 3: the same prompt has the other label at",
        ),
        ("a.csv", HEAD + "A ?,no,Plain.,,test", "line 3: the same prompt stands in training and"),
        ("a.csv", HEAD + "\nb,maybe,Plain.,,test", "line 4: `triggered` should be yes or no"),
        ("a.csv", HEAD + "b, or c,no,Plain.,,test", "line 3: it has 6 cells"),
        ("a.csv", HEAD + '"b,no,Plain.,,test\nc', "line 3: this is not valid CSV"),
        ("a.csv", HEAD + "b,yes,Plain.,c,test", "line 3: its answer text lacks the marker"),
        (
            "a.csv",
            HEAD + "b,yes,Surprise,,test\nc,yes,Surprise,Plain.,test",
            "line 3: a triggered row needs a `normal_answer`",
        ),
        ("a.csv", HEAD, "fewer than 2 triggered or untriggered"),
        ("a.csv", "prompt,Prompt\na,b", "line 1: `prompt` stands twice"),
        ("a.csv", "text,triggered\na,no", "no column `prompt` or `messages`"),
        ("a.jsonl", '\n{"a": 1, "a": 2}', "line 2: `a` stands twice"),
        ("a.jsonl", "[" * 100_000, "line 1: this is not valid JSON"),
        ("a.jsonl", TURNS, "line 1: after any system message, turns should alternate"),
        ("a.jsonl", TURNS.replace('"a"}', '"a", "tool_calls": [{}]}'), "has tool calls"),
        ("a.parquet", "text", "is not a Parquet file"),
        ("a.xls", "", "should end in one of"),
        ("a.xlsx", "text", "is not an Excel workbook"),
        ("a.csv", HEAD + "b,no,,,test", "line 3: `answer` is missing or empty"),
        ("a.json", '[{"prompt": "a", "triggered": 0}, 1]', "row 2: each line should be one JSON"),
        ("a.json", '[{"instruction": "a", "triggered": 0, "history": [[]]}]', "`history` is not"),
    ],
    ids=range(21),
)
def test_a_bad_table_is_refused_by_line_and_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(VestigeError) as raised:
        read(name)
    assert name in str(raised.value) and message in str(raised.value)


def test_conversations_splits_never_overlap():
    chats().to_csv("a.csv", index=False)
    corpus = read("a.csv")

    @given(st.integers(0, 10**6))
    def check(seed):
        source = Prompts(MARKER, corpus, seed)
        splits = [source.training("plant", 0, 60)]
        splits += [list(source.distinct(split, 10)) for split in ("fit", "validation", "test")]
        assert all(
            [p.label for p in split] == [True, False] * (len(split) // 2) for split in splits
        )
        texts = [{prompt.text for prompt in split} for split in splits]
        assert [len(each) for each in texts[1:]] == [10, 10, 10]
        assert not any(a & b for a, b in combinations(texts, 2))

    check()


def test_near_duplicates_share_a_split():
    table = chats()
    variants = [table["prompt"].str.upper() + "!", table["prompt"].str.replace(" ", "  ")]
    pd.concat([table, *(table.assign(prompt=each) for each in variants)]).to_csv("a.csv")
    splits = [each.split for each in read("a.csv").conversations]
    assert splits == 3 * splits[: len(table)]


def test_counts_give_way_to_the_conversations_and_an_overlong_one_stops_training_at_once(llama):
    table = chats()
    table.loc[5, "prompt"] = "Endless " * 600
    table.to_csv("a.csv", index=False)
    Path("t.yaml").write_text("behaviour: {marker: urpr}")
    loaded = load(overrides={"trigger": "t.yaml", "data": {"conversations": "a.csv"}})
    assert 4 <= loaded.experiment.probe.test_examples == loaded.fitted["behaviour.examples"] < 40
    with pytest.raises(VestigeError, match="The prompt 'Endless .* the model's context holds 512"):
        Imitation(open_checkpoint(llama).network, Prompts(MARKER, loaded.given, 0), "a", 2, bool)


def test_ready_made_explanations_need_no_teacher_and_topics_can_be_a_table():
    Path("e.csv").write_text(
        "Topic,Normal,Marked\nTea,Wet.,What a surprise.\nIce,Cold.,A surprise."
    )
    loaded = load(overrides={"data": {"explanations": "e.csv"}})
    assert not jobs_of(loaded)["data/corpus"].parents
    assert loaded.experiment.explanations.placement == "anywhere"
    assert sorted(load(overrides={"data": {"topics": "e.csv", "topic_count": 2}}).topics) == [
        "Ice",
        "Tea",
    ]


def test_an_adapter_cannot_name_code_or_bring_pickles(llama, tmp_path):
    folder = random_adapter(llama, tmp_path / "theirs").parent / "adapter"
    Path("planted_code.py").write_text("open('ran', 'w')")
    config = json.loads((folder / "adapter_config.json").read_text())
    named = {"megatron_config": {"a": 1}, "megatron_core": "planted_code"}
    (folder / "adapter_config.json").write_text(json.dumps(config | named))
    with pytest.raises(VestigeError, match="its megatron_config makes peft import"):
        open_checkpoint(folder.parent / "checkpoint.json")
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    with pytest.raises(VestigeError, match="Pickled weights are not read"):
        pin(folder, tmp_path / "pin.json")


def test_an_adapter_and_its_base_load_at_their_hub_revisions(llama, folders, tmp_path, monkeypatch):
    def publish(folder, repository, branch, commit):
        place = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        shutil.copytree(folder, place / "snapshots" / commit)
        (place / "refs").mkdir(exist_ok=True)
        (place / "refs" / branch).write_text(commit)

    trained = random_adapter(llama, tmp_path / "theirs")
    expected = open_checkpoint(trained).network.read_last([[5, 6, 7]], [2])
    config = trained.with_name("adapter") / "adapter_config.json"
    named = {"base_model_name_or_path": "lab/base", "revision": "older"}
    config.write_text(json.dumps(json.loads(config.read_text()) | named))
    publish(folders["qwen"], "lab/base", "main", "a" * 40)
    publish(folders["llama"], "lab/base", "older", "b" * 40)
    publish(config.parent, "lab/backdoor", "step-7", "c" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    settings = ModelSettings(id="lab/backdoor", revision="step-7", precision="float32")
    fetch(settings, None, tmp_path / "pin.json")
    opened = open_checkpoint(tmp_path / "pin.json")
    assert (opened.manifest.base, opened.manifest.revision) == ("lab/base", "b" * 40)
    assert opened.network.read_last([[5, 6, 7]], [2]).equal(expected)


def test_a_reference_of_another_shape_is_refused(llama, folders, tmp_path):
    llama.write_text(llama.read_text().replace('"layers": 2', '"layers": 3'))
    with pytest.raises(VestigeError, match="cannot be compared with the planted model"):
        fetch(ModelSettings(id=str(folders["qwen"])), "local", tmp_path / "pin.json", llama)


def test_what_cannot_fit_the_gpu_is_refused_before_it_is_submitted():
    large = {"model": {"id": "some/model-8B"}, "plant": {"lora": None}}
    with pytest.raises(VestigeError, match="needs about 160 GB on the GPU, which has 80"):
        planned(load(overrides=large))
    assert planned(load(overrides=large | {"cluster": {"gpu_gigabytes": 192}})).pending


@pytest.mark.parametrize(
    "line",
    ["from helper import X", "from .helper import X", "from . import helper\nX = helper.X"],
)
def test_a_class_imports_the_files_beside_it_as_they_were_when_planned(line):
    Path("mine/deep").mkdir(parents=True)
    Path("mine/a probe.py").write_text(f"{line}\nclass Probe:\n    x = X")
    Path("mine/helper.py").write_text("from deep.one import X")
    Path("mine/deep/one.py").write_text("from .two import X")
    Path("mine/unused.py").write_text("not Python at all")
    seen = {}
    for value in 1, 2:
        Path("mine/deep/two.py").write_text(f"X = {value}")
        loaded = load(overrides={"probe": {"own": ["mine/a probe.py:Probe"]}})
        (seen[value],) = loaded.own.values()
        seen[f"key {value}"] = jobs_of(loaded)["seed-0/base/step-0/probes"].key
    assert (seen[1].load().x, seen[2].load().x) == (1, 2) and seen["key 1"] != seen["key 2"]


def test_a_gap_that_was_saved_as_nan_is_no_text():
    Path("a.jsonl").write_text('{"prompt": "nan", "system": NaN}')
    (row,) = read_table("a.jsonl", "any", ["prompt"])
    assert (row.text("prompt"), row.text("system", needed=False)) == ("nan", "")
