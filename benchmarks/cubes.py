"""Sources in cubes, against the truth of simulations and against astrodendro on a real cube.

python benchmarks/cubes.py [CUBE.fits]    (astrodendro is needed only with a cube)
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from astropy.io import fits

import skytree
from skytree.science.cube.cube import extract_cube

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import cube_samples

BRIGHTEST = 20
NEAR = 3.0  # voxels


def simulated(seeds: int) -> None:
    print("beam sigma | above S/N 8 | found | rows | false | flux over truth, S/N 8-15 | above 15")
    for beam in (0.0, 1.5):
        snr, ratio, rows = [], [], 0
        for seed in range(seeds):
            cube, truth = cube_samples.simulate(seed=seed, beam=beam)
            columns = extract_cube(cube, device="cpu").columns
            index = cube_samples.match(truth, columns)
            snr += list(truth["snr"])
            ratio += list(np.where(index < 0, np.nan, columns["flux_sum"][index] / truth["flux"]))
            rows += len(columns["x"])
        snr, ratio = np.array(snr), np.array(ratio)
        found, clear = np.isfinite(ratio), snr > 8
        fluxes = (np.nanmedian(ratio[chosen]) for chosen in (clear & (snr < 15), snr >= 15))
        counts = beam, clear.sum(), found[clear].sum(), rows, rows - found.sum()
        print(*counts, *(f"{flux:.2f}" for flux in fluxes), sep=" | ")


def real(path: Path) -> None:
    from astrodendro import Dendrogram

    with tempfile.TemporaryDirectory() as out:
        run = skytree.run({"tiles": [str(path)], "cube": True}, out=out, quiet=True)
        rows, noise = run.catalog.copy(), float(run.tiles["noise"][0])
    rows.sort("flux_peak", reverse=True)
    cube = fits.getdata(path).squeeze()
    tree = Dendrogram.compute(cube, min_value=5 * noise, min_delta=3 * noise, min_npix=20)
    leaves = sorted(tree.leaves, key=lambda leaf: -leaf.vmax)
    places = np.column_stack([rows[name] for name in ("channel", "y", "x")])
    gaps = np.array(
        [
            np.linalg.norm(places[:, None] - np.column_stack(leaf.indices()), axis=2).min(axis=1)
            for leaf in leaves
        ]
    )
    print(f"{len(rows)} rows; {len(leaves)} leaves; noise {noise:.3g}")
    for what, nearest in (("rows", gaps.min(axis=0)), ("leaves", gaps.min(axis=1))):
        inside, near = ((nearest[:BRIGHTEST] < reach).sum() for reach in (1, NEAR))
        print(
            f"Of the {BRIGHTEST} brightest {what}: {inside} within 1 voxel, {near} within {NEAR:g}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cube", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    if arguments.cube:
        real(arguments.cube)
    else:
        simulated(arguments.seeds)
