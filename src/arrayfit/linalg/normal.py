"""The normal equations, `XᵀX β = Xᵀy`, by Cholesky.

X and y are centred and have columns of unit norm here. With `XᵀX = RᵀR`, the *whitener* W = R⁻¹
makes the columns of X W orthonormal, and `(XᵀX)⁻¹ = W Wᵀ`.

Forming XᵀX squares the condition number, so β is wrong by about `eps · ‖(XᵀX)⁻¹‖`. The ladder
decides whether that will do.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, as_scalar
from arrayfit.linalg.arithmetic import column_squares, frobenius
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.qr import Factor
from arrayfit.linalg.ridge import Inverse
from arrayfit.linalg.solution import Line

_MOST_INVERTED_COLUMNS = 256
_PROBES = 64


class Cholesky(NamedTuple):
    """Of a Gram matrix with a unit diagonal. All are NaN if it is not positive definite."""

    R: Array
    W: Array
    inverse_norm: Array  # (..., 1, 1) Frobenius: about the square of the condition number


class Normal(NamedTuple):
    """A solution of the normal equations."""

    cholesky: Cholesky
    inverse: Inverse  # (XᵀX)⁻¹, for each target's penalty
    inverse_error: Array | float  # what serving several penalties from one factor adds
    length: Array  # (..., 1, k) ‖β‖
    unexplained: Array  # (..., 1, k) ‖y - X β‖², which is 1 - R²
    line: Line  # β, for the columns as they are in the frame
    residual: Array  # (..., 1, k) the residuals' norm, likewise


def solve(problem: Problem, moments: Moments) -> Normal:
    """`β = W Wᵀ Xᵀy`, and the residuals' norm, from the Gram matrix alone."""
    backend, xp, p, penalty = problem.backend, problem.backend.xp, problem.p, problem.penalty
    XtX, Xty = moments.gram[..., :p], moments.gram[..., p:]
    x_norm, y_norm = moments.norm[..., :p], moments.norm[..., p:]

    cholesky = factor(backend, XtX)
    inverse, inverse_error = for_each_target(problem, moments, cholesky.W)
    if inverse.gain is None:
        beta = cholesky.W @ (cholesky.W.mT @ Xty)
    else:  # each target has a penalty of its own
        beta = inverse.apply(backend, Xty)

    # ‖y - X β‖² = yᵀy - βᵀXᵀy - α βᵀβ, and yᵀy is 1.
    if penalty is not None:
        Xty = Xty + penalty.gradient(backend, problem.scales[0] / x_norm, beta)
    betas = beta.mT
    unexplained = 1 - xp.vecdot(betas, Xty.mT)[..., None, :]
    length = xp.sqrt(xp.vecdot(betas, betas))[..., None, :]

    line = moments.line(beta / x_norm.mT * y_norm)
    residual = xp.sqrt(xp.abs(unexplained)) * y_norm
    return Normal(cholesky, inverse, inverse_error, length, unexplained, line, residual)


def factor(backend: Backend, gram: Array) -> Cholesky:
    """`gram = RᵀR`, with `W = R⁻¹` and `‖gram⁻¹‖ = ‖W Wᵀ‖`."""
    xp, p = backend.xp, gram.shape[-1]
    R = backend.linalg.cholesky(gram)
    W = backend.linalg.invert_triangular(R)
    if p > _MOST_INVERTED_COLUMNS:
        return Cholesky(R, W, _estimate_inverse_norm(backend, W))
    inverse = W @ W.mT
    return Cholesky(R, W, xp.sqrt(xp.sum(inverse * inverse, axis=(-2, -1), keepdims=True)))


def triangular_factor(problem: Problem, most: float) -> tuple[Array, Factor, Array]:
    """The norms of `[X | Y]`, the factor, and for each member whether `‖(XᵀX)⁻¹‖ ≤ most`.

    Cholesky's rounding does not depend on the columns' units, so they are left as they are.
    The flags also require that the first target's squares neither overflow nor underflow.
    """
    backend, xp, p, precision = problem.backend, problem.backend.xp, problem.p, problem.precision
    gram = problem.reduce(lambda block: backend.linalg.cross(block, block), joined=True)
    gram = gram[..., -p - problem.k :, -p - problem.k :]  # without the constant
    squares = xp.linalg.diagonal(gram)
    R = backend.linalg.cholesky(gram[..., :p, :p])
    W = backend.linalg.invert_triangular(R)
    # The trace bounds the norm. It exceeds `most` too for a column whose products underflow.
    least, y_squares = problem.n * precision.tiny / precision.eps, as_scalar(squares[..., p])
    trace = xp.vecdot(squares[..., :p] + most * least, xp.vecdot(W, W))
    enough = (trace <= most) & (y_squares > least) & (y_squares < precision.huge)
    return xp.sqrt(squares)[..., None, :], Factor(R, W.mT @ gram[..., :p, p:], None), enough


def for_each_target(problem: Problem, moments: Moments, W: Array) -> tuple[Inverse, Array | float]:
    """The inverse, for targets whose penalties may differ, and the error that this adds."""
    if problem.penalty is None or not problem.penalty.varies:
        return Inverse(W), 0.0
    scale = problem.scales[0] / moments.norm[..., : problem.p]
    inverse, _, error = problem.penalty.for_each_target(problem.backend, scale, W)
    return inverse, error


def _estimate_inverse_norm(backend: Backend, W: Array) -> Array:
    """`‖W Wᵀ‖`, from its effect on some fixed random vectors: right to about a third."""
    xp = backend.xp
    probes = backend.cast(backend.from_host(_probes(W.shape[-1])), W.dtype)
    on_diagonal = column_squares(xp, W.mT)
    return xp.maximum(frobenius(xp, W @ (W.mT @ probes)), frobenius(xp, on_diagonal))


@lru_cache(4)
def _probes(p: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, _PROBES**-0.5, (p, _PROBES))
