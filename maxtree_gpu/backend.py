"""The few primitives that a back end implements, and how a `device` argument finds one.

Everything else in this package is written once, over these primitives and plain array
operations of `Backend.xp`. Each primitive is specified to the bit, so that all back ends agree,
and none needs a walk as long as the tree is deep.

Array arguments are the back end's own, C-contiguous, in native byte order, and never modified
unless a docstring says so. An index is an int32 and "none" is -1.

Back ends see pixels only as *keys*: unsigned integers that keep the pixels' order. A floor maps
everything at or below it to key 0. No key is lower, so all pixels of key 0 are the root's, and a
back end may skip them.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from maxtree_gpu.kernels import Kernel

Array: TypeAlias = Any  # a NumPy or a CuPy array
Reduction: TypeAlias = Literal["sum", "min", "max"]

MAX_PIXELS = 2**31 - 1  # parents are int32
REDUCTIONS = ("sum", "min", "max")  # kernels know them by their places here
BRANCH_COLUMNS = (
    *("peak_pixel", "peak_key", "lowest_pixel", "parent"),
    *("peak", "saddle", "contrast", "area"),
)


class DeviceError(RuntimeError):
    """The device that was asked for is missing, or cannot be trusted."""


class Compact(NamedTuple):
    """A tree with one entry per node, numbered in reading order of the representatives."""

    representative: Array  # int32 (nodes,): the node's last own pixel, flat; increasing
    parent: Array  # int32 (nodes,): a node's number, -1 at the root
    node_of_pixel: Array  # int32, shaped like the image


class Query(NamedTuple):
    """Which branches to list, and what keys mean. Mirrors the record in branches.h."""

    min_peak: float
    min_contrast: float
    base: float  # the saddle of an island
    keep_islands: bool
    ground_key: int  # pixels at or below it are in no branch; -1 if there are none
    pixels: int  # of the whole image
    scale: int  # these two as in `keys.Scale`
    offset: int


class BranchTable(NamedTuple):
    """The listed branches, in reading order of their peaks."""

    columns: np.ndarray  # float64, on the host: BRANCH_COLUMNS, then the area at each fraction
    labels: Callable[[], Array]  # paints them on the device; the ground is 0


class Hierarchy(Protocol):
    """One rooted tree, prepared for queries. Its nodes are numbered in no particular order."""

    def accumulate(self, values: Array, reduction: Reduction) -> Array:
        """Reduce int64 `values` (nodes,) over each node's subtree, itself included.

        Returns a new int64 array. Sums wrap around, so their order changes no bit.
        """

    def children(self) -> Array:
        """How many each node has, as a new int32 array."""

    def nearest(self, selected: Array) -> Array:
        """Each node's nearest ancestor-or-self for which bool `selected` holds, else -1 (int32)."""


class Backend(Hashable, Protocol):
    """Where arrays live and kernels run."""

    @property
    def name(self) -> str:
        """What to call the device: "cpu" or "cuda"."""

    @property
    def xp(self) -> ModuleType:
        """The module of this back end's arrays: `numpy` or `cupy`."""

    def asarray(self, array: Array) -> Array:
        """A host or device array as a C-contiguous device array; no copy if it is one already.

        The dtype, which is in native byte order, is kept.
        """

    def to_host(self, array: Array) -> np.ndarray:
        """A device array as a NumPy array."""

    def run(self, kernel: Kernel, items: int, *args: Any) -> None:
        """Run a kernel of `maxtree_gpu.kernels` that has this many items, on device arrays."""

    def build(self, keys: Array, connectivity: int, threads: int | None) -> Array:
        """The canonical max-tree of uint8, uint16 or uint32 `keys`: int32, shaped like them.

        `keys` is 2-D (connectivity 4 or 8) or 3-D (6 or 26), with 1 to MAX_PIXELS pixels. A node's
        representative is its last own pixel in reading order. It holds the flat index of its
        parent node's representative, or -1 at the root; any other pixel holds its own node's.
        `threads` is for CPUs; None is all of them.
        """

    def merge_name(self, key_dtype: np.dtype) -> str:
        """Which border merge `build` uses for keys of this type, for the record."""

    def compact(self, parent: Array, keys: Array) -> Compact:
        """Number the nodes of `parent = build(keys, ...)`.

        Pixel p is a representative if parent[p] is -1 or keys[parent[p]] != keys[p]. Any list of
        the pixels that keeps their order and holds all representatives will do, renumbered.
        """

    def take(self, values: Array, index: Array) -> Array:
        """`values[index]` for 1-D `values` of up to 64 bits and any int32 `index`; -1 is last."""

    def reduce_at(self, target: Array, index: Array, values: Array, reduction: Reduction) -> None:
        """In place, for every i: target[index[i]] = reduction(target[index[i]], values[i]).

        All are 1-D; `target` and `values` are int64, and `index` is int32 and may be empty.
        Sums wrap around.
        """

    def hierarchy(self, parent: Array) -> Hierarchy:
        """Prepare the tree whose nodes have these int32 parents, with -1 at its only root."""

    def branches(
        self, keys: Array, parent: Array, query: Query, levels: Array, fractions: np.ndarray
    ) -> BranchTable:
        """The branches of `parent = build(keys, ...)`, as branches.h defines them.

        `levels` is float64: that of each key if they are ranks, else empty. `fractions` is a
        float64 host array.
        """


Device: TypeAlias = Literal["auto", "cpu", "cuda"] | str | Backend


def resolve(device: Device) -> Backend:
    """The back end that `device` names. CUDA is first touched here, never at import."""
    if not isinstance(device, str):
        return device
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    if device != "cpu":
        cuda = importlib.import_module("maxtree_gpu.cuda")
        if device == "auto" and (fault := cuda.fault()):
            warnings.warn(f"using the CPU, since {fault}", RuntimeWarning, stacklevel=1)
        elif device == "cuda" or cuda.available():
            return cuda.backend()  # without a GPU, a DeviceError that says why
    return importlib.import_module("maxtree_gpu.cpu").backend()


def is_on_gpu(array: object) -> bool:
    """Whether this is a CuPy array, or another that lives in a GPU's memory."""
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array, copied from the GPU if it is there."""
    if is_on_gpu(array):
        return importlib.import_module("cupy").asnumpy(array)
    return np.asarray(array)


def to_device(array: Array, device: Device = "auto") -> Array:
    """`array` as a contiguous array of the device, in native byte order; copied only if need be."""
    if not is_on_gpu(array):
        array = np.asarray(array)
        array = np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
    return resolve(device).asarray(array)
