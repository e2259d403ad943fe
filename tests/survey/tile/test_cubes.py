"""Runs on spectral cubes."""

from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS

import cube_samples
import skytree

L1448 = Path(__file__).parents[4] / "shared/real/l1448_cube/l1448_13co.fits"


def run(*paths, out, **settings):
    config = {"tiles": [str(path) for path in paths], "cube": True, **settings}
    return skytree.run(config, out=out, quiet=True)


def test_catalog_and_segments_are_in_the_cubes_own_coordinates(tmp_path):
    cube, truth = cube_samples.simulate((32, 64, 96), snr=(60, 90))
    path = cube_samples.write(tmp_path / "cube.fits", cube)
    blank = cube_samples.write(tmp_path / "blank.fits", np.full((4, 8, 8), np.nan, "f4"))
    finished = run(path, blank, out=tmp_path / "out", compute={"chunk_size": 64})
    assert not finished.failed and "blank or constant" in finished.summary()
    assert len(finished.catalog) == len(truth)
    rows = finished.catalog[cube_samples.match(truth, finished.catalog)]

    places = truth["x"], truth["y"], truth["channel"]
    ra, dec, speed = WCS(fits.getheader(path)).pixel_to_world_values(*places)
    step = abs(cube_samples.STEP)
    np.testing.assert_allclose(np.c_[rows["ra"], rows["dec"]], np.c_[ra, dec], atol=4e-4)
    assert (abs(rows["spectral_centre"] - speed / 1000) < 0.2 * step * truth["sigma"]).all()
    np.testing.assert_allclose(rows["spectral_width"], 2.355 * step * truth["sigma"], rtol=0.15)
    np.testing.assert_allclose(rows["flux_total"], step * truth["flux"], rtol=0.15)
    assert rows["spectral_centre"].unit == units.km / units.s
    assert rows["flux_total"].unit == units.K * units.km / units.s

    segments, header = fits.getdata(tmp_path / "out/tiles/cube/segmentation.fits", header=True)
    index = WCS(header).world_to_array_index_values(ra, dec, speed)
    assert segments[index].tolist() == rows["segment"].tolist()
    assert np.bincount(segments.ravel())[rows["segment"]].tolist() == rows["voxels"].tolist()
    assert run(path, out=tmp_path / "out", compute={"chunk_size": 64}).record["reused"] == 1


def test_cube_refuses_forced_photometry_and_injection(tmp_path):
    path = cube_samples.write(tmp_path / "cube.fits", np.zeros((4, 8, 8), "f4"))
    with pytest.raises(skytree.SkytreeError, match="`cube` and `photometry"):
        run(path, out=tmp_path, photometry={"positions": "stars.csv"})
    with pytest.raises(skytree.SkytreeError, match="images only"):
        skytree.inject({"tiles": [str(path)], "cube": True})


def test_cube_too_large_for_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 1000)
    with pytest.raises(skytree.SkytreeError, match="cut it into smaller cubes"):
        run(cube_samples.write(tmp_path / "cube.fits", np.zeros((4, 8, 8), "f4")), out=tmp_path)


@pytest.mark.skipif(not L1448.exists(), reason="needs ../shared/real/l1448_cube")
def test_brightest_clumps_of_l1448_lie_on_astrodendros_leaves(tmp_path):
    astrodendro = pytest.importorskip("astrodendro")
    rows = run(L1448, out=tmp_path).catalog
    rows.sort("flux_peak", reverse=True)
    tree = astrodendro.Dendrogram.compute(
        fits.getdata(L1448), min_value=1.5, min_delta=0.5, min_npix=20
    )
    leaves = np.concatenate([np.column_stack(leaf.indices()) for leaf in tree.leaves])
    for row in rows[:10]:
        assert np.linalg.norm(leaves - [row["channel"], row["y"], row["x"]], axis=1).min() < 2
