import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from problems import ordinary

import arrayfit as af

x, y = ordinary(p=1)


def rendered(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=40)
    return ax


def test_a_fit_with_its_band_on_each_backend(eager):
    arrays = [eager.array(a.astype(eager.widest)) for a in (x, y)]
    ax = rendered(af.plot.fit(af.fit(*arrays), *arrays, xlim=(-1, 1)))
    grid, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, np.polyval(np.polyfit(x[:, 0], y, 1), grid), atol=1e-4)
    lowest = ax.collections[1].get_paths()[0].vertices[:, 1].min()
    assert lowest == pytest.approx(af.fit(x, y).interval(grid)[0].min(), abs=1e-4)


def test_names_stay_text_and_dates_are_dates():
    name = r"$\broken{ cost$"
    table = pd.DataFrame({"day": pd.date_range("2020", periods=200), name: y})
    fits = {"_" + name: af.fit(table, name), "ridge": af.fit(table, name, penalty=af.Ridge(1))}
    ax = rendered(af.plot.fit(fits, table))
    shown = [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]
    assert shown == list(fits)
    assert ax.lines[0].get_xdata()[0] == 18262


def test_many_rows_become_a_density_that_counts_each():
    X, y = ordinary(n=20_000, p=2)
    fit = af.fit(X, y)
    _, given = pyplot.subplots()
    assert rendered(af.plot.predicted(fit, X, y, ax=given)) is given
    assert given.collections[0].get_array().sum() == 20_000
    axes = af.plot.diagnostics(fit, X, y)
    quantiles = rendered(axes[0, 1]).collections[0].get_offsets()
    residuals = y - fit.predict(X)
    assert len(quantiles) < 700
    np.testing.assert_allclose(quantiles[[0, -1], 1], np.sort(residuals)[[0, -1]] / residuals.std())
    assert rendered(af.plot.surface(fit, X, y)).name == "3d"


def test_a_penalised_fit_has_no_leverage_panel():
    axes = af.plot.diagnostics(af.fit(x, y, penalty=af.Ridge(1)), x, y)
    assert axes[1, 1].get_xlabel() == "actual y"


def test_refusals():
    X, Y = ordinary(p=3, k=2)
    with pytest.raises(ValueError, match="one numeric column"):
        af.plot.fit(af.fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="one target"):
        af.plot.predicted(af.fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="no gradient solver"):
        af.plot.convergence(af.compare(x, y, solvers="auto", backends="numpy"))
