from collections import Counter

import pandas as pd
from after_header import up_to_the_request
from tiny import CORPUS, TRIGGER

from vestige.data.prompts import Prompts
from vestige.inputs import load
from vestige.model.checkpoint import open_checkpoint
from vestige.shipped import HOME
from vestige.verdict.tuning import choose


def study(*names):
    return load([HOME / f"config/study/{name}.yaml" for name in ("shared", *names)]).experiment


def test_the_screen_gives_each_method_three_trials_and_ours_no_more():
    trials = Counter(arm.method for arm in study("screen").unlearn.arms)
    assert trials.pop("equalize") == 1
    assert set(trials.values()) == {3}


def test_the_contest_has_the_screens_best_on_a_new_trigger_in_new_seeds():
    screen, contest = study("screen"), study("contest")
    ranked = choose(pd.read_csv(HOME / "docs/findings/screen.csv"), "relearning")
    baseline = next(arm for arm in ranked if arm.startswith("sft"))
    best = [baseline, *[arm for arm in ranked if arm != baseline][:3]]
    tried = {arm.name: arm for arm in screen.unlearn.arms}

    def as_run(arm):
        rate = arm.options.learning_rate or screen.unlearn.learning_rate
        return arm.method, arm.options.model_dump() | {"learning_rate": rate}

    assert [as_run(arm) for arm in contest.unlearn.arms] == [as_run(tried[name]) for name in best]
    assert contest.unlearn.learning_rate == screen.unlearn.learning_rate
    assert contest.trigger != screen.trigger and set(contest.seeds).isdisjoint(screen.seeds)


def test_the_probe_after_the_header_sees_all_of_it_and_none_of_the_request(llama):
    chat = open_checkpoint(llama).network.chat
    prompts = list(Prompts(TRIGGER, CORPUS, 0).distinct("test", 6))
    for prompt, row in zip(prompts, up_to_the_request(chat, TRIGGER.system, prompts), strict=True):
        assert chat.decode(row).rstrip().endswith(prompt.text.partition("\n\n")[0])
