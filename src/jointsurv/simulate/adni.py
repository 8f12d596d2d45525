"""A synthetic file in the format of ADNIMERGE. It holds no participant's data.

The visit counts, the numbers who progress, the baseline table and each marker's numbers of
participants and events are those that Chu (2024) publishes in Tables 3.6 to 3.8. The markers are
made up: each follows one hidden severity, in the direction of its published effect, and the more
closely the larger its published z. Outcomes are drawn first and markers to suit them, so the cohort
has no stated hazard ratio to recover.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jointsurv.cohort.times import DAYS_PER_YEAR
from jointsurv.errors import check_option
from jointsurv.numerics import Array

# Subjects with 1, 2, ... visits: in the file, and after the selection.
FILE_VISITS = (41, 72, 200, 239, 246, 213, 79, 26, 23, 24, 28, 16, 4, 1, 1)
SELECTED_VISITS = (0, 0, 144, 115, 114, 161, 59, 5, 6, 5, 7, 5, 1, 0, 0)
# Our split of the 177 events among those, which gives the published mean time to progression.
PROGRESSING_VISITS = (0, 0, 70, 41, 28, 23, 8, 1, 1, 1, 2, 2, 0, 0, 0)
EARLY_PROGRESSIONS = 30


class Group(NamedTuple):
    female: float
    carrier: float
    age: tuple[float, float]
    education: tuple[float, float]


PROGRESSING = Group(70 / 177, 111 / 177, (73.45, 7.43), (15.95, 2.77))
STABLE = Group(208 / 445, 177 / 445, (71.74, 7.26), (16.30, 2.70))


class Measure(NamedTuple):
    participants: int
    events: int
    z: float
    mean: float
    sd: float
    decimals: int = 0
    bounds: tuple[float, float] = (0, np.inf)


MEASURES = {
    "CDRSB": Measure(622, 177, 18.79, 1.6, 1.0, 1, (0, 18)),
    "ADAS11": Measure(622, 177, 15.67, 9.5, 4.0, 2, (0, 70)),
    "ADAS13": Measure(622, 177, 6.66, 15.5, 6.5, 2, (0, 85)),
    "MMSE": Measure(622, 177, -15.28, 27.6, 1.8, 0, (0, 30)),
    "RAVLT_immediate": Measure(622, 177, -13.45, 36, 10, 0, (0, 75)),
    "RAVLT_learning": Measure(622, 177, -10.81, 4.4, 2.5, 0, (-15, 15)),
    "RAVLT_forgetting": Measure(622, 177, 4.53, 4.5, 2.5, 0, (-15, 15)),
    "FAQ": Measure(622, 177, 17.70, 3.5, 3.5, 0, (0, 30)),
    "Ventricles": Measure(574, 173, 5.74, 42_000, 13_000, 0, (5_000, np.inf)),
    "Hippocampus": Measure(558, 156, -10.06, 6_900, 1_100),
    "WholeBrain": Measure(588, 175, -6.14, 1_040_000, 105_000),
    "Entorhinal": Measure(532, 151, -8.24, 3_550, 720),
    "Fusiform": Measure(532, 151, -8.87, 17_800, 2_600),
    "MidTemp": Measure(532, 151, -9.58, 19_800, 2_800),
    "ICV": Measure(602, 176, 2.31, 1_530_000, 160_000),
    "FDG": Measure(287, 81, -9.03, 1.25, 0.13, 4),
}
MISSED_SCAN = 0.08


def adnimerge(seed: int = 0, *, coding: str = "new") -> pd.DataFrame:
    """1,213 synthetic subjects, of whom `read_adni(..., min_visits=3)` keeps 622 with 177 events.

    Parameters
    ----------
    seed : int
    coding : {"new", "old"}
        `DX` as the state at each visit, or as the change since the last one.
    """
    check_option("coding", coding, ("new", "old"))
    rng = np.random.default_rng(seed)
    people = _people(rng)
    who = np.repeat(np.arange(len(people)), people["rows"])
    own = people.iloc[who].reset_index(drop=True)
    visit = own.groupby("RID").cumcount().to_numpy()
    months = np.where(visit < 2, 6 * visit, 12 * (visit - 1))
    days = np.round(months * DAYS_PER_YEAR / 12 + (visit > 0) * rng.uniform(-25, 25, len(who)))
    years, start = days / DAYS_PER_YEAR, own["EXAMDATE_bl"]
    table = own[["RID", "DX_bl", "AGE", "PTGENDER", "PTEDUCAT", "APOE4"]].assign(
        VISCODE=[f"m{month:02d}" if month else "bl" for month in months],
        EXAMDATE=start + pd.to_timedelta(days, "D"),
        EXAMDATE_bl=start,
        Years_bl=years.round(5),
        DX=_diagnoses(own, visit, coding),
    )
    severity = _severity(people, rng)
    severity = severity[0][who] + severity[1][who] * years
    for name, measure in MEASURES.items():
        values = _measure(measure, severity, who, years, rng)
        missed = (measure.participants < 622) & (visit > 0) & (rng.random(len(who)) < MISSED_SCAN)
        table[name] = np.where(_never(people, measure)[who] | missed, np.nan, values)
    amyloid = np.round(rng.lognormal(6.9 - 0.2 * severity, 0.4), 1)
    reported = np.select([amyloid > 1700, amyloid < 200], [">1700", "<200"], amyloid.astype(str))
    table["ABETA"] = pd.Series(reported).where(visit == 0)
    return table.sort_values(["RID", "EXAMDATE"], ignore_index=True)


def _people(rng: np.random.Generator) -> pd.DataFrame:
    """A row each, with `rows` in the file and `onset`, the first visit with dementia."""
    counts = np.arange(1, len(FILE_VISITS) + 1)
    progressing = np.repeat(counts, PROGRESSING_VISITS)
    stable = np.repeat(counts, np.subtract(SELECTED_VISITS, PROGRESSING_VISITS))
    others = rng.permutation(np.repeat(counts, np.subtract(FILE_VISITS, SELECTED_VISITS)))
    onset = np.r_[progressing - 1, np.full(len(stable), np.inf), np.where(others < 3, np.inf, 0)]
    onset[np.flatnonzero(onset == 0)[:EARLY_PROGRESSIONS]] = 1
    # Trading counts with someone who is left out adds visits after dementia, and keeps the totals.
    for place, other in enumerate(np.flatnonzero(others >= 3)[: len(progressing)]):
        progressing[place], others[other] = sorted((progressing[place], others[other]))[::-1]
    sizes = (len(progressing), len(stable), len(others))
    groups = zip((PROGRESSING, STABLE, PROGRESSING), sizes, strict=True)
    people = pd.concat([_covariates(*group, rng) for group in groups], ignore_index=True)
    mild = rng.choice(["EMCI", "LMCI"], len(people))
    return people.assign(
        RID=rng.permutation(len(people)) + 1,
        rows=np.r_[progressing, stable, others],
        onset=onset,
        kind=np.repeat(["progressing", "stable", "other"], sizes),
        DX_bl=np.where(onset == 0, "AD", mild),
        EXAMDATE_bl=pd.Timestamp("2005-09-01")
        + pd.to_timedelta(rng.integers(2000, size=len(mild)), "D"),
        chance=rng.random(len(people)),
    )


def _covariates(group: Group, size: int, rng: np.random.Generator) -> pd.DataFrame:
    def exactly(share: float) -> Array:
        return rng.permutation(size) < round(share * size)

    def with_moments(mean: float, sd: float) -> Array:
        draw = rng.uniform(size=size) + rng.uniform(size=size)
        return mean + sd * (draw - draw.mean()) / draw.std(ddof=1)

    return pd.DataFrame(
        {
            "PTGENDER": np.where(exactly(group.female), "Female", "Male"),
            "APOE4": exactly(group.carrier) * (1 + (rng.random(size) < 0.2)),
            "AGE": with_moments(*group.age).round(1),
            "PTEDUCAT": with_moments(*group.education).round().astype(int),
        }
    )


def _diagnoses(own: pd.DataFrame, visit: Array, coding: str) -> Array:
    # Six of those who progress are judged at their next visit to have recovered.
    followed_on = own.loc[(own["kind"] == "progressing") & (visit > own["onset"]), "RID"].unique()
    reverts = own["RID"].isin(followed_on[:6]) & (visit > own["onset"])
    state = pd.Series(np.where((visit >= own["onset"]) & ~reverts, "Dementia", "MCI"))
    before = state.shift().where(visit > 0, state)
    return (
        state if coding == "new" else state.where(state == before, before + " to " + state)
    ).to_numpy()


def _severity(people: pd.DataFrame, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each subject's hidden severity at baseline and its slope. Dementia is seen near 1.5."""
    demented, size = np.isfinite(people["onset"]), len(people)
    onset = people["onset"].where(demented, 0)
    years = np.where(onset < 2, onset / 2, onset - 1)
    slope = np.where(
        demented, rng.gamma(6, 0.13, size) / (1 + 0.4 * years), rng.normal(0.06, 0.1, size)
    )
    level = np.where(demented, 1.5 - slope * years, -0.35)
    return level + rng.normal(0, 0.75, size), slope


def _measure(
    measure: Measure, severity: Array, who: Array, years: Array, rng: np.random.Generator
) -> Array:
    loading = measure.z / 21
    level, slope = rng.standard_normal((2, who.max() + 1))[:, who]
    own = np.sqrt(1 - loading**2) * (level + 0.08 * slope * years)
    standard = 0.95 * (loading * severity + own) + rng.normal(0, 0.3, len(who))
    return np.clip(measure.mean + measure.sd * standard, *measure.bounds).round(measure.decimals)


def _never(people: pd.DataFrame, measure: Measure) -> Array:
    """Who never has the measure, so as to leave the published participants and events."""
    measured = {"progressing": measure.events, "stable": measure.participants - measure.events}
    return (people.groupby("kind")["chance"].rank() > people["kind"].map(measured)).to_numpy()
