"""From the names of terms and coefficients to the rows of a linear hypothesis."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from jointsurv.errors import FitError, OptionError, choices
from jointsurv.numerics import Array


def factors_of(name: str) -> list[tuple[str, str | None]]:
    """The factors of a term or a coefficient, each with its level or column number, if any."""
    factors, depth, quoted, in_level = [""], 0, False, False
    codes: dict[int, str] = {}
    for place, character in enumerate(name):
        outside = depth == 0 and not quoted
        if in_level:
            in_level = not (character == "]" and name[place + 1 : place + 2] in ("", ":"))
            codes[len(factors) - 1] += character * in_level
        elif outside and character == "[":
            in_level, codes[len(factors) - 1] = True, ""
        elif outside and character == ":":
            factors.append("")
        else:
            quoted ^= character == "`"
            depth += (character == "(") - (character == ")")
            factors[-1] += character
    return [(factor, codes.get(place)) for place, factor in enumerate(factors)]


def term_of(name: Any) -> str:
    """The term that a coefficient is named after: "ns(t, 3)[1]:sex[T.m]" gives "ns(t, 3):sex"."""
    return ":".join(factor for factor, _ in factors_of(str(name)))


def same_term(first: Any, second: Any) -> bool:
    """Whether two spellings name one term or coefficient."""
    return _spelling(str(first)) == _spelling(str(second))


def _spelling(term: str) -> list[str]:
    """What is left of a term when spacing, quotes and the order of its factors are ignored."""
    plain = re.sub(r"[\s`]", "", term).replace('"', "'").replace("^", "**")
    return sorted(plain.split(":"))


def _label(name: Any) -> str:
    return ": ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def coefficients_of(asked: Any, names: pd.Index, terms: Sequence[str]) -> Array:
    """The positions of a term's coefficients, or else of the coefficient with that name.

    Where `names` has several levels, a bare term means every cause or group, and a tuple one.
    """
    *outer, term = asked if isinstance(asked, tuple) and asked else (asked,)
    within = np.full(len(names), len(outer) < names.nlevels)
    for level, value in enumerate(outer[: names.nlevels - 1]):
        within &= names.get_level_values(level) == value
    for candidates in (terms, names.get_level_values(-1)):
        found = within & [same_term(each, term) for each in candidates]
        if found.any():
            return np.flatnonzero(found)
    valid = [(*n[:-1], t) for n, t in zip(names, terms, strict=True)] if outer else list(terms)
    valid = valid if names.nlevels > 1 else list(terms)
    raise OptionError(f"The model has no term {asked!r}. {choices(asked, dict.fromkeys(valid))}")


def term_hypothesis(asked: list[Any], names: pd.Index, terms: Sequence[str], equal: bool) -> Array:
    """Rows that set the terms' coefficients to zero, or equal between causes or groups."""
    if not asked:
        raise OptionError("Name at least one term to test.")
    places = np.unique(np.concatenate([coefficients_of(each, names, terms) for each in asked]))
    rows = np.eye(len(names))[places]
    if not equal:
        return rows
    codes = pd.factorize(names.get_level_values(-1)[places])[0]
    rows = np.vstack([np.diff(rows[codes == code], axis=0) for code in np.unique(codes)])
    if len(rows) == 0:
        raise OptionError(
            f"equal=True compares causes or groups, and only one has {describe(asked)!r}. "
            "To compare two coefficients, use contrast()."
        )
    return rows


def describe(asked: list[Any]) -> str:
    """The label of a joint test."""
    return " + ".join(map(_label, asked))


def wald_statistic(estimate: Array, covariance: Array, label: str) -> float:
    """e′V⁻¹e, solved on the scale of correlations so that units do not matter."""
    se = np.sqrt(np.diag(covariance))
    if np.isfinite(covariance).all() and (se > 0).all():
        values, vectors = np.linalg.eigh(covariance / np.outer(se, se))
        if values[0] > 1e-13:
            return float(((estimate / se) @ vectors) ** 2 @ (1 / values))
    raise FitError(
        f"The covariance of {label!r} is singular, so it has no Wald test. A robust or bootstrap "
        "variance needs more clusters or replicates than the test has degrees of freedom."
    )


def contrast_rows(given: Sequence[Any], names: pd.Index) -> pd.DataFrame:
    """A labelled row of weights on the coefficients for each contrast given."""
    labelled: list[tuple[Any, Any]] = []
    for each in given:
        if isinstance(each, pd.DataFrame):
            labelled += list(each.iterrows())
        elif isinstance(each, Mapping) and not any(isinstance(v, Real) for v in each.values()):
            labelled += list(each.items())
        else:
            labelled += [(None, one) for one in (each if isinstance(each, list) else [each])]
    if not labelled:
        raise OptionError(
            "Give a contrast, as in contrast('a - b') or contrast({'a': 1, 'b': -1})."
        )
    rows = [_weights(contrast, names) for _, contrast in labelled]
    labels = [
        _written(row, names) if label is None else label
        for (label, _), row in zip(labelled, rows, strict=True)
    ]
    return pd.DataFrame(rows, pd.Index(labels, name="contrast", tupleize_cols=False), names)


def _weights(contrast: Any, names: pd.Index) -> Array:
    if isinstance(contrast, str):
        row = _parsed(contrast, names)
    elif isinstance(contrast, Mapping | pd.Series):
        row, known = np.zeros(len(names)), list(names)
        for name, weight in contrast.items():
            if name not in known:
                raise OptionError(f"The model has no coefficient {name!r}. {choices(name, known)}")
            row[known.index(name)] += weight if isinstance(weight, Real) else np.nan
    else:
        raise OptionError(
            f"A contrast is text such as 'a - b', or a mapping from coefficients' names to "
            f"weights, not {type(contrast).__name__}."
        )
    if not (np.isfinite(row).all() and row.any()):
        raise OptionError(f"The weights of {contrast!r} must be finite numbers, not all zero.")
    return row


def _parsed(text: str, names: pd.Index) -> Array:
    labels = [_label(name) for name in names]
    aliases = [f"coefficient_{place}" for place in range(len(labels))]
    # Names hold brackets and operators of their own, so they are set aside before parsing.
    longest_first = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    pattern = rf"(?<![\w.])`?({longest_first})`?(?![\w.])"
    spelt = re.sub(pattern, lambda found: aliases[labels.index(found[1])], text)
    problem = f"{text!r} is not a weighted sum of coefficients, such as 'a - 2 * b'. "
    try:
        parsed = LinearConstraints.from_spec(spelt, aliases)
    except (FormulaicError, LookupError, RuntimeError, ValueError, ArithmeticError) as error:
        raise OptionError(problem + choices(text, labels)) from error
    if parsed.n_constraints != 1 or parsed.constraint_values.any():
        raise OptionError(problem + choices(text, labels))
    return np.asarray(parsed.constraint_matrix[0], dtype=float)


def _written(row: Array, names: pd.Index) -> str:
    parts = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} * '}"
        + _label(name)
        for weight, name in sorted(zip(row, names, strict=True), key=lambda pair: pair[0] < 0)
        if weight
    ]
    return " ".join(parts).removeprefix("+ ")
