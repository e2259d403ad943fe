"""Count the memory work of the CUDA border merges, on the emulator. Needs g++ and no GPU.

The real kernels run in lock step: all threads of a launch at once, one access each per step.
Counted are the border merge and the flatten, which is everything after the tile kernel.

  chain   the busiest thread's global loads, summed over the launches. Every load is taken to
          depend on the one before, so this bounds the longest dependent chain from above.
  loads   global loads per pixel. An atomic is a load.

Sorts and scans are CuPy's, so they are charged instead: a scan is 3 launches, 3 steps of chain
and 2 loads an item; a sort of 64-bit items is 8 scans.
"""

import argparse
import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
from noisy_sky import noisy_sky

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import emulator
import maxtree_gpu

DEPTHS = ("uint8", "uint16", "float32")
MERGES = {
    "skeleton": {"merge": "skeleton"},
    "pruned CONNECT": {"merge": "connect"},
    "CONNECT as published": {"merge": "connect", "pruned": False},
}


def count(image, connectivity, plan):
    backend = emulator.backend(schedule="lock step", **plan)
    tracemalloc.start()
    parent = maxtree_gpu.max_tree(image, connectivity=connectivity, device=backend).parent
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    expected = maxtree_gpu.max_tree(image, connectivity=connectivity, device="cpu").parent
    if not np.array_equal(parent, expected):
        raise SystemExit(f"{plan} built a wrong tree of {image.dtype}")

    work = backend.runtime.work
    tile_kernel = next(i for i, step in enumerate(work) if step.name.startswith("build_tiles"))
    steps = work[tile_kernel + 1 :]
    return {
        "chain": sum(step.chain for step in steps),
        "loads": round(sum(step.loads for step in steps) / image.size, 2),
        "launches": sum(step.launches for step in steps),
        "charged loads": round(
            sum(step.loads for step in steps if step.name in ("sort", "scan")) / image.size, 2
        ),
        "bytes": round(peak_bytes / image.size),
        "shared chain": sum(step.shared_chain for step in steps),
        "tile chain": work[tile_kernel].shared_chain,
    }


def print_table(counts):
    columns = list(counts["skeleton"]["uint8"])
    print(f"{'':30}" + "".join(f"{column:>15}" for column in columns))
    for merge, by_depth in counts.items():
        for depth, row in by_depth.items():
            print(f"{merge:22}{depth:8}" + "".join(f"{row[column]:15,}" for column in columns))
    print(
        "\n'charged loads' is the sorts' and scans' share of 'loads'. 'bytes' is the peak of\n"
        "device memory per pixel, less the image and CuPy's scratch. The last two columns are\n"
        "chains in shared memory, within one tile: the merge's, and the tile kernel's before it.\n"
    )
    ours = counts["skeleton"]
    for depth in DEPTHS[1:]:
        chain, loads = (ours[depth][what] / ours["uint8"][what] for what in ("chain", "loads"))
        print(f"skeleton, {depth} over uint8: chain {chain:.2f}, loads {loads:.2f}")
    gain = counts["CONNECT as published"]["float32"]["chain"] / ours["float32"]["chain"]
    print(f"float32 chain, published over skeleton: {gain:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true", help="only the skeleton's chain and loads")
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument(
        "--connectivity",
        type=int,
        choices=(4, 8),
        default=4,
        help="8 takes minutes, unless with --json",
    )
    options = parser.parse_args()

    images = {depth: noisy_sky(options.side, depth) for depth in DEPTHS}
    counts = {
        merge: {d: count(image, options.connectivity, MERGES[merge]) for d, image in images.items()}
        for merge in (["skeleton"] if options.json else MERGES)
    }
    if options.json:
        rows = counts["skeleton"].items()
        print(json.dumps({d: {"chain": row["chain"], "loads": row["loads"]} for d, row in rows}))
    else:
        print_table(counts)


if __name__ == "__main__":
    main()
