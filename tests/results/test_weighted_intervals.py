"""A prediction interval after a weighted fit needs the new rows' weights."""

import dask.array as da
import jax
import numpy as np
import pandas as pd
import pytest
from libraries import host
from problems import ordinary
from scipy import stats

import arrayfit as af

X, Y = ordinary(n=60, p=2)
GROUPS = np.arange(60) // 25
WEIGHTS = {
    "small": np.full(60, 3e-5),
    "with a mean of 1": np.tile([0.5, 1.5], 30),
    "with a product of 1": np.tile([0.5, 2], 30),
    "one of them": np.r_[1.001, np.ones(59)],
}


def reloaded(fit, folder):
    af.save(fit, folder / "model")
    return af.load(folder / "model")


FITS = {
    "plain": lambda weights, _: af.fit(X, Y, weights=weights),
    "robust": lambda weights, _: af.fit(X, Y, weights=weights, loss=af.Huber()),
    "HC3": lambda weights, _: af.fit(X, Y, weights=weights, cov="HC3"),
    "grouped": lambda weights, _: af.fit_groups(X, Y, GROUPS, weights=weights),
    "streamed": lambda weights, _: af.Accumulator().update(X, Y, weights).update(X, Y).fit(),
    "selected": lambda weights, _: af.stepwise(X, Y, weights=weights).fit,
    "loaded": lambda weights, folder: reloaded(af.fit(X, Y, weights=weights), folder),
}


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("weights", WEIGHTS)
def test_it_asks_for_the_weights(kind, weights, tmp_path):
    fit = FITS[kind](WEIGHTS[weights], tmp_path)
    with pytest.raises(ValueError, match="needs the new rows' weights"):
        fit.interval(X[:3], "prediction")
    assert np.all(fit.interval(X[:3], "prediction", weights=2)[1] > fit.interval(X[:3])[1])


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("weights", [None, np.arange(60) % 7 > 0])
def test_rows_that_are_only_left_out_are_not_weighted(kind, weights, tmp_path):
    fit = FITS[kind](weights, tmp_path)
    want = fit.interval(X[:3], "prediction", weights=1)
    np.testing.assert_array_equal(fit.interval(X[:3], "prediction"), want)


def test_in_each_library_and_as_nan_under_a_trace(lib):
    rows, y = X.astype("f4"), np.r_[np.nan, Y[1:]].astype("f4")
    plain = lib.fit(rows, y, missing="drop")
    assert np.isfinite(host(lib.call(af.Fit.interval, plain, rows, kind="prediction")[0])).all()
    fit = lib.fit(rows, y, missing="drop", weights=np.full(60, 50, "f4"))
    if lib.traced:
        assert np.isnan(lib.call(af.Fit.interval, fit, rows, kind="prediction")[0]).all()
    else:
        with pytest.raises(ValueError, match="weights"):
            lib.call(af.Fit.interval, fit, rows, kind="prediction")


def test_a_finished_fit_asks_even_inside_a_trace():
    fit = af.fit(jax.numpy.asarray(X), Y, weights=WEIGHTS["small"])
    with pytest.raises(ValueError, match="weights"):
        jax.jit(lambda rows: fit.interval(rows, "prediction"))(X)


@pytest.mark.parametrize(
    "new", [40.0, np.geomspace(1, 90, 60), da.from_array(np.geomspace(1, 90, 60), 11)]
)
def test_the_rows_of_a_dask_array_take_weights(new):
    weights, A = np.linspace(10, 70, 60), np.c_[np.ones(60), X]
    inverse = np.linalg.inv(A.T * weights @ A)
    fitted = A @ inverse @ (A.T @ (weights * Y))
    variance = weights @ (Y - fitted) ** 2 / 57 * (np.sum(A @ inverse * A, 1) + 1 / np.asarray(new))
    fit = af.fit(X, Y, weights=weights)
    upper = fit.interval(da.from_array(X, 25), "prediction", weights=new)[1]
    np.testing.assert_allclose(upper.compute(), fitted + stats.t.ppf(0.975, 57) * variance**0.5)
    with pytest.raises(ValueError, match="weights has shape"):
        fit.interval(da.from_array(X, 25), "prediction", weights=weights[:9])


TABLE = pd.DataFrame(X, 100 + np.arange(60), ["a", "b"])
TARGET, ONES, LABELS = (pd.Series(each, TABLE.index) for each in (Y, np.ones(60), GROUPS))
FIT, GROUPED = af.fit(TABLE, TARGET), af.fit_groups(TABLE, TARGET, LABELS)


@pytest.mark.parametrize("change", [lambda s: s[::-1], lambda s: s.set_axis(s.index + 5)])
@pytest.mark.parametrize(
    "call",
    [
        lambda change: FIT.interval(TABLE, "prediction", weights=change(ONES)),
        lambda change: GROUPED.interval(TABLE, groups=change(LABELS)),
        lambda change: FIT.score(TABLE, TARGET, change(ONES)),
        lambda change: af.diagnostics(FIT, TABLE, change(TARGET)),
        lambda change: af.diagnostics(GROUPED, TABLE, TARGET, groups=change(LABELS)),
        lambda change: af.Accumulator().update(TABLE, change(TARGET)),
        lambda change: af.Accumulator().update(X, TARGET, change(ONES)),
        lambda change: af.lstsq(TABLE, change(TARGET)),
        lambda change: af.fit(TABLE, TARGET, clusters=change(LABELS)),
        lambda change: af.fit(da.from_array(X), TARGET, weights=change(ONES)),
    ],
)
def test_weights_and_others_with_other_row_labels_are_refused(call, change):
    with pytest.raises(ValueError, match="row labels"):
        call(change)


def test_a_curve_of_several_predictors_takes_a_weight_for_each_point():
    weights, new = WEIGHTS["with a mean of 1"], np.array([0.5, 2, 7])
    fit = af.fit_curve(lambda x, a, b, c: a * x[0] + b * x[1] + c, tuple(X.T), Y, weights=weights)
    want = af.fit(X, Y, weights=weights).interval(X[:3], "prediction", weights=new)
    np.testing.assert_allclose(fit.interval(tuple(X[:3].T), "prediction", weights=new), want, 1e-6)


def test_a_batch_of_curves_takes_weights_for_each_member():
    x, weights, new = X[:, 0], WEIGHTS["with a mean of 1"], np.array([[0.5, 2, 7], [1, 3, 9]])
    fit = af.fit_curve(lambda x, a, b: a * x + b, x, np.stack([Y, 2 * Y]), weights=weights)
    want = af.fit(x, 2 * Y, weights=weights).interval(x[:3], "prediction", weights=new[1])
    got = np.array(fit.interval(x[:3], "prediction", weights=new))
    np.testing.assert_allclose(got[:, 1], want, 1e-6)
