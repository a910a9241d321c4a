"""Cross-validation and stepwise selection."""

import json
import pickle
import re
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.formula.api as smf
from libraries import host
from problems import ordinary
from r_results import names_of, read_table
from scipy.interpolate import BSpline
from sklearn import linear_model
from sklearn.model_selection import KFold, PredefinedSplit

import arrayfit as af

pytestmark = pytest.mark.filterwarnings("ignore::arrayfit.GridWarning")

ALPHAS = np.array([0.03, 30, 1e-3, 1, 0.2])
MAKERS = dict(ridge=af.Ridge, lasso=af.Lasso, elasticnet=af.ElasticNet)


def shuffled(folds):
    return KFold(folds, shuffle=True, random_state=0)


def by_refitting(X, y, name, splits, weights, standardize=False, **options):
    def error(alpha, train, test):
        penalty = MAKERS[name](alpha, standardize=standardize)
        fit = af.fit(X[train], y[train], weights=weights[train], penalty=penalty, **options)
        return fit.score(X[test], y[test], weights[test]).mse

    return np.array([np.mean([error(a, *split) for split in splits.split(X)], 0) for a in ALPHAS])


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_on_each_backend(eager, name):
    X, y = ordinary(n=53, p=6, dtype=eager.widest)
    found = af.fit_cv(eager.array(X), eager.array(y), name, alphas=ALPHAS, folds=3)
    want = by_refitting(X.astype(float), y, name, shuffled(3), np.ones(53))
    np.testing.assert_allclose(found.mse, want, rtol=1e-8 if eager.float64 else 1e-3)
    assert found.alpha == ALPHAS[want.argmin()]
    assert type(found.path) is type(found.fit.coef) is type(eager.array(X))
    np.testing.assert_allclose(host(found.path)[want.argmin()], host(found.fit.coef), rtol=1e-3)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("shape", [(50, 5), (24, 60)])
@pytest.mark.parametrize(
    "options", [{}, dict(standardize=True, intercept=False), dict(positive=True)]
)
def test_equal_to_refitting(name, shape, options):
    X, Y = ordinary(n=shape[0], p=shape[1], k=3)
    labels, weights = np.arange(len(X)) % 12, np.linspace(1, 3, len(X))
    want = by_refitting(X, Y, name, PredefinedSplit(labels), weights, **options)
    found = af.fit_cv(
        X, Y, name, alphas=ALPHAS, folds=labels, weights=weights, per_target=True, **options
    )
    np.testing.assert_allclose(found.mse, want, rtol=1e-7)
    np.testing.assert_array_equal(found.alpha, ALPHAS[want.argmin(axis=0)])
    own = np.take_along_axis(found.path, want.argmin(axis=0)[None, None], axis=0)[0]
    np.testing.assert_allclose(found.fit.coef, own, rtol=1e-6, atol=1e-12)


def test_the_default_grid_is_scikit_learns_on_scaled_columns():
    X, y = ordinary(n=80, p=12)
    X /= X.std(axis=0)
    want, found = (
        linear_model.LassoCV(cv=shuffled(5), tol=1e-13, max_iter=10**5).fit(X, y),
        af.fit_cv(X, y, "lasso"),
    )
    np.testing.assert_allclose([found.alphas, found.mse], [want.alphas_, want.mse_path_.mean(1)])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(found)).fit.coef, want.coef_)
    lines = af.plot.path(found).lines
    assert len(lines) == 12 + 1
    np.testing.assert_allclose(af.plot.cv_error(found).lines[0].get_ydata(), found.mse[::-1])


def test_streams_dask_sparse_and_bases():
    X, y = ordinary(n=60, p=2)
    want = by_refitting(X, y, "lasso", KFold(3), np.ones(60), True, basis=af.Polynomial(2))
    folds = [
        af.Accumulator(af.Polynomial(2)).update(X[i : i + 20], y[i : i + 20]) for i in (0, 20, 40)
    ]
    options = dict(alphas=ALPHAS, standardize=True)
    found = [
        af.fit_cv(folds, "lasso", **options),
        af.fit_cv(None, None, "lasso", folds=folds, **options),
    ]
    for source in (da.from_array(X, 25), scipy.sparse.csr_array(X)):
        found.append(
            af.fit_cv(source, y, "lasso", folds=3, shuffle=False, basis=af.Polynomial(2), **options)
        )
    np.testing.assert_allclose([each.mse for each in found], [want] * 4, rtol=1e-7)


def test_every_fold_has_the_spline_of_all_rows():
    x, y = np.linspace(0, 9, 60), ordinary(n=60)[1]
    columns = BSpline.design_matrix(x, [0] * 4 + [2, 5] + [9] * 4, 3).toarray()[:, 1:]
    want = by_refitting(columns, y, "ridge", shuffled(5), np.ones(60))
    np.testing.assert_allclose(
        af.fit_cv(x, y, "ridge", alphas=ALPHAS, basis=af.Spline([2, 5])).mse, want
    )


def test_the_grid_reaches_a_target_in_small_units():
    X, Y = ordinary(k=2)
    found = af.fit_cv(X, Y * [1, 1e-6], "lasso", per_target=True, standardize=True)
    assert found.fit.score(X, Y * [1, 1e-6]).r2 == pytest.approx(af.fit(X, Y).score(X, Y).r2, 1e-3)


