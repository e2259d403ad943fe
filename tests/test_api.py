"""Calls as a newcomer might make them."""

from pathlib import Path

import numpy as np
import pytest

import skytree
from skytree.config import load_config


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["a.fits", "outdir"], {}, "^overrides: .*write out='outdir'"),
        (["a.fits", Path("outdir")], {}, "^overrides: .*write out='outdir'"),
        (["a.fits", 4], {}, "'4': write KEY=VALUE"),
        (["a.fits", {4: 1}], {}, "unknown key '4'"),
        ([None], {}, "^config: .*not this NoneType"),
        ([np.zeros((9, 9))], {}, "^config: .*not this ndarray.*skytree.extract"),
        (["a.fits"], {"out": 4}, "^out: "),
        (["a.fits"], {"device": 0}, "^compute.device: .*auto, cpu, cuda"),
        (["a.fits"], {"client": 4}, "^client: "),
    ],
)
def test_a_bad_argument_is_named(arguments, options, message):
    with pytest.raises(skytree.SkytreeError, match=message):
        skytree.run(*arguments, **options)


def test_overrides_may_be_none_or_one_string():
    assert load_config("a.fits", None) == load_config("a.fits", "") == load_config("a.fits")
    assert load_config("a.fits", "compute.workers=3").compute.workers == 3


def test_opening_needs_a_path():
    with pytest.raises(skytree.SkytreeError, match=r"^directory: "):
        skytree.open(None)
