"""A tile's sources as DS9 regions."""

from __future__ import annotations

from pathlib import Path

from skytree.catalog.columns import Rows
from skytree.catalog.outlines import COLOURS, ellipses, kinds

PREAMBLE = "# Region file format: DS9 version 4.1\nglobal width=1 edit=0 move=0\nimage\n"


def write_regions(path: Path, rows: Rows) -> None:
    """An ellipse per row, in DS9's 1-based pixels, tagged with its kind and its id."""
    shapes = zip(ellipses(rows).tolist(), kinds(rows).tolist(), rows["id"].tolist(), strict=True)
    with path.open("w") as file:
        file.write(PREAMBLE)
        file.writelines(
            f"ellipse({x + 1:.3f},{y + 1:.3f},{major:.2f},{minor:.2f},{angle:.1f})"
            f" # color={COLOURS[kind]} tag={{{kind}}} tag={{{source}}}\n"
            for (x, y, major, minor, angle), kind, source in shapes
        )
