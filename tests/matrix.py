"""Running one test on every analysis that it can touch."""

from functools import cache

import pytest
from numpy.testing import assert_allclose

from analyses import ANALYSES, TIMES


def every(*traits, any_of=()):
    def fits(own):
        return set(traits) <= own and (not any_of or own & set(any_of))

    names = [name for name, each in ANALYSES.items() if fits(set(each.traits.split()))]
    return pytest.mark.parametrize("name", names)


@cache
def clean(name):
    return ANALYSES[name](ANALYSES[name].cohort())


def assert_same(name, fit, ids=None, atol=2e-3):
    """`fit` is the clean one, in which the subjects were called `ids`."""
    analysis, expected = ANALYSES[name], clean(name)
    assert_allclose(analysis.numbers(fit), analysis.numbers(expected), atol=atol)
    if analysis.by_id:
        rows = analysis.by_id(fit)
        rows = rows if ids is None else rows.set_axis(rows.index.map(ids)).sort_index()
        assert rows.index.tolist() == analysis.by_id(expected).index.tolist()
        assert_allclose(rows, analysis.by_id(expected), atol=atol)


def change_times(analysis, change):
    return [
        table.assign(**{name: change(table[name]) for name in table.columns.intersection(TIMES)})
        for table in analysis.tables()
    ]


def forecast(fit, cohort, landmark=2.0, end=5.0):
    return fit.predict_survival(cohort, landmark=landmark, times=[landmark, end])


PREDICTIONS = {
    "mixed_model": lambda fit, cohort, landmark=2.0, end=5.0: fit.predict(
        cohort, times=[landmark, end], predict_from="history"
    ),
    **{name: forecast for name in ANALYSES if name.startswith(("cox", "joint_model"))},
    **{
        name: lambda fit, cohort, *times: fit.classify(cohort).reset_index()
        for name in ANALYSES
        if name.startswith("cluster")
    },
}
