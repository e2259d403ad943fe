import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import skytree
from emulator import fake_cupy
from maxtree_gpu import convolution, cuda
from skytree import demo, doctor
from skytree.cli import main
from skytree.science.first_use import require_same_results

NO_REPORT = "--set=output.report=false"


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo.observe(demo.random_sky((128, 128))).writeto("good.fits")
    return tmp_path / "good.fits"


def modules_loaded_by(*words):
    script = (
        "import atexit, sys; from skytree.cli import main; "
        "atexit.register(lambda: print(*sys.modules)); sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, *words]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_help_loads_no_heavy_library():
    assert not {"numpy", "yaml"} & modules_loaded_by("--help")


@pytest.mark.parametrize("command", ["check", "init"])
def test_a_reader_that_stops_early_causes_no_traceback(image, command):
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "skytree", command, "good.fits"]
    with os.fdopen(writer, "wb") as pipe:
        done = subprocess.run(words, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


def test_one_small_image_does_not_wait_for_dask(image):
    loaded = modules_loaded_by("run", "good.fits", NO_REPORT)
    assert "skytree.science" in loaded and "distributed" not in loaded
    assert len(skytree.open("results").catalog)


def test_the_demo_says_where_to_look_and_can_be_run_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert "skytree-demo/catalog.fits" in capsys.readouterr().err
    finished = skytree.open("skytree-demo")
    assert finished.record["stars"] > 100 and finished.record["galaxies"] > 100
    assert main(["demo", NO_REPORT]) == 0
    assert skytree.open("skytree-demo").record["reused"] == 4


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["missing.fits"], "missing.fits"),
        (["empty.fits"], "empty.fits"),
        (["cut.fits"], "cut.fits"),
        (["cut.fits", "empty.fits"], "all 2 tiles failed"),
        (["typo.yaml"], "chunk_sise"),
        (["good.fits", "--workers", "0"], "workers"),
        (["good.fits", "--set", "psf.fwhm=0.2"], "0.2 arcsec"),
        (["good.fits", "--set", "input.gain=1e-40"], "input.gain"),
        (["good.fits", "--out", "empty.fits"], "empty.fits"),
        (["good.fits", "--out", "empty.fits/below"], "empty.fits"),
        (["good.fits", "--device", "cuda"], "GPU"),
    ],
)
def test_bad_input_is_one_line_status_2_and_no_catalog(image, capsys, monkeypatch, words, named):
    monkeypatch.setattr(cuda, "_look_for_cards", lambda: ((), "there is none"))
    image.with_name("empty.fits").touch()
    image.with_name("cut.fits").write_bytes(image.read_bytes()[:20_000])
    image.with_name("typo.yaml").write_text("tiles: [good.fits]\ncompute: {chunk_sise: 512}\n")
    assert main(["run", *words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line
    assert not list(image.parent.rglob("catalog.*"))


@pytest.mark.parametrize("quiet", [[], ["--quiet"]])
def test_a_failed_tile_is_status_1_and_the_catalog_holds_the_rest(image, capsys, quiet):
    image.with_name("cut.fits").write_bytes(image.read_bytes()[:20_000])
    assert main(["run", "cut.fits", "--out", "007", "good.fits", NO_REPORT, *quiet]) == 1
    assert "cut.fits" in capsys.readouterr().err
    assert set(skytree.open("007").catalog["tile"]) == {"good"}


@pytest.mark.parametrize("words", [[], ["rnu"], ["run"], ["run", "a.fits", "--wrokers", "2"]])
def test_bad_usage_is_status_2(words):
    with pytest.raises(SystemExit, match="2"):
        main(words)


def test_the_config_that_init_prints_passes_check(image, capsys):
    assert main(["init", "good.fits"]) == 0
    image.with_name("survey.yaml").write_text(capsys.readouterr().out)
    assert main(["check", "survey.yaml"]) == 0
    assert "MAGZERO" in capsys.readouterr().out


def test_the_doctor_finds_out_a_card_that_computes_wrongly(capsys, monkeypatch):
    def too_bright(backend, *args, right=convolution._filter):
        return right(backend, *args) * (1.01 if backend.name == "cuda" else 1)

    monkeypatch.setattr(doctor, "TRIAL_SHAPE", (50, 67))
    with fake_cupy.installed():
        require_same_results(cuda.backend())  # checks that the card must pass first
        monkeypatch.setattr(convolution, "_filter", too_bright)
        assert main(["doctor"]) == 1
    assert "a catalog of method model against the CPU: DIFFERENT" in capsys.readouterr().out


def test_the_doctor_names_the_devices(capsys):
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert "CPU:" in said and "GPU" in said and "same" in said


def test_the_doctor_tries_the_card_that_cupy_finds(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "TRIAL_SHAPE", (50, 67))
    with fake_cupy.installed():
        status = main(["doctor"])
    said = capsys.readouterr().out
    assert status == 0, said
    assert f"GPU 0: {fake_cupy.CARD}" in said and "method tree against the CPU: same" in said


def test_the_command_for_a_gpu_node_times_each_device_and_compares(capsys, monkeypatch):
    def in_this_process(words):  # workers would not see the emulated card
        return main(words + ["--workers", "1"] * (words[0] == "run"))

    monkeypatch.setattr(doctor, "TRIAL_SHAPE", (50, 67))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    script = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/gpu_survey.py"))
    with fake_cupy.installed():
        script["main"](["--tiles", "6", "--side", "64"], in_this_process)
    said = capsys.readouterr().out
    assert "6 tiles by this process (cuda" in said and "the catalogs are the same" in said
