"""Double-double arithmetic: about 32 digits from pairs of float64."""

from functools import reduce
from operator import add
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.linalg.arithmetic import power_of_two

# Products of two slices have 38 bits, so sums of up to 2¹⁵ of them are exact in any order.
SLICE_BITS = 19
LONGEST_EXACT_SUM = 2**15


class Double(NamedTuple):
    """The unrounded sum `high + low`. The right side of an operator may be a plain array."""

    high: Array
    low: Array

    def __add__(self, other: Any) -> "Double":
        if not isinstance(other, Double):
            high, error = two_sum(self.high, other)
            return _normalised(high, error + self.low)
        high, error = two_sum(self.high, other.high)
        return _normalised(high, error + (self.low + other.low))

    def __neg__(self) -> "Double":
        return Double(-self.high, -self.low)

    def __sub__(self, other: Any) -> "Double":
        return self + -other

    def __mul__(self, other: Any) -> "Double":
        if not isinstance(other, Double):
            high, error = _two_product(self.high, other)
            return _normalised(high, error + self.low * other)
        high, error = _two_product(self.high, other.high)
        return _normalised(high, error + (self.low * other.high + self.high * other.low))

    def scaled(self, power_of_two: Array) -> "Double":
        return Double(self.high * power_of_two, self.low * power_of_two)


def two_sum(a: Array, b: Array) -> Double:
    total = a + b
    from_b = total - a
    return Double(total, (a - (total - from_b)) + (b - from_b))


def _normalised(high: Array, low: Array) -> Double:
    total = high + low
    return Double(total, low - (total - high))


def _two_product(a: Array, b: Array) -> Double:
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high
    return Double(product, error + a_low * b_low)


def _halves(value: Array) -> tuple[Array, Array]:
    stretched = value * (2.0**27 + 1)
    high = stretched - (stretched - value)
    return high, value - high


def exactly(backend: Backend, values: Array) -> Double:
    """Floats or integers of any length, without rounding."""
    high, low = backend.blocks.split(values, backend.highest)
    return Double(high, backend.xp.zeros_like(high)) if low is None else two_sum(high, low)


def power_of_two_above(xp: Any, sizes: Array) -> Array:
    return power_of_two(xp, xp.floor(xp.log2(xp.where(sizes > 0, sizes, 0.5)) + 1))


class Sliced(NamedTuple):
    """A matrix as `unit · Σ slices`. All slices but the last hold few bits, on a common grid."""

    unit: Array  # (..., 1, columns) powers of two
    slices: list[Array]
    rests: list[Array]  # the sum of the slices from each one on


def sliced(xp: Any, matrix: Double, count: int) -> Sliced:
    unit = power_of_two_above(xp, xp.max(xp.abs(matrix.high), axis=-2, keepdims=True))
    high, low = matrix.scaled(1 / unit)
    slices, rests = [], [high]
    for level in range(1, count + 1):
        rounder = 1.5 * 2.0 ** (52 - SLICE_BITS * level)
        slices.append((high + rounder) - rounder)
        high = high - slices[-1]
        if level < count:
            high, low = two_sum(high, low)
        rests.append(high if level < count else high + low)
    return Sliced(unit, [*slices, rests[-1]], rests)


def product(xp: Any, left: Sliced, right: Double, *, transposed: bool = False) -> Double:
    """`left @ right`, with `SLICE_BITS` more bits for each slice, by ordinary matrix products."""
    count = len(left.slices) - 1
    unit, slices, rests = sliced(xp, right if transposed else right.scaled(left.unit.mT), count)
    lefts = [part.mT if transposed else part for part in left.slices]
    tail = reduce(add, (part @ rests[count - i] for i, part in enumerate(lefts)))
    exact = [lefts[i] @ slices[j] for i in range(count) for j in range(count - i)]
    total = reduce(add, exact[:-1][::-1], two_sum(exact[-1], tail))
    return total.scaled(unit * left.unit.mT if transposed else unit)


def joined(xp: Any, parts: list[Any], axis: int) -> Any:
    """The concatenation of arrays, or of Doubles."""
    return tree_map(lambda *pieces: xp.concat(pieces, axis=axis), *parts)
