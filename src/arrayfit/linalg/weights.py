"""Row weights, and the zeros among them that stand for rows with a missing value."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend


class Weights(NamedTuple):
    values: Array  # (..., n, 1)
    largest: Array  # (..., 1, 1)
    may_be_zero: bool


def heaviest_row(backend: Backend, values: Array, weights: Array | None) -> Array:
    """The first of the rows with the largest weight."""
    xp = backend.xp

    def of_block(values: Array, weights: Array | None) -> tuple[Array, Array]:
        if weights is None:
            return values[..., :1, :], backend.full((*values.shape[:-2], 1, 1), 1, xp.float32)
        index = xp.argmax(weights, axis=-2, keepdims=True)
        index = xp.broadcast_to(index, (*values.shape[:-2], 1, values.shape[-1]))
        return xp.take_along_axis(values, index, axis=-2), xp.max(weights, axis=-2, keepdims=True)

    def heavier(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return backend.flow.select(second[1] > first[1], second, first)

    if weights is None:
        values = backend.blocks.every_nth_row(values, values.shape[-2])
    return backend.blocks.reduce_rows(
        of_block, heavier, (values, weights), backend.blocks.block_rows(values)
    )[0]


def read_weights(backend: Backend, values: Array | None) -> Weights | None:
    if values is None:
        return None
    xp = backend.xp
    if backend.kind(values.dtype) != "float":
        values = backend.cast(values, backend.highest)
    largest = xp.max(backend.autodiff.detach(values), axis=-2, keepdims=True)
    largest = backend.cast(largest, backend.float_for(values.dtype))
    # All-negative weights must not cancel their own sign.
    return Weights(values, xp.abs(largest), backend.flow.possibly(~(xp.min(values) > 0)))


def without_missing(backend: Backend, X: Array, Y: Array, weights: Array | None) -> Array | None:
    """The weights, with zero for each row that holds a NaN."""
    xp = backend.xp

    def has_nan(*parts: Array) -> Array:
        found = backend.full((*parts[0].shape[:-1], 1), False, xp.bool)
        for part in parts:
            is_float = part is not None and backend.kind(part.dtype) == "float"
            if is_float and backend.flow.possibly(flags := xp.isnan(part)):
                found = found | xp.any(flags, axis=-1, keepdims=True)
        return found

    missing = backend.blocks.map_rows(
        has_nan, (X, Y, weights), backend.blocks.block_rows(X, Y.shape[-1])
    )
    if not backend.flow.possibly(missing):
        return weights
    if weights is None:
        return backend.cast(~missing, xp.float32)
    return xp.where(missing, xp.zeros_like(weights), weights)


def count_dropped(backend: Backend, given: Array | None, kept: Array | None) -> Array | None:
    """The rows that `without_missing` took a weight from, for each member."""
    if kept is None:
        return None
    lost = kept == 0 if given is None else (kept == 0) & backend.cast(given, backend.xp.bool)
    return backend.xp.sum(
        backend.cast(lost[..., 0], backend.xp.int8), axis=-1, dtype=backend.integer
    )
