"""What a call leaves behind: imports, settings, threads and memory."""

import gc
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from problems import ordinary
from threadpoolctl import threadpool_info, threadpool_limits

import arrayfit as af
from arrayfit.backends.jax.compiling import jit_recent
from arrayfit.backends.threads import parallel_map, with_borrowed_threads, worker_count


def test_a_numpy_fit_loads_no_heavy_library_and_changes_no_setting():
    script = """
import os, sys, numpy as np
before = dict(os.environ), np.geterr()
import arrayfit as af
assert "pyarrow" not in sys.modules
import arrayfit.cli
X = np.random.default_rng(0).normal(size=(300_000, 3))
for solver in ("auto", "lstsq"):
    af.fit(X, X[:, 0], solver=solver).score(X, X[:, 0])
assert not {"jax", "optax", "torch", "pandas", "matplotlib"} & set(sys.modules)
assert before == (dict(os.environ), np.geterr())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def test_concurrent_fits_repeat_the_bits_and_restore_the_blas_threads():
    problems = [ordinary(seed, n=n, p=20) for seed, n in enumerate([60_000, 500, 90_000, 40_000])]
    before = blas_threads()
    alone = [af.fit(X, y).coef for X, y in problems]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda problem: af.fit(*problem).coef, problems * 8))
    np.testing.assert_array_equal(together, alone * 8)
    assert blas_threads() == before


def test_the_users_own_thread_limit_and_an_error_leave_the_count_alone():
    X, y = ordinary(n=60_000, p=20)
    before = blas_threads()
    with threadpool_limits(1):
        af.fit(X, y)
        assert set(blas_threads()) == {1}
    with pytest.raises(ValueError, match="NaN"):
        af.fit(X, y * np.nan)
    assert blas_threads() == before


@pytest.mark.parametrize("order", "CF")
def test_a_fit_does_not_copy_x(order):
    X = np.random.default_rng(0).random((500_000, 100)).astype(float, order=order)
    y = X[:, 0] + X[:, 1]
    tracemalloc.start()
    with threadpool_limits(2):
        af.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * X.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_old_compiled_programs_are_released():
    def mappings_after(sizes):
        for size in sizes:
            run(None, None, np.ones(size, "f4")).block_until_ready()
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    run = jit_recent(lambda _, __, values: jax.numpy.sort(values * 2) + 1, most=2)
    before = mappings_after(range(5, 10))
    assert mappings_after(range(10, 40)) - before < 30


def test_every_public_name_exists():
    assert all(hasattr(module, name) for module in (af, af.metrics) for name in module.__all__)


def test_an_interrupt_leaves_the_threads_as_they_were():
    def interrupt(_):
        raise KeyboardInterrupt

    before = blas_threads()
    with pytest.raises(KeyboardInterrupt):
        with_borrowed_threads(lambda: parallel_map(interrupt, range(4)))
    assert (blas_threads(), worker_count()) == (before, 1)
    assert with_borrowed_threads(worker_count) == min(before)
