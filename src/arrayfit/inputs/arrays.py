"""Checks of the user's arrays, with messages that name the place and the way out."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from arrayfit.backends import NUMPY, SPARSE, Array, Backend, as_array, backend_of, is_foreign


def numeric_array(value: Any, name: str) -> Array:
    """The value as an array of real numbers, in its own library."""
    array = as_array(value, name)
    backend = backend_of(array)
    if backend.kind(array.dtype) != "other":
        return array
    if isinstance(value, Iterator):
        raise TypeError(
            f"{name} is an iterator. Pass an array, or give each batch to af.Accumulator."
        )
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


def dense_array(value: Any, name: str) -> Array:
    """As `numeric_array`, for an argument that is no larger than the result or its partner."""
    array = numeric_array(value, name)
    return SPARSE.to_host(array) if backend_of(array) is SPARSE else array


def require_constant(value: Any, name: str) -> None:
    """Refuse an array, or a dict of them, whose derivative would be lost by reading its values."""
    for array in value.values() if isinstance(value, Mapping) else [value]:
        if is_foreign(array) and backend_of(array).autodiff.is_differentiated(array):
            raise TypeError(
                f"{name} is read as NumPy's numbers, so it cannot be traced or differentiated. "
                "Detach it, or use a constant. Derivatives flow through arrays of X's library."
            )


def row_shape(X: Array) -> tuple[int, ...]:
    """X's shape without its columns. A 1-D X is one column."""
    return tuple(X.shape[: max(X.ndim - 1, 1)])


def check_shapes(X: Array, y: Array, weights: Array | None, labels: tuple[str, str]) -> int:
    """The number of columns, once the shapes agree."""
    x_label, y_label = labels
    if X.ndim == 0:
        raise ValueError(f"{x_label} is a single number. Pass an array of rows by columns.")
    *rows, columns = X.shape if X.ndim > 1 else (*X.shape, 1)
    if 0 in X.shape:
        lacks = "rows" if rows[-1] == 0 else "columns" if columns == 0 else "batch members"
        raise ValueError(f"{x_label} has no {lacks}: its shape is {tuple(X.shape)}.")
    for name, array, most_axes in ((y_label, y, len(rows) + 1), ("weights", weights, len(rows))):
        if array is None or (list(array.shape[: len(rows)]) == rows and array.ndim <= most_axes):
            continue
        wanted = str(tuple(rows))
        if most_axes > len(rows):
            wanted += f", or ({', '.join(map(str, rows))}, k) for k targets"
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but {x_label} has {rows[-1]} rows "
            f"(shape {tuple(X.shape)}). {name} needs shape {wanted}."
        )
    if 0 in y.shape:
        raise ValueError(f"{y_label} has no targets: its shape is {tuple(y.shape)}.")
    return columns


def shared_backend(arrays: dict[str, Array | None], *, numpy_may_lead: bool = False) -> Backend:
    """The backend of the first array. NumPy arrays follow it, and other mixtures are an error.

    With `numpy_may_lead`, the first array follows the others if it is NumPy's.
    """
    leader, backend = "", None
    for name, array in arrays.items():
        own = NUMPY if array is None else backend_of(array)
        if backend is None or (numpy_may_lead and backend is NUMPY):
            leader, backend = name, own
        elif own.name == backend.name == NUMPY.name:  # sparse blocks are NumPy's
            backend = own if backend is NUMPY else backend
        elif own is not NUMPY and (own.name, own.device) != (backend.name, backend.device):
            raise TypeError(
                f"{name} is {_describe(own)} but {leader} is {_describe(backend)}. "
                "Convert them to one library and device; values and derivatives stay within one."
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
