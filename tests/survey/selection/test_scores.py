import numpy as np
import pytest
from astropy.stats import binom_conf_interval, mad_std

from skytree.survey.selection.scores import joined, pooled, score
from skytree.survey.selection.sky_map import half_complete


def trials(rng, count, completeness):
    lost = np.where(rng.random(count) < completeness, 0, np.nan)
    return {"ratio": rng.normal(1.02, 0.1, count) + lost, "p_star": rng.random(count) + lost}


def test_each_group_is_scored_as_astropy_would_and_an_empty_one_is_null():
    rng = np.random.default_rng(0)
    group, found = rng.choice([0, 2, 3], 300), trials(rng, 300, 0.7)
    scores = score(group, 5, found)
    for number in (0, 2, 3):
        ratio, p_star = (found[name][group == number] for name in ("ratio", "p_star"))
        low, high = binom_conf_interval(np.isfinite(ratio).sum(), len(ratio), interval="wilson")
        expected = {
            "completeness": np.isfinite(ratio).mean(),
            "completeness_error": (high - low) / 2,
        }
        expected |= {
            "flux_bias": np.nanmedian(ratio) - 1,
            "flux_scatter": mad_std(ratio, ignore_nan=True),
        }
        expected["as_star"] = np.mean(p_star[np.isfinite(p_star)] > 0.5)
        assert {name: scores[name][number] for name in expected} == pytest.approx(
            expected, rel=1e-4
        )
    assert np.isnan(scores["flux_bias"][[1, 4]]).all() and not scores["injected"][[1, 4]].any()


def test_tiles_are_pooled_by_area_with_errors_that_repeats_bear_out():
    rng, repeats = np.random.default_rng(0), 400
    group = np.arange(repeats).repeat(100)
    tiles = joined(score(group, repeats, trials(rng, len(group), share)) for share in (0.8, 0.6))
    scores = pooled(np.tile(np.arange(repeats), 2), repeats, tiles, np.repeat([3.0, 1.0], repeats))
    for name, true in {"completeness": 0.75, "flux_bias": 0.02, "as_star": 0.5}.items():
        assert scores[name].mean() == pytest.approx(true, abs=0.008)
        assert scores[name].std() == pytest.approx(scores[f"{name}_error"].mean(), rel=0.15)


def test_the_half_complete_magnitude_is_not_misled_by_a_dip():
    mags = np.arange(18.0, 24)
    assert half_complete(mags, np.array([0.4, 1, 1, 0.75, 0.25, np.nan])) == pytest.approx(21.5)
    assert np.isnan(half_complete(mags, np.ones(6)))
