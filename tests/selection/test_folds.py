"""How cross-validation draws its folds, and which alphas it may choose."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from libraries import host
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.preprocessing import PolynomialFeatures

import arrayfit as af
from arrayfit.estimators import lasso

pytestmark = pytest.mark.filterwarnings("ignore::arrayfit.GridWarning")

ALPHAS = [0.02, 5, 0.3]


def problem(n, p, k=None):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, p)) + 2
    return X, (X[:, :2].sum(axis=1) + rng.normal(size=(k, n) if k else n)).T


def refitted(X, y, splitter, weights=None, model=Ridge, **options):
    """(alphas, folds, ...): each fold's mean squared error, by scikit-learn."""

    def error(alpha, train, test):
        fit = model(alpha, **options).fit(
            X[train], y[train], None if weights is None else weights[train]
        )
        return np.mean((y[test] - fit.predict(X[test])) ** 2, axis=0)

    return np.array([[error(alpha, *split) for split in splitter.split(X)] for alpha in ALPHAS])


@pytest.mark.parametrize(("rows", "folds", "seed"), [(11, 3, 0), (256, 256, 4), (70_001, 7, 9)])
def test_the_folds_are_scikit_learns(rows, folds, seed):
    for shuffle in (True, False):
        labels = af.fold_labels(rows, folds, shuffle=shuffle, seed=seed)
        splitter = KFold(folds, shuffle=shuffle, random_state=seed if shuffle else None)
        for fold, (_, test) in enumerate(splitter.split(labels)):
            np.testing.assert_array_equal(np.flatnonzero(labels == fold), test)
        assert labels.itemsize <= 2


def test_rows_sorted_by_level_do_not_get_a_strong_penalty():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"site": np.repeat(list("pqrs"), 60), "x": rng.normal(size=240)})
    table["y"] = np.repeat([30, -5, 12, 0], 60) + table.x + rng.normal(size=240)
    found = af.fit_cv(table, "y", "ridge", folds=4)
    assert found.fit.score(table).r2 > af.fit(table, "y").score(table).r2 - 1e-4


@pytest.mark.parametrize(
    "store",
    [np.asarray, np.asfortranarray, scipy.sparse.csr_array, lambda X: da.from_array(X, 700)],
)
def test_shuffled_rows_are_read_a_window_at_a_time(store, monkeypatch):
    monkeypatch.setattr("arrayfit.selection.folds._WINDOW_ENTRIES", 1)
    monkeypatch.setattr("arrayfit.backends.numpy.blocks.NumpyBlocks.block_entries", 2**11)
    X, y = problem(3001, 3)
    want = refitted(X, y, KFold(4, shuffle=True, random_state=8)).mean(axis=1)
    found = af.fit_cv(store(X), y, "ridge", alphas=ALPHAS, folds=4, seed=8)
    np.testing.assert_allclose(found.mse, want, rtol=1e-11)


def test_a_mapped_file_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr("arrayfit.selection.folds._WINDOW_ENTRIES", 1)
    X, y = problem(400_000, 20)
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        af.fit_cv(mapped, y, "ridge")
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(25, 4), (12, 30)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("store", [np.asarray, lambda X: da.from_array(X, (9, -1))])
def test_leaving_one_out_with_weights(shape, intercept, store):
    """NumPy's rows take the closed form, and Dask's a fit for each row."""
    X, Y = problem(*shape, k=2)
    weights = np.linspace(0.5, 4, len(X))
    each = refitted(X, Y, LeaveOneOut(), weights, fit_intercept=intercept)
    each *= weights[:, None] / weights.mean()
    options = dict(alphas=ALPHAS, folds="loo", weights=weights, intercept=intercept)
    for per_target, want in ((True, each), (False, each.mean(axis=2))):
        found = af.fit_cv(store(X), Y, "ridge", per_target=per_target, **options)
        np.testing.assert_allclose(found.mse, want.mean(axis=1), rtol=1e-8)
        np.testing.assert_allclose(found.mse_stderr, want.std(axis=1, ddof=1) / len(X) ** 0.5)


def test_leaving_one_out_on_each_backend(eager):
    X, y = problem(20, 2)
    want = refitted(PolynomialFeatures(2).fit_transform(X[1:]), y[1:], LeaveOneOut()).mean(axis=1)
    X[0, 1] = np.nan
    arrays = (eager.array(a.astype(eager.widest)) for a in (X, y))
    options = dict(alphas=ALPHAS, folds="loo", basis=af.Polynomial(2), missing="drop")
    found = af.fit_cv(*arrays, "ridge", **options)
    np.testing.assert_allclose(found.mse, want, rtol=1e-8 if eager.float64 else 1e-3)
    assert host(found.fit.n_obs) == 19


def test_leaving_one_out_without_a_closed_form():
    X, y = problem(15, 3)
    want = refitted(X, y, LeaveOneOut(), model=Lasso, tol=1e-13).mean(axis=1)
    np.testing.assert_allclose(af.fit_cv(X, y, "lasso", alphas=ALPHAS, folds="loo").mse, want)
    # Unpenalised, a column that only one row has gives that row a leverage of 1.
    X = np.c_[X, np.arange(15) == 0]
    kept = [np.c_[np.ones(15), X[:, : 3 + (i > 0)]] for i in range(15)]
    errors = [
        y[i] - A[i] @ np.linalg.lstsq(np.delete(A, i, 0), np.delete(y, i))[0]
        for i, A in enumerate(kept)
    ]
    found = af.fit_cv(X, y, "ridge", alphas=[0], folds="loo")
    assert found.mse[0] == pytest.approx(np.mean(np.square(errors)))


