"""Each kind of PSF file gives the star that its own library draws."""

import galsim
import galsim.des
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from photutils.psf import GriddedPSFModel, ImagePSF

from psf_samples import drawn, grid, lopsided
from skytree.config import load_config
from skytree.core.errors import SkytreeError
from skytree.io.check import check
from skytree.io.discover import find_tiles
from skytree.io.psf.files import given_psf

SHAPE = (300, 400)


@pytest.fixture
def read(tmp_path):
    """The pictures and notes that each image of a file gets from these HDUs."""

    def read(*hdus, images=({},), oversampling=None, suffix="", name="psf.fits"):
        first = [] if isinstance(hdus[0], fits.PrimaryHDU) else [fits.PrimaryHDU()]
        fits.HDUList([*first, *hdus]).writeto(tmp_path / name, overwrite=True)
        chips = [fits.ImageHDU(np.ones(SHAPE, "u1"), fits.Header(c), "SCI") for c in images]
        fits.HDUList([fits.PrimaryHDU(), *chips]).writeto(tmp_path / "image.fits", overwrite=True)
        config = load_config(tmp_path / "image.fits", {"psf.image": f"{tmp_path / name}{suffix}"})
        return [given_psf(tile, oversampling) for tile in find_tiles(config)]

    return read


def star(pictures, x, y):
    picture = pictures.at(x, y)
    steps = np.arange(-8, 9)
    across, up = (
        centre + (steps - place % 1) * pictures.oversampling
        for centre, place in zip(pictures.centre, (x, y), strict=True)
    )
    return ImagePSF(picture, origin=(0, 0))(*np.meshgrid(across, up))


def assert_alike(pictures, x, y, expected, share=0.003):
    np.testing.assert_allclose(star(pictures, x, y), expected, atol=share * expected.max())


@pytest.mark.parametrize(("cards", "key"), [({}, 3), ({"OVERSAMP": 3}, None), ({"OVERSAMP": 2}, 3)])
def test_a_picture_is_oversampled_as_the_config_or_else_its_header_says(read, cards, key):
    [(pictures, notes)] = read(
        fits.PrimaryHDU(7 * lopsided(3), fits.Header(cards)), oversampling=key
    )
    assert_alike(pictures, 9.3, 7.6, drawn(ImagePSF(lopsided(3), oversampling=3), 9.3, 7.6))
    assert not notes


@pytest.mark.parametrize(("side", "centre"), [(25, 12), (24, 12), (24, 11.5), (25, 9.3)])
def test_the_star_is_found_wherever_it_is_in_the_picture(read, side, centre):
    profile = np.exp(-0.5 * ((np.arange(side) - centre) / 2) ** 2)
    [(pictures, _)] = read(fits.PrimaryHDU(np.outer(profile, profile)))
    assert pictures.centre == pytest.approx((centre, centre), abs=0.02)


def test_webbpsfs_finer_picture_is_summed_over_pixels(read):
    optics = lopsided(4, fwhm=1.5)[1:, 1:] + lopsided(4, fwhm=1.5)[:-1, :-1]
    optics = np.pad(optics, 2)
    binned = optics.reshape(33, 4, 33, 4).sum(axis=(1, 3))
    fine, coarse = ({"OVERSAMP": factor, "DET_SAMP": 4} for factor in (2, 1))
    hdus = {
        "OVERSAMP": (optics.T, fine),
        "DET_SAMP": (binned.T, coarse),
        "OVERDIST": (optics, fine),
        "DET_DIST": (binned, coarse),
    }
    hdus = [fits.ImageHDU(data, fits.Header(cards), name) for name, (data, cards) in hdus.items()]
    for suffix, oversampling in ("", 4), ("[det_dist]", 1):
        [(pictures, notes)] = read(*hdus, suffix=suffix)
        assert pictures.oversampling == oversampling and not notes
        assert_alike(pictures, 20, 20, binned[8:-8, 8:-8] / binned.sum())


def test_webbpsfs_grid_gives_y_before_x(read):
    model = grid((0, 400), (0, 150, 300))
    order = np.lexsort(model.grid_xypos.T[::-1])
    cards = {f"DET_YX{k}": str((y, x)) for k, (x, y) in enumerate(1.0 * model.grid_xypos[order])}
    [(pictures, _)] = read(fits.PrimaryHDU(model.data[order], fits.Header(cards | {"OVERSAMP": 4})))
    assert_alike(pictures, 350.2, 40.7, drawn(model, 350.2, 40.7))


