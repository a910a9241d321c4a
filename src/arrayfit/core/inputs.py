"""Checks of the user's arrays, with messages that name the place and the way out."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, as_array, backend_of

ALL_ZERO_WEIGHTS = "weights are all zero. At least one row needs a positive weight."


def numeric_array(value: Any, name: str) -> Array:
    """The value as an array of real numbers, in its own library."""
    array = as_array(value, name)
    backend = backend_of(array)
    if backend.kind(array.dtype) != "other":
        return array
    if "complex" in str(array.dtype):
        raise TypeError(
            f"{name} is complex. Pass its real and imaginary parts as separate columns."
        )
    if backend is NUMPY and array.dtype.kind in "OUS":
        for index, entry in np.ndenumerate(np.asarray(value, dtype=object)):
            if not isinstance(entry, Real | Decimal | np.bool_):
                raise TypeError(
                    f"{name} holds {entry!r} at {place(index)}, which is not a number. Convert "
                    "text to numbers or dummy columns, and write a missing value as NaN."
                )
        numbers = np.asarray(array.tolist())  # integers stay exact, if they fit
        return numbers.astype(np.float64) if numbers.dtype == object else numbers
    raise TypeError(f"{name} has dtype {array.dtype}. Convert it to floats or integers.")


def shared_backend(arrays: dict[str, Array | None], *, numpy_may_lead: bool = False) -> Backend:
    """The backend of the first array. NumPy arrays follow it, and other mixtures are an error.

    With `numpy_may_lead`, the first array follows the others if it is NumPy's.
    """
    leader, backend = "", None
    for name, array in arrays.items():
        own = NUMPY if array is None else backend_of(array)
        if backend is None or (numpy_may_lead and backend is NUMPY):
            leader, backend = name, own
        elif own is not NUMPY and (own.name, own.device) != (backend.name, backend.device):
            raise TypeError(
                f"{name} is {_describe(own)} but {leader} is {_describe(backend)}. "
                "Convert them to one library and device."
            )
    assert backend is not None
    return backend


def _describe(backend: Backend) -> str:
    return f"a {backend.name} array" + ("" if backend.device is None else f" on {backend.device}")


def place(index: tuple[int, ...], has_columns: bool | None = None) -> str:
    """An index in words, such as "row 3, column 1 of batch member 2"."""
    index = tuple(map(int, index))
    own = 2 if (len(index) > 1 if has_columns is None else has_columns) else 1
    words = ", ".join(f"{a} {i}" for a, i in zip(("row", "column"), index[-own:], strict=False))
    return (words or "its only entry") + member(index[:-own], " of ")


def member(index: tuple[int, ...], preposition: str = " in ") -> str:
    """A batch index in words, or nothing if there is no batch."""
    index = tuple(map(int, index))
    return f"{preposition}batch member {index[0] if len(index) == 1 else index}" if index else ""


def first_true(flags: Array) -> tuple[int, ...] | None:
    """The index of the first true flag, found without moving the flags to the host."""
    backend = backend_of(flags)
    xp = backend.xp
    if not bool(xp.any(flags)):
        return None
    index = []
    while flags.ndim:
        along = xp.any(flags, axis=tuple(range(1, flags.ndim))) if flags.ndim > 1 else flags
        index.append(int(xp.argmax(backend.cast(along, xp.int8))))
        flags = flags[index[-1], ...]
    return tuple(index)


def require_finite(
    array: Array,
    name: str,
    *,
    has_columns: bool | None = None,
    counted: Array | None = None,
    nan_cure: str | None = "Remove or fill it.",
) -> None:
    """Raise at the first NaN or infinity among the `counted` entries. No `nan_cure` allows NaN."""
    backend = backend_of(array)
    if backend.kind(array.dtype) != "float":
        return
    xp, array = backend.xp, backend.detach(array)
    faults = [("infinity", xp.isinf, "Remove or replace it."), ("NaN", xp.isnan, nan_cure)]
    for fault, test, cure in faults:
        if cure is not None:
            index = first_true(test(array) if counted is None else test(array) & counted)
            if index is not None:
                raise ValueError(f"{name} has {fault} at {place(index, has_columns)}. {cure}")


def require_usable_weights(weights: Array, nan_cure: str | None = "Remove or fill it.") -> None:
    """Raise at the first weight that is not finite or is negative."""
    require_finite(weights, "weights", has_columns=False, nan_cure=nan_cure)
    backend = backend_of(weights)
    if backend.kind(weights.dtype) != "bool" and (index := first_true(weights < 0)) is not None:
        raise ValueError(
            f"weights is negative at {place(index, False)}. Weights must be zero or more."
        )


def require_valid_rows(
    arrays: dict[str, Array], weights: Array | None, nan_cure: str | None = "Remove or fill it."
) -> None:
    """Raise at the first bad weight, or bad value in a row that counts. The first array is X."""
    row_axes = max(next(iter(arrays.values())).ndim - 1, 1)
    counted = None
    if weights is not None:
        require_usable_weights(weights, nan_cure)
        counted = backend_of(weights).to_host(weights) != 0
    for name, array in arrays.items():
        has_columns, mask = array.ndim > row_axes, None
        if counted is not None and counted.shape == tuple(array.shape[:row_axes]):
            mask = backend_of(array).from_host(counted[..., None] if has_columns else counted)
        require_finite(array, name, has_columns=has_columns, counted=mask, nan_cure=nan_cure)
