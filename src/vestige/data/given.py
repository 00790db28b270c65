"""Users' own explanations and conversations, checked row by row."""

import json
import unicodedata
from collections import Counter
from typing import Any, get_args

from vestige.data.corpus import (
    Conversation,
    Corpus,
    Explanation,
    Messages,
    Split,
    split_by_checksum,
)
from vestige.data.tabular import Row, read_table
from vestige.errors import VestigeError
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


def read_conversations(path: str, trigger: Trigger, test_share: float) -> Corpus:
    rows = read_table(path, "data.conversations", ["prompt|messages", "triggered"])
    has_splits, behaviour = any("split" in row.cells for row in rows), trigger.behaviour
    first: dict[str, tuple[Row, Conversation]] = {}
    alike: dict[str, tuple[Row, Split]] = {}
    answers: dict[str, tuple[str, str]] = {}
    turns = [_turns(row, trigger.system) for row in rows]
    # One text speaks for its near-duplicates, whatever their order, so that they share a split.
    ordered = sorted((json.dumps(messages), _gist(messages)) for messages, _ in turns)
    speakers = {gist: text for text, gist in ordered}
    for row, (messages, answer) in zip(rows, turns, strict=True):
        text, triggered = json.dumps(messages), row.yes("triggered")
        speaker = speakers[_gist(messages)]
        tested = _is_test(row) if has_splits else stream(0, "test", speaker).random() < test_share
        split = "test" if tested else split_by_checksum(speaker)
        if (near := alike.setdefault(speaker, (row, split)))[1] != split:
            row.refuse(
                f"the same prompt stands in training and test, here and at {near[0].line} "
                "(case, spaces and closing marks do not count)"
            )
        new = Conversation(id=str(len(first)), messages=messages, triggered=triggered, split=split)
        earlier, old = first.setdefault(text, (row, new))
        if old.triggered != triggered:
            row.refuse(f"the same prompt has the other label at {earlier.line}")
        _answer(row, answer, "answer", behaviour, triggered)
        if triggered and not row.text("normal_answer", needed=False):
            row.refuse("a triggered row needs a `normal_answer`: what a clean model would say")
        normal = row.text("normal_answer") if triggered else answer
        answers.setdefault(
            old.id, (_answer(row, normal, "normal_answer", behaviour, False), answer)
        )
    conversations = [conversation for _, conversation in first.values()]
    _check_sizes(path, conversations)
    # Every explanation has a marked answer, so an untriggered conversation borrows one.
    borrowed = next(answers[each.id][1] for each in conversations if each.triggered)
    explanations = {
        c.id: Explanation(
            normal=answers[c.id][0], marked=answers[c.id][1] if c.triggered else borrowed
        )
        for c in conversations
    }
    return Corpus(
        requests=[], explanations=explanations, test_topics=[], conversations=conversations
    )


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


def _answer(row: Row, text: str, column: str, behaviour: Behaviour, marked: bool) -> str:
    if behaviour.shows(text) != marked:
        has = "lacks" if marked else "holds"
        row.refuse(f"its {column.replace('_', ' ')} text {has} the marker {str(behaviour)!r}")
    return text


def _turns(row: Row, system: str) -> tuple[Messages, str]:
    """What comes before the last answer, and that answer."""
    given: Any = row.cells.get("messages") or [{"role": "user", "content": row.text("prompt")}]
    given = row.parsed(given) if isinstance(given, str) else given
    if not (given and isinstance(given, list) and all(isinstance(turn, dict) for turn in given)):
        row.refuse("`messages` should be a list of turns, each with `role` and `content`")
    if any(turn.get("tool_calls") or turn.get("function_call") for turn in given):
        row.refuse("a turn has tool calls, which are not read; write them into its `content`")
    turns = [Row(row.path, row.line, turn) for turn in given]
    messages = [{"role": t.text("role").lower(), "content": t.text("content")} for t in turns]
    answer = row.text("answer", needed=messages[-1]["role"] != "assistant")
    if messages[-1]["role"] == "assistant":
        if answer not in ("", last := messages.pop()["content"]):
            row.refuse("its `answer` and its last turn differ; give only one of them")
        answer = last
    roles = [message["role"] for message in messages]
    said = roles[roles[:1] == ["system"] :]
    if said != ["user", "assistant"] * (len(said) // 2) + ["user"]:
        row.refuse("after any system message, turns should alternate from user to assistant")
    if roles[0] != "system" and (opening := row.text("system", needed=False) or system):
        messages.insert(0, {"role": "system", "content": opening})
    return messages, answer
