"""Bokeh's side of the explorer: three plots, whose named sources the page's script fills."""

from __future__ import annotations

from typing import Any

import numpy as np
from bokeh import models
from bokeh.plotting import figure
from matplotlib.colors import to_hex

from skytree.view.charts import ALERT, INK
from skytree.view.drawing import GREYS, segment_colours
from skytree.view.explorer.content import GREY_LEVELS, HUES

SELECTED, PICKED = "#ffe633", ALERT


def lay_out(extent: list[float]) -> dict[str, Any]:
    """`extent` is the image's left, right, bottom and top."""
    return {"sky": _sky(extent), "plot": _plot(), "tree": _tree()}


def _sky(extent: list[float]) -> Any:
    sky = _figure(
        "sky",
        [models.PanTool(), models.BoxSelectTool(renderers=[])],
        x_range=extent[:2],
        y_range=extent[2:],
    )
    sky.background_fill_color, sky.grid.visible = "#15191d", False
    greys = [to_hex(GREYS(level)) for level in [np.nan, *np.linspace(0, 1, GREY_LEVELS)]]
    hues = [to_hex(rgba / 255, keep_alpha=True) for rgba in segment_colours(np.arange(HUES + 1))]
    for name, palette in ("pixels", greys), ("segments", hues):
        colours = models.LinearColorMapper(
            palette=palette, low=-0.5, high=len(palette) - 0.5, name=f"{name} colours"
        )
        place = {key: key for key in ("image", "x", "y", "dw", "dh")}
        sky.image(**place, color_mapper=colours, source=_source(name, *place))
    shape = {key: key for key in ("x", "y", "width", "height", "angle")}
    outlines = _source("outlines", *shape, "colour")
    sky.ellipse(**shape, line_color="colour", line_width=1.2, fill_color=None, source=outlines)
    _add_marks(sky, "sky", marker="square", size=13, fill_color=None, line_width=1.5)
    label = {"text_color": "white", "text_font_size": "12px", "y_offset": -2}
    sky.text("x", "y", "text", **label, source=_source("names", "x", "y", "text"))
    return sky


def _plot() -> Any:
    # The script selects among all the rows, and not only among those that are drawn.
    tools = [
        models.BoxSelectTool(renderers=[]),
        models.LassoSelectTool(renderers=[]),
        models.PanTool(),
    ]
    plot = _figure("plot", tools, x_range=(0, 1), y_range=(0, 1))
    dots = _source("dots", "x", "y", "colour")
    plot.scatter("x", "y", size=4, fill_color="colour", line_color=None, alpha=0.8, source=dots)
    _add_marks(plot, "plot", size=6, fill_color=SELECTED, line_color=INK, line_width=0.7)
    return plot


def _tree() -> Any:
    tree = figure(
        name="tree",
        tools=[],
        toolbar_location=None,
        y_axis_type="log",
        x_range=models.Range1d(start=0, end=1),
        y_range=models.Range1d(start=1, end=10),
    )
    tree.sizing_mode, tree.xaxis.visible, tree.xgrid.visible = "stretch_both", False, False
    tree.yaxis.axis_label, tree.yaxis.formatter = "level (σ)", models.BasicTickFormatter()
    tree.multi_line("xs", "ys", line_color=INK, source=_source("saddles", "xs", "ys"))
    branches = _source("branches", "xs", "ys", "colour")
    tree.patches("xs", "ys", fill_color="colour", line_color=INK, source=branches)
    return tree


def _figure(name: str, drags: list[Any], **ranges: Any) -> Any:
    zoom = models.WheelZoomTool(zoom_on_axis=name == "plot")
    made = figure(name=name, tools=["reset", *drags, zoom], toolbar_location="right", **ranges)
    made.sizing_mode, made.toolbar.active_scroll, made.toolbar.logo = "stretch_both", zoom, None
    made.toolbar.active_drag = drags[0]
    made.axis.axis_label_text_font_style = "normal"
    return made


def _add_marks(on: Any, name: str, **style: Any) -> None:
    """For the selected rows, and for the one that was clicked."""
    style = {"line_color": SELECTED} | style
    on.scatter("x", "y", **style, source=_source(f"{name} selected", "x", "y"))
    ring = {"size": 24, "fill_color": None, "line_color": PICKED, "line_width": 2.5}
    on.scatter("x", "y", **ring, source=_source(f"{name} picked", "x", "y"))


def _source(name: str, *columns: str) -> Any:
    return models.ColumnDataSource({column: [] for column in columns}, name=name)
