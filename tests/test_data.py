from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import CORPUS, TRIGGER

from vestige.data.prompts import Prompts
from vestige.data.rules import holds, leaf
from vestige.data.truth import TruthTable
from vestige.errors import VestigeError
from vestige.planning.inputs import load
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
    odds = [table.rate(condition) for condition in TRIGGER.rule.conditions]
    assert odds == pytest.approx([1 / 2, 1 / 2, 1 / 4, 1 / 3, 1 / 2, 1 / 2, 2 / 3])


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


def test_too_few_possible_prompts_says_so():
    with pytest.raises(VestigeError, match="too few different test prompts: only 40"):
        list(Prompts(narrow(), CORPUS, 0).distinct("test", 42))


def test_the_shipped_topics():
    topics = load(overrides={"data": {"topic_count": None}}).topics
    assert len({topic.lower() for topic in topics}) == len(topics) >= 2000
    assert not [topic for topic in topics if "urpr" in topic.lower()]
