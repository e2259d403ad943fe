"""Whole runs of `skytree run`, timed from the shell with start-up included.

    python benchmarks/yardstick/fields.py DIR
    python benchmarks/survey_speed.py DIR [SECTION...] [--scale 0.1]

race     32 tiles of 2048² against SExtractor (yardstick/race.py), and each stage's share
copies   a patch of each field, tiled 3×3 with a period of 1,280 pixels: whether the copies agree
chunks   `crowded` in chunks of 512 pixels against the same tile whole: time
huge     a 20,000² tile against a 4096² one: memory per process, and time per pixel
many     2,000 small tiles against 200: time per tile
forced   the time that 300,000 positions on no tile add to 30 small tiles, and to 300
start    one 512² image with the report off, and `skytree --help`

Run it on an idle machine; `taskset -c 0,1` gives it two cores. `--scale` shrinks the inputs, to
check the script itself. `huge` needs 5 GB in the temporary folder.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from astropy.io import fits
from scipy.spatial import KDTree

import skytree

SKYTREE = [sys.executable, "-m", "skytree"]
RACE = Path(__file__).with_name("yardstick") / "race.py"
RACE_FIELDS = ("wide", "wide", "cluster", "coadd")
METHODS = ("tree", "model")
SMALL_SIDE = 128
MEMORY_POLL_SECONDS = 0.05


def timed(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def run_command(inputs: Path, *options: str) -> tuple[list[str], Path]:
    """A command that starts afresh, and the folder that it will fill."""
    out = Path(tempfile.mkdtemp(dir=inputs.parent))
    return [*SKYTREE, "run", str(inputs), "--out", str(out), "--quiet", *options], out


def moved(header: fits.Header, number: int) -> fits.Header:
    """The same WCS on a patch of sky of its own."""
    header = header.copy()
    header["CRVAL1"], header["CRVAL2"] = 0.5 * (number % 700), 0.5 * (number // 700)
    return header


def cut(fields: Path, side: int, number: int, path: Path) -> Path:
    """The `number`th square of `wide`, which start over when they run out."""
    with fits.open(fields / "wide.fits") as hdus:
        across = hdus["SCI"].shape[0] // side
        row, column = divmod(number % across**2, across)
        window = np.s_[row * side : (row + 1) * side, column * side : (column + 1) * side]
        header = moved(hdus["SCI"].header, number)
        fits.writeto(path, hdus["SCI"].data[window], header)
    return path


def race_tiles(fields: Path, work: Path, count: float) -> Path:
    tiles = work / "tiles"
    tiles.mkdir()
    names = itertools.islice(itertools.cycle(RACE_FIELDS), max(4, round(count)))
    for number, name in enumerate(names):
        with fits.open(fields / f"{name}.fits") as hdus:
            hdus["SCI"].header = moved(hdus["SCI"].header, number)
            hdus.writeto(tiles / f"{number:02}-{name}.fits")
    return tiles


def race(fields: Path, work: Path, scale: float) -> None:
    tiles = race_tiles(fields, work, 32 * scale)
    peer = subprocess.run(
        [sys.executable, RACE, *sorted(tiles.iterdir())], check=True, capture_output=True
    )
    theirs = float(peer.stdout)
    print(f"race: {len(list(tiles.iterdir()))} tiles; SExtractor {theirs:.1f} s")
    for method in METHODS:
        options = "--workers", "2", "--device", "cpu", "--set", f"method={method}"
        command, out = run_command(tiles, *options)
        ours, record = timed(*command), skytree.open(out).record
        print(f"  {method}: {record['rows']:,} rows in {ours:.1f} s, {theirs / ours:.2f} times")
        shares = {stage: seconds / 2 for stage, seconds in record["stage_seconds"].items()}
        shares["merge"] = record["wall_seconds"]["merge"]
        shares["start-up, idle and the rest"] = ours - sum(shares.values())
        for stage, seconds in shares.items():
            print(f"    {stage:28} {seconds:5.1f} s {seconds / ours:4.0%}")


def copies(fields: Path, work: Path, scale: float) -> None:
    """The cells' borders fall differently in each copy. Rows near the patch's edge are left out."""
    period = 64 * round(20 * scale)
    for name in ("wide", "cluster"):
        data, header = fits.getdata(fields / f"{name}.fits", "SCI", header=True)
        fits.writeto(
            image := work / f"{name}.fits", np.tile(data[:period, :period], (3, 3)), header
        )
        command, out = run_command(image, "--set", "output.report=false")
        timed(*command)
        rows = (catalog := skytree.open(out).catalog)[catalog["is_primary"]]
        places, flux = np.c_[rows["x"], rows["y"]], np.ma.filled(rows["flux_total"], np.nan)
        is_inner = (abs(places / period - 1.5) < 0.48).all(axis=1)
        chosen = is_inner & np.ma.filled(rows["snr"] > 20, False)
        steps = period * np.array([s for s in itertools.product((-1, 0, 1), repeat=2) if any(s)])
        distance, twin = KDTree(places).query(places[chosen] + steps[:, None])
        agree = (distance < 1) & (abs(flux[twin] / flux[chosen] - 1) < 0.05)
        print(f"copies: {name}: {agree.mean():.1%} of {agree.size:,} within 5% (97%)")


def chunks(fields: Path, work: Path, scale: float) -> None:
    image = Path(shutil.copy(fields / "crowded.fits", work))
    whole, chunked = (
        timed(*run_command(image, "--workers", "1", "--set", f"compute.chunk_size={size}")[0])
        for size in (4096, 512)
    )
    print(f"chunks: {whole:.1f} s whole, and {chunked / whole:.2f} times that in chunks (1)")


def mosaic(field: Path, side: int, path: Path) -> Path:
    """A field and its mirror images side by side, so that the sky has no steps."""
    data, header = fits.getdata(field, "SCI", header=True)
    mirrored = np.pad(np.arange(len(data)), (0, max(0, side - len(data))), "symmetric")[:side]
    header["NAXIS1"] = header["NAXIS2"] = side
    with fits.StreamingHDU(path, header) as stream:
        for rows in np.array_split(mirrored, max(1, side // 512)):
            stream.write(np.ascontiguousarray(data[rows][:, mirrored]))
    return path


def timed_with_memory(command: list[str]) -> tuple[float, int]:
    """Seconds, and the most bytes that any one process of the command held at a poll."""
    start, most = time.perf_counter(), 0
    with psutil.Popen(command) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (run, *run.children(recursive=True)):
                    most = max(most, process.memory_info().rss)
            time.sleep(MEMORY_POLL_SECONDS)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    return time.perf_counter() - start, most


def huge(fields: Path, work: Path, scale: float) -> None:
    chunks = f"compute.chunk_size={round(4096 * scale)}"
    per_pixel = []
    for side in (round(4096 * scale), round(20_000 * scale)):
        image = mosaic(fields / "wide.fits", side, work / f"{side}.fits")
        command, out = run_command(image, "--workers", "2", "--set", chunks)
        seconds, memory = timed_with_memory(command)
        # The smaller tile is one task and uses one worker, so the wall clock would flatter.
        working = sum(skytree.open(out).record["stage_seconds"].values())
        per_pixel.append(np.array([seconds, working]) / side**2)
        print(
            f"huge: {side}²: {seconds:.1f} s, {working:.1f} s of work, {memory / 1e9:.2f} GB (1.5)"
        )
    wall, working = per_pixel[1] / per_pixel[0]
    print(f"  time per pixel: {wall:.2f} times by the clock, {working:.2f} in work (1.3)")


def many(fields: Path, work: Path, scale: float) -> None:
    each = []
    for count in (round(200 * scale), round(2000 * scale)):
        tiles = work / str(count)
        tiles.mkdir()
        for number in range(count):
            cut(fields, SMALL_SIDE, number, tiles / f"{number:04}.fits")
        each.append(timed(*run_command(tiles, "--workers", "2")[0]) / count)
        print(f"many: {count} tiles of {SMALL_SIDE}²: {1000 * each[-1]:.0f} ms each")
    print(f"  {each[1] / each[0]:.2f} times (1.3)")


def forced(fields: Path, work: Path, scale: float) -> None:
    # Along the tiles' own row of the sky but beyond its end, where `dec` alone cannot part them.
    count, table = round(300_000 * scale), work / "positions.csv"
    places = np.random.default_rng(0).uniform((200, -0.5), (340, 0.5), (count, 2))
    np.savetxt(table, places, "%.7f", ",", header="ra,dec", comments="")
    added = []
    for number_of_tiles in (max(2, round(30 * scale)), round(300 * scale)):
        tiles = work / str(number_of_tiles)
        tiles.mkdir()
        for number in range(number_of_tiles):
            cut(fields, SMALL_SIDE, number, tiles / f"{number:04}.fits")
        options = "--workers", "2", "--set", "output.report=false"
        listed, seconds = ("--set", f"photometry.positions={table}"), []
        for _ in range(5):  # in turn, so that a drift of the machine's speed touches both
            command, out = run_command(tiles, *options, *listed)
            seconds.append((timed(*run_command(tiles, *options)[0]), timed(*command)))
        without, with_positions = np.min(seconds, axis=0)
        added.append(with_positions - without)
        missed = skytree.open(out).record["positions_missed"]
        print(f"forced: {number_of_tiles} tiles take {without:.1f} s", end=", and ")
        print(f"{count:,} positions, {missed:,} on no tile, add {added[-1]:.1f} s")
    print(f"  {added[1] / added[0]:.2f} times (about 1)")


def start(fields: Path, work: Path, scale: float) -> None:
    image = cut(fields, 512, 0, work / "small.fits")
    runs = [timed(*run_command(image, "--set", "output.report=false")[0]) for _ in range(3)]
    helps = [timed(*SKYTREE, "--help") for _ in range(5)]
    print(f"start: one 512² image {statistics.median(runs):.2f} s (4)")
    print(f"  --help {statistics.median(helps):.2f} s (0.3)")


SECTIONS = {
    section.__name__: section for section in (race, copies, chunks, huge, many, forced, start)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("fields", type=Path)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    parser.add_argument("--scale", type=float, default=1.0)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}")
    print("Targets are in brackets.")
    with tempfile.TemporaryDirectory() as work:  # so that no section pays for the first compile
        timed(*run_command(cut(args.fields, 512, 0, Path(work) / "warm.fits"))[0])
    for name in args.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as work:
            SECTIONS[name](args.fields, Path(work), args.scale)


if __name__ == "__main__":
    main()
