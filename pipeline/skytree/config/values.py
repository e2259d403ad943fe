"""The kinds of value that a key can take, each with its parser and its description."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from skytree.config.document import Node, from_python
from skytree.config.text import nearest, quoted, system_name
from skytree.core.errors import SkytreeError

DECIMAL = r"[+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
PIXEL_UNITS = {"", "px", "pix", "pixel", "pixels"}
ARCSEC_UNITS = {'"', "″", "arcsec", "arcsecs", "arcsecond", "arcseconds"}
MAX_LENGTH = 500.0  # no aperture or PSF is wider, in either unit
MAX_PATH_LENGTH = 4096
MASK_WIDTH = 64
NONE = "none"


@dataclass(frozen=True)
class Length:
    """A length on the sky or on the detector."""

    value: float
    unit: Literal["px", "arcsec"] = "px"

    def __str__(self) -> str:
        return f"{self.value:.15g} {self.unit}"


@dataclass(frozen=True)
class Kind:
    """What a key accepts. `parse` raises ValueError, with a hint or none, on anything else."""

    description: str
    parse: Callable[[Node], Any]

    def read(self, node: Node, key: str) -> Any:
        try:
            return self.parse(node)
        except ValueError as error:
            if isinstance(node.value, str):
                given = quoted(node.value)
            else:
                given = "a mapping" if isinstance(node.value, dict) else "this list"
            hint = f" ({error})" if str(error) else ""
            raise node.error(f"`{key}` must be {self.description}, not {given}{hint}") from None

    def argument(self, value: Any, name: str) -> Any:
        """A function's argument, checked as a key's value is."""
        try:
            return self.parse(from_python(value, name))
        except ValueError:
            given = quoted(repr(value))[1:-1]
            raise SkytreeError(f"{name}: must be {self.description}, not {given}") from None


def _text(node: Node) -> str:
    if not isinstance(node.value, str) or not node.value.strip() or "\0" in node.value:
        raise ValueError
    return node.value.strip()


def _decimal(text: str) -> float:
    text = text.replace("\N{MINUS SIGN}", "-")
    if not re.fullmatch(DECIMAL, text):
        raise ValueError("write a point for decimals, and no commas" if "," in text else "")
    return float(text)


def number(low: float, high: float) -> Kind:
    def parse(node: Node) -> float:
        if not low <= (value := _decimal(_text(node))) <= high:
            raise ValueError
        return value

    return Kind(f"a number from {low:g} to {high:g}", parse)


def integer(low: int, high: int) -> Kind:
    def parse(node: Node) -> int:
        if not (value := number(low, high).parse(node)).is_integer():
            raise ValueError
        return int(value)

    return Kind(f"a whole number from {low} to {high}", parse)


def choice(*words: str, **synonyms: str) -> Kind:
    def parse(node: Node) -> str:
        word = re.sub("[- ]", "_", _text(node).lower())
        if (word := synonyms.get(word, word)) not in words:
            close = nearest(word, words)
            raise ValueError(f"did you mean {close}?" if close else "")
        return word

    return Kind(f"one of {', '.join(words)}", parse)


def or_word(kind: Kind, word: str, meaning: Any) -> Kind:
    """Also accept one word, which stands for `meaning`."""

    def parse(node: Node) -> Any:
        said = isinstance(node.value, str) and node.value.strip().lower() == word
        return meaning if said else kind.parse(node)

    return Kind(f"{kind.description}, or `{word}`", parse)


def list_of(kind: Kind, most: int) -> Kind:
    """A list of distinct values; one value alone is a list of one."""

    def parse(node: Node) -> tuple[Any, ...]:
        items = _items(node)
        if len(items) > most:
            raise ValueError(f"at most {most}")
        values = []
        for item in items:
            try:
                values.append(kind.parse(item))
            except ValueError as error:
                shown = quoted(item.value) if isinstance(item.value, str) else "one item"
                raise ValueError(f"{shown} is not; {error}".removesuffix("; ")) from None
        if len(set(values)) < len(values):
            raise ValueError("an item is repeated")
        return tuple(values)

    return Kind(f"a list, each {kind.description}", parse)


def _items(node: Node) -> list[Node]:
    if isinstance(node.value, list):
        return node.value
    if re.search(r"\d,\d", text := _text(node)):
        raise ValueError("write a list in brackets, and a point for decimals")
    return [node.holding(word) for word in text.split(",")]


def _boolean(node: Node) -> bool:
    if (word := _text(node).lower()) not in TRUTH:
        raise ValueError
    return TRUTH[word]


def _path(node: Node) -> Path:
    if len(text := _text(node)) > MAX_PATH_LENGTH or "\n" in text:
        raise ValueError
    if "://" in text:
        raise ValueError("download it first")
    text = system_name(text)
    if "\\" in text and not os.path.lexists(node.folder / text):
        text = text.replace("\\", "/")  # written on Windows
    # Unlike Path's, this expanduser leaves "~nobody" alone rather than raise.
    path = (node.folder / os.path.expanduser(text)).absolute()  # noqa: PTH111
    # One spelling for each file, while links below the last ".." keep their names.
    climbed = next((up for up in (path, *path.parents) if up.name == ".."), None)
    return Path(os.path.realpath(climbed), path.relative_to(climbed)) if climbed else path


def _level_or_path(node: Node) -> float | Path:
    text = _text(node).replace("\N{MINUS SIGN}", "-")
    is_number = re.fullmatch(DECIMAL, re.sub("[, ]", "", text))
    return number(-1e40, 1e40).parse(node) if is_number else _path(node)


def _length(node: Node) -> Length:
    match = re.fullmatch(rf"({DECIMAL})\s*(\D*)", _text(node).lower())
    if not match or match[2] not in PIXEL_UNITS | ARCSEC_UNITS:
        raise ValueError
    if not 0 < (value := float(match[1])) <= MAX_LENGTH:
        raise ValueError(f"above 0 and at most {MAX_LENGTH:g}")
    return Length(value, "px" if match[2] in PIXEL_UNITS else "arcsec")


def _band(node: Node) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_+-]{0,23}", name := _text(node)):
        raise ValueError
    return name


def _bits(node: Node) -> tuple[int | str, ...]:
    """Bit values and plane names; a bare number is a sum of bits."""
    words = (
        [_text(item) for item in node.value]
        if isinstance(node.value, list)
        else re.split(r"\s*[,|+]\s*|\s+", _text(node))
    )
    bits: list[int | str] = []
    for word in words:
        if re.fullmatch(r"[A-Za-z]\w{0,63}", word):
            bits.append(word.upper())
        elif re.fullmatch(r"\d{1,20}|0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}", word):
            bits.append(int(word, 10 if word.isdigit() else 0))
        else:
            raise ValueError
    if any(isinstance(bit, int) and bit >> MASK_WIDTH for bit in bits):
        raise ValueError(f"a mask has at most {MASK_WIDTH} bits")
    return tuple(bits)


def _hdu(node: Node) -> int | str:
    text = ",".join(map(_text, node.value)) if isinstance(node.value, list) else _text(node)
    if re.fullmatch(r"-\d+", text):
        raise ValueError
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else text


TEXT = Kind("text", _text)
BOOLEAN = Kind("true or false", _boolean)
PATH = Kind("a path", _path)
LEVEL_OR_PATH = Kind("a number or a path", _level_or_path)
LENGTH = Kind("a length such as `5` (pixels) or `1.5 arcsec`", _length)
BAND = Kind("a name of up to 24 letters, digits and `_+-`", _band)
BITS = Kind("bit values or names, such as `260`, `[4, 256]` or `[BAD, CR]`", _bits)
HDU = Kind("an HDU's number (0 is the primary) or name, such as `SCI` or `SCI,2`", _hdu)
# Infinity is how "there is none" differs from "read it from the header".
POSITIVE_OR_NONE = or_word(number(1e-40, 1e40), NONE, math.inf)
