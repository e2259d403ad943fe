import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from linked_samples import link
from skytree.survey.objects import patches
from skytree.survey.objects.combine import combine

# At the seam of ra, on the pole, where a face of the grid grazes the sphere, and nowhere special.
CENTRES = [(0, 30), (10, 90), (90, 0), (211.3, -47.2)]


def dithered(seed, centre, tiles=12):
    """Tiles of a field of well parted objects, and the object behind each row."""
    rng = np.random.default_rng(seed)
    east, north = np.mgrid[-150:150:9, -150:150:9].reshape(2, -1) + rng.uniform(-2, 2, (2, 34**2))
    frame, tables, truths = SkyCoord(*centre, unit="deg").skyoffset_frame(), [], []
    for x0, y0 in rng.uniform(-150, 50, (tiles, 2)):
        x, y = rng.normal([east - x0, north - y0], 0.2)
        (seen,) = np.nonzero((abs(x - 50) < 50) & (abs(y - 50) < 50) & (rng.random(len(x)) < 0.8))
        sky = SkyCoord((x + x0)[seen], (y + y0)[seen], unit="arcsec", frame=frame).icrs
        tables.append({"ra": sky.ra.deg, "dec": sky.dec.deg, "x": x[seen], "y": y[seen]})
        truths.append(seen)
    return tables, np.concatenate(truths)


def column(parts, name):
    return np.concatenate([part.rows()[name] for part in parts])


@pytest.mark.parametrize("side", [0.7, 3, 100])
@pytest.mark.parametrize("centre", CENTRES)
def test_each_object_has_one_id_and_one_primary_row_whatever_the_patches(
    tmp_path, monkeypatch, centre, side
):
    monkeypatch.setattr(patches, "SIDE_IN_RADII", side)
    tables, truth = dithered(CENTRES.index(centre), centre)
    parts, homes = link(tmp_path, tables)
    _, first, inverse, seen = np.unique(truth, True, True, True)
    np.testing.assert_array_equal(column(parts, "object_id"), column(parts, "id")[first][inverse])
    assert (np.bincount(inverse, column(parts, "is_primary")) == 1).all()
    objects = [combine(home, {"": np.nan}) for home in homes]
    found = {
        i: n for rows in objects for i, n in zip(rows["object_id"], rows["n_epochs"], strict=True)
    }
    assert sum(len(rows["object_id"]) for rows in objects) == len(found)
    assert found == dict(zip(column(parts, "id")[first], seen, strict=True))


def test_later_tiles_change_no_id_even_among_crowded_sources(tmp_path):
    rng = np.random.default_rng(0)
    tables = [
        dict(zip(("ra", "dec"), rng.uniform(1, 1.02, (2, 400)), strict=True)) for _ in range(8)
    ]
    few, many = (column(link(tmp_path, some)[0], "object_id") for some in (tables[:4], tables))
    assert len(set(few)) < 0.8 * len(few)
    np.testing.assert_array_equal(many[: len(few)], few)


def test_a_knot_is_its_parents_object_and_a_cosmic_ray_is_none(tmp_path):
    first = {"ra": [1.0], "dec": [1.0]}
    second = {"ra": [1.0] * 4, "dec": [1.0] * 4, "is_primary": [False, False, True, False]}
    second["parent_id"] = 2 * 10**8 + np.array([2, 3, -2 * 10**8, -2 * 10**8])
    parts, _ = link(tmp_path, [first, second])
    assert parts[1].rows()["object_id"].tolist() == [10**8 + 1] * 3 + [0]


def test_tiles_that_overlap_no_other_are_not_matched(tmp_path):
    apart = [{"ra": [ra, ra + 0.01], "dec": [0, 0]} for ra in (1, 1.1, 1.2)]
    parts, homes = link(tmp_path, [*apart, {"ra": [np.nan], "dec": [np.nan]}])
    assert [part.links for part in parts] == [None] * 4 and len(homes) == 4
    np.testing.assert_array_equal(column(parts, "object_id"), column(parts, "id"))
