"""Sums, moments and boxes over the pixels of each node, on the device.

Every sum is taken in integers, so the order in which threads add changes no bit.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from maxtree_gpu.backend import Array, Backend, Hierarchy, Reduction, is_on_gpu

INT64 = np.iinfo(np.int64)
IDENTITY = {"sum": 0, "min": INT64.max, "max": INT64.min}
SMALLEST_EXPONENT = -1074  # every float64 is a multiple of 2 to this power


@dataclass(frozen=True)
class Regions:
    """The regions of the nodes of a tree: their own pixels and those of their descendants.

    The pixels are on `backend`. The tree, and so every result, is on `node_backend`.
    """

    backend: Backend
    node_backend: Backend
    hierarchy: Hierarchy
    node_count: int
    shape: tuple[int, ...]
    pixels: Array  # int64, flat: at least all those of the regions
    owners: Array  # int32: the node of each of `pixels`
    measured: int | None = None  # how many of the first nodes, if not all

    def reduce(self, values: Array, reduction: Reduction) -> Array:
        """The sum, minimum or maximum in each region of int64 `values`, one for each pixel."""
        own = self.backend.xp.full(self.node_count, IDENTITY[reduction], np.int64)
        self.backend.reduce_at(own, self.owners, values, reduction)
        return self.hierarchy.accumulate(self.node_backend.asarray(own), reduction)[: self.measured]

    def sum(self, values: Array) -> Array:
        """The float64 sum in each region of any `values`, one for each pixel.

        Values are cut into fixed-point digits, and each digit is summed exactly. So a huge value
        costs precision only in the regions that hold it.
        """
        xp = self.backend.xp
        values = widened(self.backend, values)
        total = self.node_backend.xp.zeros(len(self.area), np.float64)
        finite = xp.isfinite(values)
        if not finite.all():
            rises, falls = (
                self.reduce((~finite & (values != other)).astype(np.int64), "max") > 0
                for other in (-math.inf, math.inf)
            )
            total[rises], total[falls], total[rises & falls] = math.inf, -math.inf, math.nan
            values[~finite] = 0
        digit_bits = 62 - len(values).bit_length()
        while len(values) and (largest := float(xp.abs(values).max())):
            unit = math.ldexp(1, max(math.frexp(largest)[1] - digit_bits, SMALLEST_EXPONENT))
            digits = xp.trunc(values / unit)
            total += self.reduce(digits.astype(np.int64), "sum") * unit
            values -= digits * unit
        return total

    @cached_property
    def area(self) -> Array:
        return self.reduce(self.backend.xp.ones(len(self.pixels), np.int64), "sum")

    def bbox(self) -> Array:
        """(nodes, 2 ndim): the start and the stop along each axis."""
        edges = []
        for along in self._coordinates:
            edges += [self.reduce(along, "min"), self.reduce(along, "max") + 1]
        return self.node_backend.xp.stack(edges, axis=1)

    def centroid(self) -> Array:
        """(nodes, ndim): the mean of the pixels' coordinates."""
        means = [total / self.area for total in self._first_moments]
        return self.node_backend.xp.stack(means, axis=1)

    def covariance(self) -> Array:
        """(nodes, ndim, ndim): the central second moments of the pixels' coordinates."""
        ndim = len(self.shape)
        result = self.node_backend.xp.empty((len(self.area), ndim, ndim), np.float64)
        for i, j in itertools.combinations_with_replacement(range(ndim), 2):
            result[:, i, j] = result[:, j, i] = self._central_moment(i, j)
        return result

    def _central_moment(self, i: int, j: int) -> Array:
        area, sum_i, sum_j = self.area, self._first_moments[i], self._first_moments[j]
        products = self._coordinates[i] * self._coordinates[j]
        # Move to a whole pixel by the centroid while still in integers, so that nothing cancels.
        near_i, near_j = sum_i // area, sum_j // area
        rest_i, rest_j = sum_i - near_i * area, sum_j - near_j * area
        moment = self.reduce(products, "sum") - near_i * sum_j - near_j * rest_i
        if math.prod(self.shape) * self.shape[i] * self.shape[j] > INT64.max:
            # On a very long image that is only right modulo 2^64; a float sum tells the multiple.
            rough = self.sum(products) - near_i.astype(np.float64) * sum_j - near_j * rest_i
            moment = moment + self.node_backend.xp.rint((rough - moment) / 2.0**64) * 2.0**64
        return moment / area - (rest_i / area) * (rest_j / area)

    @cached_property
    def _coordinates(self) -> list[Array]:
        coordinates, rest = [], self.pixels
        for length in reversed(self.shape[1:]):
            quotient = rest // length
            coordinates.append(rest - quotient * length)
            rest = quotient
        return [rest, *reversed(coordinates)]

    @cached_property
    def _first_moments(self) -> list[Array]:
        return [self.reduce(along, "sum") for along in self._coordinates]


def widened(backend: Backend, values: Array) -> Array:
    """A float64 copy. CuPy's own cast would flush float32 denormals to zero."""
    if values.dtype != np.float32 or not is_on_gpu(values):
        return values.astype(np.float64)
    xp, bits = backend.xp, values.view(np.int32)
    mantissa = bits & 0x7FFF_FFFF
    denormal = xp.where(bits < 0, -mantissa, mantissa).astype(np.float64) * 2.0**-149
    return xp.where((mantissa > 0) & (mantissa < 2**23), denormal, values.astype(np.float64))


def distance(backend: Backend, a: Array, b: Array) -> Array:
    """|a - b| of floats, which is 0 between equal infinities."""
    with np.errstate(invalid="ignore", over="ignore"):
        gap = backend.xp.abs(a - b)
    gap[a == b] = 0
    return gap
