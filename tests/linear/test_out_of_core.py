"""Memory maps, sparse matrices and Dask arrays."""

import io
import itertools
import os
import pickle
import sys
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from oracle import exact_fit
from problems import hard, ordinary
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

import arrayfit as af


def peak_bytes(function):
    tracemalloc.start()
    try:
        with threadpool_limits(2):
            return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def mapped(path, array):
    np.save(path / "X.npy", array)
    return np.load(path / "X.npy", mmap_mode="r")


def test_a_memory_map_is_never_loaded_whole(tmp_path):
    X = np.random.default_rng(0).random((400_000, 100), "f4")
    y = X[:, 0] - 2 * X[:, 1]
    X[399_000, 7] = np.nan
    X = mapped(tmp_path, X)

    def work():
        with pytest.raises(ValueError, match="NaN at row 399000, column 7"):
            af.fit(X, y)
        fit = af.fit(X, y, missing="drop")
        return fit, fit.predict(X)

    (fit, fitted), peak = peak_bytes(work)
    np.testing.assert_allclose(fit.coef, [1, -2] + [0] * 98, atol=1e-6)
    np.testing.assert_allclose(fitted[:399_000], y[:399_000], atol=1e-5)
    assert peak < X.nbytes / 6


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "lil_matrix"])
@pytest.mark.parametrize("solver", ["auto", "lstsq"])
def test_sparse_input(small_blocks, kind, solver):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (900, 6)) * (rng.random((900, 6)) < 0.2)
    y, weights = X @ np.arange(6) + rng.normal(size=900), rng.integers(0, 3, 900)
    sparse, exact = getattr(scipy.sparse, kind)(X), exact_fit(X, y, weights)
    fit = af.fit(sparse, y, weights=weights, solver=solver)
    assert exact.error(fit.coef) <= 1
    np.testing.assert_allclose(fit.predict(sparse), exact.fitted, atol=1e-11)
    assert fit.score(sparse, y).mse == pytest.approx(np.mean((y - exact.fitted) ** 2))
    for size in (30, 900):
        accumulator = af.Accumulator()
        for rows in np.split(np.arange(900), 900 // size):
            accumulator.update(sparse.tocsr()[rows], y[rows], weights[rows])
        assert exact.error(accumulator.fit().coef) <= 1
    np.testing.assert_array_equal(af.split(sparse, y)[1].toarray(), af.split(X, y)[1])


def test_sparse_input_with_an_empty_column_a_nan_and_sparse_targets():
    X, Y = ordinary(k=2)
    X[:, 1], X[5, 2] = 0, np.nan
    with pytest.raises(ValueError, match="X has NaN at row 5, column 2"):
        af.fit(scipy.sparse.csr_array(X), Y)
    with pytest.warns(af.RankWarning):
        fits = [af.fit(f(X), f(Y), missing="drop") for f in (scipy.sparse.csr_array, np.array)]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, rtol=1e-11)


@pytest.mark.parametrize("shape", [(200_000, 200), (600, 120_000)])
def test_sparse_input_is_never_dense_as_a_whole(shape):
    X = scipy.sparse.random_array(shape, density=0.002, rng=np.random.default_rng(0), format="csr")
    y = np.random.default_rng(1).normal(size=shape[0])
    fit, peak = peak_bytes(lambda: af.fit(X, y, penalty=af.Ridge(0.5)))
    expected = Ridge(0.5, solver="sparse_cg", tol=1e-13).fit(X, y)
    np.testing.assert_allclose(fit.coef, expected.coef_, atol=1e-9)
    assert peak < 8 * shape[0] * shape[1] / 5


def test_wide_sparse_input_is_refused_where_only_qr_could_fit_it():
    X = scipy.sparse.random_array((100, 200_000), density=1e-3, rng=np.random.default_rng(0))
    X = scipy.sparse.vstack([X, X])
    with pytest.raises(ValueError, match="load it whole"):
        af.fit(X, np.arange(200))


@pytest.mark.parametrize("kind", ["memory map", "sparse", "Dask"])
def test_what_would_load_the_rows_refuses_by_name(tmp_path, kind):
    X, y = ordinary()
    convert = {"sparse": scipy.sparse.csr_array, "Dask": da.from_array}
    X = convert[kind](X) if kind in convert else mapped(tmp_path, X)
    with pytest.raises(ValueError, match="gradient solver") as refusal:
        af.fit(X, y, solver="gradient")
    assert kind in str(refusal.value)
    with pytest.raises(ValueError, match=f"{kind}.*fit_groups"):
        af.fit_groups(X, y, y > 3)
    with pytest.raises(ValueError, match=f"{kind}.*compare"):
        af.compare(X, y)


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_too_many_columns_are_refused_at_once(convert):
    X = np.broadcast_to(np.float32(1), (30_000, 20_001))
    X = X if convert is np.asarray else da.ones(X.shape)
    with pytest.raises(ValueError, match=r"20,001 columns.*solver='gradient'"):
        af.fit(X, np.ones(30_000))


