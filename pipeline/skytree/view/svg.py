"""Charts and pictures as inline SVG, of a size that does not grow with the data."""

from __future__ import annotations

import base64
import io
import math
from dataclasses import dataclass
from functools import partial
from html import escape

import numpy as np
from PIL import Image

from skytree.catalog.columns import Rows
from skytree.catalog.outlines import COLOURS, ellipses, kinds
from skytree.core.pixels import Window
from skytree.view.charts import Chart, Series
from skytree.view.stretch import stretched

WIDTH, HEIGHT = 440, 310
LEFT, RIGHT, TOP, BOTTOM = 66, 428, 26, 264  # of the axes
MARGIN = 0.05  # of the data's range, on each side
ROUNDING = 1e-9  # a relative range below this is one value
MOST_TICKS = 6
DOT_GRID = 2  # of dots that fall in one cell this wide, one is drawn
JPEG_QUALITY = 70


@dataclass(frozen=True)
class Axis:
    """Values from `low` to `high`, or their logarithms, laid out from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    log: bool

    @classmethod
    def around(cls, values: np.ndarray, start: float, end: float, log: bool = False) -> Axis:
        values = np.log10(values) if log else values
        low, high = float(values.min()), float(values.max())
        spread = high - low if high - low > ROUNDING * abs(high) else abs(high) or 1
        margin = MARGIN * spread
        return cls(low - margin, high + margin, start, end, log)

    def place(self, values: np.ndarray) -> np.ndarray:
        share = ((np.log10(values) if self.log else values) - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self) -> np.ndarray:
        """Round values inside the axis."""
        if not self.log:
            return _round_steps(self.low, self.high)
        powers = np.arange(math.floor(self.low), math.ceil(self.high) + 1)
        values = np.outer(10.0**powers, [1, 2, 5] if self.high - self.low < 2.2 else [1]).ravel()
        values = values[(values >= 10**self.low) & (values <= 10**self.high)]
        if len(values) < 2:
            return _round_steps(10**self.low, 10**self.high)
        return values[:: math.ceil(len(values) / (MOST_TICKS + 1))]


def draw_chart(chart: Chart) -> str:
    """The chart, which must have some points."""
    shown = [(series, series.shown(chart.log_y)) for series in chart.series]
    xs = np.concatenate([series.x[some] for series, some in shown])
    ys = np.concatenate([series.y[some] for series, some in shown])
    ends = (RIGHT, LEFT) if chart.flip_x else (LEFT, RIGHT)
    across = Axis.around(np.array([0.6, len(chart.names) + 0.4]) if chart.names else xs, *ends)
    up = Axis.around(ys, BOTTOM, TOP, chart.log_y)

    parts = []
    x_ticks = np.arange(1, len(chart.names) + 1) if chart.names_fit else across.ticks()
    x_ticks = x_ticks[x_ticks % 1 == 0] if chart.names else x_ticks
    labels = chart.names if chart.names_fit else map(_number, chart.wrapped(x_ticks))
    for x, label in zip(across.place(x_ticks), labels, strict=True):
        parts += [f'<path class="grid" d="M{x:.0f} {TOP}V{BOTTOM}"/>', _text(x, BOTTOM + 17, label)]
    for value, y in zip(up.ticks(), up.place(up.ticks()), strict=True):
        parts.append(f'<path class="grid" d="M{LEFT} {y:.0f}H{RIGHT}"/>')
        parts.append(_text(LEFT - 6, y + 4, _number(value), 'text-anchor="end"'))
    parts.append(f'<path class="frame" d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}"/>')
    parts.append(_text((LEFT + RIGHT) / 2, HEIGHT - 8, chart.x_label))
    parts.append(_text(-(TOP + BOTTOM) / 2, 12, chart.y_label, 'transform="rotate(-90)"'))
    places = [
        np.column_stack([across.place(series.x[some]), up.place(series.y[some])])
        for series, some in shown
    ]
    crowd = len(_apart(np.concatenate(places)))
    parts += map(partial(_marks, crowd=crowd), chart.series, places)
    key = "".join(
        f'<tspan dx="12" fill="{series.colour}">● {escape(series.label)}</tspan>'
        for series in chart.series
        if series.label
    )
    parts.append(f'<text x="{RIGHT}" y="15" text-anchor="end">{key}</text>')
    return _svg(f"0 0 {WIDTH} {HEIGHT}", chart.title, parts)


def draw_sources(pixels: np.ndarray, window: Window, rows: Rows, title: str) -> str:
    """A window of a tile, y upwards, with the outlines of these rows."""
    grey = np.nan_to_num(255 * stretched(pixels)[::-1]).astype(np.uint8)
    Image.fromarray(grey).save(jpeg := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    height, width = window.shape
    address = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    parts = [f'<image width="{width}" height="{height}" href="{address}"/>']
    inside = window.holds(rows["x"], rows["y"])
    shapes, kind_of = ellipses(rows)[inside], kinds(rows)[inside]
    for kind, colour in COLOURS.items():
        parts.append(f'<g fill="none" stroke="{colour}" stroke-width="{width / WIDTH:.2f}">')
        parts += [
            f'<ellipse rx="{a:.1f}" ry="{b:.1f}" transform="translate({x - window.x0 + 0.5:.1f} '
            f'{window.y1 - 0.5 - y:.1f})rotate({-angle:.0f})"/>'
            for x, y, a, b, angle in shapes[kind_of == kind].tolist()
        ]
        parts.append("</g>")
    return _svg(f"0 0 {width} {height}", title, parts)


def _marks(series: Series, points: np.ndarray, crowd: int) -> str:
    if series.style == "line":
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points.tolist())
        return (
            f'<polyline class="marks" stroke="{series.colour}" stroke-width="2" points="{line}"/>'
        )
    # A line of no length with round ends is the shortest way to spell a dot.
    dots = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in _apart(points).tolist())
    size = 1.25 * series.dot_size(crowd)
    return f'<path class="marks" stroke="{series.colour}" stroke-width="{size:.1f}" d="{dots}"/>'


def _apart(points: np.ndarray) -> np.ndarray:
    cells = points // DOT_GRID @ (HEIGHT, 1)
    return points[np.unique(cells, return_index=True)[1]]


def _round_steps(low: float, high: float) -> np.ndarray:
    least = (high - low) / MOST_TICKS
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step


def _number(value: float) -> str:
    return f"{value:.{7 if abs(value) < 1e6 else 3}g}".replace("-", "−")


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def _svg(box: str, title: str, parts: list[str]) -> str:
    opening = f'<svg viewBox="{box}" text-anchor="middle" role="img" aria-label="{escape(title)}">'
    return f"{opening}{''.join(parts)}</svg>"
