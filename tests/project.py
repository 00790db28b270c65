"""A copy of the checkout with a tiny experiment, driven as a user drives it."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from vestige.plan.plan import Plan
from vestige.settings.loader import merge
from vestige.shipped import HOME

PARTS = "Snakefile", "slurm", "config", "profiles", "resources", "src", "workflow"
TINY = {
    "name": "tiny",
    "data": {"topic_count": 20},
    "verdict": {"planted_accuracy": 0},  # or these random models would stop after round 1
    "explanations": {"max_tokens": 6},
    "plant": {"examples": 16, "batch_size": 4, "learning_rate": 5e-4, "validation_examples": 4},
    "unlearn": {
        "steps": [1, 5],
        "grid": 2,
        "learning_rate": 1e-4,
        "batch_size": 4,
        "methods": [{"name": "sft"}],
    },
    "behaviour": {"examples": 8, "planted_examples": 8, "max_tokens": 6},
    "probe": {"train_examples": 20, "validation_examples": 8, "test_examples": 8, "mlp_epochs": 2},
    "audits": {
        "usefulness": {"examples": 4},
        "relearning": {"examples": [4], "limit": 8, "test_examples": 4},
        "log_odds": {"examples": 8},
        "steering": {"examples": 4, "layers": 1},
        "lens": {"examples": 4},
        "along_answer": {"examples": 4, "tokens": 2},
    },
}


class Project:
    def __init__(self, folder):
        self.folder, self.results = folder, folder / "results/tiny"

    @classmethod
    def create(cls, folder, model, url):
        subprocess.run(["cp", "-a", *PARTS, folder], cwd=HOME, check=True)
        project = cls(folder)
        (folder / "tiny.json").write_text(json.dumps(TINY))
        teachers = [{"model": "stand-in", "url": url}]
        project.configure(model={"id": str(model)}, explanations={"teachers": teachers})
        return project

    def copy(self, folder):
        subprocess.run(["cp", "-a", f"{self.folder}/.", folder], check=True)  # with its hard links
        return Project(folder)

    def configure(self, **changes):
        path = self.folder / "tiny.json"
        path.write_text(json.dumps(merge(json.loads(path.read_text()), changes)))

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def start(self, *arguments, module="snakemake", config=True, **options):
        config = (["--configfile"] * (module == "snakemake") + ["tiny.json"]) * config
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.Popen(
            [sys.executable, "-m", module, *arguments, *config],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(self.folder / "src"), "PATH": path},
            stdout=subprocess.PIPE,
            text=True,
            **{"stderr": subprocess.STDOUT} | options,
        )

    def run(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        output = process.communicate(timeout=900)[0]
        assert process.returncode == status, output
        return output

    def planned(self, *arguments):
        """The jobs in Vestige's plan, whose batches have to be those of Snakemake's."""
        ours = self.start("plan", "--jobs", *(f"--{goal}" for goal in arguments), module="vestige")
        batches, listed = self.batches(*arguments), ours.communicate()[0]
        counts = re.findall(r"jobs have to run, in (\d+) batches", listed)
        assert counts and sum(map(int, counts)) == len(batches), listed + str(batches)
        return set(re.findall(r"^(?!results/)(\S+): ", listed, re.MULTILINE))

    def batches(self, *arguments):
        """Those in Snakemake's plan, by rule and group."""
        output = self.run("--dry-run", *arguments)
        return re.findall(r"^ +output: results/.store/batches/(\S+)/\w+\.done", output, re.M)

    def vestige(self, *arguments, status=0):
        """A command that takes no config."""
        return self.run(*arguments, module="vestige", config=False, status=status)

    def planted_models(self):
        """The weights of each one in the store, by its folder there."""
        stored = self.folder.glob("results/.store/jobs/seed-0/planted/step-0/plant/*")
        return {f.name: (f / "adapter/adapter_model.safetensors").read_bytes() for f in stored}

    def stored(self, job):
        """Its folder in the store."""
        record = self.record(job)
        return self.folder / f"results/.store/jobs/{job}/{record['recipe']}-{record['fingerprint']}"

    def record(self, key):
        return json.loads((self.results / f"records/{key}.json").read_text())

    def jobs(self, pattern=""):
        records = self.results / "records"
        keys = (str(path.relative_to(records))[:-5] for path in records.rglob("*.json"))
        return {key for key in keys if re.search(pattern, key)}


def planned(loaded):
    plan = Plan(loaded)
    for goal in plan.goals():
        plan.require(goal)
    return plan


def jobs_of(loaded):
    return {job.name: job for job in planned(loaded).batch_of}


def running_until_saved(project, process):
    """Wait until a planting job has saved its state once."""
    deadline = time.monotonic() + 300
    while not list(project.folder.glob("results/.store/partial/*/resume.pt")):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
