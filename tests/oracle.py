"""Exact answers for the floats as stored, from integer sums and a 150-digit solve."""

from dataclasses import dataclass

import mpmath
import numpy as np

FLOOR = {"float32": 1e-5, "float64": 1e-12}


def _as_integers(values):
    """Integers and one denominator that equal the values exactly."""
    ratios = [value.as_integer_ratio() for value in np.asarray(values).tolist()]
    denominator = max(d for _, d in ratios)
    return np.array([n * (denominator // d) for n, d in ratios], dtype=object), denominator


@dataclass
class Exact:
    coef: np.ndarray
    intercept: float
    fitted: np.ndarray
    column_norms: np.ndarray
    condition: float
    spread: float  # the norm of the centred, weighted y
    bound: float  # on the norm of column_norms * (the error in coef)

    def error(self, coef):
        """The error of `coef`, as a share of what the accuracy contract allows."""
        return (
            np.linalg.norm(self.column_norms * (np.asarray(coef, float) - self.coef)) / self.bound
        )


def exact_fit(X, y, weights=None, intercept=True, ridge=0.0):
    """The least-squares solution for one target, with the bound for X's dtype."""
    X = X.reshape(len(X), -1)
    p = X.shape[1]
    w, w_scale = _as_integers(np.ones(len(y)) if weights is None else weights)
    columns = [_as_integers(c) for c in (np.ones(len(y)), *X.T, y)]
    with mpmath.workdps(150):
        sums = mpmath.matrix(
            [
                [mpmath.mpf(int((a * w) @ b)) / (s * t * w_scale) for b, t in columns]
                for a, s in columns
            ]
        )
        means = sums[0, 1:] / sums[0, 0] * int(intercept)
        gram = sums[1:, 1:] - means.T * means * sums[0, 0]
        for j in range(p):
            gram[j, j] += ridge
        norms = [mpmath.sqrt(gram[j, j]) for j in range(p)]
        unit = mpmath.diag([1 / norm for norm in norms])
        correlation = unit * gram[:p, :p] * unit
        scaled = mpmath.lu_solve(correlation, unit * gram[:p, p])
        coef = unit * scaled
        constant = means[p] - (means[:, :p] * coef)[0]
        values = mpmath.eigsy(correlation, eigvals_only=True)
        sigma = mpmath.sqrt(min(values))
        kappa = mpmath.sqrt(max(values)) / sigma
        spread = mpmath.sqrt(gram[p, p])
        residual = mpmath.sqrt(abs(gram[p, p] - (coef.T * gram[:p, p])[0]))
        dtype = "float32" if X.dtype == np.float32 else "float64"
        eps = float(np.finfo(dtype).eps)
        bound = 10 * eps * (kappa * mpmath.norm(scaled) + (spread + kappa * residual) / sigma)
        slopes = np.array(list(coef), dtype=object)
        distinct, which = np.unique(X, axis=0, return_inverse=True)
        fitted = np.array([float(constant + mpmath.fdot(row.tolist(), slopes)) for row in distinct])
        return Exact(
            coef=slopes.astype(float),
            intercept=float(constant),
            fitted=fitted[which.ravel()],
            column_norms=np.array(norms, dtype=float),
            condition=float(kappa),
            spread=float(spread),
            bound=float(max(bound, FLOOR[dtype] * spread)),
        )
