"""The sweep's cases. Each is a label, a call of arrayfit, and peers' calls with the same answer."""

import compileall
import itertools
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import KFold

import arrayfit as af
import arrayfit.sklearn
from benchmarks.command_line import PEER
from benchmarks.data import regression

FOLDS = KFold(5, shuffle=True, random_state=0)  # those of fit_cv


def least_squares(X, y, weights=None):
    """Fitted values by arrayfit and by the faster of scikit-learn's two ways."""
    head = X[:50]
    peers = {
        "`Ridge`": lambda: (
            linear_model.Ridge(1e-10, solver="cholesky").fit(X, y, weights).predict(head)
        ),
        "`LinearRegression`": lambda: (
            linear_model.LinearRegression().fit(X, y, weights).predict(head)
        ),
    }
    if X.size > 5e6:
        del peers["`LinearRegression`"]
    return lambda: af.fit(X, y, weights=weights).predict(head), peers


def arrays():
    rng = np.random.default_rng(3)
    for n, p in [(73, 3), (1237, 11), (31_007, 23), (1_500_001, 1), (211_111, 57), (7001, 3000)]:
        yield f"{n:,} × {p:,}", *least_squares(*regression(n, p))
    X, y = regression(150_001, 37)
    yield "Fortran order", *least_squares(np.asfortranarray(X), y)
    yield "a strided view", *least_squares(X[::2, ::2], y[::2])
    yield "float32", *least_squares(X.astype("f4"), y.astype("f4"))
    yield "integers", *least_squares((100 * X).astype(int), y)
    yield "weights", *least_squares(X, y, rng.uniform(1, 3, len(y)))
    yield "correlated 0.99", *least_squares(*regression(150_001, 37, correlation=0.99))
    yield "1,000 targets", *least_squares(X[:9001], y[:9001, None] + rng.normal(size=(9001, 1000)))
    dummies = np.eye(301)[rng.integers(0, 301, 30_011)]
    yield "300 dummies", *least_squares(dummies[:, 1:], y[:30_011])
    yield "rank-deficient", *least_squares(np.c_[X, X[:, 0] + X[:, 1]], y)
    wide, target = regression(401, 5003)
    yield "401 × 5,003", *least_squares(wide, target)
    wide, target = np.r_[wide, wide[:1]], np.r_[target, 0]
    yield (
        "401 × 5,003 and a repeated row",
        lambda: af.fit(wide, target).coef,
        {"`LinearRegression`": lambda: linear_model.LinearRegression().fit(wide, target).coef_},
    )
    for rows in (7, 150_001):
        ours, peer = af.fit(X, y), linear_model.LinearRegression().fit(X, y)
        some, theirs = (X[:rows], y[:rows]), "`LinearRegression`"
        yield (
            f"`predict`, {rows:,} rows",
            partial(ours.predict, some[0]),
            {theirs: partial(peer.predict, some[0])},
        )
        yield (
            f"`score`, {rows:,} rows",
            lambda f=ours, a=some: f.score(*a).r2,
            {theirs: partial(peer.score, *some)},
        )


def libraries():
    import dask.array as da
    import jax
    import torch

    def in_jax(X, y):
        return jax.numpy.linalg.lstsq(X, y)[0]

    def in_torch(X, y):
        return torch.linalg.lstsq(X, y[:, None], driver="gels").solution[:, 0]

    jitted = jax.jit(af.lstsq), jax.jit(in_jax)
    for n, p in [(311, 7), (120_007, 43)]:
        X, y = np.random.default_rng(0).normal(size=(n, p)).astype("f4"), regression(n, 1, "f4")[1]
        J, T = (tuple(map(convert, (X, y))) for convert in (jax.numpy.asarray, torch.asarray))
        yield (
            f"JAX, {n:,} × {p}",
            partial(af.lstsq, *J),
            {"`jnp.linalg.lstsq`": partial(in_jax, *J)},
        )
        yield (
            f"JAX under `jit`, {n:,} × {p}",
            partial(jitted[0], *J),
            {"the same, jitted": partial(jitted[1], *J)},
        )
        yield f"torch, {n:,} × {p}", partial(af.lstsq, *T), {"torch `gels`": partial(in_torch, *T)}
    lazy = da.from_array(X, (17_001, -1)), da.from_array(y, 17_001)
    yield (
        "Dask, 8 chunks",
        partial(af.lstsq, *lazy),
        {"`da.linalg.lstsq`": lambda: da.linalg.lstsq(*lazy)[0].compute()},
    )

    def on_new_shapes(solve):
        sizes = itertools.count(1000)

        def run():
            padding = next(sizes) - 1000
            return solve(*(jax.device_put(np.r_[a[:1000], 0 * a[:padding]]) for a in (X, y)))

        return run

    yield (
        "JAX, a new shape each call",
        on_new_shapes(af.lstsq),
        {"`jnp.linalg.lstsq`": on_new_shapes(in_jax)},
    )


