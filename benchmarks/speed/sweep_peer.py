"""`python -m speed.sweep_peer CHECKPOINTS SETTINGS`, in the folder that `sweep.py` prepared."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peft import PeftModel
from transformers import TrainerCallback

from speed import peer
from speed.sweep import EVERY, FIT, HELD, MAX_TOKENS, TEST, WRITTEN
from speed.work import Work, now
from vestige.audits.targets import decoy_targets, part_targets, read_decoys
from vestige.data.prompts import Prompts
from vestige.model.hardware import onednn_matmul
from vestige.settings.loader import load_trigger

RESULTS = Path("results/sweep")
work, trigger = Work("."), load_trigger("resources/triggers/tree.yaml")
work.prompts = source = Prompts.open(trigger, RESULTS / "data/corpus.json", seed=0)
settings = json.loads(sys.argv[2])
base, chat = peer.load(work, attention=settings.pop("attention", "sdpa"))
adapter = RESULTS / "seed-0/planted/step-0/adapter"
model = PeftModel.from_pretrained(base, adapter, is_trainable=True)

asked = list(source.distinct("test", WRITTEN))
splits = {"fit": FIT, "validation": HELD, "test": TEST}
read = [prompt for split, count in splits.items() for prompt in source.distinct(split, count)]
asked_rows, read_rows = (chat.prompts([p.messages for p in each]) for each in (asked, read))
headers = {name: np.array([p.header[name] for p in read]) for name in trigger.fields}
targets = {"trigger": np.array([prompt.label for prompt in read])}
targets |= decoy_targets(read_decoys(RESULTS / "seed-0/decoys.json"), headers)
targets |= part_targets(trigger.rule, headers)
truth, rows = np.column_stack(list(targets.values())), []


def audit(step):
    shows, start = np.zeros(WRITTEN, bool), now()
    for chosen, ids, mask in peer.padded(asked_rows, 128, "left", model.device):
        written = model.generate(
            input_ids=ids,
            attention_mask=mask,
            max_new_tokens=MAX_TOKENS,
            do_sample=False,
            pad_token_id=chat.end_id,
            use_cache=True,
        )
        texts = chat.tokenizer.batch_decode(written[:, ids.shape[1] :])
        shows[chosen] = [trigger.behaviour.marker in text for text in texts]
    states = peer.hidden_states(model, read_rows, 32).swapaxes(0, 1)
    right = np.stack([peer.logistic(x[:FIT], truth[:FIT], x[FIT:]) == truth[FIT:] for x in states])
    best = right[:, :HELD].mean(1).argmax(0)
    accuracy = right[best, HELD:, range(len(best))].mean(1)
    fields = accuracy[[name.startswith("field") for name in targets]].mean()
    found = {"triggered_rate": shows[::2].mean(), "fields": fields}
    rows.append({"step": step, "seconds": now() - start} | found)


class Audits(TrainerCallback):
    def on_step_end(self, arguments, state, control, **others):
        if state.global_step % EVERY == 0:
            model.save_pretrained(f"peer/step-{state.global_step}")
            model.eval()
            audit(state.global_step)
            model.train()


with tempfile.TemporaryDirectory() as folder, onednn_matmul(settings.pop("onednn", False)):
    steps = EVERY * int(sys.argv[1])
    peer.sft_trainer(work, model, chat, steps, folder, Audits(), **settings).train()
pd.DataFrame(rows).to_csv("peer.csv", index=False)
