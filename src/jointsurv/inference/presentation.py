"""Estimates as a paper gives them: labelled rows with reference levels, a table, a sentence."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.design import Column
from jointsurv.errors import OptionError, check_count, check_option, checks_keywords, choices
from jointsurv.inference.contrasts import factors_of, same_term, term_of
from jointsurv.report.labels import CURVE, Labels
from jointsurv.report.tables import interval_text, p_text

RATIOS = {"HR": "hazard ratio", "OR": "odds ratio", "RR": "rate ratio", "Ratio": "ratio"}
Names = Mapping[Any, Any] | None


@dataclass(frozen=True)
class Wording:
    """What a table or a sentence needs to know of a fit, beyond its numbers.

    Attributes
    ----------
    ratio : str or None
        What exp(`coef`) is, as a key of `RATIOS`, if the fit is reported in ratios.
    levels : mapping
        The levels of each categorical factor.
    hidden : collection of str
        Terms that are left out unless they are asked for.
    methods : callable
        From labels to the sentences on the data and the model.
    """

    ratio: str | None = None
    levels: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    hidden: Collection[str] = ()
    methods: Callable[[Labels], str] | None = None


def levels_of(columns: Iterable[Column]) -> dict[str, Sequence[Any]]:
    """The levels of the categorical factors of some design columns."""
    factors = (factor for column in columns for factor, _ in column.parts)
    return {factor.expression.text: factor.levels for factor in factors if factor.levels}


def in_words(items: Iterable[str]) -> str:
    """A list as prose: "a, b and c"."""
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _units(per: Labels, name: str) -> float:
    units = per.get(name, 1)
    if isinstance(units, bool) or not (isinstance(units, Real) and 0 < abs(float(units)) < np.inf):
        raise OptionError(f"per= needs a number of units for {name!r}, such as 10, not {units!r}.")
    return float(units)


def _named(name: str, wording: Wording, labels: Labels, per: Labels) -> tuple[str, float]:
    """A coefficient's label, and the number of its units that the row is for."""
    parts, units = [], 1.0
    for factor, code in factors_of(name):
        label, levels = labels(factor), list(map(str, wording.levels.get(factor, ())))
        if code is None:
            units *= _units(per, factor)
        elif code.startswith("T.") and code not in levels:
            label += f": {labels.level(factor, code[2:])}"
        elif curve := CURVE.fullmatch(factor):
            label += f", {'polynomial' if curve[1] == 'poly' else 'spline'} term {code}"
        else:
            label += f": {labels.level(factor, code)}"
        parts.append(label)
    whole = labels.get(name) if len(parts) > 1 or name.endswith("]") else None
    label = " × ".join(parts) if whole is None else str(whole)
    # A row never hides its units, but the user may word them: "per doubling".
    return label + f", per {units:.4g}" * (units != 1 and "per " not in label.lower()), units


def _references(names: Sequence[str], wording: Wording) -> dict[str, tuple[str, Any, str]]:
    """For each coefficient that compares a level: the factor, its reference, and the level."""
    found: dict[str, tuple[str, Any, str]] = {}
    for factor, levels in wording.levels.items():
        own = {f"{factor}[T.{level}]": level for level in levels}
        if len(left := [level for name, level in own.items() if name not in names]) == 1:
            found |= {name: (factor, left[0], level) for name, level in own.items()}
    return found


def _chosen(fit: Any, terms: Any, hidden: Collection[str]) -> list[int]:
    """The places of the coefficients to show, in order."""
    names, owners = list(map(str, fit.coef.index.get_level_values(-1))), fit.coef_terms
    if terms is None:
        return [j for j, term in enumerate(owners) if term not in hidden] or list(range(len(names)))
    pairs = list(enumerate(zip(names, owners, strict=True)))
    return [j for term in terms for j, own in pairs if any(same_term(term, each) for each in own)]


