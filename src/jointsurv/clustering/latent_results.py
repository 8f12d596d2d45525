"""The result of `cluster` for several markers, censored values or errors from Student's t."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from jointsurv.clustering import reporting
from jointsurv.clustering.class_markers import ClassMarker
from jointsurv.clustering.latent_fit import ClassProblem
from jointsurv.clustering.latent_model import LatentClassModel
from jointsurv.clustering.latent_search import Found
from jointsurv.clustering.mixture import Mixture
from jointsurv.clustering.mixture_results import MixtureClustering
from jointsurv.clustering.profiles import Sensitivity
from jointsurv.clustering.results import Evidence
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import Expression
from jointsurv.errors import check_option, checks_keywords
from jointsurv.inference.call import Call
from jointsurv.inference.delta import delta_method
from jointsurv.latent.likelihood import Blocks, log_class_prior, mixtures
from jointsurv.longitudinal.distribution import Transform
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False, repr=False)
class LatentClassClustering(MixtureClustering):
    """A mixture whose markers are several, or censored, or have errors from Student's t.

    With several markers, `coef`, `sigma`, `random_cov` and `curves` gain a level for the marker,
    and `longitudinal` has the clustering as each marker sees it. Standard errors take any
    transform as known.
    """

    model: LatentClassModel  # type: ignore[assignment]
    _problem: ClassProblem
    _positions: Array
    _trajectories: tuple[Trajectories, ...]
    _inverse: Array
    _whole: bool = True

    @classmethod
    def of_classes(
        cls, cohort: Cohort, used: Cohort, call: Call, found: Found, evidence: Evidence
    ) -> Self:
        """Name the estimates of a fit to `used`, the subjects of `cohort` who have any data."""
        fit, positions = found.fit, cohort.ids.get_indexer(used.ids)
        data = [marker.reader(used) for marker in fit.problem.markers]
        model = LatentClassModel.of(fit, used, data)
        data = [replace(each, position=positions[each.position]) for each in data]
        estimates, variance, membership = _estimates(model, fit.problem)
        shared = call, model, cohort, data[0], found.partition, evidence, membership
        own = fit.problem, positions, tuple(data), fit.inverse
        return cls(estimates, variance, *shared, *own)  # type: ignore[arg-type]

    @property
    def markers(self) -> tuple[ClassMarker, ...]:
        """The markers, each with its `name` and `distribution`."""
        return self.model.markers

    @property
    def longitudinal(self) -> dict[str, Self]:
        """By marker, the clustering with that marker's `curves`, `sigma` and `transform`."""
        return {
            marker.name: replace(self, model=replace(self.model, shown=m), data=data, _whole=False)
            for m, (marker, data) in enumerate(zip(self.markers, self._trajectories, strict=True))
        }

    @property
    def _several(self) -> bool:
        return self._whole and len(self.markers) > 1

    @property
    def _position(self) -> Array:
        return self._positions

    @property
    def _expressions(self) -> list[Expression]:
        return [marker.expression for marker in self.markers]

    @property
    def _mixture(self) -> Mixture:
        shown = self.model.shown
        return Mixture(self.markers[shown].family, self.model.parameters[shown], None)

    @property
    def _transform(self) -> Transform | None:
        return self.markers[self.model.shown].distribution.transform

    @property
    def _prior(self) -> Array:
        return _prior(self.model, self._problem)

    @property
    def _sensitivity(self) -> Sensitivity:
        model, data = self.model, self._problem.data
        blocks = Blocks(model.structure, data, model.rule)

        def moved(change: Array) -> tuple[Array, Array]:
            shares, logliks = np.zeros((model.classes.count, len(data.weights))), 0 * data.weights
            for cases, at in mixtures(blocks, model.theta + change, model.classes):
                logliks[cases.positions] += cases.sign * at.loglik
                shares[:, cases.positions] += (cases.sign > 0) * cases.total(at.probability.T).T
            return model.layout.pooled(shares)[model.order], logliks

        return Sensitivity(moved, self._inverse, 1e-4)

    @property
    def family(self) -> str:
        """The law of the errors: "normal", "unequal_noise" or "student"."""
        unequal = len(self.model.layout.noise) > 0
        return "unequal_noise" if unequal else self.markers[0].distribution.family

    @property
    def noise(self) -> pd.Series:
        """The share of subjects at each level of noise, by its multiple of `sigma`."""
        scales, shares = self.model.layout.noise_levels(self.model.theta)
        index = pd.Index(scales / np.sqrt(shares @ scales**2), name="multiple")
        return pd.Series(shares, index, name="share").sort_index()

    @property
    def _errors(self) -> str:
        if self.family != "unequal_noise":
            return super()._errors
        levels = (f"{100 * share:.0f}% at {scale:.2f}" for scale, share in self.noise.items())
        return f"normal, with {', '.join(levels)} times the scale"

    @property
    def df(self) -> float:
        """The degrees of freedom of the errors, which for normal ones are infinite."""
        return self.markers[0].distribution.df if self.family == "student" else np.inf

    @property
    def limits(self) -> tuple[float, float]:
        """The values at or beyond which the marker is censored."""
        return self.markers[self.model.shown].distribution.limits

    @property
    def sigma(self) -> Any:
        """The errors' scale, or its root mean square; a Series for several markers."""
        if not self._several:
            scales, shares = self.model.layout.noise_levels(self.model.theta)
            return super().sigma * float(np.sqrt(shares @ scales**2))
        return pd.Series({name: own.sigma for name, own in self.longitudinal.items()}, name="sigma")

    @property
    def random_cov(self) -> pd.DataFrame:
        """The covariance of the random effects, of all markers together if there are several."""
        if not self._several:
            return super().random_cov
        model = self.model
        units = {m.name: reporting.effect_units(m.family, m.reader) for m in self.markers}
        names = [(marker, name) for marker, (own, _) in units.items() for name in own]
        roots = model.layout.roots(model.theta, model.families)
        roots = block_diag(*(matrix for _, matrix in units.values())) @ roots
        index = pd.MultiIndex.from_tuples(names, names=["marker", "term"])
        return reporting.covariance_table(roots, index, model.families[0].shared, model.order)

    def _marker(self, name: str) -> Self:
        check_option("marker", name, list(views := self.longitudinal))
        return views[name]

    @checks_keywords
    def curves(self, times: Any = None, *, marker: str | None = None) -> pd.DataFrame:
        """Each cluster's curve, as for any clustering.

        Of several markers, `marker` names one. Without it the rows are by marker and time.
        """
        if marker is not None:
            return self._marker(marker).curves(times)
        if not self._several:
            return super().curves(times)
        tables = {name: own.curves(times) for name, own in self.longitudinal.items()}
        return pd.concat(tables, names=["marker"])

    @checks_keywords
    def plot(self, *, ax: Any = None, most: int = 100, marker: str | None = None) -> Any:  # type: ignore[override]
        """Draw the trajectories and curve of each cluster, and return the axes.

        Several markers get a panel each, and `ax` is then a list; `marker` names one alone.
        """
        if marker is not None:
            return self._marker(marker).plot(ax=ax, most=most)
        if not self._several:
            return super().plot(ax=ax, most=most)
        from jointsurv.clustering import plots

        axes = plots.marker_panels(len(self.markers)) if ax is None else ax
        for panel, own in zip(axes, self.longitudinal.values(), strict=True):
            own.plot(ax=panel, most=most)
        return plots.with_legend(axes)

    def _model_facts(self) -> dict[str, Any]:
        if not self._several:
            return super()._model_facts()
        facts = {f"error scale of {name}": scale for name, scale in self.sigma.items()}
        return facts | {"errors": self._errors}

    def _scale_notes(self) -> list[str]:
        if self._several:
            return [note for own in self.longitudinal.values() for note in own._scale_notes()]
        marker, notes = self.markers[self.model.shown], super()._scale_notes()
        beyond = marker.measure_any(self.cohort).beyond
        for side, word, limit in zip((-1, 1), ("lower", "upper"), self.limits, strict=True):
            if count := int((beyond == side).sum()):
                where = (
                    f"its {word} limit, {limit:.4g}" if np.isfinite(limit) else f"a {word} limit"
                )
                notes.append(
                    f"{count:,} values of {marker.name} are censored at {where}. limits=None takes "
                    "them as exact."
                )
        return notes


