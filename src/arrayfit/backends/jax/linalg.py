"""JAX's products and factorisations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from arrayfit.backends import unrolled
from arrayfit.backends.jax.batching import lapack
from arrayfit.backends.linalg import Linalg
from arrayfit.backends.trees import Array

_MOST_UNROLLED_COLUMNS = 8


class JaxLinalg(Linalg):
    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def cross(self, a: Array, b: Array) -> Array:
        if jax.default_backend() != "cpu":
            return super().cross(a, b)
        if a is b and a.dtype == np.float64 and a.shape[-1] > 16:
            # XLA's fast float64 kernel for CPUs does not take a transposed left side.
            transposed = lax.optimization_barrier(a.mT)
            return self.matmul(transposed, transposed.mT)
        return self.library.cast(self.matmul(a.mT, b), self.library.highest)

    def cholesky(self, gram: Array) -> Array:
        if gram.shape[-1] <= _MOST_UNROLLED_COLUMNS:
            return unrolled.cholesky(self.xp, gram)
        return lapack(partial(lax.linalg.cholesky, symmetrize_input=False), gram).mT

    def triangular_factor(self, matrix: Array) -> Array:
        return lapack(partial(jnp.linalg.qr, mode="r"), _fence_layout(matrix))

    def orthogonal_factors(self, matrix: Array) -> tuple[Array, Array]:
        return lapack(jnp.linalg.qr, _fence_layout(matrix))

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        return lapack(super().svd, matrix)

    def singular_values(self, matrix: Array) -> Array:
        # `svdvals` reserves room for the full singular vectors: p × p for wide data.
        svd = partial(lax.linalg.svd, full_matrices=False, compute_uv=False)
        return lapack(svd, self.library.finite(matrix))

    def solve_triangular(self, upper: Array, rhs: Array) -> Array:
        if upper.shape[-1] <= _MOST_UNROLLED_COLUMNS:
            return unrolled.solve_triangular(self.xp, upper, rhs)
        return lapack(solve_triangular, upper, rhs)


def _fence_layout(matrix: Array) -> Array:
    """Stop QR's wish for column-major input here, or XLA copies all of X, even if QR never runs."""
    return lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)
