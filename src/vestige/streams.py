"""Random draws that depend on their key alone, never on what was drawn before."""

import random


def stream(seed: int, purpose: str, index: int | str = 0) -> random.Random:
    return random.Random(f"{seed}/{purpose}/{index}")


def stream_seed(seed: int, purpose: str, index: int | str = 0) -> int:
    """A seed for libraries that bring their own generator."""
    return stream(seed, purpose, index).getrandbits(31)
