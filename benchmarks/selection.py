"""Injected completeness against the true recall of a simulated field's own stars.

    python benchmarks/yardstick/fields.py FIELDS --only crowded [--seed N]
    python benchmarks/selection.py FIELDS/crowded.fits [MORE.fits...] [--method tree]

The images must share one recipe. A bin is well filled if its recall is known to 0.015, and a *
marks one that the injection misses by over 0.03. Last comes `as_star` for few sources and for many.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from astropy.table import Table, vstack

import skytree

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))

from score import match

STEP, ACROSS_A_BIN = 0.5, np.array([-1, 0, 1]) / 3
WELL_FILLED, TOLERANCE = 0.015, 0.03


def true_stars(image: Path, method: str, out: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each one's magnitude, and whether the yardstick counts it as found."""
    settings = {"method": method, "output.report": False}
    run = skytree.run(image, settings, out=out, quiet=True)
    truth, rows = Table.read(image.with_suffix(".truth.csv")), run.catalog
    rows["flux_auto"] = rows["flux_total"]
    found, star = match(truth, rows[rows["is_primary"]]) >= 0, truth["kind"] == "star"
    return run.tiles["zeropoint"][0] - 2.5 * np.log10(truth["flux"][star]), found[star]


def inject(images: list[Path], method: str, out: Path, mags: np.ndarray, count: int) -> Table:
    options = ["--all", "--r50", 0, "--count", count, "--out", out, "--set", f"method={method}"]
    command = [sys.executable, "-m", "skytree", "inject", *images, *options, "--magnitudes", *mags]
    subprocess.run([*map(str, command)], check=True, stdout=subprocess.DEVNULL)
    return Table.read(out / "selection.fits", "TILES").group_by("mag").groups


def main(images: list[Path], method: str, count: int, work: Path) -> None:
    stars = [true_stars(image, method, work / f"run{n}") for n, image in enumerate(images)]
    mags, found = (np.concatenate(values) for values in zip(*stars, strict=True))
    centres = np.arange(np.ceil(mags.min() / STEP + 0.5), np.floor(mags.max() / STEP + 0.5)) * STEP
    centres = centres[-10:]
    tried = (centres[:, None] + STEP * ACROSS_A_BIN).ravel().round(3)
    groups = inject(images, method, work / "many", tried, count)
    curve = np.array([group["completeness"].mean() for group in groups])
    print("  mag  stars   recall          injected  difference")
    for centre, injected in zip(centres, curve.reshape(len(centres), -1).mean(axis=1), strict=True):
        inside = found[abs(mags - centre) < STEP / 2]
        recall, error = inside.mean(), np.sqrt(inside.var() / len(inside) + 0.25 / len(inside) ** 2)
        miss = "(thin)" if error > WELL_FILLED else "*" * int(abs(injected - recall) > TOLERANCE)
        print(
            f"{centre:5.1f} {len(inside):6}   {recall:.3f} ± {error:.3f}"
            f"   {injected:.3f}     {injected - recall:+.3f} {miss}"
        )

    faint = float(np.interp(-0.8, -np.minimum.accumulate(curve), tried))
    print(f"\nas_star at {faint:.2f} mag")
    for number, seeds in ((count // 2, 8), (4 * count, 1)):
        options = {"overrides": {"method": method}, "magnitudes": faint, "count": number}
        rows = vstack(
            [skytree.inject(images[0], seed=seed, **options) for seed in range(seeds)],
            metadata_conflicts="silent",
        )
        error = rows["as_star_error"].mean() / np.sqrt(seeds)
        print(
            f"  --count {number:4}, over {seeds} seeds: {rows['as_star'].mean():.3f} ± {error:.3f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Hold injected completeness against the truth.")
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--method", choices=("model", "tree"), default="model")
    parser.add_argument("--count", type=int, default=500, help="for each third of a bin and image")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.images, arguments.method, arguments.count, Path(folder))
