"""`save` and `load`. The folder `models` holds a file of each format version, which must stay."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from libraries import host
from problems import ordinary
from scipy import optimize, stats

import arrayfit as af
from arrayfit.backends import tree_leaves

STEPS = np.arange(60)
TABLE = pd.DataFrame(
    {
        "x": 1 + STEPS / 8,
        "k": STEPS % 3,
        "g": np.array(list("ab"))[STEPS % 2],
        "flag": STEPS % 5 < 2,
    }
)
TABLE = TABLE.assign(
    day=pd.date_range("2024", periods=60)[STEPS * 7 % 60], y=np.exp(STEPS / 30) + np.sin(STEPS) / 9
)
XY = TABLE[["x", "y"]]

FITS = {
    "table": lambda: af.fit(TABLE, "y", clusters="k"),
    "polynomial": lambda: af.fit(TABLE[["x", "g", "y"]], "y", basis=af.Polynomial(3)),
    "spline": lambda: af.fit(XY, "y", basis=af.Spline([3, 5]), loss=af.Huber()),
    "fourier": lambda: af.fit(XY, "y", basis=af.Fourier(2, 20), penalty=af.Lasso(0.01)),
    "formula": lambda: af.fit_formula(
        "log(y) ~ poly(x, 2) * g + C(k) + bs(day, df=4) + I(x > 3):flag", TABLE
    ),
    "groups": lambda: af.fit_groups(TABLE[["x", "g", "y"]], "y", "g", cov="HC1"),
    "stepwise": lambda: af.stepwise(TABLE, "y").fit,
    "curve": lambda: af.fit_curve("exponential", XY, "y"),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.filterwarnings("ignore::arrayfit.RankWarning")
def test_every_bit_returns_and_version_1_still_opens(name, tmp_path):
    fit = FITS[name]()
    af.save(fit, tmp_path / "m")
    again, old = (
        af.load(tmp_path / "m"),
        af.load(Path(__file__).parents[1] / "models" / f"{name}.v1"),
    )
    for kept, back in zip(*(tree_leaves(each._estimates) for each in (fit, again)), strict=True):
        np.testing.assert_array_equal(back, kept, strict=True)
    np.testing.assert_array_equal(again.predict(TABLE[7:9]), fit.predict(TABLE[7:9]))
    assert (str(again.summary()), again.equation()) == (str(fit.summary()), fit.equation())
    np.testing.assert_allclose(old.predict(TABLE), fit.predict(TABLE), rtol=1e-7)
    np.testing.assert_allclose(old.summary().stderr, fit.summary().stderr, rtol=1e-6)
    assert old.names == fit.names


def test_from_and_to_each_backend(eager, tmp_path):
    X, Y = ordinary(dtype="float32", k=2, batch=(2,))
    fit = eager.fit(X, Y)
    af.save(fit, tmp_path / "m")
    np.testing.assert_array_equal(af.load(tmp_path / "m").coef, host(fit.coef), strict=True)
    np.testing.assert_allclose(
        eager.predict(af.load(tmp_path / "m"), X), eager.predict(fit, X), atol=1e-5
    )
    if eager.module != "array_api_strict":
        assert type(af.load(tmp_path / "m", eager.module, eager.device).coef) is type(fit.coef)


def test_what_needs_python_is_refused(tmp_path):
    def halved(x):
        return x / 2

    for fit in (
        af.fit(XY, "y", basis=[np.log]),
        af.fit_curve(lambda x, a: a * x, XY, "y"),
        af.fit_formula("y ~ halved(x)", XY),
        af.fit_formula("y ~ x.clip(2)", XY),
    ):
        with pytest.raises((TypeError, ValueError), match="saved"):
            af.save(fit, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def edited(tmp_path, change):
    af.save(af.fit_formula("y ~ log(x)", XY), tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as old, zipfile.ZipFile(tmp_path / "edited", "w") as new:
        header = json.loads(old.read("model.json"))
        change(header)
        for name in old.namelist():
            new.writestr(name, json.dumps(header) if name == "model.json" else old.read(name))
    return tmp_path / "edited"


@pytest.mark.parametrize(
    "term",
    [
        "__import__('os').getpid()",
        "np.load('x')",
        "log(x).__class__",
        "I([x for x in x])",
        "I(x + 9**9**9)",
        "C(x, _context=1)",
        "I(x == '`' + open('x') + '`')",
        "exec(x)",
    ],
)
def test_a_formula_is_checked_again_on_loading(tmp_path, term):
    def change(header):
        header["model"]["table"]["formula"]["right"]["terms"][1] = [["python", term]]

    with pytest.raises(ValueError, match="saved formula cannot hold"):
        af.load(edited(tmp_path, change))


def test_damage_and_newer_versions(tmp_path):
    with pytest.raises(ValueError, match="version 3.*Upgrade"):  # noqa: RUF043
        af.load(edited(tmp_path, lambda header: header.update(version=3)))
    whole, want = (tmp_path / "m").read_bytes(), af.load(tmp_path / "m").interval(XY)
    for position in range(0, len(whole), 37):
        flipped = whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :]
        for content in (whole[:position], flipped):
            (tmp_path / "bad").write_bytes(content)
            try:
                fit = af.load(tmp_path / "bad")
            except ValueError as error:
                assert "damaged" in str(error)  # noqa: PT017
            else:  # the byte was one that a zip file does not use
                np.testing.assert_array_equal(fit.interval(XY), want)


def test_a_formula_of_version_1_keeps_its_arithmetic(tmp_path):
    """There a sum of booleans was their logical or, and a comparison with NaN was false."""
    X = np.c_[np.ones(60), (TABLE.flag | (TABLE.k > 0)) + TABLE.x, TABLE.k == 2]
    want = X @ np.linalg.lstsq(X, TABLE.y)[0]
    old = af.load(Path(__file__).parents[1] / "models" / "arithmetic.v1")
    af.save(old, tmp_path / "m")
    for each in (old, af.load(tmp_path / "m")):
        np.testing.assert_allclose(each.predict(TABLE), want)


def test_groups_with_their_own_transforms_open_from_version_2():
    fit = af.load(Path(__file__).parents[1] / "models" / "groups.v2")
    for label, rows in TABLE.groupby("g"):
        slope, constant = np.polyfit(rows.x, rows.y, 1)
        np.testing.assert_allclose(fit.predict(rows), constant + slope * rows.x)
        assert fit.coef[list(fit.groups).index(label), 0] == pytest.approx(slope * rows.x.std())


def saturating(x, vmax, km):
    return vmax * x / (km + x)


def batch_of_curves():
    """x, two members' y, of which the second lacks a value, and weights, of which one is zero."""
    x = 0.5 + STEPS / 6
    y = np.stack([saturating(x, 5, 2), saturating(x, 9, 4)]) + np.sin(STEPS**2) / 9
    y[1, 7] = np.nan
    return x, y, np.where(STEPS == 3, 0, 1.5 + STEPS % 4)


