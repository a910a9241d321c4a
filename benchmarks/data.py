"""Seeded problems, and answers that owe nothing to arrayfit."""

import numpy as np
import scipy.linalg
import scipy.signal


def regression(n, p, dtype="float64", correlation=0.0, condition=1.0, batch=()):
    """Columns with non-zero means and unequal scales, and a noisy target."""
    rng = np.random.default_rng(0)
    unit = rng.standard_normal((*batch, n, p))
    if correlation:  # each column is its neighbour plus noise
        unit[..., 1:] *= np.sqrt(1 - correlation**2)
        unit = scipy.signal.lfilter([1], [1, -correlation], unit)
    if condition > 1:
        rotation = np.linalg.qr(rng.standard_normal((p, p)))[0]
        unit = unit @ (np.geomspace(1, 1 / condition, p)[:, None] * rotation)
    noise = 1 / condition
    y = 3 + unit @ rng.standard_normal(p) + noise * rng.standard_normal((*batch, n))
    unit += rng.uniform(-3, 3, p)
    unit *= rng.permutation(np.geomspace(0.1, 100, p))
    return unit.astype(dtype, copy=False), y.astype(dtype)


def exact_slopes(X, y):
    """By float64 QR of the centred columns, corrected once. Also each column's spread."""
    centred = X.astype(np.float64) - X.mean(axis=0, dtype=np.float64)
    centred -= centred.mean(axis=0)
    target = y - y.mean(dtype=np.float64)
    Q, R = scipy.linalg.qr(centred, mode="economic")
    slopes = scipy.linalg.solve_triangular(R, Q.T @ target)
    slopes += scipy.linalg.solve_triangular(R, Q.T @ (target - centred @ slopes))
    return slopes, centred.std(axis=0)


def with_ones(X):
    """The design that a peer without an intercept needs. Building it is never timed."""
    return np.concatenate([X, np.ones_like(X[..., :1])], axis=-1)
