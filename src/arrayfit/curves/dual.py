"""Values that carry their derivatives, so that a curve has an exact Jacobian in any library.

A user's function may be given them too. Whatever they cannot follow must raise a TypeError.
"""

import math
from collections.abc import Callable
from operator import add, mul, neg, sub, truediv
from typing import Any

from arrayfit.backends import Array, backend_of

Partials = dict[int, Array]  # by the parameter's position; an absent one is zero

# exp of this, and its derivative's square, stay finite in float32.
_LARGEST_EXPONENT = 40.0


class Dual:
    __slots__ = ("partials", "value")

    def __init__(self, value: Array, partials: Partials | None = None) -> None:
        self.value, self.partials = value, partials or {}

    def chained(self, value: Array, slope: Any) -> "Dual":
        """`f(self)`, from f's value and a function that gives its slope."""
        return Dual(value, _scaled(self.partials, slope()) if self.partials else None)

    def __add__(self, other: Any) -> "Dual":
        other = _dual(other)
        return Dual(self.value + other.value, _summed(self.partials, other.partials))

    def __mul__(self, other: Any) -> "Dual":
        other = _dual(other)
        partials = _summed(_scaled(self.partials, other.value), _scaled(other.partials, self.value))
        return Dual(self.value * other.value, partials)

    def __neg__(self) -> "Dual":
        return self * -1.0

    def __sub__(self, other: Any) -> "Dual":
        return self + -other

    def __rsub__(self, other: Any) -> "Dual":
        return -self + other

    def __truediv__(self, other: Any) -> "Dual":
        other = _dual(other)
        value = self.value / other.value
        by_divisor = other.chained(value, lambda: -value / other.value)
        by_dividend = self.chained(value, lambda: 1 / other.value)
        return Dual(value, _summed(by_dividend.partials, by_divisor.partials))

    def __rtruediv__(self, other: Any) -> "Dual":
        return Dual(other) / self

    def __pow__(self, exponent: Any) -> "Dual":
        exponent = _dual(exponent)
        value = self.value**exponent.value
        by_base = self.chained(value, lambda: exponent.value * self.value ** (exponent.value - 1))
        by_exponent = exponent.chained(
            value, lambda: value * _xp(value).log(self.value + 0 * value)
        )
        return Dual(value, _summed(by_base.partials, by_exponent.partials))

    def __rpow__(self, base: Any) -> "Dual":
        return Dual(base) ** self

    def __abs__(self) -> "Dual":
        if backend_of(self.value).kind(self.value.dtype) != "float":  # a complex modulus
            self._refuse()
        return self * _xp(self.value).sign(self.value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or (name not in _OPERATORS and name not in _SLOPES):
            return NotImplemented
        if name in _OPERATORS:
            return _OPERATORS[name](*map(_dual, inputs))
        value = ufunc(self.value)
        return self.chained(value, lambda: _SLOPES[name](_xp(value), self.value, value))

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a parameter's derivative would be lost here.")

    __radd__, __rmul__ = __add__, __mul__
    __array__ = __bool__ = __eq__ = _refuse


_OPERATORS: dict[str, Any] = dict(
    add=add, subtract=sub, multiply=mul, divide=truediv, power=pow, negative=neg, absolute=abs
)
# From the library, the argument and the value.
_SLOPES: dict[str, Callable[[Any, Array, Array], Array]] = {
    "exp": lambda _, z, value: value,
    "expm1": lambda xp, z, _: xp.exp(z),
    "log": lambda _, z, value: 1 / z,
    "log10": lambda _, z, value: 1 / (z * math.log(10)),
    "log1p": lambda _, z, value: 1 / (1 + z),
    "sqrt": lambda _, z, value: 0.5 / value,
    "square": lambda _, z, value: 2 * z,
    "sin": lambda xp, z, _: xp.cos(z),
    "cos": lambda xp, z, _: -xp.sin(z),
    "arctan": lambda _, z, value: 1 / (1 + z * z),
    "tanh": lambda xp, z, _: xp.cosh(z) ** -2,
    "erf": lambda xp, z, _: xp.exp(-z * z) * (2 / math.sqrt(math.pi)),
}


def _xp(array: Array) -> Any:
    return backend_of(array).xp


def _dual(number: Any) -> Dual:
    return number if isinstance(number, Dual) else Dual(number)


def _scaled(partials: Partials, factor: Array) -> Partials:
    return {j: factor if partial is ONE else partial * factor for j, partial in partials.items()}


def _summed(first: Partials, second: Partials) -> Partials:
    return first | {
        j: first[j] + partial if j in first else partial for j, partial in second.items()
    }


ONE = 1.0  # a parameter's derivative in itself, which needs no multiplying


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
