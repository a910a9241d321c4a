"""The four metrics."""

import numpy as np
from sklearn import metrics

import arrayfit as af
from benchmarks.harness import correct_digits, heading, race, show

PEER = (
    metrics.mean_squared_error,
    metrics.root_mean_squared_error,
    metrics.mean_absolute_error,
    metrics.r2_score,
)


def _race(y, predicted):
    error, centred = y.astype(np.longdouble) - predicted, y - y.mean(dtype=np.longdouble)
    mse = np.mean(error**2)
    exact = np.array([mse, mse**0.5, np.abs(error).mean(), 1 - mse / np.mean(centred**2)], float)
    runs = {
        "ours": lambda: af.metrics.evaluate(y, predicted),
        "peer": lambda: [metric(y, predicted) for metric in PEER],
    }
    return race(runs, lambda got: correct_digits(got, exact))


def evaluate():
    heading("Metrics")
    rng = np.random.default_rng(0)
    y = rng.normal(100, 3, 10_000_000)
    predicted = y + rng.normal(size=y.size)
    for dtype, least_digits in (("float64", 14), ("float32", 7)):
        times = _race(y.astype(dtype), predicted.astype(dtype))
        case = f"10,000,000 values, {dtype}"
        show(case, times["ours"], "scikit-learn's four calls", times["peer"], least_digits)
