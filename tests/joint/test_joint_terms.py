"""Each kind of hazard term against a likelihood written out on a grid, against Cox and JM."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp

import jointsurv as js
from jointsurv.simulate import trial_design, trial_study
from references import reference

BENDS = [1, 1.5, 2, 2.5]


@pytest.fixture(scope="module")
def trial():
    """Two causes, two regions, and a dose that changes at some visits."""
    cohort = js.simulate.joint_design(n=140, competing_effect=0.5, error_sd=0.8).sample(7)
    rng, visits = np.random.default_rng(0), cohort.visits
    changes = rng.random(len(visits)) < 0.4
    dose = pd.Series(changes * rng.normal(size=len(visits)), visits.index)
    columns = {"x": rng.normal(size=140), "exposure": rng.uniform(0.5, 2, 140)}
    columns |= {"region": rng.choice(["north", "south"], 140), "centre": np.arange(140) % 20}
    return cohort.with_columns(
        visits={"dose": dose.groupby(visits["id"]).cumsum()}, subjects=columns
    )


class WrittenOut:
    """Straight paths under Weibull hazards, by sums on grids, from a fit's printed estimates."""

    def __init__(self, fit, offsets=()):
        self.fit, self.offsets, self.coef, marker = fit, offsets, fit.coef, fit.longitudinal
        axis = np.linspace(-5, 5, 41)
        white = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        white = white[(white**2).sum(axis=1) < 26]
        self.prior = stats.norm.logpdf(white).sum(axis=1) + 2 * np.log(axis[1] - axis[0])
        self.effects = white @ np.linalg.cholesky(marker.random_cov).T
        self.fixed, self.sigma = marker.coef, marker.sigma
        self.baseline = fit.baseline["estimate"].to_dict()
        self.stratified, self.splines = fit.call.options["strata"] is not None, {}

    def path(self, row, t):
        slope = self.fixed["time"] + self.fixed["time:trt"] * row["trt"] + self.effects[:, 1]
        return self.fixed["Intercept"] + self.effects[:, 0] + slope * t

    def log_hazard(self, cause, row, visits, t):
        t, seen, dose = np.reshape(t, (-1, 1)), visits["time"].to_numpy(), visits["dose"].to_numpy()
        width, stop = np.minimum(t, 2), np.r_[seen[1:], np.inf]

        def carried(when):
            return dose[np.maximum(np.searchsorted(seen, when) - 1, 0)]

        def dose_area(start):
            overlap = np.minimum(stop, t) - np.maximum(seen, start)
            return np.maximum(overlap, 0) @ dose[:, None]

        factors = {
            "marker": lambda: self.path(row, t),
            "slope(marker)": lambda: self.path(row, 1) - self.path(row, 0),
            "lag(marker, by=1.5)": lambda: self.path(row, np.maximum(t - 1.5, 0)),
            "area(marker, window=2)": lambda: width * self.path(row, t - width / 2),
            "dose": lambda: carried(t),
            "lag(dose, by=1)": lambda: carried(t - 1),
            "area(dose)": lambda: dose_area(0),
            "area(dose, window=2)": lambda: dose_area(t - 2),
            "I(time > 2.5)": lambda: t > 2.5,
            "log(time)": lambda: np.log(t),
            "time": lambda: t,
            "trt": lambda: row["trt"],
            "x": lambda: row["x"],
        }
        key = (cause, row["region"]) if self.stratified else (cause,)
        intercept, log_shape = (self.baseline[*key, name] for name in ("intercept", "log shape"))
        total = intercept + log_shape + np.expm1(log_shape) * np.log(t) + 0 * self.prior
        total += np.log(row["exposure"]) * (cause in self.offsets)
        if cause in self.splines:
            total += self.splines[cause](t) * self.path(row, t)
        for term, value in self.coef[cause].items():
            if cause in self.splines and (term == "marker" or "ns(" in term):
                continue
            for name in term.replace("[T.True]", "").split(":"):
                value = value * factors[name]()
            total += value
        return total

    def cumulative(self, row, visits, end):
        changes = visits["time"].to_numpy()[np.diff(visits["dose"], prepend=np.nan) != 0]
        edges = np.unique(
            np.clip(np.r_[0, BENDS, 4, changes, changes + 1, changes + 2, end], 0, end)
        )
        points, weights = np.polynomial.legendre.leggauss(5)
        low, gap = np.cbrt(edges[:-1, None]), np.diff(np.cbrt(edges))[:, None]
        s = low + gap * (points + 1) / 2
        hazards = (np.exp(self.log_hazard(c, row, visits, s**3)) for c in self.fit.cohort.causes)
        return (1.5 * gap * weights * s**2).ravel() @ sum(hazards)

    def survives(self, row, visits, end):
        """The log probability of the measurements, and of survival to `end`, at each node."""
        errors = visits[["marker"]].to_numpy() - self.path(row, visits[["time"]].to_numpy())
        measured = -(errors**2) / (2 * self.sigma**2) - np.log(np.sqrt(2 * np.pi) * self.sigma)
        return self.prior + measured.sum(axis=0) - self.cumulative(row, visits, end)

    def loglik(self):
        cohort, total = self.fit.cohort, 0
        for id, visits in cohort.visits.groupby("id"):
            row = cohort.subjects.loc[id].to_dict()
            log_density = self.survives(row, visits, row["exit"])
            if row["event"]:
                cause = list(cohort.causes)[row["event"] - 1]
                log_density += self.log_hazard(cause, row, visits, row["exit"])[0]
            total += logsumexp(log_density)
        return total

    def forecast(self, id, landmark, times):
        cohort = self.fit.cohort
        row, visits = cohort.subjects.loc[id], cohort.visits.query("id == @id & time <= @landmark")
        logs = np.array([logsumexp(self.survives(row, visits, t)) for t in (landmark, *times)])
        return np.exp(logs[1:] - logs[0])


