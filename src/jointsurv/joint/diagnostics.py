"""A fitted joint model's baseline hazards, and what it expects of each subject."""

import numpy as np
import pandas as pd

from jointsurv.joint import kernels
from jointsurv.joint.baselines import LogSpline, interval_names
from jointsurv.joint.estimation import Optimum
from jointsurv.joint.likelihood import Blocks, FollowUp, Posterior
from jointsurv.joint.structure import Structure
from jointsurv.numerics import Array


def _uncentred(model: Structure, cause: int) -> Array:
    """The map from all parameters to one baseline's, where every term is zero."""
    first, size = model.baseline_first[cause], model.baselines[cause].size
    matrix = np.eye(size, model.size, first)
    matrix[:, model.effects[cause]] = -model.centre / model.scale
    return matrix


def baseline_tables(
    model: Structure, kind: str, parameters: Array, covariance: Array
) -> list[pd.DataFrame]:
    """For each cause, its baseline's parameters with their standard errors."""
    tables = []
    for cause, baseline in enumerate(model.baselines):
        slopes = _uncentred(model, cause)
        if isinstance(baseline, LogSpline):
            slopes = baseline(baseline.knots)[1].T @ slopes
            names = [f"log hazard at {knot:.4g}" for knot in baseline.knots]
        elif kind == "piecewise":
            names = [f"log hazard on {piece}" for piece in interval_names(baseline.breaks)]
        else:
            names = [f"log mass at {time:.6g}" for time in baseline.breaks]
        estimate = slopes @ parameters
        if isinstance(baseline, LogSpline) and kind == "weibull":
            early, late = np.log(baseline.knots)
            of_shape = (slopes[1] - slopes[0]) / (late - early)
            shape = 1 + of_shape @ parameters
            estimate = np.array([estimate[0] - (shape - 1) * early - np.log(shape), np.log(shape)])
            slopes = np.array([slopes[0] - of_shape * (early + 1 / shape), of_shape / shape])
            names = ["intercept", "log shape"]
        se = np.sqrt((slopes @ covariance * slopes).sum(axis=1))
        tables.append(pd.DataFrame({"estimate": estimate, "se": se}, pd.Index(names, name="term")))
    return tables


def baseline_curves(model: Structure, data: FollowUp, parameters: Array) -> list[pd.DataFrame]:
    """For each cause, its baseline hazard and cumulative hazard at its event times."""
    tables = []
    for cause, baseline in enumerate(model.baselines):
        own = _uncentred(model, cause) @ parameters
        times = np.unique(data.exit[data.status == cause + 1])
        nodes, weights, owner, place = model.clock.nodes(
            np.r_[model.clock.start, times[:-1]], times, order=8
        )
        first, multipliers = baseline(np.r_[times, nodes])
        acting = own[first + np.arange(baseline.width)[:, None]]
        with np.errstate(over="ignore"):
            hazard, at_nodes = np.split(np.exp((acting * multipliers).sum(axis=0)), [len(times)])
        gained = hazard if model.clock.discrete else np.bincount(owner, (weights * at_nodes)[place])
        table = {"hazard": hazard, "cumulative": np.cumsum(gained)}
        tables.append(pd.DataFrame(table, pd.Index(times, name="time")))
    return tables


def expected_events(model: Structure, data: FollowUp, optimum: Optimum) -> Array:
    """Each subject's mean cumulative hazard from entry to exit, given their data, by cause."""
    rule, count = optimum.rule, len(model.baselines)
    expected = np.zeros((len(data.exit), count))
    for block in Blocks(model, data, rule):
        if block.sign < 0:
            break
        at, own = Posterior(model, block, optimum.parameters), block.positions
        nodes, probability = at.weigh(*rule.points(model.marker.n_random))[:2]
        rows = model.integrals(block.subjects, data.entry[own], data.exit[own], rule.order)
        hazard = kernels.hazards(rows.first, model.log_hazard(rows, optimum.parameters)[0], nodes)[
            0
        ]
        mean = np.einsum("gk,gk->g", hazard, probability[rows.owner])
        cells = np.bincount(rows.owner * count + rows.cause, mean, len(own) * count)
        expected[own] = cells.reshape(-1, count)
    return expected
