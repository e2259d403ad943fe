"""`run.plot` and `found.plot`: plots of one line each."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from matplotlib import pyplot as plt

from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.view import charts, drawing
from skytree.view.images import IMAGE, MODEL, RESIDUAL, Images
from skytree.view.light_curves import draw_light_curve
from skytree.view.results import Columns
from skytree.view.windows import Range, slid_inside, window_of, window_on

if TYPE_CHECKING:
    from astropy.table import Row, Table
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, FigureBase

WIDEST_VIEW = 2048  # pixels, unless more are asked for; a screen shows no more
MOST_CUTOUTS, CUTOUTS_PER_LINE = 64, 8
CUTOUT_INCHES = 1.2


class Plots:
    """Each plot draws on `ax`, or on a new figure, and returns what it drew on.

    - `rows`: any selection of the catalog; all of it by default.
    - `tile`: a tile's name; the first by default.
    - `x`, `y`: a range of its pixels, the upper end left out; by default the middle 2048.
    """

    def __init__(self, images: Images) -> None:
        self._results, self._images = images.results, images

    def image(
        self,
        tile: str | None = None,
        kind: str = IMAGE,
        *,
        x: Range = None,
        y: Range = None,
        ax: Axes | None = None,
    ) -> Axes:
        """A tile, its `"model"`, or one of its check images."""
        tile, window = self._view(tile, x, y)
        pixels = self._images.read(tile, window, kind)
        ax = drawing.axes_or_new(ax, drawing.IMAGE_INCHES)
        if kind in (IMAGE, "significance"):
            drawing.draw_pixels(ax, pixels, window)
        elif kind in (MODEL, RESIDUAL):
            drawing.draw_pixels(
                ax, pixels, window, self._images.levels(tile, kind), is_residual=kind == RESIDUAL
            )
        else:
            shown = ax.imshow(pixels, origin="lower", extent=drawing.extent(window))
            ax.figure.colorbar(shown, ax=ax, shrink=0.8)
        ax.set(title=tile if kind == IMAGE else f"{tile}: {kind}", xlabel="x", ylabel="y")
        return ax

    def sources(
        self,
        tile: str | None = None,
        rows: Table | None = None,
        *,
        x: Range = None,
        y: Range = None,
        ax: Axes | None = None,
    ) -> Axes:
        """A tile, with an ellipse around each source."""
        tile, window = self._view(tile, x, y)
        ax = self.image(tile, x=x, y=y, ax=ax)
        if legend := drawing.draw_outlines(ax, self._rows_in(tile, window, rows)):
            below: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "frameon": False}
            ax.legend(
                handles=legend,
                ncols=4,
                handletextpad=0,
                columnspacing=0.6,
                borderaxespad=3.5,
                **below,
            )
        return ax

    def segments(
        self, tile: str | None = None, *, x: Range = None, y: Range = None, ax: Axes | None = None
    ) -> Axes:
        """A tile, with each source's pixels in a colour of their own."""
        tile, window = self._view(tile, x, y)
        colours = drawing.segment_colours(self._images.read(tile, window, "segmentation"))
        ax = self.image(tile, x=x, y=y, ax=ax)
        ax.imshow(colours, origin="lower", extent=drawing.extent(window), interpolation="nearest")
        ax.set_title(f"{tile}: segments")
        return ax

    def cutouts(
        self, rows: Table, size: int = 41, kind: str = IMAGE, *, label: str = "mag_total"
    ) -> Figure:
        """A picture of each of the first 64 rows, `size` pixels wide, under its `label` column."""
        if not len(rows):
            raise SkytreeError("the selection has no rows to cut out")
        shown = rows[:MOST_CUTOUTS]
        labels = Columns(shown)[label].tolist()
        pixels = [self._images.cutout(source, size, kind) for source in shown]
        across = min(len(shown), CUTOUTS_PER_LINE)
        down = math.ceil(len(shown) / across)
        inches = CUTOUT_INCHES * across, (CUTOUT_INCHES + 0.22) * down
        figure = plt.figure(figsize=inches, layout="constrained")
        for number, source in enumerate(shown):
            ax = figure.add_subplot(down, across, number + 1)
            levels = self._images.levels(source["tile"], kind)
            drawing.draw_pixels(
                ax, pixels[number], window_on(source, size), levels, is_residual=kind == RESIDUAL
            )
            drawing.draw_outlines(ax, Columns(shown[number : number + 1]))
            value = labels[number]
            text = f"{value:.4g}" if isinstance(value, float) else str(value)
            ax.set_title(text, size="small", pad=3, parse_math=False)
            ax.set_axis_off()
        if len(rows) > len(shown):
            figure.suptitle(f"The first {len(shown)} of {len(rows):,}")
        return figure

    def counts(self, rows: Table | None = None, *, ax: Axes | None = None) -> Axes:
        """Primary sources per magnitude, over the area of the whole survey."""
        everything = Columns(self._results.catalog)
        area = charts.survey_area(everything, Columns(self._results.tiles))
        return drawing.draw_chart(charts.counts(self._rows(rows), area), ax)

    def sizes(self, rows: Table | None = None, *, ax: Axes | None = None) -> Axes:
        """The half-light radius against magnitude, by class."""
        return drawing.draw_chart(charts.sizes(self._rows(rows)), ax)

    def p_star(self, rows: Table | None = None, *, ax: Axes | None = None) -> Axes:
        """The probability of being a star against magnitude."""
        return drawing.draw_chart(charts.p_star(self._rows(rows)), ax)

    def sky(self, rows: Table | None = None, *, ax: Axes | None = None) -> Axes:
        """Where the primary sources are."""
        return drawing.draw_chart(charts.sky(self._rows(rows)), ax)

    def colours(
        self,
        blue: str,
        middle: str,
        red: str,
        rows: Table | None = None,
        *,
        flux: str = "total",
        ax: Axes | None = None,
    ) -> Axes:
        """The colour-colour plot of three bands, from one kind of flux."""
        chart = charts.colour_colour(self._rows(rows), blue, middle, red, flux)
        return drawing.draw_chart(chart, ax)

    def light_curve(self, object_id: int, *, ax: Axes | None = None) -> Axes:
        """An object's flux against time, with its limits where it is faint."""
        if not hasattr(self._results, "light_curve"):
            raise SkytreeError("light curves need a run of several exposures: see `skytree.run`")
        return draw_light_curve(self._results.light_curve(object_id), ax)

    def tiles(self, column: str = "depth_mag", *, ax: Axes | None = None) -> Axes:
        """Any numeric column of `run.tiles`, such as seeing or depth_mag, tile by tile."""
        tiles = Columns(self._results.tiles)
        if tiles[column].dtype.kind == "U":
            raise SkytreeError(f"the tiles' {column} is not a number")
        return drawing.draw_chart(charts.by_tile(tiles, column), ax)

    def psf(self, tile: str | None = None, *, ax: Axes | None = None) -> Axes:
        """A tile's clean, bright stars: their own size as colour, and their shape as a whisker."""
        tile = self._images.name_of(tile)
        window = self._images.whole(tile)
        ax = drawing.axes_or_new(ax, (5.6, 4.6))
        count = drawing.draw_psf_stars(ax, self._rows_in(tile, window), window)
        ax.set_title(f"{tile}: the PSF, from {count:,} stars")
        return ax

    def tree(self, source: Row, size: int = 41, *, figure: FigureBase | None = None) -> FigureBase:
        """The pixels around a source beside their max-tree, with the verdict on each branch.

        A run needs the `significance` check image. This is the finest tree, before any subtraction.
        """
        from skytree import science  # here, since it is slow to load
        from skytree.view import branches

        tile = self._images.name_of(source["tile"])
        shape = self._images.whole(tile).shape
        window = slid_inside(window_on(source, size), shape)
        significance = self._images.read(tile, window, "significance")
        about = self._images.about(tile)
        # A peak inside the window may belong to a row whose centroid is just outside.
        reach = math.ceil(about["fwhm"])
        near = Window(window.y0 - reach, window.y1 + reach, window.x0 - reach, window.x1 + reach)
        rows = self._rows_in(tile, near)
        cuts = science.method_named(self._images.method).cuts(about["threshold"])
        found = branches.trace(significance, window, rows, cuts, about["fwhm"])
        figure = figure or plt.figure(figsize=(10, 4.6), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=(2, 3))
        drawing.draw_pixels(
            left, self._images.read(tile, window), window, self._images.levels(tile)
        )
        left.set(title="The pixels", xlabel="x", ylabel="y", autoscale_on=False)
        legend = branches.mark_peaks(left, found, rows, window)
        branches.draw_tree(right, found, cuts)
        right.set_title("The tree of their significance")
        figure.legend(handles=legend, loc="outside lower center", ncols=3, frameon=False)
        return figure

    def _rows(self, rows: Table | None) -> Columns:
        return Columns(self._results.catalog if rows is None else rows)

    def _rows_in(self, tile: str, window: Window, rows: Table | None = None) -> Columns:
        columns = self._images.rows_of(tile, rows)
        return columns.where(window.holds(columns["x"], columns["y"]))

    def _view(self, tile: str | None, x: Range, y: Range) -> tuple[str, Window]:
        tile = self._images.name_of(tile)
        return tile, window_of(self._images.whole(tile).shape, x, y, WIDEST_VIEW)
