"""A tile's pixels, window by window, with every kind of blank turned into NaN."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from maxtree_gpu.backend import to_host
from skytree.config.text import os_cause
from skytree.core.errors import SkytreeError
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.io import footprints
from skytree.io.fits import unpack
from skytree.io.fits.plane import Plane
from skytree.io.tile import CONFIG, Tile
from skytree.io.zeros import BLANK_RUN, in_long_runs, zeros_are_counts

SAMPLE_ROWS = 32
MOSTLY_MASKED = 0.9
NOISE_LIKE = 0.25  # the share of a weight map that holds distinct negative values
FEWEST_TO_JUDGE = 100  # pixels
STRIP_PIXELS = 1 << 17  # so that the temporary arrays of a read stay in the cache
LEAST_STRIP_ROWS = 2 * BLANK_RUN  # as a strip with zeros is read again with that margin
MAX_CUBE_VOXELS = 2**31 - 1
WEIGHT_POWERS = {"inverse_variance": 1, "weight": 1, "variance": -1, "rms": -2}
# SWarp and others write 1e30 for an infinite variance. Nothing this light is a measurement.
LIGHTEST_WEIGHT = 1e-12
HEAVIEST_WEIGHT = 1e12


@contextmanager
def open_tile(tile: Tile, scratch: Path) -> Iterator[PixelSource]:
    """Open a tile for reading by windows.

    Compressed files are unpacked into `scratch` by the first worker that needs them, and stay
    there until `discard_unpacked`. A pixel reads the same in every window that holds it.
    """
    if tile.pixels is not None:
        yield tile.pixels
        return
    with ExitStack() as files:
        yield TileSource(tile, scratch, *(_reader(p, scratch, files) for p in _planes(tile)))


def tile_notes(tile: Tile, scratch: Path) -> tuple[str, ...]:
    """What the user should know of a tile. A mask of no known convention is read to tell."""
    if not _has_unknown_mask(tile):
        return tile.notes
    with open_tile(tile, scratch) as source:
        assert isinstance(source, TileSource)
        return (*tile.notes, *source.notes)


def stated_noise(source: PixelSource) -> float | None:
    """That of a pixel whose weight is read as 1, if the tile's weights have an absolute scale."""
    if not isinstance(source, TileSource) or not source.weight:
        return None
    kind = source.tile.weight_type or "weight"
    return None if kind == "weight" else source.typical_weight_value ** (-WEIGHT_POWERS[kind] / 2)


def discard_unpacked(tile: Tile, scratch: Path) -> None:
    """Free the scratch space of a finished tile, in all its bands."""
    for band in (tile, *tile.other_bands):
        for plane in band.planes:
            unpack.discard(plane, scratch, whole_file=band.last_in_file)


def read_cube(tile: Tile, scratch: Path) -> np.ndarray:
    """A whole cube, shaped (channels, height, width), with NaN where it is blank or bad."""
    if (voxels := tile.image.planes * math.prod(tile.shape)) > MAX_CUBE_VOXELS:
        raise SkytreeError(
            f"{tile.image}: too large at {voxels:,} voxels; the limit is {MAX_CUBE_VOXELS:,}"
        )
    cube = np.empty((tile.image.planes, *tile.shape), tile.image.physical_type)
    for index in range(len(cube)):
        # A weight map or mask of one plane serves every channel.
        planes: Any = [p and replace(p, index=index % p.planes) for p in _planes(tile)]
        channel = replace(tile, image=planes[0], weight=planes[1], mask=planes[2])
        with open_tile(channel, scratch) as source:
            cube[index] = source.read(Window.whole(tile.shape)).data
    return cube


def _has_unknown_mask(tile: Tile) -> bool:
    return bool(tile.mask_rule and tile.mask_rule.assumed and tile.spectral is None)


@lru_cache(maxsize=64)  # a tile is opened once for each of its chunks
def _detection_bits(image: Plane, mask: Plane, scratch: Path) -> int:
    with ExitStack() as files:
        pixels, flags = (_reader(plane, scratch, files) for plane in (image, mask))
        windows = footprints.sample_windows(image.shape)
        return footprints.detection_bits(
            [(pixels.values(window), mask.bits(flags.stored(window))) for window in windows]
        )


def _planes(tile: Tile) -> tuple[Plane | None, ...]:
    return tile.image, tile.weight, tile.mask


