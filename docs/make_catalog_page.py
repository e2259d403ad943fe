"""Write docs/catalog.md from the declarations: python docs/make_catalog_page.py"""

from collections.abc import Iterable
from pathlib import Path

from skytree.catalog import objects, selection
from skytree.catalog.calibration import MATCH_BAND_COLUMNS, MATCH_COLUMNS
from skytree.catalog.columns import FLUX, Column
from skytree.catalog.cubes import CUBE_COLUMNS, INTEGRATED, SPECTRAL
from skytree.catalog.sources import band_columns, catalog_columns, forced_columns
from skytree.catalog.tiles import TILE_BAND_COLUMNS, TILE_COLUMNS
from skytree.flags import Flag

PAGE = Path(__file__).with_name("catalog.md")
TYPES = {"f": "float", "i": "int"}
UNITS = {
    FLUX: "the tile's",
    SPECTRAL: "the third axis's",
    INTEGRATED: "the tile's × the third axis's",
}
TEMPLATE = """\
# The catalog

<!-- Made by `python docs/make_catalog_page.py`. Edit that script or the declarations. -->

`catalog.fits` and `catalog.csv` hold the same rows, tile by tile in the config's order. The FITS
file has two tables, CATALOG and TILES; its header has each column's unit and meaning (`TUNITn`,
`TCOMMn`) and each flag's name and meaning (`FLAGn`, `FLAGDn`).

- Select `is_primary` to get each real object once.
- `flux_total` and `mag_total` are the best estimate of all of a source's light.
- An unknown value is null: NaN in FITS, an empty cell in CSV. Fluxes keep their sign, and a flux
  that is not positive has a null magnitude, as has every flux of a tile with no zero point.
- Pixel positions are those of the tile, with the first pixel's centre at 0, 0.
- Fluxes are in their tile's own unit, which TILES gives. A flux column carries the unit only when
  all tiles agree, and in FITS's spelling: electrons are `count`. A unit that FITS lacks, such as
  the nanomaggy, ends the column's description instead.
- In CSV, text that a spreadsheet would take for a formula gains a leading `'`. In FITS, text that
  is not ASCII is written with backslash escapes.

## Columns

There is one set of `aper` columns for each radius in `photometry.apertures`.

{columns}

## Flags

`flags` is the sum of these values. In Python they are `skytree.flags.Flag`.

| Value | Name | Meaning |
|---|---|---|
{flags}

## The TILES table

A failed tile has a row too, with its cause in `notes`.

{tiles}

## Several bands

With [`bands`](bands.md), the columns above describe the detection image. Each band adds these,
with `_BAND` after the name, as in `mag_total_g`. They are null where a source is off that band's
image. TILES gains each band's {tile_bands}.

{bands}

## forced.fits

[Forced photometry](bands.md#forced-photometry) has these columns, and then those of a band
without the suffix.

{forced}

## objects.fits

[Objects](objects.md) have these columns. Each band adds its fluxes and magnitudes.

{objects}

## light_curves.fits

[A light curve](light-curves.md) has these columns, with `time` in place of the id and `mjd_mid`.

{points}

## Injections

[The tables of `skytree inject`](selection.md) have these scores, after the tile or pixel if
they are of one.

{scores}

`selection_map.fits` has:

{sky_map}

## Cubes

The catalog of a [cube](cubes.md) has these columns instead. TILES gains `channels` and
`unit_spectral`.

{cubes}
"""


def table(columns: Iterable[Column]) -> str:
    def row(column: Column) -> str:
        kind = column.dtype
        if kind[0] in TYPES:
            kind = f"{TYPES[kind[0]]}{8 * int(kind[1:])}"
        unit = UNITS.get(column.unit, column.unit)
        return f"| `{column.name}` | {kind} | {unit} | {column.meaning} |"

    return "\n".join(
        ["| Column | Type | Unit | Meaning |", "|---|---|---|---|", *map(row, columns)]
    )


def page() -> str:
    return TEMPLATE.format(
        columns=table([*catalog_columns(["`photometry.apertures[0]`"]), objects.OBJECT_ID]),
        flags="\n".join(f"| {flag.value} | `{flag.name}` | {flag.meaning} |" for flag in Flag),
        tiles=table(TILE_COLUMNS + MATCH_COLUMNS),
        tile_bands=", ".join(
            f"`{column.name}`" for column in TILE_BAND_COLUMNS + MATCH_BAND_COLUMNS
        ),
        bands=table(band_columns(["`photometry.apertures[0]`"])),
        forced=table(c for c in forced_columns(()) if c not in band_columns(())),
        objects=table(objects.OBJECT_COLUMNS),
        points=table(objects.POINT_COLUMNS),
        scores=table(selection.SURVEY_COLUMNS),
        sky_map=table(selection.MAP_COLUMNS),
        cubes=table(CUBE_COLUMNS),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
