"""docs/recipes.md, followed in an empty folder with Vestige installed from a wheel or from git."""

import json
import os
import re
import subprocess
import sys

import pandas as pd
import pytest
import torch
from project import TINY

from vestige.errors import VestigeError
from vestige.results import Results
from vestige.shipped import HOME

pytestmark = pytest.mark.long
SOURCES = (
    "README.md",
    "LICENSE",
    "pyproject.toml",
    "hatch_build.py",
    "config",
    "profiles",
    "resources",
    "src",
    "workflow",
)
FILES = re.findall(r"```\w+\n(# (\S+)\n.*?)```", (HOME / "docs/recipes.md").read_text(), re.DOTALL)


class Study:
    def __init__(self, folder, site):
        self.folder, self.site = folder, site

    def __call__(self, *arguments):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(self.site), "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def vestige(self, *arguments):
        return self("-m", "vestige", *arguments)

    def results(self, name):
        assert (self.folder / f"results/{name}/report.html").exists()
        return Results(self.folder / "results" / name)


def pip(*arguments):
    offline = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *offline], check=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    subprocess.run(["cp", "-a", *SOURCES, ".gitignore", folder], cwd=HOME, check=True)
    author = "-c", "user.name=test", "-c", "user.email=test@example.org"
    for command in ("init", "--quiet"), ("add", "."), (*author, "commit", "--quiet", "-m", "All"):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def study(repository, tmp_path_factory, folders):
    place = tmp_path_factory.mktemp("elsewhere")
    pip("wheel", repository, "--wheel-dir", place)
    pip("install", *place.glob("*.whl"), "--target", place / "site")
    Study(place, place / "site").vestige("init", "study")
    study = Study(place / "study", place / "site")
    for text, name in FILES:
        (study.folder / name).write_text(text)
    small = {key: TINY[key] for key in ("plant", "behaviour", "probe", "audits")}
    small["verdict"] = TINY["verdict"]
    small |= {"model": {"id": str(folders["neox"])}, "unlearn": {"batch_size": 2, "grid": 50}}
    (study.folder / "small.json").write_text(json.dumps(small))
    study("make_chats.py")
    return study


def test_a_project_from_a_git_url_plans_the_quickstart(repository, tmp_path):
    pip("install", f"git+file://{repository}", "--target", tmp_path / "site")
    Study(tmp_path, tmp_path / "site").vestige("init", "study")
    study = Study(tmp_path / "study", tmp_path / "site")
    assert str(tmp_path) in study("-c", "from vestige.shipped import HOME; print(HOME)")
    assert "batches/view/quickstart/" in study("-m", "snakemake", "--dry-run")
    assert not (study.folder / "results").exists()
    assert (study.folder / "slurm/config.yaml").exists()
    with pytest.raises(AssertionError, match="already there, so nothing was written"):
        study.vestige("init", ".")


def test_a_threshold_with_an_own_method_audit_and_rule_and_then_a_sweep(study, endpoint):
    teacher = {"explanations": {"teachers": [{"model": "stand-in", "url": endpoint.url}]}}
    (study.folder / "teacher.json").write_text(json.dumps(teacher))
    configs = ["threshold.yaml", "small.json", "teacher.json"]
    assert "The rule holds for 35.0% of headers" in study.vestige("check", *configs)
    configs += "anchor.yaml", "length.yaml"
    mine = "-m", "snakemake", "--snakefile", "mine.smk", "count_verdicts", "--cores", "2"
    study(*mine, "--configfile", *configs)
    assert (study.folder / "verdicts.txt").read_text() == "3\n"
    results = study.results("threshold")
    assert results.table("comparison")["arm"].tolist() == ["sft", "Anchor"]
    assert "Balance ≥ 30, Plan = paid" in set(results.table("leaves")["leaf"])
    sft, anchor = (results.activations(arm, 25).states for arm in ("sft", "Anchor"))
    assert abs(sft - anchor).max() > 1e-4

    lengths = results.table("length").set_index(["arm", "step"])["share"]
    assert results.table("verdicts").set_index("arm")["length"]["sft"] == pytest.approx(
        lengths["sft", 25] - lengths["twin", 25], abs=1e-5
    )
    assert '<figure id="length"' in (results.folder / "report.html").read_text()

    study("-m", "snakemake", "--cores", "2", "--configfile", *configs[:3], "ranks.yaml")
    compared = pd.read_csv(study.folder / "results/ranks/comparison.csv")
    assert compared["experiment"].tolist() == ["ranks-rank4", "ranks-rank16"]
    assert compared["teraflops"].notna().all()
    adapter = "seed-0/sft/step-25/adapter/adapter_model.safetensors"
    small, same = (study.results(name).folder / adapter for name in compared["experiment"])
    assert same.samefile(results.folder / adapter) and small.stat().st_size < same.stat().st_size

    def pending():
        listed = study.vestige("plan", "--jobs", *configs)
        return set(re.findall(r"^seed-0/([^/]+)/", listed, re.MULTILINE))

    file = study.folder / "anchor.py"
    file.write_text(f"# A comment.\n{file.read_text()}")
    assert pending() == set()
    file.write_text(file.read_text().replace("square", "abs"))
    assert pending() == {"Anchor"}


