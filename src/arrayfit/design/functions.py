"""The user's own functions as a basis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, DType, backend_of
from arrayfit.design.angles import zero_at_roots
from arrayfit.design.basis import Basis
from arrayfit.design.elementwise import is_elementwise
from arrayfit.design.row_wise import is_row_wise
from arrayfit.inputs.arrays import numeric_array, require_constant
from arrayfit.inputs.bad_values import require_finite

_MADE_UP_ROWS = 64


@dataclass(frozen=True)
class Functions(Basis):
    """Each takes rows of X, in X's own library, and gives one column or several."""

    functions: tuple[Callable[[Array], Array], ...]
    labels: tuple[str, ...]
    widths: tuple[int, ...]
    takes_vector: bool  # one column is passed without its axis

    def width(self, inputs: int) -> int:
        return sum(self.widths)

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [
            label + f"[{j}]" * (width > 1)
            for label, width in zip(self.labels, self.widths, strict=True)
            for j in range(width)
        ]

    def settle(self, backend: Backend, x: Array, weights: Array | None, dtype: DType) -> None:
        """There is nothing to learn, provided that no function learns from the rows itself."""
        self._require_row_wise(backend, x)

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        parts = self._values(backend, x)
        if backend.name == NUMPY.name and x.ndim == 2:
            eps = backend.precision_of(x).eps
            parts = [
                zero_at_roots(partial(self._value, backend, label, function), x, part, eps)
                for label, function, part in zip(self.labels, self.functions, parts, strict=True)
            ]
        return backend.xp.concat([backend.cast(part, dtype).mT for part in parts], axis=-2).mT

    def require_finite(self, x: Array, weights: Array | None) -> None:
        """Raise where a function makes NaN or infinity of a complete row that counts.

        Rows that are expanded whole are never settled, so they get that check here.
        """
        backend = backend_of(x)
        self._require_row_wise(backend, x)
        xp = backend.xp
        counted = ~xp.any(xp.isnan(backend.cast(x, backend.highest)), axis=-1, keepdims=True)
        if weights is not None:
            counted = counted & (
                backend.cast(backend.adopt(weights), backend.highest)[..., None] > 0
            )
        cure = "Leave out the rows outside its domain."
        for label, values in zip(self.labels, self._values(backend, x), strict=True):
            if backend.is_concrete(values) and backend.is_concrete(counted):
                require_finite(values, f"the basis function {label}", True, counted, cure)

    def _require_row_wise(self, backend: Backend, x: Array) -> None:
        is_matrix = x.ndim == 2 and not self.takes_vector
        doubtful = [
            (label, function)
            for label, function in zip(self.labels, self.functions, strict=True)
            if not is_elementwise(function, is_matrix)
        ]
        if not doubtful:
            return

        def check_block(block: Array) -> None:
            own = backend_of(block)
            for label, function in doubtful:
                if not _treats_rows_alone(own, partial(self._value, own, label, function), block):
                    raise ValueError(
                        f"the basis function {label} depends on other rows, as x - x.mean() does, "
                        "so it could not predict new ones. Compute such constants beforehand."
                    )

        if not backend.is_concrete(x):  # made-up rows must stand in for those under a trace
            shape = (*x.shape[:-2], _MADE_UP_ROWS, x.shape[-1])
            rows = np.random.default_rng(0).lognormal(0, 2, shape)
            with backend.flow.eagerly():
                check_block(backend.from_host(rows.astype(backend.precision_of(x).name)))
        elif backend.name != NUMPY.name:
            with backend.flow.eagerly():
                check_block(x)
        else:
            size = backend.blocks.block_rows(x, sum(self.widths))
            backend.blocks.reduce_rows(check_block, lambda *_: None, (x,), size)

    def _values(self, backend: Backend, x: Array) -> list[Array]:
        pairs = zip(self.labels, self.functions, strict=True)
        return [self._value(backend, label, function, x) for label, function in pairs]

    def _value(self, backend: Backend, label: str, function: Callable[..., Any], x: Array) -> Array:
        # Floats, since integers would wrap round; and a copy, which the function may write into.
        x = backend.cast(x, backend.precision_of(x).dtype(backend))
        with np.errstate(all="ignore"):
            values = function((x[..., 0] if self.takes_vector else x) * 1)
        values = backend.adopt(numeric_array(values, f"the value of {label}"))
        if backend_of(values).name != backend.name:
            require_constant(values, f"the value of {label}")
        if tuple(values.shape[: x.ndim - 1]) != tuple(x.shape[:-1]) or values.ndim > x.ndim:
            raise ValueError(
                f"the basis function {label} gave shape {tuple(values.shape)} for "
                f"{x.shape[-2]} rows. It needs a value, or a row of them, for each row."
            )
        return values if values.ndim == x.ndim else values[..., None]


def _treats_rows_alone(backend: Backend, function: Callable[[Array], Array], x: Array) -> bool:
    """True also for a function of traced values, which cannot be compared."""
    if not backend.is_concrete(x) or not backend.is_concrete(whole := function(x)):
        return True
    inputs = backend.to_host(x)
    if inputs.shape[-2] == 1:  # as a stream may bring, so it needs company
        company = np.concat([inputs, inputs / 2 + 1, inputs * 2], axis=-2)
        try:
            return _treats_rows_alone(backend, function, backend.from_host(company))
        except (ValueError, LookupError):  # those rows are outside its domain
            return True

    def by_rows(array: np.ndarray) -> np.ndarray:
        return array if array.ndim == 2 else np.moveaxis(array, -2, 0).reshape(array.shape[-2], -1)

    def of_rows(rows: np.ndarray) -> np.ndarray:
        return by_rows(backend.to_host(function(backend.from_host(inputs.take(rows, axis=-2)))))

    rtol = max(backend.precision_of(array).eps for array in (x, whole)) ** 0.4
    return is_row_wise(of_rows, by_rows(backend.to_host(whole)), by_rows(inputs), rtol)


def try_functions(basis: Any, x: Array, inputs: Sequence[str]) -> Functions:
    """The basis from a list or mapping of functions, whose widths a few rows, x, show."""
    listed = list(basis.values()) if isinstance(basis, Mapping) else basis
    if not (isinstance(listed, list | tuple) and listed and all(map(callable, listed))):
        raise TypeError(
            "basis must be af.Polynomial, af.Fourier, af.Spline, or a list or dict of functions, "
            f"not {basis!r}."
        )
    argument = inputs[0] if len(inputs) == 1 else "X"
    labels = [getattr(function, "__name__", "") for function in listed]
    labels = [
        f"{name if name.isidentifier() and labels.count(name) == 1 else f'f{j}'}({argument})"
        for j, name in enumerate(labels)
    ]
    labels = list(map(str, basis)) if isinstance(basis, Mapping) else labels
    trial = Functions(tuple(listed), tuple(labels), (), takes_vector=x.shape[-1] == 1)
    widths = tuple(part.shape[-1] for part in trial._values(backend_of(x), x))
    return Functions(trial.functions, trial.labels, widths, trial.takes_vector)
