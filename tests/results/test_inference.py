"""Summaries, robust errors, intervals and diagnostics, against statsmodels and mpmath."""

import pickle

import dask.array as da
import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from libraries import host
from problems import conditioned, ordinary
from statsmodels.stats.outliers_influence import variance_inflation_factor

import arrayfit as af


def weighted(dtype="float64", **shape):
    X, y = ordinary(dtype=dtype, n=120, **shape)
    return X, y, np.random.default_rng(1).uniform(0.5, 3, X.shape[:-1]).astype(dtype)


def theirs(X, y, weights=1.0, **options):
    design = sm.add_constant(X.astype(float))
    return sm.WLS(y.astype(float), design, np.asarray(weights, float)).fit(use_t=True, **options)


def assert_same(s, want, rtol=1e-9, at=()):
    pairs = dict(estimate="params", stderr="bse", t="tvalues", r2="rsquared", f="fvalue")
    for ours, name in (pairs | dict(adjusted_r2="rsquared_adj", log_likelihood="llf")).items():
        got = getattr(s, ours)
        got = got[at] if np.ndim(getattr(want, name)) == 0 or len(at) < 2 else got[at[0], :, at[1]]
        np.testing.assert_allclose(got, getattr(want, name), rtol=rtol, err_msg=ours)


def fit_with_rows(X, y, weights):
    fit = af.fit(X, y, weights=weights)
    return fit, fit.interval(X, "prediction", 0.9, weights), af.diagnostics(fit, X, y, weights)


def test_everything_on_each_backend(lib):
    X, y, weights = weighted(lib.widest)
    fit, interval, found = lib.call(fit_with_rows, X, y, weights)
    want, rtol = theirs(X, y, weights), 1e-9 if lib.float64 else 2e-4
    s = fit.summary()
    assert_same(s, want, rtol)
    assert s.stderr.dtype == np.float64
    np.testing.assert_allclose(s.conf_int(0.8), want.conf_int(0.2), rtol=rtol)
    np.testing.assert_allclose([s.aic - 2, s.bic - np.log(120)], [want.aic, want.bic], rtol=rtol)
    limits = want.get_prediction(weights=weights).conf_int(obs=True, alpha=0.1)
    np.testing.assert_allclose(np.stack(list(map(host, interval)), 1), limits, atol=rtol)
    assert type(interval[0]) is type(found.leverage) is type(fit.coef)
    root = np.sqrt(weights.astype(float))
    influence = sm.OLS(y * root, want.model.exog * root[:, None]).fit().get_influence()
    np.testing.assert_allclose(host(found.leverage), influence.hat_matrix_diag, rtol=rtol)
    np.testing.assert_allclose(
        host(found.studentized), influence.resid_studentized_external, atol=rtol
    )
    np.testing.assert_allclose(host(found.cooks_distance), influence.cooks_distance[0], atol=rtol)


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_robust_errors_on_each_backend(lib, small_blocks, cov):
    X, y, weights = weighted(lib.widest)
    labels = np.random.default_rng(2).integers(0, 17, len(y)).astype("i4")
    ours, other = ({"clusters": labels}, {"groups": labels}) if cov == "cluster" else ({}, None)
    s = lib.fit(X, y, weights=weights, cov=cov, **ours).summary()
    want, rtol = theirs(X, y, weights, cov_type=cov, cov_kwds=other), 1e-9 if lib.float64 else 5e-4
    assert_same(s, want, rtol)
    np.testing.assert_allclose(s.conf_int(), want.conf_int(), rtol=rtol)


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "cluster"])
def test_batches_groups_and_targets_each_have_their_own(cov):
    X, Y, weights = weighted(k=2, batch=(3,))
    labels = np.random.default_rng(2).integers(0, 9, weights.shape)
    weights[1, 60:] = 0
    clusters = labels if cov == "cluster" else None
    batched = af.fit(X, Y, weights=weights, cov=cov, clusters=clusters)
    kept, member = weights > 0, np.repeat([0, 1, 2], 120).reshape(3, -1)
    options = dict(
        weights=weights[kept], cov=cov, clusters=labels[kept] if cov == "cluster" else None
    )
    grouped = af.fit_groups(X[kept], Y[kept], member[kept], **options)
    lower = grouped.interval(X[kept], groups=member[kept])[0]
    np.testing.assert_allclose(lower, batched.interval(X)[0][kept])
    found = af.diagnostics(grouped, X[kept], Y[kept], weights[kept], groups=member[kept])
    np.testing.assert_allclose(
        found.studentized, af.diagnostics(batched, X, Y, weights).studentized[kept]
    )
    for i, j in np.ndindex(3, 2):
        own = kept[i]
        extra = {"groups": labels[i, own]} if cov == "cluster" else None
        kind = cov.replace("classical", "nonrobust")
        want = theirs(X[i, own], Y[i, own, j], weights[i, own], cov_type=kind, cov_kwds=extra)
        for s in (batched.summary(), grouped.summary()):
            assert_same(s, want, at=(i, j))
            np.testing.assert_allclose(s.cov[i, j], want.cov_params(), rtol=1e-8)
        quantile = (want.params - want.conf_int()[:, 0])[0] / want.bse[0]
        limit = want.fittedvalues - quantile * want.get_prediction().se_mean
        np.testing.assert_allclose(lower[member[kept] == i, j], limit)
    frame = grouped.summary().to_frame()
    assert frame.loc[("2", "x1", "y1"), "stderr"] == pytest.approx(want.bse[2])
    assert str(grouped.summary()).count("std. error") == 6


