"""Every code block of the manual runs as it is written, and the manual builds as a site."""

import contextlib
import doctest
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from matplotlib import pyplot as plt

import cube_samples
from emulator import fake_cupy
from skytree import demo
from skytree.config import load_config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PROGRAMS = {"psfex": "psfex", "scamp": "scamp", "import cupy": "g++"}  # that a block may need
INSTALLING = "python3 -m venv"  # which .ci/run and .ci/install do


def blocks_of(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (language, re.sub(f"(?m)^{indent}", "", code))
        for indent, language, code in found
        if language != "text" and not code.startswith(INSTALLING)
    ]


class Reader:
    """Follows one page from top to bottom. It has a method for each language of a block."""

    def __init__(self):
        self.names = {}

    def python(self, code):
        with fake_cupy.installed() if "import cupy" in code else contextlib.nullcontext():
            exec(code, self.names)
        plt.close("all")

    def pycon(self, code):
        examples = doctest.DocTestParser().get_doctest(code, self.names, "the page", None, 0)
        assert not doctest.DocTestRunner().run(examples, clear_globs=False).failed
        self.names = examples.globs

    def sh(self, code):
        """Whatever it leaves in the background ends with it."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            code = code.replace("8786", str(free.getsockname()[1]))
        with tempfile.TemporaryFile("w+") as printed:
            streams = {"stdout": printed, "stderr": printed}
            shell = subprocess.Popen(["bash", "-ec", code], start_new_session=True, **streams)
            try:
                status = shell.wait(timeout=600)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
            printed.seek(0)
            assert status == 0, f"{code}\n{printed.read()}"

    def console(self, code):
        self.sh("\n".join(line[2:] for line in code.splitlines() if line.startswith("$ ")))

    def yaml(self, code):
        assert load_config({"tiles": ["image.fits"]} | yaml.safe_load(code)).tiles

    def csv(self, code):
        Path("tiles.csv").write_text(code)
        assert len(load_config("tiles.csv").tiles) == code.count("\n") - 1


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    """What a page may take its reader to have."""
    folder = tmp_path_factory.mktemp("user")
    (folder / "data").mkdir()
    demo.observe(demo.random_sky((256, 256))).writeto(folder / "image.fits")
    shutil.copy(folder / "image.fits", folder / "data")
    cube_samples.write(folder / "cube.fits", cube_samples.simulate((32, 64, 64))[0])
    return folder


@pytest.mark.parametrize("page", [*filter(blocks_of, PAGES)], ids=lambda page: page.stem)
def test_every_block_of_a_page_runs(page, users_files, tmp_path, monkeypatch):
    blocks, reader = blocks_of(page), Reader()
    for words, program in PROGRAMS.items():
        if any(words in code for _, code in blocks) and not shutil.which(program):
            pytest.skip(f"needs {program}")
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "home"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    plt.switch_backend("Agg")
    for language, code in blocks:
        assert hasattr(reader, language), f"name this block's language, or `text`:\n{code}"
        getattr(reader, language)(code)


def test_the_site_builds_with_no_warning_and_has_the_reference(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert "Electrons per unit of" in (tmp_path / "python.html").read_text(encoding="utf-8")
    assert "--workers" in (tmp_path / "commands.html").read_text(encoding="utf-8")


def test_the_readme_links_to_files_that_are_there():
    links = re.findall(r"]\(([^)#:]+)[)#]", PAGES[0].read_text(encoding="utf-8"))
    assert links and not [link for link in links if not (ROOT / link).exists()]
