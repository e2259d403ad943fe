"""Compile a kernel file into a shared library for each instruction set.

The build hook loads this file by its path, so it imports the standard library alone.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HEADERS = Path(__file__).parent
BUILT = "__kernels__"  # the folder of libraries, beside their sources
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# Narrowest first. NumPy itself needs x86-64-v2.
INSTRUCTION_SETS = ("x86-64-v2", "x86-64-v3", "x86-64-v4") if IS_X86 else ("baseline",)
FLAGS = (
    *("-std=c++17", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-s"),
    *("-fno-exceptions", "-fno-rtti", "-fno-math-errno", "-Wno-psabi"),
    "-ffp-contract=off",  # a fused multiply-add would round differently from device to device
)

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


class CompileError(RuntimeError):
    """A kernel file has no library, and none can be made."""


def text_of(path: Path) -> str:
    """A file with its headers pasted in, once each, so that a cache sees an edited header."""
    seen: set[Path] = set()

    def paste(file: Path) -> str:
        if file in seen:
            return ""
        seen.add(file)
        source = file.read_text(encoding="utf-8")
        return _INCLUDE.sub(lambda include: paste(_header(file, include[1])), source)

    return paste(path.resolve())


def library_of(path: Path, instruction_set: str) -> Path:
    """Where the library of the file's present text belongs."""
    digest = hashlib.sha256(repr((text_of(path), FLAGS)).encode()).hexdigest()
    return path.parent / BUILT / f"{path.stem}.{instruction_set}.{digest[:16]}.so"


def build(path: Path, instruction_set: str) -> Path:
    """The file's library, compiled now unless it is there. Those of older texts are removed."""
    library = library_of(path, instruction_set)
    if library.exists():
        return library
    try:
        library.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            draft = Path(scratch, "draft.so")
            command = [*_compiler(instruction_set), *FLAGS, "-o", draft.name]
            _compile(command, path, Path(scratch))
            draft.replace(library)
    except OSError as error:
        raise CompileError(f"{path}: cannot be compiled: {error}") from error
    for stale in set(library.parent.glob(f"{path.stem}.{instruction_set}.*")) - {library}:
        stale.unlink(missing_ok=True)
    return library


def _header(includer: Path, name: str) -> Path:
    beside = includer.parent / name
    return (beside if beside.exists() else HEADERS / name).resolve()


def _compile(command: list[str], path: Path, folder: Path) -> None:
    (folder / path.name).write_text(text_of(path), encoding="utf-8")
    done = subprocess.run([*command, path.name], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise CompileError(f"{path}: does not compile:\n{done.stderr}")


def _compiler(instruction_set: str) -> list[str]:
    """The one that `CXX` names; else Zig's, from its wheel; else the system's."""
    if "CXX" not in os.environ and importlib.util.find_spec("ziglang"):
        # `cc`, because `c++` would first build a standard library that no kernel uses.
        processor = instruction_set.replace("-", "_")
        return [sys.executable, "-m", "ziglang", "cc", f"-mcpu={processor}"]
    return [*shlex.split(os.environ.get("CXX", "c++")), *[f"-march={instruction_set}"] * IS_X86]
