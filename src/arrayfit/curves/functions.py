"""A curve's mean function f(x, θ), and three ways to its Jacobian.

A named curve carries dual numbers. A user's function is differentiated by its own library if that
can, and otherwise by dual numbers or by finite differences.

`x` is shared by all members or has their batch axes, `params` is (..., P), and values are (..., n).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, Autodiff, Backend, as_array, backend_of
from arrayfit.backends.model import COMPLEX_MODEL
from arrayfit.curves.curve import Curve
from arrayfit.curves.dual import ONE, Dual, Maths
from arrayfit.inputs.arrays import numeric_array
from arrayfit.linalg.arithmetic import nonzero

Bounds = tuple[Array, Array] | None


class Derivatives(NamedTuple):
    values: Array
    columns: list[Array]  # of the Jacobian; they broadcast against the values
    curvatures: list[Array]  # second differences, if the columns are differences


@dataclass(frozen=True, kw_only=True)
class MeanFunction(ABC):
    """`f(x, θ)`, the expected value of y, and how it may be evaluated."""

    eps: float  # the relative rounding of its values
    x_axes: int = 1  # how many of x's axes are not the batch's
    by_rows: bool = True  # whether it may be given some rows at a time

    @abstractmethod
    def values(self, backend: Backend, x: Array, params: Array) -> Array: ...

    @abstractmethod
    def linearised(
        self, backend: Backend, x: Array, params: Array, steps: Array, bounds: Bounds
    ) -> Derivatives:
        """The values and the Jacobian. Only differences need `steps` and `bounds`."""

    @property
    def by_differences(self) -> bool:
        return False

    @property
    def jacobian_error(self) -> float:
        """Relative to each column's norm."""
        return 4 * self.eps ** (2 / 3) if self.by_differences else 4 * self.eps

    def is_shared(self, x: Array) -> bool:
        """Whether all members of a batch have this one x."""
        return x.ndim == self.x_axes


@dataclass(frozen=True)
class NamedCurve(MeanFunction):
    curve: Curve
    scaled: bool  # whether it takes u and the parameters for that

    def values(self, backend: Backend, x: Array, params: Array) -> Array:
        return self._of(backend, x, [Dual(each) for each in unstacked(params)]).value

    def linearised(self, backend: Backend, x: Array, params: Array, *_: Any) -> Derivatives:
        result = self._of(backend, x, as_duals(params))
        return Derivatives(result.value, [result.partials[j] for j in range(params.shape[-1])], [])

    def _of(self, backend: Backend, x: Array, params: list[Dual]) -> Dual:
        formula = (self.scaled and self.curve.inner) or self.curve.formula
        return formula(Maths(backend.xp), Dual(x), *params)


def unstacked(params: Array) -> list[Array]:
    """Each parameter as a scalar, or for a batch as a column, which broadcasts against x."""
    if params.ndim == 1:
        return [params[j] for j in range(params.shape[0])]
    return [params[..., j : j + 1] for j in range(params.shape[-1])]


def as_duals(params: Array) -> list[Dual]:
    return [Dual(each, {j: ONE}) for j, each in enumerate(unstacked(params))]


@dataclass(frozen=True)
class AutodiffFunction(MeanFunction):
    autodiff: Autodiff

    def values(self, backend: Backend, x: Array, params: Array) -> Array:
        return self.autodiff.values(x, params)

    def linearised(self, backend: Backend, x: Array, params: Array, *_: Any) -> Derivatives:
        values, jacobian = self.autodiff.linearised(x, params)
        if x.shape[-1] == values.shape[-1] and x.ndim <= values.ndim:
            # A power of x is flat in its parameters at zero, where autodiff finds 0 · ∞.
            jacobian = backend.xp.where(
                (x == 0)[..., None] & backend.xp.isnan(jacobian), 0.0, jacobian
            )
        return Derivatives(values, [jacobian[..., j] for j in range(params.shape[-1])], [])


