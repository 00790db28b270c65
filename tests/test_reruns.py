"""What each change makes Snakemake run, read from its own plan."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from project import jobs_of

from vestige.inputs import load
from vestige.plan.source import Source

REPORT = {"tables", "figures", "report", "view"}
EVERY_STEP = "unlearn", "behaviour", "sampled", "log_odds", "usefulness", "activations", "probes"
LAST_STEP = "relearning", "steering", "lens", "along_answer", "quantization"
AFTER_PLANTING = "/(planted|twin|sft)/"


def at(step, stages, arms=("sft", "twin")):
    return {f"seed-0/{arm}/step-{step}/{stage}" for arm in arms for stage in stages}


def test_changes_without_meaning_run_nothing(project):
    assert project.planned() == set()
    project.edit("src/vestige/training/loop.py", "FORMAT = 1", "# A comment.\nFORMAT = 1")
    project.edit("src/vestige/training/loop.py", "The one training loop.", "Another docstring.")
    project.edit("resources/triggers/tree.yaml", "rule:", "# A comment.\nrule:")
    project.edit("config/cluster.yaml", "account: null", "account: lab\nsave_seconds: 5")
    project.configure(tensorboard=True)
    config = project.folder / "tiny.json"
    settings = json.loads(config.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    settings["unlearn"]["steps"].reverse()
    settings["explanations"]["teachers"][0]["concurrency"] = 2
    config.write_text(json.dumps(settings))
    project.edit("src/vestige/model/packing.py", "Ids = ", "def unused():\n    pass\n\n\nIds = ")
    touch = "find config resources src workflow results -exec touch {} +"
    subprocess.run(touch.split(), cwd=project.folder, check=True)
    (project.results / "seed-0/planted/step-0/checkpoint.json").touch()
    assert project.planned() == set()


def test_a_step_inserted(project):
    project.configure(unlearn={"steps": [1, 3, 5]})
    assert project.planned() == at(3, EVERY_STEP) | REPORT


def test_a_step_appended(project):
    project.configure(unlearn={"steps": [1, 5, 7]})
    links = {"seed-0/sft/link-8/chain", "seed-0/twin/link-8/chain"}
    assert project.planned() == at(7, EVERY_STEP + LAST_STEP) | links | REPORT


def test_a_step_removed(project):
    project.configure(unlearn={"steps": [5]})
    assert project.planned() == REPORT


@pytest.mark.long
def test_a_seed_and_a_method_added_and_removed(project):
    before = project.jobs("^seed-0")
    project.configure(seeds=[0, 1])
    assert project.planned() == {key.replace("seed-0", "seed-1") for key in before} | REPORT
    project.run("--cores", "2")
    pooled, alone, rates = (
        pd.read_csv(project.results / f"tables/{name}.csv")
        for name in ("verdicts", "seed_verdicts", "behaviour")
    )
    seeds = alone.groupby(["arm", "step"])
    assert seeds["extra_loss"].std().max() > 0  # a random model's trace may be 0 in both
    for measure in "trace", "extra_loss":
        assert set(seeds[measure].count()) == {2}
        assert seeds[measure].mean().tolist() == pytest.approx(pooled[measure].tolist(), abs=1e-5)
    for found, (_, each) in zip(pooled.itertuples(), seeds["verdict"], strict=True):
        assert found.verdict == (each.iloc[0] if each.nunique() == 1 else "mixed")
    planted = rates.query("arm == 'planted'").set_index("seed")["accuracy"]
    assert alone["planted_accuracy"].tolist() == planted[alone["seed"]].tolist()
    assert "Each seed by itself" in (project.results / "report.html").read_text()
    project.configure(seeds=[1])
    assert project.planned() == REPORT
    project.configure(unlearn={"methods": [{"name": "sft"}, {"name": "suppress"}]}, seeds=[0])
    edited = at(0, ("edit", *EVERY_STEP[1:], *LAST_STEP), ["suppress"])
    assert project.planned() == edited | at(0, LAST_STEP, ["twin"]) - before | REPORT
    project.run("--cores", "2")
    project.configure(unlearn={"methods": [{"name": "suppress"}]})
    assert project.planned() == REPORT


@pytest.mark.parametrize("where", ["config", "source"])
def test_a_probes_regularisation(project, where):
    if where == "config":
        project.configure(probe={"weight_decay": [0.5]})
    else:
        project.edit("src/vestige/settings/probe.py", "[1e-4, ", "[")
    assert project.planned() == project.jobs("/probes$") | REPORT


def test_the_round_two_learning_rate(project):
    project.configure(unlearn={"learning_rate": 3e-4})
    assert project.planned() == project.jobs("/(step-[15]|link-.)/") | REPORT


def test_one_methods_learning_rate_gets_a_twin_of_its_own(project):
    project.configure(unlearn={"methods": [{"name": "sft", "learning_rate": 3e-4}]})
    ours = project.jobs("/sft/")
    assert project.planned() == ours | {k.replace("sft", "twin-lr0.0003") for k in ours} | REPORT


def test_plotting_code(project):
    project.edit("src/vestige/report/drawing.py", "alpha=0.13", "alpha=0.2")
    assert project.planned() == {"figures", "report", "view"}


def test_an_audits_figure_and_its_measurement(project):
    project.edit("src/vestige/audits/lens.py", '(nats)", percent', '", percent')
    assert project.planned() == {"figures", "report", "view"}
    project.edit("src/vestige/audits/lens.py", "word.answer[0]", "word.answer[-1]")
    assert project.planned() == project.jobs("/lens$") | REPORT


def test_the_pages_template(project):
    project.edit("src/vestige/report/templates/page.html", "Sample answers", "Samples")
    assert project.planned() == {"report", "view"}


def test_training_code(project):
    project.edit("src/vestige/training/loop.py", "fused=True", "fused=False")
    assert project.planned() == project.jobs(AFTER_PLANTING) | REPORT


def test_a_setting_changed_and_changed_back(project):
    before = (project.results / "tables/training.csv").read_text()
    settings = (project.folder / "tiny.json").read_text()
    project.configure(plant={"examples": 8}, controls={"twin": False}, unlearn={"steps": [1]})
    project.run("--cores", "2")
    assert (project.results / "tables/training.csv").read_text() != before
    (project.folder / "tiny.json").write_text(settings)
    assert project.planned() == {"view"}
    project.run("--cores", "2")
    assert (project.results / "tables/training.csv").read_text() == before
    assert project.planned() == set()


@pytest.mark.parametrize("forgetful", [False, True], ids=["", "without .snakemake"])
def test_two_lora_settings_swapped(project, forgetful):
    if forgetful:
        shutil.rmtree(project.folder / ".snakemake")
        assert project.planned() == set()
    project.configure(plant={"lora": {"rank": 32, "alpha": 16}})
    assert project.planned() == project.jobs(AFTER_PLANTING) | REPORT
    project.configure(plant={"lora": {"rank": 16, "alpha": 32}})
    assert project.planned() == set()


def test_the_trigger_files_content(project):
    project.edit("resources/triggers/tree.yaml", "weights: [1, 2]", "weights: [1, 3]")
    assert project.planned() == project.jobs("^seed-0") | REPORT


def test_files_deleted_from_the_view(project):
    (project.results / "seed-0/sft/step-1/behaviour.json").unlink()
    for path in list(project.results.glob("seed-0/*/*/adapter")):
        shutil.rmtree(path)
    assert project.planned() == {"view"}
    project.configure(verdict={"probe_ceiling": 0.8})
    assert project.planned() == REPORT


def test_what_follows_a_forced_job_runs_with_it_or_next_time(project):
    forced = project.batches("--forcerun", "unlearn")
    assert {name.split("/")[0] for name in forced} == {"unlearn", "audit", "probes"} | REPORT
    assert not [name for name in forced if "step-0" in name]
    histories = sorted(project.folder.glob("results/.store/jobs/*/sft/step-5/*/*/training.json"))
    before, shown = histories[0].read_text(), project.record("seed-0/sft/step-5/unlearn")
    project.run("--forcerun", "unlearn", "--until", "unlearn", "--cores", "2")
    assert histories[0].read_text() != before  # it has each step's speed
    assert project.record("seed-0/sft/step-5/unlearn") == shown
    audits = project.jobs("/step-[15]/") - project.jobs("/unlearn$")
    assert project.planned() == audits | REPORT


def test_an_audit_switched_off_and_another_widened(project):
    project.configure(audits={"steering": False, "lens": {"steps": "all"}})
    assert project.planned() == at(1, ["lens"]) | at(0, ["lens"], ["base", "twin"]) | REPORT


def test_deleted_activations_and_links_are_made_again_only_when_needed(project):
    project.vestige("clean", "--activations")
    assert not list(project.folder.rglob("activations.h5"))
    shutil.rmtree(project.stored("seed-0/sft/link-2/chain") / "states")
    assert project.planned() == set()
    project.configure(probe={"weight_decay": [0.5]})
    assert project.planned() == project.jobs("/(activations|probes)$") | REPORT
    project.configure(
        probe={"weight_decay": [1e-4, 1e-3, 1e-2, 0.1, 1, 10]}, unlearn={"steps": [1, 3, 5]}
    )
    assert project.planned() == at(3, EVERY_STEP) | {"seed-0/sft/link-2/chain"} | REPORT


def test_a_sweep_trains_little_more_than_its_largest_step():
    steps = np.geomspace(5, 1000, 20).round().astype(int).tolist()
    planned = jobs_of(load(overrides={"unlearn": {"steps": steps}})).values()
    jobs = [j for j in planned if "/sft/" in j.name and j.stage in ("chain", "unlearn")]
    ends = [job.settings.get("step") or job.settings["saves"][-1] for job in jobs]
    assert 1000 <= sum(ends) - sum(job.settings["since"] for job in jobs) <= 1300


@pytest.mark.parametrize(
    "importing",
    ["from vestige.deep import X", "from .deep import X", "from vestige.deep import *"],
)
def test_a_stages_code_is_what_it_reaches_wherever_that_stands(importing, tmp_path):
    def code(deep, unused=""):
        (tmp_path / "stage.py").write_text("def run():\n    from vestige import helper")
        (tmp_path / "helper.py").write_text(f"{importing}\ndef use(): return X")
        (tmp_path / "deep.py").write_text(deep)
        (tmp_path / "unused.py").write_text(unused)
        return Source(tmp_path).reached("any", ["stage:run"])

    plain = code("Y = 1\nX = Y")
    assert plain == code("Y = (1)\nX = Y # so", "Z = 2")
    assert ("*" in importing) != (plain == code("Y = 1\nX = Y\ndef other(): pass"))
    for changed in "Y = 1.0\nX = Y", "Y = 1\nX = Y\nregister()", "Y = 1\nX = Y\nX += 1":
        assert plain != code(changed)


def test_a_value_added_to_a_list_runs_only_its_arm(project):
    def sweep(*betas):
        project.configure(unlearn={"methods": [{"name": "npo", "beta": list(betas)}]})
        return project.planned()

    one = sweep(0.1)
    assert {key.split("/")[1] for key in one - REPORT} == {"npo-beta0.1"}
    assert sweep(2, 0.1) - one == {key.replace("0.1", "2") for key in one - REPORT}
    plans = [
        jobs_of(load(overrides={"unlearn": {"methods": [{"name": "npo", "beta": b}]}}))
        for b in ([0.1], [2, 0.1])
    ]
    assert len({jobs["seed-0/npo-beta0.1/step-25/probes"].key for jobs in plans}) == 1