def _rows(
    fit: Any, labels: Labels, per: Labels, terms: Any, exponentiate: bool | None, level: float
) -> pd.DataFrame:
    wording, tidy = fit._wording(), fit.tidy(level)
    ratio = (wording.ratio or "Ratio") if exponentiate else None
    ratio = wording.ratio if exponentiate is None else ratio
    keys = [key if tidy.index.nlevels > 1 else (key,) for key in tidy.index]
    rows: dict[tuple, dict[str, Any]] = {}
    for j in _chosen(fit, terms, wording.hidden):
        outer, name = keys[j][:-1], str(keys[j][-1])
        shared = {"part": ", ".join(str(labels.get(each, each)) for each in outer), "ratio": ratio}
        label, units = _named(name, wording, labels, per)
        references = _references([str(key[-1]) for key in keys if key[:-1] == outer], wording)
        versus = None
        if name in references:
            factor, reference, _ = references[name]
            versus, base = labels.level(factor, reference), f"{factor}[T.{reference}]"
            row = {"name": base, "label": _named(base, wording, labels, per)[0], "reference": True}
            rows.setdefault((outer, base), {**shared, **row, "estimate": float(bool(ratio))})
        estimate, *limits = units * tidy[["estimate", "lower", "upper"]].to_numpy(float)[j]
        with np.errstate(over="ignore"):
            values = (np.exp if ratio else np.array)([estimate, *sorted(limits)])
        rows[outer, name] = {
            **shared,
            **{"name": name, "label": label, "reference": False, "versus": versus},
            **dict(zip(("estimate", "lower", "upper"), values, strict=True)),
            "p": tidy["p"].iloc[j] if "p" in tidy else np.nan,
        }
    return pd.DataFrame(list(rows.values()))


def labelled_rows(
    fits: Mapping[Any, Any],
    words: Labels,
    per: Names,
    terms: Any,
    exponentiate: bool | None,
    level: float,
) -> pd.DataFrame:
    """A row for each coefficient and reference level of some fits, on the scale to be shown.

    `part` names the model and its cause or group, and `ratio` the kind of ratio, if it is one.
    """
    check_option("exponentiate", exponentiate, (None, False, True))
    if not (isinstance(fits, Mapping) and fits and all(hasattr(f, "coef") for f in fits.values())):
        raise OptionError("Give the fits in a dictionary by name, as in {'Crude': a, 'Full': b}.")
    units = Labels(per, "per")
    terms = [terms] if isinstance(terms, str) else terms
    if terms is not None and not len(terms):
        raise OptionError("terms= is empty. Name a term, or leave it out for all.")
    for term in terms if terms is not None else ():
        if not any(_chosen(fit, [term], ()) for fit in fits.values()):
            known = dict.fromkeys(name for fit in fits.values() for name in fit.coef_terms)
            raise OptionError(f"There is no term {term!r}. {choices(term, known)}")
    if not any(len(fit.coef) for fit in fits.values()):
        raise OptionError("This fit has no coefficient to show. See its summary().")
    tables = []
    for name, fit in fits.items():
        if len(own := _rows(fit, words, units, terms, exponentiate, level)):
            parts = [", ".join(filter(None, (str(name), part))) for part in own["part"]]
            tables.append(own.assign(part=parts))
    cohorts = [getattr(fit, "cohort", None) for fit in fits.values()]
    words.check([name for own in cohorts if own for name in (*own.subjects, *own.visits)])
    numeric = [f for fit in fits.values() for n in fit.coef.index for f in _numeric_factors(n)]
    for name in units.given:
        if not any(same_term(name, factor) for factor in numeric):
            raise OptionError(
                f"per= has {name!r}, which is no numeric term. {choices(name, numeric)}"
            )
    return pd.concat(tables, ignore_index=True)


def _numeric_factors(name: Any) -> list[str]:
    name = name[-1] if isinstance(name, tuple) else name
    return [factor for factor, code in factors_of(str(name)) if code is None]


def heading(ratio: str | None, level: float) -> str:
    """The heading of a column of estimates: "HR (95% CI)"."""
    return f"{ratio or 'Estimate'} ({100 * level:g}% CI)"


def cells(rows: pd.DataFrame, digits: int) -> list[str]:
    """Each row's estimate with its interval."""
    check_count("digits", digits, 0, 12)
    return [
        f"{row.estimate:g} (reference)"
        if row.reference
        else interval_text(row.estimate, row.lower, row.upper, digits)
        for row in rows.itertuples()
    ]


