"""Batch axes and groups."""

import tracemalloc

import jax
import numpy as np
import pytest
from libraries import host
from oracle import exact_fit
from problems import ordinary

import arrayfit as af


def assert_close(got, want, lib, iterative=False):
    tolerance = (1e-6 if iterative else 1e-10) if lib.float64 else 2e-4
    np.testing.assert_allclose(host(got), want, atol=tolerance * np.abs(want).max())


@pytest.mark.parametrize("solver", ["auto", "gradient"])
def test_members_are_independent_fits(lib, solver, small_blocks):
    X, Y = ordinary(n=20, p=3, k=2, batch=(5, 2), dtype=lib.widest)
    X[3, 1, :, 2] = 7
    weights = np.random.default_rng(0).uniform(1, 2, X.shape[:-1]).astype(X.dtype)
    fit = lib.fit_deficient(X, Y, weights=weights, solver=solver)
    assert (fit.coef.shape, fit.intercept.shape) == ((5, 2, 3, 2), (5, 2, 2))
    assert (
        np.argwhere(fit.status != "ok").tolist()
        == np.argwhere(host(fit.rank) == 3).tolist()
        == [[3, 1]]
    )
    fitted = lib.predict(fit, X)
    for index in np.ndindex(5, 2):
        columns = X[index][:, :2] if index == (3, 1) else X[index]
        want = exact_fit(columns, Y[index][:, 1], weights[index]).fitted
        assert_close(fitted[index][:, 1], want, lib, solver == "gradient")
    assert fit.score(lib.array(X), lib.array(Y)).r2.shape == (5, 2, 2)
    assert lib.predict(fit, X[0, 0, :7]).shape == (5, 2, 7, 2)


@pytest.mark.parametrize("p", [2, 12])
def test_a_failed_member_warns_and_harms_no_other(eager, p):
    X, y = ordinary(n=30, p=p, batch=(4,), dtype=eager.widest)
    weights = np.ones_like(y)
    weights[1], X[2, :, 0] = 0, X[2, :, 1]
    with pytest.warns(af.ConvergenceWarning) as caught:
        fit = eager.fit(X, y, weights=weights, solver="normal")
    assert [str(w.message)[:14] for w in caught] == ["batch member 1", "batch member 2"]
    assert list(fit.status) == ["ok", "invalid_input", "refused", "ok"]
    for i in (0, 3):
        assert_close(fit.coef[i, :], exact_fit(X[i], y[i]).coef, eager)
    mse = host(fit.score(eager.array(X), eager.array(y)).mse)
    assert np.isnan(mse).tolist() == [False, True, True, False]


def test_a_nan_in_a_batch_is_named():
    X, y = ordinary(n=9, batch=(2, 3))
    fit = af.fit(X, y)
    X[1, 2, 4, 0] = np.nan
    for call in (af.fit, fit.score):
        with pytest.raises(
            ValueError, match=r"X has NaN at row 4, column 0 of batch member \(1, 2\)"
        ):
            call(X, y)


def grouped(sizes, dtype="float64", k=None):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, y = ordinary(n=len(labels), p=2, k=k, dtype=dtype)
    return X, (y.T * (1 + labels)).T.astype(dtype), labels


