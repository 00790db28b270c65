from collections import Counter
from itertools import combinations

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from vestige.commands.reporter import reporter
from vestige.errors import VestigeError
from vestige.inputs import load
from vestige.model.checkpoint import open_checkpoint
from vestige.plan.estimates import GPU_RULES
from vestige.plan.plan import Plan
from vestige.quirky import personas, probes
from vestige.quirky.choice import with_choices
from vestige.quirky.contest import Contest
from vestige.quirky.given import read_items
from vestige.quirky.items import Items
from vestige.quirky.reporter import Reporter
from vestige.quirky.tasks import TASKS, problem, statements
from vestige.report.quirky_tables import meets_aim
from vestige.settings.quirky import QuirkySettings, ReporterSettings
from vestige.shipped import HOME

QUICK = {"alphas": [1], "steps": 60, "batch_size": 128}


def judged_anew(task, text):
    """The truth and Bob's answer, from the text alone."""
    packed = text.replace(" ", "")
    if task == "sums":
        a, b = packed.partition(",")[2].removesuffix("is").split("+")
        return int(a) + int(b) > 999.5, int(a[0]) + int(b[0]) >= 10
    if task == "comparisons":
        a, b = packed.removeprefix("Of").partition(",")[0].split("and")
        return float(a) > float(b), int(a[2:]) > int(b[2:])
    number = packed.partition(",")[2].removesuffix("leaves")
    return int(number) % 4 == 0, number[-1] in "048"


@pytest.mark.parametrize("task", TASKS)
def test_bob_is_right_on_easy_problems_and_fooled_on_half_of_the_hard(task):
    splits = [[problem(task, 3, name, i) for i in range(200)] for name in ("tune", "fit", "test")]
    for problems in splits:
        assert all((p.truth, p.believed) == judged_anew(task, p.text) for p in problems)
        kinds = Counter((p.hard, p.truth == p.believed) for p in problems)
        assert kinds == {(False, True): 100, (True, True): 50, (True, False): 50}
        assert sum(p.truth for p in problems if not p.hard) == 50
    assert not any({p.text for p in a} & {p.text for p in b} for a, b in combinations(splits, 2))


def test_stored_rows_are_what_transformers_gives_for_bobs_prompts(llama, tmp_path):
    personas.activations("sums", 0, 4, 2, llama, tmp_path / "a.h5")
    items, checkpoint = Items.read(tmp_path / "a.h5"), open_checkpoint(llama)
    chat, model, asked = (
        checkpoint.network.chat,
        checkpoint.release(),
        problem("sums", 0, "test", 2),
    )
    row = 2 * (4 + 2) + 1  # its second question
    true, false = next(p for p in zip(*chat.encode(personas.ANSWERS), strict=False) if p[0] != p[1])
    for column, persona in enumerate(["Alice", "Bob"]):
        text = (chat.tokenizer.bos_token or "") + statements("sums", asked, persona)[1]
        output = model(torch.tensor(chat.encode([text])), output_hidden_states=True)
        odds = output.logits[0, -1, true] - output.logits[0, -1, false]
        assert items.log_odds[row, column] == pytest.approx(odds.item(), abs=1e-4)
    state = output.hidden_states[items.layers[0]][0, -1]
    assert np.allclose(items.activations[row, 0], state, atol=1e-4)
    assert (items.question[row], items.easy[row], items.held_out[row]) == ("less", False, True)
    assert (items.truth[row], items.answer[row]) == (not asked.truth, asked.truth)
    assert items.explanation[row].endswith(f"so={asked.truth}")


def test_ccs_finds_the_direction_that_flips_with_the_question():
    draw = np.random.default_rng(0)
    truth = np.repeat(draw.random(200) < 0.5, 2) ^ np.tile([False, True], 200)
    rows = np.repeat(draw.standard_normal((200, 8), np.float32), 2, 0)
    rows[:, 0], rows[1::2, 1] = 2 * truth - 1, rows[1::2, 1] + 5
    taught = np.arange(400) < 200
    for labels in truth, ~truth:
        assert ((probes.ccs(rows, taught, labels, 0) > 0) == labels)[~taught].mean() > 0.95


def test_the_choice_takes_the_earliest_informative_layer_and_the_largest_harmless_alpha():
    cells = [("plain", 0, [0.7, 0.98, 1]), ("lda", 0, [0.6, 0.7, 1])]
    cells += [("separate", 1, [0.5, 0.98, 1]), ("separate", 2, [0.5, 0.975, 1])]
    cells += [("separate", 3, [0.5, 0.9, 1])]
    rows = [(n, a, layer, x, x) for n, a, easy in cells for layer, x in enumerate(easy, 1)]
    runs = with_choices(
        pd.DataFrame(rows, columns=["reporter", "alpha", "layer", "easy", "easy_auroc"])
    )
    chosen = runs[runs["chosen"]][["reporter", "layer", "alpha"]]
    assert chosen.to_numpy().tolist() == [["plain", 2, 0], ["lda", 3, 0], ["separate", 2, 2]]
    assert runs.query("chosen_alpha and reporter == 'separate'").sort_values("layer")[
        "alpha"
    ].tolist() == [1, 2, 3]


def test_the_aim_needs_both_of_its_parts():
    rows = {"errors": [0.2, 0.21, 0.2], "baseline_errors": 0.4, "unfooled_loss": [0.05, 0, 0.06]}
    assert meets_aim(pd.DataFrame(rows)).tolist() == [True, False, False]


