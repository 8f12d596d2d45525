"""Figures of survival curves and hazard models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jointsurv.effect.results import EffectFit
from jointsurv.report.style import BLUE, GREY, ORANGE, RED, literal, panels, styled
from jointsurv.survival.kaplan_meier import KaplanMeierFit
from jointsurv.survival.results import HazardFit


def _time_label(unit: str | None) -> str:
    return f"time ({unit})" if unit else "time"


@styled
def survival_plot(fit: KaplanMeierFit, *, ax: Any = None, intervals: bool = True) -> Any:
    """A step curve for each group."""
    ax, lines = ax or panels(), []
    for curve in fit.curves.values():
        time = np.append(min(0, curve.index[0]), curve.index)
        survival, lower, upper = (
            np.append(1, curve[name]) for name in ("survival", "lower", "upper")
        )
        lines += ax.step(time, survival, where="post")
        if intervals:
            shade = {"color": lines[-1].get_color(), "alpha": 0.15, "linewidth": 0}
            ax.fill_between(time, lower, upper, step="post", **shade)
    ax.set(xlabel=_time_label(fit.unit), ylabel="probability of no event", ylim=(0, 1.02))
    if fit.by is not None:
        ax.legend(lines, list(map(literal, fit.curves)), title=literal(fit.by))
    return ax


@styled
def influence_plot(fit: HazardFit, term: str | None, count: int, *, ax: Any = None) -> Any:
    """Each subject's pull on an estimate against their exit time."""
    ax, cohort = ax or panels(), fit.cohort
    ranked = fit.most_influential(term, len(fit.influence))
    shift = ranked.reindex(cohort.ids).to_numpy()
    event = fit.solved.data.event
    ax.axhline(0, color=GREY, linewidth=0.8)
    for own, colour, symbol, label in ((~event, BLUE, "o", "no event"), (event, RED, "^", "event")):
        style = {"color": colour, "markersize": 3.5, "alpha": 0.6, "label": label}
        ax.plot(cohort.exit_time[own], shift[own], symbol, **style)
    named = cohort.ids.get_indexer(ranked.index[ranked.index.isin(cohort.ids)][:count])
    # Neighbours' labels go above and below in turn, so that they do not collide.
    for turn, place in enumerate(sorted(named, key=cohort.exit_time.__getitem__)):
        beside = {"xytext": (4, 4 if turn % 2 else -11), "textcoords": "offset points"}
        ax.annotate(literal(cohort.ids[place]), (cohort.exit_time[place], shift[place]), **beside)
    ax.margins(y=0.15)
    ax.set(xlabel=f"exit {_time_label(cohort.unit)}", ylabel=f"pull on {literal(ranked.name)}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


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
    axes[-1].set(xlabel=_time_label(fit.cohort.unit), ylabel="censoring\nweight")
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
