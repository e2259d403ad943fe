"""From the tree's objects to a fitted scene: fit, subtract, and look again at what is left."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skytree.core.exposure import Exposure
from skytree.science.calibration import Calibration
from skytree.science.detect.significance import Scale
from skytree.science.extraction import Columns
from skytree.science.fit.arms import find_arms
from skytree.science.fit.crowds import find_crowds
from skytree.science.fit.fluxes import solve_fluxes
from skytree.science.fit.knots import find_knots
from skytree.science.fit.lumps import find_lumps
from skytree.science.fit.models import places_of
from skytree.science.fit.roughness import measure_roughness
from skytree.science.fit.saturation import find_bled, mark_saturated, mask_patched_cores
from skytree.science.fit.scene import Scene, new_fits
from skytree.science.fit.search import (
    find_speckles,
    find_spikes,
    find_streaks,
    host_errors,
    search,
    search_scales,
)
from skytree.science.fit.seeds import seed
from skytree.science.fit.selection import find_halos, find_redundant, split
from skytree.science.objects.attributes import describe_branches
from skytree.science.objects.forest import NONE, Forest

# How many scales each later pass uses. The count is fixed, so that a source's neighbours do not
# depend on the window.
PASSES, CROWDED_PASSES = (5, 2), (5, 5, 1, 1)
# The most sweeps: for new sources, after a change of some, and at the end.
FIRST_SWEEPS, MENDING_SWEEPS, LAST_SWEEPS = 4, 2, 4
FIT_SLACK = 0.3  # a fitted model may see a source this many sigmas worse than the filter did
POINT_SLACK = 0.7  # a host's errors are seldom points
SURE_CONTRAST = 6.0  # sigmas; the fit does not overrule the tree on so clear a peak
ON_HOST = 2.0  # sigmas of a host's error that make a source its guest


class Refinement:
    """A scene, and the table of all the sources that have been tried in it.

    attributes: those of their branches, by `scene.rows`. The forest's sources come first.
    wholes: for each of the forest's sources, the row of the object that now has its light.
    """

    def __init__(
        self, exposure: Exposure, forest: Forest, wholes: np.ndarray, calibration: Calibration
    ) -> None:
        self.scene = scene = Scene(exposure, calibration.psf)
        self.calibration, self.wholes = calibration, wholes.copy()
        self.attributes: Columns = {}
        finest, self._image_tree = forest.trees[:2]
        peaks = forest.branches.places[forest.branches.scale == 0]
        level = finest.pyramid.background(finest.scale).level
        self._crowds = find_crowds(peaks, level, scene.psf, scene.backend)

        # In a crowd the tree takes most stars for parts of the glow.
        self._add(forest, (wholes == np.arange(len(forest))) | self._is_crowded(forest))
        self._merge(*find_spikes(scene, self._image_tree, places_of(scene.models)))
        scene.rest_on(scene.residual().background(finest.scale))
        scene.settle(FIRST_SWEEPS)
        self._merge(*find_bled(scene))
        mark_saturated(scene)
        self._refit_saturated()
        # Those that are real will be found again, once their stars are subtracted.
        self._merge(*find_speckles(scene))
        scene.settle(FIRST_SWEEPS)
        self._roughness = measure_roughness(scene)
        scales = forest.branches.scale[forest.coarsest[scene.rows]]
        self._merge(*find_lumps(scene, self._roughness, self._holders(forest), scales))
        self._merge(*mask_patched_cores(scene, self._roughness))
        self._refit_saturated()
        self._sift(calibration.scales, 0)

    def look_again(self) -> None:
        """Add the sources that the models had hidden, and settle the fluxes of them all."""
        scene, scales = self.scene, tuple[Scale, ...]()
        for count in CROWDED_PASSES if scene.psf.mostly_stars else PASSES:
            residual, known = scene.residual(), self._count
            scales = scales or search_scales(scene, residual, self.calibration)
            scene.rest_on(residual.background(scales[0]))
            forest = search(residual, scales[:count])
            is_crowded = self._is_crowded(forest)
            errors = host_errors(scene, forest, self._roughness, self._image_tree, is_crowded)
            self._add(forest, forest.snr > errors, errors)
            scene.settle(FIRST_SWEEPS)
            self._sift(scales, known)
        scene.rest_on(scene.residual().background(scales[0]))
        self._prune(scales, self._count)
        self._merge(*find_arms(scene, self._roughness, self._is_later))
        self._merge(*find_knots(scene, self.attributes, self.wholes))
        scene.settle(LAST_SWEEPS)
        solve_fluxes(scene, np.bincount(scene.overlaps.source, minlength=len(scene)) > 0)

    @property
    def _count(self) -> int:
        return len(self.attributes.get("key", ()))

    @property
    def _is_later(self) -> np.ndarray:
        """Whether each source of the scene was found after the tree's objects."""
        return self.scene.rows >= len(self.wholes)

    def _refit_saturated(self) -> None:
        """Alone, or their neighbours would move onto the light that they have yet to take."""
        for _ in range(MENDING_SWEEPS):
            self.scene.refit(self.scene.fits["least_radius"] > 0)

    def _is_crowded(self, forest: Forest) -> np.ndarray:
        return self._crowds.at(*forest.branches.places[forest.central].T) > 0

    def _holders(self, forest: Forest) -> np.ndarray:
        """For each of the tree's objects, the index of the brightest one that it lies on."""
        places = np.full(len(forest) + 1, NONE)
        places[self.scene.rows] = np.arange(len(self.scene))
        return places[np.append(self.wholes, NONE)[forest.brightest_holders[self.scene.rows]]]

    def _add(self, forest: Forest, wanted: np.ndarray, errors: np.ndarray | float = 0) -> None:
        scene, is_crowded = self.scene, self._is_crowded(forest)
        (chosen,) = np.nonzero(wanted & ~(is_crowded & (forest.branches.scale[forest.finest] > 0)))
        models, fits = seed(forest, scene, is_crowded, errors > ON_HOST)
        fits["host_error"] = errors
        scene.add(models[chosen], fits[chosen], self._count + chosen)
        self._append(describe_branches(forest, scene.exposure, self.calibration))

    def _sift(self, scales: Sequence[Scale], first_new: int) -> None:
        """Of the sources from this row on, part the pairs and drop those that are not needed."""
        scene = self.scene
        parted, fainter = split(
            scene, self._roughness, (scene.rows >= first_new) & (scene.fits["lumps"] == 0)
        )
        fits = new_fits(fainter, most_log_size=scene.fits["most_log_size"][parted])
        scene.add(fainter, fits, self._count + np.arange(len(parted)))
        self._append({name: values[scene.rows[parted]] for name, values in self.attributes.items()})
        scene.settle(MENDING_SWEEPS)
        self._prune(scales, first_new)
        scene.settle(MENDING_SWEEPS)

    def _prune(self, scales: Sequence[Scale], first_new: int) -> None:
        self._merge(*find_bled(self.scene))
        self._merge(*find_streaks(self.scene, self._image_tree))
        contrast = self.attributes["contrast"][self.scene.rows]
        self._merge(*find_halos(self.scene, self._is_later, contrast))
        fits, rows = self.scene.fits, self.scene.rows
        areas, noises = np.array([(scale.area, scale.noise) for scale in scales]).T
        noise = np.interp(2 * np.pi * fits["core"] ** 2, areas, noises)
        is_later = self._is_later
        is_sure = ~is_later & (self.attributes["contrast"][rows] > SURE_CONTRAST)
        by_noise, by_host = (scales[0].threshold - FIT_SLACK) * noise, fits["host_error"]
        # A point is too small to have been judged on anything but the sum of the two.
        as_point = np.hypot(by_noise, POINT_SLACK * by_host)
        least = np.where(self.scene.models["extended"], np.maximum(by_noise, by_host), as_point)
        least[is_sure | (fits["lumps"] > 0)] = -np.inf
        is_lost = ~(fits["snr"] > least)
        self._merge(*find_redundant(self.scene, least, rows >= first_new, is_later), is_lost)

    def _merge(
        self, guests: np.ndarray, hosts: np.ndarray, lost: np.ndarray | bool = False
    ) -> None:
        """Drop some sources as parts of others, and drop the lost."""
        rows, heirs = self.scene.rows, np.arange(self._count)
        heirs[rows[guests]] = rows[hosts]
        for _ in range(len(guests).bit_length()):  # a host may be a guest too
            heirs = heirs[heirs]
        self.wholes = heirs[self.wholes]
        self.scene.drop((heirs[rows] != rows) | lost)

    def _append(self, more: Columns) -> None:
        for name, values in more.items():
            self.attributes[name] = np.append(self.attributes.get(name, values[:0]), values)
