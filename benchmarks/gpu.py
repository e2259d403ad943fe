"""Test the CUDA back end on a real card, then time it against the CPU at its best.

Needs numpy, cupy and a C++ compiler, and no installation. Where pytest is present, the library's
test suite runs on the card as well. Exits with 1 if any result differs from the CPU's.

    compute-sanitizer --tool memcheck python benchmarks/gpu.py --check-only --side 40
"""

import argparse
import dataclasses
import importlib.util
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import maxtree_gpu  # noqa: E402
from maxtree_gpu import cuda, max_tree, to_host  # noqa: E402

LEVELS_PER_SIGMA = {"uint8": 8, "uint16": 256, "float32": None}
PUBLISHED = cuda.Plan(merge="connect", pruned=False, column_height=16, tile=(16, 64))
PLANS = {
    "skeleton": cuda.Plan(merge="skeleton"),
    "pruned CONNECT": cuda.Plan(merge="connect"),
    "published, max, columns": PUBLISHED,
    "published, CAS, columns": dataclasses.replace(PUBLISHED, atomic="cas"),
    "published, max": dataclasses.replace(PUBLISHED, column_height=1),
    "published, CAS": dataclasses.replace(PUBLISHED, column_height=1, atomic="cas"),
}
NODE_COLUMNS = ("parent", "level", "area", "flux", "peak", "contrast", "covariance", "bbox")
BRANCH_COLUMNS = ("parent", "peak_pixel", "saddle", "area", "area_at", "flux", "covariance", "bbox")
PATIENCE_SECONDS = 1.0  # CONNECT is very slow on deep images: stop repeating after this long


def sky(side, depth):
    """The recipe of noisy_sky.py, which needs SciPy; here the blobs are cut off at the edges."""
    rng = np.random.default_rng(5)
    count = 3000 * side**2 // 2048**2
    blobs = np.zeros((side, side))
    blobs[tuple(rng.integers(side, size=(2, count)))] = 100 * rng.pareto(1.0, count)
    taps = np.exp(-0.5 * (np.arange(-8, 9) / 2) ** 2)
    image = maxtree_gpu.convolve(blobs, taps / taps.sum(), device="cpu")
    image = image + rng.normal(size=blobs.shape)
    if LEVELS_PER_SIGMA[depth]:
        image = np.clip((image + 6) * LEVELS_PER_SIGMA[depth], 0, np.iinfo(depth).max)
    return image.astype(depth)


