import numpy as np
import pytest

from linked_samples import link
from skytree.flags import Flag


@pytest.fixture
def duplicates(tmp_path):
    def duplicates(*tiles):
        """Tiles of 100 one-arcsecond pixels: each a dict of its corner's `ra` and rows' values."""
        tables = [
            {
                "x": (x := np.array(tile["x"], float)),
                "ra": (tile["ra"] + x) / 3600 % 360,
                "dec": 0 * x,
                "r50": 0 * x + tile.get("r50", 1),
                "flags": np.full(len(x), int(tile.get("flags", 0))),
                "depth_mag": tile.get("depth", 24),
            }
            for tile in tiles
        ]
        parts, _ = link(tmp_path, tables)
        return [np.flatnonzero(part.rows()["flags"] & Flag.DUPLICATE).tolist() for part in parts]

    return duplicates


def test_the_detection_farther_from_an_edge_is_primary_even_across_ra_zero(duplicates):
    left, right = {"ra": -80, "x": [10, 70, 95, 80]}, {"ra": -20, "x": [10.3, 35.2, 90]}
    assert duplicates(left, right) == [[2], [0]]


def test_a_much_deeper_tile_wins_unless_its_detection_is_cut(duplicates):
    shallow, deep = {"ra": 0, "x": [70]}, {"ra": 60, "x": [10], "depth": 26}
    assert duplicates(shallow, deep) == [[0], []]
    assert duplicates(shallow, deep | {"flags": Flag.MASKED}) == [[], [0]]


def test_a_large_galaxy_cut_by_an_edge_is_still_one_object(duplicates):
    cut, whole = {"ra": 0, "x": [94], "r50": 4, "flags": Flag.EDGE}, {"ra": 60, "x": [41], "r50": 9}
    assert duplicates(cut, whole) == [[0], []]


def test_a_pair_that_one_tile_resolves_stays_two_objects(duplicates):
    assert sum(map(len, duplicates({"ra": 0, "x": [50, 51.5]}, {"ra": 0, "x": [50.6]}))) == 1


def test_a_patch_seen_many_times_keeps_one_detection_of_each_object(duplicates):
    rng = np.random.default_rng(0)
    visits = [{"ra": 0, "x": rng.normal([20, 50, 80], 0.2)} for _ in range(40)]
    beaten = duplicates(*visits, {"ra": 0, "x": []})
    assert np.bincount(np.concatenate(beaten).astype(int)).tolist() == [39, 39, 39]