def test_only_a_closed_form_takes_very_many_folds():
    X, y = problem(30_000, 2)
    assert af.fit_cv(X, y, "ridge", folds="loo").mse.min() == pytest.approx(1, abs=0.03)
    with pytest.raises(ValueError, match="limit of 20,000"):
        af.fit_cv(X, y, "lasso", folds="loo")


def test_a_basis_far_wider_than_the_rows():
    X, y = problem(20, 12)
    X = (X - 2) / 3
    columns = PolynomialFeatures(5, include_bias=False).fit_transform(X)
    tracemalloc.start()
    try:
        found = af.fit_cv(X, y, "ridge", alphas=ALPHAS, basis=af.Polynomial(5))
        assert tracemalloc.get_traced_memory()[1] < 50 * columns.nbytes
    finally:
        tracemalloc.stop()
    want = refitted(columns, y, KFold(5, shuffle=True, random_state=0)).mean(axis=1)
    np.testing.assert_allclose(found.mse, want)
    np.testing.assert_allclose(
        found.fit.predict(X), Ridge(found.alpha).fit(columns, y).predict(columns)
    )


def test_a_tuned_polynomial_is_saved_with_its_names(tmp_path):
    X, y = problem(40, 2)
    fit = af.fit_cv(
        X, pd.Series(y, name="z"), "lasso", names=["a", "b"], basis=af.Polynomial(2)
    ).fit
    af.save(fit, tmp_path / "model")
    again = af.load(tmp_path / "model")
    assert again.names == ("a", "b", "a^2", "a*b", "b^2")
    assert again.equation().startswith("z = ")
    np.testing.assert_array_equal(again.predict(X), fit.predict(X))


@pytest.mark.parametrize(("entries", "steps"), [(1, 3), (2**13, 1)], ids=["in turn", "at once"])
def test_an_alpha_that_fails_on_one_fold_cannot_win(monkeypatch, entries, steps):
    monkeypatch.setattr("arrayfit.selection.paths._STEP_ENTRIES", entries)
    X, y = problem(60, 3)
    minimise, calls = lasso.minimise, []

    def failing_at_the_smallest(backend, *arguments):
        x, n_iter, converged = minimise(backend, *arguments)
        calls.append(None)
        if len(calls) == steps:
            converged[-1, 0] = False  # the last stretch of the path, and the first fold
        return x, n_iter, converged

    assert af.fit_cv(X, y, "lasso", alphas=ALPHAS).alpha == 0.02
    monkeypatch.setattr(lasso, "minimise", failing_at_the_smallest)
    with pytest.warns(af.ConvergenceWarning, match="1 of 3 alphas"):
        found = af.fit_cv(X, y, "lasso", alphas=ALPHAS)
    assert (found.alpha, np.isnan(found.mse).tolist()) == (0.3, [True, False, False])


X, y = problem(20, 2)
table = pd.DataFrame({"a": X[:, 0], "y": y}, index=np.arange(20) + 100)
labels = pd.Series(np.arange(20) % 4, table.index)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: af.fit_cv(X, y * 1e170, "ridge"), "Rescale y"),
        (lambda: af.fit_cv(X, y * 1e-170, "ridge"), "Rescale y"),
        (lambda: af.fit_cv(X, y * 1e170, "lasso"), "Rescale y"),
        (lambda: af.fit_cv(X, y, "ridge", folds=10**15), "more than the 20 rows"),
        (lambda: af.fit_cv(X, y, "ridge", seed=None), "seed must"),
        (lambda: af.fit_cv(X, y, "ridge", shuffle="no"), "shuffle must"),
        (lambda: af.fit_cv(table.assign(loo=1), "y", "ridge", folds="loo"), "ambiguous"),
        (lambda: af.fit_cv([af.Accumulator()] * 2, "ridge", folds="loo"), "is a fold"),
        (lambda: af.fit_cv(table, "y", "ridge", folds=labels[::-1]), "folds have .* labels"),
        (lambda: af.fit_cv(table, "y", "ridge", weights=labels[::-1]), "weights have .* labels"),
        (lambda: af.stepwise(table[["a"]][1:], table.y[:-1]), "row labels"),
        (lambda: af.compare(table[["a"]], table.y, clusters=labels[::-1]), "row labels"),
        (lambda: af.fit_cv(table, "y", "ridge", folds=labels.where(labels > 0)), "no label"),
        (lambda: af.fit_cv(X, y, "ridge", folds=["a", "b", "c", None] * 5), "no label"),
        (lambda: af.fit_cv(X, y, "ridge", folds=["a", "b", "c", np.nan] * 5), "no label"),
        (
            lambda: af.fit_cv(X, y, "ridge", folds=np.ma.masked_equal(labels.values, 1)),
            "label|mask",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