def tables():
    import pandas as pd
    import polars as pl
    import statsmodels.formula.api as smf

    for n in (211, 90_001):
        X, y = regression(n, 13)
        frame = pd.DataFrame(X).add_prefix("x")
        for name, table in dict(pandas=frame, Polars=pl.from_pandas(frame)).items():
            peer = {"`Ridge`": lambda t=table, y=y: linear_model.Ridge(1e-10).fit(t, y).coef_}
            yield f"{name}, {n:,} × 13", lambda t=table, y=y: af.fit(t, y).coef, peer
        frame = frame.assign(y=y, g=np.array(list("abcde"))[np.arange(n) % 5])
        formula = "y ~ x0 * g + I(x1**2)"
        yield (
            f"formula and errors, {n:,} rows",
            lambda t=frame, f=formula: np.sort(af.fit_formula(f, t).summary().stderr),
            {"`smf.ols`": lambda t=frame, f=formula: np.sort(smf.ols(f, t).fit().bse)},
        )


def features():
    from scipy.interpolate import LSQUnivariateSpline
    from scipy.optimize import curve_fit, nnls

    def cases(n):
        X, y = regression(n, 19, correlation=0.6)
        X /= X.std(axis=0)
        x = np.linspace(0, 3, n)
        decay = 3 * np.exp(-x) + np.random.default_rng(0).normal(0, 0.1, n)
        for name in ("Ridge", "Lasso"):
            ours, peer = getattr(arrayfit.sklearn, name)(0.05), getattr(linear_model, name)(0.05)
            yield (
                f"estimator `{name}`",
                lambda m=ours: m.fit(X, y).coef_,
                {f"`{name}`": lambda m=peer: m.fit(X, y).coef_},
            )
        yield (
            "`positive`",
            lambda: af.fit(X, y, positive=True, intercept=False).coef,
            {"`nnls`": lambda: nnls(X, y)[0]},
        )
        yield (
            "`fit_cv`, lasso",
            lambda: af.fit_cv(X, y, "lasso").mse,
            {"`LassoCV`": lambda: linear_model.LassoCV(cv=FOLDS).fit(X, y).mse_path_.mean(1)},
        )
        yield (
            "Huber",
            lambda: af.fit(X, y, loss=af.Huber()).coef,
            {"`HuberRegressor`": lambda: linear_model.HuberRegressor().fit(X, y).coef_},
        )
        yield (
            "quartic",
            lambda: af.fit(x, decay, basis=af.Polynomial(4)).coef,
            {"`np.polyfit`": lambda: np.polyfit(x, decay, 4)[3::-1]},
        )
        yield (
            "spline",
            lambda: af.fit(x, decay, basis=af.Spline([1, 2])).predict(x[:9]),
            {"`LSQUnivariateSpline`": lambda: LSQUnivariateSpline(x, decay, [1, 2])(x[:9])},
        )
        model = lambda x, a, k: a * np.exp(-k * x)  # noqa: E731
        yield (
            "curve",
            lambda: af.fit_curve(model, x, decay, start=[1, 2]).params,
            {"`curve_fit`": lambda: curve_fit(model, x, decay, [1, 2])[0]},
        )

    for n in (307, 100_003):
        yield from ((f"{name}, {n:,} rows", *runs) for name, *runs in cases(n))


