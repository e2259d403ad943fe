import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from skytree.config import Length, load_config, to_mapping
from skytree.config.template import reference_tables
from skytree.core.errors import SkytreeError

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "configs").glob("*.yaml"))
FULL = """\
bands: [y, NO, 1e3]
tiles:
  - &first {image: "é/$tile [$band].fits", name: 0010, gain: {y: 1e-3, NO: none}, hdu: "SCI,2"}
  - <<: *first
    name: 1.10
    mask_bits: [010, 0x10, bad]
input: {weight_type: Inverse-Variance, zero_is_blank: no}
detection: {false_per_megapixel: 1e-3, band: NO}
photometry:
  apertures: [3, 1.5 arcsec, 2"]
compute: {workers: 2, chunk_size: 1_024}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, encoding="utf-8"):
        (tmp_path / "s.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "s.yaml", overrides)

    return load


def test_values_mean_what_the_user_meant(load, tmp_path):
    config = load(FULL)
    first, second = config.tiles
    assert config.bands == ("y", "NO", "1e3") and config.reference_band == "NO"
    assert (first[0].name, second[0].name) == ("0010", "1.10")
    assert [band.gain for band in second] == [1e-3, float("inf"), None]
    assert first[0].image == tmp_path / "é/$tile [$band].fits"
    assert (second[0].mask_bits, second[0].weight_type) == ((10, 16, "BAD"), "inverse_variance")
    assert config.detection.false_per_megapixel == 1e-3 and config.compute.chunk_size == 1024
    assert config.photometry.apertures == (Length(3), Length(1.5, "arcsec"), Length(2, "arcsec"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(load, encoding, line_end):
    assert load(FULL.replace("\n", line_end), encoding=encoding) == load(FULL)


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_the_resolved_config_loads_back_as_it_was(load, dump):
    config = load(FULL)
    assert load(dump(to_mapping(config))) == config == load_config(config)


def test_paths_start_at_the_config_but_an_overrides_at_the_working_folder(
    load, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", "/home/me")
    config = load("tiles: [~/a.fits, 'data\\b.fits', ../c.fits]", "output.directory=run #1")
    expected = [Path("/home/me/a.fits"), tmp_path / "data/b.fits", tmp_path.parent / "c.fits"]
    assert [entry[0].image for entry in config.tiles] == expected
    assert config.output.directory == Path.cwd() / "run #1"


def test_overrides_set_and_unset_keys(load):
    config = load(
        FULL, "compute.workers=", "input.zeropoint = 25", "output.check_images=[sky,noise]"
    )
    assert config.compute.workers is None and config.tiles[1][2].zeropoint == 25
    assert config.output.check_images == ("sky", "noise")
    assert load_config("a.fits", {"compute.workers": 3}).compute.workers == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tils: [a.fits]", "line 1: unknown key 'tils'; did you mean `tiles`"),
        ("tiles: a\ncompute:\n  worker: 2", "line 3: .*did you mean `compute.workers`"),
        ("tiles: a\nzeropoint: 25", "line 2: .*did you mean `input.zeropoint`"),
        ("tiles: a\ncompute.workers: 2", "line 2: .*`compute: {workers: ...}`"),
        ("tiles:\n- image: a\n  wieght: b", "line 3: .*did you mean `weight`"),
        ("tiles: a\ncube: no\ntiles: b", r"line 3: key 'tiles' is repeated \(first at line 1\)"),
        ("tiles: a\ncompute: {workers: 0}", "line 2: `compute.workers` must be a whole number"),
        ("tiles: a\ncompute: {workers: 1.5}", "whole number"),
        ("tiles: a\ncompute: {device: cude}", "did you mean cuda"),
        ("tiles: a\ninput:\n  gain: 1,5", "line 3: .*a point for decimals"),
        ("tiles: a\ninput: {zeropoint: .nan}", "must be a number"),
        ("tiles: a\nphotometry:\n  apertures: 1,5", "a point for decimals"),
        ("tiles: a\nphotometry: {apertures: [2 deg]}", "'2 deg' is not"),
        ("tiles: a\nversion: 2", "`version`"),
        ("tiles: a\ncompute: 4", "`compute` must hold keys"),
        ("tiles: a\ndetection: {band: r}", "`bands` is not set"),
        ("tiles: $band.fits", "`bands` is not set"),
        ("tiles: a.fits\nbands: [g, r]", r"put `\$band` in its path"),
        ("tiles: $band\nbands: [r, R]", "differ by more than case"),
        ("tiles: [{weight: w.fits}]", "no `image`"),
        ("tiles: []", "empty"),
        ("", "no `tiles`"),
        ("tiles:\n  - *.fits", "line 2: not valid YAML.*single quotes"),
        ("tiles:\n\t- a.fits", "line 2: .*not tabs"),
        ("tiles: a\n---\ntiles: b", "line 3: a second YAML document"),
        ("tiles: &a [*a]", "unknown alias"),
        ("tiles: " + "[" * 100_000, "nest"),
        ("#" * (5 << 20), "larger than the limit"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases included",
        ),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_config_names_the_place_and_the_cause(load, text, message):
    with pytest.raises(SkytreeError, match=rf"s\.yaml.*{message}"):
        load(text)


@pytest.mark.parametrize(
    "override", ["compute.workers", "compute.wrkers=2", "tiles.gain=2", "cube=[", "=1"]
)
def test_a_bad_override_is_quoted(load, override):
    with pytest.raises(SkytreeError, match=r"^--set '"):
        load(FULL, override)


def test_a_damaged_config_ends_in_a_config_or_in_one_clear_line(load):
    rng, refused = random.Random(0), 0
    pieces = [
        *"[]{}:,&*!|>'\"#%@~?-\t\n\0\\é²\x85",
        "",
        "null",
        "1e999",
        "9" * 5000,
        "!!set ",
        "<<: ",
        ".csv",
    ]
    for _ in range(1000):
        text = FULL
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text))
            text = text[:start] + rng.choice(pieces) + text[start + rng.choice([0, 1, 4, 30]) :]
        try:
            config = load(text)
        except SkytreeError as error:
            assert "\n" not in str(error) and len(str(error)) < 600
            refused += 1
        else:
            assert load_config(config) == config
    assert 500 < refused < 1000


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_every_example_loads(path):
    assert load_config(path).tiles


def test_the_reference_page_is_current():
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    assert page.endswith(reference_tables()), (
        "run: python -m skytree.config.template docs/config.md"
    )


def test_loading_a_config_needs_neither_numpy_nor_astropy():
    code = (
        "import sys, skytree.config; sys.exit('numpy' in sys.modules or 'astropy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