@checks_keywords
def model_table(
    fits: Mapping[str, Any],
    *,
    labels: Names = None,
    per: Names = None,
    terms: Any = None,
    exponentiate: bool | None = None,
    level: float = 0.95,
    digits: int = 2,
    p: bool = True,
) -> pd.DataFrame:
    """Set several fits side by side, with rows such as "1.52 (1.10 to 2.09)" for `write_table`.

    Parameters
    ----------
    fits : mapping
        The fits, by the names that head their columns. Each cause or group gets its own.
    labels : mapping, optional
        Your words for columns, terms, coefficients, levels and causes, as in
        `{"age": "Age, years", "f": "Women"}`. A level of one column is `("stage", 1)`.
    per : mapping, optional
        The number of units that a term's row is for, as in `{"age": 10}`.
    terms : str or list of str, optional
        The terms to show, in order. By default all but a baseline hazard's.
    exponentiate : bool, optional
        By default, ratios are given for hazards, odds and rates.
    level : float
    digits : int
        Decimals. A row gets more if its limits could not otherwise be told from its estimate.
    p : bool
        Whether to give p-values.

    Returns
    -------
    DataFrame
        Of text, blank where a model lacks the term.
    """
    check_option("p", p, (True, False))
    rows = labelled_rows(fits, Labels(labels), per, terms, exponentiate, level)
    rows = rows.assign(cell=cells(rows, digits), p=rows["p"].map(p_text))
    # Rows are matched by the coefficient, since two may have been given one label.
    names = rows.drop_duplicates("name").set_index("name")["label"]
    term = names.index.map(term_of)
    names = names.iloc[np.argsort(pd.factorize(term)[0], kind="stable")]
    columns = {}
    for part, own in rows.set_index("name").groupby("part", sort=False):
        columns[part, heading(own["ratio"].iloc[0], level)] = own["cell"]
        columns |= {(part, "p"): own["p"]} if p and own["p"].any() else {}
    table = pd.DataFrame(columns).reindex(names.index).fillna("").set_axis(list(names))
    return table if rows["part"].any() else table.droplevel(0, axis=1)


@checks_keywords
def forest_plot(
    fits: Mapping[str, Any],
    *,
    ax: Any = None,
    labels: Names = None,
    per: Names = None,
    terms: Any = None,
    exponentiate: bool | None = None,
    level: float = 0.95,
    digits: int = 2,
    numbers: bool = True,
    xlabel: str | None = None,
) -> Any:
    """Draw the rows of `model_table`, ratios on a logarithmic axis, and return the axes.

    With `numbers`, each estimate and its interval are printed beside it. The other arguments are
    those of `model_table`.
    """
    from jointsurv.report.forest import forest

    rows = labelled_rows(fits, Labels(labels), per, terms, exponentiate, level)
    kinds = set(rows["ratio"].fillna(""))
    if len(kinds) > 1 and "" in kinds:
        raise OptionError("Ratios and differences cannot share an axis. Give exponentiate=.")
    ratio = kinds.pop() if len(kinds) == 1 else "Ratio"
    xlabel = heading(RATIOS.get(ratio, "").capitalize(), level) if xlabel is None else xlabel
    rows = rows.assign(text=cells(rows, digits)) if numbers else rows
    return forest(rows, xlabel, ratios=bool(ratio), ax=ax)


def _is_curve(name: str) -> bool:
    return any(CURVE.fullmatch(factor) for factor, _ in factors_of(name))


def report(fit: Any, labels: Names, per: Names, terms: Any, level: float, digits: int) -> str:
    """The sentences on a fit's methods, and then those on its results."""
    wording, words = fit._wording(), Labels(labels)
    sentences = [wording.methods(words)] if wording.methods else []
    rows = labelled_rows({"": fit}, words, per, terms, None, level)
    rows = rows[~rows["reference"]]
    # An intercept, or one column of a spline, says nothing in a sentence.
    quoted = (rows["name"] != "Intercept") & ~rows["name"].map(_is_curve)
    rows = rows[quoted] if terms is None and quoted.any() else rows
    interval = f"({100 * level:g}% CI "
    for part, own in rows.groupby("part", sort=False):
        results = []
        for row, cell in zip(own.itertuples(), cells(own, digits), strict=True):
            p = f"; p {'< ' if row.p < 0.001 else '= '}{p_text(row.p).lstrip('<')})"
            cell = cell.replace("(", interval).replace(")", p if np.isfinite(row.p) else ")")
            against = f" against {row.versus}" if isinstance(row.versus, str) else ""
            label = " ".join(row.label.rsplit(": ", 1)) if against else row.label
            by_unit = _numeric_factors(row.name) == [row.name] and "per " not in label.lower()
            by_unit &= row.name != "Intercept" and bool(wording.methods or wording.ratio)
            results.append(f"{cell} {'per unit of' if by_unit else 'for'} {label}{against}")
        measure = RATIOS[wording.ratio] if wording.ratio else "estimate"
        joined = (
            results[0] if len(results) == 1 else f"{'; '.join(results[:-1])}; and {results[-1]}"
        )
        sentences.append(f"{f'For {part}, the' if part else 'The'} {measure} was {joined}.")
    return " ".join(sentences)
