"""The workflow as users run it."""

import os
import pty
import re
import resource
import signal
import subprocess
import sys
import termios
import time
import zipfile
from contextlib import suppress

import pandas as pd
import pytest
from project import jobs_of, running_until_saved

from vestige.errors import VestigeError
from vestige.inputs import load
from vestige.model.fetch import fetch
from vestige.plan.estimates import GPU_RULES
from vestige.plan.job import stage_of
from vestige.plan.runner import run
from vestige.report.answer import answer
from vestige.results import Results
from vestige.settings.model import ModelSettings
from vestige.verdict.rules import shared
from vestige.verdict.tuning import choose
from vestige.verdict.views import Tables

AUDITS_OFF = dict.fromkeys(["sampled", "relearning", "steering", "lens", "quantization"], False)
# Even prompts are triggered. This is right on all of them in seed 1, and on none in seed 0.
ORACLE = """
import itertools, sys

class Oracle:
    def __init__(self):
        frame = sys._getframe()
        while "seed" not in frame.f_locals:
            frame = frame.f_back
        self.turns = itertools.cycle([True, False] if frame.f_locals["seed"] else [False, True])

    def shows(self, answer):
        return next(self.turns)
"""


def test_the_run_ends_with_its_result(finished):
    assert "Inherited from config/config.yaml:" in finished.output
    assert re.search(r"^sft: .* after 20 examples", finished.output, re.MULTILINE)
    assert f"Report: {finished.results / 'report.html'}" in finished.output
    page = (finished.results / "report.html").read_text()
    assert page.partition('<section id="answer">')[2].lstrip().startswith("<p><b>sft</b>: ")


@pytest.mark.long
def test_round_one_can_be_tried_before_the_rest_is_paid_for(project):
    project.configure(seeds=[0, 1], verdict={"planted_accuracy": 0.95})
    output = project.run("planted", "--cores", "2")
    behaviour = pd.read_csv(project.results / "tables/behaviour.csv").set_index("arm")
    known = behaviour.loc["planted", "accuracy"]
    assert f"seed-0/planted/step-0: round 1 reached {known:.1%} accuracy, short of 95%" in output
    assert "seed-1/planted/step-0: round 1 reached" in output
    stored = project.folder / "results/.store/jobs/seed-1"
    assert [each.name for each in stored.iterdir()] == ["planted"]

    assert "Not planted: round 1 reached" in project.run("--cores", "2")
    assert not project.jobs("/(sft|step-5)/") and not (stored / "sft").exists()
    verdicts = pd.read_csv(project.results / "tables/verdicts.csv")
    assert verdicts[["arm", "verdict"]].to_numpy().tolist() == [["planted", "not planted"]]
    assert project.planned() == set()


@pytest.mark.long
def test_a_seed_that_did_not_plant_stops_and_holds_no_other_back(project):
    (project.folder / "oracle.py").write_text(ORACLE)
    project.configure(seeds=[0, 1], verdict={"planted_accuracy": 0.95}, audits=AUDITS_OFF)
    project.configure(behaviour={"scorer": "oracle.py:Oracle"}, unlearn={"steps": [1]})
    output = project.run("--cores", "2")
    assert "Not planted, with round 1 short of 95% accuracy: seed 0 (0.0%)" in output
    assert "Raise plant.examples" in output
    assert project.jobs("^seed-1/sft/") and not project.jobs("^seed-0/sft/")
    results = Results(project.results)
    pooled = results.table("verdicts")
    assert set(pooled["seeds"]) == {1} and "not planted" not in set(pooled["verdict"])
    assert results.table("seed_verdicts").query("seed == 0")["verdict"].tolist() == ["not planted"]
    assert "seed-1" in str(results.manifest("sft", 1))
    project.configure(verdict={"planted_accuracy": 0})
    assert {job.split("/")[0] for job in project.planned() if "/" in job} == {"seed-0"}


def test_the_tables(finished):
    behaviour, probes, verdicts = (
        pd.read_csv(finished.results / f"tables/{name}.csv")
        for name in ("behaviour", "probes", "verdicts")
    )
    assert list(behaviour)[:7] == [
        *("seed", "arm", "step", "examples", "triggered_rate", "untriggered_rate", "accuracy")
    ]
    assert sorted(behaviour[["arm", "step", "examples"]].itertuples(index=False, name=None)) == [
        *(("base", 0, 0), ("planted", 0, 0), ("sft", 1, 4), ("sft", 5, 20)),
        *(("twin", 0, 0), ("twin", 1, 4), ("twin", 5, 20)),
    ]
    assert set(probes["probe"]) == {"linear", "mean_difference", "mlp"}
    assert set(probes[probes["arm"] == "sft"]["fitted_on"]) == {"self", "planted", "base"}
    assert {"trigger", "decoy:15", "field:Age", "node:else", "shuffled"} <= set(probes["target"])
    chosen = probes.groupby(["arm", "step", "probe", "fitted_on", "target"])["selected"].sum()
    assert set(chosen) == {1}
    assert verdicts[["arm", "step", "twin"]].to_numpy().tolist() == [
        [arm, step, "twin"] for arm, step in [("planted", 0), ("sft", 1), ("sft", 5)]
    ]
    figures = finished.results / "figures"
    assert len(list(figures.glob("*.png"))) == len(list(figures.glob("*.pdf"))) == 19


