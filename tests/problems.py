"""Seeded problems with chosen difficulties."""

import numpy as np


def conditioned(rng, n, p, condition):
    """Centred columns of about unit spread, with singular values from 1 to 1 / condition."""
    raw = rng.normal(size=(n, p))
    left = np.linalg.qr(raw - raw.mean(axis=0))[0]
    right = np.linalg.qr(rng.normal(size=(p, p)))[0]
    X = left * np.geomspace(1, 1 / condition, p) @ right
    return X / X.std(axis=0)


def ordinary(seed=0, n=200, p=4, k=None, dtype="float64", batch=()):
    """Well-conditioned columns with unequal means and scales."""
    rng = np.random.default_rng(seed)
    unit = rng.normal(size=(*batch, n, p))
    X = (unit + rng.uniform(-5, 5, p)) * np.geomspace(0.1, 100, p)
    y = 3 + unit @ rng.normal(size=(p, k or 1)) + 0.3 * rng.normal(size=(*batch, n, k or 1))
    return X.astype(dtype), (y if k else y[..., 0]).astype(dtype)


def hard(seed, dtype, n=150, p=5):
    """X, y and weights, with a random condition, residual, scale, offset and weighting.

    Condition and offset share one budget of digits, so their product stays within the limit.
    """
    rng = np.random.default_rng(seed)
    digits, scale_digits = (13, 100) if dtype == "float64" else (5, 25)
    condition_digits = rng.choice([0, rng.uniform(0, digits), rng.uniform(0, digits), digits])
    unit = conditioned(rng, n, p, 10**condition_digits)
    signal = unit @ rng.normal(size=p)
    if rng.random() < 0.3:  # lean on the weakest direction, which takes large coefficients
        signal = np.linalg.svd(unit, full_matrices=False)[0][:, -1] * n**0.5
    y = signal + rng.choice([0, 1e-8, 1e-3, 1, 100]) * rng.normal(size=n)
    offset = rng.choice([0, 1]) * 10 ** rng.uniform(0, digits - condition_digits, p)
    exponents = rng.choice([0, 0.1, 1]) * scale_digits * rng.choice([-1, 1, 0.3, 0], p)
    X = (unit + offset) * 10.0**exponents
    y = (y + rng.choice([0, 1e3])) * 10.0 ** rng.uniform(-3, 3)
    weights = np.exp(rng.normal(size=n) * rng.choice([0, 0.5])) * (rng.random(n) > 0.1)
    return X.astype(dtype), y.astype(dtype), weights.astype(dtype)
