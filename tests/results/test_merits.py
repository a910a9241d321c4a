"""Printed figures say what they are."""

import numpy as np
import pytest
from problems import ordinary

import arrayfit as af

pytestmark = pytest.mark.filterwarnings("ignore::arrayfit.GridWarning")

X, y = ordinary(n=40)
UNEVEN = np.tile([0.5, 2.0], 20)


@pytest.mark.parametrize(
    "report",
    [
        lambda **options: af.fit(X, y, **options).summary(),
        lambda **options: af.fit(X, y, loss=af.Huber(), **options).summary()._repr_html_(),
        lambda **options: af.anova(af.fit(X[:, :1], y, **options), af.fit(X, y, **options)),
        lambda **options: af.fit_cv(X, y, "lasso", **options),
        lambda **options: af.stepwise(X, y, **options).steps,
        lambda **options: af.compare(X, y, solvers=["auto"], backends=["numpy"], **options),
    ],
)
def test_weighted_figures_say_so(report):
    assert "weighted" in str(report(weights=UNEVEN)).lower()
    assert "weighted" not in str(report()).lower()


x = np.linspace(1, 5, 30)
falling = 20 - x + np.random.default_rng(0).normal(0, 0.3, 30)


def test_r_is_a_correlation():
    weights = np.linspace(1, 9, 30)
    (xx, xy), (_, yy) = np.cov(x, falling, aweights=weights)
    assert af.fit(x, falling, weights=weights).summary().r == pytest.approx(xy / (xx * yy) ** 0.5)
    for fit in (
        af.fit(x, falling, basis=af.Polynomial(1)),
        af.fit_formula("y ~ x", {"x": x, "y": falling}),
    ):
        assert fit.summary().r == pytest.approx(np.corrcoef(x, falling)[0, 1])
    fit = af.fit(X, y)
    assert fit.summary().r == pytest.approx(np.corrcoef(fit.predict(X), y)[0, 1])
    assert "multiple correlation" in str(fit.summary())


@pytest.mark.parametrize(
    "fit",
    [
        lambda: af.fit(x, falling, intercept=False),
        lambda: af.fit(x, falling, basis=af.Polynomial(2)),
        lambda: af.fit(x, falling, basis=[np.reciprocal]),
        lambda: af.fit_formula("y ~ x + I(x^2)", {"x": x, "y": falling}),
        lambda: af.fit(x, falling, penalty=af.Ridge(50)),
        lambda: af.fit_curve(lambda x, a, b: a * x**b, x, falling, start=[20, -0.1]),
    ],
)
def test_r_is_nan_where_the_root_of_r2_is_no_correlation(fit):
    summary = fit().summary()
    assert np.isnan(summary.r)
    assert "correlation" not in str(summary)
