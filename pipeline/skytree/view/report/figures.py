"""The report's figures: drawn by Matplotlib, off screen, and held in the page itself."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from html import escape

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from skytree.catalog.columns import Rows
from skytree.core.pixels import Window
from skytree.view import drawing
from skytree.view.charts import Chart

DPI = 120
CHART_INCHES, PICTURE_INCHES = (4.4, 3.2), 4.8
# Fixed, since a layout engine would draw each figure twice.
CHART_AXES, MAP_AXES = (0.21, 0.15, 0.73, 0.75), (0.16, 0.2, 0.76, 0.76)
JPEG_QUALITY = 80
FAINTEST_PSF = 1e-4  # of its peak


def chart(drawn: Chart) -> str:
    def draw(ax: Axes) -> None:
        drawing.draw_chart(drawn, ax, titled=False).minorticks_off()  # each tick is slow to make

    return _figure(drawn.title, draw, f"{drawn.y_label} against {drawn.x_label}", CHART_AXES)


def picture(
    title: str, pixels: np.ndarray, window: Window, levels: tuple[float, float], rows: Rows | None
) -> str:
    """A window of pixels with these rows' outlines; or, with no rows, of a residual."""

    def draw(ax: Axes) -> None:
        drawing.draw_pixels(ax, pixels, window, levels, is_residual=rows is None)
        if rows is not None:
            drawing.draw_outlines(ax, rows)
        ax.set_axis_off()

    height, width = (max(side / max(window.shape), 0.1) * PICTURE_INCHES for side in window.shape)
    return _figure(title, draw, title, (0, 0, 1, 1), (width, height), "jpeg")


def psf_stamp(title: str, stamp: np.ndarray, fwhm: float) -> str:
    def draw(ax: Axes) -> None:
        half, reach = len(stamp) // 2, min(len(stamp) // 2, round(5 * fwhm))
        edges = (-half - 0.5, half + 0.5)
        light = np.log10(np.maximum(stamp / stamp.max(), FAINTEST_PSF))
        shown = ax.imshow(light, "magma", origin="lower", extent=(*edges, *edges))
        ax.figure.colorbar(shown, ax=ax, label="log₁₀ of the peak's share", shrink=0.8)
        ax.set(xlim=(-reach, reach), ylim=(-reach, reach), xlabel="x", ylabel="y")

    return _figure(title, draw, "The PSF's pixels", MAP_AXES)


def psf_stars(title: str, rows: Rows, window: Window) -> str:
    def draw(ax: Axes) -> None:
        drawing.draw_psf_stars(ax, rows, window)

    return _figure(title, draw, "The sizes and shapes of stars over the tile", MAP_AXES)


def sheet(title: str, greys: np.ndarray) -> str:
    """Greys from 0 to 1, with the first row at the top."""

    def draw(ax: Axes) -> None:
        ax.imshow(greys, drawing.GREYS, vmin=0, vmax=1, interpolation="nearest")
        ax.set_axis_off()

    return _figure(title, draw, title, (0, 0, 1, 1))


def _figure(
    title: str,
    draw: Callable[[Axes], None],
    description: str,
    place: tuple[float, float, float, float],
    inches: tuple[float, float] = CHART_INCHES,
    form: str = "png",
) -> str:
    """Sky noise is best stored as JPEG, and a chart as PNG."""
    canvas = FigureCanvasAgg(Figure(inches, DPI))
    draw(canvas.figure.add_axes(place))
    canvas.draw()
    image, file = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), io.BytesIO()
    if form == "png":
        image = image.quantize(method=Image.Quantize.FASTOCTREE)
    image.save(file, form, quality=JPEG_QUALITY, subsampling=0)
    source = f"data:image/{form};base64,{base64.b64encode(file.getvalue()).decode()}"
    caption = f"<figcaption>{escape(title)}</figcaption>"
    return f'<figure>{caption}<img src="{source}" alt="{escape(description)}"></figure>\n'
