import numpy as np
import pytest

from skytree.science import astrometry

WIDTH, REACH = 3.0, 250.0


def scattered(rng, count, half=1000):
    return rng.uniform(-half, half, count) + 1j * rng.uniform(-half, half, count)


def blurred(rng, places, sigma):
    return places + rng.normal(0, sigma, len(places)) + 1j * rng.normal(0, sigma, len(places))


def solved(stars, references):
    guess = astrometry.find_pattern(stars, references, REACH, WIDTH, may_turn=True)
    return guess and astrometry.refine(stars, np.full(len(stars), 0.1), references, guess, WIDTH)


@pytest.mark.parametrize("seed", range(8))
def test_any_shift_and_small_turn_is_found_among_unrelated_stars(seed):
    rng = np.random.default_rng(seed)
    common = scattered(rng, int(rng.integers(15, 150)))
    turn, shift = rng.uniform(0, 0.02) * np.exp(2j * np.pi * rng.random()), scattered(rng, 1, 140)
    stars = np.append(blurred(rng, common, 0.1), scattered(rng, 60))
    references = np.append(common * (1 + turn) + shift, scattered(rng, int(rng.integers(600))))
    match = solved(stars, references)
    assert abs(match.affine(common) - references[: len(common)]).max() < 0.25
    assert (match.stars == match.references).sum() >= 0.9 * len(common)


@pytest.mark.parametrize("seed", range(4))
def test_unrelated_stars_match_nothing_even_in_two_clusters(seed):
    rng = np.random.default_rng(seed)
    stars, references = (
        np.append(blurred(rng, np.zeros(150), 40), scattered(rng, 100)) for _ in range(2)
    )
    assert astrometry.find_pattern(stars, references, REACH, WIDTH, may_turn=False) is None


@pytest.mark.parametrize("shared", [0, 25])
def test_a_dense_patch_of_references_beside_a_cluster_gives_the_true_match_or_none(shared):
    rng = np.random.default_rng(shared)
    patch = scattered(rng, 3000, half=70)
    stars = rng.permutation(np.append(blurred(rng, np.full(275, 200), 60), patch[:shared]))
    match = solved(stars, patch[astrometry.resolved(patch, WIDTH)] + 10)
    assert abs(match.affine(patch) - patch - 10).max() < 1 if shared else match is None


def test_a_shift_is_fitted_as_a_shift_and_a_shear_as_a_shear():
    rng = np.random.default_rng(0)
    places = scattered(rng, 60)
    shifted = solved(blurred(rng, places, 0.1), places + 20).affine
    assert shifted.turn == shifted.shear == 0 and abs(shifted.shift - 20) < 0.05
    stretched = solved(blurred(rng, places, 0.1), places + 0.001 * places.real).affine
    np.testing.assert_allclose(stretched.matrix, [[1.001, 0], [0, 1]], atol=1e-4)


def test_stars_that_have_moved_do_not_pull_the_fit():
    rng = np.random.default_rng(0)
    places = scattered(rng, 100)
    match = solved(blurred(rng, places, 0.1), places + 2 * (np.arange(100) < 20))
    assert abs(match.affine.shift) < 0.05 and match.stars.min() >= 20


def test_a_robust_mean_ignores_variables_and_gives_the_scatter():
    values = np.random.default_rng(0).normal(25, 0.03, 400) + (np.arange(400) < 30)
    mean, scatter = astrometry.robust_mean(values, np.full(400, 0.01))
    assert mean == pytest.approx(25, abs=0.005) and scatter == pytest.approx(0.03, rel=0.25)
