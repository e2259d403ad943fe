"""Tiles' rows made up without any image, and linked into objects."""

import tempfile
from pathlib import Path

import numpy as np

from skytree.catalog.sources import catalog_columns
from skytree.io.tables.rows import write_rows
from skytree.survey import folder
from skytree.survey.cluster.pool import Pool
from skytree.survey.job import IDS_PER_TILE, Effort, Finished
from skytree.survey.objects.link import link_tiles
from skytree.survey.products.overlaps import cap_around
from skytree.survey.tile.rows import typed

SUMMARY = {"width": 100, "height": 100, "pixel_scale": 1, "fwhm": 2, "seeing": 2}
USUAL = {"is_primary": True, "x": 50, "y": 50, "r50": 1, "raerr": 0.1, "decerr": 0.1, "snr": 20}


def link(directory, tables):
    """Each table's `Part`, and the homes. Its `depth_mag` and `zeropoint` go to its summary."""
    directory, tiles = Path(tempfile.mkdtemp(dir=directory)), []
    for number, table in enumerate(tables, 1):
        count = len(table["ra"])
        values = USUAL | {"id": number * IDS_PER_TILE + 1 + np.arange(count)} | table
        rows = {c.name: typed(c, values.get(c.name), count) for c in catalog_columns(())}
        summary = SUMMARY | {key: table[key] for key in ("depth_mag", "zeropoint") if key in table}
        (place := folder.tile_folder(directory, str(number))).mkdir(parents=True)
        write_rows(place / folder.TILE_ROWS, rows)
        tiles.append(Finished(str(number), "", summary, cap_around(rows, summary), [], Effort()))
    parts, homes = link_tiles(directory, tiles, Pool(), directory)
    return list(parts.values()), homes
