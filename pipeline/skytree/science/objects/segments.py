"""Segments: the pixels of each source, from the branches that it has at every scale."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import Kernels, to_records, vectors
from skytree.core.exposure import Exposure
from skytree.core.pixels import Window
from skytree.core.sources import Sources
from skytree.science.image.mesh import Mesh
from skytree.science.objects.forest import NONE, Forest

KERNELS = Kernels(__file__)
SCALE_BITS = 3
ISOPHOTE = 0.4  # in units of the noise; at most a third of the source's own central level
SUMS, ONE = ("area", "flux", "variance", "light", "x", "y", "xx", "xy", "yy"), 256


def label_of(index: np.ndarray, scale: np.ndarray | int) -> np.ndarray:
    """The label of labels.h for the source with this index; 0 for an index of -1."""
    return np.where(index < 0, 0, (index + 1) << SCALE_BITS | scale)


def paint(exposure: Exposure, forest: Forest, places: np.ndarray) -> Array:
    """Each pixel's label. A finer branch wins. `places` gives the sources their new indices."""
    backend, branches, trees = exposure.backend, forest.branches, forest.trees
    last = np.append(branches.scale[forest.coarsest], NONE)[forest.source]
    claimants = np.where(branches.scale <= last, np.append(places, NONE)[forest.source], NONE)
    labels, binning = backend.xp.zeros(trees[-1].labels.shape, np.int32), trees[-1].scale.binning
    for k, tree in reversed(list(enumerate(trees))):
        # The median of a scale four times finer is as smooth as this filter, but keeps edges.
        finer, grid = max(k - 2, 0), trees[max(k - 2, min(k, 1))]
        labels = _enlarge(labels, binning // grid.scale.binning, grid.labels.shape, backend)
        binning, here = grid.scale.binning, branches.scale == k
        central = branches.probes["median"][finer, here] - branches.own_probe["under"][here]
        isophotes = np.minimum(ISOPHOTE, central / 3) if k >= 2 else np.full(len(central), -np.inf)
        claims = to_records(
            backend,
            KERNELS.records["Claim"],
            label=np.append(0, label_of(claimants[here], k)),
            isophote=np.append(0, isophotes),
        )
        light, under = (
            Mesh(mesh.values, mesh.cell // binning).rows(Window.whole(labels.shape), backend)
            for mesh in (trees[finer].median, tree.under)
        )
        shift = (tree.scale.binning // binning).bit_length() - 1
        backend.run(
            KERNELS.paint, vectors(labels), tree.labels, shift, claims, *light, *under, labels
        )
    return _enlarge(labels, binning, exposure.window.shape, backend)


def sum_segments(exposure: Exposure, labels: Array, sources: Sources) -> dict[str, np.ndarray]:
    """Each segment's `area`, `flux` above the source's sky, `variance`, and central moments.

    An object's segment includes those of its parts.
    """
    backend, x, y = exposure.backend, np.round(sources.x), np.round(sources.y)
    origins = to_records(
        backend, KERNELS.records["Origin"], x=x, y=y, whole=sources.whole, level=sources.sky
    )
    table = backend.xp.zeros((len(sources), len(SUMS)), np.int64)
    given = labels, exposure.image, exposure.weight, origins
    backend.run(KERNELS.sum_segments, vectors(labels), *given, table)
    sums = dict(zip(SUMS, backend.to_host(table).T / ONE, strict=True))
    light = np.where(sums["light"] > 0, sums["light"], np.nan)
    for i, j in ("xx", "xy", "yy"):
        sums[i + j] = (sums[i + j] - sums[i] * sums[j] / light) / light
    # The sums are rounded, so those of a very faint sliver may be those of no ellipse.
    sums["xx"], sums["yy"] = np.maximum(sums["xx"], 0), np.maximum(sums["yy"], 0)
    most = np.sqrt(sums["xx"] * sums["yy"])
    sums["xy"] = np.clip(sums["xy"], -most, most)
    return sums


def runs_of(labels: Array, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    """An image in reading order, as values and how many pixels each covers, on the host."""
    flat = labels.reshape(-1)
    starts = backend.xp.flatnonzero(flat[1:] != flat[:-1]) + 1
    values = backend.xp.concatenate([flat[:1], flat.take(starts)])
    lengths = np.diff(backend.to_host(starts.astype(np.int32)), prepend=0, append=len(flat))
    return backend.to_host(values), lengths.astype(np.int32)


def _enlarge(labels: Array, factor: int, shape: tuple[int, ...], backend: Backend) -> Array:
    if factor == 1:
        return labels
    larger = backend.xp.empty(shape, np.int32)
    backend.run(KERNELS.enlarge, vectors(larger), labels, factor.bit_length() - 1, larger)
    return larger
