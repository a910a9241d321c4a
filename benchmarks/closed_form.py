"""The default fit."""

import statistics
import tracemalloc
import warnings
from collections import defaultdict
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import torch
from sklearn.linear_model import LinearRegression, Ridge

import arrayfit as af
from benchmarks.data import exact_slopes, regression, with_ones
from benchmarks.harness import correct_digits, heading, race, show, to_numpy

SHAPES = [(2_000_000, 10), (500_000, 100), (40_000, 1000)]
LEAST_DIGITS = {"float64": 12, "float32": 5}
PEERS = [
    ("NumPy", "scikit-learn Ridge"),
    ("NumPy", "torch gels"),
    ("NumPy", "bare normal equations"),
    ("JAX", "jitted jnp lstsq"),
    ("jitted JAX", "jitted jnp lstsq"),
    ("PyTorch", "torch lstsq"),
]


def slope_judge(X, y):
    """Correct digits of the slopes, each in units of its column's spread."""
    slopes, spread = exact_slopes(X, y)
    return lambda got: correct_digits(
        to_numpy(got).ravel()[: len(slopes)] * spread, slopes * spread
    )


def torch_lstsq(X, y, driver=None):
    A, b = torch.from_numpy(with_ones(X)), torch.from_numpy(y)[:, None]
    return lambda: torch.linalg.lstsq(A, b, driver=driver).solution


def _race_tall(X, y):
    A, centred = with_ones(X), X - X.mean(axis=0, dtype=np.float64).astype(X.dtype)
    jax_X, jax_A, jax_y = map(jnp.asarray, (X, A, y))
    torch_X, torch_y = torch.from_numpy(X), torch.from_numpy(y)
    jitted_fit = jax.jit(lambda X, y: af.fit(X, y).coef)
    jitted_lstsq = jax.jit(lambda A, y: jnp.linalg.lstsq(A, y)[0])
    runs = {
        "NumPy": lambda: af.fit(X, y).coef,
        "JAX": lambda: af.fit(jax_X, jax_y).coef,
        "jitted JAX": lambda: jitted_fit(jax_X, jax_y),
        "PyTorch": lambda: af.fit(torch_X, torch_y).coef,
        "scikit-learn Ridge": lambda: Ridge(0, solver="cholesky").fit(X, y).coef_,
        "torch gels": torch_lstsq(X, y, "gels"),
        "bare normal equations": lambda: np.linalg.solve(centred.T @ centred, centred.T @ y),
        "jitted jnp lstsq": lambda: jitted_lstsq(jax_A, jax_y),
        "torch lstsq": torch_lstsq(X, y),
    }
    with warnings.catch_warnings(action="ignore"):  # Ridge finds float32 ill-conditioned
        return race(runs, slope_judge(X, y))


def tall():
    heading("Tall data")
    ratios = defaultdict(list)
    for (n, p), dtype in product(SHAPES, LEAST_DIGITS):
        with jax.enable_x64(dtype == "float64"):
            times = _race_tall(*regression(n, p, dtype))
        for ours, peer in PEERS:
            case = f"{ours}, {n:,} × {p}, {dtype}"
            ratios[ours, peer].append(
                show(case, times[ours], peer, times[peer], LEAST_DIGITS[dtype])
            )
    print("\n| input | peer | geometric mean of the speed-ups |\n|---|---|--:|")
    for (ours, peer), values in ratios.items():
        print(f"| {ours} | {peer} | {statistics.geometric_mean(values):.2f}× |")


def shapes():
    heading("Small, ill-conditioned and wide data")

    def duel(case, X, y, name, peer, least_digits, judge=None):
        runs = {"ours": lambda: af.fit(X, y).coef, name: peer}
        with warnings.catch_warnings(action="ignore", category=af.RankWarning):
            times = race(runs, judge or slope_judge(X, y))
        show(case, times["ours"], name, times[name], least_digits)

    X, y = regression(200, 5)
    duel("200 × 5", X, y, "LinearRegression", lambda: LinearRegression().fit(X, y).coef_, 12)
    X, y = regression(500_000, 100, condition=1e10)
    duel("500,000 × 100, condition 1e10", X, y, "torch gels", torch_lstsq(X, y, "gels"), 5)

    X, y = regression(500, 20_000)
    A, b = X - X.mean(axis=0), y - y.mean()
    Q, R = np.linalg.qr(A[1:].T)  # centring makes one row redundant
    shortest = Q @ np.linalg.solve(R.T, b[1:])
    peer = lambda: np.linalg.lstsq(A, b)[0]  # noqa: E731
    duel("500 × 20,000", X, y, "NumPy lstsq", peer, 12, lambda got: correct_digits(got, shortest))


def memory():
    print(
        "\n## Extra memory for a 400 MB X\n\n| case | arrayfit | LinearRegression |\n|---|--:|--:|"
    )
    for (n, p), order in product([(5_000_000, 10), (500_000, 100), (50_000, 1000)], "CF"):
        X, y = regression(n, p)
        X = np.asarray(X, order=order)
        shares = []
        for run in (af.fit, LinearRegression().fit):
            tracemalloc.start()
            run(X, y)
            shares.append(tracemalloc.get_traced_memory()[1] / X.nbytes)
            tracemalloc.stop()
        print(f"| {n:,} × {p}, {order} order | {shares[0]:.1%} | {shares[1]:.0%} |", flush=True)