def awkward_images(side):
    rng = np.random.default_rng(0)
    for depth in LEVELS_PER_SIGMA:
        yield sky(side, depth)
    for shape in ((1, 1), (1, side), (side, 1), (side + 1, side - 1), (11, 35, side // 4)):
        yield rng.integers(3, size=shape, dtype=np.uint8)
    yield np.ones((side, side), np.int16)
    yield 1e-42 * sky(side, "float32")  # denormals, which CuPy's own kernels flush to zero
    yield rng.normal(size=(9, 20, 33))
    yield rng.choice(np.float32([np.nan, -np.inf, -0.0, 0, 1, np.inf]), size=(45, 70))


def attributes(image, device):
    """Everything that the library computes from a tree, by name."""
    results = {"opening": maxtree_gpu.area_opening(image, 9, device=device)}
    for floor in (None, 0):
        tree = max_tree(image, floor=floor, device=device)
        branches = tree.branches()
        found = {f"nodes.{name}": getattr(tree.nodes, name) for name in NODE_COLUMNS}
        found |= {f"branches.{name}": getattr(branches, name) for name in BRANCH_COLUMNS}
        found["labels"] = tree.labels(branches.node)
        found["branches.labels"] = tree.branches(min_contrast=1, keep_islands=True).labels()
        results |= {f"{name} with floor {floor}": value for name, value in found.items()}
    if image.ndim == 2:
        results["convolve"] = maxtree_gpu.convolve(image, [0.25, 0.5, 0.25], device=device)
    return results


def comparisons(side):
    """(what, the card's result, the CPU's)."""
    for image in awkward_images(side):
        what = f"{image.dtype}{list(image.shape)}"
        for connectivity in (4, 8) if image.ndim == 2 else (6, 26):
            expected = max_tree(image, connectivity=connectivity, device="cpu").parent
            for name, plan in PLANS.items():
                tree = max_tree(image, connectivity=connectivity, device=cuda.backend(plan))
                yield f"{what}, {connectivity}-connected, {name}", tree.parent, expected
        found = attributes(maxtree_gpu.to_device(image, "cuda"), "cuda")
        for name, expected in attributes(image, "cpu").items():
            yield f"{what}, {name}", found[name], expected

    images = [np.roll(sky(side, "uint16"), shift) for shift in range(5)]
    for image, parent in zip(images, stream(images, cuda.backend()), strict=True):
        yield "stream", parent, max_tree(image, device="cpu").parent


def check(side):
    verdicts = [
        (what, np.array_equal(to_host(found), expected, equal_nan=True))
        for what, found, expected in comparisons(side)
    ]
    for what in (what for what, agrees in verdicts if not agrees):
        print(f"DIFFERS from the CPU: {what}")
    agreeing = sum(agrees for _, agrees in verdicts)
    print(f"{agreeing} of {len(verdicts)} results equal the CPU's")
    return agreeing == len(verdicts)


def run_test_suite():
    if not importlib.util.find_spec("pytest"):
        print("pytest is not installed, so the test suite is left out")
        return True
    command = [sys.executable, "-m", "pytest", "-q", "tests/maxtree"]
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def stream(images, backend):
    return backend.stream(lambda image: max_tree(image, device=backend).parent, images)


def milliseconds(function, repeats):
    """The best of several calls, after one that compiles. Each includes waiting for the card."""
    wait = cuda.backend().xp.cuda.Device().synchronize
    times = []
    while len(times) < 2 or (len(times) <= repeats and sum(times[1:]) < PATIENCE_SECONDS):
        start = time.perf_counter()
        function()
        wait()
        times.append(time.perf_counter() - start)
    return 1000 * min(times[1:])


def time_plan(image, backend, options):
    def tree_of(array):
        return lambda: max_tree(array, device=backend).parent

    def whole_stream():
        for _ in stream(itertools.repeat(image, options.stream), backend):
            pass

    resident = milliseconds(tree_of(backend.asarray(image)), options.repeats)
    quick = resident * options.stream < 1000 * PATIENCE_SECONDS
    return {
        "on the card": resident,
        "with transfer": milliseconds(tree_of(image), options.repeats),
        "in a stream": milliseconds(whole_stream, 3) / options.stream if quick else np.nan,
    }


def time_cpu(image, options):
    """By the number of threads: more are not always quicker."""
    cores = os.cpu_count()
    return {
        threads: milliseconds(
            lambda t=threads: max_tree(image, device="cpu", threads=t).parent, options.repeats
        )
        for threads in {1, max(cores // 4, 1), max(cores // 2, 1), cores}
    }


def benchmark(options):
    print(f"\n{options.side}², 4-connected: ms an image (times the CPU's speed)")
    product = {}
    for depth in LEVELS_PER_SIGMA:
        image = sky(options.side, depth)
        on_cpu = time_cpu(image, options)
        threads, cpu = min(on_cpu.items(), key=lambda item: item[1])
        print(f"\n{depth}: the CPU takes {on_cpu[1]:.1f} on one thread, {cpu:.1f} on {threads}")
        for name, plan in {
            "default": cuda.Plan(),
            **({} if options.default_only else PLANS),
        }.items():
            times = time_plan(image, cuda.backend(plan), options)
            cells = (f"{how} {ms:9.2f} ({cpu / ms:6.2f})" for how, ms in times.items())
            print(f"  {name:25}" + "   ".join(cells), flush=True)
            product.setdefault(depth, {"cpu": cpu, **times})

    print()
    for depth, times in product.items():
        for how, goal in (("with transfer", 5), ("in a stream", 10)):
            speed = times["cpu"] / times[how]
            print(f"{depth} {how}: {speed:.1f} times the CPU's speed (goal: at least {goal})")
    cliff = product["uint16"]["on the card"] / product["uint8"]["on the card"]
    print(f"uint16 on the card: {cliff:.1f} times the uint8 time (goal: at most 3)")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=2048, help="of the timed images")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--stream", type=int, default=32, help="images in the timed stream")
    parser.add_argument("--no-pytest", action="store_true", help="leave out the test suite")
    parser.add_argument("--default-only", action="store_true", help="time no other merge")
    parser.add_argument("--check-only", action="store_true", help="for compute-sanitizer")
    options = parser.parse_args(arguments)
    try:
        cuda.backend()
    except maxtree_gpu.DeviceError as error:
        raise SystemExit(str(error)) from None

    print(f"{cuda.cards()[0]}; {os.cpu_count()} CPU threads", flush=True)
    if options.check_only:
        cuda.backend().xp.cuda.set_allocator(None)  # in a pool, a stray access would go unseen
        raise SystemExit(0 if check(options.side) else 1)
    if not (check(min(options.side, 300)) and (options.no_pytest or run_test_suite())):
        raise SystemExit(1)
    benchmark(options)


if __name__ == "__main__":
    main()