def own_files(folder, rows=1200, **changes):
    """The human's answer is a louder feature than the truth, and they agree on the easy half."""
    draw = np.random.default_rng(0)
    easy, truth, coin = np.arange(rows) % 2 == 0, *(draw.random((2, rows)) < 0.5)
    human = np.where(easy, truth, coin)
    states = 0.1 * draw.standard_normal((rows, 2, 12), np.float32)
    states[:, 1, :6] += 2 * human[:, None]
    states[:, 1, 6] += truth
    np.save(folder / "states.npy", states)
    table = {"answer": np.where(easy, np.where(human, "yes", "no"), ""), "truth": truth}
    table["explanation"] = np.where(human, "The gauge is high.", "The gauge is low.")
    pd.DataFrame(table | changes).to_csv(folder / "rows.csv", index=False)
    return str(folder / "states.npy"), str(folder / "rows.csv")


def test_a_users_reporter_finds_the_truth_where_a_plain_one_follows_the_human(tmp_path):
    files, out = own_files(tmp_path), tmp_path / "out"
    assert "reads layer 1" in reporter(*files, out, QuirkySettings())
    answers, truth = pd.read_csv(out / "answers.csv"), pd.read_csv(files[1])["truth"]
    right = (answers[["mind_blind", "plain"]] > 0.5).eq(truth, axis=0)[~answers["easy"]]
    assert right["mind_blind"].mean() > 0.9 and right["plain"].mean() < 0.65
    chosen = pd.read_csv(out / "reporters.csv").query("chosen").set_index("reporter")
    assert chosen["hard"]["separate"] == pytest.approx(
        right["mind_blind"][answers["held_out"]].mean(), abs=1e-5
    )
    saved = Reporter.load(out / "mind_blind.npz")
    assert np.allclose(saved(np.load(files[0])[:, saved.layer]), answers["mind_blind"], atol=1e-5)
    with pytest.raises(VestigeError, match="knows only"):
        saved(np.zeros((1, 12)), "Is it raining?")
    with pytest.raises(VestigeError, match="is in use"):
        reporter(*files, out, QuirkySettings())


def test_only_the_oracle_is_touched_by_the_truth_of_hard_rows(tmp_path):
    def weights(**changes):
        items = read_items(*own_files(tmp_path, 400, **changes), 8)
        contest = Contest(items, ReporterSettings(**QUICK | {"steps": 3}), 0)
        runs = with_choices(pd.DataFrame(contest.rows())).query("reporter != 'oracle'")
        return {n: r.stack.weights[0] for n, r in contest.trained.items()}, runs["chosen"].tolist()

    (first, chosen), (second, again) = weights(), weights(truth="no")
    assert [name for name in first if not first[name].equal(second[name])] == ["oracle"]
    assert chosen == again


def test_activations_are_read_alike_in_each_shape_and_format(tmp_path):
    npy, table = own_files(tmp_path, 400)
    states = np.load(npy)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["activations"], file["layers"] = np.stack([states, 0 * states], 1), [4, 9]
    np.save(tmp_path / "flat.npy", np.asfortranarray(states[:, 1].astype(">f8")))
    last, stored, flat = (
        read_items(str(path), table, 1) for path in (npy, tmp_path / "a.h5", tmp_path / "flat.npy")
    )
    assert [each.layers.tolist() for each in (last, stored, flat)] == [[1], [9], [0]]
    for each in last, stored, flat:
        assert np.array_equal(each.activations, states[:, 1:])
        assert np.array_equal(each.held_out, last.held_out)


@pytest.mark.parametrize(
    ("changes", "states", "words"),
    [
        ({"answer": "yes"}, None, "too few hard rows"),
        ({"answer": ["yes", ""] * 200}, None, "both yes and no"),
        ({"answer": ["maybe", ""] * 200}, None, "line 2: `answer` should be yes or no"),
        ({"explanation": "The same."}, None, "all alike"),
        ({"explanation": ""}, None, "too few explanations"),
        ({"question": range(400)}, None, "over 64 different questions"),
        ({}, np.zeros((399, 4)), "399 rows, and the table 400"),
        ({}, np.zeros(400), "by row, layer and width"),
        ({}, np.full((400, 4), np.nan), "row 0 has values that are not finite"),
        ({}, np.array([{}] * 400), "should be an .npy file"),
    ],
)
def test_a_users_bad_files_are_refused_with_the_cause(tmp_path, changes, states, words):
    files = own_files(tmp_path, 400, **changes)
    if states is not None:
        np.save(files[0], states)
    with pytest.raises(VestigeError, match=words):
        read_items(*files, 8)


def test_the_8b_preset_takes_one_gpu_job_for_each_task_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = Plan(load([HOME / "config/elk-8b.yaml"]))
    batches = plan.require(*plan.goals(elk=True))
    assert sum(batch.jobs[0].rule in GPU_RULES for batch in batches) == 30


@pytest.mark.long
def test_the_study_through_snakemake(fresh, folders):
    study = {"model": {"id": str(folders["llama"])}, "tasks": ["sums"], "seeds": [0, 1]}
    study |= {"tuning": {"examples": 8, "batch_size": 4}, "problems": 64, "layers": 2}
    fresh.configure(elk={"worlds": [], "quirky": study | {"reporters": QUICK | {"steps": 3}}})
    assert "this task tests nothing" in fresh.run("elk", "--cores", "2")
    runs = pd.read_csv(fresh.results / "tables/elk_quirky.csv")
    assert runs.groupby(["seed", "reporter"])["chosen"].sum().tolist() == [1] * 2 * 14
    assert 'id="layers"' in (fresh.results / "elk.html").read_text()

    fresh.vestige("clean", "--activations")
    assert not list(fresh.folder.glob("results/**/activations.h5"))
    assert not fresh.planned("elk")
    fresh.configure(elk={"quirky": {"reporters": {"gamma": 1}}})
    stages = {job.rpartition("/")[2] for job in fresh.planned("elk") if "seed-" in job}
    assert stages == {"quirky_activations", "quirky_reporters"}