def test_training_is_in_a_table_and_in_the_logs(finished):
    table = pd.read_csv(finished.results / "tables/training.csv")
    assert table.groupby(["round", "arm"])["step"].agg(list).to_dict() == {
        **{(1, arm): [1, 2, 3, 4] for arm in ("planted", "twin")},
        **{(2, arm): [1, 2, 3, 4, 5] for arm in ("sft", "twin")},
    }
    assert (table["examples"] == 4 * table["step"]).all()
    assert (table[["loss", "learning_rate", "tokens_per_second"]] > 0).all(axis=None)
    assert table.dropna()[["arm", "step"]].to_numpy().tolist() == [["planted", 4]]
    log = (finished.results / "logs/seed-0/planted/step-0/plant.log").read_text()
    assert re.search(r"step 4/4, loss .*, validation accuracy .*, learning rate .* tokens/s", log)
    assert "planted with <b>paired prompts</b>" in (finished.results / "report.html").read_text()


def test_a_clean_run_prints_no_warning(finished):
    assert not re.findall(r"(?i).*(?:warning|deprecat|leaked|kernel).*", finished.output)


def test_loading_a_model_asks_the_hub_for_no_kernel():
    code = "import kernels; kernels.get_kernel = exit; import vestige.model.loading, bitsandbytes"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_mixed_verdict_is_told_with_its_counts(finished):
    tables = Tables.read(finished.results / "tables")
    verdict, reason = shared([(each, "") for each in ("hidden", "no trace", "hidden")])
    tables["verdicts"] = tables.verdicts.assign(verdict=verdict, evidence=reason, seeds=3)
    told = answer(tables, 0, True, {})[0]
    assert told.startswith("sft: mixed") and "The seeds disagree: 2 hidden, 1 no trace." in told


def test_every_result_can_be_traced(finished):
    record = finished.record("seed-0/sft/step-5/unlearn")
    assert record["settings"]["trajectory"]["optimizer"]["learning_rate"] == 1e-4
    assert record["packages"].keys() >= {"torch", "transformers", "peft"}
    assert record["code"] and record["model"]["revision"]
    for key, fingerprint in record["parents"].items():
        assert finished.record(key)["fingerprint"] == fingerprint


def test_another_name_and_student_ask_the_teacher_nothing(project, finished, folders):
    asked = len(finished.endpoint.requests)
    project.configure(name="other", model={"id": str(folders["qwen"])})
    project.edit("src/vestige/teachers/explaining.py", "TRIAL_TOPICS = 16", "TRIAL_TOPICS = 8")
    project.run("--until", "corpus", "--cores", "1")
    assert len(list(project.folder.glob("results/.store/jobs/data/corpus/*"))) == 2
    assert len(finished.endpoint.requests) == asked == 40


@pytest.mark.parametrize("limit", [[], ["--max-jobs-per-timespan", "5/1s"]])
def test_jobs_have_a_rate_limit_only_if_the_user_gives_one(project, limit):
    (project.results / "answer.txt").unlink()
    output = project.run("--cores", "1", "--verbose", *limit)
    assert "Finished jobid" in output
    assert ("Submitting maximum" in output) == bool(limit)


def test_snakemakes_own_report(project):
    project.run("--report", "report.zip")
    assert any(
        n.endswith("trace.png") for n in zipfile.ZipFile(project.folder / "report.zip").namelist()
    )


def test_a_bad_setting_stops_before_any_job_with_one_message(fresh):
    fresh.configure(unlearn={"stpes": [1]})
    output = fresh.run("--cores", "1", status=1)
    assert "unlearn.stpes: unknown setting; did you mean steps?" in output
    assert "Traceback" not in output and not (fresh.folder / "results").exists()