def _reader(plane: Plane | None, scratch: Path, files: ExitStack) -> Any:
    return plane and _FileReader(plane, *files.enter_context(unpack.plain_bytes(plane, scratch)))


class PlaneReader(ABC):
    """Windows of one plane, as arrays of the module `xp`."""

    plane: Plane
    xp: ModuleType = np

    @abstractmethod
    def stored(self, window: Window) -> np.ndarray: ...

    def values(self, window: Window) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.plane.physical(self.stored(window))

    def sample(self) -> np.ndarray:
        """Rows spread over the plane, for choices that must not depend on the window."""
        height, width = self.plane.shape
        rows = np.unique((np.arange(SAMPLE_ROWS) + 0.5) * height // SAMPLE_ROWS).astype(int)
        windows = (Window(y, y + 1, 0, width) for y in rows.tolist())
        return to_host(self.xp.concatenate([self.values(window) for window in windows]))


class _FileReader(PlaneReader):
    """Reads rows straight into arrays: a memory map would keep every page that it touched."""

    def __init__(self, plane: Plane, file: Any, data_start: int) -> None:
        self.plane, self.file, self.lock = plane, file, threading.Lock()
        self.start = data_start + plane.index * math.prod(plane.shape) * plane.stored_type.itemsize

    def stored(self, window: Window) -> np.ndarray:
        values = np.empty(window.shape, self.plane.stored_type)
        width = self.plane.shape[1]
        pieces = values.reshape(1, -1) if window.shape[1] == width else values
        with self.lock:
            for y, piece in enumerate(pieces.view(np.uint8), window.y0):
                self.fill(piece.data, self.start + (y * width + window.x0) * values.itemsize)
        return values

    def fill(self, buffer: memoryview, offset: int) -> None:
        try:
            self.file.seek(offset)
            while buffer.nbytes:
                if not (count := self.file.readinto(buffer)):
                    raise SkytreeError(f"{self.plane}: truncated: its data end early")
                buffer = buffer[count:]
        except OSError as error:
            raise SkytreeError(f"{self.plane}: {os_cause(error)}") from None


class TileSource:
    """Joins the readers of a tile's image, weights and mask, of which the last two may be None."""

    def __init__(self, tile: Tile, scratch: Path, *readers: Any) -> None:
        self.tile = tile
        self.image: PlaneReader = readers[0]
        self.weight: PlaneReader | None = readers[1]
        self.mask: PlaneReader | None = readers[2]
        self.rule = tile.mask_rule
        self.notes: list[str] = []
        if self.mask and _has_unknown_mask(tile):
            self._check_sense(self.mask)
            self._spare_sources(self.mask.plane, scratch)

    @property
    def shape(self) -> tuple[int, int]:
        return self.tile.shape

    def read(self, window: Window) -> Pixels:
        if window != window.grown(0, self.shape):
            raise ValueError(f"{window} reaches outside a tile of shape {self.shape}")
        marks_saturation = (self.rule and self.rule.saturated) or (
            self.tile.pixel_area and self.tile.saturation
        )
        xp = self.image.xp
        pixels = Pixels(
            xp.empty(window.shape, self.tile.image.physical_type),
            xp.empty(window.shape, np.float32) if self.weight else None,
            xp.empty(window.shape, bool) if marks_saturation else None,
        )
        with np.errstate(all="ignore"):
            for strip in _strips(window):
                self._fill(pixels, strip, strip.within(window).slices)
        return pixels

    def _check_sense(self, mask: PlaneReader) -> None:
        """A mask that rejects nearly all real data marks the good pixels, or holds other facts."""
        image = self.image.sample()
        data = np.isfinite(image) & (image != 0)
        if data.sum() >= FEWEST_TO_JUDGE and np.mean(mask.sample()[data] != 0) > MOSTLY_MASKED:
            raise SkytreeError(
                f"{mask.plane}: this mask rejects nearly every pixel; choose `mask_bits` (`all` if "
                "that is meant), give it as `weight` if it marks the good ones, or set `mask: none`"
            )

    def _spare_sources(self, mask: Plane, scratch: Path) -> None:
        """Bits that cover most bright peaks mark detections, and would delete every source."""
        if not (self.rule and (bits := _detection_bits(self.tile.image, mask, scratch))):
            return
        values = ", ".join(str(1 << bit) for bit in range(64) if bits >> bit & 1)
        finding = f"the mask's bits of value {values} cover most bright peaks"
        if self.tile.origins.get("mask") == CONFIG:  # hiding the stars may be the very aim
            self.notes.append(f"{finding}, and those sources are lost; choose with `mask_bits`")
        else:
            self.rule = replace(self.rule, bad=self.rule.bad & ~bits)
            self.notes.append(
                f"{finding}, so they are taken to mark sources and are ignored; choose with "
                "`mask_bits`"
            )

    def _fill(self, pixels: Pixels, strip: Window, place: tuple[slice, slice]) -> None:
        data = self.image.values(strip)
        blank = ~np.isfinite(data)
        if not data.all():
            blank |= self._blank_zeros(data, strip)
        saturated: Any = np.False_
        if self.mask and self.rule:
            bad, saturated = self.rule.apply(self.mask.plane.bits(self.mask.stored(strip)))
            blank |= bad
        area = self.tile.pixel_area.over(strip) if self.tile.pixel_area else None
        if area is not None:
            if self.tile.saturation:  # the level is of the pixels as they are stored
                saturated = saturated | (data >= self.tile.saturation)
            data *= area
        if self.weight and pixels.weight is not None:
            weight = self._weights(self.weight.values(strip))
            # Pipelines give saturated pixels no weight, yet those show where the star is.
            weight[(weight == 0) & saturated] = 1
            blank |= weight == 0
            weight[blank] = 0
            if area is not None:
                weight /= area**2
            pixels.weight[place] = weight
        data[blank] = np.nan
        pixels.data[place] = data
        if pixels.saturated is not None:
            pixels.saturated[place] = saturated

    def _blank_zeros(self, data: np.ndarray, strip: Window) -> np.ndarray:
        if self.tile.zero_is_blank is not None:
            return (data == 0) & self.tile.zero_is_blank
        if self._zeros_are_counts:
            return self.image.xp.zeros(data.shape, bool)
        wider = strip.grown(BLANK_RUN - 1, self.shape)
        zero = (data if wider == strip else self.image.values(wider)) == 0
        return self.image.xp.asarray(in_long_runs(to_host(zero))[strip.within(wider).slices])

    @cached_property
    def _zeros_are_counts(self) -> bool:
        return zeros_are_counts(self.image.sample())

    def _weights(self, values: np.ndarray) -> np.ndarray:
        """Inverse variances near one, which float32 holds whatever the image's units."""
        ratio = (values / values.dtype.type(self.typical_weight_value)).astype(np.float32)
        weight = ratio ** WEIGHT_POWERS[self.tile.weight_type or "weight"]
        weight[~((ratio > 0) & (weight > LIGHTEST_WEIGHT) & (weight < HEAVIEST_WEIGHT))] = 0
        return weight

    @cached_property
    def typical_weight_value(self) -> float:
        """A power of two near the well-exposed pixels' value, so that dividing rounds nothing."""
        assert self.weight is not None
        whole = map(to_host, map(self.weight.values, _strips(Window.whole(self.shape))))
        values: np.ndarray | None = self.weight.sample()
        while values is not None:
            if np.unique(values[values < 0]).size > max(NOISE_LIKE * values.size, FEWEST_TO_JUDGE):
                raise SkytreeError(
                    f"{self.weight.plane}: many of its values are negative, so it is no weight or "
                    "noise map; set `weight` to one that is, or `weight: none`"
                )
            if (usable := values[np.isfinite(values) & (values > 0)]).size:
                # Not the median: blank areas may fill most of a tile, with huge variances.
                share = 0.9 if WEIGHT_POWERS[self.tile.weight_type or "weight"] > 0 else 0.1
                return 2.0 ** math.floor(math.log2(np.quantile(usable, share, method="nearest")))
            values = next(whole, None)
        image = self.image.sample()
        if self.tile.spectral is None and np.unique(image[np.isfinite(image)]).size > 1:
            raise SkytreeError(
                f"{self.weight.plane}: the weight map has no positive value, so every pixel of "
                f"{self.tile.image.path.name} would be blank; set `weight: none` to ignore it"
            )
        return 1.0


def _strips(window: Window) -> Iterator[Window]:
    width = max(window.shape[1], 1)
    return window.split(max(STRIP_PIXELS // width, LEAST_STRIP_ROWS), width)
