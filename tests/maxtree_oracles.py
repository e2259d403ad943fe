"""Slow, obvious versions of what maxtree_gpu computes. They need only NumPy and SciPy."""

import numpy as np
from scipy import ndimage


def footprint(ndim, connectivity):
    return ndimage.generate_binary_structure(ndim, ndim if connectivity in (8, 26) else 1)


def ranks(image):
    """Small integers in the order of the pixels, with NaN lowest."""
    _, rank = np.unique(image, return_inverse=True)
    return np.where(image != image, -1, rank.reshape(image.shape))


def brute_force_parent(image, connectivity=None):
    """The canonical max-tree, by labelling every level set, lowest first."""
    rank = ranks(image)
    parent = np.empty(image.size, np.int32)
    enclosing = np.full(image.size, -1)  # the representative of each pixel's last node
    for level in np.unique(rank):
        labels, count = ndimage.label(rank >= level, footprint(image.ndim, connectivity))
        labels = labels.ravel()
        own = np.flatnonzero(rank == level)
        last = np.full(count + 1, -1)
        np.maximum.at(last, labels[own], own)
        parent[own] = np.where(last[labels[own]] == own, enclosing[own], last[labels[own]])
        enclosing = np.where(last[labels] >= 0, last[labels], enclosing)
    return parent.reshape(image.shape)


def region_masks(tree):
    """bool (nodes, *shape): the pixels of each node and of its descendants."""
    masks = np.zeros((len(tree), tree.node_of_pixel.size), bool)
    for pixel, node in enumerate(tree.node_of_pixel.ravel()):
        while node >= 0:
            masks[node, pixel] = True
            node = tree.nodes.parent[node]
    return masks.reshape(len(tree), *tree.shape)


def regions_of(tree):
    """A tree as a sorted list of (the flat pixels of a node's region, its level)."""
    pixels = (tuple(np.flatnonzero(mask).tolist()) for mask in region_masks(tree))
    return sorted(zip(pixels, tree.nodes.level.tolist(), strict=True))


def higra_regions(tree, levels, pixel_of_leaf):
    """The same of a Higra tree's inner nodes. Leaves whose pixel is -1 are left out."""
    members = [[pixel] if pixel >= 0 else [] for pixel in pixel_of_leaf.tolist()]
    members += [[] for _ in range(tree.num_vertices() - tree.num_leaves())]
    for node, parent in enumerate(tree.parents()[:-1]):
        members[parent] += members[node]
    inner = range(tree.num_leaves(), tree.num_vertices())
    return sorted((tuple(sorted(members[node])), levels[node].item()) for node in inner)
