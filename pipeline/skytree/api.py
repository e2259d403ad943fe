"""The Python interface, which ties `survey` and `view` together.

It imports little until asked, so that local workers start loading before anything else.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytree.config import Config, load_config
from skytree.core.errors import SkytreeError
from skytree.core.starless import NO_STARS_NOTE, starless_tiles
from skytree.survey import folder
from skytree.survey.cluster.launcher import Launcher
from skytree.survey.cluster.progress import Progress
from skytree.survey.objects import files

if TYPE_CHECKING:
    import numpy as np
    from astropy.table import Row, Table
    from astropy.timeseries import TimeSeries
    from photutils.segmentation import SegmentationImage

    from maxtree_gpu.backend import Device
    from skytree.config.load import Overrides, Source
    from skytree.survey.cluster.pool import Client
    from skytree.survey.scheduler import ReportWriter
    from skytree.view.explorer import Explorer
    from skytree.view.plots import Plots
    from skytree.view.stored import StoredImages
    from skytree.view.windows import Range

MOST_LINES_OF_A_KIND = 8


def run(
    config: Source,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    client: Client | None = None,
    device: Device | None = None,
    quiet: bool = False,
) -> Run:
    """Run a survey, or what is left of it, and return the finished run.

    Tiles that fail are listed in the result's `failed`.

    Args:
        config: A YAML file, a mapping of the same shape, or the paths of images.
        overrides: Such as `{"compute.workers": 4}` or `["compute.workers=4"]`.
        out: The run's folder, in place of `output.directory`.
        client: A Dask client whose workers see the same files, in place of local workers.
        device: In place of `compute.device`; also a `maxtree_gpu` back end, used in this process.
        quiet: Print no progress and no summary.

    Raises:
        SkytreeError: For a bad config, and when no tile succeeds.
    """
    if isinstance(overrides, str | os.PathLike) and overrides and "=" not in str(overrides):
        raise SkytreeError(
            "overrides: must be settings, such as {'compute.workers': 4}; "
            f"for the run's folder, write out={str(overrides)!r}"
        )
    if client is not None and not isinstance(client, str) and not hasattr(client, "get_executor"):
        raise SkytreeError(f"client: must be a Dask Client, not this {type(client).__name__}")
    if hasattr(config, "shape") or hasattr(config, "header"):
        raise SkytreeError(
            f"config: must name files, and not this {type(config).__name__}; "
            "for an image in memory, use `skytree.extract`"
        )
    survey = load_config(config, overrides)
    if out is not None:
        survey = replace(survey, output=replace(survey.output, directory=_folder(out, "out")))
    if not hasattr(device, "xp"):  # which a back end has
        survey = survey if device is None else load_config(survey, {"compute.device": device})
        device = survey.compute.device
    assert device is not None
    progress = Progress(quiet)
    with _launcher_for(survey, client, device) as launcher:
        from skytree.survey.scheduler import run_survey

        record = run_survey(survey, client, launcher, device, progress, _load_report)
    finished = Run(survey.output.directory, record)
    progress.say(finished.summary())
    return finished


def open(directory: str | Path) -> Run:
    """The finished run in this folder."""
    path = _folder(directory, "directory") / folder.RUN_RECORD
    try:
        record = json.loads(path.read_text())
        version = record["format"]
    except (OSError, ValueError, KeyError, TypeError):
        raise SkytreeError(f"{path.parent}: holds no finished skytree run") from None
    if version != folder.FOLDER_FORMAT:
        raise SkytreeError(f"{path}: is in format {version}, which needs another skytree version")
    return Run(path.parent, record)


def inject(
    config: Source,
    overrides: Overrides = (),
    *,
    tile: str | None = None,
    magnitudes: float | Sequence[float] | None = None,
    count: int = 200,
    r50: float = 0.0,
    seed: int = 0,
) -> Table:
    """Add sources to a tile, in memory, and return completeness and flux bias against magnitude.

    Nothing is written, and no earlier run is needed.

    Args:
        config: As for `skytree.run`.
        overrides: The same.
        tile: A tile's name; by default the first.
        magnitudes: One or several; by default, half-magnitude steps across the tile's depth.
        count: Sources at each magnitude.
        r50: Half-light radius in pixels, before the PSF, of round exponential discs; 0 for stars.
        seed: Of the places and the photon noise.
    """
    from skytree.survey.selection.one_tile import recover

    return recover(load_config(config, overrides), tile, magnitudes, count, r50, seed)


class Run:
    """A run's folder. Tables are read on first use.

    Attributes:
        directory: The folder.
        record: Its run.json, with the resolved config, versions, devices, times and notes.
    """

    def __init__(self, directory: Path, record: dict[str, Any]) -> None:
        self.directory, self.record = directory, record

    def __repr__(self) -> str:
        return f"<skytree run in {self.directory}: {self.record['rows']:,} rows>"

    @cached_property
    def catalog(self) -> Table:
        """Every row. Select `is_primary` for each real object once."""
        return self._table(folder.CATALOG_FITS, "CATALOG")

    @cached_property
    def tiles(self) -> Table:
        """A row per tile, with its seeing, sky, noise, depth, usable area and counts."""
        return self._table(folder.CATALOG_FITS, "TILES")

    @cached_property
    def forced(self) -> Table:
        """Forced photometry: a row for each of the user's positions, in each tile and band."""
        if "positions" not in self.record:
            raise SkytreeError(f"{self.directory}: was run without photometry.positions")
        return self._table(folder.FORCED_FITS, "CATALOG")

    @cached_property
    def objects(self) -> Table:
        """A row for each object on the sky, from all its detections in every tile."""
        return files.read_objects(self.directory, self.record)

    def light_curve(self, object_id: int) -> TimeSeries:
        """An object's flux in every exposure that covers it, at mid-exposure times."""
        return files.read_light_curve(self.directory, self.record, object_id)

    @property
    def failed(self) -> dict[str, str]:
        """The name of each tile that failed, and why."""
        return self.record["failed"]

    @cached_property
    def plot(self) -> Plots:
        """Plots of one line each, such as `run.plot.sources()` and `run.plot.counts()`."""
        from skytree.view.plots import Plots

        return Plots(self._images)

    def image(self, tile: str | None = None, kind: str = "image") -> np.ndarray:
        """A tile's pixels, NaN where blank.

        Args:
            tile: Its name; by default the first.
            kind: `"image"`, `"model"`, `"sky"`, `"residual"`, or a check image that was written.
        """
        name = self._images.name_of(tile)
        return self._images.read(name, self._images.whole(name), kind)

    def cutout(self, source: Row, size: int = 41, kind: str = "image") -> np.ndarray:
        """The square around a row of the catalog, which lies on pixel `size // 2` each way."""
        return self._images.cutout(source, size, kind)

    def model(self, tile: str | None = None, rows: Table | None = None) -> np.ndarray:
        """The light of a tile's sources, without the sky; or of those that are among `rows`."""
        name = self._images.name_of(tile)
        return self._images.light(name, self._images.whole(name), rows)

    def psf(
        self, tile: str | None = None, x: float | None = None, y: float | None = None
    ) -> np.ndarray:
        """A tile's PSF at a place, by default its middle: odd-sized, and summing to about 1."""
        return self._images.psf(self._images.name_of(tile), x, y)

    def explore(self, tile: str | None = None, *, x: Range = None, y: Range = None) -> Explorer:
        """A page on which to pan over the pixels and click on the sources.

        A notebook shows it, and its `save(path)` writes it as one file that needs no network.

        Args:
            tile: A tile's name. By default the first tiles, side by side, as many as fit.
            x: A range of the tile's pixels, the upper end left out; by default the middle 4096.
            y: The same, upwards.
        """
        from skytree.view.explorer import explore

        return explore(self._images, self.directory.name, tile, x, y)

    def segmentation(self, tile: str | None = None) -> SegmentationImage:
        """A tile's segments, for photutils. A label is the `segment` of one of the tile's rows."""
        from photutils.segmentation import SegmentationImage

        return SegmentationImage(self.image(tile, "segmentation"))

    def summary(self) -> str:
        """What the run found, what went wrong and where to look, in a few lines."""
        record = self.record
        notes = [
            f"Note ({tiles[0] if len(tiles) == 1 else f'{len(tiles)} tiles'}): {note}"
            for note, tiles in record["notes"].items()
            if NO_STARS_NOTE not in note
        ]
        failures = [f"Failed ({name}): {cause}" for name, cause in self.failed.items()]
        reused = f" ({record['reused']:,} kept from before)" if record["reused"] else ""
        report = self.directory / folder.REPORT
        devices = ", ".join(sorted({name.partition(" on ")[0] for name in record["devices"]}))
        return "\n".join(
            [
                *_first_few(notes),
                *_first_few(failures),
                f"{record['tiles'] - len(self.failed):,} of {record['tiles']:,} tiles done{reused}"
                f" in {record['wall_seconds']['total']:.1f} s, by {record['workers']} ({devices}).",
                self._counts_line(),
                *self._forced_lines(),
                f"Catalog: {self.directory / folder.CATALOG_FITS} (and .csv)",
                *self._object_lines(),
                *([f"Report: {report}"] if record["config"]["output"]["report"] else []),
                *_warning_of(starless_tiles(record["notes"])),
            ]
        )

    @cached_property
    def _images(self) -> StoredImages:
        from skytree.view.stored import StoredImages

        return StoredImages(self, partial(folder.tile_folder, self.directory))

    def _table(self, file: str, name: str) -> Table:
        from skytree.io.tables.catalog import read_table

        return read_table(self.directory / file, name)

    def _counts_line(self) -> str:
        record = self.record
        if record["config"]["cube"]:
            return f"{record['primary']:,} sources in three dimensions."
        return (
            f"{record['primary']:,} sources: {record['stars']:,} stars and "
            f"{record['galaxies']:,} galaxies, in {record['rows']:,} rows."
        )

    def _object_lines(self) -> list[str]:
        record, place = self.record, self.directory / files.OBJECTS_FITS
        lines = [f"Objects: {place} (and .csv)"] if "objects" in record else []
        if "points" in record:
            lines.append(f"Light curves: {self.directory / files.LIGHT_CURVES}")
        return lines

    def _forced_lines(self) -> list[str]:
        if "positions" not in self.record:
            return []
        count, missed = self.record["positions"], self.record["positions_missed"]
        place = self.directory / folder.FORCED_FITS
        return [f"Forced photometry at {count - missed:,} of {count:,} positions: {place}"]


