"""Names reach every result, one column never serves two, and a missing label is no level."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import arrayfit as af
from arrayfit import sklearn as estimators

rng = np.random.default_rng(21)
X = pd.DataFrame({"dose": rng.uniform(1, 4, 60), "age": rng.normal(size=60)})
y = pd.Series(2 * X.dose - 5 * X.age + rng.normal(0, 0.1, 60), name="effect")
ESTIMATORS = {
    "ordinary": estimators.LinearRegression,
    "ridge": estimators.Ridge,
    "lasso": lambda: estimators.Lasso(0.01),
    "elastic net": lambda: estimators.ElasticNet(0.01),
}
RESULTS = {
    "fit": af.fit,
    "groups": lambda X, y: af.fit_groups(X, y, np.zeros(60, int)),
    "cv": lambda X, y: af.fit_cv(X, y, "ridge").fit,
    "stepwise": lambda X, y: af.stepwise(X, y).fit,
    "stream": lambda X, y: af.Accumulator().update(X[:9], y[:9]).update(X[9:], y[9:]).fit(),
    "partial_fit": lambda X, y: estimators.Ridge().partial_fit(X, y).fit_,
    "resumed": lambda X, y: estimators.Ridge().fit(X[:9], y[:9]).partial_fit(X[9:], y[9:]).fit_,
} | {name: lambda X, y, make=make: make().fit(X, y).fit_ for name, make in ESTIMATORS.items()}


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.parametrize("convert", [lambda data: data, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.filterwarnings("ignore::arrayfit.GridWarning")
def test_names_reach_each_result(name, convert):
    fit = RESULTS[name](convert(X), convert(y))
    assert fit.names == ("dose", "age")
    assert fit.equation().startswith("effect")
    np.testing.assert_allclose(fit.predict(X[["age", "dose"]]), fit.predict(X.to_numpy()))


def test_an_estimator_forgets_the_names_of_its_last_fit():
    estimator = estimators.Ridge().fit(X, y).fit(X.to_numpy(), y.to_numpy())
    assert estimator.fit_.names == ("x0", "x1")


def test_a_target_that_is_also_a_column_is_no_predictor():
    data = X.assign(effect=y)
    want = np.linalg.lstsq(np.c_[X, np.ones(60)], y)[0][:2]
    for target in (data.effect, data[["effect"]], pl.from_pandas(y)):
        np.testing.assert_allclose(af.fit(data, target).coef.ravel(), want)
    later = data.effect.shift(-1)  # another column, under the same name
    assert af.fit(data, later, missing="drop").names == ("dose", "age", "effect")


@pytest.mark.parametrize(
    "columns",
    [
        {"arm": ["a", "b"] * 30, "arm[T.b]": X.age},
        {"arm": pd.Categorical([0, 1, "1"] * 20)},
    ],
)
def test_two_columns_with_one_name(columns):
    data = pd.DataFrame(columns).assign(effect=y)
    for call in (lambda: af.fit(data, "effect"), lambda: af.fit_formula("effect ~ .", data)):
        with pytest.raises(ValueError, match="same name"):
            call()


TEXT = ["a", "b", "c"] * 19 + ["a", "b"]
NUMBERS = [1, 2, 3] * 19 + [1, 2]
HOLED = {
    "NaN in a list": [*TEXT, np.nan],
    "None in a tuple": (*TEXT, None),
    "NA in a list": [*TEXT, pd.NA],
    "None among numbers": [*NUMBERS, None],
    "objects": np.array([*TEXT, np.nan], object),
    "strings": np.array([*TEXT, np.nan], np.dtypes.StringDType(na_object=np.nan)),
    "dates": np.array([*NUMBERS, "NaT"], "M8[D]"),
    "timestamps": [*pd.to_datetime(NUMBERS, unit="D"), pd.NaT],
    "series": pd.Series([*TEXT, None]),
    "nullable": pd.Series([*NUMBERS, None], dtype="Int64"),
    "flags": pd.Series([*np.equal(NUMBERS, 1), None], dtype="boolean"),
    "categorical": pd.Categorical([*TEXT, None]),
    "index": pd.Index([*TEXT, None]),
    "polars": pl.Series([*TEXT, None]),
    "polars numbers": pl.Series([*NUMBERS, None]),
    "arrow": pa.chunked_array([[*TEXT, None]]),
    "arrow dictionary": pa.chunked_array([pa.array([*TEXT, None]).dictionary_encode("encode")]),
}


@pytest.mark.parametrize("name", HOLED)
def test_a_missing_label_is_no_level(name):
    labels = HOLED[name]
    for call in (
        lambda: af.fit_groups(X.to_numpy(), y.to_numpy(), labels),
        lambda: af.fit(X.to_numpy(), y.to_numpy(), clusters=labels),
        lambda: af.fit_cv(X.to_numpy(), y.to_numpy(), "ridge", folds=labels),
    ):
        with pytest.raises(ValueError, match=r"no label at row 59|missing label"):
            call()
    fit = af.fit_formula("y ~ C(label)", {"y": y.to_numpy(), "label": labels})
    assert (fit.n_obs, len(fit.names)) == (59, 1 if name == "flags" else 2)


def test_a_missing_label_among_declared_levels():
    data = X.assign(arm=[*TEXT, None])
    stream = af.Accumulator(levels={"arm": data.arm.unique()}, missing="drop").update(data, y)
    assert stream.fit().names == ("dose", "age", "arm[T.b]", "arm[T.c]")


def test_a_missing_label_in_a_column_with_one_level():
    data = pd.DataFrame({"arm": ["a"] * 59 + [None], "dose": X.dose})
    assert af.fit(data, y, missing="drop").n_obs == 59


def test_names_that_are_given_or_made_by_a_basis_must_differ():
    with pytest.raises(ValueError, match="same name"):
        af.fit(X.to_numpy(), y, names=["dose", "dose"])
    with pytest.raises(ValueError, match="same name"):
        af.fit(X.rename(columns={"age": "dose^2"}), y, basis=af.Polynomial(2))
