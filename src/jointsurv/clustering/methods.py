"""The methods of `cluster`: their options, and how each is made ready for a set of data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jointsurv.clustering.distances import Distance, Hierarchy, require_small
from jointsurv.clustering.families import Family, polynomial_family, spline_family
from jointsurv.clustering.kmeans import CurveMeans, FeatureMeans, GridValues, LineEffects
from jointsurv.clustering.layout import CLASS_HAZARDS
from jointsurv.clustering.mixture import Mixtures
from jointsurv.clustering.partition import Clusterer
from jointsurv.clustering.smoothing import Smoother
from jointsurv.clustering.trajectories import Reader, Trajectories
from jointsurv.errors import (
    DataError,
    OptionError,
    UnknownOptionError,
    check_count,
    check_option,
    choices,
    listing,
)

_EVENT = {"baseline": "weibull", "knots": None, "class_hazard": "baseline"}
_MIXTURE = {
    **{"covariates": "", "membership": "", "starts": 18, "df": 4, "hazard": None, **_EVENT},
    **{"transform": "auto", "family": "auto", "limits": "auto"},
}
_TREE = {"linkage": "ward", "smooth": False}
OPTIONS: dict[str, dict[str, Any]] = {
    "spline_mixture": {**_MIXTURE, "starts": 8, "covariance": "shared", "variant": "best"},
    "partial_mapping": {**_TREE, "printed": False, "stretches": None},
    "growth_mixture": {**_MIXTURE, "covariance": "shared", "degree": 1, "random_degree": 1},
    "gbtm": {**_MIXTURE, "degree": 2},
    "two_step": {"degree": 1, "starts": 10},
    "spline_kmeans": {"starts": 10},
    "kml": {"impute": "copy_mean", "starts": 10},
    "dtw": _TREE,
    "frechet": _TREE,
}
MIXTURES = ("spline_mixture", "growth_mixture", "gbtm")
DISTANCES = ("partial_mapping", "dtw", "frechet")
CHOICES = {
    "covariance": ("shared", "class"),
    "transform": ("auto", None, "power"),
    "family": ("auto", "normal", "multivariate_t", "unequal_noise", "student"),
    "baseline": ("weibull", "spline", "piecewise"),
    "class_hazard": CLASS_HAZARDS,
    "variant": ("best", "plain", "shape"),
    "linkage": ("ward", "complete", "average", "single"),
    "printed": (False, True),
    "smooth": (False, True),
    "impute": ("copy_mean", "last_value"),
}
RANGES = {"starts": (1, 1000), "degree": (1, 6), "random_degree": (0, 6), "stretches": (0, 1000)}


def settle_options(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The method's options, checked, with defaults for those not given."""
    check_option("method", method, OPTIONS)
    for name, value in given.items():
        if name not in OPTIONS[method]:
            others = [other for other, options in OPTIONS.items() if name in options]
            hint = f" It is an option of {listing(others)}." if others else ""
            valid = [*OPTIONS[method], "k", "method", "criterion", "seed"]
            raise UnknownOptionError(
                f"method={method!r} has no option {name!r}.{hint} {choices(name, valid)}"
            )
        if name in CHOICES:
            check_option(name, value, CHOICES[name])
        elif name in RANGES and value is not OPTIONS[method][name]:
            check_count(name, value, *RANGES[name])
    options = {**OPTIONS[method], **given}
    if options.get("random_degree", 0) > options.get("degree", 0):
        raise OptionError("random_degree cannot exceed degree.")
    if options.get("hazard") is None and (
        idle := [name for name in _EVENT if options.get(name) != OPTIONS[method].get(name)]
    ):
        raise OptionError(
            f"{idle[0]}= is for joint latent classes. Give hazard= too: the terms of the hazard, "
            "or '' for none."
        )
    if options.get("df", 4) != 4 and options["family"] != "student":
        raise OptionError("df= is for family='student'. The multivariate t estimates its own.")
    return options


def resolved(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A mixture's options, with what "auto" means for it.

    A polynomial's coefficients are wanted for the marker as it stands, as other packages give them.
    """
    plain = {"transform": None, "family": "normal", "limits": None}
    auto = [name for name in plain if isinstance(options[name], str) and options[name] == "auto"]
    return {**options, **{name: plain[name] for name in auto if method != "spline_mixture"}}


def distance_of(
    method: str, options: Mapping[str, Any], reader: Reader, data: Trajectories
) -> Distance:
    """The distance that a method and its options name, unless the data are too large for it."""
    require_small(method, data)
    printed, steps = options.get("printed", False), options.get("stretches")
    steps = (10 if printed else 20) if steps is None else steps
    if printed and steps == 0:
        raise OptionError("printed=True leaves out the unstretched curve, so it needs stretches.")
    units = (reader.span, reader.spread) if printed else (1 / reader.time_sd, 1.0)
    stretches = np.linspace(0, 1, steps + 1)[int(printed) :].copy()
    return Distance(method, units, stretches, Smoother.of(data) if options["smooth"] else None)


def prepare(
    method: str, options: Mapping[str, Any], reader: Reader, seed: int, data: Trajectories
) -> Clusterer:
    """Do the work that every value of k shares."""
    if method in DISTANCES:
        if np.ptp(data.weights) > 0:
            raise DataError(
                f"method={method!r} cannot use sampling weights. The mixtures and the k-means "
                "methods can."
            )
        return Hierarchy(data, distance_of(method, options, reader, data), options["linkage"])
    if method in MIXTURES:
        return mixtures(method, resolved(method, options), seed, data)
    _require_times(options, data)
    starts = options["starts"]
    if method == "spline_kmeans":
        return CurveMeans(data, starts, seed)
    if method == "kml":
        return FeatureMeans(data, GridValues.of(data, options["impute"]), starts, seed)
    return FeatureMeans(data, LineEffects.of(data, options["degree"]), starts, seed)


def mixtures(
    method: str, options: Mapping[str, Any], seed: int, data: Trajectories, *, rough: bool = False
) -> Mixtures:
    """The closed-form search, under options that are `resolved`."""
    return Mixtures(
        data,
        families_of(method, options, data),
        starts=options["starts"],
        seed=seed,
        fixed_starts=OPTIONS[method]["starts"],
        transform=options["transform"],
        tails=options["family"],
        rough=rough,
    )


def _require_times(options: Mapping[str, Any], data: Trajectories) -> None:
    times = len(np.unique(data.time))
    if options.get("degree", 0) >= times:
        raise DataError(
            f"A polynomial of degree {options['degree']} needs more than the {times} distinct "
            "times that these visits have. Lower degree=."
        )


def families_of(method: str, options: Mapping[str, Any], data: Trajectories) -> list[Family]:
    """The models of a class, among which a mixture chooses."""
    _require_times(options, data)
    shared = options.get("covariance") != "class"
    if method != "spline_mixture":
        return [polynomial_family(options["degree"], options.get("random_degree", -1) + 1, shared)]
    variants = ("plain", "shape") if options["variant"] == "best" else (options["variant"],)
    return [spline_family(data, shape=name == "shape", shared=shared) for name in variants]
