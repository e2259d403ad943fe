"""Every config key, declared once. The loader, the reference page and `init` read these."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from skytree.config.values import (
    BAND,
    BITS,
    BOOLEAN,
    HDU,
    LENGTH,
    LEVEL_OR_PATH,
    NONE,
    PATH,
    POSITIVE_OR_NONE,
    TEXT,
    Kind,
    Length,
    choice,
    integer,
    list_of,
    number,
    or_word,
)

CONFIG_VERSION = 1
CHECK_IMAGES = ("segmentation", "sky", "noise", "significance", "residual", "depth", "mask")
SUM = "sum"
WEIGHT_TYPE = choice(
    "inverse_variance",
    "weight",
    "variance",
    "rms",
    ivar="inverse_variance",
    invvar="inverse_variance",
    relative="weight",
    map_weight="weight",
    var="variance",
    map_var="variance",
    sigma="rms",
    error="rms",
    map_rms="rms",
)


def key(default: Any, kind: Kind, meaning: str, *, unset: str = "") -> Any:
    """Declare a key. `unset` says what happens when one whose default is None is left out."""
    return field(default=default, metadata={"kind": kind, "meaning": meaning, "unset": unset})


@dataclass(frozen=True)
class ImageSettings:
    """How to read one image. These keys go in a tile's entry, or under `input` for all tiles."""

    image: Path | None = key(None, PATH, "The image: a file, a folder or a glob.")
    name: str | None = key(
        None, TEXT, "The tile's name, which `$tile` stands for.", unset="from the file's name"
    )
    hdu: int | str | None = key(None, HDU, "The HDU to read.", unset="every science image")
    plane: int | None = key(
        None, integer(0, 10**6), "The plane of a cube to read as an image; the first is 0."
    )
    weight: Path | Literal["none"] | None = key(
        None, or_word(PATH, NONE, NONE), "The weight map's file.", unset="found by convention"
    )
    weight_hdu: int | str | None = key(None, HDU, "The weight map's HDU.", unset="the image's")
    weight_type: str | None = key(
        None,
        WEIGHT_TYPE,
        "What the weight map holds; `weight` is an inverse variance of any scale.",
        unset="from its name",
    )
    mask: Path | Literal["none"] | None = key(
        None, or_word(PATH, NONE, NONE), "The mask's file.", unset="found by convention"
    )
    mask_hdu: int | str | None = key(None, HDU, "The mask's HDU.", unset="the image's")
    mask_bits: tuple[int | str, ...] | None = key(
        None, BITS, "The mask bits that make a pixel bad.", unset="the observatory's, else all"
    )
    saturated_bits: tuple[int | str, ...] | None = key(
        None, BITS, "The mask bits that mark saturation.", unset="the observatory's"
    )
    zero_is_blank: bool | None = key(
        None,
        or_word(BOOLEAN, "auto", None),
        "Whether pixels of exactly zero are blank.",
        unset="long runs of them are",
    )
    pixel_area: bool | None = key(
        None,
        or_word(BOOLEAN, "auto", None),
        "Whether to multiply each pixel by its relative area on the sky.",
        unset="in space telescopes' frames that are not resampled",
    )
    gain: float | None = key(
        None, POSITIVE_OR_NONE, "Electrons per image unit.", unset="from the header"
    )
    gain_keyword: str | None = key(
        None,
        TEXT,
        "The card that holds the gain. `gain` is then for headers that lack it.",
        unset="the usual cards",
    )
    saturation: float | None = key(
        None, POSITIVE_OR_NONE, "The saturation level, in image units.", unset="from the header"
    )
    saturation_keyword: str | None = key(
        None,
        TEXT,
        "The card that holds that level. `saturation` is then for headers that lack it.",
        unset="the usual cards",
    )
    sky: float | Path | None = key(
        None,
        LEVEL_OR_PATH,
        "The sky in image units: one level, or a FITS map of the image's shape.",
        unset="measured",
    )
    sky_hdu: int | str | None = key(None, HDU, "That map's HDU.", unset="the image's")
    sky_scale: float | None = key(
        None,
        number(32, 1e6),
        "Light wider than this many pixels is sky. Above half the image's side, the sky is "
        "nearly a plane.",
        unset="chosen for each tile",
    )
    noise: float | None = key(
        None,
        number(1e-40, 1e40),
        "The noise of a blank pixel of median weight, in image units.",
        unset="measured",
    )
    zeropoint: float | None = key(
        None, number(-100, 100), "The AB magnitude of one image unit.", unset="from the header"
    )
    mjd: float | None = key(
        None,
        number(0, 1e5),
        "The exposure's start, as a modified Julian date.",
        unset="from the header",
    )
    header: Path | Literal["none"] | None = key(
        None,
        or_word(PATH, NONE, NONE),
        "A text file of cards that override the image's, as SCAMP writes.",
        unset="the `.head` file beside the image",
    )


@dataclass(frozen=True)
class Detection:
    """What counts as a source."""

    false_per_megapixel: float = key(
        5.0, number(1e-6, 1e4), "Noise peaks to let through, per million pixels."
    )
    threshold: float | None = key(
        None,
        number(3, 30),
        "The least peak of the filtered image, in sigmas. It replaces `false_per_megapixel`.",
        unset="from that rate",
    )
    crowded: bool | None = key(
        None,
        or_word(BOOLEAN, "auto", None),
        "Whether the sources are mostly stars, so that a blend is split into points.",
        unset="if three quarters of the bright ones are",
    )
    artefacts: bool = key(
        True, BOOLEAN, "Whether to look for trails, ghosts, nebulae and the readout's faults."
    )
    band: str | None = key(
        None,
        BAND,
        f"The band to detect on, or `{SUM}` for the weighted sum of all, on the first's pixels.",
        unset="the first of `bands`",
    )


