"""Nonlinear curves."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import curve_fit

import arrayfit as af
from benchmarks.harness import correct_digits, heading, race, show
from benchmarks.large import alone

START = [1.0, -1.0, 0.0]


def decay(x, a, b, c):
    return a * np.exp(b * x) + c


def decays(count, n):
    rng, x = np.random.default_rng(0), np.linspace(0, 4, n)
    a, b, c = rng.uniform([1, -2, 0], [4, -0.5, 1], (count, 3)).T[..., None]
    return x, decay(x, a, b, c) + rng.normal(0, 0.03, (count, n))


def tightly(x, y):
    def slopes(x, a, b, _):
        return np.c_[np.exp(b * x), a * x * np.exp(b * x), x**0]

    return curve_fit(decay, x, y, START, jac=slopes, xtol=1e-15, ftol=1e-15)[0]


def against(case, ours, name, peer, judge):
    times = race(ours | {"peer": peer}, judge)
    for label in ours:
        show(f"{case}, {label}", times[label], name, times["peer"], least_digits=7)


def both_ways(x, y):
    return {
        "named, no start": lambda: af.fit_curve("exponential", x, y).params,
        "NumPy function": lambda: af.fit_curve(decay, x, y, start=START).params,
    }


def first_call(ours):
    x, (y,) = decays(1, 64)
    began = time.perf_counter()
    af.fit_curve(decay, x, y, start=START) if ours else curve_fit(decay, x, y, START)
    return (time.perf_counter() - began) * 1e3


def curves():
    import jax
    import optimistix

    heading("Curves")
    x, Y = decays(5000, 64)
    want = np.array([tightly(x, y) for y in Y[:50]])
    with jax.enable_x64(True):

        def in_jax(x, a, b, c):
            return a * jax.numpy.exp(b * x) + c

        def solve(y):
            solver = optimistix.LevenbergMarquardt(1e-8, 1e-8)
            misses = lambda params, y: in_jax(x, *params) - y  # noqa: E731
            return optimistix.least_squares(misses, solver, np.array(START), y, throw=False).value

        peer, on_device = jax.jit(jax.vmap(solve)), jax.numpy.asarray(Y)
        jitted = jax.jit(lambda Y: af.fit_curve(in_jax, x, Y, start=START).params)
        ours = both_ways(x, Y) | {
            "JAX function": lambda: af.fit_curve(in_jax, x, on_device, start=START).params,
            "under `jit`": lambda: jitted(on_device),
        }
        judge = lambda params: correct_digits(params[:50], want)  # noqa: E731
        against("5,000 curves of 64 points", ours, "optimistix", lambda: peer(on_device), judge)
    for n in (1_000_000, 64):
        x, (y,) = decays(1, n)
        against(
            f"one curve of {n:,} points",
            both_ways(x, y),
            "`curve_fit`",
            lambda x=x, y=y: curve_fit(decay, x, y, START)[0],
            lambda params, want=tightly(x, y): correct_digits(params, want),  # noqa: B008
        )
    own, theirs = (alone(first_call, ours)[0] for ours in (True, False))
    print(f"\nThe first call of a process, on 64 points: {own:.1f} ms, against {theirs:.1f} ms.")


def starts(seeds=100):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from random_curves import CURVES, reaches_the_optimum

    warnings.simplefilter("ignore")
    print(f"\n## Starting values\n\n| model | reached the optimum, of {seeds} |\n|---|--:|")
    for name in CURVES:
        print(
            f"| {name} | {sum(reaches_the_optimum(name, seed)[0] for seed in range(seeds))} |",
            flush=True,
        )
