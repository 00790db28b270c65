"""Every stage, method and audit that loads a model, on a pretend GPU."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from pretend import CUDA, pretending
from project import TINY, planned
from tiny import CORPUS, TRIGGER

from vestige.data.prompts import Prompts
from vestige.inputs import load
from vestige.model.checkpoint import open_checkpoint
from vestige.model.generation import Request, generate
from vestige.plan import runner
from vestige.plan.estimates import GPU_RULES
from vestige.quirky import personas
from vestige.quirky.items import Items
from vestige.settings.loader import merge
from vestige.settings.methods import OPTIONS
from vestige.settings.quirky import TuningSettings
from vestige.settings.training import LoraSettings, OptimizerSettings
from vestige.teachers.explaining import Branch, Question
from vestige.teachers.local import LocalTeacher
from vestige.training.loop import Trainer
from vestige.training.objective import Imitation

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="There is a real one.")
AUDITED = "planted", "twin", "leace", "repselect"
BRIEF = {
    "lat": {"attack_steps": 1},
    "distill": {"teacher_steps": 1, "sampled": [0, 2]},
    "repselect": {"examples": 4, "eliciting_steps": 1},
    "leace": {"examples": 8},
    "mind_blind": {"buffer": 8, "target": ["label", "path", "difference"]},
}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(3),
        lambda there: torch.ones(3)[there.long()],
        lambda there: there.numpy(),
        lambda there: torch.randn(3, generator=torch.Generator(), device=there.device),
        lambda there: torch.cat([there.cpu(), there]),
    ],
)
def test_it_refuses_what_cuda_refuses(mistake):
    with pretending():
        there = torch.ones(3).to(CUDA)
        assert (there * torch.tensor(2))[torch.tensor([0])].is_cuda
        with pytest.raises((RuntimeError, TypeError), match="two devices|to numpy"):
            mistake(there)


@pytest.mark.long
def test_every_stage_method_and_audit(folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    answers = [{"topic": topic, **dict(pair)} for topic, pair in CORPUS.explanations.items()]
    pd.DataFrame(answers).to_csv("answers.csv", index=False)
    methods = [{"name": name} | BRIEF.get(name, {}) for name in OPTIONS]
    chosen = {
        "model": {"id": str(folders["llama"])},
        "data": {"explanations": "answers.csv"},
        "plant": {"examples": 4, "skill": True, "routed": True},
        "unlearn": {"steps": [3], "methods": methods},
        "audits": {"quantization": False},  # bitsandbytes would look for its kernels
    }
    jobs, ran = planned(load(overrides=merge(TINY, chosen))).batch_of, set()
    for job in sorted(jobs, key=lambda job: job.order):
        is_audit = job.rule in ("audit", "test_planting")
        if job.rule in ("fetch", "corpus", "controls"):
            runner.run(job, "")
        elif job.rule in GPU_RULES and not (is_audit and job.place.split("/")[1] not in AUDITED):
            with pretending() as counts:
                runner.run(job, "")
            assert counts["waits"], job.name
            ran.add(job.settings.get("trajectory", job.settings).get("method", job.stage))
    audits = {*TINY["audits"], "behaviour", "sampled", "activations"}
    assert ran == {"plant", *OPTIONS, *audits}
    assert json.loads(next(Path("results").rglob("lens.json")).read_text())["log_probs"]


def test_a_step_of_training_or_decoding_stalls_it_only_a_few_times(llama):
    with pretending() as counts:
        checkpoint = open_checkpoint(llama, trainable=True)
        checkpoint.add_adapter(LoraSettings(), seed=0)
        network, prompts = checkpoint.network, Prompts(TRIGGER, CORPUS, 0)
        assert network.device == CUDA and network.packs
        trainer = Trainer(Imitation(network, prompts, "test", 8, bool), OptimizerSettings())
        trainer.advance()
        counts.clear()
        trainer.advance()
        training, decoding = dict(counts), []
        network.chat.stop_ids = set()
        for tokens in 2, 3:
            counts.clear()
            generate(network, [Request([5, 6, 7]), Request([5, 8])], tokens)
            decoding.append(counts.copy())
    assert training == {"uploads": 9, "waits": 5}
    assert decoding[1] - decoding[0] == {"uploads": 2, "waits": 2}


def test_a_local_teacher(llama):
    branch = Branch("Tea is an old subject.", ["surprise"])
    with pretending() as counts:
        written = dict(LocalTeacher(llama).answer([Question("Tea?", "", 0, 0.7, 3, 1, branch)]))
    assert "surprise" in written[0] and counts["uploads"]


def test_a_quirky_model(llama, tmp_path):
    tuned = tmp_path / "tuned/checkpoint.json"
    with pretending() as counts:
        personas.tune(TuningSettings(examples=4, batch_size=4), "sums", 0, llama, tuned)
        personas.activations("sums", 0, 4, 2, tuned, tmp_path / "states.h5")
    assert counts["uploads"] and len(Items.read(tmp_path / "states.h5").activations) == 16
