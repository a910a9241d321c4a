"""What is drawn is the curve, on any scale and however fast it moves."""

import io

import numpy as np
import pytest
from matplotlib import pyplot

import arrayfit as af

rng = np.random.default_rng(2)


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return ax.lines[0].get_data()


@pytest.mark.parametrize("set_first", [True, False])
def test_a_line_and_its_band_on_logarithmic_axes(set_first):
    x = np.geomspace(1e-3, 1e5, 40)
    y = 2 + 3 * x + rng.normal(0, 0.1, 40)
    fit, ax = af.fit(x, y), pyplot.subplots()[1]
    if set_first:
        ax.set(xscale="log", yscale="log")
    af.plot.fit(fit, x, y, ax=ax).set(xscale="log", yscale="log")
    grid, line = np.log(drawn(ax))
    want = np.polyval(np.polyfit(x, y, 1), x)
    np.testing.assert_allclose(np.exp(np.interp(np.log(x), grid, line)), want, rtol=1e-3)
    band = np.log(ax.collections[1].get_paths()[0].vertices)
    assert np.diff(np.unique(band[:, 0])).max() < 0.05


def test_doses_that_include_zero():
    x = np.r_[0, np.geomspace(1e-9, 1e-3, 25)]
    y = 10 + 80 / (1 + (x / 2e-8) ** 1.5)
    ax = af.plot.fit(af.fit_curve("logistic4", x, y), x, y)
    ax.set_xscale("log")
    grid, line = drawn(ax)
    np.testing.assert_allclose(np.interp(np.log(x[1:]), np.log(grid[1:]), line[1:]), y[1:], 1e-3)


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("sine", lambda x: np.sin(2 * np.pi * 998 * x)),  # two cycles between 500 even points
        ("gaussian", lambda x: np.exp(-(((x - 0.7003) / 1e-4) ** 2))),
    ],
)
def test_a_fast_wave_and_a_narrow_peak(name, truth):
    x, between = np.linspace(0, 1, 30_000), rng.uniform(0, 1, 200_000)
    grid, line = drawn(af.plot.fit(af.fit_curve(name, x, truth(x)), x, truth(x)))
    np.testing.assert_allclose(np.interp(between, grid, line), truth(between), atol=0.02)


def test_no_line_joins_the_two_sides_of_a_pole():
    x = np.r_[np.linspace(0, 1.8, 20), np.linspace(2.3, 5, 20)]
    y = 1 / (x - 2)
    grid, line = drawn(af.plot.fit(af.fit_curve("rational01", x, y), x, y))
    assert not (line[1:] * line[:-1] < 0).any()
    assert np.abs(grid[np.isnan(line)] - 2).max() < 0.05
    assert np.nanmax(np.abs(line)) < 300


def test_a_density_follows_a_scale_that_is_set_later():
    x = rng.lognormal(0, 2, 8000)
    y = x * rng.lognormal(0, 0.1, 8000)
    ax = af.plot.predicted(af.fit(x, y, intercept=False), x, y)
    ax.set(xscale="log", yscale="log")
    np.testing.assert_array_equal(*drawn(ax))
    (mesh,) = ax.collections
    widths = np.diff(np.log(mesh.get_coordinates()[0, :, 0]))
    np.testing.assert_allclose(widths, widths[0])
    assert mesh.get_array().sum() == 8000
    assert y.min() / 10 < ax.get_xlim()[0] < y.min()


def test_the_prediction_band_of_a_weighted_fit_takes_a_weight():
    x = np.linspace(1, 5, 30)
    y = x / (1 + x) + rng.normal(0, 0.01, 30)
    fit = af.fit_curve("michaelis_menten", x, y, weights=np.full(30, 400))
    with pytest.raises(ValueError, match="weights="):
        af.plot.fit(fit, x, y, band="prediction")
    band = af.plot.fit(fit, x, y, band="prediction", weights=400).collections[1].get_paths()[0]
    want = af.fit_curve("michaelis_menten", x, y).interval([5.0], "prediction")[1]
    assert band.vertices[:, 1].max() == pytest.approx(want[0])


def test_a_surface_over_several_decades(monkeypatch):
    X = 10 ** rng.uniform([-4, 0], [2, 0.5], (60, 2))
    fit = af.fit(X, np.log(X[:, 0]), basis=[np.log])
    ax, meshes = pyplot.figure().add_subplot(projection="3d"), []
    monkeypatch.setattr(ax, "plot_surface", lambda *mesh, **_: meshes.append(mesh))
    af.plot.surface(fit, X, np.log(X[:, 0]), ax=ax)
    first, _, heights = meshes[0]
    assert np.diff(np.log10(first[0])).max() < 0.2
    np.testing.assert_allclose(heights, np.log(first), atol=1e-6)
