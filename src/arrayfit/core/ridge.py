"""The ridge penalty, as extra rows `√α I` under the design.

Factors are taken at the smallest alpha. One SVD then serves every larger one.
"""

from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.core.frames import frame_scales
from arrayfit.core.rows import Rows


class Inverse(NamedTuple):
    """The inverse of the penalised Gram matrix for each target: `W diag(gain) Wᵀ`."""

    whitener: Array  # (..., p, m) W: the design times W has orthonormal or zero columns
    gain: Array | None = None  # (..., m, k), or None for ones

    def apply(self, backend: Backend, gradient: Array) -> Array:
        whitened = backend.matmul(self.whitener.mT, gradient)
        return backend.matmul(
            self.whitener, whitened if self.gain is None else whitened * self.gain
        )


def smallest_alpha(rows: Rows) -> Array:
    return rows.backend.xp.min(rows.alpha, axis=-1, keepdims=True)


def penalty_rows(rows: Rows) -> Array:
    """The diagonal of the extra rows in the frame, as a row."""
    return rows.backend.xp.sqrt(smallest_alpha(rows)) * frame_scales(rows)[0]


def penalty_gradient(rows: Rows, coef: Array) -> Array:
    scale = rows.backend.cast(frame_scales(rows)[0].mT, coef.dtype)
    return rows.backend.cast(rows.alpha, coef.dtype) * (coef * scale) * scale


def spread_over_alphas(
    rows: Rows, whitener: Array, unit: Array | None = None
) -> tuple[Inverse, Array | None, Array | float]:
    """The inverse for each target, the rotation of its whitener, and its relative error.

    The penalty matrix is `α · diag(unit²)`; by default that of the coefficients in the frame.
    In the whitened basis it grows from the smallest alpha by `(α - α₀) BᵀB`, with B = unit ⊙ W.
    """
    if rows.alpha is None or rows.alpha.shape[-1] == 1:
        return Inverse(whitener), None, 0.0
    backend, xp = rows.backend, rows.backend.xp
    unit = frame_scales(rows)[0].mT if unit is None else unit
    _, values, rotation = backend.svd(unit * whitener)
    # A compiler that fuses the subtraction with the weights' scaling can make it negative.
    growth = values[..., None] * xp.sqrt(xp.abs(rows.alpha - smallest_alpha(rows)))
    error = float(xp.finfo(backend.wide).eps) * xp.max(growth, axis=(-2, -1), keepdims=True)
    return Inverse(whitener @ rotation.mT, 1 / (1 + growth * growth)), rotation.mT, error