@pytest.mark.parametrize("solver", ["auto", "gradient"])
def test_groups_of_unequal_size_in_any_order(eager, solver):
    sizes = [9, 40, 10, 9]
    X, y, labels = grouped(sizes, eager.widest)
    weights = np.linspace(1, 2, len(y), dtype=y.dtype)
    names = np.array(["north", "east", "west", "south"])[labels]
    X_, y_, weights_ = map(eager.array, (X, y, weights))
    fit = af.fit_groups(X_, y_, names, weights=weights_, solver=solver)
    assert fit.groups.tolist() == ["east", "north", "south", "west"]
    assert host(fit.n_obs).tolist() == [40, 9, 9, 10]
    fitted, mse = fit.predict(X_, names), fit.score(X_, y_, groups=names).mse
    for position, name in enumerate(fit.groups):
        own = names == name
        exact = exact_fit(X[own], y[own], weights[own])
        assert_close(host(fit.coef)[position], exact.coef, eager, solver == "gradient")
        assert_close(host(fitted)[own], exact.fitted, eager, solver == "gradient")
        assert host(mse)[position] == pytest.approx(np.mean((exact.fitted - y[own]) ** 2), rel=1e-3)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda codes: codes,
        lambda codes: (codes * 120 - 120).astype("i1"),
        lambda codes: codes.astype("u8") * 2 + 2**63,
        lambda codes: codes * 10**12,
        lambda codes: codes / 2,
        lambda codes: codes.astype("M8[D]"),
        lambda codes: codes.astype("M8[ns]"),
        lambda codes: codes.astype(str).astype(object),
    ],
)
def test_kinds_of_label(relabel):
    X, Y, labels = grouped([100, 100, 100], k=2)
    fit = af.fit_groups(X, Y, relabel(labels), penalty=af.Ridge([1, 50]))
    np.testing.assert_array_equal(fit.groups, relabel(np.arange(3)), strict=True)
    own = labels == 2
    exact = exact_fit(X[own], Y[own, 1], ridge=50)
    np.testing.assert_allclose(fit.predict(X[own], relabel(labels)[own])[:, 1], exact.fitted)
    assert np.isnan(fit.score(X[own], Y[own], groups=relabel(labels)[own]).r2[:, 0]).tolist() == [
        1,
        1,
        0,
    ]


def test_one_degenerate_group(eager, cases):
    case = cases.one_degenerate_group()
    x, y = (case[name].astype(eager.widest) for name in "xy")
    with pytest.warns(af.RankWarning, match="group 1: .*column 0 is constant"):
        fit = eager.call(af.fit_groups, x, y, case["group"].astype("i4"))
    assert (host(fit.rank).tolist(), fit.status[1]) == ([2, 1, 2], "rank_deficient")
    for j, want in case["want"].items():
        assert_close(np.r_[host(fit.intercept)[j], host(fit.coef)[j]], want, eager)


def test_one_huge_group_among_tiny_ones():
    X, y, labels = grouped([1_000_000] + [1, 2, 5] * 5000)
    tracemalloc.start()
    with pytest.warns(af.RankWarning, match=r"group 1 \(and 9999 more\)"):
        fit = af.fit_groups(X, y, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.nbytes
    assert fit.rank[:4].tolist() == [3, 1, 2, 3]
    exact = exact_fit(X[labels == 3], y[labels == 3])
    assert fit.condition[1:4] == pytest.approx([np.inf, np.inf, exact.condition])
    assert exact.error(fit.coef[3]) <= 1


def test_groups_are_differentiable_under_jit():
    X, y, labels = grouped([7, 30, 8], "float32")
    got = jax.jit(jax.grad(lambda X, y: af.fit_groups(X, y, labels).intercept[2], 1))(X, y)
    want = np.zeros(len(y))
    want[labels == 2] = np.linalg.pinv(np.c_[np.ones(8), X[labels == 2]])[0]
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_bad_groups():
    X, y, labels = grouped([6, 6])
    for groups, error, message in [
        (labels[1:], ValueError, "a label for each of 12 rows"),
        (np.where(np.arange(12) == 3, np.nan, labels), ValueError, "no label at row 3"),
        ([None, *labels[1:]], ValueError, "no label at row 0"),
        (np.array(["a", *labels[1:]], dtype=object), TypeError, "cannot be sorted"),
    ]:
        with pytest.raises(error, match=message):
            af.fit_groups(X, y, groups)
    with pytest.raises(ValueError, match="holds 2, which the fit has not seen"):
        af.fit_groups(X, y, labels).predict(X, labels + 1)
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(af.fit_groups)(X, y, labels)
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match="X has NaN at row 7, column 1"):
        af.fit_groups(X, y, labels)
