import numpy as np
import pytest
from scipy import stats

from skytree.science.ensemble import fit_ensemble, traded_light, variability

EXPOSURES, SOURCES = 20, 150


def simulate(seed, floor):
    """Stars and galaxies through clouds and seeing. A third of the measurements are missing."""
    rng = np.random.default_rng(seed)
    source, exposure = np.nonzero(rng.random((SOURCES, EXPOSURES)) < 0.67)
    level, slope = rng.normal(0, 0.3, EXPOSURES), rng.normal(0, 0.15, EXPOSURES)
    extent = (rng.uniform(0.2, 0.8, SOURCES) * (rng.random(SOURCES) < 0.4))[source]
    mean = 10 ** rng.uniform(3, 6, SOURCES)[source]
    true = mean * np.exp(level[exposure] + slope[exposure] * extent)
    error = np.sqrt(true + 1000)
    flux = rng.normal(true, np.hypot(error, floor * true))
    # The brightest tenth vary, in step.
    flux *= 1 + 0.1 * np.sin(exposure) * (mean > 10**5.7)
    found = fit_ensemble(EXPOSURES, source, exposure, flux, error, extent, extent)
    return np.array([(c.level, c.slope) for c in found]).T - [level, slope], np.sqrt(
        abs(found[0].floors[0])
    )


@pytest.mark.parametrize("seed", range(3))
def test_clouds_and_seeing_are_recovered_though_the_brightest_sources_vary(seed):
    (level, slope), floor = simulate(seed, floor=0)
    assert np.std(level) < 0.001 and np.std(slope) < 0.003 and floor < 0.002


@pytest.mark.parametrize("seed", range(3))
def test_a_scatter_beyond_the_errors_is_measured(seed):
    assert simulate(seed, floor=0.01)[1] == pytest.approx(0.01, rel=0.3)


def test_a_part_of_the_errors_that_all_stars_share_is_taken_off():
    rng, (exposure, source) = np.random.default_rng(0), np.mgrid[:20, :60].reshape(2, -1)
    true, nothing = np.geomspace(0.002, 0.02, 60)[source], np.zeros(len(source))
    flux, stated = rng.normal(1, true), np.hypot(true, 0.002)
    first = fit_ensemble(20, source, exposure, flux, stated, nothing, nothing)[0]
    np.testing.assert_allclose(first.widened(stated, flux, nothing), true, rtol=0.15)


def test_a_shallow_dip_keeps_its_depth_though_its_star_is_a_quarter_of_the_ensemble():
    exposure, source = np.mgrid[:12, :4].reshape(2, -1)
    flux, nothing = 1 - 0.01 * (source == 0) * (exposure < 4), np.zeros(48)
    found = fit_ensemble(12, source, exposure, flux, nothing + 0.01, nothing, nothing)
    curve = flux[source == 0] * [c.factor(np.array([0]), np.zeros(1))[0] for c in found]
    assert 1 - curve[0] / curve[-1] == pytest.approx(0.01, rel=0.01)


def test_an_exposure_that_shares_too_few_sources_is_left_as_it_is():
    source, exposure = np.array([0, 1, 2, 0, 1, 2, 0, 7]), np.array([0, 0, 0, 1, 1, 1, 2, 2])
    flux, nothing = np.array([10, 20, 30, 5, 10, 15, 1, 1.0]), np.zeros(8)
    clear, cloudy, apart = fit_ensemble(3, source, exposure, flux, flux / 100, nothing, nothing)
    assert apart.steady == apart.level == 0
    assert [clear.level, -cloudy.level] == pytest.approx([np.log(2) / 2] * 2, abs=0.01)


def test_the_statistics_are_those_of_fits_to_each_band():
    rng = np.random.default_rng(0)
    band, (seeing, error) = np.arange(30) % 2, rng.uniform(1, 3, (2, 30))
    flux = rng.normal(100 + 500 * band + 3 * seeing, 1.5 * error)

    def chi2(kept, degree):
        parts = [kept & (band == b) for b in (0, 1)]
        fits = (np.polyfit(seeing[p], flux[p], degree, w=1 / error[p], full=True) for p in parts)
        return sum(fit[1][0] for fit in fits)

    found = variability(1, np.zeros(30, int), band, seeing, flux, error)
    assert found["reduced_chi2"][0] == pytest.approx(chi2(np.ones(30, bool), 0) / 28)
    least = min(chi2(np.arange(30) != left_out, 1) for left_out in range(30))
    assert found["variability"][0] == pytest.approx(
        stats.norm.isf(stats.chi2.sf(least, 25)), abs=0.05
    )


def test_neither_one_bad_point_nor_a_blend_is_variable_and_too_few_points_tell_nothing():
    rng, source = np.random.default_rng(0), np.repeat([0, 1, 2, 3, 4], [10, 10, 10, 2, 1])
    seeing = rng.uniform(1, 2, len(source))
    flux = rng.normal(100, 1, len(source)) + 50 * seeing * (source == 1)
    flux[[3, 23, 24]] += 500, 10, 10
    found = variability(6, source, 0 * source, seeing, flux, np.ones(len(source)))
    assert (found["reduced_chi2"][:2] > 50).all()
    assert (found["variability"][:2] < 3).all() and found["variability"][2] > 3
    assert np.isnan(found["variability"][3:]).all() and np.isnan(found["reduced_chi2"][4:]).all()
    assert np.isfinite(found["reduced_chi2"][3])


def test_close_sources_may_trade_the_fainter_ones_light_by_their_overlap():
    x, flux = np.array([0, 3, 50, np.nan]), np.array([1000, 10, 500, 1.0])
    steps = np.linspace(-20, 20, 401)
    one, other = (np.exp(-4 * np.log(2) * (steps - at) ** 2 / 3**2) for at in (0, 3))
    traded = 10 * (one @ other) / (one @ one)
    np.testing.assert_allclose(
        traded_light(x, 0 * x, flux, 0 * flux, 3), [traded, traded, 0, 0], atol=1e-6
    )
