"""A finished run, as `skytree.run` and `skytree.open` return it."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytree.errors import SkytreeError
from skytree.io.catalog import read_table
from skytree.survey import folder

if TYPE_CHECKING:
    import numpy as np
    from astropy.table import Row, Table
    from photutils.segmentation import SegmentationImage

    from skytree.view.images import Images
    from skytree.view.plots import Plots

MOST_LINES_OF_A_KIND = 8


class Run:
    """A run's folder. Tables are read on first use.

    directory: the folder.
    record: its run.json, with the resolved config, versions, devices, times and notes.
    """

    def __init__(self, directory: Path, record: dict[str, Any]) -> None:
        self.directory, self.record = directory, record

    def __repr__(self) -> str:
        return f"<skytree run in {self.directory}: {self.record['rows']:,} rows>"

    @cached_property
    def catalog(self) -> Table:
        """Every row. Select `is_primary` for each real object once."""
        return read_table(self.directory / folder.CATALOG_FITS, "CATALOG")

    @cached_property
    def tiles(self) -> Table:
        """A row per tile, with its seeing, sky, noise, depth, usable area and counts."""
        return read_table(self.directory / folder.CATALOG_FITS, "TILES")

    @cached_property
    def forced(self) -> Table:
        """Forced photometry: a row for each of the user's positions, in each tile and band."""
        if "positions" not in self.record:
            raise SkytreeError(f"{self.directory}: was run without photometry.positions")
        return read_table(self.directory / folder.FORCED_FITS, "CATALOG")

    @property
    def failed(self) -> dict[str, str]:
        """The name of each tile that failed, and why."""
        return self.record["failed"]

    @cached_property
    def plot(self) -> Plots:
        """Plots of one line each, such as `run.plot.sources()` and `run.plot.counts()`."""
        from skytree.view.plots import Plots

        return Plots(self, self._images)

    def image(self, tile: str | None = None, kind: str = "image") -> np.ndarray:
        """A tile's pixels, NaN where blank, or one of its check images. None is the first tile."""
        name = self._images.name_of(tile)
        return self._images.read(name, self._images.whole(name), kind)

    def cutout(self, source: Row, size: int = 41, kind: str = "image") -> np.ndarray:
        """The square around a row of the catalog, which lies on pixel `size // 2` each way."""
        from skytree.view.windows import window_on

        name = self._images.name_of(source["tile"])
        return self._images.read(name, window_on(source, size), kind)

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
                *([f"Report: {report}"] if record["config"]["output"]["report"] else []),
            ]
        )

    @cached_property
    def _images(self) -> Images:
        from skytree.view.images import Images

        return Images(self)

    def _counts_line(self) -> str:
        record = self.record
        if record["config"]["cube"]:
            return f"{record['primary']:,} sources in three dimensions."
        return (
            f"{record['primary']:,} sources: {record['stars']:,} stars and "
            f"{record['galaxies']:,} galaxies, in {record['rows']:,} rows."
        )

    def _forced_lines(self) -> list[str]:
        if "positions" not in self.record:
            return []
        count, missed = self.record["positions"], self.record["positions_missed"]
        place = self.directory / folder.FORCED_FITS
        return [f"Forced photometry at {count - missed:,} of {count:,} positions: {place}"]


def open_run(directory: str | Path) -> Run:
    """The finished run in this folder."""
    path = Path(directory).expanduser().absolute() / folder.RUN_RECORD
    try:
        record = json.loads(path.read_text())
        version = record["format"]
    except (OSError, ValueError, KeyError, TypeError):
        raise SkytreeError(f"{path.parent}: holds no finished skytree run") from None
    if version != folder.FOLDER_FORMAT:
        raise SkytreeError(f"{path}: is in format {version}, which needs another skytree version")
    return Run(path.parent, record)


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_LINES_OF_A_KIND
    if more <= 0:
        return lines
    return [*lines[:MOST_LINES_OF_A_KIND], f"...and {more:,} more in {folder.RUN_RECORD}"]