@pytest.mark.parametrize("version", [1, 2])
def test_a_weighted_batch_of_curves_opens_whole(version):
    """The files hold `fit_curve("michaelis_menten", x, y, weights=weights, missing="drop")`."""
    fit = af.load(Path(__file__).parents[1] / "models" / f"curves.v{version}")
    (x, y, weights), summary = batch_of_curves(), fit.summary()
    assert [list(each) for each in (fit.n_obs, fit.n_dropped, fit.rank)] == [
        [59, 58],
        [0, 1],
        [2, 2],
    ]
    assert fit.has_weights
    upper = fit.interval([3.0], "prediction", weights=2.0)[1]
    for i in range(2):
        kept = (weights > 0) & ~np.isnan(y[i])
        u, v, w = x[kept], y[i, kept], weights[kept]
        params, cov = optimize.curve_fit(saturating, u, v, [5, 2], w**-0.5, xtol=1e-14, ftol=1e-14)
        rss, df = w @ (v - saturating(u, *params)) ** 2, len(u) - 2
        np.testing.assert_allclose(fit.params[i], params, rtol=1e-7)
        np.testing.assert_allclose(summary.cov[i], cov, rtol=1e-5)
        np.testing.assert_allclose(fit.stderr[i], np.diag(cov) ** 0.5, rtol=1e-5)
        assert summary.sigma[i] == pytest.approx((rss / df) ** 0.5)
        assert summary.r2[i] == pytest.approx(1 - rss / (w @ (v - np.average(v, weights=w)) ** 2))
        slope = saturating(3, *params) * np.array([1 / params[0], -1 / (params[1] + 3)])
        half = stats.t.ppf(0.975, df) * np.sqrt(slope @ cov @ slope + rss / df / 2)
        assert upper[i, 0] == pytest.approx(saturating(3, *params) + half)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.filterwarnings("ignore::arrayfit.RankWarning")
def test_the_manual_names_every_array_and_key(name, tmp_path):
    af.save(FITS[name](), tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as archive:
        header = json.loads(archive.read("model.json"))
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")
    schema = manual[manual.index("**Format, version") :]
    assert [key for key in (*header, *header["arrays"]) if f"`{key}`" not in schema] == []
