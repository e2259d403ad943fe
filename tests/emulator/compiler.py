"""Compile the scheduler and the product's .cu files with g++, once per version of their text."""

import ctypes
import hashlib
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from maxtree_gpu.cuda import sources

FOLDER = Path(__file__).parent
CACHE = FOLDER / ".emulator_cache"

FLAGS = ("-std=c++20", "-O2", "-fPIC", "-fcf-protection=none", "-Wall", "-Werror")
KERNEL_FLAGS = (
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-Wstack-usage=14000",  # fibers have small stacks
    "-Wno-unknown-pragmas",
)
# Binding a symbol at its first call would need more stack than a fiber has.
LINK_FLAGS = ("-shared", "-Wl,-z,now", "-Wl,-Bsymbolic-functions")


class Parameter(ctypes.Structure):
    _fields_ = (("is_pointer", ctypes.c_bool), ("kind", ctypes.c_char), ("bytes", ctypes.c_short))


class Kernel(ctypes.Structure):
    _fields_ = (
        ("call", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(Parameter)),
        ("count", ctypes.c_long),
    )


def shared_library(source, flags=(), needs=()):
    digest = hashlib.sha256(repr((source, FLAGS, flags, LINK_FLAGS, needs)).encode()).hexdigest()
    library = CACHE / f"{digest[:24]}.so"
    if not library.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            Path(scratch, "unit.cpp").write_text(source, encoding="utf-8")
            subprocess.run(["g++", *FLAGS, *flags, "-c", "unit.cpp"], cwd=scratch, check=True)
            subprocess.run(["g++", *LINK_FLAGS, "unit.o", *needs], cwd=scratch, check=True)
            Path(scratch, "a.out").replace(library)
    return str(library.resolve())


@cache
def scheduler_path():
    return shared_library((FOLDER / "scheduler.cpp").read_text(encoding="utf-8"))


@cache
def scheduler():
    return ctypes.CDLL(scheduler_path())


@cache
def load(text, names):
    """The kernels `names` of the CUDA source `text`, by name."""
    entries = ", ".join(f"emulator::Entry<{name}>::kernel" for name in names)
    prelude = (FOLDER / "cuda.h").read_text(encoding="utf-8")
    source = f"{prelude}\n{text}\nemulator::Kernel emulator_kernels[] = {{{entries}}};\n"
    library = ctypes.CDLL(shared_library(source, KERNEL_FLAGS, (scheduler_path(),)))
    return dict(zip(names, (Kernel * len(names)).in_dll(library, "emulator_kernels"), strict=True))


@cache
def kernel(name, edit=None):
    """One of the product's kernels, with `edit = (old, new)` made wherever its source has `old`."""
    file = sources.file_of(name)
    text = sources.text(file)
    return load(text.replace(*edit) if edit else text, sources.kernels()[file])[name]
