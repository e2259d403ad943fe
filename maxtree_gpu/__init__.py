"""Max-trees and their relatives, on CPUs and GPUs, with the same bits on both."""

from maxtree_gpu.backend import MAX_PIXELS, DeviceError, to_device, to_host
from maxtree_gpu.branches import Branches
from maxtree_gpu.component import (
    ComponentTree,
    MaxTree,
    area_closing,
    area_opening,
    max_tree,
    min_tree,
)
from maxtree_gpu.convolution import convolve
from maxtree_gpu.tree import Tree

__all__ = [
    "MAX_PIXELS",
    "Branches",
    "ComponentTree",
    "DeviceError",
    "MaxTree",
    "Tree",
    "area_closing",
    "area_opening",
    "convolve",
    "max_tree",
    "min_tree",
    "to_device",
    "to_host",
]
