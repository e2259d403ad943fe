"""`skytree.extract` on small arrays: its time beside SEP's, and its memory over a long loop.

python benchmarks/arrays.py [--side 256] [--cutouts 1000] [--method tree]
"""

import argparse
import time
import warnings

import numpy as np
import psutil
import sep

import skytree
from skytree import demo

TIMED, WARM_UP = 20, 20


def with_sep(image):
    """Its background, extraction and Kron fluxes, as its own manual gives them."""
    sky = sep.Background(image)
    light = image - sky
    found = sep.extract(light, 1.5, err=sky.globalrms)
    ellipses = [found[name] for name in ("x", "y", "a", "b")]
    ellipses.append(found["theta"].clip(-np.pi / 2, np.pi / 2))
    radius, _ = sep.kron_radius(light, *ellipses, 6.0)
    return sep.sum_ellipse(light, *ellipses, 2.5 * radius, err=sky.globalrms, subpix=1)[0]


def cutouts(side, count):
    sky = demo.observe(demo.random_sky((4 * side, 4 * side))).data
    for y, x in np.random.default_rng(0).integers(3 * side, size=(count, 2)):
        yield sky[y : y + side, x : x + side].copy()


def milliseconds(function, images):
    start = time.perf_counter()
    for image in images:
        function(image)
    return 1e3 * (time.perf_counter() - start) / len(images)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--cutouts", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5, help="of timing; the best counts")
    parser.add_argument("--method", default="tree")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # some cutouts have too few stars

    def with_skytree(image):
        return skytree.extract(image, gain=1.0, method=options.method, device="cpu").catalog

    images = list(cutouts(options.side, TIMED))
    rounds = [
        [milliseconds(f, images) for f in (with_skytree, with_sep)] for _ in range(options.rounds)
    ]
    ours, theirs = np.min(rounds, axis=0)
    print(f"{options.side}² pixels: {ours:.1f} ms, SEP {theirs:.1f} ms, ratio {ours / theirs:.1f}")

    resident = []
    for image in cutouts(options.side, WARM_UP + options.cutouts):
        with_skytree(image)
        resident.append(psutil.Process().memory_info().rss / 1e6)
    before, after = resident[WARM_UP - 1], resident[-1]
    print(f"Memory over {options.cutouts:,} cutouts: from {before:.1f} to {after:.1f} MB")


if __name__ == "__main__":
    main()
