"""Dataframes and formulas."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from sklearn.model_selection import train_test_split

import arrayfit as af

rng = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "area": rng.uniform(40, 200, 90),
        "city": rng.choice(["Oslo", "Bern", "Rome"], 90),
        "rooms": rng.integers(1, 6, 90),
        "lift": rng.random(90) < 0.5,
        "sold": pd.date_range("2020-01-01", periods=90, freq="7D"),
    }
)
SALES["price"] = 3 * SALES.area + 50 * (SALES.city == "Oslo") + rng.normal(0, 9, 90)
WANT = smf.ols(
    "price ~ area + city + rooms + I(1 * lift) + day", SALES.assign(day=18262 + 7 * np.arange(90))
).fit()
NAMES = ("area", "city[T.Oslo]", "city[T.Rome]", "rooms", "lift", "sold")
COEF = WANT.params.to_numpy()[[3, 1, 2, 4, 5, 6]]

KINDS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "objects": lambda frame: frame.astype(object),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "extension arrays": lambda frame: {name: c.array for name, c in frame.convert_dtypes().items()},
    "dict": lambda frame: {name: column.to_numpy() for name, column in frame.items()},
}


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def table(request):
    return request.param


def test_names_dummies_and_dates(table):
    X = table(SALES.drop(columns="price"))
    for fit in (af.fit(X, table(SALES)["price"]), af.fit(table(SALES), "price")):
        assert fit.names == NAMES
        np.testing.assert_allclose(fit.coef, COEF, rtol=1e-8)
    assert fit.equation().startswith("price = ")
    shuffled = SALES[SALES.columns[::-1]].assign(extra="x")
    np.testing.assert_allclose(fit.predict(table(shuffled)), WANT.fittedvalues)
    assert fit.score(table(shuffled)).r2 == pytest.approx(WANT.rsquared)


@pytest.mark.parametrize("column", ["area", "city", "rooms", "lift", "sold"])
def test_a_missing_value_of_each_kind(table, column):
    holed = SALES.convert_dtypes()
    holed.loc[4, column] = None
    holed = holed.astype(object).where(holed.notna(), None).infer_objects()
    with pytest.raises(ValueError, match=f"NaN at row 4.*{column}"):
        af.fit(table(holed), "price")
    want = af.fit(SALES.drop(4), "price")
    for fit in (
        af.fit(table(holed), "price", missing="drop"),
        af.fit_formula("price ~ .", table(holed)),
    ):
        assert (fit.n_obs, fit.summary().n_dropped) == (89, 1)
        fitted = fit.predict(table(holed))
        assert np.flatnonzero(np.isnan(fitted)).tolist() == [4]
        np.testing.assert_allclose(np.delete(fitted, 4), want.predict(SALES.drop(4)))
        assert fit.score(table(holed)).r2 == pytest.approx(want.summary().r2)


@pytest.mark.parametrize(
    "make", [lambda t: af.fit(t, "price"), lambda t: af.fit_formula("price ~ .", t)]
)
def test_predicting_names_what_is_wrong(table, make):
    fit = make(table(SALES))
    with pytest.raises(ValueError, match=r"'city' has the level 'Lima' at row 0"):
        fit.predict(table(SALES.assign(city="Lima")))
    with pytest.raises(ValueError, match=r"no column 'area'. Did you mean 'Area'"):
        fit.predict(table(SALES.rename(columns={"area": "Area"})))
    with pytest.raises(TypeError, match="'rooms' held numbers"):
        fit.predict(table(SALES.assign(rooms="two")))
    np.testing.assert_allclose(fit.predict(table(SALES[5:6])), WANT.fittedvalues[5])


def test_declared_order_unused_levels_and_no_intercept():
    cities = pd.Categorical(SALES.city, ["Lima", "Rome", "Oslo", "Bern"])
    as_enum = pl.from_pandas(SALES).with_columns(
        pl.col("city").cast(pl.Enum(list(cities.categories)))
    )
    ordered = SALES.assign(city=cities.as_ordered())[["city"]]
    for frame in (
        ordered,
        as_enum[["city"]],
        pa.Table.from_pandas(ordered.set_axis(SALES.area.to_numpy())),
    ):
        assert af.fit(frame, SALES.price).names == ("city[T.Oslo]", "city[T.Bern]")
    means = af.fit(SALES[["city"]], SALES.price, intercept=False)
    np.testing.assert_allclose(means.coef, SALES.groupby("city").price.mean())
    only_in_dropped = SALES.assign(price=SALES.price.where(SALES.city != "Bern"))
    fit = af.fit(only_in_dropped, "price", missing="drop")
    assert "city[T.Oslo]" not in fit.names
    assert fit.score(only_in_dropped).r2 == pytest.approx(fit.summary().r2)
    assert np.nansum(af.diagnostics(fit, only_in_dropped).leverage) == pytest.approx(fit.rank)


def test_dates_mean_the_same_in_each_form():
    fit = af.fit(SALES[["sold"]], SALES.price)
    want = fit.predict(SALES)
    for dates in (
        SALES.sold.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        SALES.sold.astype("M8[ns]"),
        pl.from_pandas(SALES.sold).cast(pl.Date),
        SALES.sold.dt.date,
    ):
        np.testing.assert_allclose(fit.predict({"sold": dates}), want)
    assert fit.predict({"sold": datetime.date(2020, 1, 1)}) == pytest.approx(want[0])


def test_groups_streams_bases_and_splits(table):
    data = table(SALES[["area", "city", "price"]])
    want = smf.ols("price ~ area * city", SALES).fit().fittedvalues
    grouped = af.fit_groups(data, "price", "city")
    assert (list(grouped.groups), grouped.names) == (["Bern", "Oslo", "Rome"], ("area",))
    np.testing.assert_allclose(grouped.predict(data), want)
    np.testing.assert_allclose(
        af.fit_formula("price ~ area", data, groups="city").predict(data), want
    )

    want = smf.ols("price ~ area + I(area**2) + city", SALES).fit().params.to_numpy()[[3, 4, 1, 2]]
    stream = af.Accumulator(af.Polynomial(2), levels={"city": ["Bern", "Oslo", "Rome"]})
    for _, part in SALES.groupby("city"):
        stream = pickle.loads(
            pickle.dumps(stream.update(table(part[["area", "city", "price"]]), "price"))
        )
    for fit in (stream.fit(), af.fit(data, "price", basis=af.Polynomial(2))):
        assert fit.names == ("area", "area^2", "city[T.Oslo]", "city[T.Rome]")
        np.testing.assert_allclose(fit.coef, want, rtol=1e-7)
    if not isinstance(data, dict):
        _, test, _, y_test = af.split(data, SALES.price.to_numpy())
        assert type(test) is type(data)
        np.testing.assert_allclose(np.asarray(test["price"], float), y_test)


def test_formulas_read_as_in_r():
    def halved(values):
        return values / 2

    data = SALES.rename(columns={"area": "floor.area"}).assign(rooms=SALES.rooms.astype("i1") * 20)
    fit = af.fit_formula("log(price) ~ halved(floor.area) + I(rooms^2) + factor(lift)", data)
    want = smf.ols("np.log(price) ~ I(area / 2) + I((20.0 * rooms)**2) + I(1 * lift)", SALES).fit()
    np.testing.assert_allclose(fit.summary().stderr, want.bse)
    assert fit.score(data).r2 == pytest.approx(want.rsquared)
    roots = af.fit_formula("price ~ sqrt(area - 60) + poly(rooms, 2)", SALES)
    assert roots.summary().n_dropped == (SALES.area < 60).sum()
    np.testing.assert_allclose(roots.predict(SALES[:9]), roots.predict(SALES)[:9])
    assert af.fit_formula("cbind(price, log(area)) ~ rooms - 1", SALES).coef.shape == (1, 2)


def test_float32_and_long_integers_keep_their_kind():
    assert (
        af.fit(SALES[["area"]].astype("f4").assign(city=SALES.city), SALES.price).coef.dtype == "f4"
    )
    times = pd.DataFrame({"t": 1_750_000_000_000_000_000 + np.arange(90)})
    np.testing.assert_allclose(af.fit(times, np.arange(90.0)).coef, [1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: af.fit(SALES.assign(id=[f"n{i}" for i in range(90)]), "price"),
            "'id' has 90 different",
        ),
        (lambda: af.fit(SALES.assign(area=["?", *map(str, range(89))]), "price"), r"'\?' at row 0"),
        (lambda: af.fit(SALES.assign(area=["?", *range(89)]), "price"), "'area' holds"),
        (lambda: af.fit(SALES.assign(t=2**60 + np.arange(90)), "price"), "'t' holds long"),
        (lambda: af.fit(SALES, "city"), "holds text"),
        (lambda: af.fit(SALES, "prise"), "Did you mean 'price'"),
        (lambda: af.fit(np.ones((3, 1)), "price"), "not a table"),
        (lambda: af.fit(SALES.sort_values("area"), SALES.price), "another order"),
        (lambda: af.fit(pl.from_pandas(SALES).lazy(), "price"), "Collect"),
        (lambda: af.Accumulator().update(SALES[:1], "price").update(SALES, "price"), "levels="),
        (lambda: af.Accumulator().update(SALES, "price").fit(intercept=False), "intercept=False"),
        (lambda: af.fit_formula("price ~ aera", SALES), "Did you mean 'area'"),
        (lambda: af.fit_formula("price ~ (area", SALES), "cannot be read"),
        (lambda: af.fit_formula("area + rooms", SALES), "needs the form"),
        (lambda: af.fit_formula("price ~ lag(area)", SALES), "other rows"),
        (lambda: af.fit_formula("price ~ I(area - area.min())", SALES), "other rows"),
        (lambda: af.fit_formula("price ~ ns(area)", SALES), "nor a known function"),
        (lambda: af.fit_formula("price ~ area * rooms", SALES).predict([[1, 2, 2]]), "a table"),
        (lambda: af.fit(SALES[["area"]], SALES.price).predict(SALES.rooms), "no column 'area'"),
        (lambda: af.fit({"area": SALES.area[::-1]}, SALES.price), "another order"),
        (lambda: af.fit({"x": np.ma.masked_less([1, 2, 3], 2)}, [1, 2, 4]), "NaN at row 0"),
        (lambda: af.fit({"x": [1, pd.NA, 3]}, [1, 2, 4]), "NaN at row 1"),
        (lambda: af.fit({1: [1, 2], "1": [3, 5]}, [1, 2]), "same name"),
        (lambda: af.fit(pl.DataFrame({"x": [[1], [2]]}), [1, 2]), "lists"),
        (lambda: af.fit_formula("price ~ 1", SALES), "no predictor"),
        (lambda: af.fit_formula("city ~ area", SALES), "left side"),
        (lambda: af.fit_formula("price ~ log(rooms - 1)", SALES), r"infinity.*log\(rooms - 1\)"),
        (lambda: af.fit_formula("price ~ area", SALES, intercept=False), "- 1"),
        (lambda: af.fit_formula("price ~ C(rooms)", SALES).predict({"rooms": [9]}), "rooms.*9"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    ("formula", "for_patsy"),
    [
        ("price - area ~ rooms", "I(price - area) ~ rooms"),
        ("price^2 / rooms ~ .", "I(price**2 / rooms) ~ area + lift"),
        ("price ~ lift:area", None),
        ("price ~ 0 + lift + area:I(rooms > 2)", None),
        ("price ~ I(~lift & (rooms > 2))", None),
        ("lift ~ area", "I(1 * lift) ~ area"),
        ("price ~ 0 + scale(area)", "price ~ 0 + area"),
    ],
)
def test_left_sides_flags_and_the_callers_own_names(formula, for_patsy):
    def scale(values):
        return values / 1000

    data = SALES[["price", "area", "rooms", "lift"]]
    want = smf.ols(for_patsy or formula, data).fit().fittedvalues
    fit = af.fit_formula(formula, data)
    np.testing.assert_allclose(fit.predict(data), want)
    np.testing.assert_allclose(fit.predict(data[:1]), want[:1])


def test_an_array_is_a_formulas_raw_input():
    fit = af.fit_formula("price ~ log(area)", SALES)
    np.testing.assert_allclose(fit.predict(SALES.area.to_numpy()), fit.predict(SALES))


@pytest.mark.parametrize("library", [pd, pl])
def test_split_takes_a_table_alone_or_the_name_of_its_target(library):
    table = library.DataFrame({"x": np.arange(10.0), "y": np.arange(10.0) ** 2})
    want = train_test_split(np.arange(10.0), test_size=0.2, random_state=0)
    np.testing.assert_array_equal(af.split(table)[1]["x"], want[1])
    X_train, _, y_train, _ = af.split(table, "y")
    assert list(X_train.columns) == ["x"]
    np.testing.assert_array_equal(y_train, want[0] ** 2)


@pytest.mark.parametrize(
    ("X", "cure"),
    [("price ~ area", "af.fit_formula"), ("a.csv", "af.read_table"), (iter([]), "af.Accumulator")],
)
def test_what_belongs_to_another_function_names_it(X, cure):
    with pytest.raises(TypeError, match=cure):
        af.fit(X, SALES.price)


def test_an_arrow_dictionary_inside_pandas():
    cities = pa.array(["Oslo", "Bern", None, "Oslo", "Bern"]).dictionary_encode()
    table = pd.DataFrame({"city": pd.arrays.ArrowExtensionArray(cities)})
    fit = af.fit(table, [5.0, 2, 100, 7, 4], missing="drop")
    assert dict(zip(fit.names, fit.coef, strict=True)) == {"city[T.Oslo]": pytest.approx(3)}


def test_a_number_far_down_a_column_of_text_is_named():
    with pytest.raises(TypeError, match="column 't' holds 5"):
        af.fit(pd.DataFrame({"t": ["a", "b"] * 200 + [5]}), np.arange(401.0))
