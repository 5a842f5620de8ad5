import math

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.spatial.distance import cdist

from foretune.samplers.gaussian.acquisition import FrontImprovement, log_improvement
from foretune.samplers.gaussian.kernel import Kernel, axis_basis
from foretune.samplers.gaussian.process import Evidence, Hyperparameters, Posterior
from foretune.samplers.gaussian.warp import box_cox, excess

INPUTS = np.random.default_rng(0).normal(size=(25, 4))
VALUES = np.exp(np.sin(2 * INPUTS[:, 0]) + INPUTS[:, 1])
OWNERS = np.array([0, 1, 2, 2])


def fitted(values, inputs=INPUTS, losses=True):
    (hyper,) = Evidence(inputs, np.arange(inputs.shape[1]), values, losses=losses).fit(
        np.random.default_rng(0)
    )
    return Posterior(hyper, inputs, hyper.targets(values)[:, None])


def test_the_matern_part_is_the_ard_matern_52_kernel():
    relevance = np.array([4.0, 1.0, 0.2, 0.5])
    kernel = Kernel(relevance, np.zeros((4, 0)), 0.7, np.array([1.5, 0, 0, 0, 0, 0]))
    points = kernel.embed(INPUTS, axis_basis(INPUTS))
    scaled = INPUTS * 0.7 * np.sqrt(relevance / np.linalg.norm(relevance))
    r = cdist(scaled, scaled)
    expected = 1.5 * (1 + math.sqrt(5) * r + 5 / 3 * r**2) * np.exp(-math.sqrt(5) * r)
    np.testing.assert_allclose(kernel.covariance(points, points) - 4, expected, atol=1e-9)


@pytest.mark.parametrize("losses", [True, False])
def test_the_gradient_of_the_evidence_matches_finite_differences(losses):
    evidence = Evidence(INPUTS, OWNERS, VALUES, losses=losses)
    position = 0.4 * np.random.default_rng(1).normal(size=evidence.size)
    expected = optimize.approx_fprime(position, lambda position: evidence.energy(position)[0], 1e-6)
    np.testing.assert_allclose(evidence.energy(position)[1], expected, rtol=1e-3, atol=1e-3)


def test_the_warp_is_scipys_box_cox():
    gaps = excess(VALUES)
    expected = stats.zscore(stats.boxcox(gaps + math.exp(-1), 0.3))
    np.testing.assert_allclose(box_cox(gaps, 0.3, -1).values, expected, atol=1e-7)


def test_the_posterior_and_its_draws_match_the_closed_form():
    posterior, new = fitted(VALUES), np.random.default_rng(2).normal(size=(3, 4))
    hyper, both = posterior.hyper, np.vstack([INPUTS, new])
    points = hyper.kernel.embed(both, axis_basis(both))
    joint, prior = hyper.kernel.covariance(points, points) + hyper.noise * np.eye(28), hyper.mean(points)
    gain = np.linalg.solve(joint[:25, :25], joint[:25, 25:]).T
    mean = prior[25:] + gain @ (posterior.targets[:, 0] - prior[:25])
    covariance = joint[25:, 25:] - gain @ joint[:25, 25:]
    means, deviations = posterior.predict(new)
    np.testing.assert_allclose(means[:, 0], mean, atol=1e-6)
    np.testing.assert_allclose(deviations[:, 0] ** 2 + hyper.noise, covariance.diagonal(), atol=1e-6)
    draws = posterior.draw(new, 20_000, np.random.default_rng(3))
    np.testing.assert_allclose(np.cov(draws), covariance, atol=0.04 * covariance.max())
    # Averaged over fantasies, the posterior mean is what it was.
    np.testing.assert_allclose(
        posterior.given(new, draws).predict(new + 0.1)[0].mean(axis=1),
        posterior.predict(new + 0.1)[0][:, 0],
        atol=0.02,
    )


