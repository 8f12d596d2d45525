"""What `joint_model` says of input that it cannot fit, and of input that only looks so."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jointsurv as js


def fit(cohort, formula="age", marker="log(bili) ~ year", random=None, **options):
    mixed = js.mixed_model(cohort, marker, random=random)
    return js.joint_model(cohort, formula, marker=mixed, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "weibul"}, "Did you mean 'weibull'"),
        ({"association": "slop"}, "Did you mean 'slope'"),
        ({"association": ["value", "value"]}, "twice"),
        ({"association": {"dead": "value"}}, "'death'"),
        ({"variance": "robust"}, "'sandwich'"),
        ({"variance": js.Bootstrap(parametric=True)}, "resamples subjects"),
        ({"baseline": "weibull", "knots": 2}, "no knots"),
        ({"knots": [5, 2]}, "must increase"),
        ({"knots": [2, 40]}, "40.0 do not lie between"),
        ({"knots": -1}, "from 0 to"),
        ({"knots": 2.5}, "a count, or a list"),
        ({"marker": js.last_value("bili")}, "use cox"),
        ({"marker": None}, "one fit of mixed_model"),
    ],
)
def test_bad_options(pbc, bili, options, message):
    with pytest.raises(js.OptionError, match=message):
        js.joint_model(pbc, "age", **{"marker": bili, **options})


def test_markers_that_cannot_be_joined(pbc, rebuild):
    with pytest.raises(js.OptionError, match="at most 12"):
        names = ("log(bili)", "albumin", "log(ast)", "log(protime)", "platelet")
        curves = [js.mixed_model(pbc, f"{y} ~ year", random="~ ns(year, 2)") for y in names]
        js.joint_model(pbc, marker=curves)
    with pytest.raises(js.OptionError, match="by="):
        js.joint_model(pbc, marker=js.mixed_model(pbc, "log(bili) ~ year", by="sex"))
    with pytest.raises(js.FormulaError, match="'albumin' changes between visits"):
        fit(pbc, marker="log(bili) ~ year + albumin")
    # Every subject's values alternate about zero, so that subjects do not differ.
    alike = rebuild(lambda t: t.assign(y=(-1.0) ** t.groupby("id").cumcount()))
    with pytest.raises(js.FitError, match="variance of the random effects is zero"):
        js.joint_model(alike, marker=js.mixed_model(alike, "y ~ 1", random="~ 1", family="normal"))


def test_each_failure_is_told_apart(pbc, rebuild):
    cohort = rebuild(
        lambda t: t.assign(
            months=12 * t["age"], one=1, spared=(t["death"] == 0) & (t["id"] % 9 == 0)
        )
    )
    with pytest.raises(js.CollinearityError, match="'months' is a combination of 'age'"):
        fit(cohort, "age + months")
    with pytest.raises(js.CollinearityError, match="'one' is the same for everyone"):
        fit(cohort, "one")
    with pytest.raises(js.CollinearityError, match=r"slope\(log\(bili\)\)"):
        fit(cohort, random="~ 1", association="slope")
    for baseline in ("spline", "breslow"):
        with pytest.raises(js.SeparationError, match="'spared'") as caught:
            fit(cohort, "age + spared", baseline=baseline)
        assert caught.value.term == "spared"
    with pytest.raises(js.NoEventsError, match="'death'"):
        fit(rebuild(lambda t: t.assign(death=0)))
    with pytest.raises(js.NoEventsError, match=r"piece \(14, end\]"):
        fit(pbc, baseline="piecewise", knots=[5, 14])
    with pytest.raises(js.NoEventsError, match="'other'"):
        fit(rebuild(causes={"death": 1, "other": 7}))
    with pytest.raises(js.DataError, match="'age' is missing for ids 4"):
        fit(rebuild(lambda t: t.assign(age=t["age"].mask(t["id"] == 4))))
    with pytest.raises(js.FormulaError, match="covariates only"):
        fit(pbc, "years")
    with pytest.raises(js.DataError, match="needs follow-up"):
        fit(js.datasets.macs(), "", marker="sqrt(cd4) ~ time")


def test_a_fit_that_runs_away_raises():
    # The true marker all but decides who dies first, so the likelihood has no maximum.
    cohort = js.simulate.joint_design(n=25, effect=40.0, baseline=1e-15, steps=2000).sample(1)
    with pytest.raises((js.ConvergenceError, js.SeparationError), match="'marker'"):
        fit(cohort, "", marker="marker ~ time")


def test_too_many_point_masses_are_refused():
    cohort = js.simulate.joint_design(n=6000).sample(0)
    with pytest.raises(js.OptionError, match="the limit is 2,000"):
        fit(cohort, "", marker="marker ~ time", baseline="breslow")


def test_negative_times_need_a_baseline_that_allows_them(pbc, rebuild):
    moved = rebuild(lambda t: t.assign(year=t.year - 3, years=t.years - 3, start=-3), entry="start")
    with pytest.raises(js.DataError, match="before time zero"):
        fit(moved)
    found, expected = (fit(cohort, baseline="piecewise") for cohort in (moved, pbc))
    assert_allclose(found.tidy(), expected.tidy(), rtol=1e-5, atol=1e-12)


def test_heavy_ties_with_weights_and_late_entry(rebuild):
    def coarsen(t):
        late = (t["id"] % 4 == 0) & (t["years"] > 2)
        return t.assign(years=np.ceil(t["years"]), start=2.0 * late, w=1 + t["id"] % 3)

    cohort = rebuild(coarsen, entry="start", weight="w")
    found = fit(cohort, baseline="breslow", association=[])
    expected = js.cox(cohort, "age", ties="breslow")
    assert_allclose(found.coef, expected.coef, rtol=1e-5)
    assert_allclose(found.se, expected.se, rtol=1e-3)


def test_a_marker_from_another_cohort_is_fitted_again(pbc, bili):
    half = pbc.select(pbc.ids[::2])
    assert_allclose(js.joint_model(half, "age", marker=bili).coef, fit(half).coef)


def test_users_text_stays_text(rebuild):
    cohort = rebuild(causes={"<b>$x$</b>": 1})
    assert "<b>" not in fit(cohort)._repr_html_()
