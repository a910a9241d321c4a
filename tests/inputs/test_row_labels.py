"""Rows are matched by position, so pandas labels that say otherwise are refused."""

from functools import cache
from inspect import signature

import numpy as np
import pandas as pd
import pytest

import arrayfit as af
from arrayfit.sklearn import GradientRegressor, Ridge

rng = np.random.default_rng(3)
x = rng.uniform(1, 5, 40)
y = 4 - 3 * x + rng.normal(0, 0.1, 40)
DAYS = pd.date_range("2021", periods=41)
DEFAULT = pd.RangeIndex(40)


def slope(x_labels, y_labels):
    return af.fit(pd.DataFrame({"x": x}, x_labels), pd.Series(y, y_labels)).coef[0]


@pytest.mark.parametrize(
    "labels",
    [
        (DAYS[1:], DAYS[:-1]),
        (DAYS[1:], DAYS[:0:-1]),
        (DEFAULT + 1, DEFAULT + 2),
        (DEFAULT + 100, DEFAULT.map("r{}".format)),
        (DEFAULT, DEFAULT[::-1]),
        (DEFAULT, rng.integers(0, 40, 40)),
        (DEFAULT // 2, DEFAULT % 20),
        (pd.MultiIndex.from_product([range(2), range(20)]), DAYS[1:]),
    ],
)
def test_labels_that_disagree(labels):
    for pair in (labels, labels[::-1]):
        with pytest.raises(ValueError, match="row labels"):
            slope(*pair)


@pytest.mark.parametrize(
    "labels",
    [
        DAYS[1:],
        DEFAULT * 2,
        rng.permutation(60)[:40],
        DEFAULT % 20,
        pd.MultiIndex.from_product([range(2), range(20)]),
    ],
)
def test_a_default_index_pairs_by_position(labels):
    for pair in ((labels, DEFAULT), (DEFAULT, labels), (labels, labels.copy())):
        assert slope(*pair) == pytest.approx(np.polyfit(x, y, 1)[0])


def test_a_default_index_does_not_hide_two_others():
    with pytest.raises(ValueError, match="X and weights have different row labels"):
        af.fit(pd.Series(x, DAYS[1:]), pd.Series(y), weights=pd.Series(x, DAYS[:-1]))


TABLE = pd.DataFrame({"x": x}, DAYS[1:])
ALIGNED = {
    "X": TABLE,
    "y": pd.Series(y, DAYS[1:], name="y"),
    "w": pd.Series(1.0, DAYS[1:]),
    "g": pd.Series(np.arange(40) % 2, DAYS[1:]),
}


@cache
def fitted(kind):
    X, y, g = (ALIGNED[name] for name in "Xyg")
    return {
        "linear": lambda: af.fit(X, y),
        "plane": lambda: af.fit(X.assign(z=x**2), y),
        "grouped": lambda: af.fit_groups(X, y, g),
        "curve": lambda: af.fit_curve(lambda x, a, b: a + b * x, X.x, y, start=[1, 1]),
        "curve of arrays": lambda: af.fit_curve(lambda x, a: a * x, x, y.to_numpy(), start=[1]),
        "estimator": lambda: Ridge().fit(X, y),
    }[kind]()


CALLS = {
    "fit": lambda X, y, w, g: af.fit(X, y, weights=w, clusters=g),
    "fit to a dict": lambda X, y, w: af.fit({"x": X.x, "w": w * x**2}, y),
    "lstsq": lambda X, y: af.lstsq(X, y),
    "fit_groups": lambda X, y, w, g: af.fit_groups(X, y, g, weights=w),
    "fit_groups with clusters": lambda X, g: af.fit_groups(X, y, x > 3, clusters=g),
    "fit_formula": lambda X, w, g: af.fit_formula("y ~ x", X.assign(y=y), weights=w, groups=g),
    "fit_formula with clusters": lambda X, g: af.fit_formula("y ~ x", X.assign(y=y), clusters=g),
    "fit_cv": lambda X, y, w, g: af.fit_cv(X, y, "ridge", weights=w, folds=g),
    "fit_curve": lambda X, y, w: af.fit_curve("power", X.x, -y + 9, weights=w),
    "stepwise": lambda X, y, w: af.stepwise(X, y, weights=w),
    "compare": lambda X, y, w: af.compare(X, y, weights=w),
    "split": lambda X, y: af.split(X, y),
    "Accumulator": lambda X, y, w: af.Accumulator().update(X, y, w),
    "score": lambda X, y, w: fitted("linear").score(X, y, w),
    "interval": lambda X, w: fitted("linear").interval(X, "prediction", weights=w),
    "diagnostics": lambda X, y, w: af.diagnostics(fitted("linear"), X, y, w),
    "grouped predict": lambda X, g: fitted("grouped").predict(X, g),
    "grouped score": lambda X, y, w, g: fitted("grouped").score(X, y, w, groups=g),
    "grouped score of an array": lambda y, g: fitted("grouped").score(x, y, groups=g),
    "grouped interval": lambda X, w, g: fitted("grouped").interval(X, weights=w, groups=g),
    "grouped diagnostics": lambda y, g: af.diagnostics(fitted("grouped"), x, y, groups=g),
    "curve score": lambda X, y, w: fitted("curve").score(X.x, y, w),
    "score of a curve of arrays": lambda X, y, w: fitted("curve of arrays").score(X.x, y, w),
    "curve interval": lambda X, w: fitted("curve").interval(X.x, "prediction", weights=w),
    "Running": lambda X, y, w: af.metrics.Running().update(y, X.x, w),
    "estimator fit": lambda X, y, w: Ridge().fit(X, y, w),
    "estimator partial_fit": lambda X, y, w: Ridge().partial_fit(X, y, w),
    "estimator score": lambda X, y, w: fitted("estimator").score(X, y, w),
    "GradientRegressor": lambda X, y, w: GradientRegressor().fit(X, y, w),
    "plot.fit": lambda X, y: af.plot.fit(fitted("linear"), X, y),
    "plot.fit of a curve": lambda X, y: af.plot.fit(fitted("curve of arrays"), X.x, y),
    "plot.surface": lambda X, y: af.plot.surface(fitted("plane"), X.assign(z=x**2), y),
    "plot.predicted": lambda X, y: af.plot.predicted(fitted("linear"), X, y),
    "plot.residuals": lambda X, y: af.plot.residuals(fitted("linear"), X, y),
    "plot.diagnostics": lambda X, y, w: af.plot.diagnostics(fitted("linear"), X, y, w),
} | {
    name: lambda X, y, w, name=name: getattr(af.metrics, name)(y, X.x, weights=w)
    for name in ("mse", "rmse", "mae", "r2", "evaluate")
}


@pytest.mark.parametrize("name", CALLS)
def test_each_argument_of_each_public_function(name):
    arguments = {key: ALIGNED[key] for key in signature(CALLS[name]).parameters if key in ALIGNED}
    for key, value in arguments.items():
        for wrong in (value[::-1], value.set_axis(DAYS[:-1])):
            with pytest.raises(ValueError, match="row labels"):
                CALLS[name](**arguments | {key: wrong})


def test_metrics_of_targets_in_another_order():
    targets = pd.DataFrame({"a": x, "b": y})
    with pytest.raises(ValueError, match="column labels"):
        af.metrics.mse(targets, targets[["b", "a"]])
