"""A tile: everything known about one image but its pixels.

`skytree.io.discover.find_tiles` makes tiles, and `skytree.io.source.open_tile` reads them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from skytree.core.errors import SkytreeError

if TYPE_CHECKING:
    from skytree.config import Length
    from skytree.core.pixels import Pixels
    from skytree.core.psf import PsfPictures
    from skytree.io.archives.masks import MaskRule
    from skytree.io.archives.pixel_area import PixelArea
    from skytree.io.fits.plane import Plane
    from skytree.io.wcs.celestial import SkyWcs
    from skytree.io.wcs.spectral import SpectralAxis

CONFIG = "config"  # among a tile's origins


@dataclass(frozen=True)
class Tile:
    """One image with its weights, mask and calibration. Small and picklable.

    name: unique in the survey whatever the letter case; ASCII, and safe as a file name.
    image, weight, mask: where the pixels are; each has `.path` and `.hdu`.
    pixel_area: what the pixels are multiplied by as they are read.
    zeropoint: the magnitude of one image unit.
    mag_system: "AB" or "Vega", where there is a zero point.
    gain: electrons per image unit.
    saturation: in image units.
    sky, sky_scale, noise: the config's, if they are not to be measured.
    mjd: the start of the exposure, in `time_scale`.
    exposure: its length in seconds.
    filter: as the header names it, if it does.
    origins: for each value above, and "unit" and "wcs", where it came from or why it is None.
    archives: the names of the conventions that apply.
    notes: what the user should know.
    fingerprint: changes when the files of any band, or the way they are read, change.
    other_bands: the tile in each of the survey's other bands, under the same name.
    spectral: the third axis, for a cube.
    last_in_file: no later tile comes from this image's file.
    psf_image: the file of a given PSF, which may end in `[HDU]`.
    psf_stars: a table of the stars to measure the PSF on.
    pixels, psf_pixels: of an image and a PSF that were given as arrays, and have no file.
    """

    name: str
    image: Plane
    weight: Plane | None = None
    weight_type: str | None = None
    mask: Plane | None = None
    mask_rule: MaskRule | None = None
    zero_is_blank: bool | None = None
    pixel_area: PixelArea | None = None
    wcs: SkyWcs | None = None
    unit: str | None = None
    zeropoint: float | None = None
    mag_system: str | None = None
    gain: float | None = None
    saturation: float | None = None
    sky: Plane | float | None = None
    sky_scale: float | None = None
    noise: float | None = None
    mjd: float | None = None
    exposure: float | None = None
    time_scale: str = "UTC"
    filter: str = ""
    psf_image: Path | None = None
    psf_stars: Path | None = None
    origins: Mapping[str, str] = field(default_factory=dict, hash=False)
    archives: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    fingerprint: str = ""
    band: str | None = None
    other_bands: tuple[Tile, ...] = ()
    spectral: SpectralAxis | None = None
    last_in_file: bool = True
    pixels: Pixels | None = None
    psf_pixels: PsfPictures | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape

    @property
    def bands(self) -> tuple[Tile, ...]:
        """This tile, then its other bands."""
        return self, *self.other_bands

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The image, weights and mask that there are, in this band."""
        return tuple(plane for plane in (self.image, self.weight, self.mask) if plane)

    def in_pixels(self, length: Length) -> float:
        """A length of the config, in this tile's pixels."""
        if length.unit == "px":
            return length.value
        if self.wcs is None:
            raise SkytreeError(f"{self.image}: has no WCS, so give {length} in pixels instead")
        return length.value / self.wcs.pixel_scale


@dataclass(frozen=True)
class FailedTile:
    """A tile that cannot be read. `cause` is one line that names the file."""

    name: str
    path: Path
    cause: str
