"""The commented config and the reference page, both made from the keys' declarations.

`python -m skytree.config.template docs/config.md` rewrites that page's tables.
"""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import yaml

from skytree.config.load import plain_value
from skytree.config.schema import SECTIONS, Config, ImageSettings

WIDTH = 100
FIRST_HEADING = "### Top level"
PER_TILE_ONLY = ("image", "name")
ALL_SECTIONS = {"": Config, "input": ImageSettings, **SECTIONS}


def commented_config(tiles: Iterable[tuple[str, list[str]]], values: Mapping[str, Any]) -> str:
    """A config with every key and its meaning. Keys that `values` lacks are commented out.

    tiles: each image's path, and remarks to put under it.
    values: by dotted key.
    """
    lines = ["# Paths are relative to this file. Remove the '# ' before a key to set it.", "tiles:"]
    for path, remarks in tiles:
        lines.append(f"  - image: {_spelt(path)}")
        lines += [line for remark in remarks for line in comment(remark, indent=4)]
    for name, section in ALL_SECTIONS.items():
        lines += ["", f"{name}:"] if name else [""]
        for key in _keys(section):
            if not (name == "input" and key.name in PER_TILE_ONLY):
                lines += _key_lines(
                    key, values.get(f"{name}.{key.name}".lstrip(".")), 2 * bool(name)
                )
    return "\n".join(lines) + "\n"


def comment(text: str, indent: int = 0) -> list[str]:
    """Any text as lines of YAML comment."""
    prefix = " " * indent + "## "
    printable = "".join(c if c.isprintable() else " " for c in text)
    return textwrap.wrap(
        printable,
        WIDTH,
        initial_indent=prefix,
        subsequent_indent=prefix + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def reference_tables() -> str:
    """Every key, as the Markdown tables of docs/config.md."""
    lines: list[str] = []
    for name, section in ALL_SECTIONS.items():
        lines += [f"### `{name}`", "", str(section.__doc__)] if name else [FIRST_HEADING]
        lines += ["", "| Key | Meaning | Value | Default |", "|---|---|---|---|"]
        for key in _keys(section):
            default = (
                f"`{_spelt(key.default)}`" if key.default is not None else key.metadata["unset"]
            )
            cells = (f"`{key.name}`", key.metadata["meaning"], key.metadata["kind"].description)
            lines.append(f"| {' | '.join(cells)} | {default} |")
        lines.append("")
    return "\n".join(lines)


def _keys(section: type) -> list[Field[Any]]:
    return [key for key in fields(section) if key.metadata]


def _key_lines(key: Field[Any], value: Any, indent: int) -> Iterator[str]:
    unset = f" Default: {key.metadata['unset']}." if key.metadata["unset"] else ""
    description = key.metadata["kind"].description
    choices = f" {description[0].upper()}{description[1:]}." if "one of" in description else ""
    yield from comment(key.metadata["meaning"] + choices + unset, indent)
    if value is not None:
        yield f"{' ' * indent}{key.name}: {_spelt(value)}"
    else:
        default = "" if key.default is None else _spelt(key.default)
        yield f"{' ' * indent}# {key.name}: {default}".rstrip()


def _spelt(value: Any) -> str:
    """A value on one line of YAML, quoted only where it must be."""
    plain = given = plain_value(value)
    if isinstance(given, str):  # an ASCII locale leaves a name's UTF-8 bytes undecoded
        plain = given.encode(errors="surrogateescape").decode(errors="replace")
    text = yaml.safe_dump(
        [plain], default_flow_style=True, allow_unicode=plain == given, width=10**9
    )
    return text.strip()[1:-1]


if __name__ == "__main__":
    page = Path(sys.argv[1])
    prose = page.read_text(encoding="utf-8").partition(FIRST_HEADING)[0]
    page.write_text(prose + reference_tables(), encoding="utf-8")
