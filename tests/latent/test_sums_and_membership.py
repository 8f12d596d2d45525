"""The per-subject sums and the class probabilities, against direct arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from jointsurv.latent.membership import log_prior, logit_information, logit_score, posterior
from jointsurv.latent.sums import Sums
from jointsurv.numerics.differences import jacobian


@pytest.mark.parametrize("subject", [[1, 1, 1, 2, 4, 4], [0, 5], []])
def test_sums_are_each_subjects_cross_products_and_zero_for_the_never_measured(subject):
    subject = np.array(subject, dtype=int)
    columns = np.random.default_rng(0).normal(size=(3, len(subject)))
    sums = Sums.of(columns, subject, 6)
    own = [columns[:, subject == i] for i in range(6)]
    assert_allclose(sums.grams, [a @ a.T for a in own])
    assert_array_equal(sums.counts, [a.shape[1] for a in own])
    again = sums.take(np.array([4, 0, 4]))
    assert_array_equal(again.grams, sums.grams[[4, 0, 4]])
    assert_array_equal(again.counts, sums.counts[[4, 0, 4]])


def test_sums_refuse_unsorted_visits():
    with pytest.raises(ValueError, match="sorted"):
        Sums.of(np.ones((1, 2)), np.array([1, 0]), 2)


def test_posterior_is_bayes_rule_even_where_densities_underflow():
    log_joint = np.array([[-5000.0, 0.0, -np.inf], [-5001.0, 2.0, 3.0]])
    memberships, loglik = posterior(log_joint)
    assert_allclose(memberships, softmax(log_joint, axis=0), atol=1e-15)
    assert_allclose(loglik, logsumexp(log_joint, axis=0))


def test_logit_score_and_information_match_differences():
    rng = np.random.default_rng(1)
    design, densities, weights = rng.normal(size=(2, 9)), rng.normal(size=(3, 9)), rng.random(9)
    at = rng.normal(size=6)

    def prior(flat):
        return log_prior(flat.reshape(3, 2), design)

    def score(flat):
        return logit_score(memberships, np.exp(prior(flat)), design, weights).ravel()

    memberships = posterior(prior(at) + densities)[0]
    assert_allclose(np.exp(prior(at)), softmax(at.reshape(3, 2) @ design, axis=0))
    slopes = jacobian(lambda flat: posterior(prior(flat) + densities)[1] @ weights, at)
    assert_allclose(score(at), slopes, atol=1e-8)
    information = logit_information(np.exp(prior(at)), design, weights)
    assert_allclose(information, -jacobian(score, at), atol=1e-8)
