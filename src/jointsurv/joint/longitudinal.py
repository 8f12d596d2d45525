"""The marker's half of a fitted joint model."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from jointsurv.inference.estimates import Estimates
from jointsurv.joint.markers import MarkerForms
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class MarkerSubmodel(Estimates):
    """The mixed model as the joint likelihood estimates it; `coef` holds the fixed effects.

    Attributes
    ----------
    sigma : float
        The standard deviation of the measurement error.
    random_cov : DataFrame
    random_effects : DataFrame
        Each subject's mean random effects, given their visits and their follow-up.
    components : DataFrame
        The standard deviations and correlations, each with its `se`.
    """

    name: str
    sigma: float
    random_cov: pd.DataFrame
    random_effects: pd.DataFrame
    components: pd.DataFrame

    @classmethod
    def of(
        cls, marker: MarkerForms, parameters: Array, covariance: Array, means: Array, ids: pd.Index
    ) -> "MarkerSubmodel":
        """From the entries of Θ and log σ, their covariance, and each subject's mean v."""
        count, names = marker.n_fixed, marker.model.random.names
        coefficients = marker.transform @ marker.matrix(parameters)
        root, to_fixed = coefficients[count:, 1:], marker.transform[:count, 1 : count + 1]
        pairs = list(combinations(range(len(names)), 2))

        def components(point: Array) -> Array:
            root = (marker.transform @ marker.matrix(point))[count:, 1:]
            sd = np.linalg.norm(root, axis=1)
            unit = root / np.where(sd > 0, sd, np.nan)[:, None]
            return np.r_[sd, [unit[a] @ unit[b] for a, b in pairs], marker.unit * np.exp(point[-1])]

        steps = 1e-6 * np.eye(len(parameters))
        slopes = np.array([components(parameters + h) - components(parameters - h) for h in steps])
        se = np.sqrt(np.einsum("pc,pq,qc->c", slopes, covariance, slopes)) / 2e-6
        labels = [f"sd of {name}" for name in names]
        labels += [f"corr. of {names[a]}, {names[b]}" for a, b in pairs] + ["sd of error"]
        table = pd.DataFrame({"estimate": components(parameters), "se": se}, labels)
        return cls(
            pd.Series(coefficients[:count, 0], marker.model.fixed.names, name="estimate"),
            to_fixed @ covariance[:count, :count] @ to_fixed.T,
            marker.model.response.text,
            float(table["estimate"].iloc[-1]),
            pd.DataFrame(root @ root.T, names, names),
            pd.DataFrame(means[:, 1:] @ root.T, ids, names),
            table,
        )

    def summary(self) -> Summary:
        """The fixed effects and the variance components."""
        tables = {"": self.tidy(), "Random effects and error": self.components}
        return Summary(f"Marker submodel of a joint model: {self.name}", {}, tables)
