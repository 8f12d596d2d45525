"""The `censoring=` option: groups of subjects who share a censoring curve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.effect.tree import Split, TreeData, assign_folds, censoring_tree
from jointsurv.errors import DataError, OptionError, choices, listing
from jointsurv.longitudinal.last_value import LastValue
from jointsurv.longitudinal.paths import Marker, pieces_at
from jointsurv.numerics import Array
from jointsurv.survival.data import HazardData

MOST_GROUPS = 100
BINS = 20
RANDOM_EFFECTS = "random_effects"


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable that the tree may cut: each subject's bin, and each bin's largest value."""

    name: str
    bins: Array
    tops: Array
    level: str | None = None  # set when the variable marks one level of a category

    def rule(self, cut: int, right: bool) -> str:
        if self.level is not None:
            return f"{self.name} {'=' if right else '≠'} {self.level}"
        return f"{self.name} {'>' if right else '≤'} {self.tops[cut]:.4g}"


def censoring_groups(
    data: HazardData,
    censoring: Grouping,
    split_on: str | Sequence[str] | None,
    seed: int,
) -> tuple[Array, list]:
    """Each subject's group as a number from zero (-1 if never at risk), and the groups' labels."""
    cohort, used = data.cohort, data.at_risk
    keyword = censoring if isinstance(censoring, str) else None
    if keyword != "tree" and split_on is not None:
        raise OptionError("split_on= lists the variables of censoring='tree'.")
    codes = np.full(len(cohort), -1, dtype=np.intp)
    if keyword in ("tree", "pooled"):
        variables = _variables(data, split_on) if keyword == "tree" else []
        codes[used], labels = _grow(data, variables, seed)
        return codes, labels
    if keyword is not None and keyword not in (*cohort.subjects, *cohort.visits):
        valid = ["tree", "pooled", *cohort.subjects.columns]
        raise OptionError(f"censoring={keyword!r} is not an option. {choices(keyword, valid)}")
    given, labels = group_codes(cohort, censoring, "censoring", used)
    present, codes[used] = np.unique(given[used], return_inverse=True)
    if len(present) > MOST_GROUPS:
        raise OptionError(
            f"censoring= makes {len(present)} groups, and at most {MOST_GROUPS} are allowed. For a "
            "continuous column, let the tree cut it with split_on=."
        )
    return codes, [labels[code] for code in present]


def _grow(data: HazardData, variables: list[Variable], seed: int) -> tuple[Array, list[str]]:
    cohort, used = data.cohort, data.at_risk
    codes, censored = np.zeros(used.sum(), dtype=np.intp), cohort.status[used] == 0
    if not variables or not censored.any():
        return codes, ["all"]
    bins, exit = np.stack([variable.bins for variable in variables]), cohort.exit_time[used]
    weights, lineage = cohort.weights[used], cohort.lineage[used]
    tree_data = TreeData(bins, data.entry[used], exit, censored, weights, lineage)
    tree = censoring_tree(tree_data, assign_folds(tree_data, seed))
    labels: list[str] = []
    for rules, members in _leaves(tree, variables, {}, np.arange(len(codes))):
        codes[members] = len(labels)
        label = " & ".join(rules.values()) or "all"
        labels.append(f"{label} ({len(labels) + 1})" if label in labels else label)
    return codes, labels


def _leaves(
    tree: Split | None,
    variables: list[Variable],
    rules: dict[tuple[int, bool], str],
    members: Array,
) -> Iterator[tuple[dict[tuple[int, bool], str], Array]]:
    if tree is None:
        yield rules, members
        return
    variable = variables[tree.variable]
    for right, branch in ((False, tree.left), (True, tree.right)):
        # A second cut on the same side of a variable is the tighter, and replaces the first.
        narrowed = {**rules, (tree.variable, right): variable.rule(tree.cut, right)}
        own = members[(variable.bins[members] > tree.cut) == right]
        yield from _leaves(branch, variables, narrowed, own)


def _variables(data: HazardData, split_on: str | Sequence[str] | None) -> list[Variable]:
    markers = {marker.name: marker for marker in data.markers}
    if split_on is None:
        split_on = [*markers, *data.terms.variables]
    columns: list[pd.Series] = []
    for name in dict.fromkeys([split_on] if isinstance(split_on, str) else split_on):
        if name in markers:
            marker = markers[name]
            coded = marker.coded(data.cohort) if isinstance(marker, LastValue) else [marker]
            columns += [value_at_entry(data, each) for each in coded]
        elif name == RANDOM_EFFECTS:
            columns += _random_effects(data)
        elif name in (data.cohort.roles.exit, data.cohort.roles.event):
            raise OptionError(f"The tree sees only what is known at entry, which {name!r} is not.")
        else:
            columns.append(data.cohort.subject_column(name)[data.at_risk])
    return [variable for column in columns for variable in _binned(column)]


def value_at_entry(data: HazardData, marker: Marker) -> pd.Series:
    """The last measurement up to entry, or the mean of several at that time."""
    visits, values = marker.measured(data.cohort)
    subject, time = data.cohort.visit_subject[visits], data.cohort.visit_time[visits]
    occasion = np.cumsum((np.diff(subject, prepend=-1) != 0) | (np.diff(time, prepend=0) != 0)) - 1
    used = np.flatnonzero(data.at_risk)
    last = occasion[pieces_at(subject, time, used, data.entry[used], side="right")]
    means = np.bincount(occasion, values)[last] / np.bincount(occasion)[last]
    return pd.Series(means, name=f"{marker.name} at entry")


def _random_effects(data: HazardData) -> list[pd.Series]:
    fits: list[Any] = [marker for marker in data.markers if hasattr(marker, "random_effects")]
    if not fits:
        raise OptionError(f"split_on={RANDOM_EFFECTS!r} needs a mixed model as a marker.")
    return [
        column.rename(f"{fit.name} {name} effect")
        for fit in fits
        for name, column in fit.random_effects.reindex(data.cohort.ids[data.at_risk]).items()
    ]


def _binned(column: pd.Series) -> list[Variable]:
    name = str(column.name)
    if column.isna().any():
        ids = listing(column.index[column.isna()])
        raise DataError(f"The censoring tree needs {name!r}, which is missing for ids {ids}.")
    if column.dtype.kind not in "fiub":
        codes, levels = pd.factorize(column, sort=True)
        # A level with under 2% of subjects could never be a leaf, and one of two is enough.
        common = np.flatnonzero(np.bincount(codes) >= len(codes) / 50)[int(len(levels) == 2) :]
        return [
            Variable(name, (codes == k).astype(np.int8), levels, str(levels[k])) for k in common
        ]
    values = column.to_numpy(dtype=float)
    tops = np.unique(values)
    if len(tops) > BINS:
        tops = np.unique(np.sort(values)[np.arange(1, BINS + 1) * len(values) // BINS - 1])
    return [Variable(name, np.searchsorted(tops, values).astype(np.int8), tops)]
