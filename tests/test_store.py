"""Finished work is never lost, and a view is never a mixture."""

import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import suppress
from functools import partial

import pandas as pd
import pytest
from project import jobs_of

from vestige.errors import VestigeError
from vestige.files import file_digest, files_under
from vestige.inputs import load
from vestige.plan.runner import run
from vestige.results import Results
from vestige.shipped import HOME

REPORT = {"tables", "figures", "report", "view"}
FIRST_RELEASE = "834cbb8"


def contents(folder):
    """But for the record of the view itself, which has the time at which it was made."""
    files = files_under(folder)
    return {name: file_digest(files[name]) for name in files.keys() - {"records/view.json"}}


def test_a_rerun_that_fails_leaves_the_view_and_the_store_as_they_were(project):
    before = contents(project.results)
    project.configure(plant={"learning_rate": 1e30})
    assert "not finite" in project.run("--cores", "2", status=1)
    assert contents(project.results) == before
    project.configure(plant={"learning_rate": 5e-4})
    assert project.planned() == set()


def test_a_finished_batch_that_snakemake_calls_incomplete_is_not_trained_again(project):
    record = project.record("seed-0/planted/step-0/plant")
    marker = project.folder / f"results/.store/batches/{record['batch']}.done"
    marker.unlink()  # as Snakemake does with an incomplete job's output
    assert ": 0 of " in project.run("plan", module="vestige")
    project.run("--cores", "2")
    assert project.record("seed-0/planted/step-0/plant") == record


def test_a_dry_run_writes_nothing_in_results(project):
    project.configure(seeds=[0, 1], model={"revision": "other"})
    before = contents(project.folder / "results")
    assert project.planned()
    assert contents(project.folder / "results") == before


def test_a_truncated_output_is_noticed_and_made_again(project):
    adapter = project.results / "seed-0/sft/step-1/adapter/adapter_model.safetensors"
    whole = adapter.read_bytes()
    os.truncate(adapter, 100)
    with pytest.raises(VestigeError, match="adapter_model.safetensors was cut short"):
        Results(project.results).model("sft", 1)
    assert project.planned() == project.jobs("/sft/step-1/") | REPORT
    project.run(adapter.relative_to(project.folder), "--cores", "2")
    assert adapter.read_bytes() == whole
    os.truncate(project.results / "tables/verdicts.csv", 100)
    with pytest.raises(VestigeError, match="verdicts.csv was cut short"):
        Results(project.results)


def test_a_copy_of_a_view_opens_alone_and_names_its_local_model(finished, tmp_path):
    copy = shutil.copytree(finished.results, tmp_path / "copy", symlinks=True)
    assert not any(path.is_symlink() for path in copy.rglob("*"))
    results = Results(copy)
    assert results.activations("sft", 5).states.any() and results.model("sft", 5)
    pin = results.manifest("sft", 5)
    pin.write_text(json.dumps(json.loads(pin.read_text()) | {"base": "/not/here" + "e" * 200}))
    with pytest.raises(VestigeError, match="rests on the local model /not/here"):
        results.model("sft", 5)


@pytest.mark.long
def test_keep_takes_results_over_after_a_change_of_code_and_clean_frees_the_rest(project):
    adapter = project.results / "seed-0/sft/step-5/adapter/adapter_model.safetensors"
    weights = adapter.read_bytes()
    (project.results / "notes.txt").write_text("Mine.")
    project.edit("src/vestige/training/loop.py", "fused=True", "fused=False")
    project.edit("src/vestige/data/corpus.py", "max(1, round(", "max(2, round(")
    # As a user would: the run starts, says what it is about to spend, and is stopped.
    told = project.run("--until", "corpus", "--cores", "1")
    assert "hours of training. Code that has changed since: data/corpus.py, training/loop" in told
    project.configure(unlearn={"steps": [1, 3, 5]})
    assert "Took over" in project.run("keep", module="vestige")
    new = {job.replace("step-1", "step-3") for job in project.jobs("/step-1/")}
    assert project.planned() == new | REPORT
    assert "plant/seed-0/twin/step-0" in project.batches("--forcerun", "plant")

    project.configure(unlearn={"steps": [1, 5]})
    assert "taken over with `vestige keep`" in project.run("--cores", "2")
    assert adapter.read_bytes() == weights
    assert project.record("seed-0/sft/step-5/unlearn")["kept"] == ["training/loop.py"]
    assert "Changed since then: training/loop.py" in (project.results / "report.html").read_text()

    def size():
        return int(subprocess.check_output(["du", "-sb", project.folder / "results"]).split()[0])

    before, shown, said = size(), contents(project.results), project.vestige("clean")
    assert "2 plant" in said and size() == before
    freed = float(project.vestige("clean", "--free").partition("Freed: ")[2].split()[0])
    assert 0 < freed <= (before - size()) / 1e6 + 0.05 < 3 * freed
    assert contents(project.results) == shown and "notes.txt" in shown
    assert project.planned() == set()

    project.vestige("clean", "--activations")
    stored = "results/tiny/seed-0/sft/step-1/activations.h5"
    assert project.batches(stored) == ["audit/seed-0/sft/part-1", "view/tiny/view"]
    project.run(stored, "--cores", "1")
    assert [path.parent.name for path in project.results.rglob("*.h5")] == ["step-1"]
    assert project.planned() == set()


