"""The summary of a joint fit."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.inference.estimates import hazard_table
from jointsurv.longitudinal.components import describe
from jointsurv.longitudinal.terms import direct_columns, direct_notes
from jointsurv.report.summary import Summary


def joint_summary(fit: Any) -> Summary:
    """The counts, the hazards, each marker's submodel, and the notes of a `JointFit`."""
    options, several = fit.call.options, len(fit.markers) > 1
    errors = "sandwich" if fit.robust else "model-based"
    tables, notes = {"Hazard": hazard_table(fit)}, list(fit.notes)
    direct = [
        name in direct_columns(layout.terms, options["marker"])
        for layout in fit.model.layouts
        for name in layout.terms.names
    ]
    if any(direct):
        tables["Hazard"]["effect"] = np.where(direct, "direct", "")
        said = (
            n for each in fit.model.layouts for n in direct_notes(each.terms, options["marker"])
        )
        notes += [
            f"{note} overall_effect() gives the whole effect." for note in dict.fromkeys(said)
        ]
    for marker, submodel in zip(fit.markers, fit.submodels.values(), strict=True):
        facts, own_notes = describe(marker.model, [marker.groups[0].data])
        remarks = [facts.get("family"), f"{errors} errors" if fit.bootstrap else None]
        aside = f" ({'; '.join(filter(None, remarks))})" if any(remarks) else ""
        tables[f"Marker: {marker.formula}{aside}"] = submodel.tidy()
        tables["Random effects and error" + f" of {marker.name}" * several] = submodel.components
        notes += own_notes
    if several:
        tables["Correlations of the random effects"] = _correlations(fit.random_cov)
    if options["components"] > 1:
        tables["Components of the random effects"] = fit.mixture
    notes += [
        f"On the boundary: the {name} is at the edge of its range. The fit is valid, but the "
        "standard errors of the variance components are not."
        for name in fit.convergence.boundary
    ]
    if fit.start != 0:
        notes.append(
            f"The hazards run from the earliest entry, at {fit.start:.4g}, and the marker model "
            "describes subjects who are event-free then."
        )
    notes += [*fit.extremes_check.notes, *([fit.bootstrap.describe()] if fit.bootstrap else [])]
    return Summary("Joint model (maximum likelihood)", _facts(fit), tables, tuple(notes))


def _correlations(covariance: pd.DataFrame) -> pd.DataFrame:
    sd, numbers = np.sqrt(np.diag(covariance)), range(1, len(covariance) + 1)
    with np.errstate(invalid="ignore"):
        values = covariance.to_numpy() / np.outer(sd, sd)
    text = [
        [f"{v:.2f}" if b < a else "" for b, v in enumerate(row)] for a, row in enumerate(values)
    ]
    labels = [f"{n}. {m}: {e}" for n, (m, e) in zip(numbers, covariance.index, strict=True)]
    return pd.DataFrame(text, labels, numbers).iloc[:, :-1]


def _facts(fit: Any) -> dict[str, Any]:
    cohort, options, several = fit.cohort, fit.call.options, len(fit.markers) > 1
    facts: dict[str, Any] = {"subjects": len(cohort)}
    counts = {}
    for marker in fit.markers:
        visits, of = len(marker.groups[0].data.time), f" ({marker.name})" * several
        facts[f"visits{of}"] = visits
        counts[f"visits with the marker missing{of}"] = len(cohort.visits) - visits
        counts[f"subjects never measured{of}"] = len(marker.unused)
    counts["late entrants"] = int((cohort.entry_time > fit.start).sum())
    counts["events known to an interval"] = int((cohort.event_after_time < cohort.exit_time).sum())
    counts["strata"] = (options["strata"] is not None) * len(fit.model.strata)
    facts |= {name: count for name, count in counts.items() if count}
    for status, cause in enumerate(cohort.causes, start=1):
        facts[f"events ({cause})"] = int((cohort.status == status).sum())
    facts["baseline"] = options["baseline"]
    clustered = ", by cluster" * (options["cluster"] is not None)
    if fit.bootstrap:
        facts["variance of the hazard's terms"] = "bootstrap" + clustered
    else:
        facts["variance"] = ("sandwich" if fit.robust else options["variance"]) + clustered
    facts["log-likelihood"] = f"{fit.loglik:.2f}"
    if (cohort.weights == 1).all():
        facts |= {"AIC": f"{fit.aic:.1f}", "BIC": f"{fit.bic:.1f}"}
    return facts
