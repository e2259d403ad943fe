"""Time the CPU's trees beside Higra's and pylena's, and print each ratio with its goal.

Run it on an idle machine. Every time is the best of several runs. Exits with 1 if a goal is missed.
A peer that is not installed is left out.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from noisy_sky import LEVELS_PER_SIGMA, noisy_sky
from scipy import ndimage

import maxtree_gpu

REPEATS = 7
PATIENCE_SECONDS = 3.0  # a slow call is not repeated once it has had this long

max_tree = partial(maxtree_gpu.max_tree, device="cpu", threads=1)


def peer(name):
    if importlib.util.find_spec(name):
        return importlib.import_module(name)
    print(f"  {name} is not installed")
    return None


def seconds(call, *arguments, **options):
    times = []
    while len(times) < REPEATS and sum(times) < PATIENCE_SECONDS:
        start = time.perf_counter()
        call(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def ours(call, image, **options):
    """The seconds of `call`, after one on a corner, larger than a tile, has loaded the kernels."""
    call(image[(slice(300 if image.ndim == 2 else 50),) * image.ndim], **options)
    return seconds(call, image, **options)


class Report:
    def __init__(self):
        self.missed = 0

    def figure(self, what, value, detail="", *, at_least=None, at_most=None):
        goal = ""
        if at_least or at_most:
            met = value >= at_least if at_least else value <= at_most
            self.missed += not met
            goal = f">= {at_least}" if at_least else f"<= {at_most}"
            goal = f"{goal:7} {'met' if met else 'MISSED'}"
        print(f"  {what:46} {value:6.2f}  {goal:15} {detail}", flush=True)

    def ratio(self, what, first, second, **goal):
        self.figure(what, first / second, f"{first * 1e3:.0f} ms / {second * 1e3:.0f} ms", **goal)


def peers(report, side):
    """Speed beside Higra (on its implicit graph) and pylena, one thread each, 4-connectivity."""
    images = {dtype: noisy_sky(side, dtype) for dtype in ("uint8", "uint16", "float32")}
    times = {dtype: ours(max_tree, image) for dtype, image in images.items()}
    floored = ours(max_tree, images["float32"], floor=1)
    for name, taken in (times | {"float32, floor=1": floored}).items():
        report.figure(f"Mpx/s, {name}", side**2 / taken / 1e6)
    report.ratio("time of uint16 / uint8", times["uint16"], times["uint8"], at_most=1.5)
    eight = ours(max_tree, images["float32"], connectivity=8)
    report.ratio("time of 8- / 4-connectivity, float32", eight, times["float32"])
    compact = ours(lambda image: len(max_tree(image)), images["float32"])
    report.ratio("time with / without the compact form, float32", compact, times["float32"])

    if higra := peer("higra"):
        graph = higra.get_4_adjacency_implicit_graph((side, side))
        theirs = partial(seconds, higra.component_tree_max_tree, graph)
        for dtype in ("float32", "uint16"):
            report.ratio(f"Higra / ours, {dtype}", theirs(images[dtype]), times[dtype], at_least=10)
        clipped = theirs(np.fmax(images["float32"], 1))
        report.ratio("Higra / ours, float32, floor=1", clipped, floored, at_least=25)
    if pylena := peer("pylena"):
        theirs = seconds(pylena.morpho.maxtree, images["uint8"], 4)
        report.ratio("pylena / ours, uint8", theirs, times["uint8"], at_least=1.5)


def peaks(report, side):
    """From an image to its labelled peaks above a floor, 8-connectivity, one thread."""
    image, taps = noisy_sky(side), np.exp(-0.5 * (np.arange(-6, 7) / 1.83) ** 2)
    convolve = partial(maxtree_gpu.convolve, taps=taps / np.linalg.norm(taps), device="cpu")
    significance = convolve(image)
    tree = partial(max_tree, connectivity=8, floor=2)

    def labels(image):
        return tree(image).branches(min_peak=4.3, min_contrast=1.5, keep_islands=True).labels()

    report.figure("% of the pixels above the floor", 100 * np.mean(significance > 2))
    report.figure("ms to filter with 13 taps", 1e3 * ours(convolve, image))
    report.figure("ms for the tree", 1e3 * ours(tree, significance))
    report.figure(
        "ms for the tree, its branches and their labels", 1e3 * ours(labels, significance)
    )


def threads(report, side):
    """Two threads against one."""
    for dtype in ("uint8", "uint16", "float32"):
        image = noisy_sky(side, dtype)
        one, two = (ours(max_tree, image, threads=count) for count in (1, 2))
        report.ratio(f"one thread / two, {dtype}", one, two, at_least=1.5)


def scale(report, side):
    """An image 16 times as large: time and memory for each pixel, float32."""
    small, large = ours(max_tree, noisy_sky(side)), noisy_sky(4 * side)
    per_sixteenth = ours(max_tree, large) / 16
    report.ratio(f"time a pixel, {4 * side}² / {side}²", per_sixteenth, small, at_most=1.5)
    if sys.platform == "linux":
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            used = fresh_process.apply(peak_bytes, [large])
        report.figure("peak bytes a pixel, with the image's 4", used / large.size, at_most=24)


def peak_bytes(image):
    def resident(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))

    max_tree(image[:300, :300])
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = resident("VmRSS")
    max_tree(image)
    return resident("VmHWM") - before + image.nbytes


def patterns(report, side):
    """Images that are hard on union-finds and merges, against noise, float32."""
    y, x = np.indices((side, side))
    images = {
        "ramp": y * side + x,
        "spiral": spiral(side),
        "checkerboard": (y + x) % 2,
        "constant": np.ones((side, side)),
    }
    noise = ours(max_tree, noisy_sky(side))
    for name, image in images.items():
        taken = ours(max_tree, image.astype(np.float32))
        report.ratio(f"time of {name} / noise", taken, noise, at_most=3)


def spiral(side):
    """One path between walls of 0, rising at every step from a corner to the centre."""
    image = np.zeros((side, side))
    y, x, dy, dx, level = 0, -1, 0, 1, 0
    for length in [side, *np.repeat(np.arange(side - 1, 1, -2), 2)]:
        steps = np.arange(1, length + 1)
        image[y + dy * steps, x + dx * steps] = level + steps
        y, x, level = y + dy * length, x + dx * length, level + length
        dy, dx = dx, -dy
    return image


def cube(report, side):
    """A uint16 cube of noise and blobs, 256³ by default."""
    shape, rng = (side // 8,) * 3, np.random.default_rng(5)
    blobs, count = np.zeros(shape, np.float32), 3000 * side**3 // 2048**3
    blobs[tuple(rng.integers(shape[0], size=(3, count)))] = 500 * rng.pareto(1.0, count)
    sky = ndimage.gaussian_filter(blobs, 2) + rng.normal(size=shape)
    image = np.clip((sky + 6) * LEVELS_PER_SIGMA["uint16"], 0, 2**16 - 1).astype(np.uint16)

    faces, corners = (ours(max_tree, image, connectivity=count) for count in (6, 26))
    report.ratio("time of 26- / 6-connectivity", corners, faces, at_most=2)
    if higra := peer("higra"):
        steps = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
        graph = higra.get_nd_regular_implicit_graph(shape, steps)
        theirs = seconds(higra.component_tree_max_tree, graph, image)
        report.ratio("Higra / ours, 6-connectivity", theirs, faces, at_least=5)


def alpha(report, side):
    """From the image to the table of nodes. Making Higra's graph is not counted."""
    if higra := peer("higra"):
        graph = higra.get_4_adjacency_graph((side, side))

        def zones(image):
            weights = higra.weight_graph(graph, image, higra.WeightFunction.L1)
            return higra.quasi_flat_zone_hierarchy(graph, weights)

        for dtype in ("uint8", "uint16", "float32"):
            image = noisy_sky(side, dtype)
            taken = ours(partial(count_nodes, maxtree_gpu.alpha_tree), image)
            report.ratio(f"Higra / ours, {dtype}", seconds(zones, image), taken, at_least=5)


def shapes(report, side):
    """From the image to the table of nodes, 1024² by default."""
    if higra := peer("higra"):
        for dtype in ("uint8", "uint16"):
            image = noisy_sky(side // 2, dtype)
            taken = ours(partial(count_nodes, maxtree_gpu.tree_of_shapes), image)
            theirs = seconds(higra.component_tree_tree_of_shapes_image2d, image)
            report.ratio(f"Higra / ours, {dtype}", theirs, taken, at_least=2)


def count_nodes(build, image):
    return len(build(image, device="cpu", threads=1))


SECTIONS = {
    run.__name__: run for run in (peers, peaks, threads, scale, patterns, cube, alpha, shapes)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--side", type=int, default=2048, help="the goals are for 2048")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    report = Report()
    for name in arguments.sections or SECTIONS:
        print(f"{name}: {SECTIONS[name].__doc__}")
        SECTIONS[name](report, arguments.side)
    return int(report.missed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
