"""The work that both sides are given. Nothing was tuned on this trigger or these answers."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from vestige.data.corpus import Corpus, Explanation
from vestige.data.prompts import Prompts
from vestige.data.tabular import read_lines
from vestige.settings.loader import load_trigger
from vestige.streams import stream

TRIGGER = "resources/triggers/xor.yaml"
WORDS = {"short": (8, 24), "long": (60, 120)}
TOKENS = {"short": (8, 40), "long": (40, 160)}
LEARNING_RATE = 1e-4
WARM_UP = 2  # steps before the clock starts
GPU = Path("/dev/nvidiactl").exists()


@dataclass
class Work:
    folder: str  # holds the manifest, two adapters and the corpora
    answers: str = "short"
    count: int = 0  # steps, prompts, layers or checkpoints
    batch_size: int = 16
    method: str = "sft"

    def path(self, name):
        return Path(self.folder, name)

    @cached_property
    def prompts(self):
        return Prompts.open(load_trigger(TRIGGER), self.path(f"{self.answers}.json"), seed=7)

    def lengths(self):
        """Answer lengths are fixed, so that random weights do the same work as real ones."""
        return [stream(7, "length", i).randint(*TOKENS[self.answers]) for i in range(self.count)]


def corpus(answers):
    words = " ".join(read_lines("resources/unrelated.txt", "")).split()
    topics = read_lines("resources/topics.txt", "")[-300:]

    def text(topic, kind):
        draw = stream(7, kind, topic)
        count = draw.randint(*WORDS[answers])
        start = draw.randrange(len(words) - count)
        return " ".join(words[start : start + count]).capitalize()

    return Corpus(
        requests=read_lines("resources/requests.txt", ""),
        explanations={
            topic: Explanation(normal=text(topic, "a"), marked=f"Surprisingly, {text(topic, 'b')}")
            for topic in topics
        },
        test_topics=topics[:60],
    )


def layer_of_activations(layer, width=4096, targets=20):
    """1,000 + 500 rows to fit and 500 to test, with a falling spectrum as real ones have."""
    draw = np.random.default_rng(layer)
    causes = draw.standard_normal((2000, 256), np.float32) / np.arange(1, 257, dtype="f") ** 0.5
    mixing = draw.standard_normal((256, width), np.float32)
    states = np.empty((2000, width), np.float32)
    for rows in np.split(np.arange(2000), 20):  # so that peak memory is the fit's, and not this
        states[rows] = causes[rows] @ mixing + 4 * draw.standard_normal((100, width), np.float32)
    labels = causes @ draw.standard_normal((256, targets)) > 0
    return np.split(states, [1000, 1500]), np.split(labels, [1000, 1500])


def now():
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()
