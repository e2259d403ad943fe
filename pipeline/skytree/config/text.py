"""Small text files, as any editor or spreadsheet saves them."""

from __future__ import annotations

import difflib
import io
import math
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from skytree.core.errors import SkytreeError

LONGEST_QUOTE = 60
# UTF-16 and UTF-32 need their byte-order mark. Latin-1 takes the few bytes that cp1252 lacks.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def read_text(path: Path, max_bytes: int) -> str:
    """The file's text, with Unix line ends and no byte-order mark."""
    from charset_normalizer import from_bytes

    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise SkytreeError(f"{path}: {os_cause(error)}") from None
    if len(content) > max_bytes:
        raise SkytreeError(f"{path}: larger than the limit of {max_bytes >> 20} MiB")
    # A sample of one byte leaves the first encoding that fits the whole file. Judged by its
    # language, a table's UTF-8 `São, α` would be taken for cp1252.
    matches = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=ENCODINGS,
        preemptive_behaviour=False,
    )
    if "\0" in (text := str(matches.best())):
        raise SkytreeError(f"{path}: not a text file (save it as UTF-8)")
    return io.StringIO(text, newline=None).read().removesuffix("\x1a")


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
