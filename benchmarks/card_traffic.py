"""What one tile asks of a card, counted on the emulator. Needs g++.

    python benchmarks/card_traffic.py IMAGE [--method tree] [--check-images NAME...]

The host's time is a whole run's, from finding the file to merging the catalog, less all the time
that the emulator spent standing in for the card. It is no measure of a card's own time.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import skytree
from emulator import fake_cupy
from emulator.fake_cupy import traffic

REPEATS = 3


def run(image: Path, settings: dict, device: str) -> tuple[float, dict, bytes]:
    """The seconds on the host, the run's record and its catalog."""
    with tempfile.TemporaryDirectory() as out:
        traffic.reset()
        start = time.perf_counter()
        finished = skytree.run(image, settings, out=out, device=device, quiet=True)
        seconds = time.perf_counter() - start - traffic.seconds
        return seconds, finished.record, Path(out, "catalog.csv").read_bytes()


def best(image: Path, settings: dict, device: str) -> tuple[float, dict, bytes]:
    runs = [run(image, settings, device) for _ in range(REPEATS)]  # the first also loads
    return min(runs, key=lambda result: result[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", type=Path)
    parser.add_argument("--check-images", nargs="*", default=["segmentation"], metavar="NAME")
    parser.add_argument("--method", choices=["model", "tree"], default="model")
    options = parser.parse_args()
    settings = {"method": options.method, "output.report": False}
    settings["output.check_images"] = options.check_images
    on_cpu, record, expected = best(options.image, settings, "cpu")
    with fake_cupy.installed():
        on_host, _, catalog = best(options.image, settings, "cuda")
    print(f"{record['rows']:,} rows, {'the same as' if catalog == expected else 'NOT'} the CPU's")
    print(f"{traffic.launches:,} launches and {traffic.waits:,} waits")
    for way, sizes in (("up", traffic.uploads), ("down", traffic.downloads)):
        largest = ", ".join(f"{size / 1e6:.2f}" for size in sorted(sizes, reverse=True)[:4])
        print(f"{way}: {sum(sizes) / 1e6:.1f} MB in {len(sizes)} copies; the largest are {largest}")
    print(f"host: {1000 * on_host:.0f} ms, {on_host / on_cpu:.2f} of the CPU's {1000 * on_cpu:.0f}")


if __name__ == "__main__":
    main()
