"""A fit's summary, which shows itself as text in a terminal and as HTML in a notebook."""

import html
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


def format_value(value: Any) -> str:
    """A number to four significant digits, or anything else as text."""
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        return f"{value:,.1f}" if 1000 <= abs(float(value)) < 1e9 else f"{value:#.4g}".rstrip(".")
    is_count = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return f"{value:,}" if is_count else str(value)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    text = table.astype(object).map(format_value)
    if "p" in table.columns:
        text["p"] = [
            "<0.0001" if p < 1e-4 else "" if np.isnan(p) else f"{p:.4f}" for p in table["p"]
        ]
    return text.rename_axis([None] * text.index.nlevels)


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, labelled facts, tables by heading (the first may have none), and notes."""

    title: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        facts = [f"  {name:<{width}}  {format_value(value)}" for name, value in self.facts.items()]
        blocks = ["\n".join([self.title, *facts])]
        for heading, table in self.tables.items():
            # pandas parts headings by one space, which runs those of two words together.
            spaced = _as_text(table).rename(columns=" {}".format)
            blocks.append((f"{heading}\n" if heading else "") + spaced.to_string())
        return "\n\n".join([*blocks, *(textwrap.fill(note, 88) for note in self.notes)])

    def _repr_html_(self) -> str:
        facts = "; ".join(f"{name}: {format_value(value)}" for name, value in self.facts.items())
        blocks = [f"<p><strong>{html.escape(self.title)}</strong><br>{html.escape(facts)}</p>"]
        for heading, table in self.tables.items():
            blocks += [f"<p><em>{html.escape(heading)}</em></p>"] if heading else []
            blocks.append(_as_text(table).to_html(border=0))
        blocks += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        return (
            f'<div class="jointsurv-summary tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'
        )
