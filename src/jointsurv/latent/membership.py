"""Class probabilities, before and after a subject's data are seen.

Arrays run class first and subject last. Subject i is in class g with the probability
πᵢ_g = exp(wᵢ′ξ_g) / Σₕ exp(wᵢ′ξₕ), a multinomial logit. Adding one vector to every ξ_g changes
nothing, so a caller either holds one class's at zero or allows for the flat directions.
"""

import numpy as np

from jointsurv.numerics import Array

# Relative log densities are floored here, because arithmetic on subnormal numbers is slow.
NEGLIGIBLE = -200.0


def log_prior(coefficients: Array, design: Array) -> Array:
    """log πᵢ_g, from ξ by class and term, and w by term and subject."""
    linear_predictor = coefficients @ design
    return linear_predictor - posterior(linear_predictor)[1]


def posterior(log_joint: Array) -> tuple[Array, Array]:
    """Bayes' rule: the classes' posterior probabilities, and each subject's log-likelihood.

    `log_joint` is log πᵢ_g plus the log density of subject i's data in class g.
    """
    highest = log_joint.max(axis=0)
    odds = np.exp(np.maximum(log_joint - highest, NEGLIGIBLE))
    total = odds.sum(axis=0)
    return odds / total, highest + np.log(total)


def logit_score(memberships: Array, prior: Array, design: Array, weights: Array) -> Array:
    """The log-likelihood's gradient in ξ, by class and term, at the posterior `memberships`."""
    return (memberships - prior) * weights @ design.T


def logit_information(prior: Array, design: Array, weights: Array) -> Array:
    """The information on the flattened ξ if the classes were known: Σ (diag π - ππ′) ⊗ ww′."""
    classes, terms = len(prior), len(design)
    scaled = (prior[:, None] * design).reshape(classes * terms, -1)
    information = -(scaled * weights) @ scaled.T
    within = (scaled * weights) @ design.T
    for start in range(0, classes * terms, terms):
        block = slice(start, start + terms)
        information[block, block] += within[block]
    return information
