"""The record of the call that made a fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import regroup

GROUPINGS = ("by", "strata", "censoring", "cluster")


@dataclass(frozen=True, eq=False)
class Call:
    """A public function with every argument but the cohort, so that it can be called again."""

    function: Callable[..., Any]
    options: Mapping[str, Any]

    def on(self, cohort: Cohort, **changes: Any) -> Any:
        """Repeat the call on `cohort`, refitting its markers and redoing its clusterings."""
        options = {**self.options, **changes}
        if "marker" in options:
            options["marker"] = _refitted(options["marker"], cohort)
        for name in set(GROUPINGS) & set(options):
            options[name] = regroup(options[name], cohort)
        return self.function(cohort, **options)


def _refitted(marker: Any, cohort: Cohort) -> Any:
    if isinstance(marker, list | tuple):
        return [_refitted(each, cohort) for each in marker]
    return marker.refit(cohort) if hasattr(marker, "refit") else marker