def test_a_tiny_group_leaves_the_others_their_errors():
    X, y = ordinary()
    with pytest.warns(af.RankWarning):
        s = af.fit_groups(X, y, np.arange(200) < 3, cov="HC1").summary()
    assert_same(s, theirs(X[3:], y[3:], cov_type="HC1"), at=(0,))
    assert np.isnan(s.stderr[1]).all()


@pytest.mark.parametrize("intercept", [True, False])
def test_streams_and_dask_have_the_same_summary(intercept):
    X, y, weights = weighted()
    want = sm.WLS(y, sm.add_constant(X) if intercept else X, weights).fit()
    X, y, weights = np.r_[X, X[:2] * np.nan], np.r_[y, 1, 2], np.r_[weights, 1, 0]
    accumulator = af.Accumulator(missing="drop")
    for rows in np.array_split(np.arange(122), 5):
        part = af.Accumulator(missing="drop").update(X[rows], y[rows], weights[rows])
        accumulator.merge(pickle.loads(pickle.dumps(part)))
    lazy = af.fit(da.from_array(X, 50), y, weights=weights, intercept=intercept, missing="drop")
    for fit in (accumulator.fit(intercept=intercept), lazy):
        assert_same(fit.summary(), want)
        assert fit.summary().n_dropped == 1
    upper = lazy.interval(da.from_array(X, 50))[1].compute()
    np.testing.assert_allclose(upper[:120], want.get_prediction().conf_int()[:, 1])


@pytest.mark.parametrize(
    ("dtype", "condition", "noise", "rtol"),
    [
        ("float32", 300, 1e-1, 1e-4),
        ("float32", 1, 1e-4, 1e-3),
        ("float64", 1e6, 1e-1, 1e-9),
        ("float64", 1e10, 1e-1, 1e-5),
        ("float64", 1, 1e-9, 1e-7),
    ],
)
def test_standard_errors_keep_their_digits(lib, cases, dtype, condition, noise, rtol):
    lib.require(dtype)
    rng = np.random.default_rng(0)
    X = (conditioned(rng, 120, 4, condition) + 3).astype(dtype)
    y = (X @ [1, 2, -1, -2] + noise * rng.normal(size=120)).astype(dtype)
    fit = lib.fit(X, y)
    np.testing.assert_allclose(fit.summary().stderr, cases._exact(X, y)[1], rtol=rtol)


@pytest.mark.parametrize("name", ["mixed_units", "epoch_seconds", "cubic_in_years", "zero_weights"])
def test_reported_failures(cases, name):
    case = getattr(cases, name)()
    s = af.fit(case["X"], case["y"], weights=case.get("w")).summary()
    np.testing.assert_allclose(s.stderr, case["want_se"], rtol=1e-9)


