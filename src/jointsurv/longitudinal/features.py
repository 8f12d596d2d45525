"""What a hazard sees of a marker's path: its value, slope, area or an earlier value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jointsurv.longitudinal.paths import Path, pieces_at
from jointsurv.numerics import Array
from jointsurv.numerics.quadrature import gauss_legendre

Basis = Callable[[Array], Array]
AREA_PANELS = 128


@dataclass(frozen=True)
class Feature:
    r"""A linear operator on a marker's path m.

    ======  ==================================================
    value   :math:`m(t)`
    slope   :math:`m'(t)`
    area    :math:`\int m` from max(t - span, start) to t
    lag     :math:`m(\max(t - \text{span}, \text{start}))`
    ======  ==================================================

    Attributes
    ----------
    span : float
        An area's window, infinite for the whole area, or the lag.
    start : float
        The path is never read before this time.
    end : float
        The end of the fit's follow-up, which sets the scale of numerical steps.
    """

    kind: str
    span: float
    start: float
    end: float

    @property
    def kinks(self) -> tuple[float, ...]:
        """The times at which the feature of a smooth path is not smooth."""
        return (self.start + self.span,) if 0 < self.span < np.inf else ()

    def __call__(self, basis: Basis, times: Array) -> Array:
        """The feature of each of a basis's functions, a row for each time."""
        if self.kind == "value":
            return basis(times)
        if self.kind == "slope":
            # The step stays clear of zero, beyond which a root or a logarithm has no value.
            clear = np.where(times == 0, np.inf, np.abs(times) / 100)
            step = np.minimum(1e-5 * (self.end - self.start), clear)
            after, before = times + step, times - step
            return (basis(after) - basis(before)) / (after - before)[:, None]
        earlier = np.maximum(times - self.span, self.start)
        if self.kind == "lag":
            return basis(earlier)
        upper, lower = np.split(
            self._integral(basis, np.r_[np.maximum(times, earlier), earlier]), 2
        )
        return upper - lower

    def _integral(self, basis: Basis, times: Array) -> Array:
        """From `start` to each time, on panels that are the same whatever the times."""
        width = (self.end - self.start) / AREA_PANELS
        panel = np.minimum((times - self.start) // width, 4 * AREA_PANELS).astype(int)
        edges = self.start + np.arange(panel.max(initial=0) + 2) * width
        lower, upper = np.r_[edges[:-1], edges[panel]], np.r_[edges[1:], times]
        some = np.flatnonzero(lower != upper)
        length = (upper - lower)[some]
        points, weights = gauss_legendre(3)
        values = basis((lower[some] + points[:, None] * length).ravel())
        parts = np.zeros((len(lower), values.shape[1]))
        parts[some] = np.tensordot(weights, values.reshape(3, len(some), -1), 1) * length[:, None]
        whole, rest = np.split(parts, [len(edges) - 1])
        return (whole.cumsum(axis=0) - whole)[panel] + rest

    def of_model(self, path: Path) -> Path:
        """The feature of a modelled path, each of whose pieces describes the past as well."""
        return path if self.kind == "value" else replace(path, basis=partial(self, path.basis))

    def of_steps(self, path: Path) -> Path:
        """The feature of values carried forward. Before a first value, that value stands in."""
        if self.kind == "value":
            return path
        first = np.diff(path.subject, prepend=-1) != 0
        origin = np.maximum.accumulate(np.where(first, np.arange(len(first)), 0))
        values = path.coefficients[:, 0]
        # The feature changes piece at a visit, and when the far end of the span passes one.
        subject, start = path.subject, path.start
        if np.isfinite(self.span):
            subject, start = np.tile(subject, 2), np.r_[start, start + self.span]
        bends = np.maximum(self.kinks or self.start, path.start[first])
        subject, start = np.r_[subject, path.subject[first]], np.r_[start, bends]
        if self.kind == "area":
            begins = np.maximum(self.start, path.start[first])
            subject, start = np.r_[subject, path.subject[first]], np.r_[start, begins]
        keys = np.unique(subject + 1j * start)
        subject, start = keys.real.astype(np.intp), keys.imag.copy()
        now = pieces_at(path.subject, path.start, subject, start, side="right")
        then = pieces_at(path.subject, path.start + self.span, subject, start, side="right")
        then = np.where(then < 0, origin[now], then)
        held = start < self.start + self.span
        opening = pieces_at(path.subject, path.start, subject, 0 * start + self.start, side="right")
        then = np.where(held, np.clip(opening, origin[now], now), then)
        if self.kind == "lag":
            return Path(subject, start, values[then, None], path.basis)
        # Within piece p, the integral from the first visit to t is intercept[p] + values[p]·t.
        gained = np.where(first, 0.0, np.roll(values, 1) * np.diff(path.start, prepend=0))
        intercept = gained.cumsum() - gained.cumsum()[origin] - values * path.start
        far_end = np.where(held, self.start, -self.span)
        constant = intercept[now] - intercept[then] - values[then] * far_end
        coefficients = np.column_stack([constant, values[now] - values[then] * ~held])
        return Path(subject, start, coefficients * (start >= self.start)[:, None], _line)


def _line(times: Array) -> Array:
    return np.column_stack([np.ones(len(times)), times])


def corners(basis: Basis, start: float, end: float) -> list[float]:
    """The times at which some function of a basis jumps or bends, found by second differences."""

    def bending(grid: Array) -> Array:
        return np.abs(np.diff(basis(grid), 2, axis=0))

    grid = np.linspace(start, end, 2049)[1:]
    size = np.abs(basis(grid)).max(axis=0) + 1e-300
    bend = np.pad(bending(grid) / size, ((3, 3), (0, 0)), mode="edge")
    found = []
    for place, column in np.argwhere(bend[3:-3] > 20 * np.maximum(bend[:-6], bend[6:]) + 1e-10):
        lower, upper = grid[place], grid[place + 2]
        for _ in range(6):
            fine = np.linspace(lower - (upper - lower) / 8, upper + (upper - lower) / 8, 257)
            sharpest = bending(fine)[:, column].argmax()
            lower, upper = fine[sharpest], fine[sharpest + 2]
        found.append(round(float(lower), 9 - int(np.log10(end - start))))
    found.sort()
    return [t for k, t in enumerate(found) if not k or t - found[k - 1] > 1e-6 * (end - start)]
