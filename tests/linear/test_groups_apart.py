"""Each group of a table is fitted as if it were alone, its levels and transforms included."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import arrayfit as af

pytestmark = pytest.mark.filterwarnings("ignore::arrayfit.RankWarning")

rng = np.random.default_rng(8)
SOILS = {"east": ["clay", "loam", "sand"], "north": ["loam", "sand"], "west": ["sand"]}
DATA = pd.concat(
    pd.DataFrame(
        {"site": site, "soil": rng.choice(soils, n), "rain": rng.uniform(i + 1, 5 * i + 4, n)}
    )
    for i, ((site, soils), n) in enumerate(zip(SOILS.items(), (50, 31, 33), strict=True))
).sample(frac=1, random_state=0, ignore_index=True)
DATA["crop"] = 20 + DATA.rain + 5 * (DATA.soil == "sand") + rng.normal(size=len(DATA))
DATA.loc[3, "crop"] = np.nan


def by_formula(formula, **options):
    return lambda data, groups: af.fit_formula(formula, data, groups=groups, **options)


def by_table(columns=("soil", "rain"), **options):
    def fit(data, groups):
        if groups is None:
            return af.fit(data[[*columns, "crop"]], "crop", missing="drop", **options)
        return af.fit_groups(
            data[[*columns, "crop", "site"]], "crop", groups, missing="drop", **options
        )

    return fit


FITS = {
    "table": by_table(),
    "table through the origin": by_table(intercept=False),
    "polynomial": by_table(basis=af.Polynomial(2)),
    "spline": by_table(basis=af.Spline(1), cov="HC1"),
    "levels": by_formula("crop ~ soil * rain"),
    "sums": by_formula("crop ~ C(soil, contr.sum) + rain"),
    "computed levels": by_formula("crop ~ rain + I(rain > 5) + C(rain // 9)"),
    "scale": by_formula("crop ~ scale(rain) + soil"),
    "poly": by_formula("crop ~ poly(rain, 2)", weights="rain"),
    "bs": by_formula("crop ~ bs(rain, df=5)"),
    "left side": by_formula("scale(crop) ~ center(rain)"),
    "inside a term": by_formula("crop ~ I(center(rain)^2) + log(rain)"),
}


@pytest.mark.parametrize("name", FITS)
def test_each_group_is_as_if_alone(name, tmp_path):
    grouped = FITS[name](DATA, "site")
    copies = [grouped, pickle.loads(pickle.dumps(grouped))]
    if name != "sums":
        af.save(grouped, tmp_path / "m")
        copies.append(af.load(tmp_path / "m"))
    for fit in copies:
        summary, weights = fit.summary(), "rain" if name == "poly" else None
        for i, (site, rows) in enumerate(DATA.groupby("site")):
            alone = FITS[name](rows, None)
            own = [fit.names.index(each) for each in alone.names]
            np.testing.assert_allclose(fit.coef[i, own], alone.coef, atol=1e-9)
            assert np.isnan(np.delete(fit.coef[i], own)).all()
            assert fit.intercept[i] == pytest.approx(alone.intercept, abs=1e-9)
            stderr = summary.stderr[i]
            np.testing.assert_allclose(stderr[~np.isnan(stderr)], alone.summary().stderr)
            for table, groups in ((rows, None), (rows.drop(columns="site"), [site] * len(rows))):
                np.testing.assert_allclose(fit.predict(table, groups), alone.predict(rows))
                np.testing.assert_allclose(fit.interval(table, groups=groups), alone.interval(rows))
                assert fit.score(table, groups=groups).mse[i] == pytest.approx(
                    alone.score(rows).mse
                )
            np.testing.assert_allclose(
                af.diagnostics(fit, DATA, weights=weights).leverage[rows.index],
                af.diagnostics(alone, rows, weights=weights).leverage,
            )


@pytest.mark.parametrize("name", ["table", "levels", "scale"])
def test_a_level_that_only_other_groups_saw(name):
    fit = FITS[name](DATA, "site")
    new = pd.DataFrame({"soil": ["clay", "loam", "sand"], "rain": 3.5, "crop": 25.0})
    unknown = [[soil not in soils for soil in new.soil] for soils in SOILS.values()]
    assert np.isnan(fit.predict(new)).tolist() == unknown
    assert np.isnan(fit.predict(pl.from_pandas(new.assign(site="north")))).tolist() == unknown[1]
    assert np.isnan(fit.interval(new.assign(site="west"))[0]).tolist() == unknown[2]
    with pytest.raises(ValueError, match=r"group 'north'.*'clay' at row 0"):
        fit.score(new.assign(site="north"))
    with pytest.raises(ValueError, match="'peat'"):
        fit.predict(new.assign(site="east", soil="peat"))


@pytest.mark.parametrize("fit", [by_table(["soil"]), by_formula("crop ~ soil")])
def test_a_group_with_nothing_but_its_mean(fit):
    got = fit(DATA, "site").predict({"site": ["west", "west"], "soil": ["sand", "loam"]})
    np.testing.assert_allclose(got, [DATA.crop[DATA.site == "west"].mean(), np.nan])


def test_a_penalty_does_not_see_the_levels_of_other_groups():
    fit = by_table(penalty=af.Ridge(4.0))
    rows = DATA[DATA.site == "north"]
    np.testing.assert_allclose(fit(DATA, "site").predict(rows), fit(rows, None).predict(rows))


@pytest.mark.parametrize("name", ["table", "scale"])
def test_a_group_without_a_row_that_counts_leaves_the_others_right(name):
    data = DATA.assign(crop=DATA.crop.where(DATA.site != "west"))
    with pytest.warns(af.ConvergenceWarning, match="'west'"):
        fit = FITS[name](data, "site")
    want = FITS[name](DATA, "site").predict(DATA)
    np.testing.assert_allclose(fit.predict(data), np.where(DATA.site == "west", np.nan, want))


def test_diagnostics_with_labels_beside_the_table():
    fit = FITS["scale"](DATA, "site")
    np.testing.assert_array_equal(
        af.diagnostics(fit, DATA.drop(columns="site"), groups=DATA.site), af.diagnostics(fit, DATA)
    )
