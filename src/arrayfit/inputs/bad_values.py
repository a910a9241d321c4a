"""Finding the NaN, infinity or negative weight that a sum has shown, a block at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend, backend_of, tree_map
from arrayfit.inputs.arrays import place, shared_backend

ALL_ZERO_WEIGHTS = "weights are all zero. At least one row needs a positive weight."
FILL_IT = "Remove or fill it."


def require_valid_rows(
    arrays: dict[str, Array],
    weights: Array | None,
    nan_cure: str | None = FILL_IT,
    first_row: int = 0,
    names: Sequence[str] | None = None,
) -> None:
    """Raise at the first bad weight, or bad value in a row that counts. The first array is X."""
    row_axes = max(next(iter(arrays.values())).ndim - 1, 1)
    if weights is not None:
        require_usable_weights(weights, nan_cure, first_row)
    for name, array in arrays.items():
        has_columns, counted = array.ndim > row_axes, None
        if weights is not None and tuple(weights.shape) == tuple(array.shape[:row_axes]):
            counted = weights[..., None] if has_columns else weights
        require_finite(array, name, has_columns, counted, nan_cure, first_row, names)
        names = None  # they are X's


def require_usable_weights(
    weights: Array, nan_cure: str | None = FILL_IT, first_row: int = 0
) -> None:
    """Raise at the first weight that is not finite or is negative."""
    require_finite(weights, "weights", False, None, nan_cure, first_row)
    if backend_of(weights).kind(weights.dtype) != "bool" and (
        where := _locate("negative", weights, False, None, first_row)
    ):
        raise ValueError(f"weights is negative at {where}. Weights must be zero or more.")


def require_finite(
    array: Array,
    name: str,
    has_columns: bool,
    weights: Array | None = None,
    nan_cure: str | None = FILL_IT,
    first_row: int = 0,
    names: Sequence[str] | None = None,
) -> None:
    """Raise at the first NaN or infinity whose weight is not zero. No `nan_cure` allows NaN."""
    if backend_of(array).kind(array.dtype) != "float":
        return
    for fault, cure in (("infinity", "Remove or replace it."), ("NaN", nan_cure)):
        if cure and (where := _locate(fault, array, has_columns, weights, first_row, names)):
            raise ValueError(f"{name} has {fault} at {where}. {cure}")


def _locate(
    fault: str,
    array: Array,
    has_columns: bool,
    weights: Array | None,
    first_row: int,
    names: Sequence[str] | None = None,
) -> str | None:
    backend = shared_backend({"values": array, "weights": weights}, numpy_may_lead=True)
    found = backend.call_detached(_first_fault, (array, weights), (fault, has_columns))
    position, column = (int(backend.to_host(number)) for number in found)
    if column < 0:
        return None
    rows = array.shape[:-1] if has_columns else array.shape
    *member, row = map(int, np.unravel_index(position, rows))
    where = place((*member, row + first_row, *[column] * has_columns), has_columns)
    return where if names is None else f"{where} ({names[column]!r})"


def _first_fault(
    backend: Backend, arrays: tuple[Array, Array | None], options: tuple[str, bool]
) -> tuple[Array, Array]:
    """The flat position of the first faulty row, and its first faulty column or -1."""
    xp, (fault, has_columns) = backend.xp, options
    values, weights = arrays if has_columns else tree_map(lambda a: a[..., None], arrays)
    tests: dict[str, Any] = {"NaN": xp.isnan, "infinity": xp.isinf, "negative": lambda a: a < 0}
    if weights is not None:
        weights = xp.broadcast_to(weights, (*values.shape[:-1], weights.shape[-1]))

    def first_columns(values: Array, weights: Array | None) -> Array:
        flags = tests[fault](values)
        flags = flags if weights is None else flags & backend.cast(weights, xp.bool)
        column = xp.argmax(backend.cast(flags, xp.int8), axis=-1, keepdims=True)
        return xp.where(xp.any(flags, axis=-1, keepdims=True), backend.cast(column, xp.int32), -1)

    columns = backend.blocks.map_rows(
        first_columns, (values, weights), backend.blocks.block_rows(values)
    )
    columns = xp.reshape(columns, (-1,))
    position = xp.argmax(backend.cast(columns >= 0, xp.int8))
    return position, xp.take(columns, xp.reshape(position, (1,)))[0]
