"""Max-trees and their relatives, on CPUs and GPUs, with the same bits on both."""

from maxtree_gpu.alpha import AlphaTree, alpha_tree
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
from maxtree_gpu.shapes import tree_of_shapes
from maxtree_gpu.tree import Tree

__all__ = [
    "MAX_PIXELS",
    "AlphaTree",
    "Branches",
    "ComponentTree",
    "DeviceError",
    "MaxTree",
    "Tree",
    "alpha_tree",
    "area_closing",
    "area_opening",
    "convolve",
    "max_tree",
    "min_tree",
    "to_device",
    "to_host",
    "tree_of_shapes",
]
