import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.effect.tree import TreeData, assign_folds
from jointsurv.simulate import scenario, smooth_design


def kg_by_the_formula(side, entry, exit, censored):
    running, largest, variance, uncensored = 0, 0, 0, 1
    for time in np.unique(exit[censored]):
        open_to_it = (entry < time) & ((exit > time) | (exit == time) & censored)
        y1, y2 = (np.sum(open_to_it & (side == s)) for s in (0, 1))
        d1, d2 = (np.sum(censored & (exit == time) & (side == s)) for s in (0, 1))
        if y1 * y2 > 0:
            running += np.sqrt(uncensored * y1 * y2 / (y1 + y2)) * (d1 / y1 - d2 / y2)
            variance += uncensored * (1 - (d1 + d2 - 1) / (y1 + y2 - 1)) * (d1 + d2) / (y1 + y2)
        largest, uncensored = max(largest, abs(running)), uncensored * (1 - (d1 + d2) / (y1 + y2))
    return largest**2 / variance


def tree_data(lineage=None):
    rng = np.random.default_rng(0)
    bins, entry = rng.integers(4, size=(2, 100)).astype(np.int8), rng.integers(3, size=100)
    columns = entry, entry + rng.integers(1, 12, 100), rng.random(100) < 0.3 + 0.15 * bins[0]
    lineage = np.arange(100) if lineage is None else lineage
    chosen = [column[lineage] for column in columns]
    return TreeData(bins[:, lineage].copy(), *chosen, np.ones(len(lineage)), lineage), chosen


def test_statistic_equals_the_printed_formula_with_ties_and_entry():
    data, columns = tree_data()
    members = np.arange(10, 100)
    own = [column[members] for column in columns]
    expected = [[kg_by_the_formula(b[members] > cut, *own) for cut in range(3)] for b in data.bins]
    assert_allclose(data.statistics(data.bins, members, 1)[:, :3], expected)


def test_bootstrap_copies_share_a_fold():
    lineage = np.random.default_rng(1).integers(100, size=100)
    folds = assign_folds(tree_data(lineage)[0], seed=0)
    assert (pd.Series(folds).groupby(lineage).nunique() == 1).all()
    assert set(folds) == set(range(5))


def groups(cohort, formula, **options):
    marker = js.last_value("marker")
    return js.average_effect(
        cohort, formula, marker=marker, variance="model", censoring="tree", **options
    ).censoring_groups


def test_the_tree_seldom_splits_when_censoring_is_the_same_for_all():
    design = smooth_design("waning", n=400, censoring=lambda p, rng: rng.exponential(6, len(p)))
    assert sum(groups(design.sample(seed), "trt + age").nunique() > 1 for seed in range(30)) <= 3


def test_the_tree_finds_an_interaction_with_a_group_seen_only_through_the_marker():
    cohort = scenario("slope", 3, n=4000).sample(0)
    late = cohort.subjects.eval("group == 1 and z == 1")
    table = pd.crosstab(groups(cohort, "z"), late)
    assert table.min(axis=1).sum() < 0.04 * len(cohort)


def test_the_tree_sees_nothing_measured_after_entry():
    cohort = scenario("slope", 1).sample(0)
    leak = np.where(cohort.visit_time > 0, cohort.exit_time[cohort.visit_subject], 0)
    leaky = js.Cohort(
        cohort.visits.assign(marker=cohort.visits["marker"] + leak / 100), cohort.subjects
    )
    assert groups(leaky, "z").equals(groups(cohort, "z"))


def test_random_effects_are_offered_only_on_request():
    cohort = scenario("slope", 1).sample(0)
    marker = js.mixed_model(cohort, "marker ~ time")
    fit = js.average_effect(cohort, "z", marker=marker, censoring="tree")
    assert not any("effect" in label for label in fit.group_labels)
    assert all(
        "effect" in label for label in fit.refit(cohort, split_on="random_effects").group_labels
    )
