"""What every method promises: invariances, bad input and the result's interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import jointsurv as js
from jointsurv.clustering.methods import DISTANCES, MIXTURES, OPTIONS

every_method = pytest.mark.parametrize("method", OPTIONS)
DESIGN = js.simulate.TrajectoryCase(3, size=15, noise=0.05, spacing=0.4, irregular=True)
COHORT = DESIGN.sample(0)


def parallel_lines(levels, each=6, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(len(levels) * each), 5)
    time = np.tile(np.arange(5.0), len(levels) * each)
    y = rng.normal(np.repeat(levels, each)[who] + 0.1 * time, noise)
    return js.Cohort(pd.DataFrame({"id": who, "time": time, "y": y}))


@every_method
@settings(max_examples=4, phases=[Phase.generate])
@given(
    st.sampled_from([365.25, 1 / 12]),
    st.sampled_from([1e4, 0.1]),
    st.floats(-1000, 1000),
    st.integers(0, 99),
)
def test_labels_ignore_units_ids_and_row_order(method, days, scale, shift, seed):
    repeats = COHORT.visits.iloc[::9]
    visits = pd.concat([COHORT.visits, repeats.assign(y=repeats["y"] + 0.05)])
    names = pd.Series([f"p{j}" for j in np.random.default_rng(seed).permutation(len(COHORT))])
    changed = visits.assign(
        id=visits["id"].map(names), time=days * (visits["time"] + 3), y=scale * visits["y"] + shift
    )
    before = js.cluster(js.Cohort(visits), "y", k=3, method=method)
    after = js.cluster(
        js.Cohort(changed.sample(frac=1, random_state=seed)), "y", k=3, method=method
    )
    assert after.labels[names].tolist() == before.labels.tolist()
    np.testing.assert_allclose(after.probabilities.loc[names], before.probabilities, atol=1e-9)
    np.testing.assert_allclose((after.curves() - shift) / scale, before.curves(), atol=1e-6)


@every_method
def test_plain_groups_are_numbered_from_low_to_high(method):
    fit = js.cluster(parallel_lines([5, 0, 10]), "y", k=3, method=method)
    assert fit.labels.tolist() == np.repeat([2, 1, 3], 6).tolist()
    np.testing.assert_allclose(fit.curves([0, 4]), [[0, 5, 10], [0.4, 5.4, 10.4]], atol=0.08)
    new = fit.classify(parallel_lines([9, 1], each=1, seed=1))
    assert new["cluster"].tolist() == [3, 1]
    assert fit.follow_up.loc[1].tolist() == pytest.approx([6, 1 / 3, 5, 4])


@every_method
def test_classify_gives_the_fit_back_alone_or_in_a_batch(method):
    fit = pickle.loads(pickle.dumps(js.cluster(COHORT, "y", k=3, method=method)))
    batch = fit.classify(COHORT)
    assert batch["cluster"].equals(fit.labels)
    np.testing.assert_allclose(batch[[1, 2, 3]], fit.probabilities, atol=1e-9)
    pd.testing.assert_frame_equal(fit.classify(COHORT.select([7])), batch.loc[[7]], atol=1e-9)


@every_method
def test_every_id_has_a_label_or_a_reason(method):
    extra = pd.DataFrame({"id": [100, 101, 101, 102], "time": 0.0, "y": [0.1, 0.1, 0.2, np.nan]})
    cohort = js.Cohort(pd.concat([COHORT.visits, extra]))
    fit = js.cluster(cohort, "y", k=2, method=method)
    assert fit.unused.to_dict() == {102: "y never measured"}
    assert ("single time (2)" in repr(fit)) == (method == "partial_mapping")
    assert fit.labels.index.equals(cohort.ids)
    assert fit.labels.index[fit.labels.isna()].tolist() == [102]
    assert fit.summary().facts["visits with the marker missing"] == 1
    assert fit.classify(cohort.select([100]))["cluster"].equals(fit.labels[[100]])


@every_method
def test_k_above_the_number_of_subjects_is_refused(method):
    with pytest.raises(js.OptionError, match="k=46 is above the 45 subjects"):
        js.cluster(COHORT, "y", k=range(44, 10**12), method=method)


@every_method
@pytest.mark.parametrize("subjects", [2, 4])
def test_tiny_cohorts_give_labels_or_a_package_error(method, subjects):
    try:
        fit = js.cluster(COHORT.select(range(subjects)), "y", k=subjects, method=method)
    except js.FitError:
        assert method in (*MIXTURES, "two_step")
    else:
        assert fit.labels.notna().all()
        assert "Under 5 subjects" in repr(fit)


@pytest.mark.parametrize("method", [m for m in OPTIONS if m != "two_step"])
def test_more_clusters_than_distinct_curves_are_flagged(method):
    fit = js.cluster(parallel_lines([0, 5], noise=0), "y", k=3, method=method)
    assert any(name.startswith(("empty", "duplicate")) for name in fit.convergence.boundary)
    assert "do not support 3 clusters" in repr(fit)
    assert not set(fit.labels[:6]) & set(fit.labels[6:])


@pytest.mark.parametrize("method", [m for m in OPTIONS if m not in DISTANCES])
def test_whole_weights_act_as_repeated_subjects(method):
    cohort = parallel_lines([0, 2], each=10, noise=0.4)
    # Both cohorts have 40 subjects, so that the penalty on roughness weighs the same in each.
    copies, everyone = np.tile([1, 3], 10), np.arange(20)
    doubled = cohort.resample(np.repeat(everyone, 2)).with_weights(7.0 * np.repeat(copies, 2))
    weighted = js.cluster(doubled, "y", k=2, method=method)
    repeated = js.cluster(cohort.resample(np.repeat(everyone, copies)), "y", k=2, method=method)
    unweighted = js.cluster(cohort, "y", k=2, method=method)
    np.testing.assert_allclose(weighted.curves(), repeated.curves(), atol=1e-3)
    np.testing.assert_allclose(weighted.follow_up["share"], repeated.follow_up["share"])
    assert np.abs(weighted.curves() - unweighted.curves()).max().max() > 0.04


@pytest.mark.parametrize("method", DISTANCES)
def test_trees_refuse_weights(method):
    with pytest.raises(js.DataError, match="cannot use sampling weights"):
        js.cluster(COHORT.with_weights(1.0 + np.arange(45)), "y", k=2, method=method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "spline_mixtur"}, "Did you mean 'spline_mixture'"),
        ({"linkage": "ward"}, "no option 'linkage'.*option of 'partial_mapping'"),
        ({"covariance": "own"}, "'shared', 'class'"),
        ({"method": "kml", "criterion": "bic"}, "Choose from 'gap'"),
        ({"method": "growth_mixture", "random_degree": 2}, "cannot exceed"),
        ({"method": "partial_mapping", "printed": True, "stretches": 0}, "needs stretches"),
        ({"transform": "log"}, "'auto', None, 'power'"),
        ({"method": "kml", "membership": "case"}, "no option 'membership'"),
        ({"starts": 0}, "starts=0"),
        ({"seed": -1}, "seed=-1"),
        ({"k": 0}, "k=0"),
        ({"k": 2.5}, "whole number"),
        ({"k": "3"}, "whole number"),
        ({"k": []}, "no number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(js.OptionError, match=message):
        js.cluster(COHORT, "y", **{"k": 2, **options})


def test_data_without_trajectories_are_refused(pbc):
    with pytest.raises(js.DataError, match="two different times"):
        js.cluster(js.Cohort(COHORT.visits.groupby("id").tail(1)), "y", k=2)
    with pytest.raises(js.DataError, match="same value"):
        js.cluster(js.Cohort(COHORT.visits.assign(y=0.1)), "y", k=2)
    with pytest.raises(js.DataError, match="no visits"):
        js.cluster(js.datasets.veteran(), "karno")
    with pytest.raises(js.DataError, match="Did you mean 'bili'"):
        js.cluster(pbc, "billi")
    with pytest.raises(js.DataError, match="'chol' is missing for ids"):
        js.cluster(pbc, "bili", covariates="chol")
    with pytest.raises(js.CollinearityError, match="'day' is a combination of.*'year'"):
        js.cluster(pbc, "bili", covariates="day")
    with pytest.raises(js.DataError, match="degree 5 needs more than the 5 distinct"):
        js.cluster(parallel_lines([0, 5]), "y", method="gbtm", degree=5)


def test_two_visit_times_are_enough_for_the_default():
    visits = parallel_lines([0, 5], each=20).visits
    assert (
        js.cluster(js.Cohort(visits[visits["time"] < 2]), "y").labels.tolist()
        == [1] * 20 + [2] * 20
    )


def test_a_fit_that_does_not_converge_is_an_error(monkeypatch, pbc):
    monkeypatch.setattr("jointsurv.latent.mixture_fit.RESCALE_EVERY", 1)
    monkeypatch.setattr("jointsurv.latent.mixture_fit.MOST_RESCALINGS", 0)
    with pytest.raises(js.ConvergenceError, match="k=4"):
        js.cluster(pbc, "log(bili)", k=4, variant="shape", starts=1, transform=None)


def test_single_visits_leave_the_tree_alone_and_join_the_nearest_curve():
    visits = parallel_lines([0, 5]).visits
    single = pd.DataFrame({"id": [20, 21], "time": [3.0, 0.0], "y": [4.0, 1.0]})
    fit = js.cluster(js.Cohort(pd.concat([visits, single])), "y", k=2, method="partial_mapping")
    assert fit.labels.tolist() == [1] * 6 + [2] * 6 + [2, 1]


def test_entropy_follows_its_definition():
    fit = js.cluster(COHORT, "y", k=3)
    p = fit.probabilities.to_numpy()
    assert fit.entropy == pytest.approx(1 + (p * np.log(p)).sum() / (45 * np.log(3)))
    assert np.isnan(js.cluster(COHORT, "y", k=3, method="kml").entropy)


def test_a_curve_ends_with_its_members_follow_up():
    visits = parallel_lines([0, 5]).visits
    fit = js.cluster(js.Cohort(visits[(visits["id"] < 6) | (visits["time"] <= 2)]), "y", k=2)
    assert fit.curves().apply(pd.Series.last_valid_index).tolist() == [4, 2]
    assert fit.curves([4]).notna().all().all()


def test_two_late_visits_do_not_carry_a_curve():
    visits = parallel_lines([0, 5]).visits
    fit = js.cluster(js.Cohort(visits[(visits["id"] < 8) | (visits["time"] <= 2)]), "y", k=2)
    assert fit.curves().apply(pd.Series.last_valid_index).tolist() == [4, 2]


def test_stability_tells_real_clusters_from_arbitrary_ones():
    options = {"k": 2, "method": "spline_kmeans"}
    real = js.cluster(parallel_lines([0, 5], each=20), "y", **options).stability(10, n_jobs=1)
    arbitrary = js.cluster(parallel_lines([0], each=40), "y", **options).stability(10, n_jobs=1)
    assert real[["jaccard", "dissolved", "replicates"]].to_numpy().tolist() == [[1, 0, 10]] * 2
    assert (arbitrary["jaccard"] < 0.8).all()


def test_plot_and_summary_keep_a_users_text_as_text():
    import matplotlib.pyplot as plt

    cohort = js.Cohort(COHORT.visits.rename(columns={"y": "<b>$a^$"}))
    fit = js.cluster(cohort, "`<b>$a^$`", k=5, method="spline_kmeans")
    axes = fit.plot()
    axes.flat[0].figure.canvas.draw()
    drawn = [len(ax.collections[0].get_segments()) for ax in axes.flat if ax.get_visible()]
    assert drawn == fit.follow_up["subjects"].tolist()
    assert len(fit.plot(ax=plt.subplots()[1], most=2).collections) == 5
    assert "<b>" not in fit._repr_html_()
    plt.close("all")
