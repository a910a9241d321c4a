"""Seeded problems whose wave, peak, step or pole is hard to find, with the true values of y."""

import warnings

import numpy as np

import arrayfit as af


def _count(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def even_times(rng):
    """The times, and the highest frequency to hide in them."""
    return np.arange(_count(rng, 30, 20_000), dtype=float), 0.49


def uneven_times(rng):
    n = _count(rng, 40, 3000)
    return rng.uniform(0, n, n), 3.0


def thinned_times(rng):
    n = _count(rng, 60, 3000)
    return rng.choice(10 * n, n, replace=False).astype(float), 0.49


def nightly_times(rng):
    """A few hours on some of the nights of three seasons."""
    n = _count(rng, 100, 400)
    return 365.0 * rng.integers(3, size=n) + rng.integers(150, size=n) + rng.uniform(0, 0.3, n), 12


def burst_times(rng):
    length, bursts = _count(rng, 30, 1500), rng.integers(2, 6)
    starts = np.cumsum(length * rng.uniform(2, 20, bursts))
    return (starts[:, None] + np.arange(length)).ravel(), 0.49


def wave(name, times):
    def draw(rng):
        t, highest = times(rng)
        count = int(name[-1]) if name[-1].isdigit() else 1
        rates = 2 * np.pi * highest * rng.uniform(0.02, 1, count)
        if name.startswith("fourier"):
            rates = rates[0] * np.arange(1, count + 1)
        y = sum(rng.uniform(0.5, 2) * np.sin(rate * t + rng.uniform(0, 7)) for rate in rates)
        return name, t, y + 5 * name.startswith("fourier")

    return draw


def _axis(rng):
    """Points from 0 to 1 in any order, and a place and a width of a few of their gaps."""
    n = _count(rng, 200, 40_000)
    x = np.linspace(0, 1, n) if rng.random() < 0.5 else rng.uniform(0, 1, n)
    return x, lambda: (rng.uniform(0.05, 0.95), rng.uniform(3, 10) / n)


def peak(count, broad=False):
    def draw(rng):
        x, place = _axis(rng)
        places = [(0.5, 0.3)] * broad + [place() for _ in range(count - broad)]
        heights = rng.choice([-1, 1], count) * rng.uniform(0.5, 2, count)
        y = sum(
            a * np.exp(-(((x - m) / w) ** 2)) for a, (m, w) in zip(heights, places, strict=True)
        )
        return f"gaussian{count}", x, y

    return draw


def sharp(name, shape):
    def draw(rng):
        x, place = _axis(rng)
        with np.errstate(all="ignore"):
            return (
                name,
                x,
                rng.choice([-2, 2]) * np.nan_to_num(shape(x, *place(), rng.choice([-1, 1]))),
            )

    return draw


def pole(above, below):
    def draw(rng):
        x = np.sort(rng.uniform(0, 1, _count(rng, 30, 8000)))
        roots = np.r_[rng.uniform(0.1, 0.9), rng.uniform(-1, 2, below - 1)]
        x = x[np.abs(x[:, None] - roots).min(axis=1) > 10 ** rng.uniform(-3, -1)]
        y = np.polyval(rng.normal(size=above + 1), x) / np.polyval(np.poly(roots), x)
        return f"rational{above}{below}", x, y / np.median(np.abs(y))

    return draw


TIMES = [even_times, uneven_times, thinned_times, nightly_times, burst_times]
PROBLEMS = {
    **{
        f"{name} at {times.__name__}": wave(name, times)
        for name in ("sine", "sine2", "fourier", "fourier3")
        for times in TIMES
    },
    "a narrow peak": peak(1),
    "three narrow peaks": peak(3),
    "a narrow peak on a broad one": peak(2, broad=True),
    "a logistic step": sharp("logistic", lambda x, m, w, s: 1 / (1 + np.exp(s * (x - m) / w))),
    "a gompertz step": sharp("gompertz", lambda x, m, w, s: 1 + np.exp(-np.exp(s * (x - m) / w))),
    "a steep dose": sharp("logistic4", lambda x, m, w, _: 1 + 1 / (1 + (x / m) ** (m / w))),
    "a narrow weibull": sharp(
        "weibull", lambda x, m, w, _: (x / m) ** (m / w - 1) * np.exp(-((x / m) ** (m / w)))
    ),
    "a brief decay": sharp("exponential", lambda x, _, w, __: 1 + np.exp(-x / w)),
    "a pole": pole(1, 1),
    "a pole under a parabola": pole(2, 1),
    "two poles": pole(2, 2),
}


def is_found(problem, seed):
    """Whether the fit converges, and explains the data as well as the true curve does."""
    rng = np.random.default_rng(seed)
    name, x, truth = PROBLEMS[problem](rng)
    noise = 10 ** rng.uniform(-2.5, -1) * rng.normal(size=len(x))
    with warnings.catch_warnings(action="ignore"):
        fit = af.fit_curve(name, 7 * x, truth + noise)
    return fit.converged and np.sum((fit.predict(7 * x) - truth - noise) ** 2) <= np.sum(noise**2)
