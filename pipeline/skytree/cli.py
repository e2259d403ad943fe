"""The `skytree` command. Each subcommand imports what it needs, so that `--help` is instant."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import skytree
from skytree.core.errors import SkytreeError

if TYPE_CHECKING:
    from skytree.config import Config

DONE, SOME_FAILED, NOTHING_DONE, INTERRUPTED = 0, 1, 2, 130
READER_LEFT = 141  # as a shell reports a command that wrote to a closed pipe
STATUSES = (
    "Exit status: 0 done; 1 some tiles failed, and the catalog holds the rest; "
    "2 bad usage or config, or no tile succeeded."
)
DEMO_FOLDER, EXPLORER = "skytree-demo", "explore.html"
# Imports make many objects and no garbage, so Python's default of 700 wastes start-up time.
OBJECTS_PER_COLLECTION = 100_000
SHORTHANDS = {"out": "output.directory", "device": "compute.device", "workers": "compute.workers"}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    # Idle BLAS threads spin, and cost start-up time; the parallelism here is between tiles.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # and spare the collector a last walk over all of them
    try:
        status = args.command(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_LEFT
    except SkytreeError as error:
        if args.traceback:
            raise
        print(f"skytree: {error}", file=sys.stderr)
        return NOTHING_DONE
    except KeyboardInterrupt:
        print("skytree: interrupted; the same command carries on from here", file=sys.stderr)
        return INTERRUPTED


def _run(args: argparse.Namespace) -> int:
    finished = skytree.run(_config(args, args.inputs), quiet=args.quiet)
    if args.quiet:
        for cause in finished.failed.values():
            print(f"skytree: {cause}", file=sys.stderr)
    return SOME_FAILED if finished.failed else DONE


def _demo(args: argparse.Namespace) -> int:
    from skytree.config.text import os_cause
    from skytree.demo import write_survey

    args.out = args.out or DEMO_FOLDER
    folder = Path(args.out).expanduser() / "input"
    try:
        args.inputs = [write_survey(folder)]
    except OSError as error:
        raise SkytreeError(f"{error.filename or folder}: {os_cause(error)}") from error
    if not args.quiet:
        print(f"Simulated four overlapping tiles, with their truth.csv, in {folder}", flush=True)
    return _run(args)


def _inject(args: argparse.Namespace) -> int:
    from skytree.survey.selection.one_tile import describe, save

    config = _config(args, args.inputs)
    options = {name: getattr(args, name) for name in ("magnitudes", "count", "seed")}
    if args.all:
        return _inject_all(args, config, options)
    if args.nside is not None or len(args.r50) > 1:
        raise SkytreeError("--nside, and more than one --r50, need --all")
    table = skytree.inject(config, tile=args.tile, r50=args.r50[0] if args.r50 else 0, **options)
    print(describe(table))
    print(f"Table: {save(table, config.output.directory)}")
    return DONE


def _inject_all(args: argparse.Namespace, config: Config, options: dict[str, Any]) -> int:
    from skytree.survey.selection.whole_survey import USUAL_RADII, describe, measure_selection

    table = measure_selection(config, radii=args.r50 or USUAL_RADII, nside=args.nside, **options)
    print(describe(table))
    return SOME_FAILED if table.meta["failed"] else DONE


def _explore(args: argparse.Namespace) -> int:
    from skytree.config.text import os_cause
    from skytree.io.write.owned import OwnedFolder

    run = skytree.open(args.directory)
    page = run.explore(args.tile, x=args.x, y=args.y)
    path = page.save(args.out) if args.out else run.directory / EXPLORER
    if not args.out:
        try:
            with OwnedFolder(run.directory).writing(EXPLORER) as draft:
                draft.write_text(page.html, encoding="utf-8")
        except OSError as error:
            raise SkytreeError(f"{path}: {os_cause(error)}; choose another --out") from error
    print(f"Open this in a browser: {path}")
    return DONE


def _check(args: argparse.Namespace) -> int:
    from skytree.io.check import check
    from skytree.survey.register import remembered

    config = _config(args, args.inputs)
    text, status = check(config, remembered(config.output.directory))
    print(text)
    return status


def _init(args: argparse.Namespace) -> int:
    from skytree.io.init import init

    print(init(args.images, args.sextractor).rstrip("\n"))
    return DONE


def _doctor(args: argparse.Namespace) -> int:
    from skytree.doctor import examine

    return DONE if examine(print) else SOME_FAILED


def _config(args: argparse.Namespace, inputs: Sequence[str | Path]) -> Config:
    from skytree.config import load_config

    config = load_config(inputs[0] if len(inputs) == 1 else inputs, args.set)
    given = {key: getattr(args, option, None) for option, key in SHORTHANDS.items()}
    given = {key: value for key, value in given.items() if value is not None}
    return load_config(config, given) if given else config


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(NOTHING_DONE, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="skytree", description=skytree.__doc__, epilog=STATUSES)
    parser.add_argument("--version", action="version", version=f"skytree {skytree.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="name")

    def command(function: Callable[[argparse.Namespace], int], does: str) -> _Parser:
        sub = commands.add_parser(function.__name__.lstrip("_"), help=does, description=does)
        sub.set_defaults(command=function)
        sub.add_argument("--traceback", action="store_true", help="show where an error arose")
        return sub

    demo = command(_demo, "simulate a small survey, run it, and say where to look")
    _add_run_options(demo, DEMO_FOLDER)

    run = command(_run, "make a catalog of a survey or of images; run it again to resume")
    _add_inputs(run)
    _add_run_options(run, "output.directory, or else results")
    run.epilog = STATUSES

    explore = command(_explore, "write a page on which to pan over a run and click on its sources")
    _add_explore_options(explore)

    init = command(_init, "print a commented config for these images")
    init.add_argument("images", nargs="*", metavar="IMAGE")
    init.add_argument(
        "--from",
        dest="sextractor",
        type=Path,
        metavar="FILE",
        help="carry over the settings of a SExtractor config",
    )

    check = command(_check, "say what was understood of each file, and from where")
    _add_inputs(check)
    _add_set(check)

    inject = command(_inject, "add sources to one tile or all, and report how they are recovered")
    _add_inputs(inject)
    _add_inject_options(inject)

    command(_doctor, "list the devices, and hold each GPU's results against the CPU's")

    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] in commands.choices:
        return commands.choices[words[0]].parse_intermixed_args(words[1:])
    parser.parse_args(words)
    parser.print_help(sys.stderr)
    parser.exit(NOTHING_DONE)


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a survey's YAML file, or FITS images"
    )


def _add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a config key, such as method=tree; may be repeated",
    )


def _add_explore_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="a finished run's folder")
    add("--tile", metavar="NAME", help="default: the first tiles, as many as fit")
    for axis in "xy":
        add(f"--{axis}", type=int, nargs=2, metavar=("FROM", "TO"), help="a range of its pixels")
    add("--out", metavar="FILE", help=f"default: DIR/{EXPLORER}")


def _add_inject_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    where = parser.add_mutually_exclusive_group().add_argument
    where("--tile", metavar="NAME", help="the tile to add to (default: the first)")
    where("--all", action="store_true", help="every tile, on workers; run it again to resume")
    add("--magnitudes", type=float, nargs="+", metavar="MAG", help="default: across its depth")
    add(
        "--count",
        type=int,
        default=200,
        metavar="N",
        help="at each magnitude, on a tile (default: 200)",
    )
    add(
        "--r50",
        type=float,
        action="append",
        default=[],
        metavar="PIXELS",
        help="add discs this large, not stars; with --all, once for each size (default: 0 and 3)",
    )
    add("--nside", type=int, metavar="N", help="of --all's map (default: some pixels to a tile)")
    add("--workers", metavar="N", help="local workers, for --all")
    add("--seed", type=int, default=0, metavar="N", help="of the places and noise (default: 0)")
    add("--out", metavar="DIR", help="for the tables (default: output.directory)")
    add(
        "--device",
        choices=("auto", "cpu", "cuda"),
        help="where pixels are worked on (default: auto)",
    )
    _add_set(parser)


def _add_run_options(parser: argparse.ArgumentParser, default_out: str) -> None:
    parser.add_argument("--out", metavar="DIR", help=f"the run's folder (default: {default_out})")
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda"),
        help="where pixels are worked on (default: auto, a GPU for a long run)",
    )
    parser.add_argument(
        "--workers", metavar="N", help="local workers (default: from the cores and the memory)"
    )
    _add_set(parser)
    parser.add_argument("--quiet", action="store_true", help="print nothing but failures")
