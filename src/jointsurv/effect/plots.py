"""Figures of survival curves and hazard models."""

from collections.abc import Sequence
from typing import Any

from jointsurv.effect.results import EffectFit
from jointsurv.report.style import BLUE, GREY, ORANGE, literal, panels, styled, time_label


@styled
def effect_plot(fit: EffectFit, *, terms: Sequence[str] | None = None) -> Any:
    """A panel for each averaged term, above one for the censoring weights."""
    terms = fit.of if terms is None else terms
    ratios = [2] * len(terms) + [1.2]
    axes = panels(len(ratios), 1, 1.3 * sum(ratios) + 0.4, sharex=True, height_ratios=ratios)
    for ax, term in zip(axes, terms, strict=False):
        _effect_panel(ax, fit, term)
    axes[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    weights = fit.censoring_weights
    lines = axes[-1].step(weights.index, weights, where="pre")
    axes[-1].set(xlabel=time_label(fit.cohort.unit), ylabel="censoring\nweight")
    if 1 < len(lines) <= 6:
        axes[-1].legend(lines, list(map(literal, weights.columns)), fontsize="small")
    return axes


def _effect_panel(ax: Any, fit: EffectFit, term: str) -> None:
    curve, local = fit.effect_over_time(term), fit.local_effects(term)
    ax.axhline(0, color=GREY, linewidth=0.8)
    if fit.solved.method == "scaled" and "stratum" in curve:
        ax.plot(
            curve["time"], curve["estimate"], ".", color=BLUE, markersize=2, label="fitted β(t)"
        )
    else:
        ax.plot(curve["time"], curve["estimate"], color=BLUE, label="fitted β(t), 95% band")
        ax.fill_between(curve["time"], curve["lower"], curve["upper"], color=BLUE, alpha=0.15, lw=0)
    ax.hlines(fit.coef[term], fit.start, fit.horizon, color=ORANGE, linestyle="--", label="average")
    style = {"fmt": "o", "color": "black", "markersize": 3.5, "linewidth": 0.8}
    ax.errorbar(
        local["time"], local["estimate"], 1.96 * local["se"], label="local estimates", **style
    )
    ax.set_ylabel(f"log hazard ratio,\n{literal(term)}")