def fit_trial(cohort, formula, **options):
    markers = [js.mixed_model(cohort, "marker ~ time + time:trt")]
    markers += [js.last_value("dose")] * ("dose" in str(formula))
    return js.joint_model(cohort, formula, marker=markers, association=[], **options)


def check_forecasts(fit, written):
    for id in fit.cohort.ids[fit.cohort.exit_time > 2.2][:3]:
        ours = fit.predict_survival(fit.cohort.select([id]), landmark=2.2, times=[3, 5], level=None)
        assert_allclose(ours["survival"], written.forecast(id, 2.2, [3, 5]), atol=3e-4)


@pytest.mark.parametrize(
    ("event", "competing", "strata"),
    [
        ("marker + trt + marker:trt + marker:x", "slope(marker):trt + x", None),
        ("lag(marker, by=1.5) + trt", "area(marker, window=2) + area(marker, window=2):x", None),
        ("marker + marker:I(time > 2.5) + trt:log(time)", "trt:I(time > 2.5) + marker:time", None),
        ("marker + trt + offset(log(exposure))", "marker + x", "region"),
        ("marker + dose + marker:trt + dose:trt", "lag(dose, by=1) + dose:time", None),
        ("marker + area(dose)", "area(dose, window=2) + offset(log(exposure))", "region"),
    ],
)
def test_terms_are_those_written_out(trial, event, competing, strata):
    formulas = {"event": event, "competing": competing}
    fit = fit_trial(trial, formulas, baseline="weibull", strata=strata)
    written = WrittenOut(fit, [cause for cause, text in formulas.items() if "offset" in text])
    check_forecasts(fit, written)
    at = written.loglik()
    assert fit.loglik == pytest.approx(at, abs=0.01)

    # Along any line in the coefficients it is level there, and bends as the covariance says.
    size = len(fit.coef)
    information = np.linalg.inv(fit.full_covariance)[:size, :size]
    step = np.random.default_rng(1).normal(size=size) * fit.se.to_numpy()
    step *= 0.1 / np.sqrt(step @ information @ step)
    moved = []
    for sign in (1, -1):
        written.coef = fit.coef + sign * step
        moved.append(written.loglik() - at)
    assert abs(moved[0] - moved[1]) / 0.2 < 0.03
    assert -sum(moved) == pytest.approx(0.1**2, rel=0.01)