def _prior(model: LatentClassModel, problem: ClassProblem) -> Array:
    """Each subject's probability of each cluster, before the markers are seen."""
    prior = np.exp(log_class_prior(model.classes, model.theta, problem.data.class_design))
    return model.layout.pooled(prior)[model.order]


def _estimates(
    model: LatentClassModel, problem: ClassProblem
) -> tuple[pd.Series, Array, reporting.Membership | None]:
    """The means' coefficients with their covariance, and any membership model."""
    means = [reporting.Means(marker.family, marker.reader, model.order) for marker in model.markers]
    terms, data = model.reader.membership, problem.data

    def reported(theta: Array) -> Array:
        fits = [model.layout.means(theta, m) for m in range(len(means))]
        values = [own(at) for own, at in zip(means, fits, strict=True)]
        return np.concatenate([*values, reporting.log_odds(fits[0].logits, terms, model.order)])

    values, variance = delta_method(reported, model.theta, model.covariance)
    pairs = zip(model.markers, means, strict=True)
    labels = [(marker.name, *label) for marker, own in pairs for label in own.labels]
    index, count = (
        pd.MultiIndex.from_tuples(labels, names=["marker", "cluster", "term"]),
        len(labels),
    )
    index = index if len(means) > 1 else index.droplevel(0)
    odds = values[count:], variance[count:, count:]
    membership = reporting.membership_of(
        *odds, terms, _prior(model, problem), data.class_design, data.weights
    )
    return pd.Series(values[:count], index, name="estimate"), variance[:count, :count], membership
