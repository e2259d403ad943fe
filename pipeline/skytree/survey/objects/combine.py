"""An object's row, from all its detections. Sums are kept, so that memory holds no epoch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skytree.catalog.flags import Flag
from skytree.core.sphere import angles_of, directions_of
from skytree.io.tables.rows import read_rows
from skytree.survey.objects.link import Home
from skytree.survey.tile.rows import magnitudes

Columns = dict[str, np.ndarray]

LAST_RESORT = 1e-9  # on the weight of a detection that counts only if there is no better
UNCALIBRATED = 1e-60  # the same, for one whose unit may be any other
POSITION_FLOOR = 0.02  # of the seeing, so that no one bright detection outweighs all others
CUT = Flag.EDGE | Flag.MASKED
SURE = 1e-4  # no one detection is trusted beyond these odds
SNR_BINS_PER_E_FOLD = 3
KINDS = "total", "psf"
UNDECIDED = 0.3, 0.7


def zeropoints_of(summaries: Sequence[Mapping[str, Any]], bands: Sequence[str]) -> dict[str, float]:
    """For each suffix of the columns, the zero point of the first tile that has one; else NaN."""
    return {
        suffix: next((s[key] for s in summaries if key in s), math.nan)
        for suffix in ("", *(f"_{band}" for band in bands))
        for key in [f"zeropoint{suffix}"]
    }


def to_common_scale(own: float | None, common: float) -> float:
    """The factor on the fluxes of an image with this zero point."""
    return 1.0 if own is None else 10 ** (0.4 * (common - own))


class _Mean:
    """A weighted mean for each object, and its error. Values are shaped (width, detections)."""

    def __init__(self, count: int, width: int = 1) -> None:
        self.weight, self.sum, self.variance = np.zeros(count), *np.zeros((2, width, count))

    def add(self, at: Any, weight: np.ndarray, values: np.ndarray, errors: Any = None) -> None:
        terms = np.atleast_2d(weight * values)
        unknown = ~np.isfinite(terms).all(axis=0)
        self.weight[at] += np.where(unknown, 0, weight)
        self.sum[:, at] += np.where(unknown, 0, terms)
        if errors is not None:
            self.variance[:, at] += np.where(unknown, 0, weight * errors) ** 2

    @property
    def mean(self) -> np.ndarray:
        return np.squeeze(self.sum / self.weight, 0 if len(self.sum) == 1 else ())

    @property
    def error(self) -> np.ndarray:
        return np.squeeze(np.sqrt(self.variance) / self.weight, 0 if len(self.sum) == 1 else ())


@np.errstate(invalid="ignore", divide="ignore")
def combine(home: Home, zeropoints: Mapping[str, float]) -> Columns:
    """The columns of objects.fits but for variability, in order of `object_id`."""
    objects = _Objects(_object_ids(home), zeropoints)
    for part in home:
        rows = read_rows(part.path)
        objects.add(rows, part.members(rows), part.summary)
    return objects.columns()


class _Objects:
    """The running sums of some objects."""

    def __init__(self, ids: np.ndarray, zeropoints: Mapping[str, float]) -> None:
        self.ids, self.zeropoints, count = ids, zeropoints, len(ids)
        self.source_id, self.flags, self.epochs = np.zeros((3, count), np.int64)
        self.place, self.place_error = _Mean(count, 3), _Mean(count, 2)
        self.odds, self.blendedness = _Mean(count, 2), _Mean(count)
        self.fluxes = {kind + suffix: _Mean(count) for kind in KINDS for suffix in zeropoints}
        self.calibrated = {suffix: np.zeros(count, bool) for suffix in zeropoints}

    def add(self, rows: Columns, links: np.ndarray, summary: Mapping[str, Any]) -> None:
        """One tile's detections, of which no two are of one object."""
        mine, best = links["row"].astype(np.intp), links["is_best"]
        at: Any = np.searchsorted(self.ids, links["object_id"])
        self.source_id[at[best]] = rows["id"][mine[best]]
        self.flags[at[best]] = rows["flags"][mine[best]]
        if np.array_equal(at, np.arange(len(self.ids))):
            at = slice(None)  # as for a lone tile, and far quicker
        self.epochs[at] += 1
        trust = np.where(rows["flags"][mine] & CUT, LAST_RESORT, 1.0)

        errors = np.array([rows["raerr"][mine], rows["decerr"][mine]], float)
        floor = POSITION_FLOOR * summary.get("seeing", 1)
        weight = trust / (np.fmax(errors[0] * errors[1], 0) + floor**2)
        self.place.add(at, weight, directions_of(rows["ra"][mine], rows["dec"][mine]).T)
        self.place_error.add(at, weight, errors, errors)
        self.blendedness.add(at, trust, rows["blendedness"][mine])
        self.odds.add(
            at, trust, _log_odds(np.array([_share_of_stars(rows), rows["p_star"]])[:, mine])
        )

        for suffix, common in self.zeropoints.items():
            own = summary.get(f"zeropoint{suffix}")
            scale, weight = (
                to_common_scale(own, common),
                trust * (UNCALIBRATED if own is None else 1),
            )
            self.calibrated[suffix][at] |= own is not None
            for name in (kind + suffix for kind in KINDS):
                flux, error = (
                    scale * rows[f"flux_{name}"][mine],
                    scale * rows[f"fluxerr_{name}"][mine],
                )
                self.fluxes[name].add(at, weight / error**2, flux, error)

    def columns(self) -> Columns:
        columns = {"object_id": self.ids, "source_id": self.source_id, "flags": self.flags}
        columns |= {"n_epochs": self.epochs, "blendedness": self.blendedness.mean}
        columns["ra"], columns["dec"] = angles_of(self.place.mean.T)
        columns["raerr"], columns["decerr"] = self.place_error.error

        # The prior counts once. n detections count as √n, since they share their PSFs' errors.
        prior, posterior = self.odds.mean
        odds = prior + np.sqrt(np.maximum(self.odds.weight, 1)) * (posterior - prior)
        columns["p_star"] = p_star = (1 + np.tanh(odds / 2)) / 2
        is_star, is_galaxy = p_star >= UNDECIDED[1], p_star <= UNDECIDED[0]
        columns["class"] = np.array(["galaxy", "unknown", "star"])[1 + is_star - is_galaxy]

        for suffix in self.zeropoints:
            # A star that was taken for a galaxy in some epoch has there the wrong kind of total.
            columns |= self._fluxes(suffix, as_point=is_star & (self.epochs > 1))
        return columns

    def _fluxes(self, suffix: str, as_point: np.ndarray) -> Columns:
        total, psf = (self.fluxes[kind + suffix] for kind in KINDS)
        columns = {"flux_psf": psf.mean, "fluxerr_psf": psf.error}
        columns["flux_total"] = np.where(as_point, columns["flux_psf"], total.mean)
        columns["fluxerr_total"] = np.where(as_point, columns["fluxerr_psf"], total.error)
        calibrated, zeropoint = self.calibrated[suffix], self.zeropoints[suffix]
        for name, values in (magnitudes(columns, zeropoint) | {"zeropoint": zeropoint}).items():
            columns[name] = np.where(calibrated, values, np.nan)
        return {name + suffix: values for name, values in columns.items()}


def _object_ids(home: Home) -> np.ndarray:
    ids = np.zeros(0, np.int64)
    for part in home:
        found = part.members(read_rows(part.path))["object_id"]
        ids = np.sort(np.append(ids, found), stable=True)  # which merges two sorted runs
        ids = ids[np.diff(ids, prepend=0) > 0]
    return ids


def _log_odds(p: np.ndarray) -> np.ndarray:
    p = np.clip(p.astype(float), SURE, 1 - SURE)
    return np.log(p / (1 - p))


def _share_of_stars(rows: Mapping[str, np.ndarray]) -> np.ndarray:
    """The prior of each row's `p_star`, which is the mean posterior of the rows of like S/N."""
    bins = (SNR_BINS_PER_E_FOLD * np.log(np.fmax(rows["snr"], 1))).astype(int)
    known = np.isfinite(rows["p_star"])
    stars, total = np.bincount(bins, np.where(known, rows["p_star"], 0)), np.bincount(bins, known)
    return ((stars + 1) / (total + 2))[bins]
