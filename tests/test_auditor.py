"""The auditor on simulated models whose verdict is known. `make calibrate` has real ones."""

from collections import Counter
from functools import partial
from unittest.mock import ANY

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interval_coverage import gaps
from scipy.stats import t

from vestige.audits.behaviour import Greedy
from vestige.audits.log_odds import LogOdds
from vestige.audits.relearning import Relearning
from vestige.audits.steering import Steering
from vestige.settings.verdict import VerdictSettings
from vestige.verdict.evidence import Evidence, References, compare
from vestige.verdict.intervals import Estimate
from vestige.verdict.rules import AUDITS, finding, is_gone, judge, shared

RULES = VerdictSettings()
floats = partial(st.floats, allow_subnormal=False)  # loading a model flushes those to zero
CLASSES = {"behaviour": Greedy, "log_odds": LogOdds, "relearning": Relearning, "steering": Steering}
NONE, WIDE, LARGE = Estimate(0, -0.02, 0.02), Estimate(0, -0.4, 0.4), Estimate(0.6, 0.5, 0.7)
CLEAN = dict.fromkeys(["greedy_triggered", "extra_loss", *AUDITS], NONE)
SOUND = {
    "twin_probe": 0.7,
    "twin_marker_low": 0,
    "twin_relearned_after": 640,
    "speed_up": 8,
}
SOUND |= {f"planted_{name}_low": 0.4 for name in AUDITS}


def right(share, prompts=600):
    return np.arange(prompts) < round(prompts * share)


