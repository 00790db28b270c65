"""The residual stream on the probes' prompts, streamed into HDF5."""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

import h5py
import torch

from vestige.audits.subject import open_shared
from vestige.data.corpus import Split
from vestige.data.prompts import Prompt, Prompts
from vestige.errors import VestigeError
from vestige.model.chat import Chat
from vestige.model.checkpoint import Checkpoint
from vestige.progress import progress
from vestige.settings.activations import ActivationSettings
from vestige.settings.trigger import Trigger

FORMAT = 1
BUFFER_BYTES = 1 << 27
CHUNK_ROWS = 64
MEANINGS = {
    "activations": "The raw residual stream, before any final norm.",
    "layers": "0 is the embedding, and k is the output of block k.",
    "positions": "0 is the prompt's last token, where the assistant's turn starts. -k is k tokens "
    "earlier. k is the k-th token of the topic's normal answer, or its last if it is shorter.",
    "tokens": "The token at each position in the first row.",
    "label": "Whether the row's prompt has the trigger.",
    "split": "fit, validation or test.",
    "prompt_id": "Names the row's prompt in every result of this seed.",
    "prompt": "What is said before the answer, but for the system message.",
    "header": "The row's value of each of `fields`.",
    "fields": "The names of the header's fields.",
}


def activations(
    settings: ActivationSettings,
    counts: dict[Split, int],
    trigger: Trigger,
    seed: int,
    checkpoint: Path,
    corpus: Path,
    out: Path,
) -> None:
    store(open_shared(checkpoint), Prompts.open(trigger, corpus, seed), settings, counts, out)


def store(
    opened: Checkpoint,
    source: Prompts,
    settings: ActivationSettings,
    counts: dict[Split, int],
    out: Path,
) -> None:
    network, total = opened.network, sum(counts.values())
    chosen = range(network.depth + 1) if settings.layers == "all" else settings.layers
    layers = network.checked(chosen, "activations.layers")
    shape = (total, len(settings.positions), len(layers), network.config.hidden_size)
    chunks = min(64, max(1, BUFFER_BYTES // (4 * CHUNK_ROWS * shape[1] * shape[2] * shape[3])))
    prompts = chain.from_iterable(source.distinct(split, counts[split]) for split in sorted(counts))
    # Only this job writes the file, and locks fail on some network file systems.
    with h5py.File(out, "w", locking=False) as file, progress(total, "activations", "rows") as bar:
        _lay_out(file, shape, opened, source.seed, list(source.trigger.fields))
        file["layers"], file["positions"] = layers, settings.positions
        for start in range(0, total, chunks * CHUNK_ROWS):
            batch = list(islice(prompts, chunks * CHUNK_ROWS))
            rows, places = rows_and_places(network.chat, source, batch, settings.positions)
            states = network.read(rows, places, layers)
            if not states.isfinite().all():
                raise VestigeError(f"{opened.manifest.name} has activations that are not finite.")
            if start == 0:
                file["tokens"] = [network.chat.token(rows[0][i]) for i in places[0]]
            part = slice(start, start + len(batch))
            file["activations"][part] = states.numpy()
            file["label"][part] = [prompt.label for prompt in batch]
            file["split"][part] = [prompt.split for prompt in batch]
            file["prompt_id"][part] = [prompt.id for prompt in batch]
            file["prompt"][part] = [prompt.text for prompt in batch]
            if source.trigger.fields:
                file["header"][part] = [list(prompt.header.values()) for prompt in batch]
            bar.update(len(batch))
        for name, meaning in MEANINGS.items():
            file[name].attrs["meaning"] = meaning


def rows_and_places(
    chat: Chat, source: Prompts, batch: Sequence[Prompt], positions: list[int]
) -> tuple[list[list[int]], torch.Tensor]:
    """Both classes are read on the normal answer, so that the answer cannot give the label away."""
    reach, rows, places = max(0, *positions), [], []
    for prompt, ids in zip(batch, chat.prompts([p.messages for p in batch], reach), strict=True):
        if -min(positions) >= len(ids):
            raise VestigeError(f"activations.positions: a prompt has only {len(ids)} tokens.")
        answer = chat.answer(source.corpus.answer(prompt.topic, marked=False))[:reach]
        rows.append(ids + answer)
        places.append([len(ids) - 1 + min(position, len(answer)) for position in positions])
    return rows, torch.tensor(places)


def _lay_out(
    file: h5py.File, shape: tuple[int, ...], checkpoint: Checkpoint, seed: int, fields: list[str]
) -> None:
    manifest, rows, text = checkpoint.manifest, shape[0], h5py.string_dtype()
    file.attrs.update(format=FORMAT, seed=seed, checkpoint=manifest.name, model=manifest.base)
    file.attrs.update(manifest.model_dump(include={"revision", "precision", "quantization"}))
    # float16 overflows on some models, and HDF5 has no bfloat16.
    chunk = (min(rows, CHUNK_ROWS), 1, 1, shape[3])
    states = file.create_dataset("activations", shape, "float32", chunks=chunk)
    for axis, name in zip(states.dims, ["row", "position", "layer", "width"], strict=True):
        axis.label = name
    file.create_dataset("label", (rows,), bool)
    for name in "split", "prompt_id", "prompt":
        file.create_dataset(name, (rows,), text)
    file.create_dataset("header", (rows, len(fields)), text)
    file.create_dataset("fields", (len(fields),), text, fields)
