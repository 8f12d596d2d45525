"""Residuals and the predictive check: quiet under true models with drop-out, loud under wrong."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import jointsurv as js
from jointsurv.errors import JointsurvError
from jointsurv.joint.simulation import Simulator
from jointsurv.simulate import interval_design, joint_design
from jointsurv.survival.follow_up import visits_until

VISITS = np.arange(7.0)
FAMILIES = {
    "normal": (lambda m, rng: rng.normal(m, 1), {}),
    "student": (lambda m, rng: m + 0.8 * rng.standard_t(4, m.shape), {"family": "student"}),
    "binomial": (lambda m, rng: 1 * (rng.random(m.shape) < expit(m - 1)), {"family": "binomial"}),
    "ordinal": (
        lambda m, rng: np.searchsorted([-0.5, 1, 2.5], m + rng.logistic(size=m.shape)),
        {"family": "ordinal"},
    ),
    "poisson": (lambda m, rng: rng.poisson(np.exp(m / 2)), {"family": "poisson"}),
    "negative_binomial": (
        lambda m, rng: rng.poisson(rng.gamma(3, np.exp(m / 2 + 1) / 3)),
        {"family": "negative_binomial"},
    ),
    "censored": (lambda m, rng: np.clip(rng.normal(m, 1), -0.8, 2), {"limits": (-0.8, 2)}),
    "power": (lambda m, rng: np.exp(rng.normal(m, 1) / 3), {"transform": "power"}),
    "spline": (lambda m, rng: np.sinh(rng.normal(m, 1) / 4), {"transform": "spline"}),
}
CASES = [*FAMILIES, "two markers", "components", "late entry", "visits before entry", "intervals"]


def dropping_out(case, n=1200, seed=0, bend=0.0):
    """Yearly visits, of which death takes half, at a Gompertz hazard that is inverted exactly."""
    rng = np.random.default_rng(seed)
    level, slope = rng.normal(0, 1.2, (n, 1)), rng.normal(0.3, 0.35, (n, 1))
    if case == "components":
        level = 0.5 * level + np.where(rng.random((n, 1)) < 0.3, 2.1, -0.9)
    grown = 1 + slope * rng.exponential(size=(n, 1)) / (0.08 * np.exp(level))
    onset = np.where(grown > 0, np.log(abs(grown)) / slope, np.inf)[:, 0]
    last = rng.choice([4.0, 5.0, 6.0], n) + 0.5 * (case != "intervals")
    late = case in ("late entry", "visits before entry")
    entry = rng.integers(4, size=n) * 1.0 * late
    exit = np.minimum(np.ceil(onset) if case == "intervals" else onset, last)
    subjects = pd.DataFrame({"id": range(n), "entry": entry, "exit": exit, "event": onset <= last})
    subjects["arm"] = rng.choice(["a", "b"], n)
    if case == "intervals":
        subjects["event_after"] = exit - 1
    path = level + slope * VISITS + bend * (VISITS - 2) ** 2
    values = {"y": FAMILIES.get(case, FAMILIES["normal"])[0](path, rng)}
    values["z"] = 1 * (rng.random(path.shape) < expit(level + rng.normal(0, 1, (n, 1))))
    seen = (exit[:, None] >= VISITS) & (exit > entry)[:, None]
    seen &= (entry[:, None] <= VISITS) | (case == "visits before entry")
    who, when = np.nonzero(seen)
    visits = pd.DataFrame(
        {"id": who, "time": VISITS[when]} | {k: v[seen] for k, v in values.items()}
    )
    return js.Cohort(visits, subjects[exit > entry])


def fit_case(case, cohort, **options):
    markers = [js.mixed_model(cohort, "y ~ time", **FAMILIES.get(case, (None, {}))[1])]
    if case == "two markers":
        markers.append(js.mixed_model(cohort, "z ~ 1", random="~ 1", family="binomial"))
    options = {"baseline": "weibull", "components": 1 + (case == "components"), **options}
    return js.joint_model(cohort, marker=markers, extremes="keep", **options)


@cache
def true_fit(case):
    return fit_case(case, dropping_out(case, n=3000 if "entry" in case else 1200))


def largest_z(table, against):
    """The largest mean residual, in standard errors, within fifths of a column."""
    values = table[against]
    parts = table.groupby(
        pd.qcut(values, 5, duplicates="drop") if values.nunique() > 9 else values, observed=True
    )
    return (parts["residual"].mean().abs() / parts["residual"].sem()).max()


def distances(table):
    """How far each observed value is from the simulated ones, in their standard deviations."""
    excess = table["observed"] - table["simulated"]
    reach = table["upper"].where(excess > 0, table["lower"]) - table["simulated"]
    return 1.96 * excess / reach.where(reach != 0)


def by_marker(table):
    return [own for _, own in table.groupby("marker")] if "marker" in table else [table]


@pytest.mark.parametrize("case", CASES)
def test_residuals_are_white_noise_under_the_true_model(case):
    for table in by_marker(true_fit(case).residuals()):
        residual = table["residual"]
        assert stats.kstest(residual, "norm").pvalue > 0.005
        assert residual.std() == pytest.approx(1, abs=0.035)
        assert largest_z(table, "time") < 3.2
        assert largest_z(table, "expected") < 3.2
        previous = table.groupby("id")["residual"].shift()
        assert abs(residual.corr(previous)) < 3 / np.sqrt(previous.count())


@pytest.mark.parametrize("case", CASES)
def test_true_model_reproduces_its_cohort(case):
    table = true_fit(case).predictive_check(replicates=100)
    assert distances(table).max() < 3.2
    assert table["observed"].between(table["lower"], table["upper"]).mean() > 0.85


def excess_z(steps, against):
    """The largest excess of events, in standard errors, within fifths of a column."""
    sums = steps.groupby(np.ceil(5 * steps[against].rank(pct=True)))[["event", "expected"]].sum()
    return ((sums["event"] - sums["expected"]) / np.sqrt(sums["expected"])).abs().max()


@pytest.mark.parametrize("case", ["normal", "binomial", *CASES[-5:]])
def test_event_residuals_are_a_martingale_under_the_true_model(case):
    fit = true_fit(case)
    steps, cohort = fit.event_residuals(), fit.cohort
    sums = steps.assign(length=steps["stop"] - steps["start"]).groupby("id").sum()
    assert_allclose(sums["length"], cohort.exit_time - cohort.entry_time)
    assert (sums["event"] == cohort.status).all()
    assert max(excess_z(steps, "start"), excess_z(steps, "path of y")) < 3.2
    # Completed by memoryless draws, the censored totals are plain unit exponentials.
    rest = (1 - sums["event"]) * np.random.default_rng(1).exponential(size=len(sums))
    assert stats.kstest(sums["expected"] + rest, "expon").pvalue > 0.005


def test_event_residuals_are_the_forecasts(pbc, joint):
    for step in joint.event_residuals().query("id == 2").iloc[[0, 4, -1]].itertuples():
        asked = {"cohort": pbc.select([2]), "landmark": step.start, "level": None}
        survival = joint.predict_survival(times=step.stop, **asked)["survival"].item()
        assert step.expected == pytest.approx(-np.log(survival), rel=0.01)
        path = joint.predict_marker(times=step.start, **asked)["predicted"].item()
        assert step[-1] == pytest.approx(path, abs=0.005)


def test_an_omitted_association_shows():
    cohort = joint_design(n=400).sample(0)
    assert excess_z(fit_design(cohort, association=[]).event_residuals(), "path of marker") > 8


def test_drop_out_bends_the_ordinary_residuals_of_a_true_model():
    table = true_fit("normal").marker_residuals
    marginal = table.assign(residual=table["observed"] - table["population"])
    assert largest_z(marginal, "time") > 15
    assert largest_z(table, "predicted") > 4
    assert table["residual"].std() < 0.9


def test_mixed_residuals_are_the_innovations(pbc, bili):
    patient = pbc.select([2])
    design = np.c_[np.ones(len(patient.visits)), patient.visit_time]
    covariance = design @ bili.random_cov.to_numpy() @ design.T + bili.sigma**2 * np.eye(
        len(design)
    )
    errors = np.log(patient.visits["bili"]) - design @ bili.coef.to_numpy()
    expected = np.linalg.solve(np.linalg.cholesky(covariance), errors)
    assert_allclose(bili.residuals().query("id == 2")["residual"], expected, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_mixed_residuals_allow_for_drop_out_that_follows_past_values(family):
    rng, (draw, options) = np.random.default_rng(1), FAMILIES[family]
    values = draw(rng.normal(0, 1.2, (800, 1)) + rng.normal(0.3, 0.35, (800, 1)) * VISITS, rng)
    leaves = (values > np.median(values[:, 0])) & (rng.random(values.shape) < 0.6)
    who, when = np.nonzero(leaves.cumsum(axis=1) - leaves == 0)
    cohort = js.Cohort(pd.DataFrame({"id": who, "time": VISITS[when], "y": values[who, when]}))
    table = js.mixed_model(cohort, "y ~ time", **options).residuals()
    assert stats.kstest(table["residual"], "norm").pvalue > 0.005
    assert max(largest_z(table, "time"), largest_z(table, "expected")) < 3.2


def test_two_measurements_at_one_time_are_whitened():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(0, 2, (300, 1)), 1, (300, 2))
    visits = pd.DataFrame({"id": np.arange(300).repeat(2), "time": 0.0, "y": values.ravel()})
    table = js.mixed_model(js.Cohort(visits), "y ~ 1", random="~ 1").residuals()
    assert abs(np.corrcoef(table["residual"].to_numpy().reshape(-1, 2).T)[0, 1]) < 0.1


def test_a_missing_bend_shows():
    fit = fit_case("normal", dropping_out("normal", bend=0.06))
    assert largest_z(fit.residuals(), "time") > 5
    assert distances(fit.predictive_check().query("measure == 'mean of y'")).max() > 3.2


@pytest.mark.parametrize(
    ("truth", "assumed"), [("student", "normal"), ("negative_binomial", "poisson")]
)
def test_a_wrong_family_shows(truth, assumed):
    residual = fit_case(assumed, dropping_out(truth)).residuals()["residual"]
    assert stats.shapiro(residual[:5000]).pvalue < 1e-3 or residual.std() > 1.1


def fit_design(cohort, formula="trt", **options):
    return js.joint_model(
        cohort, formula, marker=js.mixed_model(cohort, "marker ~ time"), **options
    )


def test_a_wrong_baseline_shows():
    cohort = joint_design(n=500, baseline=lambda t: 0.02 + 0.3 * (abs(t - 2) < 0.4)).sample(0)
    worst = [
        distances(
            fit_design(cohort, **options).predictive_check().query("measure == 'survival'")
        ).max()
        for options in ({"baseline": "weibull"}, {"baseline": "breslow"})
    ]
    assert worst[0] > 4
    assert worst[1] < 2.5


def test_a_missing_covariate_shows_only_by_its_groups():
    cohort = joint_design(n=600, adjusters={"trt": -1.5}).sample(0)
    fit = fit_design(cohort, "")
    assert distances(fit.predictive_check()).max() < 3
    assert distances(fit.predictive_check("trt")).max() > 4
    assert distances(fit_design(cohort).predictive_check("trt")).max() < 3


@pytest.mark.parametrize(
    ("design", "options"),
    [
        (joint_design, {"baseline": "piecewise", "strata": "trt"}),
        (interval_design, {"baseline": "weibull"}),
    ],
)
def test_simulated_cohorts_are_followed_like_the_real_one(design, options):
    cohort = design(n=1500, late_entry=3, competing_effect=-0.5).sample(1)
    fit = fit_design(cohort, "" if "strata" in options else "trt", **options)
    table = fit.predictive_check(replicates=100)
    assert set(table["measure"]) == {
        "mean of marker",
        "incidence of event",
        "incidence of competing",
    }
    assert distances(table).max() < 3.2

    def counts(seen):
        return [*np.bincount(seen.status), len(seen.markers[0][0]), (seen.exit - seen.after).sum()]

    groups = np.zeros(len(cohort), dtype=int)
    simulator = Simulator(fit.model, cohort, fit._data.subjects.covariates, groups)
    drawn = list(simulator.cohorts(30, np.random.default_rng(0)))
    assert all((each.exit > cohort.entry_time).all() for each in drawn)
    assert_allclose(np.mean([*map(counts, drawn)], axis=0), counts(simulator.observed), rtol=0.06)


def test_band_has_the_width_of_a_binomial_count():
    cohort = joint_design(n=500, censoring=None).sample(0)
    last = fit_design(cohort, "").predictive_check(replicates=600).iloc[-1]
    limits = stats.binom.ppf([0.025, 0.975], 500, last["simulated"]) / 500
    assert_allclose(last[["lower", "upper"]].astype(float), limits, atol=0.008)


def test_observed_values_are_the_weighted_means_and_curves():
    cohort = joint_design(n=300, late_entry=2, competing_effect=0).sample(0)
    cohort = cohort.with_weights(np.random.default_rng(0).uniform(1, 3, 300))
    table = fit_design(cohort).predictive_check("trt", replicates=20, bins=1)
    arm = cohort.select(cohort.ids[cohort.subjects["trt"] == 1])
    own = table[table["group"] == 1].set_index("measure")
    mean = np.average(arm.visits["marker"], weights=arm.weights[arm.visit_subject])
    assert own.loc["mean of marker", "observed"] == pytest.approx(mean)
    curve = own.loc["incidence of competing"].iloc[:-1]
    expected = js.cumulative_incidence(arm).at(curve["time"]).query("cause == 'competing'")
    assert_allclose(curve["observed"], expected["incidence"], atol=1e-12)


def test_a_changing_covariate_acts_in_the_simulations():
    cohort = joint_design(n=1500, baseline=0.03).sample(0)
    switch = np.random.default_rng(0).uniform(0, 4, 1500)
    dose = 1.0 * (cohort.visit_time > switch[cohort.visit_subject])
    cohort = cohort.with_columns(visits={"dose": dose})
    markers = [js.mixed_model(cohort, "marker ~ time"), js.last_value("dose")]
    fit = js.joint_model(cohort, "trt + slope(marker) + trt:time", marker=markers)
    assert distances(fit.predictive_check("trt", replicates=100)).max() < 3.2


def test_further_visits_keep_to_the_protocol():
    aids = js.datasets.aids()
    subject, time, row = visits_until(aids, np.full(len(aids), 19.0), np.random.default_rng(0))
    added = time > aids.exit_time[subject]
    assert set(time[added]) == {2, 6, 12, 18}
    assert (aids.visit_time[row] == time).all()
    assert (~added).sum() == (aids.visit_time <= 19).sum()


def test_check_is_seeded():
    fit = true_fit("normal")
    first, again, other = (fit.predictive_check(replicates=20, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert first["observed"].equals(other["observed"])
    assert not first["lower"].equals(other["lower"])


@pytest.mark.parametrize(
    "options", [{"replicates": 3}, {"bins": 0}, {"level": 95}, {"by": "absent"}, {"seed": -1}]
)
def test_bad_options_are_named(options):
    ((name, value),) = options.items()
    with pytest.raises(JointsurvError, match=value if name == "by" else name):
        true_fit("normal").predictive_check(**options)


@pytest.mark.parametrize(("by", "shown"), [(None, 3), ("arm", 6)])
def test_figure_draws_the_table(by, shown):
    fit = true_fit("two markers")
    axes, table = (
        fit.plot_predictive_check(by, replicates=20),
        fit.predictive_check(by, replicates=20),
    )
    assert sum(ax.get_visible() for ax in axes.flat) == shown
    assert_allclose(
        np.concatenate([ax.lines[0].get_ydata() for ax in axes.flat]), table["observed"]
    )
    plt.close("all")


def test_a_continuous_column_is_refused_and_its_cut_works(two_causes):
    with pytest.raises(JointsurvError, match="qcut"):
        two_causes.predictive_check("age")
    thirds = pd.qcut(two_causes.cohort.subjects["age"], 3)
    assert two_causes.plot_predictive_check(thirds, replicates=20).shape == (3, 3)
    plt.close("all")
