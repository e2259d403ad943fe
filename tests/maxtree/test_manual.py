"""The benchmark that docs/tree-library.md quotes."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_benchmark_reports_every_section(higra):
    command = [sys.executable, ROOT / "benchmarks" / "tree_speed.py", "--side", "64"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.stderr == ""  # its exit status depends on the timings
    assert run.stdout.count("Higra / ours") == 9
