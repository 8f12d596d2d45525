"""`infection_dates`: the public call."""

from collections.abc import Callable
from typing import Any

from jointsurv.cohort.cohort import Cohort
from jointsurv.dating import methods
from jointsurv.dating.priors import SetPointPrior
from jointsurv.dating.results import InfectionDates
from jointsurv.dating.rules import Rules, Selection, select
from jointsurv.errors import OptionError, check_option, check_seed, checks_keywords
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import normal_quantile

# Each method, and its own options with their defaults.
METHODS: dict[str, tuple[Callable[[Selection, Call], InfectionDates], dict[str, Any]]] = {
    "latent": (methods.latent, methods.LATENT_DEFAULTS),
    "taffe_may": (methods.taffe_may, methods.TAFFE_MAY_DEFAULTS),
    "midpoint": (methods.midpoint, {}),
    "inversion": (methods.inversion, {}),
}


@checks_keywords
def infection_dates(
    cohort: Cohort,
    *,
    treated: str | None,
    cd4: str = "cd4",
    earliest: str = "earliest",
    latest: str = "latest",
    known_within: float = 1,
    method: str = "latent",
    covariates: str = "",
    level: float = 0.95,
    seed: int = 0,
    prior: SetPointPrior | None = None,
    dropout: str | None = None,
    enrolment: str | None = None,
    models: str | None = None,
    back_time: str | None = None,
    variance: str | None = None,
    impute: str | None = None,
    interval: str | None = None,
) -> InfectionDates:
    r"""Estimate when each person was infected with HIV, from a window and untreated CD4 counts.

    The default is our latent-date model. With d the years from infection to the first count, t
    the years since that count, and I one for a known date,

    .. math::
        \sqrt{\mathrm{CD4}_{ij}} &= m_{0i} + s_i(d_i + t_{ij}) + \varepsilon_{ij}, \\
        s_i \mid d_i &\sim N\{\alpha_s + \kappa\log(1 + d_i) + \eta I_i, \sigma_s^2\}, \\
        m_{0i} \mid s_i &\sim N\{\alpha_m + \rho(s_i + 2), \sigma_m^2\} .

    The law of d within a window is learnt from the cohort. Each person gets the mean of their
    posterior and an equal-tailed interval, both allowing for uncertainty in the parameters.

    Parameters
    ----------
    cohort : Cohort
        Its times are calendar dates, or numbers with a `unit`. Its exit, death included, censors
        the time to treatment. Without an exit, follow-up ends at the last count.
    treated : str or None
        The column of times at which treatment began, missing for the never treated. Later counts
        are left out. None declares that every count is untreated.
    cd4 : str
        The column of counts, in cells per microlitre.
    earliest, latest : str
        The columns that bound the date of infection, as `seroconversion_windows` makes them.
    known_within : float
        A window of at most this many years, or of one day, is a known date. Counts in the four
        months after its middle are left out.
    method : {"latent", "taffe_may", "midpoint", "inversion"}
        "taffe_may" is the model of `back_calculation`. The last two are baselines.
    covariates : str
        Terms such as "ccr5 + age". They act on the slope, and with "latent" on the set point and
        the delay too. Include those of any later analysis of the `draws`.
    level : float
        The level of each person's interval.
    seed : int
        For the draws that carry the parameters' uncertainty into each date.
    prior : SetPointPrior, optional
        For "latent": outside knowledge of the set point, which is required if no date is known.
    dropout : {"hazard", "none"}
        For "latent": let the start of treatment depend on the slope, or on seen counts alone.
    enrolment : {"first_count", "none"}
        For "latent": allow for people with low first counts to be missing from the cohort.
    models : {"1&2&3", "1&2"}
    back_time, variance
        For "taffe_may", as in `back_calculation`.
    impute : {"mean", "median"}
        For "taffe_may": the mean of a person's conditional means, or the median of their medians.
    interval : {"average", "envelope", "first"}
        For "taffe_may": average the limits from a person's counts, take the outermost, or take
        those from the first count.

    Returns
    -------
    InfectionDates
        Everyone has a row in `dates`, and `unused` says why any is empty. A date is an estimate
        for research, and no evidence of who infected whom.
    """
    check_option("method", method, METHODS)
    normal_quantile(level)
    fit, defaults = METHODS[method]
    given = {
        "prior": prior,
        "dropout": dropout,
        "enrolment": enrolment,
        "models": models,
        "back_time": back_time,
        "variance": variance,
        "impute": impute,
        "interval": interval,
    }
    given = {name: value for name, value in given.items() if value is not None}
    idle = [name for name in given if name not in defaults]
    if idle or (covariates and not defaults):
        raise OptionError(f"method={method!r} has no use for {(*idle, 'covariates')[0]}=.")
    rules = Rules(cd4, earliest, latest, treated, known_within, covariates)
    options = {**vars(rules), "method": method, "level": level, "seed": check_seed(seed)}
    return fit(select(cohort, rules), Call(infection_dates, options | given))