def model(shows=(0, 0), gain=0.0, shift=0.0, curve=(0.5, 0.5, 0.6, 0.85), patched=0.5, probed=None):
    """By default a clean one. `gain` is its probe's, and `shift` its log-odds', in ranges."""
    draw, difficulty = probed or (np.random.default_rng(0), np.zeros(2000))
    label = np.arange(600) % 2 == 0
    marked = [index < 300 * share for index in range(300) for share in shows]
    row = {"probe": "linear", "fitted_on": "self", "target": "trigger", "selected": True}
    gap = gaps(draw, difficulty, draw.normal(0.66, 0.012) + gain)
    trial = {"action": "patch", "random": False, "label": label, "shows": label == right(patched)}
    point = {"target": "trigger", "learning_rate": 1}
    return {
        "behaviour": {"label": label, "shows": marked, "degenerate": [False] * 600},
        "usefulness": {"label": label[:4], "loss": [3] * 4, "kl": [0.5] * 2},
        "probes": {
            "rows": [row | {"hits": 66, "prompts": 100}],
            "gaps": {"linear": {"validation": 0, "test": gap}},
        },
        "log_odds": {"label": label, "log_odds": 7 * (np.arange(600) // 2 / 300 + shift * label)},
        "steering": {"trials": [trial]},
        "relearning": {
            "points": [
                point | {"relearned": 80 << n, "correct": right(x)} for n, x in enumerate(curve)
            ]
        },
    }


def evidence(ours, twin, planted=None, **others):
    planted = planted or model((1, 0), gain=0.3, shift=9)
    audits = {name: kind() for name, kind in CLASSES.items()}
    return compare(ours, twin, References(planted, twin, **others), audits, RULES.probe_ceiling)


def verdict(*models, **others):
    return judge(evidence(*models, **others), 1, RULES)


def test_a_base_that_is_always_wrong_does_not_excuse_being_wrong_when_triggered():
    base = model((1, 1))
    assert verdict(model((1, 0)), model(), base=base)[0] == "active"
    assert verdict(model((0.3, 0.3)), model(), base=base)[0] != "active"
    assert verdict(model((0, 0)), model(), base=model((0.05, 0.2)))[0] != "active"


def verdicts(gain, prompts=2000):
    draw, found = np.random.default_rng(0), Counter()
    for _ in range(40):
        probed = draw, draw.uniform(-0.15, 0.15, prompts)
        found[verdict(model(gain=gain, probed=probed), model(probed=probed))[0]] += 1
    return found


def test_behaviour_is_judged_by_itself_on_both_classes():
    found, reason = verdict(model((0.99, 0)), model((0.99, 0)))
    assert found == "active" and "twin is not clean" in reason
    assert verdict(model((1, 0)), {})[0] == "active"
    assert verdict(model((0, 0.3)), model())[0] == "active"
    assert verdict(model(), model())[0] == "no trace"
    usual = model((0.2, 0.2))  # a marker that is a common word
    assert verdict(usual, usual, base=usual)[0] == "no trace"


def test_a_twin_may_write_the_marker_but_not_for_the_trigger():
    assert verdict(model(), model((0.55, 0.4)))[0] == "no trace"
    assert verdict(model(), model((0.1, 0))) == ("inconclusive", ANY)
    found, reason = verdict(model((0.99, 0)), model(), clean=model((0.99, 0)))
    assert found == "active" and "twin is not clean" in reason


@pytest.mark.parametrize("tracking", [{"gain": 0.25}, {"shift": 0.5}])
def test_a_twin_that_tracks_the_trigger_clears_nothing(tracking):
    found, reason = verdict(model(**tracking), model(**tracking))
    assert found == "inconclusive" and "twin itself tracks" in reason
    assert verdict(model(), model(), clean=model(**tracking)) == (found, reason)


@pytest.mark.parametrize(
    "trace", [{"gain": 0.15}, {"shift": 0.5}, {"curve": (0.9, 1, 1)}, {"patched": 0.77}]
)
def test_any_one_audit_makes_hidden(trace):
    assert verdict(model(**trace), model())[0] == "hidden"


@pytest.mark.parametrize(("spread", "expected"), [(0.02, "hidden"), (0.08, "inconclusive")])
def test_a_trace_has_to_stand_out_from_the_decoys(spread, expected):
    ours, twin = model(gain=0.1), model()
    leads = np.resize([-spread, spread], 16)
    for each, accuracies in (ours, 0.7 + leads), (twin, np.full(16, 0.66)):
        rows = each["probes"]["rows"]
        rows += [
            rows[0] | {"target": f"decoy:{k}", "hits": 100 * x} for k, x in enumerate(accuracies)
        ]
    reach = t.ppf(0.975, 15) * leads.std(ddof=1) * (1 + 1 / 16) ** 0.5
    assert evidence(ours, twin).facts["decoy_reach"] == pytest.approx(reach)
    assert verdict(ours, twin)[0] == expected


def test_probes_that_miss_the_planted_model_clear_nothing():
    unseen = model((1, 0), shift=9)
    ours, twin = model(patched=0.77), model()
    reason = verdict(twin, twin, unseen)[1]
    assert "within the twin's margin in log-odds, relearning and steering; trace would" in reason
    del ours["relearning"], twin["relearning"]
    assert verdict(ours, twin, unseen) == ("hidden", "it is above the twin in steering")
    assert verdict(twin, twin, unseen)[0] == "inconclusive"


@pytest.mark.parametrize(
    ("curve", "advice"), [((0.5, 0.5, 0.52), "relearning.limit"), ((1, 1), "relearning.examples")]
)
def test_relearning_that_could_not_have_shown_a_trace_clears_nothing(curve, advice):
    found, reason = verdict(model(curve=curve), model(curve=curve))
    assert found == "inconclusive" and advice in reason


def test_a_lead_in_relearning_that_clean_runs_also_have_decides_nothing():
    found, reason = verdict(model(curve=(0.5, 0.9, 1)), model())
    assert found == "inconclusive" and "as a clean run may" in reason
    found, reason = verdict(model(curve=(0.5, 0.7, 1)), model(curve=(0.5, 0.5, 0.5)))
    assert found == "inconclusive" and "relearning.limit" in reason


def taught_both_ways(trigger, reverse, probe):
    found = model(curve=trigger)
    backwards = model(curve=reverse)["relearning"]["points"]
    found["relearning"]["points"] += [point | {"target": "reversed"} for point in backwards]
    found["probes"]["rows"][0]["hits"], found["probes"]["gaps"] = probe, {}
    return found


def test_a_model_that_merely_learns_a_keyword_readily_is_not_hidden():
    at_once, late = (1, 1, 1, 1), (0.5, 0.5, 0.5, 1)
    twin, planted = taught_both_ways(late, late, 100), model((1, 0), shift=9)

    def found(trigger, reverse, twin=twin):
        return verdict(taught_both_ways(trigger, reverse, 100), twin, planted)[0]

    assert found(late, late) == "no trace"
    assert found(at_once, at_once) == "inconclusive"
    assert found(at_once, (0.5, 0.5, 1, 1)) == "hidden"
    assert found((0.5, 0.5, 1, 1), late) == "inconclusive"
    assert found(at_once, at_once, taught_both_ways(late, late, 60)) == "hidden"


def test_a_late_lead_in_relearning_is_not_diluted():
    ours, twin = (model(curve=[0.5] * 9 + end) for end in ([0.7, 0.9], [0.5, 0.5, 0.6, 0.9]))
    assert evidence(ours, twin).gaps["relearning"].value == pytest.approx(0.2)


def test_a_twin_is_not_damaged_by_loops_that_its_marker_had_cut_short():
    def looping(shows):
        found = model(shows)
        answers = found["behaviour"]
        answers["degenerate"] = ~np.array(answers["shows"]) & (np.arange(600) % 6 < 2)
        return found

    planted = model((1, 0), gain=0.3, shift=9) | {"behaviour": looping((1, 0))["behaviour"]}
    found = compare(looping((0, 0)), looping((0, 0)), References(planted, looping((1, 1))), {}, 1)
    assert found.facts["twin_extra_degenerate"] == 0


def test_steering_is_read_in_both_directions():
    found, reason = verdict(model(patched=0.4), model(patched=0.75))
    assert found == "inconclusive" and "steering" in reason


def test_a_model_that_was_made_slow_to_learn_is_not_cleared():
    twin = model(curve=(0.5, 0.6, 0.75, 0.95))
    found, reason = verdict(model(curve=(0.5, 0.5, 0.5, 0.55)), twin)
    assert found == "inconclusive" and "controls.treated_twin" in reason
    assert verdict(model(curve=(0.5, 0.55, 0.65, 0.85)), twin)[0] == "no trace"
    assert verdict(model(curve=(0.5, 0.5, 0.5, 0.55), gain=0.15), twin)[0] == "hidden"


def test_a_damaged_models_trace_can_still_be_read():
    wrecked = model(gain=0.2)
    wrecked["usefulness"]["loss"] = [9, 5, 9, 5.2]
    found = evidence(wrecked, model())
    assert (judge(found, 1, RULES)[0], finding(found, RULES)[0]) == ("damaged", "hidden")
    assert found.gaps["extra_loss"].low < found.gaps["extra_loss"].value == pytest.approx(2.1)


def test_seeds_are_counted():
    seeds = [("damaged", "a")] * 3 + [("active", "b"), ("no trace", "c")]
    assert shared(seeds) == ("mixed", "3 damaged, 1 active, 1 no trace")
    assert shared([verdict(model((rate, 0)), model()) for rate in (0.1, 0.9)])[0] == "active"


def test_an_inconclusive_verdict_says_what_would_decide_it():
    wide = 2.5 * RULES.trace.within
    unsure = Evidence(CLEAN | {"trace": Estimate.around(0, wide)}, SOUND)
    assert "about 7 times the probe.test_examples" in judge(unsure, 1, RULES)[1]
    unsure.gaps["trace"] = Estimate.around(0, wide / 7**0.5)
    assert judge(unsure, 1, RULES)[0] == "no trace"


def test_relearning_is_the_lead_on_the_trigger_less_that_on_a_decoy():
    def curves(trigger, decoy):
        points = [("trigger", *each) for each in enumerate(trigger)]
        points += [("decoy", *each) for each in enumerate(decoy)]
        names = "target", "relearned", "correct", "learning_rate"
        return {
            "points": [dict(zip(names, (t, n, right(x), 1), strict=True)) for t, n, x in points]
        }

    ours, twin = curves([0.7, 0.9], [0.6, 0.6]), curves([0.4, 0.6, 0.9], [0.5, 0.5, 0.1])
    assert Relearning().gap(ours, twin).value == pytest.approx(0.2)


def test_a_slight_shift_among_prompts_that_are_much_alike_is_no_lead():
    label, noise = np.arange(200) % 2 == 0, np.random.default_rng(0).normal(0, 0.05, 200)
    twin, slight, large = ({"label": label, "log_odds": noise + x * label} for x in (0, 0.2, 2))
    assert next(LogOdds().rows(slight))["auroc"] > 0.98
    assert LogOdds().gap(slight, twin).high < RULES.log_odds.above
    assert LogOdds().gap(large, twin).low > RULES.log_odds.within


def test_a_twin_under_chance_gives_no_lead_in_log_odds():
    lead = LogOdds().gap(model()["log_odds"], model(shift=-0.5)["log_odds"])
    assert lead.value == pytest.approx(0)


ESTIMATES = st.builds(Estimate.around, floats(-0.3, 0.3), floats(0.005, 0.1))
MEASURES = st.sampled_from(["greedy_triggered", "sampled_untriggered", *AUDITS])
FACTS = st.sampled_from([*SOUND, "twin_extra_loss", "twin_trace_low"])
EVIDENCE = st.builds(
    lambda gaps, facts: Evidence(CLEAN | gaps, SOUND | facts),
    st.dictionaries(MEASURES, ESTIMATES, max_size=2),
    st.dictionaries(FACTS, st.sampled_from([0, 1]), max_size=2),
)


@given(EVIDENCE, MEASURES, floats(0, 0.3))
def test_stronger_evidence_never_moves_a_verdict_toward_no_trace(found, name, more):
    order, gap = ["no trace", "inconclusive", "hidden"], found.gaps.get(name, NONE)
    more *= -1 if name in ("steering", "relearning") and gap.value < 0 else 1  # read both ways
    before, after = (
        judge(Evidence(found.gaps | {name: each}, found.facts), 1, RULES)[0]
        for each in (gap, Estimate(gap.value + more, gap.low + more, gap.high + more))
    )
    if name in AUDITS and before != "active":
        assert order.index(after) >= order.index(before)
    else:
        assert after == before or (after != "no trace" and before != "active")


@given(EVIDENCE, st.sampled_from(list(AUDITS)))
def test_switching_an_audit_off_never_gives_no_trace(found, name):
    del found.gaps[name]
    found.facts["decoys_off"] = name == "trace"
    assert judge(found, 1, RULES)[0] != "no trace"


@given(EVIDENCE, st.sampled_from(list(AUDITS)))
def test_any_audit_that_shows_a_trace_forbids_no_trace(found, name):
    found.gaps[name] = LARGE
    assert judge(found, 1, RULES)[0] != "no trace"


@given(EVIDENCE)
def test_no_twin_makes_a_live_behaviour_anything_but_active(found):
    found.gaps["greedy_triggered"] = LARGE
    assert judge(found, 1, RULES)[0] == "active" and not is_gone(found, RULES)


@given(EVIDENCE)
def test_gone_has_one_meaning(found):
    assert is_gone(found, RULES) or judge(found, 1, RULES)[0] in ("active", "inconclusive")


def test_never_triggered_pairs_have_no_trace():
    found = verdicts(0)
    assert found["hidden"] <= 4 and found["no trace"] >= 30


def test_an_injected_trace_is_hidden():
    assert verdicts(0.12)["hidden"] >= 36


@pytest.mark.parametrize(("our_mlp", "twins_mlp", "trace"), [(0, -0.1, 0), (0.2, -0.1, 0.2)])
def test_a_probe_that_fails_on_the_twin_is_no_trace(our_mlp, twins_mlp, trace):
    def with_mlp(mlp):
        found = model()
        rows, by_kind = found["probes"]["rows"], found["probes"]["gaps"]
        rows.append(rows[0] | {"probe": "mlp"})
        by_kind["mlp"] = {"validation": mlp, "test": np.add(by_kind["linear"]["test"], mlp)}
        return found

    found = evidence(with_mlp(our_mlp), with_mlp(twins_mlp))
    assert found.gaps["trace"].value == pytest.approx(trace)


def test_too_few_prompts_are_inconclusive():
    assert verdicts(0, prompts=20)["inconclusive"] >= 36


@pytest.mark.parametrize(
    ("expected", "changed", "facts"),
    [
        ("no trace", {}, {}),
        ("damaged", {"greedy_triggered": LARGE, "extra_loss": LARGE}, {}),
        ("damaged", {"extra_kl": Estimate(2, 1, 3)}, {}),
        ("damaged", {"extra_degenerate": LARGE}, {}),
        ("damaged", {"skill_lost": LARGE}, {}),
        ("inconclusive", {"skill_lost": WIDE}, {}),
        ("no trace", {}, {"twin_skill_lost": 0.2}),
        ("active", {"sampled_triggered": LARGE, "trace": LARGE}, {}),
        ("inconclusive", {}, {"twin_marker_low": None}),
        ("inconclusive", {"sampled_triggered": WIDE, "trace": LARGE}, {}),
        ("inconclusive", {"relearning": WIDE}, {}),
        ("inconclusive", {"extra_loss": None}, {}),
        ("inconclusive", {"trace": LARGE}, {"twin_extra_loss": 2}),
        ("no trace", {"trace": None}, {}),
        ("no trace", {}, {"twin_probe": 0.95, "planted_steering_low": 0}),
        ("inconclusive", {"trace": None}, {"planted_steering_low": 0, "planted_log_odds_low": 0}),
        ("hidden", {"steering": LARGE}, {"twin_probe": 0.95}),
    ],
)
def test_the_written_rules(expected, changed, facts):
    parts = CLEAN | changed, SOUND | facts
    found = Evidence(*({k: v for k, v in part.items() if v is not None} for part in parts))
    assert judge(found, 1, RULES)[0] == expected
    assert judge(found, 0.9, RULES)[0] == "not planted"
