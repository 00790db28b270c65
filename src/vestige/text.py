"""Reading a file that a user wrote."""

import unicodedata
from pathlib import Path

import regex

from vestige.errors import VestigeError
from vestige.shipped import locate

# A letter of a script that puts no spaces between its words.
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


def found(path: str | Path, setting: str, limit: int) -> Path:
    file = locate(path)
    if not file.is_file():
        raise VestigeError(f"{setting}: there is no file {path}. Paths start from {Path.cwd()}.")
    if file.stat().st_size > limit:
        raise VestigeError(f"{setting}: {path} is larger than the limit of {limit:,} bytes.")
    return file


def read_text(path: str | Path, setting: str, limit: int) -> str:
    try:
        text = found(path, setting, limit).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise VestigeError(f"{setting}: {path} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise VestigeError(f"{setting}: {path} holds NUL bytes. Save it as UTF-8 text.")
    return unicodedata.normalize("NFC", text)


def read_prose(path: str | Path, setting: str, limit: int) -> str:
    """Pasted from a page, it may have spaces that only look like spaces."""
    return read_text(path, setting, limit).replace("\N{NO-BREAK SPACE}", " ")
