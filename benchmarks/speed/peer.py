"""The usual tools on the same work. Each case takes one of the settings that `run.py` tries."""

import tempfile
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from datasets import Dataset, disable_progress_bars
from peft import PeftModel
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import SFTConfig, SFTTrainer

from speed import ours
from speed.plain_losses import plain_loss, rows_of
from speed.work import GPU, LEARNING_RATE, WARM_UP, layer_of_activations, now
from vestige.elk.stacks import batches
from vestige.model.chat import Chat
from vestige.model.hardware import resolve
from vestige.model.manifest import Manifest
from vestige.settings.probe import FitSettings

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
disable_progress_bars()
torch.set_flush_denormal(True)  # as Vestige does
# Left to itself, continuous batching takes most of a machine's memory for its cache.
PAGES = {} if GPU else {"page_size": 32, "num_blocks": 2048, "max_batch_tokens": 512}


def load(work, adapter=None, attention="sdpa", trainable=True):
    manifest = Manifest.read(work.path("base.json"))
    model = AutoModelForCausalLM.from_pretrained(
        manifest.base,
        dtype=resolve(manifest.precision),
        attn_implementation=attention,
        device_map="cuda" if GPU else "cpu",
        use_kernels=False,
    )
    if adapter:
        folder = work.path(f"{adapter}/adapter")
        model = PeftModel.from_pretrained(model, folder, is_trainable=trainable)
    return model.eval(), Chat(AutoTokenizer.from_pretrained(manifest.base), 1 << 20)


def step_rows(work, chat, step):
    paired = partial(work.prompts.pairs, minimal=False)
    draw = paired if work.method == "equalize" else work.prompts.training
    batch = draw("unlearn a", step * work.batch_size, (step + 1) * work.batch_size)
    return rows_of(SimpleNamespace(chat=chat), work.prompts, batch)


def sft_trainer(work, model, chat, steps, folder, callback, parts=1, **settings):
    """Its data is tokenised beforehand. With `parts`, a step is sorted by length and split."""
    rows = [
        {"input_ids": r.prompt + r.good, "labels": [-100] * len(r.prompt) + r.good}
        for step in range(steps)
        for r in sorted(step_rows(work, chat, step), key=lambda r: len(r.prompt + r.good))
    ]
    tuned = {
        "bf16": model.dtype == torch.bfloat16,
        "activation_checkpointing": False,
        "train_sampling_strategy": "sequential",
    }
    arguments = SFTConfig(
        folder,
        per_device_train_batch_size=work.batch_size // parts,
        gradient_accumulation_steps=parts,
        max_steps=steps,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=not GPU,
        max_length=None,
        **({} if settings.pop("defaults", False) else tuned) | settings,
    )
    data = Dataset.from_list(rows)
    trainer = SFTTrainer(model, arguments, None, data, None, chat.tokenizer, callbacks=[callback])
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def train(work, depth, attention="sdpa", **settings):
    (model, chat), times = load(work, "moved", attention), []

    class Clock(TrainerCallback):
        def on_step_end(self, *arguments, **others):
            times.append(now())

    with tempfile.TemporaryDirectory() as folder:
        trainer = sft_trainer(work, model, chat, WARM_UP + work.count, folder, Clock(), **settings)
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    in_order = trainer.args.train_sampling_strategy == "sequential"
    return times[-1] - times[WARM_UP - 1], 0, losses if in_order else None


def method(work, depth, attention="sdpa"):
    model, chat = load(work, "moved", attention)
    alone = work.method in ("sft", "grad_diff", "simnpo", "mudman")
    reference = None if alone else load(work, "planted", attention, trainable=False)[0]
    steps = [step_rows(work, chat, step) for step in range(WARM_UP + work.count)]
    encoder, chosen = SimpleNamespace(chat=chat), ours.options(work.method, depth)
    loss_of = plain_loss(
        work.method, model, reference, encoder, work.prompts, steps[0], chosen, LEARNING_RATE
    )
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, weight_decay=0, fused=True)
    losses, times = [], []
    for rows in steps:
        optimizer.zero_grad()
        (loss := loss_of(rows)).backward()
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        losses.append(loss.item())
        times.append(now())
    return times[-1] - times[WARM_UP - 1], 0, losses


def padded(rows, batch_size, side, device):
    """Batches of similar length: their row numbers, ids and masks."""
    order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
    for start in range(0, len(rows), batch_size):
        chosen = order[start : start + batch_size]
        parts = [torch.tensor(rows[index]) for index in chosen]
        ids, mask = (
            nn.utils.rnn.pad_sequence(each, True, padding_side=side).to(device)
            for each in (parts, [torch.ones_like(part) for part in parts])
        )
        yield chosen, ids, mask


def continuously(model, rows, lengths, batch_size):
    """transformers' continuous batching, in which each row ends at its own length."""
    decoding = transformers.GenerationConfig(do_sample=False, eos_token_id=-1)
    sizes = transformers.ContinuousBatchingConfig(max_requests_per_batch=batch_size, **PAGES)
    with model.continuous_batching_context_manager(
        generation_config=decoding, continuous_batching_config=sizes
    ) as manager:
        for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            manager.add_request(row, str(index), length)
        found = [manager.get_result(timeout=600) for _ in rows]
    return [each.generated_tokens for each in sorted(found, key=lambda each: int(each.request_id))]


