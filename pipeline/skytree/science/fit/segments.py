"""The tree's sources and the later passes' as one table, with a segment for each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from maxtree_gpu.backend import Array
from maxtree_gpu.kernels import Kernels, as_words
from skytree.catalog.flags import Flag
from skytree.core.sources import Sources
from skytree.science.extraction import Columns
from skytree.science.fit.models import new_models, places_of
from skytree.science.fit.overlaps import points_within, strongest
from skytree.science.fit.refinement import Refinement
from skytree.science.fit.scene import Scene, new_fits
from skytree.science.objects.attributes import keys_at
from skytree.science.objects.forest import NONE, Forest
from skytree.science.objects.segments import label_of, paint

KERNELS = Kernels(__file__)
LATER_SCALES = 5, 7  # in a key, those beyond the tree's: for the later sources of one pixel
SAME_PLACE = 0.7  # in core radii


class Families(NamedTuple):
    """In the order of the scene, which now has the parts too, as points without flux."""

    sources: Sources
    attributes: Columns
    labels: Array


def gather_families(refined: Refinement, forest: Forest) -> Families:
    scene, count = refined.scene, len(forest)
    peaks = forest.branches.places[forest.central]
    rows, wholes = _with_parts_promoted(refined, peaks)
    (parts,) = np.nonzero(~np.isin(np.arange(count), rows) & np.isin(wholes, rows))
    points = new_models(scene.psf, scene.exposure.window, *peaks[parts].T)
    scene.add(points, new_fits(points), parts)

    # Later sources come after the tree's, so that their labels are the highest.
    rows, heads = np.append(rows, parts), np.append(rows, wholes[parts])
    order = np.lexsort((rows, rows != heads, heads))
    scene.reorder(order)
    rows, whole = rows[order], np.searchsorted(heads[order], heads[order])
    (later,), (own,) = np.nonzero(rows >= count), np.nonzero(rows < count)
    places = np.full(count, NONE)
    places[rows[own]] = own
    labels = paint(scene.exposure, forest, places)
    _claim(scene, later, labels)

    attributes = {name: values[rows] for name, values in refined.attributes.items()}
    _name_later_sources(scene, later, attributes, refined.calibration.shape)
    x, y = places_of(scene.models).T
    sources = Sources(
        x,
        y,
        whole,
        np.zeros(len(x), int),
        2 * scene.fits["core"],
        np.zeros(len(x)),
        np.ones(len(x), bool),
    )
    for name, values in forest.describe(rows[own]).items():
        getattr(sources, name)[own] = values
    return Families(sources, attributes, labels)


def _with_parts_promoted(refined: Refinement, peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scene's rows and the forest's wholes, once each later source that lies on an unfitted
    source of the tree has taken its row.
    """
    scene, rows = refined.scene, refined.scene.rows
    (later,) = np.nonzero(rows >= len(peaks))
    spare = np.setdiff1d(np.arange(len(peaks)), rows)
    reach = np.minimum(scene.fits["core"][later], refined.attributes["filter_fwhm"][rows[later]])
    pairs = points_within(places_of(scene.models[later]), SAME_PLACE * reach, peaks[spare])
    pairs = pairs.only(strongest(pairs.source, -pairs.distance))
    pairs = pairs.only(strongest(pairs.neighbour, -pairs.distance))
    renamed = np.arange(len(refined.attributes["key"]))
    renamed[rows[later[pairs.source]]] = spare[pairs.neighbour]
    return renamed[rows], renamed[refined.wholes]


def _claim(scene: Scene, chosen: np.ndarray, labels: Array) -> None:
    models, claims = (
        as_words(scene.backend, scene.models[chosen]),
        scene.indices(label_of(chosen, 0)),
    )
    given = models, claims, scene.canvas.table, scene.canvas.pixels, labels
    scene.backend.run(KERNELS.claim, len(chosen), *given)


def _name_later_sources(
    scene: Scene, later: np.ndarray, attributes: Columns, shape: tuple[int, int]
) -> None:
    """Such a source is known by where it was fitted, since its branch was that of a residual."""
    window, models = scene.exposure.window, scene.models[later]
    x, y = (
        np.round(places_of(models)).astype(np.int64).clip(0, np.subtract(window.shape[::-1], 1)).T
    )
    x, y = x + window.x0, y + window.y0
    pixel = y * shape[1] + x
    order = np.lexsort((-models["flux"], pixel))
    brighter = np.argsort(order) - np.searchsorted(pixel[order], pixel)  # sources in the same pixel
    attributes["key"][later] = keys_at(
        x, y, np.minimum(LATER_SCALES[0] + brighter, LATER_SCALES[1]), shape
    )
    attributes["peak_x"][later], attributes["peak_y"][later] = x, y
    attributes["area_ratio"][later] = np.nan
    attributes["flags"][later] |= Flag.UNCOVERED