@dataclass(frozen=True)
class Psf:
    """The point-spread function, or the stars to measure it on. Any key may map bands to values."""

    fwhm: Length | None = key(None, LENGTH, "The stars' width.", unset="measured")
    image: Path | None = key(
        None,
        PATH,
        "A FITS picture of the PSF, a PSFEx model, an STScI grid or a WebbPSF file.",
        unset="measured",
    )
    oversampling: float | None = key(
        None,
        number(0.1, 100),
        "How many of that picture's pixels span one of the tile's.",
        unset="from its file, else 1",
    )
    stars: Path | None = key(
        None,
        PATH,
        "A table of `ra` and `dec`, or `x` and `y`: the only stars to measure it on.",
        unset="they are found",
    )


@dataclass(frozen=True)
class Photometry:
    """What to measure besides the fluxes that every catalog has."""

    apertures: tuple[Length, ...] = key(
        (Length(5.0),), list_of(LENGTH, 32), "The radii of `flux_aper1`, `flux_aper2` and so on."
    )
    positions: Path | None = key(
        None, PATH, "A table of `ra` and `dec`, or `x` and `y`, for forced photometry."
    )


@dataclass(frozen=True)
class SkyCalibration:
    """Corrections to each image's WCS and zero point. The files themselves are never changed."""

    reference: Path | None = key(
        None,
        PATH,
        "A table of `ra`, `dec` and optionally `mag` or `mag_BAND`, to fit each image to.",
    )
    align: bool = key(
        False, BOOLEAN, "Apply the offsets that are measured between bands and between epochs."
    )


@dataclass(frozen=True)
class Output:
    """What to write besides the catalog and the objects, as FITS and CSV."""

    directory: Path = key(Path("results"), PATH, "The run's folder.")
    parquet: bool = key(False, BOOLEAN, "Also write the catalog as Parquet.")
    report: bool = key(True, BOOLEAN, "Write `report.html`.")
    check_images: tuple[str, ...] = key(
        ("segmentation",),
        or_word(list_of(choice(*CHECK_IMAGES), len(CHECK_IMAGES)), NONE, ()),
        "Images to write for each tile.",
    )
    regions: bool = key(False, BOOLEAN, "Write DS9 regions for each tile.")
    ldac: bool = key(
        False, BOOLEAN, "Write a FITS_LDAC catalog for each tile, for PSFEx and SCAMP."
    )
    psf: bool = key(False, BOOLEAN, "Write each tile's PSF, as a grid that photutils reads.")
    light_curves: bool | None = key(
        None,
        or_word(BOOLEAN, "auto", None),
        "Measure every object in every exposure that covers it.",
        unset="if a field is seen at two times or more",
    )


@dataclass(frozen=True)
class Compute:
    """Where the work runs."""

    device: str = key(
        "auto",
        choice("auto", "cpu", "cuda", gpu="cuda"),
        "`auto` takes a GPU if there is one and the run is long enough to gain.",
    )
    workers: int | None = key(
        None,
        or_word(integer(1, 4096), "auto", None),
        "Local workers.",
        unset="from the cores and the memory",
    )
    chunk_size: int = key(
        4096,
        integer(64, 32768),
        "A tile with a longer side is read in pieces, which the workers share. It changes no row.",
    )
    scheduler: str | None = key(
        None,
        or_word(TEXT, NONE, None),
        "The address of a running Dask scheduler.",
        unset="a local cluster",
    )


@dataclass(frozen=True)
class Config:
    """A whole survey. Each entry of `tiles` has one `ImageSettings` per band, or just one.

    band_psfs: one for each band, if they differ. `psf` is then the first.
    """

    tiles: tuple[tuple[ImageSettings, ...], ...]
    version: int = key(CONFIG_VERSION, integer(1, CONFIG_VERSION), "The config format's version.")
    method: str = key(
        "model",
        choice("model", "tree"),
        "For images: `model` fits every source; `tree` fits nothing, and is faster.",
    )
    bands: tuple[str, ...] = key((), list_of(BAND, 64), "The bands, which `$band` stands for.")
    cube: bool = key(False, BOOLEAN, "Find sources in three dimensions, in spectral cubes.")
    detection: Detection = Detection()
    psf: Psf = Psf()
    photometry: Photometry = Photometry()
    calibration: SkyCalibration = SkyCalibration()
    output: Output = Output()
    compute: Compute = Compute()
    band_psfs: tuple[Psf, ...] = ()

    def psf_of(self, band: str | None) -> Psf:
        return self.band_psfs[self.bands.index(band)] if band and self.band_psfs else self.psf

    @property
    def reference_band(self) -> str | None:
        """The band on whose pixels sources are detected; None without `bands`."""
        if self.detection.band in self.bands:
            return self.detection.band
        return self.bands[0] if self.bands else None


SECTIONS: dict[str, type] = {
    "detection": Detection,
    "psf": Psf,
    "photometry": Photometry,
    "calibration": SkyCalibration,
    "output": Output,
    "compute": Compute,
}
