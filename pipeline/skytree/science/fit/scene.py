"""The models of a frame's sources, kept in step with the residual that they leave."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from skytree.science.detect.significance import LocalBackground
from skytree.science.fit import sweeps
from skytree.science.fit.frame import Frame
from skytree.science.fit.model import (
    E1,
    E2,
    EXTENDED,
    FLUX,
    LOG_INDEX,
    LOG_RADIUS,
    MODEL_SIZE,
    X,
    Y,
    core_radii,
    draw,
    draw_all,
)
from skytree.science.fit.optics import optics_of, point_models
from skytree.science.fit.peaks import PEAK
from skytree.science.fit.samples import LARGE
from skytree.science.fit.saturation import on_a_rim, saturated_cores
from skytree.science.fit.solver import TYPICAL_LOG_INDEX, new_problem
from skytree.science.image.mesh import Mesh
from skytree.science.psf.profile import Psf

SWEEPS = 4  # most sources settle in one; the rest are for blends, which pass light to and fro
LARGE_SWEEPS = 2
MAX_PAIR_RADIUS = 3.0  # of a model that may be two sources, in PSF widths
MIN_PAIR_ELLIPTICITY, MIN_PAIR_SNR = 0.25, 6.0
SURE = 40.0  # a source of this signal-to-noise ratio is not some other source's leftover


class Scene:
    """Sources in the frame's pixels: `peaks` as found in look `look`, and `models` as fitted."""

    def __init__(self, frame: Frame, psf: Psf) -> None:
        self.frame, self.psf, self.canvas = frame, psf, frame.canvas
        self.optics, self.problem = optics_of(psf), new_problem()
        self.peaks = np.zeros(0, PEAK)
        self.look = np.zeros(0, np.int64)
        self.models = np.zeros((0, MODEL_SIZE))
        self.states = np.zeros(0, sweeps.STATE)
        height, width = frame.window.shape
        self._changed_at = np.zeros((height // sweeps.CELL + 1, width // sweeps.CELL + 1), np.int32)
        self._clock = 1

    def __len__(self) -> int:
        return len(self.models)

    @property
    def points(self) -> np.ndarray:
        return self.models[:, [X, Y]]

    @property
    def centres(self) -> np.ndarray:
        return self.centre_of(slice(None))

    def centre_of(self, index: int | slice) -> np.ndarray:
        """The model's centre, unless a lopsided halo has pulled that off a saturated core."""
        point, hole = self.models[index][..., [X, Y]], self.states["hole"][index, None]
        core = np.stack([self.peaks["x"][index], self.peaks["y"][index]], axis=-1)
        strayed = np.linalg.norm(point - core, axis=-1, keepdims=True) > 1 + hole / 5
        return np.where(strayed & (hole > 0), core, point)

    def add(self, peaks: np.ndarray, look: int, pedestal: LocalBackground, crowds: Mesh) -> None:
        """Start a model at each peak, as large as its branch says."""
        peaks = peaks[(peaks["scale"] == 0) | (crowds.at(peaks["x"], peaks["y"]) == 0)]
        peaks, holes = self._one_per_saturated_core(peaks[np.argsort(-peaks["peak"], stable=True)])
        window = self.frame.window
        in_tile = peaks["x"] + window.x0, peaks["y"] + window.y0
        models, fwhm = point_models(self.psf, *in_tile), self.psf.fwhm_at(*in_tile)
        models[:, X], models[:, Y] = peaks["x"], peaks["y"]
        seen = np.where(peaks["scale"] > 0, 2, 1) * peaks["filter_fwhm"] ** 2
        own = np.fmin(4 / np.pi * peaks["half_area"], 4 * seen) - peaks["filter_fwhm"] ** 2
        own = np.where(np.isnan(peaks["half_area"]), seen - peaks["filter_fwhm"] ** 2, own)
        excess = np.maximum(own - fwhm**2, 0.1 * fwhm**2)
        point_only = (holes > 0) | (crowds.at(peaks["x"], peaks["y"]) > 0)
        models[:, EXTENDED] = ((excess > fwhm**2) | (peaks["scale"] > 0)) & ~point_only
        models[:, LOG_RADIUS] = np.log(0.6 * np.sqrt(excess))
        models[:, E1], models[:, E2] = peaks["e1"], peaks["e2"]
        models[:, FLUX] = np.minimum(peaks["contrast"], SURE) * 1.5 * peaks["filter_fwhm"]
        states = np.zeros(len(peaks), sweeps.STATE)
        states["hole"], states["point_only"], states["searching"] = holes, point_only, True
        sweeps.set_sky(states, models, pedestal)
        states["sky"] = states["pedestal"] + states["relief"]
        sweeps.seed(self.canvas, models, states, self.optics, self.problem)

        self.peaks = np.concatenate([self.peaks, peaks])
        self.look = np.concatenate([self.look, np.full(len(peaks), look)])
        self.models = np.concatenate([self.models, models])
        self.states = np.concatenate([self.states, states])
        self._disturb(models)

    def rest_on(self, pedestal: LocalBackground, tolerance: float) -> None:
        """Take a new pedestal, and mark for refitting the sources whose own has moved."""
        states = self.states.copy()
        sweeps.set_sky(states, self.models, pedestal)
        shift = sum(states[name] - self.states[name] for name in ("pedestal", "relief"))
        states["fitted_at"] = 0
        self.states = np.where(abs(shift) >= tolerance, states, self.states)

    def settle(self) -> None:
        """Fit the sources, brightest first, until none is disturbed by its neighbours."""
        order = np.argsort(-self.models[:, FLUX], stable=True)
        for sweep in range(SWEEPS):
            if sweep >= LARGE_SWEEPS:
                order = order[core_radii(self.models)[order] < LARGE / 2]
            self._clock = sweeps.sweep(
                self.canvas,
                self.models,
                self.states,
                order,
                self._changed_at,
                self._clock,
                self.optics,
                self.problem,
            )

    def prune(self, min_snr: float, since_look: int) -> None:
        """Drop the sources that the fit does not need."""
        self._drop(self._strays() | ~(self.states["snr"] >= min_snr))

        redundant, taken = np.zeros(len(self), bool), np.zeros(len(self), bool)
        for guest, host in zip(*self._overlaps(), strict=True):
            if max(self.look[guest], self.look[host]) < since_look or taken[guest] or taken[host]:
                continue
            models = self.models[guest], self.models[host]
            gain = sweeps.worth(self.canvas, *models, self.states[host], self.optics, self.problem)
            if gain < min_snr**2:
                redundant[guest] = taken[guest] = taken[host] = True
        self._drop(redundant)

    def drop_strays(self) -> None:
        """Drop the sources whose fits have left the frame."""
        self._drop(self._strays())

    def unpair(self, margin: float, since_look: int) -> None:
        """Uncover the fainter source of each close pair that has been fitted as one galaxy."""
        models = self.models
        suspects = (
            (models[:, EXTENDED] > 0)
            & (self.look >= since_look)
            & (self.states["snr"] > MIN_PAIR_SNR)
            & (np.hypot(models[:, E1], models[:, E2]) > MIN_PAIR_ELLIPTICITY)
            & (np.exp(models[:, LOG_RADIUS]) < MAX_PAIR_RADIUS * self.psf.fwhm)
        )
        order = np.flatnonzero(suspects)[np.argsort(models[suspects, Y], stable=True)]
        sweeps.unpair(self.canvas, models, self.states, order, margin, self.optics, self.problem)

    def give_back(self, parent: np.ndarray) -> None:
        """Undraw the sources that have a parent, and fit parents and saturated stars anew."""
        models, states, radii = self.models, self.states, core_radii(self.models)
        draw_all(models[parent >= 0], self.optics, 1.0, self.canvas.residual)
        states["searching"] = False
        saturated = np.flatnonzero((states["hole"] > 0) & (parent < 0))
        parents = np.union1d(parent[parent >= 0], saturated)
        for i in parents[np.argsort(-models[parents, FLUX], stable=True)]:
            family = np.append(np.flatnonzero(parent == i), i)
            flux = models[family, FLUX]
            if models[i, EXTENDED] and flux.sum() > 2 * models[i, FLUX]:  # a nucleus: start afresh
                extents = np.hypot(
                    np.hypot(*(models[family] - models[i])[:, [X, Y]].T), radii[family]
                )
                draw(models[i], self.optics, 1.0, self.canvas.residual)
                models[i, [FLUX, E1, E2, LOG_INDEX]] = flux.sum(), 0, 0, TYPICAL_LOG_INDEX
                models[i, LOG_RADIUS] = np.average(np.log(extents), weights=flux)
                draw(models[i], self.optics, -1.0, self.canvas.residual)
                states["pedestal"][i] = states["sky"][i] = 0
            sweeps.refit(self.canvas, models[i], states[i], self.optics, self.problem)

    def _strays(self) -> np.ndarray:
        size = np.array(self.frame.window.shape[::-1])
        return ~(abs(self.points - (size - 1) / 2) < size / 2 + 2).all(axis=1)

    def _overlaps(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a doubtful source and a stronger one whose cores touch, weakest first."""
        snr, radii, points = self.states["snr"], core_radii(self.models), self.points
        if len(self) < 2:
            return np.zeros(0, int), np.zeros(0, int)
        distance, host = KDTree(points, balanced_tree=False).query(
            points, k=[2, 3][: len(self) - 1], distance_upper_bound=LARGE
        )
        host %= len(self)  # a neighbour that was not found is infinitely far
        guest = np.broadcast_to(np.arange(len(self))[:, None], host.shape)
        touching = distance < np.minimum(radii[guest] + radii[host], 2 * radii[host])
        doubtful = (snr[guest] < snr[host]) & ((snr[guest] < SURE) | (distance < radii[host]))
        chosen = touching & doubtful & (self.states["hole"][guest] == 0) & (radii[host] < LARGE / 2)
        order = np.argsort(snr[guest[chosen]], stable=True)
        return guest[chosen][order], host[chosen][order]

    def _drop(self, unwanted: np.ndarray) -> None:
        draw_all(self.models[unwanted], self.optics, 1.0, self.canvas.residual)
        self._disturb(self.models[unwanted])
        self.peaks, self.look = self.peaks[~unwanted], self.look[~unwanted]
        self.models, self.states = self.models[~unwanted], self.states[~unwanted]

    def _disturb(self, models: np.ndarray) -> None:
        self._clock += 1
        sweeps.disturb_all(models, self._changed_at, self._clock)

    def _one_per_saturated_core(self, peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The peaks less those that are a saturated star's rim, and each one's core radius."""
        fwhm = self.psf.fwhm
        if len(self):
            holes = np.zeros(len(peaks))
            keep = ~on_a_rim(peaks, self.points, self.states["hole"], fwhm)
        else:
            holes = saturated_cores(peaks, self.frame.defects, fwhm)
            centres = np.column_stack([peaks["x"], peaks["y"]])
            keep = (holes > 0) | ~on_a_rim(peaks, centres, holes, fwhm)
        return peaks[keep], holes[keep]
