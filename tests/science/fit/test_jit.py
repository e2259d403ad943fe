"""Kernels' options, and their cache as fresh processes see it."""

import os
import subprocess
import sys

import pytest

from skytree.science.fit.jit import inline, kernel

MAIN = """
from callee import value
from skytree.core.compiling import on_compile
from skytree.science.fit.jit import kernel

@kernel
def answer():
    return value()

on_compile(lambda: print("compiling"))
print(answer())
"""
CALLEE = """
from skytree.science.fit.jit import inline

@inline
def value():
    return {}
"""
CONSTANT_USER = """
from skytree.science.fit.jit import kernel
from .constants import VALUE

@kernel
def answer():
    return VALUE

print(answer())
"""


def run(folder, value, **environment):
    (folder / "main.py").write_text(MAIN)
    (folder / "callee.py").write_text(CALLEE.format(value))
    inherited = {key: text for key, text in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", folder / "main.py"]
    return subprocess.check_output(command, env=inherited | environment, text=True).split()


def test_compiled_code_is_kept_until_a_callee_in_another_file_changes(tmp_path):
    assert run(tmp_path, 1) == ["compiling", "1"]
    assert run(tmp_path, 1) == ["1"]
    assert run(tmp_path, 2) == ["compiling", "2"]


def test_compiled_code_is_dropped_when_a_constant_that_it_imports_changes(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "main.py").write_text(CONSTANT_USER)
    for value in (1, 2):
        (package / "constants.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-B", "-m", "package.main"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == value


def test_compiled_code_is_dropped_when_a_callee_in_another_folder_changes(tmp_path):
    package = tmp_path / "package"
    for folder in (package, package / "one", package / "other"):
        folder.mkdir()
        (folder / "__init__.py").touch()
    (package / "one/main.py").write_text(MAIN.replace("callee", "package.other.callee"))
    for value in (1, 2):
        (package / "other/callee.py").write_text(CALLEE.format(value))
        command = [sys.executable, "-B", "-m", "package.one.main"]
        assert int(subprocess.check_output(command, cwd=tmp_path).split()[-1]) == value


@pytest.mark.parametrize("decorator", [inline, kernel])
def test_a_callee_rounds_alike_whoever_calls_it_first(decorator, monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    @decorator
    def rounded(value):
        return (value + 2.0**52) - 2.0**52  # fast math would cancel the two

    assert kernel(fastmath=True)(lambda value: rounded(value))(1.25) == 1
    assert kernel(lambda value: rounded(value))(1.25) == 1


def test_an_install_that_cannot_be_written_to_still_runs(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file in the folder's way stops even root
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home")}
    assert run(tmp_path, 1, **home) == ["compiling", "1"]
    assert run(tmp_path, 1, **home) == ["1"]
    assert run(tmp_path, 1, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["compiling", "1"]
