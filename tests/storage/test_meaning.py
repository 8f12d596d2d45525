"""The file means what the appendix says: these tests read it without the package."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.special import eval_legendre, expit, softmax
from scipy.stats import multivariate_normal, norm

import jointsurv as js
from saved_models import classes, liver, mixed, newcomers


@pytest.fixture
def read(tmp_path):
    def document(fit):
        fit.save(tmp_path / "model")
        with np.load(tmp_path / "model") as file:
            hook = lambda value: file[value["array"]] if "array" in value else value  # noqa: E731
            return json.loads(file["model.json"], object_hook=hook)

    return document


@pytest.fixture(scope="module")
def patient():
    return newcomers().select(["new-7"])


def lower(values):
    matrix = np.zeros((size := int(np.sqrt(2 * len(values))), size))
    matrix[np.tril_indices(size)] = values
    return matrix


def test_a_joint_model_with_a_mixture_of_normals(read, patient):
    fit = js.joint_model(liver(), "age", marker=mixed(), components=2)
    file = read(fit)
    (own,), (cause,), mixture = file["submodels"], file["causes"], file["mixture"]
    shares, shifts = softmax(np.r_[0, mixture["log_odds"]]), np.vstack([[0, 0], mixture["shifts"]])
    log_scales = np.r_[0, mixture["log_scales"]]
    u = np.stack(np.meshgrid(*[np.linspace(-5, 5, 121)] * 2), axis=-1).reshape(-1, 2)
    baseline, time = cause["baselines"][0], np.linspace(1e-3, 6**0.5, 400) ** 2
    spline = CubicSpline(np.log(baseline["knots"]), baseline["log_values"], bc_type="natural")
    inside = np.clip(np.log(time), *spline.x[[0, -1]])
    log_baseline = spline(inside) + (np.log(time) - inside) * spline(inside, 1)
    visits, totals = patient.visits, np.zeros(len(time))
    for share, shift, log_scale in zip(
        shares, shifts - shares @ shifts, log_scales - log_scales.mean(), strict=True
    ):
        effects = shift + np.exp(log_scale) * u @ lower(file["random_factor"]).T
        level, slope = (own["fixed_effects"] + effects @ own["random_basis"].T).T[..., None]
        errors = np.log(visits["bili"].to_numpy()) - level - slope * visits["year"].to_numpy()
        weight = share * norm.pdf(u).prod(axis=1) * norm.pdf(errors, 0, own["scale"]).prod(axis=1)
        of_marker, of_age = cause["coefficients"]
        hazard = np.exp(
            log_baseline + of_marker * (level + slope * time) + of_age * visits["age"].iloc[0]
        )
        totals += weight @ np.exp(-cumulative_trapezoid(hazard, time, initial=0))
    forecast = fit.predict_survival(patient, landmark=2, times=6, level=None)["survival"].item()
    assert totals[-1] / np.interp(2, time, totals) == pytest.approx(forecast, abs=2e-4)
    se = np.linalg.norm(lower(file["covariance_root"]), axis=1)
    assert_allclose(se[:2], fit.longitudinal.se, 1e-6)
    assert_allclose(se[10:12], fit.se, 1e-6)


def test_a_cox_model_with_its_interval(read, patient):
    fit = js.cox(liver(), "age")
    (cause,), age = read(fit)["causes"], patient.visits["age"].iloc[0]
    own = (cause["times"] > 2) & (cause["times"] <= 6)
    jumps = np.exp(cause["log_jumps"] + age * cause["coefficients"])[own]
    (variance,), shared = cause["covariance"], jumps @ cause["jump_covariances"][own, 0]
    total = (
        jumps**2 @ cause["jump_variances"][own]
        + (jumps.sum() * age * variance + shared) ** 2 / variance
    )
    stretch = np.exp(norm.ppf(0.975) * np.sqrt(total) / jumps.sum() * np.array([0, 1, -1]))
    forecast = fit.predict_survival(patient, landmark=2, times=6)
    assert_allclose(
        np.exp(-jumps.sum() * stretch), forecast[["survival", "lower", "upper"]].iloc[0]
    )


def test_an_ordinal_mixed_model(read, patient):
    fit = mixed("stage ~ year", family="ordinal", random="~ 1")
    (own,), u, visits = read(fit)["groups"], np.linspace(-8, 8, 2001), patient.visits
    effect = own["random_basis"].item() * own["random_factor"].item() * u
    path = effect[:, None] + own["fixed_effects"].item() * visits["year"].to_numpy()
    cuts, level = np.r_[-np.inf, own["thresholds"], np.inf], visits["stage"].to_numpy(int)
    weight = norm.pdf(u) * (expit(cuts[level] - path) - expit(cuts[level - 1] - path)).prod(axis=1)
    assert_allclose(
        weight @ path / weight.sum(), fit.predict(patient)["linear_predictor"], atol=0.01
    )


def test_a_power_transform(read):
    fit = mixed("bili ~ year", transform="power")
    own, values = read(fit)["response"]["transform"], np.array([0.5, 2, 30])
    curve, ends = (
        np.abs(np.array(y) - own["origin"]) ** own["power"] for y in (values, own["range"])
    )
    share = (curve - ends[0]) / (ends[1] - ends[0])
    assert_allclose(own["values"][0] + share * np.diff(own["values"]), fit.transformed(values))


def test_a_growth_mixture(read, patient):
    fit = classes(method="growth_mixture")
    file, visits = read(fit), patient.visits
    (own,), (factor,) = file["markers"], file["random_factors"]
    time = (visits["year"].to_numpy() - own["time_start"]) / own["time_span"]
    basis = eval_legendre([0, 1], 2 * time[:, None] - 1)
    loadings = basis @ own["random_map"] @ factor
    law = multivariate_normal(cov=loadings @ loadings.T + own["scale"] ** 2 * np.eye(len(time)))
    values = (np.log(visits["bili"].to_numpy()) - own["centre"]) / own["spread"]
    errors = values - own["class_means"] @ (basis @ own["mean_map"]).T
    posterior = softmax(file["log_odds"][:, 0] + law.logpdf(errors))[file["order"]]
    assert_allclose(posterior, fit.classify(patient).iloc[0, 1:].astype(float), 1e-5)
