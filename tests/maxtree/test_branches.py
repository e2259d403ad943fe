import math
import pickle

import numpy as np
import pytest
from scipy import ndimage

from maxtree_gpu import max_tree, to_host
from maxtree_gpu.backend import is_on_gpu

FRACTIONS = (0.25, 0.5, 1.0)


def columns(found):
    return [name for name in dir(found) if not name.startswith("_") and name != "labels"]


def flood_branches(image, floor):
    """Lower the water around each pixel, and see for how long it is its island's first summit."""
    levels = np.unique(image if floor is None else image[image > floor])[::-1]
    image = image if floor is None else np.maximum(image, floor)

    def island(pixel, level):
        labels, _ = ndimage.label(image >= level)
        return (labels == labels.flat[pixel]) & (image >= level)

    for pixel, peak in enumerate(image.flat):
        mask, saddle = None, floor
        for level in levels[levels <= peak]:
            wider = island(pixel, level)
            if np.where(wider, image, -np.inf).argmax() != pixel or (floor is None and wider.all()):
                saddle = level
                break
            mask = wider
        if mask is not None:
            yield pixel, peak, saddle, mask, [island(pixel, f * peak).sum() for f in FRACTIONS]


@pytest.mark.parametrize("shape", [(13, 17), (4, 5, 6)])
@pytest.mark.parametrize("floor", [None, -9, 0, 2.5])
def test_branches_are_what_flooding_finds(device, rng, shape, floor):
    image = rng.integers(-3, 8, shape).astype(np.float32)
    found = max_tree(image, floor=floor, device=device).branches(fractions=FRACTIONS)
    expected = list(flood_branches(image, floor))
    assert found.peak_pixel.tolist() == [row[0] for row in expected]
    for row, (_, peak, saddle, mask, areas) in enumerate(expected):
        (box,) = ndimage.find_objects(mask.astype(int))
        y, x = np.nonzero(mask)[-2:]
        assert (found.peak[row], found.saddle[row]) == (peak, saddle)
        assert found.contrast[row] == peak - saddle
        assert (found.area[row], found.flux[row]) == (mask.sum(), math.fsum(image[mask]))
        assert found.bbox[row].tolist() == [end for s in box for end in (s.start, s.stop)]
        assert found.area_at[row].tolist() == areas
        moments = [getattr(found, name)[row] for name in ("x", "y", "xx", "yy", "xy")]
        covariance = np.mean((x - x.mean()) * (y - y.mean()))
        assert moments == pytest.approx([x.mean(), y.mean(), x.var(), y.var(), covariance])


@pytest.mark.parametrize("shape", [(13, 17), (4, 5, 6)])
@pytest.mark.parametrize("floor", [None, -99, 0, 9.5])
@pytest.mark.parametrize(("min_peak", "min_contrast"), [(-99, 0), (12, 4), (15, 9), (0, 999)])
@pytest.mark.parametrize("keep_islands", [False, True])
def test_parents_and_labels_follow_the_nesting_of_the_listed_branches(
    device, rng, shape, floor, min_peak, min_contrast, keep_islands
):
    image = rng.integers(-20, 20, shape).astype(np.float32)
    tree = max_tree(image, floor=floor, device=device)
    found = tree.branches(min_peak=min_peak, min_contrast=min_contrast, keep_islands=keep_islands)
    listed = {}
    for pixel, peak, saddle, mask, _ in flood_branches(image, floor):
        is_highest = pixel == image.argmax()
        is_exempt = keep_islands and saddle == floor
        if peak >= min_peak and (peak - saddle >= min_contrast or is_exempt):
            listed[pixel] = mask | (floor is None and is_highest)  # which then owns the root
    assert found.peak_pixel.tolist() == list(listed)

    labels, parents = np.zeros(shape, np.int32), np.empty(len(listed), np.int32)
    for row, (pixel, mask) in sorted(enumerate(listed.items()), key=lambda row: -row[1][1].sum()):
        parents[row] = labels.flat[pixel] - 1
        labels[mask] = row + 1
    np.testing.assert_array_equal(found.parent, parents, strict=True)
    np.testing.assert_array_equal(to_host(found.labels()), labels, strict=True)
    np.testing.assert_array_equal(tree.labels(found.node), labels)
    assert is_on_gpu(found.labels()) == (device != "cpu")


