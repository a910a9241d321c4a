"""The ridge penalty, as extra rows `√α I` under the design.

Factors are taken at the smallest alpha. One SVD then serves every larger one.
"""

from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.linalg.frames import frame_scales
from arrayfit.linalg.problem import Problem


class Inverse(NamedTuple):
    """The inverse of the penalised Gram matrix for each target: `W diag(gain) Wᵀ`."""

    whitener: Array  # (..., p, m) W: the design times W has orthonormal or zero columns
    gain: Array | None = None  # (..., m, k), or None for ones

    def apply(self, backend: Backend, gradient: Array) -> Array:
        whitened = backend.linalg.matmul(self.whitener.mT, gradient)
        return backend.linalg.matmul(
            self.whitener, whitened if self.gain is None else whitened * self.gain
        )


def smallest_alpha(problem: Problem) -> Array:
    return problem.backend.xp.min(problem.alpha, axis=-1, keepdims=True)


def penalty_rows(problem: Problem) -> Array:
    """The diagonal of the extra rows in the frame, as a row."""
    return problem.backend.xp.sqrt(smallest_alpha(problem)) * frame_scales(problem)[0]


def penalty_gradient(problem: Problem, coef: Array) -> Array:
    scale = problem.backend.cast(frame_scales(problem)[0].mT, coef.dtype)
    return problem.backend.cast(problem.alpha, coef.dtype) * (coef * scale) * scale


def spread_over_alphas(
    problem: Problem, whitener: Array, unit: Array | None = None
) -> tuple[Inverse, Array | None, Array | float]:
    """The inverse for each target, the rotation of its whitener, and its relative error.

    The penalty matrix is `α · diag(unit²)`; by default that of the coefficients in the frame.
    In the whitened basis it grows from the smallest alpha by `(α - α₀) BᵀB`, with B = unit ⊙ W.
    """
    if problem.alpha is None or problem.alpha.shape[-1] == 1:
        return Inverse(whitener), None, 0.0
    backend, xp = problem.backend, problem.backend.xp
    unit = frame_scales(problem)[0].mT if unit is None else unit
    _, values, rotation = backend.linalg.svd(unit * whitener)
    # A compiler that fuses the subtraction with the weights' scaling can make it negative.
    growth = values[..., None] * xp.sqrt(xp.abs(problem.alpha - smallest_alpha(problem)))
    error = float(xp.finfo(backend.highest).eps) * xp.max(growth, axis=(-2, -1), keepdims=True)
    return Inverse(whitener @ rotation.mT, 1 / (1 + growth * growth)), rotation.mT, error
