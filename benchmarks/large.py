"""Streams and Dask arrays."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import arrayfit as af
from benchmarks.data import exact_slopes, regression, with_ones
from benchmarks.harness import correct_digits, heading, race, show


def in_batches(X, y, size):
    accumulator = af.Accumulator()
    for start in range(0, len(X), size):
        accumulator.update(X[start : start + size], y[start : start + size])
    return accumulator.fit().coef


def judge_of(X, y):
    exact, spread = exact_slopes(X, y)
    return lambda coef: correct_digits(np.asarray(coef)[: X.shape[1]] * spread, exact * spread)


def alone(function, *arguments):
    """The result from a fresh process, and that process's peak resident megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def long_stream(rows, p=20, size=100_000):
    """Nanoseconds for each row, without the time to generate it."""
    rng, slopes = np.random.default_rng(0), np.arange(1.0, p + 1)
    accumulator, seconds = af.Accumulator(), 0.0
    for _ in range(rows // size):
        X = rng.random((size, p))
        y = X @ slopes + rng.random(size)
        began = time.perf_counter()
        accumulator.update(X, y)
        seconds += time.perf_counter() - began
    np.testing.assert_allclose(accumulator.fit().coef, slopes, atol=6 / rows**0.5)
    return seconds / rows * 1e9


def stream():
    heading("Batches of 50,000 rows, against the fit in memory")
    for n, p, dtype, options in [
        (2_000_000, 20, "float64", {}),
        (2_000_000, 20, "float32", {}),
        (500_000, 100, "float64", {}),
        (500_000, 100, "float32", {}),
        (500_000, 100, "float64", {"correlation": 0.95}),
        (500_000, 100, "float64", {"condition": 100}),
        (500_000, 100, "float64", {"condition": 1e10}),
    ]:
        X, y = regression(n, p, dtype, **options)
        runs = {
            "ours": partial(in_batches, X, y, 50_000),
            "whole": lambda X=X, y=y: af.fit(X, y).coef,
        }
        times = race(runs, judge_of(X, y))
        case = f"{n:,} × {p}, {dtype}" + "".join(f", {k} {v:g}" for k, v in options.items())
        show(case, times["ours"], "af.fit", times["whole"], min(times["whole"].digits - 2, 12))
    print("\n| generated rows × 20 | ns for each row | peak MB |\n|--:|--:|--:|")
    for rows in (20_000_000, 200_000_000):
        nanoseconds, megabytes = alone(long_stream, rows)
        print(f"| {rows:,} | {nanoseconds:.1f} | {megabytes:.0f} |", flush=True)


def probe(library, rows, p, k, size):
    """Seconds in arrayfit, and the worst error in slopes that the targets follow exactly."""
    module, rng = __import__(library), np.random.default_rng(0)
    feature, slope = rng.integers(0, p, k), 2.0 ** rng.integers(-2, 3, k).astype("f4")
    accumulator, seconds = af.Accumulator(), 0.0
    for _ in range(rows // size):
        X = rng.integers(-128, 128, (size, p)).astype("f4")
        batch = X, X[:, feature] * slope
        if library == "torch":
            batch = [module.from_numpy(part).bfloat16() for part in batch]
        elif library == "jax":
            batch = [module.numpy.asarray(part, "bfloat16") for part in batch]
        began = time.perf_counter()
        accumulator.update(*batch)
        seconds += time.perf_counter() - began
    began = time.perf_counter()
    coef = accumulator.fit().coef
    seconds += time.perf_counter() - began
    error = np.array(np.from_dlpack(coef))
    error[feature, np.arange(k)] -= slope
    return seconds, float(np.abs(error).max())


def probes():
    print("\n## Linear probes\n\n| case | s | worst error | peak MB | in float64 p × (p + k) |")
    print("|---|--:|--:|--:|--:|")
    for library, rows, p, k in [
        ("torch", 16_384, 4096, 1000),
        ("jax", 16_384, 4096, 1000),
        ("numpy", 5_120, 2000, 100_000),
    ]:
        (seconds, error), megabytes = alone(probe, library, rows, p, k, 512)
        if error > 1e-5:
            raise SystemExit(f"a probe's slopes are off by {error}")
        matrices = megabytes * 2**20 / (8 * p * (p + k))
        print(
            f"| {library}, {rows:,} × {p:,}, {k:,} targets | {seconds:.1f} | {error:.0e} "
            f"| {megabytes:.0f} | {matrices:.1f} |",
            flush=True,
        )


def chunks():
    import dask.array as da

    heading("Dask, on its threaded scheduler")
    X, y = regression(500_000, 100)
    lazy, design, target = (da.from_array(a, (62_500, *a.shape[1:])) for a in (X, with_ones(X), y))
    runs = {
        "ours": lambda: af.fit(lazy, target).coef,
        "peer": lambda: da.linalg.lstsq(design, target)[0].compute(),
    }
    times = race(runs, judge_of(X, y))
    show("500,000 × 100 in 8 chunks", times["ours"], "dask.array.linalg.lstsq", times["peer"], 12)
