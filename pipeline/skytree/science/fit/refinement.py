"""From the tree's objects to a fitted scene: fit, subtract, and look again at what is left."""

from __future__ import annotations

import numpy as np

from skytree.core.exposure import Exposure
from skytree.science.calibration import Calibration
from skytree.science.detect.significance import Scale
from skytree.science.extraction import Columns
from skytree.science.fit.crowds import find_crowds
from skytree.science.fit.fluxes import solve_fluxes
from skytree.science.fit.models import places_of
from skytree.science.fit.roughness import measure_roughness
from skytree.science.fit.scene import Scene, new_fits
from skytree.science.fit.search import find_spikes, search, search_scales
from skytree.science.fit.seeds import seed
from skytree.science.fit.selection import find_arms, prune, split
from skytree.science.objects.attributes import describe_branches
from skytree.science.objects.forest import NONE, Forest

# How many scales each later pass uses. The count is fixed, so that a source's neighbours do not
# depend on the window.
PASSES, CROWDED_PASSES = (5, 5), (5, 5, 1, 1)
MOST_DEPTH = 4  # doublings of a chain of guests and hosts
SURE = 6.0
KEPT, GUEST = 1.0, 2.0
FIT_SLACK = 0.3  # a fitted model may see a source this many sigmas worse than the filter did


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
        first, self._spike_tree = forest.trees[:2]
        pedestal = first.pyramid.background(first.scale)
        peaks = forest.branches.places[forest.branches.scale == 0]
        self._crowds = find_crowds(peaks, pedestal.level, scene.psf, scene.backend)

        scene.rest_on(pedestal)
        # In a crowd the tree takes most stars for parts of the glow.
        self._add(forest, (wholes == np.arange(len(forest))) | self._is_crowded(forest))
        spikes, stars = find_spikes(scene, self._spike_tree, places_of(scene.models))
        self._merge(spikes, stars)
        scene.rest_on(scene.residual().background(first.scale))  # without the sources' own light
        scene.settle()
        self._roughness = measure_roughness(scene)
        place = np.full(len(forest) + 1, NONE)
        place[scene.rows] = np.arange(len(scene))
        holders = place[np.append(self.wholes, NONE)[forest.brightest_holders[scene.rows]]]
        arms = find_arms(scene, self._roughness, holders)
        self._merge(arms, holders[arms])
        scene.settle()
        self._sift(first.scale, 0)

    def look_again(self) -> None:
        """Add the sources that the models had hidden, and settle the fluxes of them all."""
        scene, residual = self.scene, self.scene.residual()
        scales = search_scales(scene, residual, self.calibration.false_per_megapixel)
        for count in CROWDED_PASSES if scene.psf.mostly_stars else PASSES:
            known = self._count
            scene.rest_on(residual.background(scales[0]))
            forest, errors = search(
                scene, residual, scales[:count], self._roughness, self._spike_tree
            )
            wanted = forest.snr > errors
            wanted[
                find_spikes(scene, self._spike_tree, forest.branches.places[forest.central])[0]
            ] = False
            self._add(forest, wanted, errors)
            scene.settle()
            self._sift(scales[0], known)
            residual = scene.residual()
        scene.rest_on(residual.background(scales[0]))
        scene.settle()
        self._prune(scales[0], self._count)
        solve_fluxes(scene, np.bincount(scene.overlaps.source, minlength=len(scene)) > 0)

    @property
    def _count(self) -> int:
        return len(self.attributes.get("key", ()))

    def _is_crowded(self, forest: Forest) -> np.ndarray:
        return self._crowds.at(*forest.branches.places[forest.central].T) > 0

    def _add(self, forest: Forest, wanted: np.ndarray, errors: np.ndarray | float = 0) -> None:
        scene, is_crowded = self.scene, self._is_crowded(forest)
        (chosen,) = np.nonzero(wanted & ~(is_crowded & (forest.branches.scale[forest.finest] > 0)))
        models, fits = seed(forest, scene, is_crowded, errors > GUEST)
        fits["host_error"] = errors
        scene.add(models[chosen], fits[chosen], self._count + chosen)
        self._append(describe_branches(forest, scene.exposure, self.calibration))

    def _sift(self, scale: Scale, first_new: int) -> None:
        """Of the sources from this row on, part the pairs and drop those that are not needed."""
        scene = self.scene
        parted, fainter = split(scene, self._roughness, scene.rows >= first_new)
        fits = new_fits(fainter, most_log_size=scene.fits["most_log_size"][parted])
        scene.add(fainter, fits, self._count + np.arange(len(parted)))
        self._append({name: values[scene.rows[parted]] for name, values in self.attributes.items()})
        scene.settle()
        self._prune(scale, first_new)

    def _prune(self, scale: Scale, first_new: int) -> None:
        scene, rows = self.scene, self.scene.rows
        growth = self.calibration.noise_growth(2 * np.pi * scene.fits["core"] ** 2)
        least = np.maximum(
            (scale.threshold - FIT_SLACK) * scale.noise * growth, KEPT * scene.fits["host_error"]
        )
        kept, guests, hosts = prune(
            scene,
            least,
            rows >= first_new,
            rows < len(self.wholes),
            (rows < len(self.wholes)) & (self.attributes["contrast"][rows] > SURE),
        )
        self._merge(guests, hosts, ~kept)
        scene.settle()

    def _merge(
        self, guests: np.ndarray, hosts: np.ndarray, lost: np.ndarray | bool = False
    ) -> None:
        """Drop some sources as parts of others, and drop the lost."""
        rows, heirs = self.scene.rows, np.arange(self._count)
        heirs[rows[guests]] = rows[hosts]
        for _ in range(MOST_DEPTH):
            heirs = heirs[heirs]
        self.wholes = heirs[self.wholes]
        self.scene.drop((heirs[rows] != rows) | lost)

    def _append(self, more: Columns) -> None:
        for name, values in more.items():
            self.attributes[name] = np.append(self.attributes.get(name, values[:0]), values)
