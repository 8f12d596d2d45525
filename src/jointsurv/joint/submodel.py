"""One marker's part of a fitted joint model."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import check_option
from jointsurv.inference.presentation import Wording
from jointsurv.latent.markers import MarkerParameters
from jointsurv.longitudinal.means import MeanModel, MeanTrajectories
from jointsurv.longitudinal.measurements import Specification
from jointsurv.longitudinal.wording import marker_wording
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class MarkerSubmodel(MeanTrajectories):
    """A mixed model as the joint likelihood estimates it; `coef` holds the fixed effects.

    Attributes
    ----------
    components : DataFrame
        The standard deviations, correlations and the family's own parameters, each with its `se`.
    """

    model: Specification
    parameters: MarkerParameters
    components: pd.DataFrame
    cohort: Cohort
    effects: Array

    @property
    def name(self) -> str:
        """The response, as the formula writes it."""
        return self.model.name

    def __getitem__(self, name: str) -> Self:
        """Itself, so that `longitudinal[name]` serves one marker as it does several."""
        check_option("marker", name, [self.name])
        return self

    @property
    def sigma(self) -> float:
        """The standard deviation of a normal error, or the scale of a t error."""
        if not self.model.distribution.is_continuous:
            raise AttributeError(f"{self.name} is not continuous, so it has no sigma.")
        return self.parameters.scale

    @property
    def random_cov(self) -> pd.DataFrame:
        """The covariance matrix of its random effects."""
        root, names = self.parameters.root, self.model.random.names
        return pd.DataFrame(root @ root.T, names, names)

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each subject's mean random effects, given all their visits and their follow-up."""
        return pd.DataFrame(self.effects, self.cohort.ids, self.model.random.names)

    @property
    def coef_terms(self) -> list[str]:
        """The formula's term that each coefficient belongs to."""
        return [column.term for column in self.model.fixed.columns]

    def _mean_model(self) -> MeanModel:
        return MeanModel(self.name, self.model.fixed, self.cohort)

    def _wording(self) -> Wording:
        return marker_wording(self.model)

    def summary(self) -> Summary:
        """The fixed effects and the variance components."""
        tables = {"": self.tidy(), "Random effects and error": self.components}
        return Summary(f"Marker submodel of a joint model: {self.name}", {}, tables)
