"""Smooth families of problems, and their derivatives from high-precision arithmetic."""

from dataclasses import dataclass
from functools import cache

import mpmath
import numpy as np
from problems import conditioned

import arrayfit as af


@dataclass(frozen=True)
class Path:
    """X, y, the weights and alpha as functions of a number t. X keeps its rank unless penalised."""

    n: int
    p: int
    rank: int
    alpha: tuple | None = None
    condition: float = 3.0

    @property
    def parts(self):
        rng = np.random.default_rng(self.n + self.p)
        n, p, rank = self.n, self.p, self.rank
        if rank == p:
            left, right = conditioned(rng, n, p, self.condition) + 2, np.eye(p)
        elif rank == n:
            left, right = np.eye(n), conditioned(rng, p, n, self.condition).T + 2
        else:  # small integers, so that the product has its rank exactly
            left, right = rng.integers(-9, 9, (n, rank)) / 4, rng.integers(-9, 9, (rank, p)) / 4
        moves = (rng.normal(size=part.shape) / self.condition for part in (left, right))
        free = rng.normal(size=(n, p)) * (self.alpha is not None) / self.condition
        weights = rng.uniform(1, 2, (2, n))
        weights[0, 0] *= self.alpha is None and rank == n  # elsewhere a zero is a smooth point
        return left, right, *moves, free, *rng.normal(size=(2, n, 2)), *weights

    def at(self, t, convert):
        left, right, left_move, right_move, free, Y, Y_move, w, w_move = map(convert, self.parts)
        X = (left + t * left_move) @ (right + t * right_move) + t * free
        alpha = None if self.alpha is None else convert(np.array(self.alpha)) * (1 + t)
        return X, Y + t * Y_move, w + t * w_move, alpha

    def value(self, t, convert, solver="auto"):
        X, Y, weights, alpha = self.at(t, convert)
        penalty = None if alpha is None else af.Ridge(alpha)
        fit = af.fit(X, Y, weights=weights, penalty=penalty, solver=solver)
        return (fit.coef**2).sum() + fit.intercept.sum() + fit.predict(X[:2]).sum()


def _exact_value(path, t):
    X, Y, w, alpha = path.at(t, np.frompyfunc(mpmath.mpf, 1, 1))
    x_mean, y_mean = w @ X / w.sum(), w @ Y / w.sum()
    A, total = X - x_mean, 0
    for j in range(2):  # a vanishing ridge gives the shortest solution
        gram = mpmath.matrix((A.T * w) @ A) + mpmath.eye(path.p) * (
            1e-70 if alpha is None else alpha[j]
        )
        coef = np.array(list(mpmath.lu_solve(gram, mpmath.matrix((A.T * w) @ Y[:, j]))))
        intercept = y_mean[j] - x_mean @ coef
        total += coef @ coef + 3 * intercept + (X[:2] @ coef).sum()
    return total


@cache
def exact_derivatives(path):
    """The first three, at t = 0."""
    with mpmath.workdps(200):
        h = mpmath.mpf(2) ** -40
        a, b, c, d, e = (_exact_value(path, k * h) for k in range(-2, 3))
        return [
            float(v)
            for v in ((d - b) / 2 / h, (b - 2 * c + d) / h**2, (e - a - 2 * (d - b)) / 2 / h**3)
        ]


PATHS = {
    "tall": Path(14, 3, 3),
    "condition 1e3": Path(14, 3, 3, condition=1e3),
    "condition 1e6": Path(14, 3, 3, condition=1e6),
    "ridge": Path(14, 3, 3, (0.5, 20.0)),
    "deficient": Path(12, 4, 2),
    "wide": Path(5, 8, 5),
    "wide, condition 1e6": Path(5, 8, 5, condition=1e6),
    "wide and deficient": Path(6, 8, 3),
    "wide ridge": Path(5, 8, 5, (0.5, 20.0)),
    "wide deficient ridge": Path(6, 8, 2, (0.5, 20.0)),
}
# `normal` refuses these by design.
NEEDS_QR = {"deficient", "wide and deficient"}
