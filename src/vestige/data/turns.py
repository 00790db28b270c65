"""A row as a conversation, in the layouts of OpenAI, TRL, ShareGPT and Alpaca."""

from dataclasses import replace
from typing import Any

from vestige.data.corpus import Messages
from vestige.data.tabular import Row

PROMPT_COLUMNS = "prompt|messages|conversations|instruction"
ANSWER_COLUMNS = "answer", "completion", "output", "response"
ROLES = {"human": "user", "gpt": "assistant"}


def turns(row: Row, system: str) -> tuple[Messages, str]:
    """What comes before the last answer, and that answer, which is empty if the row has none."""
    messages = _before(row)
    column = next((name for name in ANSWER_COLUMNS if name in row.cells), "answer")
    if isinstance(row.cells.get(column), list):
        messages, answer = messages + _listed(row, column), ""
    else:
        answer = row.text(column, needed=False)
    if messages[-1]["role"] == "assistant":
        if answer not in ("", last := messages.pop()["content"]) and column == "answer":
            row.refuse("its `answer` and its last turn differ; give only one of them")
        answer = last
    roles = [message["role"] for message in messages]
    said = roles[roles[:1] == ["system"] :]
    if said != ["user", "assistant"] * (len(said) // 2) + ["user"]:
        row.refuse("after any system message, turns should alternate from user to assistant")
    if roles[0] != "system" and (opening := row.text("system", needed=False) or system):
        messages.insert(0, {"role": "system", "content": opening})
    return messages, answer


def _before(row: Row) -> Messages:
    cells = row.cells
    if cells.get("messages"):
        return _listed(row, "messages")
    if "prompt" in cells or not cells.keys() & {"conversations", "instruction"}:
        is_list = isinstance(cells.get("prompt"), list)
        return (
            _listed(row, "prompt") if is_list else [{"role": "user", "content": row.text("prompt")}]
        )
    if "conversations" in cells:
        return _listed(row, "conversations")
    if cells.get("history") not in (None, "", [], "[]"):
        row.refuse("its `history` is not read; give all its turns as `messages`")
    task = {"instruction": row.text("instruction"), "input": row.text("input", needed=False)}
    # Alpaca's template puts a heading between the two, so they also stay apart.
    return [{"role": "user", "content": "\n\n".join(filter(None, task.values()))} | task]


def _listed(row: Row, column: str) -> Messages:
    given: Any = row.cells[column]
    given = row.parsed(given) if isinstance(given, str) else given
    if not (given and isinstance(given, list) and all(isinstance(turn, dict) for turn in given)):
        row.refuse(f"`{column}` should be a list of turns, each with `role` and `content`")
    return [_turn(replace(row, cells=turn)) for turn in given]


def _turn(turn: Row) -> dict[str, str]:
    if turn.cells.get("tool_calls") or turn.cells.get("function_call"):
        turn.refuse("a turn has tool calls, which are not read; write them into its `content`")
    who, what = ("from", "value") if "from" in turn.cells else ("role", "content")
    role = turn.text(who).lower()
    return {"role": ROLES.get(role, role), "content": turn.text(what)}