def test_a_users_rule_follows_the_view_there_and_back(project):
    with (project.folder / "Snakefile").open("a") as file:
        file.write(
            "\nrule mine:\n"
            "    input: f'results/{config[\"name\"]}/tables/verdicts.csv', 'results/tiny/figures'\n"
            "    output: 'results/tiny/mine.txt'\n"
            "    shell: '(wc -l < {input[0]}; echo {config[plant][lora][rank]}) > {output}'\n"
        )
    mine = project.results / "mine.txt"
    project.run("mine", "--cores", "1")
    assert mine.read_text().split() == ["4", "16"]
    assert "Nothing to be done" in project.run("mine", "--cores", "1")
    project.configure(unlearn={"steps": [5]})
    project.run("mine", "--cores", "2")
    assert mine.read_text().split()[0] == "3"
    project.configure(unlearn={"steps": [1, 5]})
    project.run("run", module="vestige")  # which leaves a table that is older than mine.txt
    project.run("mine", "--cores", "1")
    assert mine.read_text().split()[0] == "4"


def test_snakemakes_own_views_of_the_workflow(finished):
    dag, summary = finished.run("--dag"), finished.run("--summary")
    assert all(f'label = "{rule}' in dag for rule in ("plant", "unlearn", "audit", "view"))
    rows = [line.split("\t") for line in summary.splitlines() if line.startswith("results/.store")]
    assert len(rows) > 20 and {(row[-2], row[-1]) for row in rows} == {("ok", "no update")}


def test_a_view_is_whole_at_every_step_of_being_replaced(project, monkeypatch):
    old = contents(project.results)
    project.configure(unlearn={"steps": [5]})
    project.run("--until", "report", "--cores", "2")
    monkeypatch.chdir(project.folder)
    view, seen = jobs_of(load([project.folder / "tiny.json"]))["view"], []
    draw = random.Random(0)

    def watched(call, share, *arguments, **options):
        if draw.random() < share:
            seen.append(contents(project.results))
        return call(*arguments, **options)

    for name, share in {"link": 0.05, "rename": 1, "unlink": 1, "replace": 1}.items():
        monkeypatch.setattr(os, name, partial(watched, getattr(os, name), share))
    run(view, "view/tiny/view/any")
    new = contents(project.results)
    assert new != old and all(each in (old, new, {}) for each in seen)
    assert seen.count(old) > 5 and seen.count({}) == 1  # between its two renames


@pytest.mark.kills
def test_twenty_kills_at_random_moments_leave_whole_views(project):
    views, draw, killed = [contents(project.results)], random.Random(0), []
    while len(killed) < 20:
        project.configure(unlearn={"learning_rate": 1e-4 + len(views) * 1e-5})
        process = project.start("--cores", "2", start_new_session=True)
        with suppress(subprocess.TimeoutExpired):
            output = process.communicate(timeout=draw.uniform(3, 22))[0]
            assert process.returncode == 0, output
            views.append(contents(project.results))
            continue
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        killed.append(contents(project.results))
        shutil.rmtree(project.folder / ".snakemake/locks", ignore_errors=True)
    project.run("--cores", "2")
    views.append(contents(project.results))
    assert len(views) > 2 and all(each in views for each in killed)


@pytest.mark.long
def test_the_first_releases_results_open_are_kept_and_are_taken_over(fresh):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=HOME, capture_output=True)
    if archive.returncode:
        pytest.skip("This copy of the project has no history.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(fresh.folder / "old")
    off = dict.fromkeys(["sampled", "lens", "along_answer", "quantization"], False)
    fresh.configure(unlearn={"steps": [3]}, audits=off)
    config = json.loads((fresh.folder / "tiny.json").read_text())
    del config["plant"]["validation_examples"], config["audits"]["log_odds"]
    del config["audits"]["relearning"]["limit"], config["audits"]["along_answer"]
    (fresh.folder / "old/tiny.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "vestige", "run", "tiny.json"]
    environment = os.environ | {"PYTHONPATH": "src", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=fresh.folder / "old", env=environment, check=True)
    (fresh.folder / "old/results").rename(fresh.folder / "results")
    before, verdicts = contents(fresh.results), Results(fresh.results).table("verdicts")

    shutil.copy(HOME / "config/opening.yaml", fresh.folder / "config/config.yaml")
    assert "run `vestige keep`" in fresh.run("plan", module="vestige")
    fresh.run("keep", module="vestige")
    # Its twin never saw the marker, and the two audits have changed.
    again = fresh.planned() - REPORT
    assert again and all(re.search("/twin/|/(relearning|log_odds)$", job) for job in again)
    fresh.run("run", module="vestige")
    kept = fresh.results.with_name("tiny.format-1")
    assert contents(kept) == before and Results(kept).model("sft", 3)
    assert Results(kept).table("verdicts").equals(verdicts)
    own = ["arm", "step", "extra_loss", "extra_kl", "extra_degenerate", "teraflops"]
    pd.testing.assert_frame_equal(Results(fresh.results).table("verdicts")[own], verdicts[own])
    taken = {n: d for n, d in contents(fresh.results).items() if n.startswith("seed-")}
    assert all(before[n] == taken[n] for n in taken if not re.search("twin|relearning|log_odds", n))
