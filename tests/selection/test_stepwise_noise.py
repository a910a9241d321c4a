"""Stepwise selection with nearly as many columns as rows, or more."""

import numpy as np
import pandas as pd
import pytest

import arrayfit as af

SHAPES = [(25, 120, "both"), (40, 39, "forward"), (30, 28, "backward"), (60, 55, "both")]


@pytest.mark.parametrize(("n", "p", "direction"), SHAPES)
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_noise_is_not_fitted(n, p, direction, criterion):
    sizes = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(n, p)), rng.normal(size=n)
        sizes.append(len(af.stepwise(X, y, direction=direction, criterion=criterion).selected))
    assert np.median(sizes) == 0
    assert max(sizes) < n / 4


@pytest.mark.parametrize(("n", "p", "direction"), SHAPES)
@pytest.mark.parametrize("noise", [0, 1e-7, 0.1])
def test_a_real_relation_is_found(n, p, direction, noise):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p))
    y = 4 + X[:, [2, 11, 17]] @ [3, -2, 1] + noise * rng.normal(size=n)
    found = af.stepwise(X, y, direction=direction)
    assert found.selected == [2, 11, 17]
    want = np.linalg.lstsq(np.c_[np.ones(n), X[:, found.selected]], y)[0]
    np.testing.assert_allclose(found.fit.coef, want[1:])
    assert found.steps[-1].df_residual == n - 4
    assert ("chance" in str(found)) == (noise > 0)


@pytest.mark.parametrize("direction", ["both", "backward"])
def test_an_exact_relation_of_every_column_is_kept(direction):
    X = np.random.default_rng(2).normal(size=(10, 8))
    assert af.stepwise(X, X @ 3.0 ** np.arange(8), direction=direction).selected == [*range(8)]


def test_all_models_have_the_same_rows():
    """A column is not preferred for lacking the rows that are hard to fit."""
    rng = np.random.default_rng(4)
    table = pd.DataFrame(rng.normal(size=(80, 3)), columns=["a", "b", "gappy"])
    table["y"] = table.a + rng.normal(size=80)
    table.loc[table.y.abs() > 1.5, "gappy"] = np.nan
    found, want = af.stepwise(table, "y", missing="drop"), af.stepwise(table.dropna(), "y")
    assert found.selected == want.selected
    np.testing.assert_allclose([s.rss for s in found.steps], [s.rss for s in want.steps])
    assert found.summary().n_dropped == table.gappy.isna().sum()
