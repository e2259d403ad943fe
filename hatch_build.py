"""Compile the kernels for every instruction set, when the package is built or installed."""

from __future__ import annotations

import itertools
import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

ZIG = "ziglang>=0.14"


class KernelHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if "CXX" in os.environ else [ZIG]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        compiler = runpy.run_path(str(root / "maxtree_gpu/kernels/compiler.py"))
        folders = [root / package for package in self.build_config.packages]
        files = [file for folder in folders for file in folder.rglob("*.cpp")]
        jobs = itertools.product(files, compiler["INSTRUCTION_SETS"])
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            libraries = list(pool.map(lambda job: compiler["build"](*job), jobs))
        if version == "editable":  # it compiles a kernel file again once that has changed
            build_data["dependencies"] += self.dependencies()
        else:
            build_data["artifacts"] += [path.relative_to(root).as_posix() for path in libraries]
            build_data["pure_python"], build_data["tag"] = False, f"py3-none-{_platform()}"


def _platform() -> str:
    """This machine's own tag, which makes no promise about other Linux systems."""
    return next(tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))
