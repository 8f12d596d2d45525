"""The measures of accuracy in one window, from arrays."""

import numpy as np
import pandas as pd

from jointsurv.numerics import Array
from jointsurv.prediction.window import Window

MEASURES = ("AUC", "Brier", "scaled Brier", "observed/expected")


def measures(risk: Array, case: Array, weight: Array) -> tuple[list[float], list[Array]]:
    """`MEASURES`, and the derivative of each in the logarithm of each subject's weight."""
    share = weight / weight.sum()
    observed, expected = share @ case, share @ risk
    rank = np.unique(risk, return_inverse=True)[1]
    cases = np.bincount(rank, share * case) / observed
    controls = np.bincount(rank, share * ~case) / (1 - observed)
    # The share of the other kind against whom each subject is ranked rightly; a tie counts half.
    right = np.where(
        case, (controls.cumsum() - controls / 2)[rank], (1 - cases.cumsum() + cases / 2)[rank]
    )
    auc = share @ (case * right) / observed
    loss, null = (case - risk) ** 2, observed * (1 - observed)
    brier = share @ loss
    of_null = (1 - 2 * observed) * (case - observed)
    ratio = observed / expected if expected > 0 else np.nan
    slopes = [
        (right - auc) / np.where(case, observed, 1 - observed),
        loss - brier,
        (brier * of_null / null - (loss - brier)) / null,
        (case - ratio * risk) * ratio / observed,
    ]
    return [auc, brier, 1 - brier / null, ratio], [share * slope for slope in slopes]


def calibration_groups(risk: Array, window: Window, groups: int, z: float) -> pd.DataFrame:
    """Predicted and observed risk in groups of rising risk, with Wilson's interval."""
    cuts = np.quantile(risk, np.arange(1, groups) / groups, method="inverted_cdf")
    columns = {
        "subjects": 1,
        "cases": window.case,
        "sampled": window.cohort.weights,
        "risk": window.cohort.weights * risk,
        "weight": window.weight,
        "square": window.weight**2,
        "case": window.weight * window.case,
    }
    sums = pd.DataFrame(columns).groupby(np.searchsorted(cuts, risk)).sum()
    observed, size = sums["case"] / sums["weight"], sums["weight"] ** 2 / sums["square"]
    middle = (observed * size + z**2 / 2) / (size + z**2)
    margin = z * (size * observed * (1 - observed) + z**2 / 4) ** 0.5 / (size + z**2)
    table = sums[["subjects", "cases"]].assign(
        predicted=sums["risk"] / sums["sampled"],
        observed=observed,
        lower=(middle - margin).clip(0, observed),
        upper=(middle + margin).clip(observed, 1),
    )
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="group"))
