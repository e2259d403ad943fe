"""`skytree.extract`: one image in memory, through the same stages as a survey's tile."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.table import Table
from astropy.units import Quantity

from maxtree_gpu.backend import Array, Device, to_host
from skytree.catalog.sources import band_columns, catalog_columns
from skytree.catalog.tiles import TILE_COLUMNS
from skytree.config import Config, load_config, to_mapping
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.memory.planes import module_of
from skytree.io.memory.tables import table_of
from skytree.io.memory.tile import NAME, tile_of
from skytree.io.tile import Tile
from skytree.survey.products.layout import survey_columns
from skytree.survey.tile.memory import HeldTile, extract_held
from skytree.survey.tile.rows import typed
from skytree.tile_model import TileModel
from skytree.view.images import RESIDUAL, Images

if TYPE_CHECKING:
    from astropy.table import Row
    from photutils.segmentation import SegmentationImage

    from skytree.view.explorer import Explorer
    from skytree.view.plots import Plots
    from skytree.view.windows import Range

# The keys that mean something for one image in memory.
SETTINGS = re.compile(
    r"method|psf\..*|detection\.(false_per_megapixel|threshold|crowded|artefacts)"
    r"|photometry\.apertures|compute\.(device|chunk_size)"
    r"|input\.(name|gain.*|saturat.*|zero.*|mjd|mask_bits|pixel_area|sky.*|noise)"
)
WIDTH = re.compile(r"[\d.]+ *[a-z\"]*")  # as in `0.8 arcsec`
# Messages name the config's keys. These have an argument of their own.
ARGUMENTS = {
    "psf.fwhm or psf.image": "psf",
    "psf.fwhm": "psf",
    "psf.image": "psf",
    "input.gain": "gain",
    "input.zeropoint": "zeropoint",
    "compute.device": "device",
}


def extract(
    data: Any,
    *,
    error: Any = None,
    weight: Any = None,
    mask: Any = None,
    wcs: Any = None,
    psf: Any = None,
    gain: float | None = None,
    zeropoint: float | None = None,
    method: str = "model",
    device: Device = "auto",
    settings: Mapping[str, Any] | None = None,
) -> Extracted:
    """Find, measure and class the sources of one image.

    It writes no file, starts no process, changes no argument, and may be called from many threads
    at once. A doubt about the result is a warning, and is among its `notes`.

    Args:
        data: The image, with or without its sky: a NumPy, CuPy or masked array, a Quantity, a
            `CCDData`, `NDData` or `Cutout2D`, or an image HDU. Its unit, header, uncertainty, mask
            and WCS are used, unless other arguments replace them. NaN is blank.
        error: Each pixel's standard deviation. Only its pattern counts, since the level of the
            noise is measured on the image.
        weight: Or else an inverse variance of any scale. Where it is 0, `data` is blank.
        mask: True, or not 0, on the pixels to ignore, besides any that `data` masks.
        wcs: An astropy WCS or a FITS header, for `ra` and `dec`.
        psf: If it is not to be measured on the stars: the FWHM, in pixels or as an angle; its
            picture, which `psf.oversampling` in `settings` describes; any file that `psf.image`
            takes; or a photutils PSF model, which may vary over the image.
        gain: Electrons per unit of `data`.
        zeropoint: The AB magnitude of one unit of `data`.
        method: `"model"` fits every source; `"tree"` fits nothing, and is faster.
        device: `"cpu"`, `"cuda"`, or `"auto"`, which leaves the pixels where they are.
        settings: Other config keys, such as `{"photometry.apertures": [3, 6]}`.

    Raises:
        SkytreeError: For an argument that cannot be used, which it names.
    """
    named = not hasattr(device, "xp")  # which a back end has
    own = {"method": method, "compute.device": device if named else "auto"}
    try:
        config, psf = _config(own, psf, gain, zeropoint, settings)
        tile = tile_of(data, error, weight, mask, wcs, psf, config)
        held = extract_held(tile, config, config.compute.device if named else device)
    except SkytreeError as fault:
        raise SkytreeError(_reworded(str(fault))) from None
    _warn(held.doubts)
    return Extracted(held, data)


class Extracted:
    """What `extract` found. Each table and image is made on first use.

    The images have the shape and the unit of `data`. They are CuPy arrays if that was one, and
    Quantities if it was one.
    """

    def __init__(self, held: HeldTile, data: Any) -> None:
        self._held, self._tile = held, held.job.tile
        self._unit = data.unit if isinstance(data, Quantity) else None
        self._images = _HeldImages(held, _unit_of(data, self._tile))

    def __repr__(self) -> str:
        summary = self._held.summary
        counts = "{primary:,} sources, {stars:,} stars and {galaxies:,} galaxies".format(**summary)
        return f"<skytree extraction of {self._tile.shape[1]} x {self._tile.shape[0]}: {counts}>"

    @property
    def catalog(self) -> Table:
        """Every row, with a run's columns. Select `is_primary` for each real object once."""
        return self._images.results.catalog

    @property
    def tiles(self) -> Table:
        """One row, with the image's seeing, sky, noise, depth and counts."""
        return self._images.results.tiles

    @property
    def notes(self) -> list[str]:
        """What was guessed, and what could not be measured."""
        return [_reworded(note) for note in self._held.notes]

    @cached_property
    def segmentation(self) -> SegmentationImage:
        """The segments, for photutils. A label is the `segment` of a row."""
        from photutils.segmentation import SegmentationImage

        return SegmentationImage(self._held.check_image("segmentation"))

    @cached_property
    def background(self) -> Array:
        """The sky at each pixel."""
        return self._whole("sky")

    @cached_property
    def noise(self) -> Array:
        """The sky's standard deviation at each pixel; NaN where it is blank or masked."""
        return self._whole("noise")

    @cached_property
    def model(self) -> Array:
        """The light of all the sources, without the sky."""
        return self._whole("model")

    @cached_property
    def residual(self) -> Array:
        """`data - background - model`; NaN where `data` is blank or masked."""
        return self._whole(RESIDUAL)

    @cached_property
    def plot(self) -> Plots:
        """A run's plots, such as `found.plot.sources()`."""
        from skytree.view.plots import Plots

        return Plots(self._images)

    def model_of(self, rows: Table) -> Array:
        """The light of some rows of the catalog, such as its stars."""
        name = self._tile.name
        return self._like_data(self._images.light(name, self._images.whole(name), rows))

    def psf(self, x: float | None = None, y: float | None = None) -> np.ndarray:
        """The PSF at a place, by default the middle: odd-sized, and summing to about 1."""
        return self._images.psf(self._tile.name, x, y)

    def cutout(self, source: Row, size: int = 41, kind: str = "image") -> np.ndarray:
        """The square around a row of the catalog, which lies on pixel `size // 2` each way."""
        return self._images.cutout(source, size, kind)

    def explore(self, *, x: Range = None, y: Range = None) -> Explorer:
        """A page on which to pan over the image and click on its sources, as `Run.explore`."""
        from skytree.view.explorer import explore

        return explore(self._images, self._tile.name, self._tile.name, x, y)

    def measure(
        self,
        data: Any,
        *,
        error: Any = None,
        weight: Any = None,
        mask: Any = None,
        wcs: Any = None,
        psf: Any = None,
        gain: float | None = None,
        zeropoint: float | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Table:
        """Measure another image at these sources, through its own sky, noise and PSF.

        The arguments describe that image, as for `extract`. It needs the same shape, or else a WCS
        where the first image has one too.

        Returns:
            A row for each of the catalog's: `id`, `x` and `y` on that image, and a band's columns.
        """
        first = self._held.job.config
        shared = {
            "method": first.method,
            "photometry.apertures": to_mapping(first)["photometry"]["apertures"],
        }
        try:
            config, psf = _config(shared, psf, gain, zeropoint, settings)
            if config.method != first.method:
                raise SkytreeError(f"method: must stay {first.method}, as the sources were found")
            other = tile_of(data, error, weight, mask, wcs, psf, config)
            rows, notes = self._held.measure(other, config)
        except SkytreeError as fault:
            raise SkytreeError(_reworded(str(fault))) from None
        _warn(notes)
        apertures = config.photometry.apertures
        places = [c for c in catalog_columns(()) if c.name in ("id", "x", "y")]
        return table_of([*places, *band_columns(apertures)], rows, _unit_of(data, other))

    def _whole(self, kind: str) -> Array:
        name = self._tile.name
        return self._like_data(self._images.read(name, self._images.whole(name), kind))

    def _like_data(self, image: np.ndarray) -> Array:
        if self._unit is not None:
            return image << self._unit
        assert self._tile.pixels is not None
        return module_of(self._tile.pixels.data).asarray(image)


class _HeldTables:
    def __init__(self, held: HeldTile, unit: Any) -> None:
        self._held, self._unit = held, unit

    @cached_property
    def catalog(self) -> Table:
        return table_of(survey_columns(self._held.job.config), self._held.rows, self._unit)

    @cached_property
    def tiles(self) -> Table:
        known = self._held.summary
        row = {column.name: typed(column, known.get(column.name), 1) for column in TILE_COLUMNS}
        return table_of(TILE_COLUMNS, row, self._unit)


class _HeldImages(Images):
    def __init__(self, held: HeldTile, unit: Any) -> None:
        super().__init__(_HeldTables(held, unit), held.job.config.method)
        self._held = held

    def pixels(self, tile: str, window: Window) -> np.ndarray:
        assert self._held.job.tile.pixels is not None
        return to_host(self._held.job.tile.pixels.data[window.slices]).copy()

    def check_image(self, tile: str, window: Window, kind: str) -> np.ndarray:
        if kind == RESIDUAL:
            return self.residual(tile, window)
        if kind == "sky":
            assert self._held.job.tile.pixels is not None
            return self.model_of(tile).sky(window).astype(self._held.job.tile.pixels.data.dtype)
        return self._held.check_image(kind)[window.slices]

    def model_of(self, tile: str) -> TileModel:
        return TileModel.of(self._held.detection.calibration)


def _unit_of(data: Any, tile: Tile) -> Any:
    return getattr(data, "unit", None) or tile.unit


def _config(
    own: dict[str, Any], psf: Any, gain: Any, zeropoint: Any, settings: Mapping[str, Any] | None
) -> tuple[Config, Any]:
    """The config, and `psf` if that is an image or a model, which no config can hold."""
    numbers = {"input.gain": gain, "input.zeropoint": zeropoint}
    own = own | {k: getattr(v, "value", v) for k, v in numbers.items() if v is not None}
    if isinstance(psf, str | os.PathLike | int | float) or getattr(psf, "ndim", None) == 0:
        is_file = isinstance(psf, str | os.PathLike) and not WIDTH.fullmatch(str(psf))
        if isinstance(psf, Quantity) and psf.unit.physical_type == "angle":
            psf = psf.to("arcsec")
        own["psf.image" if is_file else "psf.fwhm"], psf = psf, None
    given = dict(_dotted({} if settings is None else settings))
    config = load_config({"tiles": [NAME]}, own | given)
    for key in given:
        if not SETTINGS.fullmatch(key):
            raise SkytreeError(f"settings: `{key}` is for surveys, and not for one array")
    return config, psf


def _dotted(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of a mapping whose keys may be dotted, nested or both."""
    if not isinstance(settings, Mapping):
        raise SkytreeError("settings: must be a mapping, such as {'photometry.apertures': [3, 6]}")
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            is_list = isinstance(value, Quantity) and value.ndim
            yield f"{prefix}{key}", list(value) if is_list else value


def _reworded(message: str) -> str:
    for key, argument in ARGUMENTS.items():
        message = re.sub(f"`?{re.escape(key)}\\b`?(?!:)", f"`{argument}`", message)
        message = message.replace(f"{key}: `{argument}`", f"{argument}:")
        message = message.replace(f"{key}:", f"{argument}:")
    return message


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(f"skytree: {_reworded(note)}", stacklevel=3)
