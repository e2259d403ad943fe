"""FITS headers, read leniently: one sloppy card costs nothing until its value is needed."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from skytree.config.text import quoted

Cards = dict[str, float | int | str]

CARD_LENGTH = 80
ABSENT = "not in the header"
KEYWORD = re.compile(r"(?:HIERARCH +([^=]+?)|(?!COMMENT|HISTORY)([\w-]{1,8})) *=", re.IGNORECASE)
STRING = re.compile(r"'((?:[^']|'')*)")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([ED][+-]?\d+)?", re.IGNORECASE)
UNPRINTABLE = re.compile(r"[^ -~]")


class UnreadableCard(ValueError):
    """A card whose value is needed and is no number."""


@dataclass(frozen=True)
class Header:
    """Cards in order, and each keyword's value field. Of repeated keywords the first counts."""

    cards: tuple[str, ...]
    fields: dict[str, str]

    @classmethod
    def from_cards(cls, cards: Iterable[str]) -> Header:
        cards = tuple(cards)
        fields: dict[str, str] = {}
        for card in cards:
            if match := KEYWORD.match(card):
                fields.setdefault((match[1] or match[2]).upper(), card[match.end() :])
        return cls(cards, fields)

    def __contains__(self, keyword: str) -> bool:
        return bool(self.text(keyword))

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def over(self, parent: Header) -> Header:
        """This header, with the parent's keywords where it has none of its own."""
        return Header(self.cards + parent.cards, parent.fields | self.fields)

    def text(self, keyword: str) -> str:
        """The value as text, without quotes or comment; empty if it is absent or undefined."""
        if not (field := self.fields.get(keyword, "").strip()):
            return ""
        string = STRING.match(field)
        value = string[1].replace("''", "'") if string else field.partition("/")[0]
        return UNPRINTABLE.sub(" ", value).strip()

    def number(self, keyword: str, default: float | None = None) -> float:
        """The value of a card that must be right, even if it is quoted or has a D exponent."""
        text = self.text(keyword)
        if not text and default is not None:
            return default
        if (value := self.optional_number(keyword)) is None:
            found = f"is {quoted(text)}, not a number" if text else "is missing"
            raise UnreadableCard(f"the header's {keyword} {found}")
        return value

    def integer(self, keyword: str, default: int | None = None) -> int:
        if re.fullmatch(r"[+-]?\d+", text := self.text(keyword)):
            return int(text)  # exact beyond 2**53
        if not (value := float(self.number(keyword, default))).is_integer():
            raise UnreadableCard(f"the header's {keyword} is {value}, not a whole number")
        return int(value)

    def optional_number(self, keyword: str) -> float | None:
        """The value of a card that we can do without: None unless it is a finite number."""
        if not NUMBER.fullmatch(text := self.text(keyword)):
            return None
        value = float(text.upper().replace("D", "E"))
        return value if math.isfinite(value) else None

    def positive(self, keyword: str) -> float | None:
        """The value of a card that means nothing unless it is a number above zero."""
        value = self.optional_number(keyword)
        return value if value is not None and 1e-40 <= value <= 1e40 else None

    def comment(self, keyword: str) -> str:
        field = self.fields.get(keyword, "").strip()
        string = STRING.match(field)
        return field[string.end() if string else 0 :].partition("/")[2].strip()

    def quote(self, keyword: str) -> str:
        """The card as a message shows it."""
        number = self.optional_number(keyword)
        return f"{keyword} = {quoted(self.text(keyword)) if number is None else f'{number:.10g}'}"

    def why_none(self, keywords: Iterable[str]) -> str:
        """Why none of these cards gave a value."""
        return next((f"{self.quote(key)} is not usable" for key in keywords if key in self), ABSENT)

    def without(self, keywords: Container[str]) -> Header:
        return Header((), {k: field for k, field in self.fields.items() if k not in keywords})

    def is_true(self, keyword: str) -> bool:
        return self.text(keyword).upper() in ("T", "TRUE")

    def raw(self, pattern: str) -> list[str]:
        """The distinct cards that begin with this pattern, as they stand."""
        cards = dict.fromkeys(card for card in self.cards if re.match(pattern, card))
        return [UNPRINTABLE.sub(" ", card)[:CARD_LENGTH].ljust(CARD_LENGTH) for card in cards]
