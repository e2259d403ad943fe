"""The plot of a light curve."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from skytree.catalog.objects import SPOILT
from skytree.catalog.sources import LIMIT_SIGMAS
from skytree.view import drawing

if TYPE_CHECKING:
    from astropy.timeseries import TimeSeries
    from matplotlib.axes import Axes

INCHES = 7.0, 3.4


def draw_light_curve(curve: TimeSeries, ax: Axes | None) -> Axes:
    """Fluxes by band; a triangle at the limit of each faint one, and a cross on a spoilt one."""
    ax = drawing.axes_or_new(ax, INCHES)
    flux, error, limit, flags = (
        np.asarray(curve[name]) for name in ("flux", "fluxerr", "flux_limit", "flags")
    )
    bands, mjd = np.ma.filled(curve["band"], ""), curve.time.mjd
    start = math.floor(mjd.min()) if len(mjd) else 0
    days, faint = mjd - start, flux < LIMIT_SIGMAS * error
    for band in dict.fromkeys(bands):
        own = bands == band
        points = ax.errorbar(days[own], flux[own], error[own], fmt="o", ms=4, lw=1, label=band)
        colour = points.lines[0].get_color()
        ax.plot(days[own & faint], limit[own & faint], "v", color=colour, fillstyle="none")
    if faint.any():
        ax.plot([], [], "v", color="grey", fillstyle="none", label=f"{LIMIT_SIGMAS}σ limit")
    if (spoilt := flags & SPOILT > 0).any():
        ax.plot(days[spoilt], flux[spoilt], "kx", label="saturated, masked or cut", zorder=3)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    unit = curve["flux"].unit
    ax.set(
        title=f"Object {curve.meta['object_id']}",
        xlabel=f"MJD − {start}",
        ylabel=f"flux ({unit})" if unit else "flux",
    )
    ax.ticklabel_format(useOffset=False)
    drawing.tidy(ax)
    return ax
