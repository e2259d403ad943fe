"""Small text files, as any editor or spreadsheet saves them."""

from __future__ import annotations

import codecs
import difflib
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from skytree.core.errors import SkytreeError

LONGEST_QUOTE = 60
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_bytes: int) -> str:
    """The file's text, with Unix line ends and no byte-order mark."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise SkytreeError(f"{path}: {os_cause(error)}") from None
    if len(content) > max_bytes:
        raise SkytreeError(f"{path}: larger than the limit of {max_bytes >> 20} MiB")
    marked = (name for mark, name in BYTE_ORDER_MARKS if content.startswith(mark))
    try:
        text = content.decode(next(marked, "utf-8-sig"))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise SkytreeError(f"{path}: not a text file (save it as UTF-8)")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def system_name(text: str) -> str:
    """A file's name that the system takes even in an ASCII locale, where names are still UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="backslashreplace"))
    return text


def os_cause(error: OSError) -> str:
    """The system's reason, to follow a file's name."""
    return (error.strerror or str(error)).lower()


def quoted(value: object) -> str:
    """A user's value, short and on one line, for a message."""
    text = str(value)
    return repr(text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "…")


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    """The choice that `word` most likely misspells."""
    word = unicodedata.normalize("NFKC", word[:LONGEST_QUOTE]).lower()
    return next(iter(difflib.get_close_matches(word, sorted(choices), 1, likeness)), None)
