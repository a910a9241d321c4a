"""Confidence and prediction limits about fitted values, in their own library."""

from arrayfit.backends import Array, Backend

NEEDS_WEIGHTS = (
    "the fit was weighted, so a new value's variance is sigma² / weight, and a prediction "
    "interval needs the new rows' weights. Pass weights=, on the scale of the fit's: one "
    "for each row, or one number for all."
)


def limits(
    backend: Backend,
    fitted: Array,
    spread: Array,
    new_row: Array | None,
    weights: Array | None,
    quantile: Array,
) -> tuple[Array, Array]:
    """`spread` is the fitted values' standard error, and `new_row` that of a value of weight 1."""
    xp = backend.xp
    if new_row is not None:
        if weights is not None:
            new_row = new_row / xp.sqrt(backend.cast(weights[..., None], new_row.dtype))
        spread = xp.hypot(spread, new_row)
    half = backend.cast(quantile * spread, fitted.dtype)
    return fitted - half, fitted + half