def test_slices_of_targets_and_one_warning(monkeypatch):
    X, Y = ordinary(n=40, p=2, k=15)
    want = by_refitting(X, Y, "ridge", shuffled(5), np.ones(40))
    monkeypatch.setattr("arrayfit.linalg.summary._SLICE_ENTRIES", 1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = af.fit_cv(X, Y, "ridge", alphas=ALPHAS, per_target=True)
    np.testing.assert_allclose(found.mse, want)
    assert [w.category for w in caught] == [af.GridWarning]
    np.testing.assert_allclose(found.fit.coef, af.fit(X, Y, penalty=af.Ridge(found.alpha)).coef)


@pytest.mark.parametrize("name", names_of("step"))
def test_step(reference, name):
    expected = json.loads((reference / "expected" / name).read_text())
    table = read_table(reference, expected).drop(columns="model", errors="ignore")
    target, direction = re.search(r'lm\((\w+) .*direction = "(\w+)"', expected["call"]).groups()
    found = af.stepwise(table, target, direction=direction)
    assert found.selected == [name for name in table if name in expected["selected"]]
    signs = dict(start="", add="+ ", drop="- ")
    assert [signs[s.action] + (s.term or "") for s in found.steps] == expected["path"]["step"]
    for key in ("rss", "criterion"):
        np.testing.assert_allclose([getattr(s, key) for s in found.steps], expected["path"][key])
    s = found.summary()
    order = [0, *(s.names.index(name) for name in expected["selected"])]
    np.testing.assert_allclose(
        [s.estimate[order], s.stderr[order], s.p[order]], [expected[k] for k in ("coef", "se", "p")]
    )
    assert s.aic == pytest.approx(expected["aic"])
    assert "optimistic" in str(found.fit.summary())


@pytest.mark.parametrize("start", ["empty", "full"])
def test_a_categorical_column_moves_as_one_term(start):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(list("abcd"), 200) for name in ("kind", "noise")})
    table = table.assign(x=rng.normal(size=200), z=rng.normal(size=200), twin=table.kind == "a")
    table["y"] = table.x + table.kind.map(dict(a=0, b=1, c=3, d=0)) + rng.normal(size=200)
    found = af.stepwise(table, "y", criterion="bic", start=start)
    want = smf.ols("y ~ kind + x", table).fit()
    assert sorted(found.selected) == ["kind", "x"]
    assert found.steps[-1].rss == pytest.approx(want.ssr)
    np.testing.assert_allclose(found.fit.predict(table[["x", "kind"]]), want.fittedvalues)
    assert "kind" in str(found.steps) or start == "full"


def test_stepwise_on_each_backend(eager):
    X, _ = ordinary(p=6, dtype=eager.widest)
    y = X[:, 4] + 50 * X[:, 1] + np.random.default_rng(1).normal(size=200).astype(X.dtype)
    found = af.stepwise(eager.array(X), eager.array(y), criterion="bic")
    assert (found.selected, found.fit.names) == ([1, 4], ("x1", "x4"))
    want = af.fit(X[:, [1, 4]], y).predict(X[:, [1, 4]])
    for given in (X, X[:, [1, 4]]):
        np.testing.assert_allclose(eager.predict(found.fit, given), want, atol=1e-3)


def test_nothing_an_exact_fit_and_a_stream():
    X, noise = ordinary()[0], np.random.default_rng(5).normal(size=200)
    for given in (X, pd.DataFrame(X)):
        found = af.stepwise(given, noise, criterion="bic")
        assert (found.selected, found.fit.coef.shape, found.fit.status) == ([], (0,), "ok")
        np.testing.assert_allclose(found.fit.predict(given), noise.mean())
        assert found.summary().stderr == pytest.approx([noise.std(ddof=1) / 200**0.5])
        assert "Intercept" in str(found) + found.fit.equation()
        assert found.fit.interval(given)[0][0] == pytest.approx(found.summary().conf_int()[0, 0])
    assert af.stepwise(pd.DataFrame(X), X[:, 3] + X[:, 1]).selected == [1, 3]
    assert af.stepwise(X, 0.1 * X[:, 2] + 3).selected == [2]
    assert af.stepwise(af.Accumulator().update(X, X[:, 3] + noise), criterion="bic").selected == [3]


X, y = ordinary(n=20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: af.fit_cv(X, y, "lars"), "penalty must be"),
        (lambda: af.fit_cv(X, y, "ridge", folds=21), "more than the 20 rows"),
        (lambda: af.fit_cv(X, y, "ridge", folds=1), "2 or more"),
        (lambda: af.fit_cv(X, y, "ridge", folds=[0] * 20), "two or more folds"),
        (lambda: af.fit_cv(X, y, "ridge", alphas=[1, -1]), "zero or more"),
        (lambda: af.fit_cv(X, y, "elasticnet", l1_ratio=2), "l1_ratio must"),
        (lambda: af.fit_cv(X, y, "ridge", loss=af.Huber()), "loss="),
        (lambda: af.fit_cv(X[None], y[None], "ridge"), "batch axes"),
        (lambda: af.fit_cv(X, np.r_[y[1:], np.nan], "ridge"), "NaN at row 19"),
        (lambda: af.stepwise(X, y, direction="up"), "direction must"),
        (lambda: af.stepwise(X, y, direction="forward", start="full"), "cannot be combined"),
        (lambda: af.stepwise(X, y, penalty=af.Ridge(1)), "penalty="),
        (lambda: af.stepwise(X, X), "one target"),
        (lambda: af.stepwise(X[:4], y[:4], direction="backward"), "more rows"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
