"""What is written for DS9, PSFEx, SCAMP and photutils, read back by those tools."""

import shutil
import subprocess

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from photutils.segmentation import SourceCatalog

import skytree
from skytree import demo

FWHM, SIDE = 3.2, 640
WCS_ERROR = np.array([9.0, -6.0])  # pixels, put into the header for SCAMP to find


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program} (apt)")


def call(folder, *words):
    quiet = "-CHECKPLOT_TYPE NONE -WRITE_XML N -VERBOSE_TYPE QUIET -NTHREADS 1"
    subprocess.run([*words, *quiet.split()], cwd=folder, check=True, timeout=120)


def run_on(image, **settings):
    settings |= {"output.ldac": True, "output.report": False}
    return skytree.run(image, settings, out=image.with_name("out"), quiet=True)


@pytest.fixture(scope="module")
def exposure(tmp_path_factory):
    """A turned exposure with a wrong WCS, run in chunks. Gives the sky, image and LDAC file."""
    sky = demo.random_sky((SIDE, SIDE), seed=3)
    cos, sin = np.cos(0.4), np.sin(0.4)
    sky.wcs.wcs.pc = [[cos, -sin], [sin, cos]]
    truth = sky.truth
    truth["ra"], truth["dec"] = sky.wcs.pixel_to_world_values(truth["x"], truth["y"])
    hdu = demo.observe(sky, fwhm=FWHM)
    hdu.header["CRPIX1"] += WCS_ERROR[0]
    hdu.header["CRPIX2"] += WCS_ERROR[1]
    hdu.header["FILTER"] = "it's r"
    image = tmp_path_factory.mktemp("exposure") / "field.fits"
    hdu.writeto(image)
    run = run_on(image, **{"photometry.apertures": [12, 4], "compute.chunk_size": SIDE // 2})
    return sky, image, run.directory / "tiles/field/field.ldac"


def test_regions_are_the_rows_in_ds9s_pixels(seen):
    regions = pytest.importorskip("regions")
    rows = seen.catalog[seen.catalog["tile"] == "tile2"]
    shapes = regions.Regions.read(seen.directory / "tiles/tile2/sources.reg", format="ds9")
    assert [int(shape.meta["tag"][1]) for shape in shapes] == rows["id"].tolist()
    centres = np.array([shape.center.xy for shape in shapes])  # the reader counts from 0
    assert np.allclose(centres, np.c_[rows["x"], rows["y"]], atol=1e-3)
    largest = rows["area"].argmax()
    assert shapes[largest].width > shapes[largest].height
    assert shapes[largest].angle.value == pytest.approx(rows["theta"][largest], abs=0.1)


def test_a_label_of_the_segmentation_image_is_the_segment_of_a_row(seen):
    segments, rows = seen.segmentation("tile3"), seen.catalog[seen.catalog["tile"] == "tile3"]
    light = seen.image("tile3") - seen.image("tile3", "sky")
    theirs, ours = SourceCatalog(light, segments), rows[segments.labels - 1]
    assert (ours["segment"] == segments.labels).all()
    assert (ours["area"] == segments.areas).mean() > 0.95
    clear = (ours["snr"] > 30) & (ours["blendedness"] < 0.01)
    assert np.median(theirs.segment_flux[clear] / ours["flux_iso"][clear]) == pytest.approx(1, 0.03)


def test_ldac_has_the_primary_rows_with_pixels_counted_from_one(exposure):
    _, image, ldac = exposure
    run = skytree.open(image.with_name("out"))
    with fits.open(ldac) as hdus:
        hdus.verify("exception")
        header = fits.Header.fromstring("\n".join(hdus["LDAC_IMHEAD"].data[0][0]), sep="\n")
        objects = Table(hdus["LDAC_OBJECTS"].data)
    rows = run.catalog[objects["NUMBER"] - 1]
    assert sorted(objects["SKYTREE_ID"]) == run.catalog["id"][run.catalog["is_primary"]].tolist()
    assert (objects["XWIN_IMAGE"] == rows["x"] + 1).all()
    assert np.allclose(objects["FLUX_APER"][:, 1], rows["flux_aper2"])
    ra, dec = WCS(header).all_pix2world(objects["XWIN_IMAGE"], objects["YWIN_IMAGE"], 1)
    assert np.allclose([ra, dec], [objects["ALPHA_J2000"], objects["DELTA_J2000"]], 0, 1e-8)
    assert header["FILTER"] == "it's r"
    assert all(np.isfinite(column).all() for column in objects.itercols())


def test_a_vignette_is_the_cutout_less_the_sky_without_the_neighbours(exposure):
    _, image, ldac = exposure
    run, objects = skytree.open(image.with_name("out")), fits.getdata(ldac, "LDAC_OBJECTS")
    at_edge = neighboured = 0
    for number, vignette in zip(objects["NUMBER"][::5], objects["VIGNET"][::5], strict=True):
        source, side = run.catalog[number - 1], len(vignette)
        light = run.cutout(source, side) - run.cutout(source, side, "sky")
        others = ~np.isin(run.cutout(source, side, "segmentation"), [0, number])
        assert np.allclose(vignette, np.where(others | np.isnan(light), -1e30, light), atol=0.01)
        at_edge, neighboured = at_edge + np.isnan(light).any(), neighboured + others.any()
    assert at_edge and neighboured


def test_a_blank_image_gives_an_empty_ldac(tmp_path):
    fits.writeto(tmp_path / "blank.fits", np.ones((40, 50), "f4"))
    run = run_on(tmp_path / "blank.fits")
    assert len(fits.getdata(run.directory / "tiles/blank/blank.ldac", "LDAC_OBJECTS")) == 0


@needs("psfex")
def test_psfex_finds_the_true_psf(exposure, tmp_path):
    call(tmp_path, "psfex", shutil.copy(exposure[2], tmp_path), "-CHECKIMAGE_TYPE", "NONE")
    header, model = fits.getheader(tmp_path / "field.psf", 1), fits.getdata(tmp_path / "field.psf")
    assert header["ACCEPTED"] > 40 and header["CHI2"] < 1.5
    psf = model["PSF_MASK"][0][0]
    dy, dx = (np.indices(psf.shape) - len(psf) // 2) * header["PSF_SAMP"]
    core = FWHM / (2 * np.sqrt(2 ** (1 / demo.MOFFAT_BETA) - 1))
    steps = np.linspace(-0.4, 0.4, 5)  # across a pixel
    radii = np.hypot(dx[..., None, None] + steps, dy[..., None, None] + steps[:, None])
    true = ((1 + (radii / core) ** 2) ** -demo.MOFFAT_BETA).sum(axis=(2, 3))
    assert abs(psf / psf.sum() - true / true.sum()).max() < 0.03 * true.max() / true.sum()


def write_reference(path, truth, ldac):
    """The true stars as SCAMP's local reference catalog."""
    stars = truth[truth["kind"] == "star"]
    table = Table({"X_WORLD": stars["ra"], "Y_WORLD": stars["dec"], "MAG": stars["mag"]})
    table["ERRA_WORLD"] = table["ERRB_WORLD"] = np.float32(1e-6)
    table["MAGERR"], table["OBSDATE"], table["FLAGS"] = np.float32(0.01), 2023.0, np.int16(0)
    with fits.open(ldac) as hdus, path.open("wb") as file:
        file.write(ldac.read_bytes()[: hdus.fileinfo(2)["hdrLoc"]])
    fits.append(path, np.array(table), fits.Header({"EXTNAME": "LDAC_OBJECTS"}), verify=False)


@needs("scamp")
def test_scamp_mends_a_wrong_wcs_and_skytree_reads_its_answer(exposure, tmp_path):
    sky, image, ldac = exposure
    write_reference(tmp_path / "reference.cat", sky.truth, ldac)
    local = "-ASTREF_CATALOG FILE -ASTREFCAT_NAME reference.cat -DISTORT_DEGREES 1 -MATCH_RESOL 0.5"
    call(tmp_path, "scamp", shutil.copy(ldac, tmp_path), *local.split())

    def median_error(run):
        rows = run.catalog[(run.catalog["class"] == "star") & (run.catalog["snr"] > 50)]
        found = SkyCoord(np.array(rows["ra"]), np.array(rows["dec"]), unit="deg")
        return np.median(found.separation(sky.wcs.pixel_to_world(rows["x"], rows["y"])).arcsec)

    assert median_error(skytree.open(image.with_name("out"))) > 3
    shutil.copy(image, tmp_path)  # beside field.head
    assert median_error(run_on(tmp_path / image.name)) < 0.01
