"""All the fluxes at once, from one sparse system, and what the final fits say of each source."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import spsolve

from maxtree_gpu.kernels import Kernels, fill_records
from skytree.science.fit.overlaps import Overlaps
from skytree.science.fit.scene import Scene

KERNELS = Kernels(__file__)
BLOCKS_AWAY = 6.0  # a fit's blocks are this many times smaller than their distance, or more
RIDGE = 1e-3  # so that two models that cannot be told apart share their light


class System(NamedTuple):
    """The rows of some sources in the equations for the steps of all the fluxes.

    information, right_side: for every source of the scene; zero if it has no row.
    entry: for each pair.
    """

    information: np.ndarray
    right_side: np.ndarray
    pairs: Overlaps
    entry: np.ndarray


def _couple(scene: Scene, wanted: np.ndarray) -> System:
    """A neighbour is left out if it is smaller than the source's samples are where it lies."""
    backend, pairs, chosen = scene.backend, scene.overlaps, scene.downwards(np.flatnonzero(wanted))
    is_sampled = scene.fits["core"][pairs.neighbour] * BLOCKS_AWAY > np.minimum(
        pairs.distance, scene.fits["radius"][pairs.source]
    )
    pairs, turn = pairs.only(wanted[pairs.source] & is_sampled), np.zeros(len(scene), int)
    turn[chosen] = np.arange(len(chosen))
    pairs = pairs.only(np.lexsort((pairs.distance, turn[pairs.source])))
    starts = np.searchsorted(turn[pairs.source], np.arange(len(chosen) + 1))
    entries = backend.xp.empty(len(pairs.source), np.float32)
    given = *scene.arguments(), *map(scene.indices, (chosen, starts, pairs.neighbour)), entries
    diagonals = fill_records(backend, KERNELS.couple, len(chosen), len(chosen), *given)
    own = np.zeros((2, len(scene)))
    own[:, chosen] = diagonals["information"], diagonals["right_side"]
    return System(own[0], own[1], pairs, backend.to_host(entries))


def solve_fluxes(scene: Scene, wanted: np.ndarray) -> None:
    """Refit these sources' fluxes together."""
    system, every = _couple(scene, wanted), np.arange(len(scene))
    (i, j, _), is_seen = system.pairs, system.information > 0
    scale = is_seen / np.sqrt(np.where(is_seen, system.information, 1))
    correlations = csc_array((system.entry * scale[i] * scale[j], (i, j)), (len(scene),) * 2)
    unit = csc_array((np.full(len(scene), 1 + RIDGE), (every, every)), correlations.shape)
    models = scene.models[is_seen]
    if len(models):
        models["flux"] += (scale * spsolve(unit + correlations, scale * system.right_side))[is_seen]
        scene.change(np.flatnonzero(is_seen), models)
    shared = correlations.multiply(correlations.T).sum(axis=1)
    scene.fits["blending"] = 1 / np.sqrt(1 - np.clip(shared, 0, 0.9))


def describe(scene: Scene, chosen: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of fluxes.cpp's `Result` for the sources with these indices, which must rise."""
    order = scene.downwards(chosen)
    given = *scene.arguments(), scene.exposure.mask, scene.indices(order)
    table = fill_records(scene.backend, KERNELS.describe, len(order), len(order), *given)
    table = table[np.argsort(order)]
    return {name: table[name].astype(float) for name in table.dtype.names or ()}
