import numpy as np
import pytest
from scipy.special import expit

from linked_samples import link
from skytree.flags import Flag
from skytree.survey.objects.combine import combine


@pytest.fixture
def combined(tmp_path):
    def combined(*tables, zeropoint=25.0):
        _, homes = link(tmp_path, [{"ra": [1.0], "dec": [1.0]} | table for table in tables])
        rows = [combine(home, {"": zeropoint}) for home in homes]
        order = np.argsort(np.concatenate([part["object_id"] for part in rows]))
        return {name: np.concatenate([part[name] for part in rows])[order] for name in rows[0]}

    return combined


def fluxes(flux, error, **more):
    return {
        "flux_total": flux,
        "fluxerr_total": error,
        "flux_psf": flux,
        "fluxerr_psf": error,
    } | more


def test_fluxes_are_brought_to_one_zero_point_and_weighted_by_their_errors(combined):
    found = combined(fluxes(100, 3, zeropoint=25), fluxes(1100, 40, zeropoint=27.5))
    assert found["flux_total"] == pytest.approx((100 / 9 + 110 / 16) / (1 / 9 + 1 / 16))
    assert found["fluxerr_total"] == pytest.approx(2.4)
    assert found["mag_total"] == pytest.approx(25 - 2.5 * np.log10(103.6))


@pytest.mark.parametrize("worse", [{"zeropoint": 25, "flags": int(Flag.EDGE)}, {}])
def test_a_cut_or_uncalibrated_flux_counts_only_where_there_is_no_other(combined, worse):
    assert combined(fluxes(7, 0.1) | worse, fluxes(100, 3, zeropoint=25))[
        "flux_total"
    ] == pytest.approx(100, rel=1e-5)
    alone = combined(fluxes(7, 0.1) | worse)
    assert alone["flux_total"] == pytest.approx(7) and alone["fluxerr_total"] == pytest.approx(0.1)
    assert np.isfinite(alone["mag_total"]) == ("zeropoint" in worse)


def test_the_mean_place_holds_across_ra_zero(combined):
    found = combined({"ra": [360 - 1e-4]}, {"ra": [3e-4]})
    assert found["ra"] == pytest.approx(1e-4) and found["raerr"] == pytest.approx(0.1 / 2**0.5)


def test_epochs_class_better_together_and_faint_sources_keep_the_prior(combined):
    rng, count, share = np.random.default_rng(0), 1500, 0.3
    star, place = (
        rng.random(count) < share,
        {"ra": 1 + np.arange(count) / 360, "dec": np.ones(count)},
    )
    separation = np.where(np.arange(count) % 2, 1.5, 0.0)  # every other is too faint to tell
    tables = []
    for _ in range(6):
        odds = np.log(share / (1 - share)) + separation * (rng.normal(separation * (star - 0.5)))
        tables.append(place | {"p_star": expit(odds), "snr": 5 + 10 * separation})
    alone, together = combined(tables[0])["p_star"], combined(*tables)["p_star"]
    np.testing.assert_allclose(alone, tables[0]["p_star"], atol=1e-4)
    wrong = [np.mean((p > 0.5)[1::2] != star[1::2]) for p in (alone, together)]
    assert wrong[1] < wrong[0] / 3
    np.testing.assert_allclose(together[::2], share, atol=0.01)
