"""The `censoring=` option: groups of subjects who share a censoring curve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.effect.history import known_at_entry
from jointsurv.effect.tree import Split, TreeData, assign_folds, censoring_tree
from jointsurv.errors import OptionError, choices
from jointsurv.numerics import Array
from jointsurv.survival.data import HazardData

MOST_GROUPS = 100
BINS = 20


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
    if keyword not in ("model", "tree") and split_on is not None:
        raise OptionError("split_on= lists the variables of censoring='model' or 'tree'.")
    codes = np.full(len(cohort), -1, dtype=np.intp)
    if keyword in ("model", "tree", "pooled"):
        variables = _variables(data, split_on) if keyword == "tree" else []
        codes[used], labels = _grow(data, variables, seed)
        return codes, labels
    if keyword is not None and keyword not in (*cohort.subjects, *cohort.visits):
        valid = ["model", "tree", "pooled", *cohort.subjects.columns]
        raise OptionError(f"censoring={keyword!r} is not an option. {choices(keyword, valid)}")
    given, labels = group_codes(cohort, censoring, "censoring", used)
    present, codes[used] = np.unique(given[used], return_inverse=True)
    if len(present) > MOST_GROUPS:
        raise OptionError(
            f"censoring= makes {len(present)} groups, and at most {MOST_GROUPS} are allowed. For a "
            "continuous column, name it in split_on= instead."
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
    if split_on is None:
        split_on = [*data.terms.markers, *data.terms.variables]
    columns = known_at_entry(data, [split_on] if isinstance(split_on, str) else split_on)
    return [variable for column in columns for variable in _binned(column)]


def _binned(column: pd.Series) -> list[Variable]:
    name = str(column.name)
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
