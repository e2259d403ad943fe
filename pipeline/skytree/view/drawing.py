"""Matplotlib's side of the plots: a chart, a window of pixels, or outlines, on given axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.lines import Line2D

from skytree.catalog.columns import Rows
from skytree.catalog.flags import Flag
from skytree.catalog.outlines import COLOURS, ellipses, kinds
from skytree.core.pixels import Window
from skytree.view.charts import Chart
from skytree.view.stretch import Levels, signed, stretched

CHART_INCHES, IMAGE_INCHES = (5.6, 4.0), (6.0, 6.0)
# Of a star whose own size and shape say something of the PSF.
PSF_SNR, PSF_BLENDEDNESS = 50, 0.002
GREYS = colormaps["gray"].with_extremes(bad="#3b1f1f")


def axes_or_new(ax: Axes | None, inches: tuple[float, float] = CHART_INCHES) -> Axes:
    if ax:
        return ax
    from matplotlib import pyplot as plt  # here, so that the report chooses no back end

    return plt.subplots(figsize=inches, layout="constrained")[1]


def draw_chart(chart: Chart, ax: Axes | None, *, titled: bool = True) -> Axes:
    """Without a title, the legend takes its place."""
    ax = axes_or_new(ax)
    for series in chart.series:
        some = series.shown(chart.log_y)
        (marks,) = ax.plot(
            series.x[some], series.y[some], c=series.colour, label=series.label, lw=2
        )
        if series.style != "line":
            size = series.dot_size(chart.points)
            marks.set(marker="o", linestyle="", markersize=size, mew=0, rasterized=True)
    ax.set(title=chart.title * titled, xlabel=chart.x_label, ylabel=chart.y_label)
    ax.ticklabel_format(useOffset=False)
    if chart.log_y and chart.points:
        log_scale(ax)
    if chart.flip_x:
        ax.xaxis.set_inverted(True)
    if chart.x_period:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5))
        ax.xaxis.set_major_formatter(lambda x, _: f"{chart.wrapped(np.asarray(x)):.7g}")
    if chart.names:
        ax.set_xlim(0.5, len(chart.names) + 0.5)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    if chart.names_fit:
        ax.set_xticks(range(1, len(chart.names) + 1), chart.names, parse_math=False)
    if any(series.label for series in chart.series):
        # Matplotlib's search for the best place takes minutes among millions of points.
        place: Any = {"loc": "best" if chart.points < 50_000 else "upper left"}
        if not titled:
            place = {"loc": "lower center", "bbox_to_anchor": (0.5, 0.97), "ncols": 3}
        for entry in ax.legend(**place, frameon=False, handletextpad=0.4).get_lines():
            entry.set_markersize(6)
    tidy(ax)
    return ax


def log_scale(ax: Axes) -> None:
    """Along y, with plain numbers for ticks."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if high / low < 200:
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(ticker.NullFormatter())


def tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e9edf0")
    ax.set_axisbelow(True)


def extent(window: Window) -> tuple[float, float, float, float]:
    """Where a window's edges are, in the catalog's x and y."""
    return window.x0 - 0.5, window.x1 - 0.5, window.y0 - 0.5, window.y1 - 0.5


def draw_pixels(
    ax: Axes,
    pixels: np.ndarray,
    window: Window,
    levels: Levels | None = None,
    *,
    is_residual: bool = False,
) -> None:
    grey = (signed if is_residual else stretched)(pixels, levels)
    ax.imshow(grey, GREYS, vmin=0, vmax=1, origin="lower", extent=extent(window))


def draw_outlines(ax: Axes, rows: Rows) -> list[Line2D]:
    """Draw each row's ellipse, and return the entries of a legend."""
    x, y, major, minor, angle = ellipses(rows).T
    kind_of = kinds(rows)
    outlines = EllipseCollection(
        2 * major,
        2 * minor,
        angle,
        units="xy",
        offsets=np.column_stack([x, y]),
        offset_transform=ax.transData,
        facecolors="none",
        edgecolors=[COLOURS[kind] for kind in kind_of],
        linewidths=0.9,
    )
    ax.add_collection(outlines, autolim=False)
    return [
        Line2D([], [], marker="o", linestyle="", color=colour, fillstyle="none", label=kind)
        for kind, colour in COLOURS.items()
        if kind in kind_of
    ]


def is_clean_star(rows: Rows) -> np.ndarray:
    clean = (rows["flags"] & ~int(Flag.DUPLICATE) == 0) & (rows["blendedness"] < PSF_BLENDEDNESS)
    return clean & (rows["class"] == "star") & (rows["snr"] > PSF_SNR)


def draw_psf_stars(ax: Axes, rows: Rows, window: Window) -> int:
    """The clean, bright stars, with their size as colour and shape as a whisker; and how many."""
    stars = is_clean_star(rows)
    x, y, r50, a, b, theta = (rows[name][stars] for name in ["x", "y", "r50", "a", "b", "theta"])
    ax.figure.colorbar(ax.scatter(x, y, c=r50, s=45), ax=ax, label="r50 (pixels)", shrink=0.8)
    if stars.any():
        whiskers = (1 - b / a) * np.exp(1j * np.radians(theta))
        bare: Any = {"pivot": "mid", "headwidth": 0, "headlength": 0, "headaxislength": 0}
        lines = ax.quiver(x, y, whiskers.real, whiskers.imag, scale=1, width=0.004, **bare)
        key: Any = {"coordinates": "figure", "labelpos": "W", "labelsep": 0.25}
        ax.quiverkey(lines, 0.92, 0.03, 0.1, "1 − b/a = 0.1", **key)
    left, right, bottom, top = extent(window)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xlabel="x", ylabel="y")
    return int(stars.sum())


def segment_colours(labels: np.ndarray) -> np.ndarray:
    """RGBA that is clear on the sky, with hues that differ between neighbouring labels."""
    golden_ratio = (5**0.5 - 1) / 2
    colours = colormaps["hsv"](labels * golden_ratio % 1, bytes=True)
    colours[..., 3] = 130 * (labels > 0)
    return colours