def _folder(given: str | Path, name: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise SkytreeError(f"{name}: must be a folder's path, not this {type(given).__name__}")
    return Path(os.path.expanduser(given)).absolute()  # noqa: PTH111  (never raises)


def _launcher_for(config: Config, client: Client | None, device: Device) -> Launcher:
    """One that is loading already, unless the run will clearly need no local workers."""
    launcher, compute = Launcher(config.method), config.compute
    images = [settings.image for entry in config.tiles for settings in entry]
    one_file = len(images) == 1 and os.path.isfile(images[0] or "")  # noqa: PTH113  (never raises)
    local = not (client or compute.scheduler) and compute.workers != 1 and isinstance(device, str)
    if local and not one_file:
        launcher.load()
    return launcher


def _load_report() -> ReportWriter:
    from skytree.view.report import write_report

    return write_report


def _warning_of(starless: list[str]) -> list[str]:
    """It comes last, where no other line can hide it."""
    if not starless:
        return []
    more = len(starless) - MOST_LINES_OF_A_KIND
    names = ", ".join(starless[:MOST_LINES_OF_A_KIND]) + f" and {more:,} more" * (more > 0)
    return [f"WARNING ({names}): {NO_STARS_NOTE}"]


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_LINES_OF_A_KIND
    if more <= 0:
        return lines
    return [*lines[:MOST_LINES_OF_A_KIND], f"...and {more:,} more in {folder.RUN_RECORD}"]
