"""Users' lists, and their tables in CSV, Excel, JSON or Parquet."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn
from zipfile import BadZipFile, ZipFile

from vestige.errors import VestigeError
from vestige.text import found, read_prose, read_text

MAX_TABLE_BYTES, MAX_LIST_BYTES, MAX_ROWS = 50_000_000, 10_000_000, 200_000
MAX_TITLE_LINES, MAX_SHEET_COLUMNS = 10, 100
TABLES = ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet"
YES_OR_NO = dict.fromkeys(["yes", "y", "true", "1"], True)
YES_OR_NO |= dict.fromkeys(["no", "n", "false", "0"], False)


@dataclass(frozen=True)
class Row:
    path: str
    line: int
    cells: dict[str, Any]

    def __str__(self) -> str:
        unit = "row" if self.path.lower().endswith((".parquet", ".xlsx", ".json")) else "line"
        return f"{self.path}, {unit} {self.line}"

    def refuse(self, cause: str) -> NoReturn:
        raise VestigeError(f"{self}: {cause}.")

    def text(self, column: str, needed: bool = True) -> str:
        value = self.cells.get(column)
        if isinstance(value, dict | list):
            self.refuse(f"`{column}` should be text")
        is_gap = value is None or (isinstance(value, float) and math.isnan(value))
        text = "" if is_gap else tidy(str(value))
        if needed and not text:
            self.refuse(f"`{column}` is missing or empty")
        return text

    def as_text(self) -> dict[str, Any]:
        """Its cells as they would be in any format. Lists and objects stay as they are."""
        return {
            name: cell if isinstance(cell, dict | list) else self.text(name, needed=False)
            for name, cell in self.cells.items()
        }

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
            if (key := _key(name)) and key in cells:
                self.refuse(f"`{key}` stands twice; keep one of the two")
            cells[key] = value
        return cells


Grid = Iterator[tuple[Row, Sequence[Any]]]  # each line's place, and its cells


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
    if suffix in (".csv", ".tsv", ".xlsx"):
        grid = (_sheet if suffix == ".xlsx" else _separated)(path, setting, columns)
        given = _under_header(grid, columns)
    else:
        given = (_parquet if suffix == ".parquet" else _json)(path, setting)
    rows = []
    for row in given:
        if _filled(row.cells.values()):
            rows.append(row)
        if len(rows) > MAX_ROWS:
            raise VestigeError(f"{setting}: {path} has more than {MAX_ROWS:,} rows.")
    if not rows:
        raise VestigeError(f"{setting}: {path} has no rows.")
    for column in _lacking(rows[0].cells, columns):
        wanted = " or ".join(f"`{name}`" for name in column.split("|"))
        raise VestigeError(
            f"{path} has no column {wanted}, only {list(rows[0].cells)!s:.200} at its top."
        )
    return rows


def _filled(cells: Iterable[Any]) -> bool:
    return any(str(cell).strip() for cell in cells if cell is not None)


def _lacking(names: Iterable[Any], columns: Sequence[str]) -> list[str]:
    keys = {_key(str(name)) for name in names}
    return [column for column in columns if keys.isdisjoint(column.split("|"))]


def _key(name: str) -> str:
    return "_".join(name.lower().split())


def _header_at(lines: Sequence[Iterable[Any]], columns: Sequence[str]) -> int:
    """A title may stand above it."""
    return next((i for i, names in enumerate(lines) if not _lacking(names, columns)), 0)


def _under_header(grid: Grid, columns: Sequence[str]) -> Iterator[Row]:
    filled = ((place, cells) for place, cells in grid if _filled(cells))
    top = list(islice(filled, MAX_TITLE_LINES))
    lines = chain(top[_header_at([cells for _, cells in top], columns) :], filled)
    for header, given in islice(lines, 1):
        names = ["" if name is None else str(name) for name in given]
        header.named([(name, None) for name in names])
        for place, cells in lines:
            if len(cells) < len(names) or _filled(cells[len(names) :]):
                place.refuse(
                    f"it has {len(cells)} cells, and the header {len(names)}; start with the "
                    "header, and quote text that holds a comma, semicolon or tab"
                )
            yield replace(place, cells=place.named(list(zip(names, cells, strict=False))))


def _separated(path: str, setting: str, columns: Sequence[str]) -> Grid:
    text = read_text(path, setting, MAX_TABLE_BYTES)
    top = text.lstrip().split("\n", MAX_TITLE_LINES)[:MAX_TITLE_LINES]
    header = top[_header_at([re.split('[,;\t"]', line) for line in top], columns)]
    delimiter = max(",;\t", key=header.count)
    lines = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    start = Row(path, 1, {})
    try:
        for cells in lines:
            yield start, cells
            start = Row(path, lines.line_num + 1, {})
    except csv.Error as error:
        start.refuse(f"this is not valid CSV ({error}); check its quotes")


def _sheet(path: str, setting: str, columns: Sequence[str]) -> Grid:
    """A workbook's first that has the columns. A formula counts as its saved value."""
    from openpyxl import load_workbook  # slow to import

    try:
        with ZipFile(file := found(path, setting, MAX_TABLE_BYTES)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_TABLE_BYTES:
                raise VestigeError(f"{setting}: {path} unpacks to over {MAX_TABLE_BYTES:,} bytes.")
        with closing(load_workbook(file, read_only=True, data_only=True)) as workbook:
            tops = [[*chain(*islice(_cells(s), MAX_TITLE_LINES))] for s in workbook.worksheets]
            rows = list(_cells(workbook.worksheets[_header_at(tops, columns)]))
    except (BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise VestigeError(f"{setting}: {path} is not an Excel workbook: {error}") from None
    for line, cells in enumerate(rows, 1):
        # Excel writes the carriage return of a line's end as _x000D_.
        yield (
            Row(path, line, {}),
            [c.replace("_x000D_", "") if isinstance(c, str) else c for c in cells],
        )


def _cells(sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    return iter(sheet.iter_rows(max_col=MAX_SHEET_COLUMNS, values_only=True))


def _json(path: str, setting: str) -> Iterator[Row]:
    """One array of objects, or an object on each line. Either goes by either name."""
    text, top = read_text(path, setting, MAX_TABLE_BYTES), Row(path, 1, {})
    if is_array := text.lstrip().startswith("["):
        entries = top.parsed(text)
    else:
        entries = [line.strip() or "{}" for line in text.split("\n")]
    for line, entry in enumerate(entries, 1):
        place = Row(path, line, {})
        if not isinstance(cells := entry if is_array else place.parsed(entry), dict):
            place.refuse("each line should be one JSON object, or the file one array of them")
        yield replace(place, cells=cells)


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