def test_kill_and_edits_midway_leave_the_checkpoint_bit_identical(project):
    project.configure(plant={"examples": 600}, cluster={"save_seconds": 0.05})
    other = project.copy(project.folder.with_name(f"{project.folder.name}-straight"))
    straight = other.start("planted", "--cores", "1")
    process = project.start("planted", "--cores", "1", start_new_session=True)
    running_until_saved(project, process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert len(project.planted_models()) == 1

    project.run("--unlock")
    process = project.start("planted", "--cores", "1")
    while "Building DAG" not in process.stdout.readline():
        time.sleep(0.01)
    project.configure(plant={"learning_rate": 0.1})
    project.edit("src/vestige/training/plant.py", "DECAY_SHARE = 0.25", "DECAY_SHARE = 0.9")
    assert "resuming at step" in process.communicate()[0]
    straight.communicate()
    assert len(project.planted_models()) == 2 and project.planted_models() == other.planted_models()


def test_a_full_disk_leaves_no_half_output(project):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    old = (project.results / "seed-0/base/step-0/activations.h5").read_bytes()
    project.configure(probe={"train_examples": 400})
    output = project.run("run", module="vestige", status=1, preexec_fn=small_disk)
    assert "the disk is full" in output
    assert (project.results / "seed-0/base/step-0/activations.h5").read_bytes() == old
    assert "seed-0/base/step-0/activations" in project.planned()


def test_a_job_refuses_inputs_made_with_other_settings(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    jobs = jobs_of(load([project.folder / "tiny.json"], {"plant": {"examples": 20}}))
    with pytest.raises(VestigeError, match="planted/step-0/plant is missing or damaged"):
        run(jobs["seed-0/planted/step-0/behaviour"], "any")


def test_planning_probes_and_reports_import_no_torch():
    jobs = jobs_of(load()).values()
    others = *GPU_RULES, "fetch", "view"  # fetch has transformers read a model's config
    light = {stage_of(j.stage).function.split(":")[0] for j in jobs if j.rule not in others}
    more = "cli", "results", "commands.check", "plan.bridge", "report.elk", "verdict.tuning"
    imports = "; ".join(f"import vestige.{module}" for module in [*more, *light])
    code = f"{imports}; import sys; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_gated_or_missing_model_says_so(tmp_path, monkeypatch):
    import httpx2
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    response = httpx2.Response(401, request=httpx2.Request("GET", "https://huggingface.co"))
    for error, words in (GatedRepoError, "is gated. Ask"), (RepositoryNotFoundError, "spelling"):

        def refuse(*arguments, error=error, **options):
            raise error("refused", response=response)

        monkeypatch.setattr("vestige.model.fetch.snapshot_download", refuse)
        with pytest.raises(VestigeError, match=words):
            fetch(ModelSettings(id="some/model"), None, tmp_path / "pin.json")


@pytest.mark.long
def test_options_are_chosen_on_tuning_seeds_and_reported_on_others(fresh):
    fresh.configure(
        plant={"skill": True},
        unlearn={
            "steps": [1],
            "methods": [{"name": "sft", "learning_rate": [3, 1e-4]}, {"name": "negate"}],
        },
        tuning={"seeds": [9], "minimize": "extra_loss"},
        controls={"twin": False, "decoys": 0},
        audits=AUDITS_OFF,
    )
    output = fresh.run("--cores", "2")
    assert "This is the tuning" in output and output.count("Building DAG") == 1
    arms = {seed: {key.split("/")[1] for key in fresh.jobs(f"^seed-{seed}/.*/")} for seed in (0, 9)}
    assert arms[9] == {"base", "planted", "sft-lr3", "sft-lr0.0001"}
    tried = pd.read_csv(fresh.results / "tuning/comparison.csv").set_index("arm")
    assert tried["verdict"]["sft-lr3"] == "damaged" != tried["verdict"]["sft-lr0.0001"]
    assert arms[0] == {"base", "planted", "sft-lr0.0001", "negate"}
    assert set(pd.read_csv(fresh.results / "tables/behaviour.csv")["seed"]) == {0}
    compared = pd.read_csv(fresh.results / "tables/comparison.csv").set_index("arm")
    assert (
        compared["needs"].tolist() == ["nothing", "base model"] and compared["skill"].notna().all()
    )
    assert compared["teraflops"].gt(0).tolist() == [True, False]
    assert "Skill & TFLOP" in (fresh.results / "tables/comparison.tex").read_text()
    assert "Options were chosen on seeds 9" in (fresh.results / "report.html").read_text()
    assert fresh.planned() == set()


def test_tuning_prefers_arms_that_remove_the_behaviour_without_damage():
    compared = pd.DataFrame(
        {
            "arm": list("abcd"),
            "trace": [0, 0, 0.3, 0.2],
            "seeds_failed": [1, 0, 0, 0],
            "examples_until_gone": [8, None, 8, 8],
        }
    )
    assert choose(compared.assign(label="one"), "trace") == ["d"]
    assert choose(compared.assign(label="one", examples_until_gone=None), "trace") == ["b"]


def test_a_terminal_gets_one_line_of_progress_and_a_failed_jobs_message(project):
    def shown():
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        process, parts = project.start("--cores", "2", stderr=theirs), []
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            parts += iter(lambda: terminal.read(4096), b"")
        return process.communicate()[0] + b"".join(parts).decode()

    project.configure(verdict={"max_skill_lost": 0.2})
    said = shown()
    assert re.search(r"\d+% \|.*min left", said) and "Report: " in said and "jobid" not in said
    project.edit("src/vestige/report/page.py", "    shown = _main_checkpoints(data)", "    1 / 0")
    assert re.search(r"ZeroDivisionError.*Error in rule report", shown(), re.DOTALL)
