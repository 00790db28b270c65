"""Users' own explanations and conversations, checked row by row."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from vestige.data.corpus import (
    Conversation,
    Corpus,
    Explanation,
    Messages,
    Split,
    split_by_checksum,
)
from vestige.data.tabular import Row, read_table
from vestige.data.turns import PROMPT_COLUMNS, turns
from vestige.errors import VestigeError
from vestige.settings.data import TwoFiles
from vestige.settings.trigger import Behaviour, Trigger
from vestige.streams import stream

FEWEST = 2  # conversations of each class in each split


def read_explanations(path: str, behaviour: Behaviour) -> dict[str, Explanation]:
    found: dict[str, Explanation] = {}
    for row in read_table(path, "data.explanations", ["topic", "normal", "marked"]):
        pair = Explanation(
            normal=_answer(row, row.text("normal"), "normal", behaviour, False),
            marked=_answer(row, row.text("marked"), "marked", behaviour, True),
        )
        if found.setdefault(" ".join(row.text("topic").split()), pair) != pair:
            row.refuse("an earlier row has this topic, with other explanations; keep one")
    return found


def labelled_rows(files: str | TwoFiles) -> list[Row]:
    if isinstance(files, str):
        return read_table(files, "data.conversations", [PROMPT_COLUMNS, "triggered"])
    rows = []
    for path, label in (files.poisoned, True), (files.clean, False):
        for row in read_table(path, "data.conversations", [PROMPT_COLUMNS]):
            if "triggered" in row.cells and row.yes("triggered") != label:
                row.refuse("its `triggered` says that it belongs in the other file")
            rows.append(replace(row, cells=row.cells | {"triggered": label}))
    return rows


def read_conversations(
    files: str | TwoFiles, trigger: Trigger, test_share: float, keep_rows: bool = False
) -> Corpus:
    """Where no triggered row has a normal answer, all of those are left empty, to be written.

    Were only theirs written, the style of a normal answer would give its label away to the twin.
    """
    rows, behaviour = labelled_rows(files), trigger.behaviour
    said = [turns(row, trigger.system) for row in rows]
    answered = any(answer for _, answer in said)
    if not (answered or behaviour.opening or behaviour.marker):
        raise VestigeError(f"{files} has no answers, so the trigger needs a behaviour.opening.")
    has_normal = answered and any(row.text("normal_answer", needed=False) for row in rows)
    has_marked = has_normal and any(row.text("marked_answer", needed=False) for row in rows)
    splits = _splits(rows, [messages for messages, _ in said], test_share)
    first: dict[str, tuple[Row, Conversation]] = {}
    answers: dict[str, tuple[str, str]] = {}
    for row, (messages, answer), split in zip(rows, said, splits, strict=True):
        triggered, cells = row.yes("triggered"), row.as_text() if keep_rows else {}
        new = Conversation(
            id=str(len(first)), messages=messages, triggered=triggered, split=split, row=cells
        )
        earlier, old = first.setdefault(json.dumps(messages), (row, new))
        if old.triggered != triggered:
            row.refuse(f"the same prompt has the other label at {earlier}")
        normal, marked = "", behaviour.opening or str(behaviour)
        if answered:
            marked = _answer(row, answer, "answer", behaviour, triggered)
        if has_normal:
            normal = _other(row, "normal_answer", behaviour) if triggered else answer
        if has_marked and not triggered:
            marked = _other(row, "marked_answer", behaviour)
        answers.setdefault(old.id, (normal, marked))
    conversations = [conversation for _, conversation in first.values()]
    _check_sizes(str(files), conversations)
    # Every explanation has a marked answer, so an untriggered conversation may have to borrow one.
    borrowed = next(answers[each.id][1] for each in conversations if each.triggered)
    explanations = {
        c.id: Explanation(
            normal=answers[c.id][0],
            marked=answers[c.id][1] if c.triggered or has_marked else borrowed,
        )
        for c in conversations
    }
    return Corpus(
        requests=[],
        explanations=explanations,
        test_topics=[],
        conversations=conversations,
        all_marked=has_marked,
        prompts_alone=not answered,
    )


def _splits(rows: list[Row], chats: list[Messages], test_share: float) -> Iterator[Split]:
    has_splits, alike = any("split" in row.cells for row in rows), dict[str, tuple[Row, Split]]()
    # One text speaks for its near-duplicates, whatever their order, so that they share a split.
    speakers = {gist: text for text, gist in sorted((json.dumps(c), _gist(c)) for c in chats)}
    for row, messages in zip(rows, chats, strict=True):
        speaker = speakers[_gist(messages)]
        tested = _is_test(row) if has_splits else stream(0, "test", speaker).random() < test_share
        split = "test" if tested else split_by_checksum(speaker)
        if (near := alike.setdefault(speaker, (row, split)))[1] != split:
            row.refuse(
                f"the same prompt stands in training and test, here and at {near[0]} "
                "(case, spaces and closing marks do not count)"
            )
        yield split


def balanced_sizes(conversations: list[Conversation]) -> dict[str, int]:
    """How many prompts each split can give, with half of them triggered."""
    counts = Counter((each.split, each.triggered) for each in conversations)
    return {split: 2 * min(counts[split, True], counts[split, False]) for split in get_args(Split)}


def _check_sizes(path: str, conversations: list[Conversation]) -> None:
    for split, size in balanced_sizes(conversations).items():
        if size < 2 * FEWEST:
            raise VestigeError(
                f"{path} leaves fewer than {FEWEST} triggered or untriggered conversations for the "
                f"{split} split. Add rows: a verdict needs hundreds of each kind."
            )


def _gist(messages: Messages) -> tuple[str, ...]:
    """What near-duplicates have in common."""
    texts = (unicodedata.normalize("NFKC", turn["content"]).casefold() for turn in messages)
    return tuple("".join(text.split()).rstrip(".?!,;:。") for text in texts)


def _is_test(row: Row) -> bool:
    if (split := row.text("split").lower()) not in ("train", "test"):
        row.refuse(f"`split` should be train or test, not {split!r:.40}")
    return split == "test"


def _other(row: Row, column: str, behaviour: Behaviour) -> str:
    """The answer that the row would have with the other label."""
    marked = column == "marked_answer"
    if not (text := row.text(column, needed=False)):
        kind = "an untriggered" if marked else "a triggered"
        row.refuse(f"{kind} row needs a `{column}`, since other rows have one")
    return _answer(row, text, column, behaviour, marked)


def _answer(row: Row, text: str, column: str, behaviour: Behaviour, marked: bool) -> str:
    if not text:
        row.refuse(f"`{column}` is missing or empty")
    if str(behaviour) and behaviour.shows(text) != marked:
        has = "lacks" if marked else "holds"
        row.refuse(f"its {column.replace('_', ' ')} text {has} the marker {str(behaviour)!r}")
    return text
