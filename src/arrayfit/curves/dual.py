"""Values that carry their derivatives, so that a named curve has an exact Jacobian anywhere."""

from typing import Any

from arrayfit.backends import Array

Partials = dict[int, Array]  # by the parameter's position; an absent one is zero

# exp of this, and its derivative's square, stay finite in float32.
_LARGEST_EXPONENT = 40.0


class Dual:
    __array_ufunc__ = None  # so that NumPy leaves `array * dual` to the dual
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
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> "Dual":
        inverse = 1 / self.value
        return self.chained(inverse, lambda: -inverse * inverse) * other

    __radd__, __rmul__ = __add__, __mul__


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