@pytest.mark.parametrize("seed", range(8))
def test_dask_with_any_chunking(seed):
    X, y, weights = hard(seed, ["float32", "float64"][seed % 2])
    chunks = [(150, 5), (40, 2), (3, 5), ((0, 1, 149, 0), (4, 1))][seed // 2]
    lazy = da.from_array(X, chunks)
    fit = af.fit(lazy, da.from_array(y, 37), weights=weights)
    assert exact_fit(X, y, weights).error(fit.coef) <= 1
    assert fit.coef.dtype == X.dtype


def counting_source(X, y, calls):
    def read(block):
        calls.append(len(block))
        return block.copy()

    table = da.from_array(np.c_[X, y], (50, -1))
    return table.map_blocks(read, meta=np.empty((0, 0)))


@pytest.mark.parametrize("y_is", ["filtered alike", "numpy", "known", "one chunk"])
def test_dask_with_unknown_chunk_sizes_computes_the_source_once(y_is):
    (X, y), calls = ordinary(), []
    table, kept = counting_source(X, y, calls), np.arange(200) % 70 > 25
    kept[50:100] = False
    table = table[da.from_array(kept, 50)]
    whole = da.from_array(y, -1)
    lazy_y = {
        "filtered alike": table[:, 4],
        "numpy": y[kept],
        "known": da.from_array(y[kept], 23),
        "one chunk": whole[da.from_array(kept, -1)],
    }[y_is]
    exact, fit = exact_fit(X[kept], y[kept]), af.fit(table[:, :4], lazy_y)
    assert exact.error(fit.coef) <= 1
    assert len(calls) == 4
    fitted = fit.predict(table[:, :4])
    assert len(calls) == 4
    np.testing.assert_allclose(fitted.compute(), exact.fitted, rtol=1e-11)
    mae = fit.score(table[:, :4], lazy_y).mae
    assert mae == pytest.approx(np.abs(exact.fitted - y[kept]).mean())
    assert len(calls) == 12


def test_dask_predictions_and_metrics_with_several_targets():
    X, Y = ordinary(k=3)
    lazy, lazy_Y = da.from_array(X, (60, 3)), da.from_array(Y, (45, 2))
    fit, whole = af.fit(lazy, lazy_Y), af.fit(X, Y)
    np.testing.assert_allclose(fit.predict(lazy).compute(), whole.predict(X), rtol=1e-11)
    np.testing.assert_allclose(fit.score(lazy, lazy_Y), whole.score(X, Y), rtol=1e-11)
    r2 = af.metrics.r2(Y, fit.predict(lazy), weights=np.arange(200))
    assert r2 == pytest.approx(af.metrics.r2(Y, whole.predict(X), weights=np.arange(200)))
    np.testing.assert_allclose(af.lstsq(lazy, Y), np.linalg.lstsq(X, Y)[0], rtol=1e-9)
    np.testing.assert_array_equal(af.split(lazy, lazy_Y)[1].compute(), af.split(X, Y)[1])


def test_dask_errors_name_the_place():
    X, y = ordinary()
    X[123, 2] = np.inf
    lazy = da.from_array(X, 50)
    with pytest.raises(ValueError, match="X has infinity at row 123, column 2"):
        af.fit(lazy, y)
    with pytest.raises(ValueError, match="y has 199 rows"):
        af.fit(lazy, y[1:])
    first, last = (da.from_array(np.arange(200) != row, 50) for row in (0, 199))
    with pytest.raises(ValueError, match="in chunk 2, X has infinity at row 23"):
        af.fit(lazy[first], da.from_array(y, 50)[first])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        af.fit(lazy[first][:, :2], da.from_array(y, 50)[last])


def test_a_cluster_survives_a_lost_worker_and_moves_only_summaries(tmp_path, monkeypatch):
    # Local, so that it travels by value: the workers cannot import this module.
    def chunk_that_kills_its_first_worker(index, marker):
        if index == 5 and marker is not None and not marker.exists():
            marker.touch()
            os._exit(1)
        X, y = ordinary(n=8 * 5000, p=10)
        return np.c_[X, y][5000 * index : 5000 * (index + 1)]

    def table(marker):
        read = dask.delayed(chunk_that_kills_its_first_worker)
        return da.concatenate(
            [da.from_delayed(read(i, marker), (5000, 11), "f8") for i in range(8)]
        )

    def received(dask_worker):
        return [entry["total"] for entry in dask_worker.transfer_incoming_log]

    monkeypatch.setenv("PYTHONPATH", os.path.dirname(os.path.dirname(__file__)))
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        calm = table(None)
        with monkeypatch.context() as patch:
            screen = on_terminal(patch)
            expected = af.fit(calm[:, :10], calm[:, 10])
        assert "reading chunks" in screen.getvalue()
        assert max(itertools.chain([0], *client.run(received).values())) < calm.nbytes / 8 / 10
        rough = table(tmp_path / "killed")
        fit = af.fit(rough[:, :10], rough[:, 10])
    assert (tmp_path / "killed").exists()
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-13)
    assert exact_fit(*ordinary(n=8 * 5000, p=10)).error(pickle.loads(pickle.dumps(fit)).coef) <= 1


def on_terminal(monkeypatch, is_terminal=True):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("arrayfit.backends.progress._QUIET_SECONDS", 0)
    return screen


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_long_passes_draw_a_bar_only_in_a_terminal(monkeypatch, small_blocks, convert, is_terminal):
    X, y = ordinary(n=2000)
    screen = on_terminal(monkeypatch, is_terminal)
    af.fit(convert(X), y)
    assert "reading" in screen.getvalue() if is_terminal else screen.getvalue() == ""
