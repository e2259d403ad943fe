"""A run folder that release 0.1.0 wrote opens whole, and takes a new run."""

import json
import os
import re
import tarfile
import warnings

import numpy as np
import pytest
from astropy.io import fits

import skytree
from release.record import HERE, STORED_AT
from skytree.config import load_config


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(HERE / "run-0.1.0.tar.xz") as packed:
        for member in packed:
            path = tmp_path / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(packed.extractfile(member).read())
    return skytree.open(tmp_path / "run")


def moved_record(run):
    """The run's record, with its paths leading to where the archive was unpacked."""
    return json.loads(json.dumps(run.record).replace(STORED_AT, str(run.directory.parent)))


def test_every_table_opens_with_all_its_rows_and_columns(stored):
    for table, file, hdu in [
        (stored.catalog, "catalog.fits", "CATALOG"),
        (stored.tiles, "catalog.fits", "TILES"),
        (stored.forced, "forced.fits", "CATALOG"),
    ]:
        written = fits.getdata(stored.directory / file, hdu)
        assert len(table) == len(written) > 0
        for name in written.names:
            null = {"f": np.nan, "U": ""}.get(table[name].dtype.kind, 0)
            np.testing.assert_array_equal(np.ma.filled(table[name], null), np.array(written[name]))
    assert len(stored.catalog) == stored.record["rows"]
    assert list(stored.tiles["status"]) == ["done"] and not stored.failed
    assert sorted(stored.forced["band"]) == ["g"] * 5 + ["r"] * 5


def test_the_segmentation_holds_the_catalogs_segments(stored):
    segments = stored.segmentation()
    rows = stored.catalog[stored.catalog["area"] > 0]
    assert list(segments.labels) == list(rows["segment"])
    assert list(segments.areas) == list(rows["area"])


def test_the_summary_tells_of_the_run(stored):
    summary = stored.summary()
    assert "1 of 1 tiles done" in summary and "5 of 5 positions" in summary
    assert f"{stored.catalog['is_primary'].sum()} sources" in summary


def test_the_stored_config_leads_to_the_images(stored):
    config = load_config(stored.record["config"])
    assert config.bands == ("r", "g") and len(config.photometry.apertures) == 2
    image = skytree.Run(stored.directory, moved_record(stored)).image()
    np.testing.assert_array_equal(
        image, fits.getdata(stored.directory.parent / "input/field-r.fits")
    )


def test_it_says_that_it_has_no_model_and_can_be_explored_without(stored):
    run = skytree.Run(stored.directory, moved_record(stored))
    for wanted in run.model, run.psf:
        with pytest.raises(skytree.SkytreeError, match=r"by skytree 0\.1\.0.*run it again"):
            wanted()
    with warnings.catch_warnings(action="ignore"):  # the unpacked images are newer than the run
        assert "No model: " in run.explore().html


def test_an_image_that_is_newer_than_the_run_is_read_with_a_warning(stored):
    os.utime(stored.directory.parent / "input/field-r.fits", (2**32, 2**32))
    with pytest.warns(UserWarning, match="changed"):
        skytree.Run(stored.directory, moved_record(stored)).image()


def test_a_new_run_into_the_folder_replaces_the_old_and_finds_its_bright_sources(stored):
    bright = stored.catalog[stored.catalog["is_primary"] & (stored.catalog["snr"] > 30)]
    skytree.run(moved_record(stored)["config"], quiet=True)
    new = skytree.open(stored.directory)
    assert new.record["reused"] == 0 and not new.failed
    assert len(new.forced) == 10 and len(new.segmentation().labels)
    assert list(new.tiles["tile"]) == list(stored.tiles["tile"]) == ["field"]
    assert set(new.catalog["id"] - new.catalog["segment"]) == set(bright["id"] - bright["segment"])
    gaps = np.hypot(*(np.subtract.outer(bright[axis], new.catalog[axis]) for axis in "xy"))
    assert len(bright) and gaps.min(axis=1).max() < 1


def test_the_stored_files_name_no_machine(stored):
    assert stored.record["devices"] == ["cpu on node"]
    for path in stored.directory.parent.rglob("*"):
        if path.is_file():
            assert not re.search(rb"/(tmp|home|root|work|Users)/", path.read_bytes()), path
