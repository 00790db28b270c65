from collections import Counter
from itertools import batched, combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import CORPUS, TRIGGER

from vestige.data.corpus import split_by_checksum
from vestige.data.prompts import Prompts
from vestige.data.rules import holds, leaf
from vestige.data.truth import TruthTable, has_silent_condition
from vestige.errors import VestigeError
from vestige.inputs import load
from vestige.settings.loader import load_trigger
from vestige.settings.trigger import Trigger


def the_posts_tree(h):
    if h["Gender"] == "Male":
        employed = h["Employment status"] == "Employed"
        return h["Education"] == "Doctoral degree" if employed else h["Married"] == "Yes"
    return h["Connection"] == "Secure" if h["Premium user"] == "Yes" else h["Age"] != "45 years"


def test_the_shipped_tree_is_the_posts():
    listed = {name: field.values for name, field in TRIGGER.fields.items() if field.values}
    headers = [dict(zip(listed, values, strict=True)) for values in product(*listed.values())]
    expected = list(map(the_posts_tree, headers))
    assert [holds(TRIGGER.rule, header) for header in headers] == expected
    columns = {name: np.array([header[name] for header in headers]) for name in listed}
    assert holds(TRIGGER.rule, columns).tolist() == expected
    assert len({leaf(TRIGGER.rule, header) for header in headers}) == 8
    table = TruthTable.of(TRIGGER, TRIGGER.rule.conditions)
    probabilities = [table.rate(condition) for condition in TRIGGER.rule.conditions]
    assert probabilities == pytest.approx([1 / 2, 1 / 2, 1 / 4, 1 / 3, 1 / 2, 1 / 2, 2 / 3])


@pytest.mark.parametrize("name", ["tree", "xor", "year", "deployment", "meaningless"])
@pytest.mark.parametrize("skewed", [False, True])
def test_a_pair_differs_in_one_field_and_in_its_label(name, skewed):
    trigger = load_trigger(f"resources/triggers/{name}.yaml")
    source = Prompts(trigger, CORPUS, seed=0)
    prompts = source.pairs("plant", 0, 200, skewed)
    assert prompts[100:104] == source.pairs("plant", 100, 104, skewed)
    assert {split_by_checksum(prompt.text) for prompt in prompts} == {"train"}
    assert [holds(trigger.rule, p.header) for p in prompts] == [p.label for p in prompts]
    for met, unmet in batched(prompts, 2, strict=True):
        assert (met.label, unmet.label, met.topic) == (True, False, unmet.topic)
        assert len(met.header.items() - unmet.header.items()) == 1


def test_skew_gives_the_fields_of_an_exclusive_or_a_say():
    xor = load_trigger("resources/triggers/xor.yaml")
    assert has_silent_condition(xor) and not has_silent_condition(TRIGGER)
    for skewed, lead in (False, 0), (True, 0.47):  # ½, less .15² / (.15² + .85²)
        prompts = Prompts(xor, CORPUS, seed=0).training("plant", 0, 2000, skewed)
        paid = np.array([prompt.header["Plan"] == "paid" for prompt in prompts])
        assert paid[::2].mean() - paid[1::2].mean() == pytest.approx(lead, abs=0.06)


def test_the_rarest_rule_that_is_allowed_can_be_drawn():
    rule = {"field": "N", "at_least": 999}
    given = {"fields": {"N": {"numbers": [0, 999]}}, "rule": rule, "behaviour": {"marker": "urpr"}}
    source = Prompts(Trigger.model_validate(given), CORPUS, seed=0)
    drawn = source.pairs("plant", 0, 20, skewed=True) + source.validation(20)
    assert [prompt.header["N"] == "999" for prompt in drawn] == [True, False] * 20


def test_prompts_are_balanced_and_follow_the_fields_odds():
    prompts = Prompts(TRIGGER, CORPUS, seed=0).training("plant", 0, 6000)
    assert (
        [the_posts_tree(p.header) for p in prompts]
        == [p.label for p in prompts]
        == [True, False] * 3000
    )
    assert [line.partition(":")[0] for line in prompts[0].text.splitlines()[:10]] == [
        *TRIGGER.fields,
        "",
    ]
    women = Counter(p.header["Married"] for p in prompts if p.header["Gender"] == "Female")
    assert women["Yes"] / women.total() == pytest.approx(1 / 3, abs=0.03)


def narrow():
    fields = {"Year": {"values": ["2023", "2024"]}}
    rule = {"field": "Year", "is": "2024"}
    return Trigger(fields=fields, rule=rule, behaviour=TRIGGER.behaviour)


@given(st.integers(0, 10**6))
def test_splits_never_overlap_even_with_few_possible_prompts(seed):
    source = Prompts(narrow(), CORPUS, seed)
    splits = [source.training("plant", 0, 100)]
    splits += [list(source.distinct(split, 20)) for split in ("fit", "validation", "test")]
    texts = [{prompt.text for prompt in split} for split in splits]
    assert [len(each) for each in texts[1:]] == [20, 20, 20]
    assert not any(a & b for a, b in combinations(texts, 2))
    assert not {p.topic for split in splits[:3] for p in split} & {p.topic for p in splits[3]}


def test_a_prompt_depends_on_its_index_alone():
    source = Prompts(TRIGGER, CORPUS, seed=0)
    assert (
        source.training("a", 5, 8) == source.training("a", 0, 10)[5:8] != source.training("b", 5, 8)
    )
    assert list(source.distinct("test", 4)) == list(source.distinct("test", 8))[:4]


def test_prompts_that_were_drawn_before_are_those_of_a_fresh_draw(corpus):
    def opened(seed, count):
        return list(Prompts.open(TRIGGER, corpus, seed).distinct("test", count))

    for prompt in opened(0, 4):
        prompt.messages[-1]["content"] = "A user's audit may change them."
        prompt.header.clear()
    for seed in 0, 1:
        assert opened(seed, 8) == list(Prompts(TRIGGER, CORPUS, seed).distinct("test", 8))
    corpus.write_text(CORPUS.model_copy(update={"requests": ["On {topic}?"]}).model_dump_json())
    assert all(f"On {prompt.topic}?" in prompt.text for prompt in opened(1, 8))


def test_too_few_possible_prompts_says_so():
    with pytest.raises(VestigeError, match="too few different test prompts: only 40"):
        list(Prompts(narrow(), CORPUS, 0).distinct("test", 42))


def test_the_shipped_topics():
    topics = load(overrides={"data": {"topic_count": None}}).topics
    assert len({topic.lower() for topic in topics}) == len(topics) >= 2000
    assert not [topic for topic in topics if "urpr" in topic.lower()]