def test_correlation_inflation_and_a_weak_signal():
    X, y = ordinary()
    X[:, 1] += 3 * X[:, 0]
    want = [variance_inflation_factor(sm.add_constant(X), j) for j in range(1, 5)]
    np.testing.assert_allclose(af.fit(X, y).summary().vif, want)
    x = X[:, 0] + 2
    powers = sm.add_constant(np.c_[x, x**2, x**3])
    want = [variance_inflation_factor(powers, j) for j in range(1, 4)]
    np.testing.assert_allclose(af.fit(x, y, basis=af.Polynomial(3)).summary().vif, want, rtol=1e-6)
    for sign in (1, -1):
        assert af.fit(x, sign * y).summary().r == pytest.approx(np.corrcoef(x, sign * y)[0, 1])
    faint = theirs(x, y).resid + 1e-9 * x
    s = af.fit(x, faint).summary()
    assert s.f == pytest.approx(s.t[1] ** 2, rel=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_identified_terms_have_errors(dtype):
    rng = np.random.default_rng(0)
    level, x = rng.integers(0, 3, 300), rng.normal(size=300)
    X = np.c_[np.eye(3)[level], x].astype(dtype)
    y = (level + x + rng.normal(size=300)).astype(dtype)
    want, rtol = theirs(X[:, 1:], y), 1e-4 if dtype == "float32" else 1e-9
    for make in (af.fit, lambda X, y: af.Accumulator().update(X, y).fit()):
        with pytest.warns(af.RankWarning):
            fit = make(X, y)
        s = fit.summary()
        np.testing.assert_allclose(s.stderr, [np.nan] * 4 + [want.bse[-1]], rtol=rtol)
        np.testing.assert_allclose([s.f, s.df_residual], [want.fvalue, 296], rtol=rtol)
        assert np.isinf(s.vif[:3]).all()
        np.testing.assert_allclose(
            fit.interval(X)[0], want.get_prediction().conf_int()[:, 0], atol=rtol
        )
        assert np.isnan(fit.interval(np.zeros((1, 4), dtype))).all()  # no level at all


@pytest.mark.parametrize("rows", [3, 4, 50])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.filterwarnings("ignore::arrayfit.RankWarning")
def test_no_freedom_or_an_exact_fit_gives_no_tests(rows, dtype):
    X, y = ordinary(n=rows, p=3, dtype=dtype)
    y = X @ np.array([0.1, 0, 0.7], dtype) + 5 if rows == 50 else y
    fit = af.fit(X, y)
    s = fit.summary()
    assert np.isnan([*s.stderr, *s.t, *s.p, s.f, s.f_p, s.aic, *s.conf_int().ravel()]).all()
    assert ("exact" if rows == 50 else "no residual degrees") in str(s)
    if rows > 3:
        assert np.isnan([*fit.interval(X), af.diagnostics(fit, X, y).studentized]).all()


def test_one_cluster_and_a_leverage_of_one():
    X, y = ordinary()
    s = af.fit(X, y, cov="cluster", clusters=["a"] * 200).summary()
    assert np.isnan([*s.stderr, *s.p, s.f]).all()
    assert np.isnan(af.fit(X, y, clusters=np.arange(200) % 3).summary().f)
    X[:, 0] = np.arange(200) == 7
    assert np.isnan(af.fit(X, y, cov="HC3").summary().stderr).all()
    found = af.diagnostics(af.fit(X, y), X, y)
    assert found.leverage[7] == pytest.approx(1)
    assert np.flatnonzero(np.isnan(found.cooks_distance)).tolist() == [7]


def test_a_penalised_summary_has_no_tests():
    X, y = ordinary()
    fit = af.fit(X, y, penalty=af.Ridge(50.0))
    s = fit.summary()
    assert np.isnan([*s.p, *s.stderr, s.f_p]).all()
    assert s.r2 == pytest.approx(fit.score(X, y).r2)
    assert "std. error" not in str(s)


def test_names_stay_text():
    X, y = ordinary(p=2)
    s = af.fit(X, y, names=["<script>alert(1)</script>", "a\x1b[2Jb"]).summary()
    assert "<script>" not in s._repr_html_()
    assert "&lt;script&gt;" in s._repr_html_()
    assert "\x1b" not in str(s)
    assert "Uncentred" in str(af.fit(X, y, intercept=False).summary())


def test_the_equation_reproduces_the_fit(cases):
    x = np.arange(10.0)
    assert af.fit(x, 3 - 2 * x, names="t").equation() == "y = 3 - 2*t"
    case = cases.cubic_in_years()
    text = af.fit(case["x"], case["y"], basis=af.Polynomial(3), names="t").equation()
    values = eval(text.removeprefix("y = ").replace("^", "**"), {"t": case["x"]})
    np.testing.assert_allclose(values, case["want_fitted"], atol=1e-4)


@pytest.mark.parametrize("condition", [1e4, 1e8, 1e12])
def test_the_last_digits(eager, condition):
    eager.require("float64")
    if eager.module == "jax" and eager.device != "cpu":
        pytest.skip("a compiled fit is not given its last digits")
    rng = np.random.default_rng(0)
    X = (conditioned(rng, 60, 4, condition) + 2) * [1e-3, 1, 1e5, 1]
    Y, weights = rng.normal(size=(60, 2)) * [1, 1e-6] + X[:, 1:2], rng.uniform(0, 3, 60)
    fit = eager.fit(X, Y, weights=weights)
    with mpmath.workdps(100):
        A, W = mpmath.matrix(sm.add_constant(X)), mpmath.diag(weights.tolist())
        want = np.array(((A.T * W * A) ** -1 * A.T * W * mpmath.matrix(Y)).tolist(), float)
    np.testing.assert_allclose(np.r_[host(fit.intercept)[None], host(fit.coef)], want, rtol=1e-15)


X, y = ordinary()
plain, ridge = af.fit(X, y), af.fit(X, y, penalty=af.Ridge(1.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: af.fit(X, y, cov="HC9"), "unknown cov"),
        (lambda: af.fit(X, y, cov="cluster"), "needs clusters="),
        (lambda: af.fit(X, y, cov="HC1", clusters=y), "cannot be combined"),
        (lambda: af.fit(X, y, clusters=y[:5]), "clusters has shape"),
        (lambda: af.fit(X, y, clusters=y * np.nan), "clusters has no label at row 0"),
        (lambda: af.fit(X, y, cov="HC1", penalty=af.Ridge(1)), "penalty="),
        (lambda: af.fit(X, y, cov="HC1", solver="gradient"), "gradient"),
        (lambda: af.fit(da.from_array(X), y, cov="HC1"), "Dask"),
        (lambda: af.Accumulator().update(X, y).fit(cov="HC1"), "cov="),
        (lambda: af.fit(X, y, solver="gradient").summary(), "gradient solver"),
        (lambda: plain.interval(X, "credible"), "kind must be"),
        (lambda: plain.interval(X, level=95), "level must"),
        (lambda: plain.interval(X, "prediction", weights=-(y**2)), "negative"),
        (lambda: ridge.interval(X), "penalty"),
        (lambda: af.diagnostics(plain, X[:100], y[:100]), "not the rows"),
        (lambda: af.diagnostics(af.fit(X, y, weights=y**2), X, y), "not the rows"),
        (lambda: af.anova(plain), "two or more"),
        (lambda: af.anova(plain, af.fit(X[:, :2], y)), "not nested"),
        (lambda: af.anova(af.fit(X[1:, :2], y[1:]), plain), "differ in their rows"),
        (lambda: af.anova(af.fit(X[:, :2], 2 * y), plain), "differ in their rows"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("level", [0.5, 0.95, 1 - 1e-9])
@pytest.mark.parametrize("rows", [3, 258, 259, 100_000])
def test_interval_quantiles(level, rows):
    x, y = ordinary(n=rows, p=1)
    fit = af.fit(x, y)
    np.testing.assert_allclose(
        np.ravel(fit.interval([0], level=level)), fit.summary().conf_int(level)[0], 1e-11
    )


def test_a_robust_error_that_is_only_rounding_is_nan():
    level = np.r_[0, 1 + np.arange(199) % 3]
    dummies = np.eye(4)[level]
    s = af.fit(dummies[:, 1:], y, clusters=level).summary()
    assert np.isnan([*s.stderr, s.f, *s.cov.ravel()]).all()
    fit = af.fit(dummies, y, intercept=False, cov="HC1")
    assert (
        np.isnan(fit.summary().p).tolist()
        == np.isnan(fit.interval(np.eye(4))[0]).tolist()
        == [1, 0, 0, 0]
    )


def test_anova_with_and_without_an_intercept():
    through_origin = af.fit(X, y, intercept=False)
    assert af.anova(through_origin, plain).p[1] == pytest.approx(plain.summary().p[0])
    with pytest.raises(ValueError, match="differ in their rows, target"):
        af.anova(through_origin, af.fit(X, y / 2))
