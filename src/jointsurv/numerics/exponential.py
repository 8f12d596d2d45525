"""An exponential for numba kernels, which the compiler can vectorise as it cannot `np.exp`."""

from typing import Any

import numba
from numba.extending import intrinsic

from jointsurv.numerics.compiled import compiled

LARGEST_EXPONENT = 600.0
# Adding this rounds to a whole number, which is left, plus the exponent bias, in the low bits.
ROUNDER = 1.5 * 2.0**52 + 1023


@intrinsic
def _low_bits_as_exponent(context: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], context.get_value_type(numba.int64))
        return builder.bitcast(builder.shl(bits, bits.type(52)), arguments[0].type)

    return numba.float64(numba.float64), build


@compiled(fastmath={"contract"})
def bounded_exp(x: float) -> float:
    """exp(x) to a relative error of 1e-15, with x held within ±`LARGEST_EXPONENT`.

    A caller must not allow the "reassoc" fast-math flag, which would undo the rounding trick.
    """
    x = min(max(x, -LARGEST_EXPONENT), LARGEST_EXPONENT)
    rounded = x * 1.4426950408889634 + ROUNDER
    doublings = rounded - ROUNDER
    # log 2 in two parts, so that the remainder, at most 0.35, is exact.
    r = x - doublings * 0.6931471803691238 - doublings * 1.9082149292705877e-10
    r2 = r * r
    even = 1 / 40320 + r2 * (1 / 3628800 + r2 * (1 / 479001600))
    even = 1 + r2 * (1 / 2 + r2 * (1 / 24 + r2 * (1 / 720 + r2 * even)))
    odd = 1 / 5040 + r2 * (1 / 362880 + r2 * (1 / 39916800))
    odd = 1 + r2 * (1 / 6 + r2 * (1 / 120 + r2 * odd))
    return (even + r * odd) * _low_bits_as_exponent(rounded)  # type: ignore[call-arg]
