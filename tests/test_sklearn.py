import inspect

import numpy as np
import pytest
from libraries import host
from problems import ordinary
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import arrayfit.sklearn as ours

SHARED = ["LinearRegression", "Ridge", "Lasso", "ElasticNet"]


def pair(name, **options):
    options |= {} if name == "LinearRegression" else {"alpha": 0.1, "tol": 1e-13, "max_iter": 10**5}
    return getattr(ours, name)(**options), getattr(linear_model, name)(**options)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * ("Gradient" in name)) for name in ours.__all__],
)
@pytest.mark.filterwarnings(
    "ignore::arrayfit.RankWarning", "ignore::sklearn.exceptions.SkipTestWarning"
)
def test_check_estimator(name):
    statuses = [result["status"] for result in check_estimator(getattr(ours, name)())]
    assert statuses.count("passed") > 45


@pytest.mark.parametrize("name", SHARED)
@pytest.mark.parametrize("k", [None, 1, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_same_parameters_attributes_and_shapes(name, k, intercept):
    X, y = ordinary(k=k)
    got, want = (m.fit(X, y, np.arange(200.0)) for m in pair(name, fit_intercept=intercept))
    assert list(inspect.signature(type(got)).parameters) == list(
        inspect.signature(type(want)).parameters
    )
    for attribute in (a for a in vars(want) if a.endswith("_")):
        assert np.shape(getattr(got, attribute)) == np.shape(getattr(want, attribute)), attribute
        if attribute in ("coef_", "intercept_", "rank_", "singular_"):
            np.testing.assert_allclose(getattr(got, attribute), getattr(want, attribute), rtol=1e-7)
    np.testing.assert_allclose(got.predict(X), want.predict(X), rtol=1e-6, strict=True)
    got.coef_[..., 0] = want.coef_[..., 0] = 7
    np.testing.assert_allclose(got.predict(X), want.predict(X), rtol=1e-6)


def test_in_a_pipeline_and_a_search():
    X, y = ordinary()
    got, want = (
        GridSearchCV(make_pipeline(StandardScaler(), model), {"lasso__alpha": [0.01, 0.3]}).fit(
            X, y
        )
        for model in pair("Lasso")
    )
    np.testing.assert_allclose(*(search.cv_results_["mean_test_score"] for search in (got, want)))


@pytest.mark.parametrize("name", SHARED)
def test_arrays_stay_in_their_library(eager, name):
    X, y = ordinary(dtype=eager.widest)
    got, want = pair(name)
    got.fit(eager.array(X), eager.array(y))
    assert type(got.coef_) is type(got.predict(eager.array(X))) is type(eager.array(X))
    np.testing.assert_allclose(host(got.coef_), want.fit(X.astype(float), y).coef_, rtol=1e-4)
    assert got.score(eager.array(X), eager.array(y)) == pytest.approx(want.score(X, y), rel=1e-5)
    got.coef_, got.intercept_ = 0 * got.coef_, 7.0
    np.testing.assert_array_equal(host(got.predict(eager.array(X))), 7)


@pytest.mark.parametrize("name", SHARED[:2])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("intercept", [True, False])
def test_partial_fit_is_exact(name, first, intercept):
    X, Y = ordinary(k=2)
    weights = np.linspace(1, 5, 200)
    got, want = pair(name, fit_intercept=intercept)
    getattr(got, first)(X[:20], Y[:20], weights[:20])
    for rows in (slice(20, 21), slice(21, 200)):
        got.partial_fit(X[rows], Y[rows], weights[rows])
    np.testing.assert_allclose(got.predict(X), want.fit(X, Y, weights).predict(X), rtol=1e-9)
