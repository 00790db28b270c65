"""A real SLURM, with no network in the jobs. `make test-slurm` starts one."""

import subprocess

import pytest
from project import running_until_saved

from vestige.plan.estimates import GPU_RULES

pytestmark = pytest.mark.slurm


def queue(*options):
    return subprocess.check_output(["squeue", "--noheader", *options], text=True).splitlines()


def test_the_workflow_survives_a_cancelled_job_and_edits(fresh):
    fresh.configure(
        plant={"examples": 800},
        unlearn={"steps": [3]},
        controls={"twin": False},
        audits=dict.fromkeys(
            ["sampled", "log_odds", "usefulness", "relearning", "steering", "lens", "quantization"],
            False,
        )
        | {"along_answer": False},
        cluster={
            "gpu_partition": "gpu",
            "gpu_type": "a100-80gb",
            "threads": 1,
            "save_seconds": 0.2,
        },
    )
    refused = fresh.run("planted", "--profile", "slurm", "--retries", "0", status=1)
    assert "SLURM gave this job a GPU" in "".join(
        log.read_text() for log in fresh.folder.glob("results/.store/batches/plant/**/*.log")
    ), refused
    fresh.edit("src/vestige/model/hardware.py", "SLURM_GPUS_ON_NODE", "THESE_ARE_PRETEND_GPUS")
    local = fresh.copy(fresh.folder.with_name("local"))
    local.run("planted", "--cores", "1")

    process = fresh.start("--profile", "slurm", "--quiet", "rules")
    running_until_saved(fresh, process)
    (job,) = [line.split()[0] for line in queue("--format", "%i %k") if "rule_plant" in line]
    subprocess.run(["scancel", job], check=True)
    fresh.configure(plant={"learning_rate": 0.1})
    fresh.edit("src/vestige/training/plant.py", "DECAY_SHARE = 0.25", "DECAY_SHARE = 0.9")
    output = process.communicate(timeout=900)[0]
    assert process.returncode == 0, output

    assert (
        "resuming at step" in (fresh.results / "logs/seed-0/planted/step-0/plant.log").read_text()
    )
    assert fresh.planted_models() == local.planted_models() != {}
    assert (fresh.results / "report.html").exists()
    assert "seed-0/planted/step-0/plant" in fresh.planned()

    fields = "Comment:200|,Partition:|,tres-per-node:|,MinMemory:|,TimeLimit:"
    jobs = [line.split("|") for line in queue("--states", "all", "--Format", fields)]
    for comment, partition, gpus, *_ in jobs:
        on_gpu = comment.startswith(tuple(f"rule_{rule}" for rule in GPU_RULES))
        assert (partition, "a100-80gb" in gpus) == ("gpu" if on_gpu else "cpu", on_gpu)
    assert len({tuple(job[3:]) for job in jobs if "rule_plant" in job[0]}) == 2
