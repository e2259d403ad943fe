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
    """A weighted mean for each object, and its error."""

    def __init__(self, count: int, width: int = 1) -> None:
        self.weight, self.sum, self.variance = np.zeros(count), *np.zeros((2, count, width))

    def add(self, at: Any, weight: np.ndarray, values: np.ndarray, errors: Any = 0.0) -> None:
        known = np.isfinite(weight + values.sum(axis=1))
        weight = np.where(known, weight, 0)
        self.weight[at] += weight
        self.sum[at] += weight[:, None] * np.where(known[:, None], values, 0)
        self.variance[at] += np.where(known[:, None], weight[:, None] * errors, 0) ** 2

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        return (self.sum.T / self.weight), (np.sqrt(self.variance.T) / self.weight)


@np.errstate(invalid="ignore", divide="ignore")
def combine(home: Home, zeropoints: Mapping[str, float]) -> Columns:
    """The columns of objects.fits but for variability, in order of `object_id`."""
    ids = _object_ids(home)
    count = len(ids)
    columns = {name: np.zeros(count, int) for name in ("source_id", "flags", "n_epochs")}
    place, error, blend = _Mean(count, 3), _Mean(count, 2), _Mean(count)
    prior, evidence = _Mean(count), _Mean(count)
    fluxes = {(kind, s): _Mean(count) for kind in ("total", "psf") for s in zeropoints}
    calibrated = {suffix: np.zeros(count, bool) for suffix in zeropoints}
    for part in home:
        rows = read_rows(part.path)
        links = part.members(rows)
        mine, best = links["row"], links["is_best"]
        at = np.searchsorted(ids, links["object_id"])
        columns["n_epochs"][at] += 1
        columns["source_id"][at[best]] = rows["id"][mine[best]]
        columns["flags"][at[best]] = rows["flags"][mine[best]]
        trust = np.where(rows["flags"][mine] & CUT, LAST_RESORT, 1.0)

        errors = np.column_stack([rows["raerr"][mine], rows["decerr"][mine]]).astype(float)
        floor = POSITION_FLOOR * part.summary.get("seeing", 1)
        weight = trust / (np.nan_to_num(errors**2).mean(axis=1) + floor**2)
        place.add(at, weight, directions_of(rows["ra"][mine], rows["dec"][mine]))
        error.add(at, weight, errors, errors)
        blend.add(at, trust, rows["blendedness"][mine, None])

        expected = _log_odds(_share_of_stars(rows)[mine, None])
        observed = _log_odds(rows["p_star"][mine, None])
        prior.add(at, trust, expected + 0 * observed)
        evidence.add(at, trust, observed - expected)

        for (kind, suffix), mean in fluxes.items():
            own = part.summary.get(f"zeropoint{suffix}")
            scale = to_common_scale(own, zeropoints[suffix])
            flux, fluxerr = (
                scale * rows[f"{name}_{kind}{suffix}"][mine, None] for name in ("flux", "fluxerr")
            )
            mean.add(
                at,
                trust / fluxerr[:, 0] ** 2 * (1 if own is not None else UNCALIBRATED),
                flux,
                fluxerr,
            )
        for suffix, known in calibrated.items():
            known[at] |= f"zeropoint{suffix}" in part.summary

    columns["object_id"] = ids
    columns["ra"], columns["dec"] = angles_of(place.result()[0].T)
    columns["raerr"], columns["decerr"] = error.result()[1]
    (columns["blendedness"],) = blend.result()[0]
    columns |= _classes(prior, evidence)
    for suffix, zeropoint in zeropoints.items():
        columns |= _fluxes(fluxes, suffix, np.where(calibrated[suffix], zeropoint, np.nan), columns)
    return columns


def _object_ids(home: Home) -> np.ndarray:
    ids = np.zeros(0, np.int64)
    for part in home:
        found = part.members(read_rows(part.path))["object_id"]
        ids = np.sort(np.append(ids, found[~np.isin(found, ids, kind="sort")]), stable=True)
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


def _classes(prior: _Mean, evidence: _Mean) -> Columns:
    """The prior counts once. n detections count as √n, since they share their PSFs' errors."""
    strength = np.sqrt(np.maximum(evidence.weight, 1))
    p_star = 1 / (
        1 + np.exp(-np.clip(prior.result()[0] + strength * evidence.result()[0], -50, 50)[0])
    )
    kind = np.array(["galaxy", "unknown", "star"])[
        1 + (p_star >= UNDECIDED[1]) - (p_star <= UNDECIDED[0])
    ]
    return {"p_star": p_star, "class": kind}


def _fluxes(
    means: Mapping[tuple[str, str], _Mean], suffix: str, zeropoint: Any, known: Columns
) -> Columns:
    # A star that was taken for a galaxy in some epoch has there the wrong kind of total.
    as_point = (known["class"] == "star") & (known["n_epochs"] > 1)
    (psf,), (psf_error,) = means["psf", suffix].result()
    (total,), (total_error,) = means["total", suffix].result()
    columns = {"flux_psf": psf, "fluxerr_psf": psf_error}
    columns["flux_total"] = np.where(as_point, psf, total)
    columns["fluxerr_total"] = np.where(as_point, psf_error, total_error)
    columns |= magnitudes(columns, zeropoint)
    for kind in ("total", "psf"):
        columns[f"magerr_{kind}"] += 0 * zeropoint
    return {name + suffix: values for name, values in (columns | {"zeropoint": zeropoint}).items()}
