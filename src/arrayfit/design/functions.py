"""The user's own functions as a basis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend, DType, backend_of
from arrayfit.core.bad_values import require_finite
from arrayfit.core.inputs import numeric_array
from arrayfit.core.precision import precision_of
from arrayfit.design.basis import Basis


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

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        parts = self._values(backend, x)
        return backend.xp.concat([backend.cast(part, dtype).mT for part in parts], axis=-2).mT

    def require_finite(self, x: Array, weights: Array | None) -> None:
        """Raise where a function makes NaN or infinity of a complete row that counts."""
        backend = backend_of(x)
        xp = backend.xp
        counted = ~xp.any(xp.isnan(backend.cast(x, backend.wide)), axis=-1, keepdims=True)
        if weights is not None:
            counted = counted & (backend.cast(backend.adopt(weights), backend.wide)[..., None] > 0)
        cure = "Leave out the rows outside its domain."
        for label, values in zip(self.labels, self._values(backend, x), strict=True):
            if backend.is_concrete(values) and backend.is_concrete(counted):
                require_finite(values, f"the basis function {label}", True, counted, cure)

    def _values(self, backend: Backend, x: Array) -> list[Array]:
        """Of floats, since integers would wrap round."""
        x = backend.cast(x, precision_of(backend, x).dtype(backend))
        parts = []
        for label, function in zip(self.labels, self.functions, strict=True):
            with np.errstate(all="ignore"):
                values = function(x[..., 0] if self.takes_vector else x)
            values = backend.adopt(numeric_array(values, f"the value of {label}"))
            if tuple(values.shape[: x.ndim - 1]) != tuple(x.shape[:-1]) or values.ndim > x.ndim:
                raise ValueError(
                    f"the basis function {label} gave shape {tuple(values.shape)} for "
                    f"{x.shape[-2]} rows. It needs a value, or a row of them, for each row."
                )
            parts.append(values if values.ndim == x.ndim else values[..., None])
        return parts


def try_functions(basis: Any, x: Array, inputs: Sequence[str]) -> Functions:
    """The basis from a list or mapping of functions, which are tried on x, a few rows."""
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
    backend = backend_of(x)
    third = -(-x.shape[-2] // 3)
    few, *ends = (
        trial._values(backend, rows) for rows in (x, x[..., :third, :], x[..., -third:, :])
    )
    for label, *parts in zip(labels, few, *ends, strict=True):
        if backend.is_concrete(parts[0]):
            whole, *apart = (backend.to_host(part).astype(float) for part in parts)
            together = whole[..., :third, :], whole[..., -third:, :]
            if not np.allclose(together, apart, rtol=1e-3, atol=0, equal_nan=True):
                raise ValueError(
                    f"the basis function {label} depends on other rows, as x - x.mean() does, so "
                    "it could not predict new ones. Compute such constants beforehand."
                )
    widths = tuple(part.shape[-1] for part in few)
    return Functions(trial.functions, trial.labels, widths, trial.takes_vector)
