"""Users' lists, and their tables in CSV, JSON Lines or Parquet."""

import csv
import io
import json
import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from vestige.errors import VestigeError
from vestige.text import found, read_prose, read_text

MAX_TABLE_BYTES, MAX_LIST_BYTES, MAX_ROWS = 50_000_000, 10_000_000, 200_000
TABLES = ".csv", ".tsv", ".jsonl", ".parquet"
YES_OR_NO = dict.fromkeys(["yes", "true", "1"], True) | dict.fromkeys(["no", "false", "0"], False)


@dataclass(frozen=True)
class Row:
    path: str
    line: int
    cells: dict[str, Any]

    def refuse(self, cause: str) -> NoReturn:
        unit = "row" if self.path.lower().endswith(".parquet") else "line"
        raise VestigeError(f"{self.path}, {unit} {self.line}: {cause}.")

    def text(self, column: str, needed: bool = True) -> str:
        value = self.cells.get(column)
        if isinstance(value, dict | list):
            self.refuse(f"`{column}` should be text")
        is_gap = value is None or (isinstance(value, float) and math.isnan(value))
        text = "" if is_gap else tidy(str(value))
        if needed and not text:
            self.refuse(f"`{column}` is missing or empty")
        return text

    def yes(self, column: str) -> bool:
        if (word := self.text(column).lower().removesuffix(".0")) not in YES_OR_NO:
            self.refuse(f"`{column}` should be yes or no, not {word!r:.40}")
        return YES_OR_NO[word]

    def parsed(self, text: str) -> Any:
        try:
            return json.loads(text, object_pairs_hook=self.named)
        except (ValueError, RecursionError) as error:
            self.refuse(f"this is not valid JSON: {error}")

    def named(self, pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
        """Names count without their case, and spaces stand for underscores."""
        cells: dict[str, Any] = {}
        for name, value in pairs:
            if (key := "_".join(name.lower().split())) and key in cells:
                self.refuse(f"`{key}` stands twice; keep one of the two")
            cells[key] = value
        return cells


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n")).strip()


def read_lines(path: str, setting: str, column: str = "text") -> list[str]:
    """One entry a line, or a table's `column`, without blanks or repeats."""
    if path.lower().endswith(TABLES):
        given = [row.text(column) for row in read_table(path, setting, [column])]
    else:
        given = read_prose(path, setting, MAX_LIST_BYTES).splitlines()
    lines = (" ".join(line.split()) for line in given)
    if entries := list(dict.fromkeys(filter(None, lines))):
        return entries
    raise VestigeError(f"{setting}: {path} is empty. Write one entry a line.")


def read_table(path: str, setting: str, columns: Sequence[str]) -> list[Row]:
    """The rows that are not blank. Each of `columns` must be there; a|b stands for either."""
    suffix = Path(path).suffix.lower()
    if suffix not in TABLES:
        raise VestigeError(f"{setting}: {path} should end in one of {', '.join(TABLES)}.")
    reader = {".jsonl": _json_lines, ".parquet": _parquet}.get(suffix, _separated)
    rows = []
    for row in reader(path, setting):
        if any(str(value).strip() for value in row.cells.values() if value is not None):
            rows.append(row)
        if len(rows) > MAX_ROWS:
            raise VestigeError(f"{setting}: {path} has more than {MAX_ROWS:,} rows.")
    if not rows:
        raise VestigeError(f"{setting}: {path} has no rows.")
    for column in columns:
        if not rows[0].cells.keys() & column.split("|"):
            wanted = " or ".join(f"`{name}`" for name in column.split("|"))
            raise VestigeError(
                f"{path} has no column {wanted}, only {list(rows[0].cells)!s:.200} at its top."
            )
    return rows


def _separated(path: str, setting: str) -> Iterator[Row]:
    text = read_text(path, setting, MAX_TABLE_BYTES)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    lines = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    names: list[str] = []
    start = Row(path, 1, {})
    try:
        for cells in lines:
            if not names and any(map(str.strip, cells)):
                names = cells
                start.named([(name, None) for name in names])
            elif any(map(str.strip, cells)):
                if len(cells) < len(names) or any(cells[len(names) :]):
                    start.refuse(
                        f"it has {len(cells)} cells, and the header {len(names)}; "
                        f"start with the header, and quote text that holds a {delimiter!r}"
                    )
                yield Row(path, start.line, start.named(list(zip(names, cells, strict=False))))
            start = Row(path, lines.line_num + 1, {})
    except csv.Error as error:
        start.refuse(f"this is not valid CSV ({error}); check its quotes")


def _json_lines(path: str, setting: str) -> Iterator[Row]:
    for line, text in enumerate(read_text(path, setting, MAX_TABLE_BYTES).split("\n"), 1):
        place = Row(path, line, {})
        if not isinstance(cells := place.parsed(text.strip() or "{}"), dict):
            place.refuse("each line should be one JSON object")
        yield Row(path, line, cells)


def _parquet(path: str, setting: str) -> Iterator[Row]:
    from pyarrow import ArrowException, parquet  # slow to import

    try:
        file = parquet.ParquetFile(found(path, setting, MAX_TABLE_BYTES))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if (
            file.metadata.num_rows > MAX_ROWS
            or sum(g.total_byte_size for g in groups) > MAX_TABLE_BYTES
        ):
            raise VestigeError(
                f"{setting}: {path} unpacks to over {MAX_ROWS:,} rows or {MAX_TABLE_BYTES:,} bytes."
            )
        records = file.read().to_pylist()
    except (ArrowException, OSError) as error:
        raise VestigeError(f"{setting}: {path} is not a Parquet file: {error}") from None
    for line, record in enumerate(records, 1):
        yield Row(path, line, Row(path, line, {}).named(list(record.items())))
