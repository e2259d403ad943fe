"""The kernels' source, as every compiler of it is given it."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from maxtree_gpu.kernels.compiler import text_of

FOLDER = Path(__file__).parent
OPTIONS = ("--std=c++17", "--fmad=false")  # a fused multiply-add rounds unlike the host
KEY_TYPES = {"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned int"}

_KERNEL = re.compile(r"(template <class Key>\s+)?__global__ void (?:__launch_bounds__\S+\s+)?(\w+)")


def text(file: str) -> str:
    return text_of(FOLDER / file)


@cache
def kernels() -> dict[str, tuple[str, ...]]:
    """Each .cu file's kernels. A template is named once per key type, as `build_tiles<uint8>`."""
    found = {}
    for path in sorted(FOLDER.glob("*.cu")):
        names: list[str] = []
        for template, name in _KERNEL.findall(text(path.name)):
            names += [f"{name}<{key}>" for key in KEY_TYPES] if template else [name]
        found[path.name] = tuple(names)
    return found


def file_of(kernel: str) -> str:
    (file,) = (file for file, names in kernels().items() if kernel in names)
    return file


def expression(kernel: str) -> str:
    """A kernel's name without typedefs, which some CuPy versions cannot find in their cache."""
    return re.sub(r"(?<=<)\w+", lambda key: KEY_TYPES[key[0]], kernel)
