"""Joint models of several markers, and of markers or random effects that are not normal."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, log_expit, logsumexp

import jointsurv as js
from jointsurv.latent import rules
from jointsurv.latent.likelihood import Blocks, evaluate
from jointsurv.latent.rules import Rule
from references import reference

THREE = ["log(bili)", "albumin", "log(protime)"]


def lines(cohort, names, **options):
    return [js.mixed_model(cohort, f"{name} ~ year", **options) for name in names]


def sign(cohort, name="ascites", random="~ 1"):
    return js.mixed_model(cohort, f"{name} ~ year", random=random, family="binomial")


@pytest.fixture(scope="module")
def three(pbc):
    return js.joint_model(pbc, "trt + age", marker=lines(pbc, THREE), baseline="weibull")


@pytest.fixture(scope="module")
def pair(pbc):
    """A normal and a binary marker, each with a random intercept, on half the cohort."""
    cohort = pbc.select(pbc.ids[::2])
    markers = [*lines(cohort, ["albumin"], random="~ 1"), sign(cohort, "hepato")]
    return js.joint_model(cohort, "trt", marker=markers, baseline="weibull")


def test_agrees_with_the_prototype(three):
    stored = reference("prototype_three_weibull_pbcseq")
    coef, se = pd.Series(stored["coef"]), pd.Series(stored["se"])
    assert (abs(three.coef - coef) < 0.01 * se).all()
    assert_allclose(three.se, se, rtol=0.02)
    assert three.loglik == pytest.approx(stored["loglik"], abs=0.03)
    assert_allclose(
        [three.longitudinal[m].coef["year"] for m in THREE], stored["slopes"], atol=2e-4
    )


def test_agrees_with_joinerml(pbc, three):
    stored, fit = reference("joinerml_three_pbcseq"), three.refit(pbc, baseline="breslow")
    assert (abs(fit.coef - np.roll([*stored["gamma"].values()], -2)) < 0.15 * fit.se).all()
    fixed = pd.concat([fit.longitudinal[name].tidy() for name in THREE])
    assert (abs(fixed["estimate"] - [*stored["beta"].values()]) < 0.15 * fixed["se"]).all()
    variances = [fit.longitudinal[name].sigma ** 2 for name in THREE]
    assert_allclose(variances, [*stored["sigma2"].values()], rtol=0.005)
    assert_allclose(np.diag(fit.random_cov), np.diag(stored["D"]), rtol=0.03)


def test_agrees_with_jmbayes2(rebuild):
    stored, cohort = (
        reference("jmbayes2_three_pbcseq"),
        rebuild(lambda t: t.dropna(subset="ascites")),
    )
    fit = js.joint_model(cohort, "trt + age", marker=[*lines(cohort, THREE[:2]), sign(cohort)])
    ours = [fit.coef.iloc[[3, 4, 0, 1, 2]], *(each.coef for each in fit.longitudinal.values())]
    theirs = [stored["survival"], *(rows[:2] for rows in stored["markers"].values())]
    theirs = pd.DataFrame([row for rows in theirs for row in rows])
    distances = abs(np.concatenate(ours) - theirs["Mean"]) / theirs["StDev"]
    # Theirs are posterior means under priors that shrink the associations.
    assert distances.max() < 0.75
    assert distances.median() < 0.3


class Grid:
    """The model of `pair` on an even grid of its two random intercepts."""

    def __init__(self, fit):
        axis = np.linspace(-6, 6, 81)
        white = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        self.prior = stats.norm.logpdf(white).sum(axis=1) + 2 * np.log(axis[1] - axis[0])
        self.effects, self.fit = np.linalg.cholesky(fit.random_cov) @ white.T, fit

    def paths(self, t):
        coefs = [each.coef for each in self.fit.longitudinal.values()]
        return [
            a + b * np.reshape(t, (-1, 1)) + u
            for (a, b), u in zip(coefs, self.effects, strict=True)
        ]

    def log_hazard(self, t, trt):
        intercept, log_shape = self.fit.baseline["estimate"]
        level = intercept + log_shape + np.expm1(log_shape) * np.log(np.reshape(t, (-1, 1)))
        return level + sum(b * x for b, x in zip(self.fit.coef, [*self.paths(t), trt], strict=True))

    def log_survival(self, t, trt):
        s, weights = np.polynomial.legendre.leggauss(20)
        s = (s + 1) / 2
        return -(t * 1.5 * s**2 * weights) @ np.exp(self.log_hazard(t * s**3, trt))

    def log_visits(self, visits):
        (albumin, hepato), sigma = (
            self.paths(visits["year"]),
            self.fit.longitudinal["albumin"].sigma,
        )
        normal = stats.norm.logpdf(visits[["albumin"]].to_numpy(), albumin, sigma)
        binary = log_expit((2 * visits[["hepato"]].to_numpy() - 1) * hepato)
        return self.prior + np.nansum(normal, axis=0) + np.nansum(binary, axis=0)


def test_the_likelihood_is_the_integral_written_out(pair):
    grid, total = Grid(pair), 0
    for _, visits in pair.cohort.visits.groupby("id"):
        exit, death, trt = visits[["years", "death", "trt"]].iloc[0]
        hazard = grid.log_survival(exit, trt) + death * grid.log_hazard(exit, trt)[0]
        total += logsumexp(grid.log_visits(visits) + hazard)
    assert pair.loglik == pytest.approx(total, abs=0.03)
    assert pair.n_parameters == 4 + 3 + 1 + 3 + 2


@pytest.mark.parametrize("lacking", [[], ["albumin"], ["hepato"]])
def test_forecasts_use_whichever_markers_a_patient_has(pair, lacking):
    grid, visits = Grid(pair), pair.cohort.select([7]).visits.query("year < 4")
    visits = visits[["id", "year", "trt", "albumin", "hepato"]].assign(
        **dict.fromkeys(lacking, np.nan)
    )
    alive = grid.log_visits(visits) + grid.log_survival(4, 0)
    mass, when = np.exp(alive - logsumexp(alive)), {"landmark": 4, "times": 9}
    for table in (visits, visits.drop(columns=lacking)):
        patient = js.Cohort(table, time="year")
        found = pair.predict_survival(patient, **when).iloc[0]
        survival = np.exp(grid.log_survival(9, 0) - grid.log_survival(4, 0))
        assert found["survival"] == pytest.approx(mass @ survival, abs=3e-4)
        assert found["lower"] < found["survival"] < found["upper"]
        assert found["note"] == "".join(f"{name} not measured by the landmark" for name in lacking)
    markers = pair.predict_marker(patient, **when).set_index("marker")["predicted"]
    albumin, hepato = grid.paths(9)
    assert_allclose(markers, [albumin[0] @ mass, expit(hepato[0]) @ mass], atol=5e-4)


def test_the_order_of_the_markers_does_not_matter(pbc, three):
    turned = three.refit(pbc, marker=three.markers[::-1])
    assert_allclose(turned.tidy().loc[three.coef.index], three.tidy(), rtol=2e-3, atol=1e-9)
    assert turned.loglik == pytest.approx(three.loglik, abs=1e-3)


def hard_fit(name):
    cohort = js.datasets.pbc(competing=name == "causes")
    six = [*THREE, "log(ast)", "log(platelet)"]
    markers = {
        "twelve effects": lambda: [*lines(cohort, six), sign(cohort, "hepato", None)],
        "causes": lambda: [*lines(cohort, THREE[:1]), sign(cohort)],
        "t and counts": lambda: [
            *lines(cohort, THREE[:1], family="student"),
            *lines(cohort, ["platelet"], family="negative_binomial", random="~ 1"),
        ],
    }[name]()
    return js.joint_model(cohort, "age", marker=markers, extremes="keep")


@pytest.mark.parametrize("name", ["twelve effects", "causes", "t and counts"])
def test_a_much_finer_rule_moves_no_estimate(name):
    fit = hard_fit(name)
    model = fit.model
    counts = [round(1.7 * count) for count in model.rule.counts]
    blocks = Blocks(model.structure, model.data(fit.cohort, None), Rule(tuple(counts), 6))
    step = model.covariance @ evaluate(blocks, model.theta, information=False).gradient
    assert (abs(step) <= 0.1 * np.sqrt(np.diag(model.covariance))).all()


def test_a_fit_that_cannot_settle_says_so(pbc, monkeypatch):
    markers = [sign(pbc, name, None) for name in ("hepato", "spiders")]
    monkeypatch.setattr(rules, "MOST_NODES", 400)
    with pytest.raises(js.ConvergenceError, match="nodes, still moved .* random='~ 1'"):
        js.joint_model(pbc, marker=markers)


def test_derivatives_match_finite_differences_with_everything_at_once(rebuild):
    def edit(t):
        t = t[t["id"] % 3 == 0]
        start = np.where(t["id"] % 2, t["years"] / 4, 0)
        seen = np.where(t["status"] == 2, 0.8 * t["years"], np.nan)
        return t.assign(start=start, seen=seen, w=1 + t["id"] % 5)

    roles = {"event": "status", "causes": {"death": 2, "transplant": 1}, "weight": "w"}
    cohort = rebuild(edit, entry="start", event_after="seen", **roles)
    markers = [
        *lines(cohort, THREE[:1], limits=(-0.5, None), random="~ 1"),
        *lines(cohort, ["platelet"], family="negative_binomial", random="~ 1"),
    ]
    formula = {"death": "log(bili):age + age", "transplant": ""}
    model = js.joint_model(cohort, formula, marker=markers, components=2, baseline="weibull").model
    blocks, rng = (
        Blocks(model.structure, model.data(cohort, None), Rule((22, 12), 3)),
        np.random.default_rng(0),
    )
    point = model.theta + rng.normal(0, 0.03, len(model.theta))
    step = rng.normal(0, 1e-5, len(point))
    at, up, down = (evaluate(blocks, point + s * step, model.classes) for s in (0, 1, -1))
    assert (up.objective - down.objective) / 2 == pytest.approx(at.gradient @ step, rel=1e-3)
    change = (down.gradient - up.gradient) / 2
    assert_allclose(change, at.information @ step, atol=1e-3 * abs(change).max())


def test_components_find_two_hidden_groups():
    def population(n, rng):
        level = np.where(rng.random(n) < 0.3, 2.0, -1.0) + rng.normal(0, 0.4, n)
        return {
            "trt": rng.integers(2, size=n),
            "intercept": level,
            "slope": rng.normal(0.2, 0.2, n),
        }

    cohort = replace(js.simulate.joint_design(n=600), population=population).sample(0)
    marker = js.mixed_model(cohort, "marker ~ time")
    one, two = (js.joint_model(cohort, "trt", marker=marker, components=k) for k in (1, 2))
    assert two.aic < one.aic - 200
    assert two.n_parameters == one.n_parameters + 4
    assert_allclose(two.mixture["share"], [0.7, 0.3], atol=0.05)
    centres = two.mixture["mean of Intercept"] + two.longitudinal.coef["Intercept"]
    assert_allclose(centres, [-1, 2], atol=0.12)
    assert_allclose(two.longitudinal.random_cov, [[2.05, 0], [0, 0.04]], rtol=0.15, atol=0.05)
    assert (abs(two.coef - [1, -0.5]) < 3 * two.se).all()
    assert_allclose(two.martingale_residuals.sum(), 0, atol=0.01)

    assert "Components of the random effects" in repr(two)


def test_with_t_errors_one_wild_value_moves_nothing(pbc):
    def fit(cohort):
        return js.joint_model(cohort, "age", marker=lines(cohort, ["albumin"], family="student"))

    clean, albumin = fit(pbc), pbc.visits["albumin"]
    for row in (0, 700):
        wild = fit(
            pbc.with_columns(visits={"albumin": albumin.mask(albumin.index == row, 10 * albumin)})
        )
        shifts = (wild.parameters["estimate"] - clean.parameters["estimate"]) / clean.parameters[
            "se"
        ]
        assert abs(shifts).max() < 0.5


def test_a_wild_value_in_one_of_several_markers_is_refused(pbc):
    albumin = pbc.visits["albumin"]
    for factor, error in ((100, js.FitError), (10, js.ExtremesError)):
        wild = albumin.mask(albumin.index == 700, factor * albumin)
        cohort = pbc.with_columns(visits={"albumin": wild})
        markers = lines(cohort, THREE[:2])
        with pytest.raises(error, match=r"of albumin: 41.?9 \(id 90.*without_extremes"):
            js.joint_model(cohort, "age", marker=markers)
    assert "Extreme value" in repr(js.joint_model(cohort, "age", marker=markers, extremes="keep"))


def test_the_full_covariance_is_labelled(three):
    full = three.full_covariance
    assert_allclose(full.loc["hazard", "hazard"], three.vcov, rtol=1e-6)
    assert_allclose(full.loc["albumin", "albumin"].iloc[:2, :2], three.longitudinal["albumin"].vcov)
    assert len(full) == three.n_parameters == np.linalg.matrix_rank(full, tol=1e-12)
    between = three.parameters.loc["between markers", "estimate"]
    covariance = three.random_cov.to_numpy()
    expected = covariance[0, 2] / np.sqrt(covariance[0, 0] * covariance[2, 2])
    assert between["corr. of log(bili): Intercept, albumin: Intercept"] == pytest.approx(expected)


def test_a_bootstrap_does_not_claim_the_markers_errors(pair):
    text = repr(pair.refit(pair.cohort, variance=js.Bootstrap(4, n_jobs=1)))
    assert "variance of the hazard's terms" in text
    assert "albumin ~ year (model-based errors)" in text


def test_progress_is_shown_when_asked_for(pair, capsys):
    pair.refit(pair.cohort)
    assert capsys.readouterr().err == ""
    pair.refit(pair.cohort, progress=True)
    assert "Joint model" in capsys.readouterr().err
