"""Fits of a few hundred rows, whose time goes to calls and not to arithmetic."""

import numpy as np
import statsmodels.api as sm
from scipy.optimize import curve_fit

import arrayfit as af
from benchmarks.data import exact_slopes, regression, with_ones
from benchmarks.harness import correct_digits, heading, race, show


def _duel(case, ours, name, peer, judge, least_digits):
    times = race({"ours": ours, name: peer}, judge)
    show(case, times["ours"], name, times[name], least_digits)


def _plain(n, p):
    X, y = regression(n, p)
    A, (slopes, spread) = with_ones(X), exact_slopes(X, y)
    ours, peer = lambda: af.fit(X, y).coef, lambda: np.linalg.lstsq(A, y)[0]

    def judge(got):
        return correct_digits(got[:p] * spread, slopes * spread)

    _duel(f"{n:,} × {p}", ours, "`np.linalg.lstsq`", peer, judge, 12)


def _with_errors(n, p):
    X, y = regression(n, p)
    A = sm.add_constant(X)
    ours, peer = lambda: af.fit(X, y).summary().stderr, lambda: sm.OLS(y, A).fit().bse
    want = peer()

    def judge(got):
        return correct_digits(got / want, np.ones(p + 1))

    _duel(f"{n:,} × {p}, with standard errors", ours, "`sm.OLS`", peer, judge, 9)


def _decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def _curve(n):
    x, start = np.linspace(0, 4, n), [1, 1, 0]
    y = _decay(x, 2.5, 1.3, 0.5) + np.random.default_rng(0).normal(0, 0.1, n)
    want = curve_fit(_decay, x, y, start, xtol=1e-14, ftol=1e-14)[0]
    _duel(
        f"a curve of {n} points",
        lambda: af.fit_curve(_decay, x, y, start=start).params,
        "`curve_fit`",
        lambda: curve_fit(_decay, x, y, start)[0],
        lambda got: correct_digits(got, want),
        6,
    )


def small():
    heading("Small fits")
    _plain(300, 7)
    _plain(2000, 20)
    _with_errors(300, 7)
    _curve(200)