def workflows():
    import statsmodels.api as sm
    import torch
    from sklearn import metrics

    def cases(n):
        X, y = regression(n, 9)
        A, labels = sm.add_constant(X), np.arange(n) * 7919 % (n // 41)
        fit, peer = af.fit(X, y), sm.OLS(y, A).fit()
        fitted, pieces = fit.predict(X), np.array_split(np.c_[X, y], 7)

        def in_batches():
            accumulator = af.Accumulator()
            for piece in pieces:
                accumulator.update(piece[:, :-1], piece[:, -1])
            return accumulator.fit().coef

        def joined():
            rows = np.concat(pieces)
            return linear_model.Ridge(1e-10).fit(rows[:, :-1], rows[:, -1]).coef_

        def looped():
            groups = np.split(np.argsort(labels), np.cumsum(np.bincount(labels))[:-1])
            return np.array([np.linalg.lstsq(A[rows], y[rows])[0][1:] for rows in groups])

        def backward(slopes):
            features = torch.asarray(X, requires_grad=True)
            slopes(features, torch.asarray(y)).sum().backward()
            return features.grad

        def by_torch(features, y):
            design = torch.nn.functional.pad(features, (1, 0), value=1)
            Q, R = torch.linalg.qr(design)  # the backward pass of `lstsq` takes n² memory
            return torch.linalg.solve_triangular(R, Q.T @ y[:, None], upper=True)[1:]

        four = [
            getattr(metrics, name)
            for name in ("mean_squared_error", "root_mean_squared_error", "mean_absolute_error")
        ] + [metrics.r2_score]
        yield "seven batches", in_batches, {"`Ridge`, joined": joined}
        yield "groups of 41", lambda: af.fit_groups(X, y, labels).coef, {"`lstsq`, looped": looped}
        yield (
            "fit and summary",
            lambda: af.fit(X, y).summary().stderr,
            {"`sm.OLS`": lambda: sm.OLS(y, A).fit().bse},
        )
        yield (
            "`interval`",
            lambda: fit.interval(X)[0],
            {"`get_prediction`": lambda: peer.get_prediction(A).conf_int()[:, 0]},
        )
        yield (
            "four metrics",
            lambda: af.metrics.evaluate(y, fitted),
            {"scikit-learn's": lambda: [metric(y, fitted) for metric in four]},
        )
        yield (
            "torch, with backward",
            partial(backward, lambda X, y: af.fit(X, y).coef),
            {"torch `qr`": partial(backward, by_torch)},
        )

    for n in (419, 170_003):
        yield from ((f"{name}, {n:,} rows", *runs) for name, *runs in cases(n))


def processes():
    """Each call is a new process, so its time includes Python's start and the imports."""

    compileall.compile_dir(af.__path__[0], quiet=1)  # as pip has done for the peers

    def output(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout

    def slopes(*arguments):
        return list(json.loads(output(*arguments))["coef"].values())

    def first(code):
        data = "import numpy as np; X = np.sin(np.arange(2177.0) ** 2).reshape(-1, 7); y = X.sum(1)"
        return lambda: json.loads(output("-c", f"{data}; {code}; print(coef.tolist())"))

    yield (
        "first fit of a process",
        first("import arrayfit as af; coef = af.fit(X, y).coef"),
        {"`Ridge`": first("from sklearn.linear_model import *; coef = Ridge(0).fit(X, y).coef_")},
    )
    yield (
        "first fit under `jit`",
        first("import jax, arrayfit as af; coef = jax.jit(af.lstsq)(X, y)"),
        {
            "`jnp.linalg.lstsq`": first(
                "import jax; coef = jax.jit(jax.numpy.linalg.lstsq)(X, y)[0]"
            )
        },
    )
    with TemporaryDirectory() as folder:
        for n in (509, 600_011):
            path, header = Path(folder) / "table.csv", ",".join("abcdefghijky")
            table = np.column_stack(regression(n, 11))
            np.savetxt(path, table, "%.7g", ",", header=header, comments="")
            yield (
                f"`arrayfit fit`, {n:,} rows",
                partial(slopes, "-m", "arrayfit", "fit", path, "--target", "y", "--json"),
                {"pandas and scikit-learn": partial(slopes, "-c", PEER, path)},
            )


FAMILIES = arrays, libraries, tables, features, workflows, processes