def test_fitting_finds_the_relevant_input_the_warp_and_the_noise():
    rng = np.random.default_rng(4)
    inputs = rng.normal(size=(90, 6))
    clean = np.sin(2 * inputs[:, 3])
    posterior = fitted(np.exp(3 * (clean + 0.1 * rng.normal(size=90))), inputs)
    assert posterior.hyper.kernel.metric.diagonal().argmax() == 3
    assert posterior.hyper.warp[0] < 0.25
    assert 0.5 < math.sqrt(posterior.hyper.noise) / (0.1 / clean.std()) < 2


def test_the_chain_samples_the_density_and_not_its_guess():
    class Skewed(Evidence):
        def energy(self, position, gradient=True):
            return -stats.gumbel_r._logpdf(2 * position[0]), position

    draws = Skewed(INPUTS, OWNERS, VALUES).chain(
        np.array([-0.3]), np.array([[1.2]]), 3000, np.random.default_rng(0)
    )
    assert stats.kstest(2 * draws[::3, 0], "gumbel_r").pvalue > 0.01


@pytest.mark.parametrize("score", [50, 6.5, 3, 0, -2, -30, -300])
def test_log_improvement_matches_quadrature_far_into_the_tail(score):
    peak = max(score, 0)  # the factor taken out keeps the integrand near 1
    area = integrate.quad(
        lambda t: t * math.exp(((peak - score) ** 2 - (t - score) ** 2) / 2),
        0,
        peak + 40 / max(-score, 1),
        points=[peak],
    )[0]
    expected = math.log(2 * area / math.sqrt(2 * math.pi)) - (peak - score) ** 2 / 2
    assert log_improvement(np.array([2.0 * score]), np.array([2.0]))[0] == pytest.approx(expected, abs=1e-6)


def test_front_improvement_is_proportional_to_the_hypervolume_that_draws_add():
    rng, inputs = np.random.default_rng(5), INPUTS[:7, :2]
    posteriors = [
        fitted(values, inputs, False) for values in (inputs[:, 0], np.cos(inputs[:, 1] * 2) - inputs[:, 0])
    ]
    outcomes = np.stack([posterior.fitted for posterior in posteriors], axis=2)
    new = 1.5 * rng.normal(size=(12, 2))
    estimates = [FrontImprovement(posteriors, outcomes, rng) for _ in range(8)]
    ours = np.mean([np.exp(estimate(new, axis_basis(new))) for estimate in estimates], axis=0)
    spots = estimates[0].reference - 9 * rng.random((200_000, 2))
    spots = spots[~(outcomes[:, 0, None] <= spots).all(axis=2).any(axis=0)]
    chances = [stats.norm.cdf(spots[:, i], *posterior.predict(new)) for i, posterior in enumerate(posteriors)]
    expected = np.prod(chances, axis=0).mean(axis=1)
    np.testing.assert_allclose(ours / ours.max(), expected / expected.max(), atol=0.08)


def test_a_doubted_point_counts_as_scikit_learns_noise_per_point_has_it():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Matern

    kernel = Kernel(np.ones(4), np.zeros((4, 0)), math.sqrt(2), np.array([1.5, 0, 0, 0, 0, 0]))
    doubts, new = np.linspace(0, 3, 25), INPUTS[:5] + 0.1
    posterior = Posterior(Hyperparameters(kernel, 0.01, 0.0, None), INPUTS, VALUES[:, None], doubts)
    oracle = GaussianProcessRegressor(1.5 * Matern(nu=2.5) + 4.0, alpha=0.01 + doubts, optimizer=None)
    expected = oracle.fit(INPUTS, VALUES).predict(new, return_std=True)
    np.testing.assert_allclose(np.array(posterior.predict(new))[..., 0], expected, atol=1e-6)


def test_a_small_spread_is_warped_by_the_warps_slope():
    hyper, spreads = fitted(VALUES).hyper, np.full(25, 1e-5)
    order = np.argsort(VALUES)
    slopes = np.sqrt(hyper.doubts(VALUES, spreads))[order] / 1e-5
    chords = np.diff(hyper.targets(VALUES)[order]) / np.diff(VALUES[order])
    assert ((chords[1:] - slopes[1:-1]) * (chords[1:] - slopes[2:]) < 0).all()