def test_a_small_profile_is_as_drawn(device):
    tree = max_tree([[0, 5, 3, 9, 2, 0, 4, 0]], floor=1, device=device)
    found = tree.branches()
    assert found.peak.tolist() == [5, 9, 4]
    assert found.saddle.tolist() == [3, 1, 1]
    assert tree.labels(found.node).tolist() == [[0, 1, 2, 2, 2, 0, 3, 0]]
    assert tree.branches(min_peak=5).peak.tolist() == [5, 9]
    assert tree.branches(min_contrast=3).peak.tolist() == [9, 4]
    assert found.parent.tolist() == [1, -1, -1]
    islands = tree.branches(min_contrast=99, keep_islands=True)
    assert to_host(islands.labels()).tolist() == [[0, 1, 1, 1, 1, 0, 2, 0]]


def test_branches_have_the_same_bits_on_every_device(device, rng):
    image = ndimage.gaussian_filter(rng.normal(size=(40, 50)), 1).astype(np.float32)
    ours, reference = (max_tree(image, floor=0.1, device=d).branches() for d in (device, "cpu"))
    assert len(ours) > 20
    for name in columns(ours):
        assert getattr(ours, name).tobytes() == getattr(reference, name).tobytes()


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("floor", [None, -999, 0])
def test_levels_are_those_of_the_pixels_whatever_their_type(device, rng, dtype, floor):
    image = rng.integers(-3, 6, (9, 11)).astype(dtype)
    if image.dtype.kind == "f":
        image[:5] *= np.finfo(dtype).smallest_subnormal
    found = max_tree(image, floor=floor, device=device).branches(fractions=FRACTIONS)
    expected = [(*row[:3], row[4]) for row in flood_branches(image.astype(float), floor)]
    rows = found.peak_pixel, found.peak, found.saddle, found.area_at.tolist()
    assert list(zip(*rows, strict=True)) == expected


@pytest.mark.parametrize("floor", [None, 0.5])
def test_areas_far_below_the_saddle_are_those_of_the_trees_nodes(device, rng, floor):
    fractions = (0.5, -1, 0.9, 0, 2, 0.1, math.nan, 0.7)
    slope = np.linspace(0, 9, 90, dtype=np.float32)
    tree = max_tree(slope + rng.random((12, 90), np.float32), floor=floor, device=device)
    found, nodes = tree.branches(fractions=fractions), tree.nodes
    for pixel, peak, areas in zip(found.peak_pixel, found.peak, found.area_at, strict=True):
        path = [tree.node_of_pixel.flat[pixel]]
        while path[-1] != tree.root:
            path.append(nodes.parent[path[-1]])
        levels, sizes = nodes.level[path].astype(float), nodes.area[path]
        assert areas.tolist() == [sizes[levels >= f * peak].max(initial=0) for f in fractions]


def test_a_pickle_has_every_column_and_leaves_the_tree_behind(device, rng):
    image = rng.random((60, 70), np.float32)
    found = max_tree(image, device=device).branches(min_peak=0.999)
    pickled = pickle.dumps(found)
    assert len(found) and len(pickled) < image.nbytes / 4
    for name in columns(found):
        np.testing.assert_array_equal(getattr(pickle.loads(pickled), name), getattr(found, name))
    with pytest.raises(ValueError, match="no tree"):
        pickle.loads(pickled).labels()


def test_images_without_relief_have_one_branch_or_none(device):
    flat = np.ones((3, 4), np.float32)
    assert max_tree(flat, device=device).branches().area.tolist() == [12]
    assert max_tree(flat, floor=0, device=device).branches().contrast.tolist() == [1]
    for empty in (
        max_tree(flat, floor=1, device=device).branches(),
        max_tree(flat * np.nan, floor=0, device=device).branches(),
        max_tree(flat, device=device).branches(min_peak=2),
    ):
        assert len(empty) == 0
        assert (empty.bbox.shape, empty.area_at.shape, empty.xy.shape) == ((0, 4), (0, 1), (0,))


def test_islands_in_a_sea_of_nan_stand_infinitely_high(device):
    found = max_tree(np.array([[1, np.nan, np.inf, 2]], np.float32), device=device).branches()
    assert found.contrast.tolist() == [np.inf, np.inf]
    assert found.flux.tolist() == [1, np.inf]
