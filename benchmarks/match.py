"""The time and memory that it takes to link rows into objects, at one and ten million rows.

    python benchmarks/match.py [--rows 1e6 1e7] [--workers 2] [--scratch FOLDER]

The rows are made up, and no image is read, so the method does not matter. Each layout is linked,
combined and written as objects.fits and .csv on fresh Dask workers. Ten million rows take 4 GB of
disk.
"""

from __future__ import annotations

import argparse
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from distributed import Client

from skytree.catalog.sources import catalog_columns
from skytree.config import Config
from skytree.io.tables.rows import write_rows
from skytree.survey import folder
from skytree.survey.cluster.pool import DaskPool
from skytree.survey.job import IDS_PER_TILE, TILE_CODES, Effort, Finished
from skytree.survey.objects import table
from skytree.survey.objects.link import link_tiles
from skytree.survey.products.overlaps import cap_around
from skytree.survey.tile.rows import typed

SIDE, SPACING, SCALE = 2000, 20, 0.3  # pixels, pixels, arcseconds: 10,000 sources to a tile
SUMMARY = {"width": SIDE, "height": SIDE, "pixel_scale": SCALE, "fwhm": 3.0, "seeing": 3 * SCALE}
SUMMARY |= {"zeropoint": 30.0, "depth_mag": 24.0, "unit": ""}
SEEN, FALSE = 0.95, 20  # the share of a tile's sources that it detects; and its rows of noise
# How many times each layout sees a field, given its number of tiles.
LAYOUTS = {"mosaic, 10% overlap": lambda tiles: 1, "ten epochs": lambda tiles: 10, "one field": int}


def corners(tiles: int, epochs: int) -> Iterator[np.ndarray]:
    across = math.ceil(math.sqrt(tiles / epochs))
    for number in range(tiles):
        yield 0.9 * SIDE * np.array(divmod(number // epochs, across))


def write_tiles(directory: Path, count: int, epochs: int) -> tuple[list[Finished], int]:
    """And the number of objects that they hold."""
    rng, tiles, seen = np.random.default_rng(0), [], []
    for number, corner in enumerate(corners(count, epochs)):
        cells = np.mgrid[: SIDE // SPACING, : SIDE // SPACING].reshape(2, -1)
        cells = cells[:, rng.random(cells.shape[1]) < SEEN] + (corner // SPACING)[:, None]
        seen.append((cells[0] * 1e6 + cells[1]).astype(np.int64))
        places = SPACING * (cells + 0.5 + 0.25 * np.sin(seen[-1] * [[1.3], [7.7]]))
        noise = corner[:, None] + rng.uniform(0, SIDE, (2, FALSE))
        east, north = rng.normal(np.hstack([places, noise]), 0.2)
        values = {"ra": 150 + east * SCALE / 3600, "dec": north * SCALE / 3600, "is_primary": True}
        values |= {
            "x": east - corner[0],
            "y": north - corner[1],
            "r50": 2,
            "snr": 20,
            "p_star": 0.6,
        }
        values |= {"id": (TILE_CODES.start + number) * IDS_PER_TILE + 1 + np.arange(len(east))}
        for kind in ("total", "psf"):
            values |= {f"flux_{kind}": rng.normal(1000, 50, len(east)), f"fluxerr_{kind}": 50}
        rows = {c.name: typed(c, values.get(c.name), len(east)) for c in catalog_columns(())}
        (place := folder.tile_folder(directory, str(number))).mkdir(parents=True)
        write_rows(place / folder.TILE_ROWS, rows)
        tiles.append(Finished(str(number), "", SUMMARY, cap_around(rows, SUMMARY), [], Effort()))
    return tiles, len(np.unique(np.concatenate(seen)))


def peak_megabytes() -> float:
    """On Linux. `getrusage` would count the process that started this one."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def measure(name: str, rows: float, workers: int, directory: Path) -> float:
    count, config = round(rows / (SEEN * (SIDE / SPACING) ** 2 + FALSE)), Config(())
    tiles, true = write_tiles(directory, count, LAYOUTS[name](count))
    with Client(n_workers=workers, threads_per_worker=1, dashboard_address=None) as client:
        client.run(exec, "import skytree.survey.objects.table, scipy.spatial", {})
        pool, start = DaskPool(client, ""), time.perf_counter()
        _, homes = link_tiles(directory, tiles, pool, directory)
        pending = table.start_pieces(config, homes, {"": 30.0}, pool, directory)
        pieces = [pool.result(future) for future in pending]
        found = table.write_objects(config, pieces, [SUMMARY], directory)["objects"]
        seconds, peak = time.perf_counter() - start, max(client.run(peak_megabytes).values())
    print(
        f"  {rows:10,.0f} rows: {seconds:6.1f} s, {peak:4.0f} MB a worker; {found:,} objects, "
        f"of {true:,} true and up to {FALSE * count:,} false"
    )
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time the match of rows into objects.")
    parser.add_argument("--rows", type=float, nargs=2, default=[1e6, 1e7])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--scratch", type=Path, help="where the rows are put")
    arguments = parser.parse_args()
    few, many = arguments.rows
    for layout in LAYOUTS:
        print(layout)
        times = []
        for size in arguments.rows:
            with tempfile.TemporaryDirectory(dir=arguments.scratch) as work:
                times.append(measure(layout, size, arguments.workers, Path(work)))
        allowed = many * math.log(many) / (few * math.log(few))
        print(f"  {times[1] / times[0]:.1f} times as long; n log n allows {allowed:.1f}")
