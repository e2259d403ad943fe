"""The kernel cache, seen from fresh processes."""

import os
import subprocess
import sys

MAIN = """
from callee import value
from maxtree_gpu.jit import kernel, on_compile

@kernel(fastmath=False)
def answer():
    return value()

on_compile(lambda: print("compiling"))
print(answer())
"""
CALLEE = """
from maxtree_gpu.jit import inline

@inline
def value():
    return {}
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


def test_an_install_that_cannot_be_written_to_still_runs(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file in the folder's way stops even root
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home")}
    assert run(tmp_path, 1, **home) == ["compiling", "1"]
    assert run(tmp_path, 1, **home) == ["1"]
    assert run(tmp_path, 1, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["compiling", "1"]
