"""The counted figures that docs/gpu.md gives, and the command for a GPU node."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from emulator import fake_cupy

pytestmark = pytest.mark.usefixtures("needs_compiler")

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
SMALL_RUN = ["--side", "40", "--repeats", "1", "--stream", "2", "--no-pytest"]


@pytest.fixture
def gpu_benchmark(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return runpy.run_path(str(BENCHMARKS / "gpu.py"))["main"]


def test_the_skeleton_merge_hardly_feels_the_bit_depth():
    command = [sys.executable, BENCHMARKS / "merge_work.py", "--json"]
    counts = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    for depth in ("uint16", "float32"):
        assert counts[depth]["chain"] <= 1.5 * counts["uint8"]["chain"]
        assert counts[depth]["loads"] <= 3 * counts["uint8"]["loads"]


def test_the_gpu_command_runs_to_its_end(gpu_benchmark, capsys):
    with fake_cupy.installed():
        gpu_benchmark(SMALL_RUN)
    assert "times the uint8 time" in capsys.readouterr().out


def test_the_gpu_command_times_nothing_if_a_result_differs(gpu_benchmark, capsys):
    wrong_sum = ("atomicAdd(reinterpret_cast<uint64*>(cell), uint64(value));", "*cell += value;")
    with fake_cupy.installed(schedule="fine", edit=wrong_sum), pytest.raises(SystemExit):
        gpu_benchmark(SMALL_RUN)
    printed = capsys.readouterr().out
    assert "DIFFERS" in printed
    assert "ms an image" not in printed
