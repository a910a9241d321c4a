"""Values that carry their derivatives, so that a curve has an exact Jacobian in any library.

A user's function may be given them too. Whatever they cannot follow must raise a TypeError.
"""

import math
from collections.abc import Callable
from operator import add, mul, neg, sub, truediv
from typing import Any

import numpy as np

from arrayfit.backends import Array, backend_of

Partials = dict[int, Array]  # by the parameter's position; an absent one is zero

_NONE: Partials = {}
ONE = 1.0  # a parameter's derivative in itself, which needs no multiplying

# exp of this, and its derivative's square, stay finite in float32.
_LARGEST_EXPONENT = 40.0


class Dual:
    """A value and its partial derivatives. The other operand is a Dual or a constant."""

    __slots__ = ("partials", "value")

    def __init__(self, value: Array, partials: Partials = _NONE) -> None:
        self.value = value
        self.partials = partials

    def chained(self, value: Array, slope: Callable[[], Array]) -> "Dual":
        """`f(self)`, from f's value and a function that gives its slope."""
        return Dual(value, _scaled(self.partials, slope()) if self.partials else _NONE)

    def __add__(self, other: Any) -> "Dual":
        if not isinstance(other, Dual):
            return Dual(self.value + other, self.partials)
        return Dual(self.value + other.value, _summed(self.partials, other.partials))

    def __mul__(self, other: Any) -> "Dual":
        if not isinstance(other, Dual):
            return Dual(self.value * other, _scaled(self.partials, other))
        partials = _summed(_scaled(self.partials, other.value), _scaled(other.partials, self.value))
        return Dual(self.value * other.value, partials)

    def __neg__(self) -> "Dual":
        return Dual(-1.0 * self.value, _scaled(self.partials, -1.0))

    def __sub__(self, other: Any) -> "Dual":
        return self + -other

    def __rsub__(self, other: Any) -> "Dual":
        return -self + other

    def __truediv__(self, other: Any) -> "Dual":
        other = _dual(other)
        value = self.value / other.value
        if not (self.partials or other.partials):
            return Dual(value)
        inverse = 1 / other.value
        by_divisor = _scaled(other.partials, value * -inverse) if other.partials else _NONE
        return Dual(value, _summed(_scaled(self.partials, inverse), by_divisor))

    def __rtruediv__(self, other: Any) -> "Dual":
        return Dual(other) / self

    def __pow__(self, exponent: Any) -> "Dual":
        exponent = _dual(exponent)
        base, power = self.value, exponent.value
        value = base**power
        by_base = self.chained(value, lambda: power * base ** (power - 1))
        by_exponent = exponent.chained(value, lambda: value * _xp(value).log(base + 0 * value))
        return Dual(value, _summed(by_base.partials, by_exponent.partials))

    def __rpow__(self, base: Any) -> "Dual":
        return Dual(base) ** self

    def __abs__(self) -> "Dual":
        if backend_of(self.value).kind(self.value.dtype) != "float":  # a complex modulus
            self._refuse()
        return self * _xp(self.value).sign(self.value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options:
            return NotImplemented
        if name in _SLOPES:
            value = ufunc(self.value)
            return Dual(value, _scaled(self.partials, _SLOPES[name](self.value, value)))
        if name in _OPERATORS:
            return _OPERATORS[name](*map(_dual, inputs))
        return NotImplemented

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a parameter's derivative would be lost here.")

    __radd__, __rmul__ = __add__, __mul__
    __array__ = __bool__ = __eq__ = _refuse


_OPERATORS: dict[str, Any] = dict(
    add=add, subtract=sub, multiply=mul, divide=truediv, power=pow, negative=neg, absolute=abs
)
# Of NumPy's functions, from the argument z and the value f.
_SLOPES: dict[str, Callable[[Array, Array], Array]] = {
    "exp": lambda z, f: f,
    "expm1": lambda z, f: np.exp(z),
    "log": lambda z, f: 1 / z,
    "log10": lambda z, f: 1 / (z * math.log(10)),
    "log1p": lambda z, f: 1 / (1 + z),
    "sqrt": lambda z, f: 0.5 / f,
    "square": lambda z, f: 2 * z,
    "sin": lambda z, f: np.cos(z),
    "cos": lambda z, f: -np.sin(z),
    "arctan": lambda z, f: 1 / (1 + z * z),
    "tanh": lambda z, f: np.cosh(z) ** -2,
    "erf": lambda z, f: np.exp(-z * z) * (2 / math.sqrt(math.pi)),
}


def _xp(array: Array) -> Any:
    return backend_of(array).xp


def _dual(number: Any) -> Dual:
    return number if isinstance(number, Dual) else Dual(number)


def _scaled(partials: Partials, factor: Array) -> Partials:
    scaled = {}
    for j, partial in partials.items():
        scaled[j] = factor if partial is ONE else partial * factor
    return scaled


def _summed(first: Partials, second: Partials) -> Partials:
    if not (first and second):
        return first or second
    summed = first.copy()
    for j, partial in second.items():
        # Either may be a user's mask, and NumPy adds those as booleans.
        summed[j] = 1.0 * first[j] + partial if j in first else partial
    return summed


class Maths:
    """Functions of Duals, in one array library."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def exp(self, z: Dual) -> Dual:
        value = self.xp.exp(z.value)
        return z.chained(value, lambda: value)

    def capped_exp(self, z: Dual) -> Dual:
        """For where the curve is flat long before this would overflow."""
        value = self.xp.exp(self.xp.clip(z.value, max=_LARGEST_EXPONENT))
        return z.chained(value, lambda: value)

    def log(self, z: Dual) -> Dual:
        return z.chained(self.xp.log(z.value), lambda: 1 / z.value)

    def power(self, base: Dual, exponent: Dual) -> Dual:
        """At zero, a positive power is zero whatever the parameters."""
        xp, at_zero = self.xp, base.value == 0
        safe = Dual(xp.where(at_zero, 1.0, base.value), base.partials)
        exponent_at_zero = xp.where(exponent.value > 0, -1e4, 1e4) * xp.astype(
            at_zero, base.value.dtype
        )
        return self.exp(exponent * self.log(safe) + xp.astype(exponent_at_zero, base.value.dtype))

    def sin(self, z: Dual) -> Dual:
        return z.chained(self.xp.sin(z.value), lambda: self.xp.cos(z.value))

    def cos(self, z: Dual) -> Dual:
        return z.chained(self.xp.cos(z.value), lambda: -self.xp.sin(z.value))

    def abs(self, z: Dual) -> Dual:
        return z * self.xp.sign(z.value)

    def angle(self, y: Dual, x: Dual) -> Dual:
        square = x.value * x.value + y.value * y.value
        partials = _summed(
            _scaled(y.partials, x.value / square), _scaled(x.partials, -y.value / square)
        )
        return Dual(self.xp.atan2(y.value, x.value), partials)
