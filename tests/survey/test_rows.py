import runpy
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

from skytree.columns import catalog_columns
from skytree.config import load_config
from skytree.flags import Flag
from skytree.io.discover import find_tiles
from skytree.survey import job, overlaps, progress, rows


@pytest.mark.parametrize("frame", [("RA---TAN", "DEC--TAN"), ("GLON-TAN", "GLAT-TAN")])
def test_angles_and_errors_on_the_sky_agree_with_astropy(tmp_path, frame):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = frame, (359.999, 70)
    wcs.wcs.cd = np.array([[-0.8, 1.2], [0.6, 1.6]]) / 3600  # turned, with oblong pixels
    fits.writeto(tmp_path / "a.fits", np.ones((50, 50), "f4"), wcs.to_header())
    (tile,) = find_tiles(load_config(tmp_path / "a.fits"))
    rng = np.random.default_rng(0)
    (x, y), theta, errors = rng.uniform(0, 49, (2, 6)), rng.uniform(-90, 90, 6), (0.1, 0.3)
    sources = {"x": x, "y": y, "theta": theta, "xerr": 0 * x + errors[0], "yerr": 0 * x + errors[1]}
    sky = rows.on_the_sky(tile.wcs, sources)

    def icrs(x, y):
        return wcs.pixel_to_world(x, y).icrs

    here = icrs(x, y)
    assert SkyCoord(sky["ra"], sky["dec"], unit="deg").separation(here).arcsec.max() < 1e-4
    along = icrs(x + np.cos(np.radians(theta)), y + np.sin(np.radians(theta)))
    np.testing.assert_allclose(
        sky["position_angle"], here.position_angle(along).deg % 180, atol=0.01
    )
    dx, dy = rng.normal(0, errors, (6, 4000, 2)).T
    east, north = here.spherical_offsets_to(icrs(x + dx, y + dy))
    np.testing.assert_allclose(sky["raerr"], east.arcsec.std(axis=0), rtol=0.05)
    np.testing.assert_allclose(sky["decerr"], north.arcsec.std(axis=0), rtol=0.05)


def test_only_positive_fluxes_have_magnitudes():
    got = rows.magnitudes({"flux_a": np.array([100, 0, -5.0]), "fluxerr_a": np.ones(3)}, 25)
    np.testing.assert_allclose(got["mag_a"], [20, np.nan, np.nan])
    np.testing.assert_allclose(got["magerr_a"], [0.010857, np.nan, np.nan], rtol=1e-4)


def test_ids_are_unique_survive_a_spreadsheet_and_ignore_order():
    names = [f"tile{number}" for number in range(20_000)]  # enough for some hashes to collide
    bases = job.id_bases(names)
    assert len(set(bases.values())) == len(names)
    assert max(bases.values()) + job.IDS_PER_TILE <= 10**15
    assert bases == job.id_bases(reversed(names))


def duplicates(*tiles):
    """Tiles of 100 one-arcsecond pixels: each a dict of its corner's `ra` and its rows' values."""
    tables, finished = {}, []
    for number, tile in enumerate(tiles):
        x = np.array(tile["x"], float)
        summary = {"width": 100, "height": 100, "pixel_scale": 1, "fwhm": 2}
        summary["depth_mag"] = tile.get("depth", 24)
        tables[number] = {
            "x": x,
            "y": 0 * x + 50,
            "ra": (tile["ra"] + x) / 3600 % 360,
            "dec": 0 * x,
            "r50": 0 * x + tile.get("r50", 1),
            "flags": np.full(len(x), int(tile.get("flags", 0))),
            "is_primary": np.ones(len(x), bool),
        }
        cap = overlaps.cap_around(tables[number], summary)
        finished.append(job.Finished(number, "", summary, cap, [], job.Effort()))
    return [sorted(d) for d in overlaps.find_duplicates(finished, lambda tile: tables[tile.name])]


def test_the_sight_farther_from_an_edge_is_primary_even_across_ra_zero():
    left, right = {"ra": -80, "x": [10, 70, 95, 80]}, {"ra": -20, "x": [10.3, 35.2, 90]}
    assert duplicates(left, right) == [[2], [0]]


def test_a_much_deeper_tile_wins_unless_its_sight_is_cut():
    shallow, deep = {"ra": 0, "x": [70]}, {"ra": 60, "x": [10], "depth": 26}
    assert duplicates(shallow, deep) == [[0], []]
    assert duplicates(shallow, deep | {"flags": Flag.MASKED}) == [[], [0]]


def test_a_large_galaxy_cut_by_an_edge_is_still_one_object():
    cut, whole = {"ra": 0, "x": [94], "r50": 4, "flags": Flag.EDGE}, {"ra": 60, "x": [41], "r50": 9}
    assert duplicates(cut, whole) == [[0], []]


def test_a_pair_that_one_tile_resolves_stays_two_objects():
    assert sum(map(len, duplicates({"ra": 0, "x": [50, 51.5]}, {"ra": 0, "x": [50.6]}))) == 1


def test_a_patch_seen_many_times_keeps_one_sight_of_each_object():
    rng = np.random.default_rng(0)
    visits = [{"ra": 0, "x": rng.normal([20, 50, 80], 0.2)} for _ in range(40)]
    beaten = duplicates(*visits, {"ra": 0, "x": []})
    assert np.bincount(np.concatenate(beaten).astype(int)).tolist() == [39, 39, 39]


def test_a_batch_log_gets_a_line_a_minute_with_the_time_left(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    told = progress.Progress(quiet=False)
    with told.counting(100 * 10**6):
        for now[0] in range(1, 101):
            told.advance(10**6)
    assert capsys.readouterr().err == "61% of 100 Mpx done, 0:00:39 left\n"


def test_no_column_is_declared_twice():
    names = [column.name.lower() for column in catalog_columns([3, 5])]
    assert len(set(names)) == len(names)


def test_the_catalog_page_is_current():
    script = runpy.run_path(Path(__file__).parents[2] / "docs" / "make_catalog_page.py")
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["page"](), "run: python docs/make_catalog_page.py"
