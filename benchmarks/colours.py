"""Colours against a simulation's truth, and the width of the stellar locus of a g, r, i survey.

python benchmarks/colours.py [SURVEY.yaml] [--method tree]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from astropy.table import Table
from scipy.spatial import KDTree

import skytree
from skytree import demo_bands

MATCH_DEGREES = 0.4 / 3600
SNR_BINS = ((100, np.inf), (30, 100), (15, 30))


def primaries(config: Path, out: str, method: str) -> Table:
    settings = {"method": method, "output.report": False}
    rows = skytree.run(config, settings, out=out, quiet=True).catalog
    return rows[rows["is_primary"]]


def colours(table: Table, prefix: str) -> np.ndarray:
    """g - r and r - i, as two rows."""
    return -np.diff([np.ma.filled(table[f"{prefix}_{band}"], np.nan) for band in "gri"], axis=0)


def scatter(values: np.ndarray) -> float:
    return 1.483 * np.nanmedian(abs(values - np.nanmedian(values)))


def simulated(folder: str, size: int, method: str) -> None:
    config = demo_bands.write_bands(Path(folder), size=size)
    rows = primaries(config, f"{folder}/out", method)
    truth = Table.read(config.with_name("truth.csv"))
    gaps, index = KDTree(np.c_[rows["ra"], rows["dec"]]).query(np.c_[truth["ra"], truth["dec"]])
    rows, truth = rows[index[gaps < MATCH_DEGREES]], truth[gaps < MATCH_DEGREES]
    errors = colours(rows, "mag_total") - colours(truth, "mag")
    print("kind | S/N in r | sources | g - r: median error | scatter | r - i: the same")
    for kind in ("star", "galaxy"):
        for low, high in SNR_BINS:
            chosen = (truth["kind"] == kind) & (rows["snr"] >= low) & (rows["snr"] < high)
            cells = [f"{np.nanmedian(e):+.3f} | {scatter(e):.3f}" for e in errors[:, chosen]]
            print(kind, f"{low} to {high}", chosen.sum(), *cells, sep=" | ")


def locus(config: Path, folder: str, method: str) -> None:
    rows = primaries(config, folder, method)
    stars = rows[(rows["class"] == "star") & (rows["mag_total"] < 20)]
    g_r, r_i = colours(stars, "mag_total")
    # The principal colour w of Ivezić et al. (2004) runs across the blue part of the locus.
    w = (-0.227 * g_r + 0.567 * r_i + 0.05 - 0.002 * stars["mag_total_r"])[g_r < 1.2]
    print(f"{len(w)} stars of r < 20 and g - r < 1.2: w = {np.nanmedian(w.tolist()):+.3f}", end="")
    print(f" with a scatter of {scatter(np.array(w)):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("survey", type=Path, nargs="?")
    parser.add_argument("--size", type=int, default=2048)
    parser.add_argument("--method", choices=("model", "tree"), default="model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.survey:
            locus(arguments.survey, scratch, arguments.method)
        else:
            simulated(scratch, arguments.size, arguments.method)
