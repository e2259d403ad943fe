"""Check a GPU node, then time a whole survey on it with each `--device`.

    python benchmarks/gpu_survey.py [--method model] [--tiles N]

It needs skytree's dependencies, CuPy and a C++ compiler, but no installation and no data. It exits
with 1 if a card differs from the CPU, in `skytree doctor` or in the survey's catalog.
"""

from __future__ import annotations

import argparse
import filecmp
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "pipeline")]

from maxtree_gpu import cuda  # noqa: E402
from skytree import demo  # noqa: E402
from skytree.survey.cluster.pool import cores  # noqa: E402

DEVICES = ("cpu", "auto", "cuda")
TILES_PER_CORE = {"tree": 120, "model": 50}  # so that the CPU works for about a minute
SKIES = 4

Command = Callable[[list[str]], int]


def in_a_shell(arguments: list[str]) -> int:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, "-m", "skytree", *arguments], env=environment).returncode


def write_tiles(folder: Path, count: int, side: int) -> list[Path]:
    """A few simulated images, and links to them under other names, to spare the disk."""
    folder.mkdir()
    paths = [folder / f"{number:05}.fits" for number in range(count)]
    for number, path in enumerate(paths):
        if number < SKIES:
            image = demo.observe(demo.random_sky((side, side), seed=number), seed=number)
            del image.header["CTYPE*"]  # with no place on the sky, copies are not duplicates
            image.writeto(path)
        else:
            path.hardlink_to(paths[number % SKIES])
    return paths


def timed(skytree: Command, inputs: Path, out: Path, method: str, device: str) -> float:
    options = ["--out", str(out), "--device", device, "--set", f"method={method}", "--quiet"]
    start = time.perf_counter()
    if skytree(["run", str(inputs), *options]):
        raise SystemExit(1)
    return time.perf_counter() - start


def compare(skytree: Command, work: Path, method: str, count: int, side: int) -> bool:
    tiles, seconds = write_tiles(work / "tiles", count, side), {}
    timed(skytree, tiles[0], work / "first", method, "cuda")  # fills CuPy's cache
    for device in DEVICES:
        seconds[device] = timed(skytree, work / "tiles", work / device, method, device)
        record = json.loads((work / device / "run.json").read_text())
        by = f"{record['workers']} ({', '.join(record['devices'])})"
        print(f"{device:4} {seconds[device]:6.1f} s: {record['tiles']} tiles by {by}")
    cpu, auto, card = seconds.values()
    print(f"cuda is {cpu / card:.2f} times as fast as cpu")
    print(f"auto takes {auto / min(cpu, card):.2f} times as long as the quicker")
    first, *others = (work / device / "catalog.csv" for device in DEVICES)
    return all(filecmp.cmp(first, other, shallow=False) for other in others)


def main(arguments: list[str] | None = None, skytree: Command = in_a_shell) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--method", choices=TILES_PER_CORE, default="tree")
    parser.add_argument("--tiles", type=int, help="default: about a minute's work for the CPU")
    parser.add_argument("--side", type=int, default=2048, help="of each tile")
    options = parser.parse_args(arguments)
    if skytree(["doctor"]) or not cuda.available():
        raise SystemExit("there is no card that gives the CPU's results, so nothing is timed")
    count = options.tiles or TILES_PER_CORE[options.method] * cores()
    with tempfile.TemporaryDirectory() as work:
        if not compare(skytree, Path(work), options.method, count, options.side):
            raise SystemExit("the catalogs DIFFER")
    print("the catalogs are the same")


if __name__ == "__main__":
    main()
