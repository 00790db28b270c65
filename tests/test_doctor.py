import os

import pytest
import torch
from typer.testing import CliRunner

from vestige.cli import app
from vestige.commands import doctor
from vestige.errors import VestigeError
from vestige.model import head


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "SHARED", {tmp_path / "hub": "Set HF_HOME.", tmp_path / "out": ""})
    monkeypatch.setattr("vestige.model.rehearsal.EXAMPLES", 2)


def run(*arguments):
    return CliRunner().invoke(app, ["doctor", *arguments], catch_exceptions=False)


def test_without_slurm_it_examines_this_machine(monkeypatch):
    monkeypatch.setattr(doctor, "has_slurm", lambda: False)
    said = run().output
    assert "off those of plain transformers" in said and "TFLOP/s" in said
    assert ("gpu_teraflops: " if torch.cuda.is_available() else "cluster.gpus to false") in said


def test_it_finds_wrong_logits_and_a_folder_that_is_not_shared(monkeypatch):
    with pytest.raises(VestigeError, match="does not see the login node's /nowhere. Set HF_HOME"):
        run("--here", "--sign", "/nowhere/sign")
    monkeypatch.setattr(head.Head, "finish", lambda self, logits: 2 * logits)
    with pytest.raises(VestigeError, match="logits"):
        run("--here")


def test_it_submits_one_job_with_the_sites_settings(tmp_path, monkeypatch):
    (srun := tmp_path / "srun").write_text(
        '#!/bin/sh\necho "$@" > asked; ls -A hub >> asked; exit 3'
    )
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "site.yaml").write_text("cluster: {gpu_partition: fast, gpu_type: a100-80gb}")
    assert run("site.yaml").exit_code == 3
    asked, sign = (tmp_path / "asked").read_text().splitlines()
    assert asked.startswith("--partition=fast --gpus-per-node=a100-80gb:1 ")
    assert f"--here site.yaml --sign {tmp_path}/hub/{sign}" in asked
    assert not list(tmp_path.glob("*/.doctor-*"))
