"""The events of joint latent classes: each class's hazards, which no random effect enters."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jointsurv.clustering.layout import Layout
from jointsurv.cohort.cohort import Cohort
from jointsurv.joint.model import _by_cause
from jointsurv.joint.preparation import baselines_of, term_standards
from jointsurv.latent import starts
from jointsurv.latent.baselines import Clock
from jointsurv.latent.markers import Marker
from jointsurv.latent.rows import Covariates, Subjects, hazard_rows
from jointsurv.latent.structure import Hazard, Structure
from jointsurv.longitudinal.hazards import HazardLayout, covariates_of
from jointsurv.longitudinal.terms import hazard_terms
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import with_follow_up

ORDER = 6


@dataclass(frozen=True, eq=False)
class Events:
    """A cohort's hazards, and their fit to one class.

    Attributes
    ----------
    pooled : list
        By cause, that fit's coefficients and its baseline.
    observed, expected : ndarray
        By cause and subject: whether they had the event, and their cumulative hazard in that fit.
    """

    layouts: tuple[HazardLayout, ...]
    hazards: tuple[Hazard, ...]
    clock: Clock
    covariates: Covariates
    pooled: list[tuple[Array, Array]]
    observed: Array
    expected: Array

    @classmethod
    def of(cls, cohort: Cohort, formula: Any, baseline: str, knots: Any) -> Self:
        """Learn each cause's terms and baseline; `formula` and `knots` may be mappings by cause."""
        cohort.require_follow_up()
        formulas = zip(cohort.causes, _by_cause(formula, cohort, "hazard"), strict=True)
        terms = [hazard_terms(text, [], cohort, cause=cause) for cause, text in formulas]
        layouts, stratum = tuple(HazardLayout(own, ()) for own in terms), np.zeros(len(cohort), int)
        covariates = covariates_of(cohort, layouts, stratum)[0]
        knots = _by_cause(knots, cohort, "knots")
        baselines, clock = baselines_of(cohort, baseline, knots, stratum, ["all"], terms)
        hazards = tuple(
            Hazard(
                own.time_part,
                own.markers,
                own.widths,
                *term_standards(cohort, own, covariates, cause, []),
                baselines[cause],
            )
            for cause, own in enumerate(layouts)
        )
        # A structure needs a marker, though no term of these hazards reads one.
        blank = Marker("normal", np.inf, np.ones((1, 1)), np.empty((0, 1)), 1.0, 0)
        model, names = Structure((blank,), hazards, clock), [""]
        names += [name for own in terms for name in own.names]
        names += ["the baseline hazard"] * (model.size - len(names))
        data = with_follow_up(cohort, Subjects((), covariates))
        fit = starts.two_stage(model, data, np.zeros(model.size), np.ones((len(cohort), 2)), names)
        blocks = zip(model.coefficients, model.baselines, strict=True)
        pooled = [(fit[own], fit[baseline]) for own, (baseline,) in blocks]
        observed = cohort.status == 1 + np.arange(len(hazards))[:, None]
        expected = cumulative_hazards(
            model, fit[None], covariates, cohort.entry_time, cohort.exit_time
        )
        return cls(layouts, hazards, clock, covariates, pooled, observed, expected[0])

    @property
    def log_odds_terms(self) -> Array:
        """Terms that let a mixture of the marker alone stand in for the joint one, by subject.

        If class g has the hazard cλ, then given follow-up its log odds gain δ log c - (c - 1)Λ.
        That is linear in the event's indicator δ and the cumulative hazard Λ.
        """
        terms = np.vstack([self.observed, self.expected]).T
        terms = terms[:, terms.std(axis=0) > 1e-9]
        return ((terms - terms.mean(axis=0)) / terms.std(axis=0)).round(8)

    def started(self, theta: Array, layout: Layout, shares: Array) -> Array:
        """θ with the pooled hazards, times each class's observed over its expected events."""
        theta = theta.copy()
        ratios = np.log((self.observed @ shares.T + 0.5) / (self.expected @ shares.T + 0.5))
        for cause, ((coefficients, baseline), own) in enumerate(
            zip(self.pooled, ratios, strict=True)
        ):
            theta[layout.coefficients[cause]] = coefficients
            if len(levels := layout.levels[cause]):
                theta[levels], own = own[1:] - own[0], np.full(len(own), own[0])
            theta[layout.baselines[cause]] = baseline + own[:, None]
        return theta


def cumulative_hazards(
    model: Structure, by_class: Array, covariates: Covariates, lower: Array, upper: Array
) -> Array:
    """The hazards' integrals over (lower, upper], by class, cause and subject."""
    everyone = np.arange(len(lower))
    tables = hazard_rows(model, covariates, everyone, lower, upper, 0 * everyone, ORDER)
    return np.array(
        [
            [np.bincount(rows.owner, increments(model, own, rows), len(lower)) for rows in tables]
            for own in by_class
        ]
    )


def increments(model: Structure, parameters: Array, rows: Any) -> Array:
    """What each row adds to a class's cumulative hazard."""
    return rows.response[:, 1] * np.exp(np.minimum(rows.loadings(model, parameters)[:, 0], 300))


def with_edges(clock: Clock, times: Array) -> Clock:
    """The clock with panels that also end at `times`."""
    edges = np.unique(np.r_[clock.edges, times])
    return replace(clock, edges=edges[edges > clock.start])
