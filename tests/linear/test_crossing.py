"""Every option in every setting gives the plain fit's answer, or is refused by name.

The table is the one in the docs, so the two cannot drift apart.
"""

from pathlib import Path

import dask.array as da
import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from libraries import host
from problems import ordinary

import arrayfit as af

X, y = ordinary(n=48, p=2)
X, CLUSTERS = X / X.std(axis=0), np.arange(48) % 8

# The options, and the word by which a refusal names them.
OPTIONS = {
    "none": ({}, None),
    "`intercept=False`": (dict(intercept=False), None),
    '`missing="drop"`': (dict(missing="drop"), None),
    '`solver="lstsq"`': (dict(solver="lstsq"), None),
    '`solver="gradient"`': (dict(solver="gradient"), "gradient"),
    "`Polynomial`": (dict(basis=af.Polynomial(2)), None),
    "`Fourier`": (dict(basis=af.Fourier(1, 9)), None),
    "`Spline(count)`": (dict(basis=af.Spline(1)), "Spline"),
    "your own basis": (dict(basis=[lambda X: X * X]), "basis"),
    "`Ridge`": (dict(penalty=af.Ridge(3.0)), None),
    "`Lasso`, `ElasticNet`": (dict(penalty=af.ElasticNet(0.1, standardize=True)), None),
    "`positive`": (dict(positive=True), None),
    "`Huber`, `Bisquare`": (dict(loss=af.Huber()), "loss"),
    "your own loss": (dict(loss=optax.log_cosh), "loss|gradient"),
    '`cov="HC3"`': (dict(cov="HC3"), "cov"),
    "`clusters`": (dict(clusters=CLUSTERS), "cluster"),
}


def numbers(fit, rows=X, at=()):
    """Fitted values, and standard errors where the fit has any."""
    fitted = host(fit.predict(rows))[at]
    return fitted if fit.history is not None else np.r_[fitted, fit.summary().stderr[at]]


def on_torch(options, _):
    torch = pytest.importorskip("torch")
    return numbers(af.fit(torch.asarray(X), torch.asarray(y), **options))


def under_jit(options, _):
    with jax.enable_x64(True):
        return numbers(jax.jit(lambda X, y: af.fit(X, y, **options))(X, y))


def with_weights(options, _):
    more = {name: np.r_[value, 0] for name, value in options.items() if name == "clusters"}
    weights = np.r_[np.ones(48), 0]
    return numbers(af.fit(np.r_[X, 9 * X[:1]], np.r_[y, 1e6], weights=weights, **options | more))


def as_groups(options, _):
    both = {name: np.tile(value, 2) for name, value in options.items() if name == "clusters"}
    fit = af.fit_groups(np.r_[2 * X, X], np.r_[-y, y], np.arange(96) // 48, **options | both)
    return numbers(fit, at=1)


def streamed(options, _):
    options = dict(options)
    stream = af.Accumulator(options.pop("basis", None), missing=options.pop("missing", "raise"))
    return numbers(stream.update(X[:20], y[:20]).update(X[20:], y[20:]).fit(**options))


def saved(options, folder):
    af.save(af.fit(X, y, **options), folder / "model")
    return numbers(af.load(folder / "model"))


SETTINGS = {
    "torch": on_torch,
    "`jit`": under_jit,
    "batch": lambda options, _: numbers(af.fit(np.stack([2 * X, X]), [-y, y], **options), at=1),
    "groups": as_groups,
    "weights": with_weights,
    "targets": lambda options, _: numbers(af.fit(X, np.c_[-y, y], **options), at=(..., 1)),
    "table": lambda options, _: numbers(af.fit(pd.DataFrame(X), y, **options), pd.DataFrame(X)),
    "sparse": lambda options, _: numbers(af.fit(scipy.sparse.csr_array(X), y, **options)),
    "stream": streamed,
    "Dask": lambda options, _: numbers(af.fit(da.from_array(X, 20), y, **options)),
    "saved": saved,
}


def documented():
    page = (Path(__file__).parents[2] / "docs" / "fitting.md").read_text()
    lines = [
        line
        for line in page.partition("## What goes together")[2].split("\n## ")[0].splitlines()
        if line.startswith("| ")
    ]
    header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {
        (row[0], setting): cell
        for row in rows
        for setting, cell in zip(header[1:], row[1:], strict=True)
    }


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("option", OPTIONS)
def test_each_pair(option, setting, tmp_path):
    options, word = OPTIONS[option]
    if documented()[option, setting] == "no":
        with pytest.raises((ValueError, TypeError), match=word):
            SETTINGS[setting](options, tmp_path)
    else:
        want = numbers(af.fit(X, y, **options))
        np.testing.assert_allclose(SETTINGS[setting](options, tmp_path), want, rtol=1e-6, atol=1e-6)
