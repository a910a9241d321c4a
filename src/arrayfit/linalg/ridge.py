"""The ridge penalty `α ‖coef‖²`, which is the rows `√α I` under the design, with zero targets.

Each target may have its own α. A factor is taken at the smallest, and one SVD of it then serves
every larger one.
"""

from typing import NamedTuple

from arrayfit.backends import Array, Backend


class Inverse(NamedTuple):
    """The inverse of the penalised Gram matrix for each target: `W diag(gain) Wᵀ`."""

    whitener: Array  # (..., p, m) W: the design times W has orthonormal or zero columns
    gain: Array | None = None  # (..., m, k), or None for ones

    def apply(self, backend: Backend, gradient: Array) -> Array:
        whitened = backend.linalg.matmul(self.whitener.mT, gradient)
        if self.gain is not None:
            whitened = whitened * self.gain
        return backend.linalg.matmul(self.whitener, whitened)


class RidgePenalty(NamedTuple):
    """Its methods take `scale`, (..., 1, p), by which the user's columns have been multiplied."""

    alpha: Array  # (..., 1, 1 or k), over the largest weight

    @property
    def varies(self) -> bool:
        """Whether each target has its own α."""
        return self.alpha.shape[-1] > 1

    def smallest(self, backend: Backend) -> Array:
        return backend.xp.min(self.alpha, axis=-1, keepdims=True)

    def diagonal(self, backend: Backend, scale: Array) -> Array:
        """Of the rows that are added to the design, as a row."""
        return backend.xp.sqrt(self.smallest(backend)) * scale

    def gradient(self, backend: Backend, scale: Array, coef: Array) -> Array:
        """Of half the penalty, for the coefficients of the scaled columns."""
        scale = backend.cast(scale.mT, coef.dtype)
        return backend.cast(self.alpha, coef.dtype) * (coef * scale) * scale

    def for_each_target(
        self, backend: Backend, scale: Array, whitener: Array
    ) -> tuple[Inverse, Array, Array]:
        """From the whitener W for the smallest α: the inverse, W's rotation in it, and its error.

        In the whitened basis the Gram matrix is `I + (α - α₀) BᵀB`, with B = scale ⊙ W. The right
        singular vectors of B make that diagonal for every α.
        """
        xp = backend.xp
        _, values, Vt = backend.linalg.svd(scale.mT * whitener)
        # A compiler that fuses the subtraction with the weights' scaling can make it negative.
        growth = values[..., None] * xp.sqrt(xp.abs(self.alpha - self.smallest(backend)))
        eps = float(xp.finfo(backend.highest).eps)
        error = eps * xp.max(growth, axis=(-2, -1), keepdims=True)
        return Inverse(whitener @ Vt.mT, 1 / (1 + growth * growth)), Vt.mT, error