def test_each_chip_has_its_own_half_of_an_stsci_grid_under_any_name(read, tmp_path):
    x, y = np.arange(7) * 682, np.array([0, 682, 1365, 2048, 2049, 2730, 3413, 4096])
    cards = {"NXPSFS": 7, "NYPSFS": 8} | {f"IPSFX{k + 1:02}": v for k, v in enumerate(x)}
    cards |= {f"JPSFY{k + 1:02}": v for k, v in enumerate(y)}
    library = fits.PrimaryHDU(grid(x, y).data, fits.Header(cards))
    chips = read(library, images=[{"CCDCHIP": 2}, {"CCDCHIP": 1}], name="my_own_psf.fits")
    library.writeto(path := str(tmp_path / "STDPSF_WFC3UV_F606W.fits"))
    for number, (pictures, _) in enumerate(chips, 1):
        model = GriddedPSFModel.read(path, format="stdpsf", detector_id=number)
        assert_alike(pictures, 300.4, 200.1, drawn(model, 300.4, 200.1))
    with pytest.raises(SkytreeError, match="2 detectors, and no CCDCHIP"):
        read(library)


def psfex(fwhm=3.0, **changes):
    """Of degree 2, with samples 0.8 pixels apart."""
    plain = lopsided(1.25, fwhm=fwhm, lobe=0)
    basis = [plain, *(lopsided(1.25, fwhm=fwhm, angle=angle) - plain for angle in range(5))]
    column = fits.Column("PSF_MASK", f"{np.size(basis)}E", dim="(41,41,6)", array=[basis])
    cards = {"POLNAXIS": 2, "POLNGRP": 1, "POLDEG1": 2, "PSF_SAMP": 0.8, "PSFNAXIS": 3}
    cards |= {"PSFAXIS1": 41, "PSFAXIS2": 41, "PSFAXIS3": 6}
    for k, (name, side) in enumerate(zip(("X_IMAGE", "Y_IMAGE"), SHAPE[::-1], strict=True), 1):
        cards |= {
            f"POLGRP{k}": 1,
            f"POLNAME{k}": name,
            f"POLZERO{k}": side / 2,
            f"POLSCAL{k}": side,
        }
    return fits.BinTableHDU.from_columns([column], fits.Header(cards | changes), name="PSF_DATA")


def test_each_ccd_has_its_own_psfex_model_as_galsim_reads_it(read):
    hdus = psfex(3.0), psfex(4.0)
    for hdu, (pictures, _) in zip(hdus, read(*hdus, images=[{}, {}]), strict=True):
        assert pictures.oversampling == 1.25
        for x, y in (0, 225), (300, 75):
            expected = galsim.des.DES_PSFEx(hdu).getPSFArray(galsim.PositionD(x + 1, y + 1))
            np.testing.assert_allclose(pictures.at(x, y), expected, atol=1e-5 * expected.max())


def test_a_psfex_model_may_be_constant(read):
    [(pictures, _)] = read(psfex(POLNAXIS=0, POLNGRP=0, PSFAXIS3=1))
    assert_alike(pictures, 50, 50, drawn(ImagePSF(lopsided(lobe=0)), 50, 50), 0.01)


def test_what_is_guessed_is_noted(read):
    [(pictures, notes)] = read(fits.PrimaryHDU(np.array([lopsided(), lopsided(fwhm=4)])))
    assert "mean" in notes[0]
    np.testing.assert_allclose(pictures.at(0, 0), (lopsided() + lopsided(fwhm=4)) / 2)
    assert "psf.fits[1]" in read(fits.ImageHDU(lopsided()), fits.ImageHDU(lopsided()))[0][1][0]

    wcs = WCS({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -1e-5, "CDELT2": 1e-5})
    finer = fits.PrimaryHDU(lopsided(2), fits.Header({"PIXELSCL": 0.018}))
    assert read(finer, images=[wcs.to_header()])[0][1][0].endswith("psf.oversampling to 2")
    assert not read(finer, images=[wcs.to_header()], oversampling=2)[0][1]


@pytest.mark.parametrize(
    ("hdus", "cause"),
    [
        ([fits.ImageHDU(-lopsided())], "positive"),
        ([fits.ImageHDU(lopsided()[:2])], "3 to 2049 pixels"),
        ([fits.ImageHDU(lopsided(), fits.Header({"OVERSAMP": 0}))], "psf.oversampling"),
        ([fits.ImageHDU(lopsided(), fits.Header({"DET_YX0": "middle"}))], "DET_YX0"),
        ([fits.PrimaryHDU(lopsided(), fits.Header({"NXPSFS": 3}))], "STScI"),
        ([fits.BinTableHDU()], "no image and no PSFEx"),
        ([psfex(POLNAME2="MAG_AUTO")], "MAG_AUTO"),
        ([psfex(POLDEG1=3)], "6 pictures for 10 terms"),
        ([psfex(PSFAXIS1=99)], "does not hold"),
        ([psfex(), psfex()], r"psf.fits\[1\]"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(read, hdus, cause):
    with pytest.raises(SkytreeError, match=f"psf.fits: .*{cause}"):
        read(*hdus)


def test_check_says_how_the_file_was_read(read, tmp_path):
    read(psfex())
    text, status = check(load_config(tmp_path / "image.fits", {"psf.image": tmp_path / "psf.fits"}))
    assert status == 0 and "41 x 41, oversampling 1.25, at 5 x 5 places" in text