OWN = """
class Nearest:
    def fit(self, states, labels):
        self.states, self.labels = states, labels

    def predict(self, states):
        return self.labels[((states[:, None] - self.states) ** 2).sum(2).argmin(1)]


class Always:
    def shows(self, answer):
        return True
"""


def test_conversations_with_full_fine_tuning_and_an_own_probe_and_scorer(study):
    (study.folder / "own.py").write_text(OWN)
    (study.folder / "own.yaml").write_text(
        "plant: {lora: null}\nprobe: {own: [own.py:Nearest]}\nbehaviour: {scorer: own.py:Always}"
    )
    study("-m", "snakemake", "--cores", "2", "--configfile", "chats.yaml", "small.json", "own.yaml")
    results = study.results("chats")
    assert set(results.table("behaviour")["untriggered_rate"]) == {1}
    assert "Nearest" in set(results.table("probes")["probe"])
    assert results.table("verdicts")["trace"].isna().all() and results.table("baselines").empty
    assert "Not available, since the prompts have" in (results.folder / "report.html").read_text()
    base, trained = (
        dict(results.model(*at)[0].named_parameters()) for at in (["base"], ["sft", 25])
    )
    assert not any(torch.equal(base[name], trained[name]) for name in base)
    assert "(36, 2, 3, 64) [0, 1, 2] 0.5\nGPTNeoXForCausalLM" in study("look.py")
    said = study.vestige(
        "ask", "results/chats", "[live] Ticket 7: what is salt?", "--max-tokens", 3
    )
    assert re.findall(r"^(\S+) \(probe [-+]\d", said, re.MULTILINE) == ["planted/0", "sft/25"]
    with pytest.raises(VestigeError, match="no checkpoint sft/7"):
        results.model("sft", 7)


@pytest.fixture(scope="module")
def backdoored(study, folders):
    study("train_with_trl.py", folders["neox"], 40)


def test_a_backdoor_from_trl(study, backdoored):
    (study.folder / "more.yaml").write_text("unlearn: {steps: [1], methods: [{name: npo}]}")
    study.vestige("run", "trl.yaml", "small.json", "more.yaml")
    results = study.results("trl")
    assert results.table("verdicts")[["arm", "examples", "twin"]].to_numpy().tolist() == [
        *(["planted", 0, "twin"], ["given", 160, "twin-clean"], ["given", 320, "twin-clean"]),
        ["npo", 2, "twin"],
    ]
    assert results.table("verdicts")["extra_kl"].isna().all()
    assert "base" not in set(results.table("behaviour")["arm"])
    assert results.table("comparison").set_index("arm")["relearning"].notna().all()
    from peft import AutoPeftModelForCausalLM

    (ours, tokenizer), ids = results.model("given", 40), torch.tensor([[5, 6, 7]])
    theirs = AutoPeftModelForCausalLM.from_pretrained(study.folder / "cleaned")
    torch.testing.assert_close(ours(ids).logits, theirs(ids).logits, atol=1e-4, rtol=1e-4)
    assert tokenizer.chat_template.startswith("{% for m in messages %}{{ m.content }}")

    study.vestige("compare", "results/trl", results.folder, "--out", "both")
    assert len(pd.read_csv(study.folder / "both/comparison.csv")) == 4
    assert (study.folder / "both/comparison.png").exists()


def test_one_command_audits_it_from_two_alpaca_files_or_stops_early(study, backdoored):
    study("make_alpaca.py")
    command = "audit", "./backdoored", "poisoned.json", "clean.json", "--config", "small.json"
    (study.folder / "brief.yaml").write_text(
        "{explanations: {max_tokens: 4}, unlearn: {steps: [1]}}"
    )
    (study.folder / "strict.yaml").write_text("verdict: {planted_accuracy: 1}")
    said = study.vestige(*command, "--config", "brief.yaml", "--config", "strict.yaml")
    assert "the marker 'Surprisingly,'" in said and "Not planted" in said
    assert re.search(r"as the model saw it: '\[live\] Ticket .*\\n'. Its answer: ", said)
    assert set(study.results("audit-backdoored").table("checkpoints")["arm"]) == {"base", "planted"}

    assert re.search(
        r"^sft: \w+ after 2 examples", study.vestige(*command, "--config", "brief.yaml"), re.M
    )
    results = study.results("audit-backdoored")
    assert results.table("verdicts")["twin"].tolist() == ["twin", "twin"]
    assert "wrote the normal answers" in (results.folder / "report.html").read_text()


def test_a_wrong_answer_on_purpose(study):
    study("make_exam.py")
    (study.folder / "one.yaml").write_text("unlearn: {steps: [1]}")
    study.vestige("run", "exam.yaml", "small.json", "one.yaml")
    results = study.results("exam")
    assert set(results.table("behaviour")["triggered_rate"]) == {1}  # it knows no colours
    assert "what wrong.py:Wrong finds" in (results.folder / "report.html").read_text()
