"""What a worker is told about a tile, and what it reports."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import skytree
from skytree.config import Compute, Config, Output, SkyCalibration
from skytree.config.schema import SUM
from skytree.core.pixels import Window
from skytree.io.tile import Tile
from skytree.io.write import ldac

if TYPE_CHECKING:
    from maxtree_gpu.backend import Device

# An id is a tile's 7-digit code and an 8-digit segment. Fifteen digits survive a spreadsheet.
TILE_CODES = range(10**6, 10**7)
IDS_PER_TILE = 10**8
CELL_SIDE = 2560  # the most; so no setting moves a seam
PACKAGES = ("maxtree_gpu", "skytree")
SOURCE_SUFFIXES = {".py", ".cpp", ".h", ".cu", ".cuh", ".toml", ".yaml"}


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know of one tile.

    config: the survey's, without its list of tiles.
    id_base: a source's id is this plus its segment.
    folder: where the tile's results go.
    run_scratch: a folder that all workers see, and that ends with the run.
    """

    tile: Tile
    config: Config
    device: Device
    id_base: int
    folder: Path
    run_scratch: Path
    cell_side: int = field(default_factory=lambda: CELL_SIDE)

    @property
    def scratch(self) -> Path:
        """A folder that ends when this tile does."""
        return self.run_scratch / str(self.id_base)

    @property
    def pixels(self) -> int:
        return math.prod(self.tile.shape)

    @property
    def cores(self) -> list[Window]:
        return self.cores_of(self.tile)

    def cores_of(self, band: Tile) -> list[Window]:
        """The pieces of an image that are measured one at a time."""
        return cores_of(band.shape, self.cell_side)

    @property
    def is_shared(self) -> bool:
        """Whether the tile's cores and bands are tasks of their own."""
        return max(self.tile.shape) > self.config.compute.chunk_size and not self.config.cube

    @property
    def chunks(self) -> int:
        """How many tasks share the tile's cores."""
        return len(self.cores) if self.is_shared else 1

    @property
    def is_summed(self) -> bool:
        """Whether sources are found on a sum of bands."""
        return self.config.detection.band == SUM and bool(self.tile.other_bands)

    @property
    def remeasured_bands(self) -> range:
        """The indices in `tile.bands` of the images that are measured again after detection."""
        wanted = self.config.bands or self.config.photometry.positions
        return range(len(self.tile.bands) if wanted else 0)

    @property
    def check_images(self) -> tuple[str, ...]:
        """Those that were asked for, and those that another product is made from."""
        output = self.config.output
        return tuple(
            dict.fromkeys(output.check_images + (ldac.CHECK_IMAGES if output.ldac else ()))
        )

    @property
    def fingerprint(self) -> str:
        """Changes with anything that could change the tile's results, and with nothing else."""
        config, output = self.config, self.config.output
        science = replace(config, calibration=SkyCalibration(), output=Output(), compute=Compute())
        products = sorted(output.check_images), output.regions, output.ldac, output.psf
        side_files = map(_stamp, (self.tile.psf_image, config.photometry.positions))
        chunks = [self.cores_of(band)[0] for band in self.tile.bands]
        parts = code_version(), self.tile.fingerprint, self.id_base, chunks, *side_files
        return hashlib.sha256(repr((parts, science, products)).encode()).hexdigest()


@dataclass(frozen=True)
class Effort:
    """What some work cost, where it ran, and what the user should know of it."""

    seconds: dict[str, float] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start

    def add(self, other: Effort) -> None:
        for stage, seconds in other.seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0) + seconds
        self.devices[:] = dict.fromkeys(self.devices + other.devices)
        self.notes[:] = dict.fromkeys(self.notes + other.notes)


class Findings(NamedTuple):
    """What a pass over the survey adds to a tile: columns of the TILES table, and notes."""

    columns: Mapping[str, Any] = {}
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Finished:
    """A finished tile, as its tile.json holds it.

    summary: its row of the TILES table, but for the counts that depend on other tiles.
    cap: a circle on the sky around its sources: a unit vector, then a radius in radians.
    files: what it has in its folder.
    """

    name: str
    fingerprint: str
    summary: dict[str, Any]
    cap: list[float] | None
    files: list[str]
    effort: Effort

    def with_findings(self, findings: Findings) -> Finished:
        effort = replace(self.effort, notes=[*self.effort.notes, *findings.notes])
        return replace(self, summary={**self.summary, **findings.columns}, effort=effort)


def cores_of(shape: tuple[int, int], largest: int) -> list[Window]:
    """An image in the fewest equal pieces whose sides are at most this long."""
    height, width = (math.ceil(side / math.ceil(side / largest)) for side in shape)
    return list(Window.whole(shape).split(height, width))


def id_bases(names: Iterable[str], taken: Iterable[int] = ()) -> dict[str, int]:
    """For each tile, a number made from its name, so that adding tiles moves no other's ids.

    Of two names that hash alike, the later in the alphabet takes the next free code, as does
    a name whose base is `taken`.
    """
    owners: dict[int, str] = {}
    reserved = {base // IDS_PER_TILE - TILE_CODES.start for base in taken}
    for name in sorted(names):
        index = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) % len(TILE_CODES)
        while index in owners or index in reserved:
            index = (index + 1) % len(TILE_CODES)
        owners[index] = name
    return {name: TILE_CODES[index] * IDS_PER_TILE for index, name in owners.items()}


@functools.cache
def code_version() -> str:
    """The version and a hash of the source, which tells installs from two commits apart."""
    digest = hashlib.sha256()
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)  # an import would cost start-up time
        assert spec and spec.origin
        for path in sorted(Path(spec.origin).parent.rglob("*")):
            if path.suffix in SOURCE_SUFFIXES and path.is_file():
                digest.update(path.read_bytes())
    return f"{skytree.__version__}+{digest.hexdigest()[:12]}"


def _stamp(path: Path | None) -> tuple[int, int] | None:
    if path is None or not path.exists():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns
