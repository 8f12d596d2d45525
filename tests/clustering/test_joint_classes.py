"""Joint latent classes, against lcmm, dense normal densities and Weibull formulas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import multivariate_normal

import jointsurv as js
from jointsurv.errors import DataError, HorizonError, OptionError
from jointsurv.simulate import JointClasses, agreement
from references import reference

LINES = {"method": "growth_mixture", "starts": 6}


@pytest.fixture(scope="module")
def cohort():
    return JointClasses(300, delayed=True, competing=True).sample(1)


@pytest.fixture(scope="module")
def fit(cohort):
    return js.cluster(cohort, "y", k=2, membership="x", hazard="treated", **LINES)


class ByHand:
    """A fit's likelihood and forecasts, from its reported parameters and two survival curves."""

    def __init__(self, fit):
        self.fit, model = fit, fit.model
        self.lines = fit.coef.to_numpy().reshape(2, 2)
        self.effects = fit.hazard.coef.xs("treated", level="term").to_numpy()
        self.laws = []  # by cluster and cause, the hazard of the untreated as a·t^b
        for own in model.by_cluster(model.theta):
            self.laws.append([])
            for cause, hazard in enumerate(model.structure.hazards):
                ends = (
                    own[model.structure.baselines[cause][0]] - self.effects[cause] * hazard.centre
                )
                baseline = hazard.baselines[0]
                power, log_rate = np.polyfit(np.log(baseline.knots), baseline.at_knots @ ends, 1)
                self.laws[-1].append((np.exp(log_rate), power))
        self.rate, self.power = np.moveaxis(self.laws, -1, 0)

    def hazards(self, time, person):
        return self.rate * time**self.power * np.exp(self.effects * person.treated)

    def survival(self, time, person):
        if time == 0:
            return np.ones(2)
        return np.exp(-(self.hazards(time, person) * time / (self.power + 1)).sum(axis=1))

    def prior(self, person):
        odds = np.exp(self.fit.membership.coef.to_numpy() @ [1, person.x])
        return np.array([1, odds]) / (1 + odds)

    def density(self, visits):
        if visits.empty:
            return np.ones(2)
        z = np.vander(visits["time"], 2, increasing=True)
        cov = z @ self.fit.random_cov.to_numpy() @ z.T + self.fit.sigma**2 * np.eye(len(z))
        return np.array([multivariate_normal(z @ b, cov).pdf(visits["y"]) for b in self.lines])


def people(cohort):
    for place, person in enumerate(cohort.subjects.itertuples()):
        yield person, cohort.visits[cohort.visit_subject == place]


def test_the_liver_cohort_matches_jointlcmm(pbc):
    theirs = reference("jointlcmm_pbcseq")
    options = {"method": "growth_mixture", "hazard": "I((age - 50) / 10) + trt"}
    fit = js.cluster(pbc, "log(bili)", k=[1, 2], baseline="weibull", **options)
    assert fit.loglik == pytest.approx(theirs["loglik"], abs=1e-3)
    assert fit.criteria.loc[1, "loglik"] == pytest.approx(theirs["loglik_one_class"], abs=0.01)
    one = js.cluster(pbc, "log(bili)", k=1, **options)
    assert one.loglik == pytest.approx(theirs["loglik_one_class"], abs=1e-3)
    known = theirs["estimates"]
    assert fit.criteria.loc[2, "parameters"] == len(known)
    assert_allclose(fit.hazard.coef.iloc[1:], [known["age10"], known["trt"]], atol=2e-3)
    names = ["intercept class1.1", "year class1", "intercept class2", "year class2"]
    assert_allclose(fit.coef, [known[name] for name in names], atol=2e-3)
    assert fit.sigma == pytest.approx(known["stderr"], abs=1e-4)


def test_the_likelihood_with_causes_and_delayed_entry_by_hand(cohort, fit):
    hand, total, posteriors = ByHand(fit), 0.0, []
    for person, visits in people(cohort):
        terms = hand.prior(person) * hand.density(visits) * hand.survival(person.exit, person)
        terms *= hand.hazards(person.exit, person)[:, person.event - 1] if person.event else 1
        total += np.log(terms.sum() / (hand.prior(person) @ hand.survival(person.entry, person)))
        posteriors.append(terms / terms.sum())
    assert fit.loglik == pytest.approx(total, abs=2e-3)
    assert_allclose(fit.probabilities, posteriors, atol=1e-4)
    assert agreement(fit.labels, cohort.subjects["group"])["error"] < 0.1


def test_classes_and_risks_at_a_landmark_by_hand(cohort, fit):
    hand, some = ByHand(fit), cohort.select(cohort.ids[:6])
    classes = fit.classify(some, landmark=2)[[1, 2]].to_numpy()
    risks = fit.predict_incidence(some, landmark=2, times=4, cause="first")
    for place, (person, visits) in enumerate(people(some)):
        alive = hand.survival(2, person)
        terms = hand.prior(person) * hand.density(visits[visits["time"] <= 2]) * alive
        assert_allclose(classes[place], terms / terms.sum(), atol=1e-4)

        shares = terms / terms.sum() / alive

        def density(t, person=person, shares=shares):
            return shares @ (hand.hazards(t, person)[:, 0] * hand.survival(t, person))

        assert risks["incidence"][place] == pytest.approx(quad(density, 2, 4)[0], abs=2e-4)
    assert ((risks["lower"] < risks["incidence"]) & (risks["incidence"] < risks["upper"])).all()


def test_updates_by_visit_are_the_forecasts_from_each_visit(cohort, fit):
    patient = cohort.select([cohort.visits["id"].value_counts().index[0]])
    table = fit.probabilities_by_visit(patient, window=1.5, cause="second").droplevel(0)
    assert len(table) == len(patient.visits) > 5
    for time, row in table.iloc[::3].iterrows():
        when = {"landmark": time, "times": time + 1.5, "level": None}
        risk = fit.predict_incidence(patient, cause="second", **when)["incidence"].item()
        assert row["risk"] == pytest.approx(risk, abs=2e-4)
        assert row[2] == pytest.approx(fit.classify(patient, landmark=time)[2].item())


def test_classify_never_reads_the_outcome_or_later_visits(cohort, fit):
    early = js.Cohort(cohort.visits.query("time <= 2"), cohort.subjects[["x", "treated"]])
    pd.testing.assert_frame_equal(fit.classify(early, landmark=2), fit.classify(cohort, landmark=2))
    assert np.abs(fit.classify(cohort)[2] - fit.probabilities[2]).max() > 0.1


def test_survival_by_class_is_the_mean_over_its_members(cohort, fit):
    hand, shares = ByHand(fit), fit.probabilities.to_numpy()
    own = [hand.survival(4, p) / hand.survival(1, p) for p in cohort.subjects.itertuples()]
    table = fit.survival([4], start=1)
    assert_allclose(table["survival"], (shares * own).sum(axis=0) / shares.sum(axis=0), atol=1e-4)
    risks = sum(fit.incidence([4], cause=cause, start=1)["incidence"] for cause in cohort.causes)
    assert_allclose(risks + table["survival"], 1)
    assert len(fit.plot_survival(cause="first").lines) == 2


def test_figures_and_tables_for_a_paper(cohort, fit):
    patient = cohort.visits["id"].value_counts().index[0]
    assert np.size(fit.plot_forecast(patient, landmarks=[2], cause="first")) == 2
    ratio = fit.odds_ratios()["ratio"].item()
    assert f"{ratio:.2f}" in fit.membership.table().to_string()
    assert f"{fit.hazard_ratios()['ratio'].iloc[0]:.2f}" in fit.hazard.table().to_string()
    assert "use each subject's outcome" in " ".join(fit.summary().notes)


def test_certain_classes_have_the_hazard_ratios_of_a_poisson_regression():
    import statsmodels.api as sm

    cohort = JointClasses(300).sample(0)
    table = cohort.subjects
    apart = cohort.visits["y"] + 8 * table["group"].to_numpy()[cohort.visit_subject]
    options = {"baseline": "piecewise", "knots": 0, "class_hazard": "proportional", **LINES}
    fit = js.cluster(
        cohort.with_columns(visits={"y": apart}), "y", k=2, hazard="treated", **options
    )
    terms = sm.add_constant(table[["group", "treated"]].astype(float))
    theirs = sm.Poisson(table["event"], terms, exposure=table["exit"]).fit(disp=False)
    assert_allclose(fit.hazard.coef, theirs.params.iloc[1:], atol=2e-3)
    assert_allclose(fit.hazard.se, theirs.bse.iloc[1:], rtol=2e-3)
    reverse = fit.hazard_ratios(reference=2).loc["cluster[T.1]", "ratio"]
    assert reverse == pytest.approx(np.exp(-theirs.params["group"]), rel=2e-3)
    assert len(fit.predict_survival(cohort.select([0]), landmark=0, times=2).dropna()) == 1


def test_each_class_may_have_its_own_effects_and_each_cause_its_own_terms(cohort, fit):
    terms = {"first": "treated", "second": ""}
    own = fit.refit(cohort, hazard=terms, class_hazard="all", baseline="spline", knots=1)
    assert own.hazard.coef["first"].index.tolist() == [
        "cluster[T.2]",
        "treated:cluster[1]",
        "treated:cluster[2]",
    ]
    assert own.hazard.coef["second"].index.tolist() == ["cluster[T.2]"]


def test_interval_censored_events_and_the_never_measured_count():
    paquid = js.datasets.paquid(interval=True)
    fit = js.cluster(paquid, "IST", k=2, hazard="", class_hazard="proportional", **LINES)
    assert fit.labels.notna().all()
    assert fit.follow_up["subjects"].sum() == len(paquid) > len(fit.data)
    assert fit.hazard_ratios().loc["cluster[T.2]", "ratio_upper"] < 1


def test_forecasts_are_scored_beside_a_joint_models():
    cohort = JointClasses(300).sample(2)
    models = {
        "classes": js.cluster(cohort, "y", k=2, hazard="treated", **LINES),
        "one class": js.cluster(cohort, "y", k=1, hazard="treated", **LINES),
        "joint": js.joint_model(cohort, "treated", marker=js.mixed_model(cohort, "y ~ time")),
    }
    for score, options in ((js.accuracy, {}), (js.cross_validate, {"folds": 2})):
        risks = score(cohort, models, landmark=2, horizon=4, **options).risks.corr()
        assert risks.loc["classes", "joint"] > 0.7 > risks.loc["classes", "one class"]


def test_the_default_finds_two_joint_classes_and_none_where_there_are_none():
    cohort = JointClasses(400).sample(3)
    assert js.cluster(cohort, "y", hazard="treated").k == 2
    one = cohort.select(cohort.subjects["group"] == 2)
    assert js.cluster(one, "exp(y / 2)", k=[1, 2], hazard="treated").k == 1


def test_weights_act_as_copies():
    cohort = JointClasses(120).sample(4)
    table = cohort.subjects.reset_index().assign(weight=1 + np.arange(120) % 2)
    visits, roles = cohort.visits[["id", "time", "y"]], {"exit": "exit", "event": "event"}
    twice = table.query("weight == 2")
    again = visits[visits["id"].isin(twice["id"])]
    copies = js.Cohort(
        *(pd.concat([a, b.assign(id=b["id"] + 500)]) for a, b in ((visits, again), (table, twice))),
        **roles,
    )
    weighted = js.Cohort(visits, table, weight="weight", **roles)
    first, second = (js.cluster(c, "y", k=2, hazard="x", **LINES) for c in (weighted, copies))
    assert_allclose(first.coef, second.coef, atol=2e-3)
    assert first.hazard.coef["x"] == pytest.approx(second.hazard.coef["x"], abs=2e-3)


def test_the_model_does_not_grow_with_the_cohort():
    fits = [js.cluster(JointClasses(n).sample(0), "y", k=2, hazard="x", **LINES) for n in (99, 900)]
    small, large = (len(pickle.dumps(fit.model)) for fit in fits)
    assert large < small + 200


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"baseline": "spline"}, OptionError, "Give hazard= too"),
        ({"hazard": "x", "method": "kml"}, OptionError, "no option 'hazard'"),
        ({"hazard": "x", "baseline": "breslow"}, OptionError, "baseline"),
        ({"hazard": "x", "criterion": "gap"}, OptionError, "no gap statistic"),
        ({"hazard": "x", "family": "multivariate_t"}, OptionError, "unequal_noise"),
        ({"hazard": {"first": "x"}}, OptionError, "no entry for the cause"),
        ({"hazard": "x", "k": 13}, OptionError, "12"),
        ({"hazard": "absent"}, js.errors.JointsurvError, "absent"),
    ],
)
def test_bad_options(cohort, options, error, message):
    with pytest.raises(error, match=message):
        js.cluster(cohort, "y", **{"k": 2, **options})


def test_bad_requests(cohort, fit):
    with pytest.raises(DataError):
        js.cluster(js.Cohort(cohort.visits[["id", "time", "y"]]), "y", k=2, hazard="")
    with pytest.raises(HorizonError, match="precede"):
        fit.survival([1], start=2)
    with pytest.raises(OptionError, match="which cause"):
        fit.incidence([3])
