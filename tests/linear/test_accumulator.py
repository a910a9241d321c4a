"""Streams: any split and any merge order give the fit of all the rows."""

import pickle
import tracemalloc

import jax
import numpy as np
import pytest
from libraries import host
from oracle import exact_fit
from problems import conditioned, hard, ordinary
from sklearn import metrics as sklearn_metrics

import arrayfit as af


def streamed(rng, make, *arrays, convert=lambda a: a):
    """Random batches, dealt to a few accumulators that are pickled and merged in random order."""
    n = len(arrays[0])
    cuts = np.sort(rng.integers(0, n, rng.choice([0, 2, 9, n // 3])))
    parts = [make() for _ in range(rng.integers(1, 6))]
    for rows in np.split(np.arange(n), cuts):
        parts[rng.integers(len(parts))].update(*(convert(a[rows]) for a in arrays))
    while len(parts) > 1:
        other = pickle.loads(pickle.dumps(parts.pop(rng.integers(len(parts)))))
        parts[rng.integers(len(parts))].merge(other)
    return parts[0]


def in_batches(X, y, size, **options):
    accumulator = af.Accumulator(**options)
    for start in range(0, len(X), size):
        accumulator.update(X[start : start + size], y[start : start + size])
    return accumulator


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_any_split_and_merge_order_meets_the_accuracy_bound(eager, dtype):
    eager.require(dtype)
    for seed in range(40 if eager.module == "numpy" else 6):
        X, y, weights = hard(seed, dtype, n=[150, 1300][seed % 2])
        rng = np.random.default_rng(seed)
        if not eager.float64 and exact_fit(X, y, weights).condition > 1e4:
            continue  # without float64 the factor's own rounding hides such directions
        fit = streamed(rng, af.Accumulator, X, y, weights, convert=eager.array).fit()
        assert exact_fit(X, y, weights).error(host(fit.coef)) <= 1, seed
        assert (host(fit.n_obs), host(fit.rank)) == ((weights > 0).sum(), 6)
        assert type(fit.coef) is type(eager.array(X))
        assert host(fit.coef).dtype == dtype


@pytest.mark.parametrize("condition", [3, 30, 1e3, 1e6, 1e10])
@pytest.mark.parametrize("drift", [0, 1e4])
def test_batches_that_disagree_along_the_weakest_direction(condition, drift):
    rng = np.random.default_rng(0)
    X = np.tile(conditioned(rng, 700, 4, condition), (4, 1))
    weakest = np.linalg.svd(X, full_matrices=False)[0][:, -1]
    y = weakest * np.repeat([1, -1, 2, -2], 700)
    X += np.repeat([0, 1, 2, 3], 700)[:, None] * (drift / condition) * X[0]
    assert exact_fit(X, y).error(in_batches(X, y, 700).fit().coef) <= 1


@pytest.mark.parametrize("size", [1, 7, 600])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_sorted_times_drift_far_from_the_first_batch(size, dtype):
    steps = np.arange(3000)
    start = 1.75e9 if dtype == "float32" else 1_750_000_000_000_000_000
    X = (start + steps * 128).astype(dtype)
    y = (20 + 0.01 * steps + np.sin(steps)).astype("f4")
    fit, exact = in_batches(X, y, size).fit(), exact_fit(X, y)
    assert exact.error(fit.coef) <= 1
    np.testing.assert_allclose(fit.predict(X), exact.fitted, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("levels", "size"), [(2, 100_000), (4, 600), (30, 20_000), (80, 50_000)])
def test_a_dummy_trap_is_found_in_one_pass(dtype, levels, size):
    rng = np.random.default_rng(levels)
    level = np.sort(rng.integers(0, levels, 200_000))  # so each batch lacks some levels
    X, y = np.eye(levels, dtype=dtype)[level], (level + rng.normal(size=len(level))).astype(dtype)
    means = np.bincount(level, y) / np.bincount(level)
    with pytest.warns(af.RankWarning):
        fit = in_batches(X, y, size).fit()
    assert (fit.rank, fit.status) == (levels, "rank_deficient")
    atol = levels * (1e-6 if dtype == "float32" else 1e-12)
    np.testing.assert_allclose(fit.coef, means - means.mean(), atol=atol)
    full_rank = in_batches(X[:, 1:], y, size).fit()
    np.testing.assert_allclose(full_rank.coef, means[1:] - means[0], atol=atol)


@pytest.mark.parametrize("shape", [(300, 4), (12, 40)])
@pytest.mark.parametrize("intercept", [True, False])
def test_options_give_the_in_memory_fit(shape, intercept):
    X, Y = ordinary(n=shape[0], p=shape[1], k=3)
    weights = np.random.default_rng(0).uniform(1, 50, len(X))
    accumulator = streamed(np.random.default_rng(1), af.Accumulator, X, Y, weights)
    for alpha in (2.0, [0.1, 1.0, 500.0]):
        options = {"intercept": intercept, "penalty": af.Ridge(alpha)}
        fit, whole = accumulator.fit(**options), af.fit(X, Y, weights=weights, **options)
        np.testing.assert_allclose(fit.coef, whole.coef, rtol=1e-8, atol=1e-12)
        np.testing.assert_allclose(fit.intercept, whole.intercept, rtol=1e-8)


def test_a_fit_at_any_time():
    X, y = ordinary(n=12)
    accumulator = af.Accumulator()
    for n in range(1, 5):
        accumulator.update(X[n - 1 : n], y[n - 1 : n])
        with pytest.warns(af.RankWarning, match=f"{n} rows for 5"):
            fit = accumulator.fit()
        shortest = np.linalg.pinv(X[:n] - X[:n].mean(axis=0), 1e-12) @ (y[:n] - y[:n].mean())
        np.testing.assert_allclose(fit.coef, shortest, atol=1e-10)
    assert exact_fit(X, y).error(accumulator.update(X[4:], y[4:]).fit().coef) <= 1


@pytest.mark.parametrize("rows", [5, 2000])
def test_a_rejected_batch_changes_nothing(eager, rows):
    X, y = ordinary(n=2000, dtype="float32")
    accumulator = af.Accumulator().update(eager.array(X[:50]), eager.array(y[:50]))
    before = host(accumulator.fit().coef)
    spoilt, negative = X[:rows].copy(), np.ones(rows, "f4")
    spoilt[3, 1], negative[2] = np.nan, -1
    for batch, message in [
        ((spoilt, y[:rows]), "X has NaN at row 3, column 1"),
        ((X[:rows, :3], y[:rows]), "3 columns in this batch, but had 4"),
        ((X[:rows], y[:rows, None]), r"y has shape \(rows, 1\)"),
        ((X[:rows], y[:rows], negative), "negative at row 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            accumulator.update(*map(eager.array, batch))
    accumulator.update(*map(eager.array, (spoilt, y[:rows], 0 * negative)))
    np.testing.assert_array_equal(host(accumulator.fit().coef), before)


@pytest.mark.parametrize("size", [1, 1000])
def test_missing_rows_are_dropped_on_request(size):
    X, y = ordinary(n=3000)
    X[:1000:1, 0], y[2000::7] = np.nan, np.nan
    kept = ~np.isnan(X[:, 0] + y)
    fit = in_batches(X, y, size, missing="drop").fit()
    assert fit.n_obs == kept.sum()
    assert exact_fit(X[kept], y[kept]).error(fit.coef) <= 1


def test_the_caller_may_reuse_a_buffer_and_mix_dtypes():
    X, y = ordinary(n=40)
    X, buffer, accumulator = X.round(), np.empty((10, 4)), af.Accumulator()
    for start in (0, 10, 20):
        buffer[:] = X[start : start + 10]
        accumulator.update(buffer, y[start : start + 10])
    accumulator.update(X[30:].astype(int), y[30:].tolist(), np.ones(10, bool))
    np.testing.assert_allclose(accumulator.fit().coef, af.fit(X, y).coef, rtol=1e-11)


def test_refusals_name_their_cause():
    X, y = ordinary()
    accumulator = af.Accumulator().update(X, y)
    for options, message in [
        ({"solver": "gradient"}, "gradient solver"),
        ({"loss": abs}, "cannot take loss="),
        ({"weights": y}, "cannot take weights="),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            accumulator.fit(**options)
    with pytest.raises(ValueError, match="no rows"):
        af.Accumulator().fit()
    with pytest.raises(ValueError, match="batch axes"):
        accumulator.update(X[None], y[None])
    with pytest.raises(ValueError, match="the other accumulator"):
        accumulator.merge(af.Accumulator().update(X[:, :2], y))
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.jit(lambda X: af.Accumulator().update(X, y) and 0)(X)
    with pytest.raises(ValueError, match=r"at most 20,000.*solver='gradient'"):
        af.Accumulator().update(np.zeros((1, 20_001)), [0.0])


def test_memory_and_pickles_do_not_grow_with_the_rows():
    X, y = ordinary(n=300, p=10)
    accumulator, sizes = af.Accumulator(), []
    tracemalloc.start()
    for batches in (10, 1000):
        for _ in range(batches):
            accumulator.update(X, y)
        sizes.append((tracemalloc.get_traced_memory()[0], len(pickle.dumps(accumulator))))
    tracemalloc.stop()
    assert sizes[1][0] < sizes[0][0] + 200_000
    assert sizes[1][1] < sizes[0][1] + 16


def test_many_targets_need_memory_of_order_p_times_k():
    rng, p, k = np.random.default_rng(0), 20, 100_000
    slopes, accumulator = rng.normal(size=(p, k)).astype("f4"), af.Accumulator()
    tracemalloc.start()
    for _ in range(8):
        X = rng.normal(size=(16, p)).astype("f4")
        accumulator.update(X, X @ slopes)
    fit = accumulator.fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(fit.coef, slopes, atol=1e-5)
    assert peak < 20 * 8 * p * k


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_linear_probe_on_bfloat16_activations(library):
    module, rng = pytest.importorskip(library), np.random.default_rng(0)
    X = rng.normal(size=(1200, 256)).astype(jax.numpy.bfloat16).astype("f4")
    Y = (X @ rng.normal(size=(256, 100)) + rng.normal(size=(1200, 100))).astype("f4")
    if library == "torch":
        batches = module.tensor(X, requires_grad=True).bfloat16(), module.tensor(Y)
    else:
        batches = module.numpy.asarray(X, "bfloat16"), module.numpy.asarray(Y)
    fit = in_batches(*batches, 100).fit()
    expected = np.linalg.lstsq(np.c_[X, np.ones(1200)], Y.astype(float))[0]
    np.testing.assert_allclose(host(fit.coef), expected[:-1], atol=1e-6)


@pytest.mark.parametrize("k", [None, 3])
def test_running_metrics_equal_those_of_all_rows(eager, k):
    rng = np.random.default_rng(0)
    _, y = ordinary(n=500, k=k)
    y = (np.sort(y, axis=0) + 1e4).astype(eager.widest)
    prediction = (y + rng.normal(size=y.shape)).astype(y.dtype)
    weights = (rng.exponential(size=500) * (np.arange(500) > 150)).astype(y.dtype)
    names = "mean_squared_error", "root_mean_squared_error", "mean_absolute_error", "r2_score"
    wide = y.astype(float), prediction.astype(float)
    expected = [getattr(sklearn_metrics, name)(*wide, sample_weight=weights) for name in names]
    for _ in range(3):
        running = streamed(rng, af.metrics.Running, y, prediction, weights, convert=eager.array)
        scores = running.result()
        rtol = 1e-12 if eager.float64 else 1e-6
        np.testing.assert_allclose(list(map(host, scores)), expected, rtol=rtol)


def test_running_metrics_at_the_edges():
    running = af.metrics.Running(axis=0)
    with pytest.raises(ValueError, match="no rows"):
        running.result()
    for value in (1.0, 2.0, 3.0):
        running.update([[0.1, value]], [[0.1, value + 1]])
    with pytest.raises(ValueError, match="y_pred has NaN at row 0, column 1"):
        running.update([[1.0, 1.0]], [[1.0, np.nan]])
    with pytest.raises(ValueError, match=r"shape \(3,\) in this batch"):
        running.update(np.ones((2, 3)), np.ones((2, 3)))
    np.testing.assert_allclose(running.result(), [[0, 1], [0, 1], [0, 1], [np.nan, -0.5]])


def test_slices_of_targets_give_the_fit_of_all(eager, monkeypatch):
    monkeypatch.setattr("arrayfit.linalg.summary._SLICE_ENTRIES", 1)
    X, Y = ordinary(n=900, p=2, k=15, dtype=eager.widest)
    Y[:, 8], Y[3, 14] = 7, np.nan
    alphas = np.geomspace(0.1, 1000, 15).astype(X.dtype)
    accumulator = af.Accumulator(missing="drop")
    for rows in np.split(np.arange(900), [10, 700]):
        accumulator.update(eager.array(X[rows]), eager.array(Y[rows]))
    fit = accumulator.fit(penalty=af.Ridge(alphas))
    X, Y = np.delete(X, 3, 0), np.delete(Y, 3, 0)
    for j in (0, 7, 14):
        exact = exact_fit(X, Y[:, j], ridge=float(alphas[j]))
        assert exact.error(host(fit.coef)[:, j]) <= 1
        np.testing.assert_allclose(eager.predict(fit, X)[:, j], exact.fitted, atol=1e-4)


def test_an_accumulator_inside_eager_grad_takes_constant_rows():
    X, y = ordinary(dtype="float32")

    def loss(X):
        return af.Accumulator().update(jax.lax.stop_gradient(X), y).fit().coef.sum() + X.sum()

    np.testing.assert_array_equal(jax.grad(loss)(jax.numpy.asarray(X)), 1)