@dataclass(frozen=True)
class PlainFunction(MeanFunction):
    """A user's function that its library cannot differentiate."""

    call: Callable[..., Any]
    broadcasts: bool = False  # whether it takes all members at once, with parameters as columns
    takes_duals: bool = False  # otherwise central differences stand in for its derivatives

    @property
    def by_differences(self) -> bool:
        return not self.takes_duals

    def values(self, backend: Backend, x: Array, params: Array, strict: bool = False) -> Array:
        """A complex value counts as outside the model's domain, or is an error if `strict`."""
        if params.ndim > 1 and not self.broadcasts:
            return backend.xp.stack([self.values(backend, *own) for own in self._each(x, params)])
        try:
            values = self.call(_copy(x), *unstacked(_copy(params)))
        except OverflowError:  # from Python's math, where NumPy would give infinity
            return x * backend.xp.nan
        if type(values) is np.ndarray and values.dtype.kind == "f":
            return backend.adopt(values.copy())  # the function may use this array again
        values = as_array(values, "the model's value")
        owner = backend_of(values)
        if "complex" in str(values.dtype):
            if strict:
                raise ValueError(COMPLEX_MODEL)
            values = owner.xp.where(owner.xp.imag(values) == 0, owner.xp.real(values), np.nan)
        values = numeric_array(values, "the model's value")
        if owner.name != backend.name:
            if not owner.is_concrete(values):
                raise TypeError(
                    "the model closes over a traced value, in which a fit has no derivative. Pass "
                    f"it through x, as an array of {owner.name}."
                )
            values = owner.to_host(values)
        return backend.adopt(values)

    def _each(self, x: Array, params: Array) -> list[tuple[Array, Array]]:
        shared = self.is_shared(x)
        return [(x if shared else x[i, ...], params[i, ...]) for i in range(params.shape[0])]

    def linearised(
        self, backend: Backend, x: Array, params: Array, steps: Array, bounds: Bounds
    ) -> Derivatives:
        if not self.takes_duals:
            return self._by_differences(backend, x, params, steps, bounds)
        xp, exact = backend.xp, self.by_duals(backend, x, params)
        if not any(map(_has_nan, exact.columns)):
            return exact
        # Where a term has overflowed, as in a logistic's tail, its flat slope is found as 0 · ∞.
        steps = float(xp.finfo(params.dtype).eps) ** (1 / 3) * nonzero(xp, xp.abs(params))
        pairs = zip(
            exact.columns,
            self._by_differences(backend, x, params, steps, None).columns,
            strict=True,
        )
        return exact._replace(columns=[xp.where(xp.isnan(own), near, own) for own, near in pairs])

    def by_duals(self, backend: Backend, x: Array, params: Array) -> Derivatives:
        if params.ndim > 1 and not self.broadcasts:
            own = [self.by_duals(backend, *each) for each in self._each(x, params)]
            rows = [np.broadcast_arrays(each.values, *each.columns) for each in own]
            values, *columns = map(np.stack, zip(*rows, strict=True))
            return Derivatives(values, columns, [])
        result = self.call(_copy(x), *as_duals(params))
        partials = [result.partials.get(j, 0.0) for j in range(params.shape[-1])]
        slopes: list[Array] = [
            p if isinstance(p, float) else np.asarray(p, params.dtype) for p in partials
        ]
        return Derivatives(result.value, slopes, [])

    def _by_differences(
        self, backend: Backend, x: Array, params: Array, steps: Array, bounds: Bounds
    ) -> Derivatives:
        xp, count = backend.xp, params.shape[-1]
        values = backend.cast(self.values(backend, x, params), params.dtype)
        below, above = params - steps, params + steps
        if bounds is not None:
            below, above = xp.maximum(below, bounds[0]), xp.minimum(above, bounds[1])
        width = above - below
        inverse_width = 1 / xp.where(width == 0, 1.0, width)
        share_below = (params - below) * inverse_width
        is_moved = backend.eye(count, params.dtype) > 0
        columns, curvatures = [], []
        for j in range(count):
            low = self.values(backend, x, xp.where(is_moved[j, :], below, params))
            high = self.values(backend, x, xp.where(is_moved[j, :], above, params))
            rise = high - low
            columns.append(rise * inverse_width[..., j : j + 1])
            curvatures.append(rise * share_below[..., j : j + 1] + (low - values))
        return Derivatives(values, columns, curvatures)


def _has_nan(column: Array) -> bool:
    """A sum of squares is NaN only if a term is, and is quicker than asking each."""
    return math.isnan(column if isinstance(column, float) else np.vdot(column, column))


def _copy(array: Array) -> Array:
    """The function may write to its arguments. Unlike `asarray`, a product keeps derivatives."""
    return array * 1
