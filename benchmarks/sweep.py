"""Each feature through each interface, on odd sizes and layouts, worst ratio first."""

import statistics
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np

import arrayfit as af
from benchmarks.data import regression
from benchmarks.harness import correct_digits, race
from benchmarks.sweep_cases import FAMILIES


def measure(case, ours, peers):
    """The speed-up over the fastest peer, and the rest of the table's row."""
    want = np.asarray(ours(), float)
    times = race({"ours": ours, **peers}, partial(correct_digits, exact=want))
    own, name = times.pop("ours"), min(times, key=lambda name: times[name].seconds)
    if times[name].digits < 1:
        raise SystemExit(f"{case}: arrayfit and {name} disagree")
    return times[name].seconds / own.seconds, case, own.seconds, name, times[name].seconds


def sweep():
    warnings.simplefilter("ignore")
    rows = [measure(*case) for family in FAMILIES for case in family()]
    print("\n## Sweep\n\n| case | ms | peer | its ms | speed-up |\n|---|--:|---|--:|--:|")
    for ratio, case, seconds, name, its in sorted(rows):
        print(f"| {case} | {seconds * 1e3:.4g} | {name} | {its * 1e3:.4g} | {ratio:.2f}× |")
    print(f"| geometric mean | | | | {statistics.geometric_mean(row[0] for row in rows):.2f}× |")


def _jobs(n):
    X, y = regression(n, 17)
    fit, x, labels = af.fit(X, y), np.linspace(0, 3, n), np.arange(n) % (n // 50)
    decay = np.exp(-x) + 0.01 * np.sin(np.arange(n) ** 2.0)
    return {
        "fit": lambda: af.fit(X, y),
        "QR": lambda: af.fit(X, y, solver="lstsq"),
        "gradient": lambda: af.fit(X, y, solver="gradient"),
        "`score`": lambda: fit.score(X, y),
        "`interval`": lambda: fit.interval(X),
        "`diagnostics`": lambda: af.diagnostics(fit, X, y),
        "HC3": lambda: af.fit(X, y, cov="HC3"),
        "clusters": lambda: af.fit(X, y, clusters=labels),
        "groups": lambda: af.fit_groups(X, y, labels),
        "`fit_cv`": lambda: af.fit_cv(X, y, "lasso"),
        "`stepwise`": lambda: af.stepwise(X, y),
        "Huber": lambda: af.fit(X, y, loss=af.Huber()),
        "spline": lambda: af.fit(x, decay, basis=af.Spline(8)),
        "curve": lambda: af.fit_curve("exponential", x, decay),
    }


def _cost(job):
    """Warm milliseconds, and the peak of NumPy's extra megabytes."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times) * 1e3, peak / 1e6


def growth():
    warnings.simplefilter("ignore")
    small, large = (
        {name: _cost(job) for name, job in _jobs(n).items()} for n in (3 * 10**5, 3 * 10**6)
    )
    print("\n## Growth\n\n| 300,000 × 17 | ms | at 10 times the rows | MB | at 10 times |")
    print("|---|--:|--:|--:|--:|")
    for name in small:
        times, sizes = zip(small[name], large[name], strict=True)
        print(f"| {name} | " + " | ".join(f"{value:.0f}" for value in (*times, *sizes)) + " |")
