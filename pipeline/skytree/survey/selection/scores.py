"""Completeness, flux bias and class confusion, with their errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from astropy.table import Table

from skytree.catalog.columns import Column
from skytree.catalog.selection import SCORE_COLUMNS

Columns = dict[str, np.ndarray]

MAD_TO_SIGMA = 1.4826
MEDIAN_ERROR = math.sqrt(math.pi / 2)  # over that of a mean


@np.errstate(invalid="ignore", divide="ignore")
def score(group: np.ndarray, groups: int, trials: Mapping[str, np.ndarray]) -> Columns:
    """For each group of trials, the declared scores; and how many of them were `classed`."""
    found, classed = np.isfinite(trials["ratio"]), np.isfinite(trials["p_star"])
    injected, recovered, known, stars = (
        np.bincount(group[chosen], minlength=groups)
        for chosen in (slice(None), found, classed, trials["p_star"] > 0.5)
    )
    group, ratio = group[found], trials["ratio"][found]
    middle = _medians(group, ratio, recovered)
    scatter = MAD_TO_SIGMA * _medians(group, abs(ratio - middle[group]), recovered)
    scores: Columns = {"injected": injected, "recovered": recovered, "classed": known}
    scores |= {"completeness": recovered / injected, "as_star": stars / known}
    scores |= {"flux_bias": middle - 1, "flux_scatter": np.where(recovered > 1, scatter, np.nan)}
    return scores | _errors(scores, injected, recovered, known)


@np.errstate(invalid="ignore", divide="ignore")
def pooled(
    group: np.ndarray, groups: int, scores: Mapping[str, np.ndarray], area: np.ndarray
) -> Columns:
    """The scores of groups of rows, each row standing for an area of sky."""

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(group, np.where(np.isfinite(terms), terms, 0), groups)

    each = area / scores["injected"]  # the weight of one trial

    def mean(name: str, count: str) -> np.ndarray:
        weight = each * scores[count] * np.isfinite(scores[name])
        return total(weight * scores[name]) / total(weight)

    def effective(count: str) -> np.ndarray:
        return total(each * scores[count]) ** 2 / total(each**2 * scores[count])

    counts = "injected", "recovered", "classed"
    means = {name: total(scores[name]).astype(int) for name in counts}
    means |= {name: mean(name, "recovered") for name in ("flux_bias", "flux_scatter")}
    means |= {
        "completeness": mean("completeness", "injected"),
        "as_star": mean("as_star", "classed"),
    }
    return means | _errors(means, *map(effective, counts))


def joined(parts: Iterable[Mapping[str, np.ndarray]]) -> Columns:
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def as_table(columns: Sequence[Column], values: Mapping[str, np.ndarray], meta: dict) -> Table:
    table = Table({column.name: values[column.name] for column in columns}, meta=meta)
    for column in columns:
        table[column.name].description = column.meaning
        if column in SCORE_COLUMNS and column.dtype == "f8":
            table[column.name].format = ".3f"
    return table


def _medians(group: np.ndarray, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    ordered, starts = (
        np.append(values[np.lexsort((values, group))], np.nan),
        counts.cumsum() - counts,
    )
    middles = (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
    return np.where(counts > 0, middles, np.nan)


def _errors(
    scores: Columns, injected: np.ndarray, found: np.ndarray, classed: np.ndarray
) -> Columns:
    return {
        "completeness_error": _binomial_error(scores["completeness"], injected),
        "flux_bias_error": MEDIAN_ERROR * scores["flux_scatter"] / np.sqrt(found),
        "as_star_error": _binomial_error(scores["as_star"], classed),
    }


def _binomial_error(share: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Half the width of Wilson's interval at one sigma, which is not zero at a share of 0 or 1."""
    return np.sqrt(share * (1 - share) * count + 0.25) / (count + 1)