def test_a_spline_effect_is_the_natural_spline_through_its_knots(trial):
    formulas = {"event": "marker + marker:ns(time, 3) + trt", "competing": "marker"}
    fit = fit_trial(trial, formulas, baseline="weibull")
    knots = np.quantile(trial.exit_time[trial.status == 1], [0, 1 / 3, 2 / 3, 1])
    values = fit.effect_over_time("marker", times=knots, cause="event")["estimate"]
    inside = CubicSpline(knots, values, bc_type="natural")

    def beta(t):
        nearest = np.clip(t, knots[0], knots[-1])
        return inside(nearest) + inside(nearest, 1) * (t - nearest)

    written = WrittenOut(fit)
    written.splines["event"] = beta
    assert fit.loglik == pytest.approx(written.loglik(), abs=0.01)
    check_forecasts(fit, written)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("trt + x", {"strata": "region"}),
        ("trt + offset(log(exposure))", {}),
        ("trt + x", {"cluster": "centre"}),
        ("trt + dose + dose:trt", {}),
        ("lag(dose, by=1) + area(dose, window=2) + area(dose)", {}),
        ("trt + trt:I(time > 2.5) + x + x:ns(time, 2)", {}),
        ("dose + x:time + offset(log(exposure))", {"strata": "region", "cluster": "centre"}),
    ],
)
@pytest.mark.parametrize("late", [False, True])
def test_point_masses_without_an_association_are_cox(trial, formula, options, late):
    entry = trial.exit_time * np.random.default_rng(2).uniform(-0.5, 0.5, len(trial)).clip(0)
    subjects = trial.subjects.assign(entry=entry * late, event=trial.status > 0)
    cohort = js.Cohort(trial.visits, subjects, entry="entry")
    joint = fit_trial(cohort, formula, baseline="breslow", **options)
    options = options | ({} if "cluster" in options else {"variance": "model"})
    options |= {"marker": js.last_value("dose"), "association": []} if "dose" in formula else {}
    cox = js.cox(cohort, formula, ties="breslow", **options)
    assert list(joint.coef.index) == list(cox.coef.index)
    assert (abs(joint.coef - cox.coef) < 1e-3 * cox.se).all()
    assert_allclose(joint.vcov, cox.vcov, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("baseline", ["weibull", "piecewise"])
@pytest.mark.parametrize("data", ["aids", "pbcseq"])
def test_agrees_with_jm_and_with_its_independent_check(pbc, data, baseline):
    stored, (cohort, path, formula) = (
        reference(f"jm_{baseline}_{data}"),
        (pbc, "log(bili) ~ year", "trt + age")
        if data == "pbcseq"
        else (js.datasets.aids(), "CD4 ~ obstime", "drug"),
    )
    marker = js.mixed_model(cohort, path)
    fit = js.joint_model(
        cohort, formula, marker=marker, baseline=baseline, knots=stored.get("knots")
    )
    own = fit.longitudinal
    found = pd.concat([fit.tidy(), own.tidy(), own.components.tail(1), fit.baseline])
    for source in (stored, stored["independent_check"]):
        se, (gamma, beta) = source["se"], (pd.Series(source[key]) for key in ("gamma", "beta"))
        if baseline == "weibull":
            last = (
                np.r_[gamma.iloc[0], np.log(source["shape"])],
                np.r_[se["gamma"][0], se["log_shape"]],
            )
        else:
            last = np.log(source["xi"]), se["log_xi"]
        adjusters, sigma = slice(1 - len(fit.coef), None), source["sigma"]
        expected = np.r_[source["alpha"], gamma.iloc[adjusters], beta, sigma, last[0]]
        errors = np.r_[se["alpha"], se["gamma"][adjusters], se["beta"], se["log_sigma"] * sigma]
        errors = np.r_[errors, last[1]]
        assert (abs(found["estimate"] - expected) < 0.015 * errors).all()
        assert_allclose(found["se"], errors, rtol=4e-3)
        assert_allclose(own.random_cov, source["G"], rtol=3e-3, atol=3e-4)
        assert fit.loglik == pytest.approx(source["logLik"], abs=0.03)
    # JM's forecasts plug in the posterior mode; the check also gives the mean, as the package does.
    for theirs, check in zip(stored["predictions"], source["predictions"], strict=True):
        when = {"landmark": theirs["landmark"], "times": theirs["times"], "level": None}
        ours = fit.predict_survival(cohort.select([theirs["id"]]), **when)["survival"]
        assert_allclose(ours, check["surv_averaged_over_b"], atol=1e-3)
        assert_allclose(ours, theirs["surv"], atol=0.035)


@pytest.mark.parametrize("kind", ["interaction", "lag", "window", "centres"])
def test_a_large_trial_gives_back_its_truths(kind):
    design = trial_design(kind, n=4000)
    table = trial_study({kind: design}, replicates=1, n_jobs=1, cache=False).table()
    assert list(table.loc[kind].index) == list(design.all_truths)
    assert (table["bias"].abs() < 3 * table["mean_se"]).all()
    assert (table["mean_se"] < 0.12).all()
