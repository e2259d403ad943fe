"""Chunks: the sources and check images of one piece of a tile, and how the pieces are joined."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skytree import science
from skytree.core.pixels import PixelSource, Window
from skytree.io.write.check_images import write_image
from skytree.io.write.owned import replacing
from skytree.science.extraction import Runs
from skytree.survey.cluster.devices import device_name
from skytree.survey.job import Effort, Job
from skytree.survey.tile.rows import segments_of

SEGMENTATION = "segmentation"
IN_FLUX_UNITS = ("sky", "noise", "residual", "depth")


@dataclass(frozen=True)
class Chunk:
    """The sources that one core owns. Its other check images wait in the scratch folder.

    runs: its segmentation, if any later step wants it.
    image_types: the type of each waiting image.
    check_image: for a tile in memory, where no image waits, makes one when it is wanted.
    """

    core: Window
    columns: dict[str, np.ndarray]
    runs: Runs | None
    image_types: dict[str, np.dtype]
    check_image: Callable[[str], np.ndarray] | None = None

    def __getstate__(self) -> dict[str, object]:
        """Without `check_image`, which holds closures and a device's arrays."""
        return self.__dict__ | {"check_image": None}


def name_of(core: Window) -> str:
    return f"{core.y0}-{core.y1}-{core.x0}-{core.x1}"


def extract(
    job: Job,
    source: PixelSource,
    core: Window,
    calibration: science.Calibration,
    effort: Effort,
) -> Chunk:
    window = calibration.window_around(core)
    apertures = tuple(map(job.tile.in_pixels, job.config.photometry.apertures))
    with effort.timing("read"):
        pixels = source.read(window)
    with effort.timing("extract"):
        extraction = science.extract(
            pixels, window, core, calibration, apertures=apertures, device=job.device
        )
    effort.add(Effort(devices=[device_name(job.device)]))

    image_types = {}
    with effort.timing("write tile"):
        runs = (
            extraction.runs() if SEGMENTATION in job.check_images or job.remeasured_bands else None
        )
        for name in (name for name in job.check_images if name != SEGMENTATION):
            image = _as_fits_type(extraction.check_image(name))
            image_types[name] = image.dtype
            with replacing(_waiting_path(job, core, name)) as path:
                path.write_bytes(image.data)
    on_demand = None if job.tile.pixels is None else extraction.check_image
    return Chunk(core, dict(extraction.columns), runs, image_types, on_demand)


def gather_sources(chunks: Sequence[Chunk]) -> dict[str, np.ndarray]:
    """All the chunks' sources in order of key. They are moved, not copied, to save memory."""
    _, order = np.unique(np.concatenate([c.columns["key"] for c in chunks]), return_index=True)
    return {
        name: np.concatenate([chunk.columns.pop(name) for chunk in chunks])[order]
        for name in list(chunks[0].columns)
    }


def check_image(
    chunks: Sequence[Chunk], keys: np.ndarray, name: str, shape: tuple[int, int]
) -> np.ndarray:
    """One whole check image of a tile in memory. `keys` are the tile's, sorted."""
    if name == SEGMENTATION:
        pieces = list(_segmentation(chunks, keys, np.dtype(np.int32)))
    else:
        pieces = [(chunk.core, chunk.check_image(name)) for chunk in chunks if chunk.check_image]
    image = np.empty(shape, pieces[0][1].dtype)
    for core, piece in pieces:
        image[core.slices] = piece
    return image


def write_check_images(job: Job, chunks: Sequence[Chunk], keys: np.ndarray, folder: Path) -> None:
    """Join the pieces of each image that the config asks for. `keys` are the tile's, sorted."""
    tile = job.tile
    for name in job.check_images:
        if name == SEGMENTATION:
            dtype = np.dtype(np.int16 if len(keys) <= np.iinfo(np.int16).max else np.int32)
            pieces = _segmentation(chunks, keys, dtype)
        else:
            dtype = chunks[0].image_types[name]
            pieces = _waiting_images(job, chunks, name)
        header = tile.wcs.header() if tile.wcs else None
        unit = tile.unit if name in IN_FLUX_UNITS else None
        cards = {"EXTNAME": name.upper(), "TILE": tile.name, "BUNIT": unit or ""}
        write_image(folder / f"{name}.fits", tile.shape, dtype, pieces, header, cards)


def _as_fits_type(image: np.ndarray) -> np.ndarray:
    if image.dtype.kind != "f":
        return np.ascontiguousarray(image, np.uint8 if image.itemsize == 1 else np.int32)
    return np.ascontiguousarray(image)


def _segmentation(
    chunks: Sequence[Chunk], keys: np.ndarray, dtype: np.dtype
) -> Iterator[tuple[Window, np.ndarray]]:
    for chunk in chunks:
        assert chunk.runs is not None
        yield chunk.core, chunk.runs.image(segments_of(chunk.runs.whole, keys).astype(dtype))


def _waiting_images(
    job: Job, chunks: Sequence[Chunk], name: str
) -> Iterator[tuple[Window, np.ndarray]]:
    for chunk in chunks:
        image = np.fromfile(_waiting_path(job, chunk.core, name), chunk.image_types[name])
        yield chunk.core, image.reshape(chunk.core.shape)


def _waiting_path(job: Job, core: Window, name: str) -> Path:
    return job.scratch / f"{name_of(core)}.{name}"
