"""Seeded problems for each named curve, in any units, and the optimum that the truth leads to."""

import warnings

import numpy as np
from numpy import cos, exp, log, sin
from scipy.optimize import least_squares

import arrayfit as af


def _sign(rng):
    return rng.choice([-1, 1])


def _size(rng, low=0.5, high=3):
    return _sign(rng) * exp(rng.uniform(log(low), log(high)))


def _peaks(rng, count):
    centres = (np.arange(count) + rng.uniform(0.2, 0.8, count)) / count
    sign = _sign(rng)
    return [
        v for m in centres for v in (sign * rng.uniform(0.5, 3), m, rng.uniform(0.1, 0.5) / count)
    ]


def _waves(rng, count):
    cycles = 0.5 + np.cumsum(rng.uniform(0.7, 4, count))
    return [v for c in cycles for v in (_size(rng), 2 * np.pi * c, rng.uniform(-3, 3))]


def gaussians(t, *p):
    return sum(a * exp(-(((t - m) / w) ** 2)) for a, m, w in np.reshape(p, (-1, 3)))


def sines(t, *p):
    return sum(a * sin(b * t + c) for a, b, c in np.reshape(p, (-1, 3)))


def fourier(t, rate, level, *p):
    pairs = enumerate(np.reshape(p, (-1, 2)), 1)
    return level + sum(a * cos(j * rate * t) + b * sin(j * rate * t) for j, (a, b) in pairs)


def _poles(rng):
    """1 + q1 t + q2 t², with no root from 0 to 1."""
    root = rng.uniform(-0.3, 1.3) + 1j * rng.uniform(0.1, 1)
    roots = (
        [root, root.conjugate()]
        if rng.random() < 0.5
        else [-rng.uniform(0.05, 1), rng.uniform(1.1, 2)]
    )
    return np.poly(1 / np.array(roots)).real[1:]


# For t from 0 to 1: the function, its true parameters, and whether t's origin may move.
CURVES = {
    "exponential": (
        lambda t, a, b, c: a * exp(b * t) + c,
        lambda r: [_size(r), _size(r, 0.5, 12), _size(r)],
        True,
    ),
    "exponential2": (
        lambda t, a, b, c, d: a * exp(b * t) + c * exp(d * t),
        lambda r: [_size(r), -r.uniform(6, 25), _size(r), _size(r, 0.5, 2)],
        True,
    ),
    "power": (lambda t, a, b: a * t**b, lambda r: [_size(r), _size(r, 0.2, 4)], False),
    "logarithmic": (lambda t, a, b: a * log(t) + b, lambda r: [_size(r), _size(r)], False),
    "logistic": (
        lambda t, a, k, m: a / (1 + exp(-k * (t - m))),
        lambda r: [_size(r), _size(r, 4, 40), r.uniform(0.15, 0.85)],
        True,
    ),
    "logistic4": (
        lambda t, a, b, c, d: d + (a - d) / (1 + (t / c) ** b),
        lambda r: [(a := _size(r)), r.uniform(1, 8), r.uniform(0.1, 0.7), a + _size(r)],
        False,
    ),
    "gompertz": (
        lambda t, a, k, m, d: d + a * exp(-exp(-k * (t - m))),
        lambda r: [_size(r), _size(r, 4, 30), r.uniform(0.2, 0.8), _size(r)],
        True,
    ),
    "gaussian": (gaussians, lambda r: [_size(r), r.uniform(0, 1), abs(_size(r, 0.04, 0.6))], True),
    "weibull": (
        lambda t, a, s, k: a * (t / s) ** (k - 1) * exp(-((t / s) ** k)),
        lambda r: [_size(r), r.uniform(0.15, 0.8), r.uniform(0.7, 6)],
        False,
    ),
    "michaelis_menten": (
        lambda t, v, k: v * t / (k + t),
        lambda r: [_size(r), abs(_size(r, 0.02, 2))],
        False,
    ),
    "gaussian2": (gaussians, lambda r: _peaks(r, 2), True),
    "gaussian3": (gaussians, lambda r: _peaks(r, 3), True),
    "sine": (sines, lambda r: _waves(r, 1), True),
    "sine3": (sines, lambda r: _waves(r, 3), True),
    "fourier": (fourier, lambda r: [r.uniform(5, 60), *(_size(r) for _ in range(3))], True),
    "fourier3": (fourier, lambda r: [r.uniform(7, 35), *(_size(r) for _ in range(7))], True),
    "rational11": (
        lambda t, a, b, q: (a + b * t) / (1 + q * t),
        lambda r: [_size(r), _size(r), r.uniform(-0.9, 9)],
        True,
    ),
    "rational22": (
        lambda t, a, b, c, q, r: (a + b * t + c * t * t) / (1 + q * t + r * t * t),
        lambda r: [_size(r), _size(r), _size(r), *_poles(r)],
        True,
    ),
}


def reaches_the_optimum(name, seed):
    rng, (function, draw, moves) = np.random.default_rng(seed), CURVES[name]
    truth, t = np.array(draw(rng)), rng.uniform(0.01, 1, rng.integers(50, 250))
    y = function(t, *truth)
    y = y + y.std() * 10 ** rng.uniform(-3, -1) * rng.normal(size=len(t))
    with np.errstate(all="ignore"):
        best = least_squares(
            lambda p: function(t, *p) - y, truth, xtol=1e-12, ftol=1e-12, x_scale="jac"
        )
    x_unit, y_unit = 10 ** rng.uniform(-9, 9, 2)
    x = (t + moves * rng.choice([0, -0.5, 3, 100])) * x_unit
    with warnings.catch_warnings(action="ignore"):
        fit = af.fit_curve(name, x, y * y_unit)
    return np.sum((fit.predict(x) / y_unit - y) ** 2) <= 2 * best.cost * (1 + 1e-6), fit
