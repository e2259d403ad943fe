"""What a release promises: its public surface, and a run folder that it wrote.

To record a release, run this file with that release first on PYTHONPATH, and `tests` after it.
"""

import contextlib
import dataclasses
import inspect
import io
import re
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import yaml
from astropy.table import Table

import cube_samples
import maxtree_gpu
import skytree
from maxtree_gpu import cuda
from maxtree_gpu.cuda.device import CudaBackend
from skytree import cli, demo, demo_bands, flags
from skytree.config import schema

HERE = Path(__file__).parent
STORED_AT = "/survey/example"  # stands in every stored file for the folder that it was made in
SURVEY = """\
bands: [r, g]
tiles: [field-$band.fits]
photometry: {apertures: [1.5 arcsec, 4], positions: positions.csv}
output: {directory: ../run, report: false}
"""


def run_survey(folder):
    """One small tile in two bands, with forced photometry, in `folder`/input and `folder`/run."""
    inputs = folder / "input"
    with tempfile.TemporaryDirectory() as scratch:
        made = demo_bands.write_bands(Path(scratch), size=192).parent
        inputs.mkdir()
        for name in ("field-r.fits", "field-g.fits"):
            (inputs / name).write_bytes((made / name).read_bytes())
        Table.read(made / "truth.csv")["ra", "dec"][:5].write(inputs / "positions.csv")
    (inputs / "survey.yaml").write_text(SURVEY)
    return skytree.run(inputs / "survey.yaml", device="cpu", quiet=True)


def surface(folder):
    """The public surface of the code that is imported, as {part: {name: what it is}}."""
    run = run_survey(folder)
    cube = cube_samples.write(folder / "cube.fits", cube_samples.simulate((32, 64, 64))[0])
    cubes = skytree.run(cube, ["cube=true", "output.report=false"], out=folder / "cube", quiet=True)
    tables = {"catalog": run.catalog, "tiles": run.tiles, "forced": run.forced}
    tables |= {"cube": cubes.catalog, "cube tiles": cubes.tiles}
    tables["inject"] = skytree.inject(folder / "input/survey.yaml", magnitudes=[19], count=2)
    return {
        "exports": {
            f"{m.__name__}.{n}": "" for m in (skytree, maxtree_gpu, cuda) for n in m.__all__
        },
        "names": dict(_names(run)),
        "options": dict(_options()),
        "keys": dict(_keys()),
        "flags": {flag.name: flag.value for flag in flags.Flag},
        **{f"{name} columns": dict(_columns(table)) for name, table in tables.items()},
    }


def _names(run):
    """Each public name, with its parameters if it is a function."""
    for module in skytree, maxtree_gpu, cuda:
        for name in module.__all__:
            yield f"{module.__name__}.{name}", _parameters(getattr(module, name))
    yield "skytree.demo.write_survey", _parameters(demo.write_survey)
    yield "skytree.demo_bands.write_bands", _parameters(demo_bands.write_bands)
    yield "cuda.backend().stream", _parameters(CudaBackend.stream)
    yield "cuda.Plan()", _parameters(cuda.Plan.__init__)

    image = np.arange(12, dtype=np.uint8).reshape(3, 4)
    objects = {"run": run, "run.plot": run.plot}
    for name in "max_tree", "min_tree", "alpha_tree", "tree_of_shapes":
        tree = getattr(maxtree_gpu, name)(image, device="cpu")
        objects |= {name: tree, f"{name}.nodes": tree.nodes}
    objects["branches"] = objects["max_tree"].branches()
    for owner, value in objects.items():
        for name in dir(value):
            if not name.startswith("_"):
                yield f"{owner}.{name}", _parameters(getattr(type(value), name, None))


def _parameters(function):
    """Such as "image border= * device=": `=` marks a default, and keywords follow the `*`."""
    if not inspect.isfunction(function):
        return ""
    by_place, by_name = [], []
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "self" and parameter.kind not in (
            parameter.VAR_KEYWORD,
            parameter.VAR_POSITIONAL,
        ):
            words = by_name if parameter.kind == parameter.KEYWORD_ONLY else by_place
            words.append(name + "=" * (parameter.default is not parameter.empty))
    return " ".join([*by_place, "*", *by_name])


def _options():
    """Each command, each of its options, and each choice of an option that lists them."""
    for command in ["", *re.findall(r"^    (\w+)  ", _help(""), re.MULTILINE)]:
        yield f"skytree {command}".strip(), ""
        listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)(?: \{(.*?)\})?", _help(command), re.MULTILINE)
        for option, choices in listed:
            for choice in choices.split(","):
                yield f"{command} {option} {choice}".strip(), ""


def _help(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([*command.split(), "--help"])
    return text.getvalue()


def _keys():
    sections = {"": schema.Config, "input": schema.ImageSettings, **schema.SECTIONS}
    for section, keys in sections.items():
        for key in dataclasses.fields(keys):
            yield f"{section}.{key.name}".lstrip("."), ""
    for name in schema.CHECK_IMAGES:
        yield f"output.check_images {name}", ""


def _columns(table):
    for column in table.itercols():
        kind = "str" if column.dtype.kind in "SU" else column.dtype.str[1:]
        yield column.name, f"{kind} {column.unit or ''}".strip()


def store_run(archive):
    """Pack `run_survey`'s files, with nothing of this machine in them."""
    with (
        # The two paths are equally long, so FITS tables and the ledgers' sizes stay right.
        tempfile.TemporaryDirectory(prefix="xx", dir="/tmp") as folder,
        mock.patch("socket.gethostname", return_value="node"),
        tarfile.open(archive, "w:xz") as packed,
    ):
        assert len(folder) == len(STORED_AT)
        run_survey(Path(folder))
        for path in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
            content = path.read_bytes().replace(folder.encode(), STORED_AT.encode())
            member = tarfile.TarInfo(str(path.relative_to(folder)))
            member.size = len(content)
            packed.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    store_run(HERE / f"run-{skytree.__version__}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        text = yaml.safe_dump(surface(Path(scratch)), sort_keys=False)
    (HERE / f"surface-{skytree.__version__}.yaml").write_text(text)