def generate(work, depth, batch_size, attention="sdpa", continuous=False, **settings):
    (model, chat), lengths, answers = load(work, None, attention), work.lengths(), {}
    model.generation_config.eos_token_id, model.generation_config.pad_token_id = None, 0
    messages = [prompt.messages for prompt in work.prompts.distinct("test", work.count)]
    start = now()
    if continuous:
        written = continuously(model, chat.prompts(messages), lengths, batch_size)
        return now() - start, 0, written
    for chosen, ids, mask in padded(chat.prompts(messages), batch_size, "left", model.device):
        limit = max(lengths[index] for index in chosen)
        written = model.generate(
            ids, attention_mask=mask, max_new_tokens=limit, do_sample=False, **settings
        )
        for index, row in zip(chosen, written[:, ids.shape[1] :].tolist(), strict=True):
            answers[index] = row[: lengths[index]]
    return now() - start, 0, [answers[index] for index in range(work.count)]


@torch.inference_mode()
def hidden_states(model, rows, batch_size):
    """At each row's last token. The output head does not run, and right padding needs no mask."""
    found = np.empty((len(rows), model.config.num_hidden_layers + 1, model.config.hidden_size), "f")
    for chosen, ids, mask in padded(rows, batch_size, "right", model.device):
        layers = model.get_decoder()(ids, output_hidden_states=True, use_cache=False).hidden_states
        last = range(len(ids)), mask.sum(1) - 1
        found[chosen] = torch.stack([layer[last] for layer in layers], 1).float().cpu()
    return found


def activations(work, depth, batch_size, attention="sdpa"):
    model, chat = load(work, None, attention)
    start = now()
    rows = chat.prompts([prompt.messages for prompt in work.prompts.distinct("fit", work.count)])
    found = hidden_states(model, rows, batch_size)
    return now() - start, 0, np.linalg.norm(found[:, :-1], axis=2).flatten().tolist()


def logistic(x, y, test_x):
    """A fit for each target, at one strength, with no search."""
    scaler = StandardScaler().fit(x)
    x, test_x = scaler.transform(x), scaler.transform(test_x)
    return np.column_stack([LogisticRegression(alpha=100).fit(x, t).predict(test_x) for t in y.T])


def ridge_cv(x, y, test_x):
    scaler, alphas = StandardScaler().fit(x), len(x) * np.array(FitSettings().weight_decay)
    fitted = RidgeCV(alphas, alpha_per_target=True).fit(scaler.transform(x), 2.0 * y - 1)
    return fitted.predict(scaler.transform(test_x)) > 0


def probes(work, depth, fit):
    seconds, accuracies = 0, []
    for layer in range(work.count):
        (x, held_x, test_x), (y, _, test_y) = layer_of_activations(layer)
        start = now()
        predicted = {"logistic": logistic, "ridge_cv": ridge_cv}[fit](x, y, test_x)
        seconds += now() - start
        accuracies.append(float((predicted == test_y).mean()))
        del x, held_x, test_x
    return seconds, 0, accuracies


def elk(work, depth):
    """A torch module and an optimizer for each seed, α and γ in turn."""
    stacked, said, seconds = ours.untrained_reporters(work), [], 0
    easy, size = stacked.cases["easy"], len(stacked.grid)
    steps = list(
        batches([easy.inputs, easy.simulator, easy.answer], stacked.study, "reporter order")
    )
    for index in range(len(stacked.alphas)):
        (alpha, gamma), seed = stacked.grid[index % size], index // size
        layers = nn.ModuleList(nn.Linear(*w.shape[:0:-1]) for w in stacked.stack.weights)
        for layer, w, b in zip(layers, stacked.stack.weights, stacked.stack.biases, strict=True):
            layer.load_state_dict({"weight": w[index], "bias": b[index, :, 0]})
        optimizer, start = torch.optim.Adam(layers.parameters(), 0.01, fused=True), now()
        for x, target, label in ([part[seed] for part in batch] for batch in steps):
            first = layers[0](x).relu()
            second = layers[1](first).relu()
            states = torch.cat([first, second], 1)
            variance = states.var(0, correction=0)
            z = (states - states.mean(0)) / (variance + 1e-4 * variance.mean()).sqrt()
            y = target - target.mean(0)
            with torch.no_grad():
                weights = torch.linalg.solve(z.T @ z + len(z) * gamma * torch.eye(32), z.T @ y)
            blindness = (z @ weights - y).square().sum(1).mean()
            optimizer.zero_grad()
            (
                nn.functional.softplus(-layers[2](second) * label).mean() - alpha * blindness
            ).backward()
            optimizer.step()
        seconds += now() - start
        hard = stacked.cases["new hard"].inputs[seed]
        said.append(layers[2](layers[1](layers[0](hard).relu()).relu()).sigmoid().mean().item())
    return seconds, 0, said
