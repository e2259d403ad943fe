"""The max-tree around one source: its branches, why each was kept or dropped, and their picture."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

import maxtree_gpu
from skytree.catalog.columns import Rows
from skytree.catalog.outlines import COLOURS, NOT_PRIMARY, kinds
from skytree.core.pixels import Window
from skytree.science.detect.trees import Cuts
from skytree.view import drawing
from skytree.view.charts import ALERT, INK

Point = tuple[float, float]

TOO_LOW = "dropped: below the threshold"
TOO_SHALLOW = "dropped: too near its saddle"
NO_ROW = "dropped: no row lies here"
OUTSIDE = "peaks outside the picture"
LATER = "found in another tree"
VERDICT_COLOURS = {
    **{f"kept: {kind}": colour for kind, colour in COLOURS.items() if kind != NOT_PRIMARY},
    f"kept, but {NOT_PRIMARY}": COLOURS[NOT_PRIMARY],
    TOO_LOW: "#9aa5b1",
    TOO_SHALLOW: ALERT,
    NO_ROW: "#7a5cc8",
    OUTSIDE: "#d9d2c0",
}
LOW_BRANCHES = 4  # of those below the threshold; more would only crowd the picture
RIM = 0.1  # of the picture; a number there goes on the inner side of its peak
GAP = 3.0  # between branches, in pixels of diameter


@dataclass(frozen=True)
class Branch:
    """`levels` and `areas` are of its nodes from the peak down. `joins` indexes another branch."""

    x: int
    y: int
    levels: np.ndarray
    areas: np.ndarray
    saddle: float
    joins: int | None
    verdict: str
    row: int | None


def trace(
    significance: np.ndarray, window: Window, rows: Rows, cuts: Cuts, fwhm: float
) -> list[Branch]:
    """The window's branches, highest first, each with the nearest of `rows` that it gave."""
    tree = maxtree_gpu.max_tree(significance, connectivity=8, floor=cuts.floor, device="cpu")
    found, nodes = tree.branches(), tree.nodes
    free = np.ones(len(rows["x"]), bool)
    owner: dict[int, int] = {}
    branches: list[Branch] = []
    highest = np.argsort(-found.peak, stable=True)
    for i in highest[: (found.peak >= cuts.peak).sum() + LOW_BRANCHES]:
        path = [int(tree.node_of_pixel.flat[found.peak_pixel[i]])]
        while path[-1] != found.node[i]:
            path.append(int(nodes.parent[path[-1]]))
        owner |= dict.fromkeys(path, len(branches))
        y, x = np.add(divmod(found.peak_pixel[i], window.shape[1]), (window.y0, window.x0))
        gaps = np.where(free, np.hypot(rows["x"] - x, rows["y"] - y), np.inf)
        row = None
        if found.peak[i] < cuts.peak:
            verdict = TOO_LOW
        elif found.contrast[i] < cuts.contrast and found.saddle[i] > np.float32(cuts.floor):
            verdict = TOO_SHALLOW
        elif gaps.min(initial=np.inf) > fwhm:
            on_rim = x in (window.x0, window.x1 - 1) or y in (window.y0, window.y1 - 1)
            verdict = OUTSIDE if on_rim else NO_ROW
        else:
            row = int(gaps.argmin())
            free[row], kind = False, kinds(rows)[row]
            verdict = f"kept, but {kind}" if kind == NOT_PRIMARY else f"kept: {kind}"
        joins = owner.get(int(nodes.parent[path[-1]]))
        shape = nodes.level[path], nodes.area[path]
        branches.append(Branch(x, y, *shape, found.saddle[i], joins, verdict, row))
    return branches


def mark_peaks(ax: Axes, branches: list[Branch], rows: Rows, window: Window) -> list[Artist]:
    """Number the peaks on their image, cross the rows that had none, and return a legend."""
    halo = [patheffects.withStroke(linewidth=1.8, foreground="black")]
    for number, branch in enumerate(branches, start=1):
        colour, place = VERDICT_COLOURS[branch.verdict], (branch.x, branch.y)
        ax.plot(*place, "o", color=colour, markersize=5, markeredgecolor="black", mew=0.6)
        right, top = window.x1 - branch.x, window.y1 - branch.y
        offset = (
            -17 if right < RIM * window.shape[1] else 5,
            -13 if top < RIM * window.shape[0] else 4,
        )
        _label(ax, str(number), place, offset, color="white", fontsize=11, path_effects=halo)
    verdicts = {branch.verdict for branch in branches}
    legend: list[Artist] = [
        Patch(color=colour, label=text)
        for text, colour in VERDICT_COLOURS.items()
        if text in verdicts
    ]
    later = window.holds(rows["x"], rows["y"])
    later[[branch.row for branch in branches if branch.row is not None]] = False
    if later.any():
        legend += ax.plot(rows["x"][later], rows["y"][later], "x", color="#e0c020", label=LATER)
    return legend


def draw_tree(ax: Axes, branches: list[Branch], cuts: Cuts) -> None:
    """Each branch from its peak down to its saddle, as wide as a disc of its nodes' area."""
    places, threshold = _places(branches), cuts.peak
    for number, (branch, place) in enumerate(zip(branches, places, strict=True), start=1):
        colour = VERDICT_COLOURS[branch.verdict]
        # A node keeps its pixels from its own level down to its parent's.
        levels = np.append(branch.levels, branch.saddle)
        radii = np.sqrt(np.append(branch.areas, branch.areas[-1]) / np.pi)
        ax.fill_betweenx(levels, place - radii, place + radii, step="post", color=colour, lw=0.8)
        _label(ax, str(number), (place, levels[0]), (0, 3), ha="center")
        if branch.joins is not None:
            ends = place, places[branch.joins]
            ax.plot(ends, [branch.saddle] * 2, color=colour, linewidth=1.5, zorder=0.9)
    ax.axhline(threshold, color=INK, linestyle="--", linewidth=0.8)
    _label(ax, "threshold", (1, threshold), (3, -3), xycoords=("axes fraction", "data"), color=INK)
    ax.set_ylim(cuts.floor, 1.6 * max([threshold, *(branch.levels[0] for branch in branches)]))
    ax.set(xticks=[], xlabel="width: the diameter of the island at each level", ylabel="level (σ)")
    drawing.log_scale(ax)
    drawing.tidy(ax)


def _label(ax: Axes, text: str, place: Point, offset: Point, **style: Any) -> None:
    ax.annotate(text, place, xytext=offset, textcoords="offset points", **style)


def _places(branches: list[Branch]) -> list[float]:
    """Side by side, each next to the branch that it joins, so that no two links cross."""

    def line_up(index: int) -> list[int]:
        joined = [i for i, branch in enumerate(branches) if branch.joins == index]
        line = [index]
        for turn, child in enumerate(sorted(joined, key=lambda i: -branches[i].saddle)):
            line = line_up(child) + line if turn % 2 else line + line_up(child)
        return line

    islands = (i for i, branch in enumerate(branches) if branch.joins is None)
    places, edge = [0.0] * len(branches), 0.0
    for index in itertools.chain.from_iterable(map(line_up, islands)):
        radius = np.sqrt(branches[index].areas[-1] / np.pi)
        places[index], edge = edge + radius, edge + 2 * radius + GAP
    return places
