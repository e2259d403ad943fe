"""YAML read as text that remembers its lines.

YAML's own typing makes `NO` false, `0010` eight and `1e-3` a string. Here every scalar stays
text until a key's declaration says what it is.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from skytree.config.text import quoted, read_text
from skytree.core.errors import SkytreeError

MAX_CONFIG_BYTES = 4 << 20
MAX_VALUES = 500_000  # with every alias written out
MAX_DEPTH = 16
NULLS = {"", "~", "null", "Null", "NULL"}
MERGE_KEY = "<<"


@dataclass(frozen=True)
class Node:
    """A value (text, None, or a list or dict of nodes), its place, and where its paths start."""

    value: str | list[Node] | dict[str, Node] | None
    where: str
    folder: Path

    def error(self, message: str) -> SkytreeError:
        return SkytreeError(f"{self.where}: {message}")

    def holding(self, value: str | list[Node] | dict[str, Node] | None) -> Node:
        return Node(value, self.where, self.folder)


def from_file(path: Path) -> Node:
    return from_yaml(read_text(path, MAX_CONFIG_BYTES), str(path), path.absolute().parent)


def from_yaml(text: str, name: str, folder: Path, *, numbered: bool = True) -> Node:
    """Parse one YAML document; `name` is how messages refer to it."""
    try:
        return _Builder(text, name, folder, numbered).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark and numbered else ""
        hint = _hint(text, mark.line) if mark else ""
        raise SkytreeError(f"{name}{line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, UnicodeError):
        raise SkytreeError(f"{name}: not valid YAML: it holds control characters") from None


def from_python(value: Any, where: str = "config", depth: int = 0) -> Node:
    """Nodes for a mapping given in Python, whose paths start at the working folder."""
    if depth > MAX_DEPTH:
        raise SkytreeError(f"{where}: nested more than {MAX_DEPTH} deep")
    if hasattr(value, "tolist") and not hasattr(value, "unit"):
        value = value.tolist()
    node = Node(None, where, Path())
    if isinstance(value, Mapping):
        return node.holding({str(k): from_python(v, where, depth + 1) for k, v in value.items()})
    if isinstance(value, list | tuple | Iterator):
        return node.holding([from_python(item, where, depth + 1) for item in value])
    return node if value is None else node.holding(str(value))


def _hint(text: str, line_number: int) -> str:
    """The cure for the usual slips on this line."""
    line = "".join(text.split("\n")[line_number : line_number + 1])
    if "\N{NO-BREAK SPACE}" in text:
        return " (it holds no-break spaces, as text from a web page does: retype them)"
    if "\t" in line:
        return " (indent with spaces, not tabs)"
    if "\\" in line or any(mark in line for mark in "*[{@"):
        return " (put paths that hold * [ { @ or \\ in single quotes)"
    return ""


class _Builder:
    """Builds nodes from the parser's events, which lets it stop at a limit."""

    def __init__(self, text: str, name: str, folder: Path, numbered: bool) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        self.events: Iterator[Any] = yaml.parse(text, Loader=loader)
        self.name, self.folder, self.numbered = name, folder, numbered
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.count = 0

    def document(self) -> Node:
        documents = [
            node
            for event in self.events
            if isinstance(event, yaml.DocumentStartEvent)
            and (node := self.node(next(self.events), 0)).value is not None
        ]
        if len(documents) > 1:
            raise documents[1].error("a second YAML document; a config is only one")
        return documents[0] if documents else Node(None, self.name, self.folder)

    def place(self, event: Any) -> Node:
        line = f", line {event.start_mark.line + 1}" if self.numbered else ""
        return Node(None, self.name + line, self.folder)

    def node(self, event: Any, depth: int) -> Node:
        node, count_before = self.place(event), self.count
        if depth > MAX_DEPTH:
            raise node.error(f"nested more than {MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                alias = quoted(f"*{event.anchor}")
                raise node.error(f"unknown alias {alias} (put a glob in single quotes)")
            aliased, size = self.anchors[event.anchor]
            self.spend(size, node)
            return aliased
        self.spend(1, node)
        if isinstance(event, yaml.SequenceStartEvent):
            node = node.holding([self.node(item, depth + 1) for item in self.children()])
        elif isinstance(event, yaml.MappingStartEvent):
            node = node.holding(self.mapping(depth + 1))
        elif event.style or event.value not in NULLS:
            node = node.holding(event.value)
        if event.anchor:
            self.anchors[event.anchor] = node, self.count - count_before
        return node

    def spend(self, values: int, node: Node) -> None:
        self.count += values
        if self.count > MAX_VALUES:
            raise node.error(f"more than {MAX_VALUES:,} values, aliases included")

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for event in self.children():
            key, value = self.node(event, depth), self.node(next(self.events), depth)
            if not isinstance(key.value, str):
                raise key.error("a key must be a word")
            if key.value in own:
                first = own[key.value].where.removeprefix(f"{self.name}, ")
                raise key.error(f"key {quoted(key.value)} is repeated (first at {first})")
            if key.value != MERGE_KEY:
                own[key.value] = key.holding(value.value)  # messages cite the key's line
                continue
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise key.error(f"'{MERGE_KEY}' takes a mapping")
                merged = source.value | merged
        return merged | own
