"""What a basis supplies, and what the built-in ones share."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend, DType
from arrayfit.design.limits import require_at_most


class Basis:
    """Turns q input columns into the columns of a design, a block of rows at a time."""

    def width(self, inputs: int) -> int:
        raise NotImplementedError

    def names(self, inputs: Sequence[str]) -> list[str]:
        raise NotImplementedError

    def settle(self, backend: Backend, x: Array, weights: Array | None, dtype: DType) -> Array:
        """The state, (..., m, q): what the basis learns of the rows that count. Or None."""
        return None

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        raise NotImplementedError

    def rounding(self, backend: Backend, state: Array) -> Array:
        """The columns' absolute error in eps, where that is not relative to their values."""
        return 0.0


class RangedBasis(Basis):
    """Its columns depend on the data's range, but not the functions that they span."""

    def widened(self, backend: Backend, first: Array, second: Array) -> Array:
        """The state whose range covers those of two others."""
        raise NotImplementedError

    def rewrite(self, backend: Backend, numbers: Any, state: Array, into: Array) -> Any:
        """From the constant and the coefficients of these columns, (..., 1 + width, k), to those
        of the same function in the columns of another state."""
        raise NotImplementedError


def extent(
    backend: Backend, x: Array, weights: Array | None, dtype: DType, origin: Array | None = None
) -> tuple[Array, Array]:
    """The lowest and highest value of each column among the rows that count, as rows."""
    xp = backend.xp

    def of_block(x: Array, weights: Array | None) -> tuple[Array, ...]:
        x = backend.cast(x, dtype) if origin is None else backend.blocks.subtract(x, origin)
        ends = []
        for pick, neutral in ((xp.min, xp.inf), (xp.max, -xp.inf)):
            own = x if weights is None else xp.where(backend.cast(weights, xp.bool), x, neutral)
            # Column by column, since a reduction across short rows is slow.
            each = [pick(own[..., j : j + 1], axis=-2, keepdims=True) for j in range(x.shape[-1])]
            ends.append(xp.concat(each, axis=-1))
        return tuple(ends)

    def merge(first: Any, second: Any) -> Any:
        return xp.minimum(first[0], second[0]), xp.maximum(first[1], second[1])

    return backend.blocks.reduce_rows(of_block, merge, (x, weights), backend.blocks.block_rows(x))


def require_count(value: Any, name: str, most: int, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    require_at_most(int(value), most, name, "Use a smaller basis.")


def pick_columns(backend: Backend, X: Array, columns: Sequence[int]) -> Array:
    return backend.xp.take(X, backend.from_host(np.array(columns, np.int32)), axis=X.ndim - 1)
