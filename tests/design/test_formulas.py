"""A formula means what it says, or is refused with the right spelling."""

import json
import re
import zipfile

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import arrayfit as af

rng = np.random.default_rng(11)
DATA = pd.DataFrame(
    {
        "u": rng.uniform(1, 7, 300),
        "v": rng.gamma(2, size=300),
        "w": rng.uniform(1, 2, 300),
        "a": rng.random(300) < 0.4,
        "b": rng.random(300) < 0.6,
        "g": rng.choice(list("klm"), 300),
        "z": rng.uniform(3, 9, 300),
    }
)
u, v, w, z = (DATA[name].to_numpy() for name in "uvwz")
a, b = (DATA[name].to_numpy(float) for name in "ab")


def by_lstsq(*columns, target=z):
    return np.linalg.lstsq(np.column_stack([np.ones(len(target)), *columns]), target)[0][1:]


def reloaded(fit, folder, as_in_format_1=None):
    af.save(fit, folder / "m")
    with zipfile.ZipFile(folder / "m") as old, zipfile.ZipFile(folder / "n", "w") as new:
        header = json.loads(old.read("model.json"))
        if as_in_format_1:
            header["version"] = 1
            as_in_format_1(header["model"]["table"]["formula"])
        for name in old.namelist():
            new.writestr(name, json.dumps(header) if name == "model.json" else old.read(name))
    return af.load(folder / "n")


@pytest.mark.parametrize(
    "terms",
    [
        "(u + v + g)^2",
        "(u + v + w + g)^3 - u:v",
        "g/u + v",
        "(g + C(a))/u",
        "u %in% g",
        "0 + g*u",
        "-1 + u:g + g",
        "(1 + u):g",
        "(u + v)*(u + w)",
        "u*v*g - (u + v):g",
        "u - 1 + 1",
        "C(g, contr.sum)*poly(u, 2) + {v * w}",
        "bs(u, df=5):g + C(g, Treatment('l'))",
    ],
)
@pytest.mark.filterwarnings("ignore::arrayfit.RankWarning")
def test_terms_are_formulaics(terms):
    X = formulaic.model_matrix(terms, DATA)
    fit = af.fit_formula(f"z ~ {terms}", DATA)
    assert fit.names == tuple(name for name in X.columns if name != "Intercept")
    want = X.to_numpy(float) @ np.linalg.lstsq(X.to_numpy(float), z)[0]
    np.testing.assert_allclose(fit.predict(DATA[5:8]), want[5:8])


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(a + b)", a + b),
        ("I(a - b)", a - b),
        ("I(-a + 3 * b)", 3 * b - a),
        ("I((u > 3) + (v > 2) + a)", 1.0 * (u > 3) + (v > 2) + a),
        ("I((a | b) + ~b)", np.maximum(a, b) + 1 - b),
        ("np.add(a, b)", a + b),
        ("exp(a)", np.exp(a)),
        ("I(a & b)", a * b),
    ],
)
def test_booleans_add_as_numbers(term, column):
    np.testing.assert_allclose(af.fit_formula(f"z ~ {term}", DATA).coef, by_lstsq(column))
    np.testing.assert_allclose(af.fit_formula(f"{term} ~ u", DATA).coef, by_lstsq(u, target=column))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("u + u^3", "I(u^3)"),
        ("u**2", "I(u^2)"),
        ("log(u)^2", "I(log(u)^2)"),
        ("v + u^0.5", "I(u^0.5)"),
        ("u^(1/3)", "I(u^(1/3))"),
        ("v + u^-2", "I(u^-2)"),
        ("1e-3*u", "I(0.001*u)"),
        ("0*u", "I(0*u)"),
        ("u^v", "I(u^v)"),
        ("g * u^2", "I(u^2)"),
        ("(u + 1)^2", "I((u + 1)^2)"),
        ("v + (u - 3)^2", "I((u - 3)^2)"),
        ("2^u", "I(2^u)"),
        ("u + u*u", "I(u*u)"),
        ("u:u", "I(u*u)"),
        ("3*u", "I(3*u)"),
        ("2.5:u", "I(2.5*u)"),
        ("v + u/10", "I(u/10)"),
        ("v + 1/u", "I(1/u)"),
        ("pi * `u`", "I(pi * `u`)"),
        ("u*log(2)", "I(u*log(2))"),
        ("u - 5", "I(u - 5)"),
        ("u - v", "I(u - v)"),
        ("-u + v", "I(-u)"),
        ("u*v - u:w", "removes 'u:w'"),
        (". - uu", "Did you mean 'u'"),
        ("u - z", "removes 'z'"),
        ("u + z", "both sides"),
        ("u:log(z)", "both sides"),
        ("scale(u) + log", "neither a column"),
    ],
)
def test_what_was_meant_as_arithmetic_is_refused(terms, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        af.fit_formula(f"z ~ {terms}", DATA)


def test_a_callers_constant_is_no_term():
    k = 3.0
    with pytest.raises(ValueError, match=re.escape("I(k * column)")):
        af.fit_formula("z ~ k*u", DATA)
    np.testing.assert_allclose(af.fit_formula("z ~ I(k*u)", DATA).coef, by_lstsq(k * u))


def test_what_the_dot_leaves_out_may_be_removed():
    data = DATA[["u", "w", "z"]]
    assert af.fit_formula("z ~ .^2 - w - z", data, weights="w").names == ("u",)


@pytest.mark.parametrize("name", ["C", "I", "log", "scale", "Q", "pi"])
def test_a_column_may_have_a_functions_name(name, tmp_path):
    data = DATA.rename(columns={"u": name})
    fit = af.fit_formula(f"z ~ {name} + I({name}^2) + C(a) + log({name}) + scale(v)", data)
    want = by_lstsq(u, u**2, a, np.log(u), v / v.std(ddof=1))
    np.testing.assert_allclose(fit.coef, want)
    np.testing.assert_array_equal(reloaded(fit, tmp_path).predict(data), fit.predict(data))


def test_names_that_look_alike_stay_apart(tmp_path):
    numbered = pd.DataFrame({0: u, 1: v, 2: w, "z": z})
    np.testing.assert_allclose(af.fit_formula("z ~ .", numbered).coef, by_lstsq(u, v, w))
    data = pd.DataFrame({"p q": u, "p_q": v, "log(p_q)": w, "z": z})
    fit = af.fit_formula("z ~ center(`p q`) + center(p_q) + log(p_q) + `log(p_q)`", data)
    np.testing.assert_allclose(fit.coef, by_lstsq(u, v, np.log(v), w))
    assert fit.intercept == pytest.approx(z.mean() - fit.coef[2:] @ [np.log(v).mean(), w.mean()])
    np.testing.assert_allclose(reloaded(fit, tmp_path).predict(data[:2]), fit.predict(data)[:2])


def test_a_saved_state_under_a_name_with_underscores(tmp_path):
    def rename(formula):
        formula["right"]["state"]["pairs"][0][0] = "scale(_2_m)"

    data = DATA.rename(columns={"u": "2 m"})
    fit = af.fit_formula("z ~ scale(`2 m`)", data)
    np.testing.assert_allclose(
        reloaded(fit, tmp_path, rename).predict(data[:3]), fit.predict(data)[:3]
    )


def capped(values):
    return np.minimum(values, np.quantile(values, 0.98))


def floored(values):
    return values.clip(lower=values.nsmallest(2).iloc[-1])


def is_rare(labels):
    return labels.map(labels.value_counts()).astype(int) < 95


@pytest.mark.parametrize(
    "formula",
    [
        "z ~ capped(u)",
        "z ~ floored(u)",
        "z ~ is_rare(g)",
        "z ~ np.minimum(v, v.mean() + 50 * v.std())",
        "z ~ I(u > np.median(u))",
        "z ~ I(u / len(u))",
        "z ~ I(u - u.values[0])",
        "z ~ u.cumsum()",
        "z ~ np.maximum.accumulate(u)",
        "z ~ u.rank()",
        "z ~ I(u.groupby(g).transform('mean'))",
        "z ~ pd.cut(u, 3)",
        "z ~ scale(u - u.min())",
        "z - z.mean() ~ u",
    ],
)
def test_a_term_that_depends_on_other_rows(formula):
    with pytest.raises(ValueError, match="other rows"):
        af.fit_formula(formula, DATA)


def test_new_rows_are_checked_too():
    def tamed(values):
        return values.clip(upper=values.median() + 100)

    fit = af.fit_formula("z ~ tamed(u)", DATA)
    with pytest.raises(ValueError, match="other rows"):
        fit.predict({"u": [1, 2, 3, 500]})


@pytest.mark.parametrize(
    "term",
    [
        "I(center(u) + center(u)^2)",
        "scale(u, center=u.median())",
        "bs(u, knots=np.quantile(u, [0.3, 0.6]))",
        "poly(u, 3)[:, 1]",
        "np.where(u > 3, 'high', 'low')",
        "np.max([u, v], axis=0)",
        "pd.cut(u, [0, 3, 5, 9])",
        "g.isin(['k', 'l'])",
    ],
)
def test_a_row_keeps_its_training_value(term):
    fit = af.fit_formula(f"z ~ {term}", DATA)
    fitted = fit.predict(DATA)
    assert af.metrics.r2(z, fitted) == pytest.approx(fit.summary().r2)
    for rows in ([u.argmax()], [7, 3]):
        np.testing.assert_allclose(fit.predict(DATA.iloc[rows]), fitted[rows])


def test_a_function_may_write_into_its_argument():
    def tripled(values):
        values *= 3
        return values

    data = {"u": u.copy(), "z": z}
    fit = af.fit_formula("z ~ tripled(u) + log(u)", data)
    np.testing.assert_allclose(fit.coef, by_lstsq(3 * u, np.log(u)))
    np.testing.assert_array_equal(data["u"], u)


@pytest.mark.parametrize(
    ("term", "t"),
    [
        ("sin(pi*t)", np.arange(300)),
        ("np.sin(2*np.pi*26*t/52)", np.arange(300.0) + 19_000),
        ("cos(pi*(t + 0.5))", np.arange(300)),
        ("tan(t*pi)", -np.arange(300)),
        ("sin(12*pi*(t - 1990))", 1990 + np.arange(300) / 12),
        ("sin(12*pi*t)", (np.arange(300) / 12).astype("f4")),
        ("sin(pi*abs(t))", np.arange(300)),
    ],
)
def test_a_sine_that_is_only_rounding_is_zero(term, t):
    with pytest.warns(af.RankWarning):
        fit = af.fit_formula(f"z ~ u + {term}", {"t": t, "u": u, "z": z})
    np.testing.assert_allclose(fit.coef, [*by_lstsq(u), 0], atol=1e-13)


@pytest.mark.parametrize(
    ("term", "t", "column"),
    [
        ("sin(t)", u * 1e-30, u * 1e-30),
        ("sin((t - 2e15) / 3)", 2e15 + np.arange(300), np.sin(np.arange(300) / 3)),
    ],
)
def test_a_small_sine_is_kept(term, t, column):
    got = af.fit_formula(f"z ~ {term}", {"t": t, "z": z}).coef
    np.testing.assert_allclose(got, np.cov(column, z)[0, 1] / column.var(ddof=1))


def test_a_level_that_a_transform_makes_missing_is_dropped():
    fit = af.fit_formula("z ~ C(np.floor(sqrt(u - 2)))", DATA)
    want = smf.ols("z ~ C(np.floor(np.sqrt(u - 2)))", DATA[u >= 2]).fit()
    np.testing.assert_allclose(fit.coef, want.params.to_numpy()[1:])
    assert np.isnan(fit.predict({"u": [1.5, 3]})).tolist() == [True, False]


@pytest.mark.parametrize(
    "formula",
    ["z ~ I(sqrt(u - 2) > 1)", "z ~ C(sqrt(u - 2) > 1)", "z ~ I(1 * ~(1 >= sqrt(u - 2)))"],
)
def test_a_comparison_with_a_missing_value_is_missing(formula):
    fit, kept = af.fit_formula(formula, DATA), u >= 2
    np.testing.assert_allclose(fit.coef, by_lstsq(u[kept] > 3, target=z[kept]))
    assert np.isnan(fit.predict({"u": [1.5, 4]})).tolist() == [True, False]
    assert af.fit_formula("sqrt(u - 2) > 1 ~ z", DATA).n_obs == kept.sum()


def test_a_saved_constant_factor_and_logical_or(tmp_path):
    def rewrite(formula):
        formula["right"] = json.loads(json.dumps(formula["right"]).replace("a | b", "a + b"))
        formula["right"]["terms"][1] = [["literal", "3"], ["lookup", "u"]]

    fit = af.fit_formula("z ~ I(3 * u) + I(a | b)", DATA)
    np.testing.assert_allclose(reloaded(fit, tmp_path, rewrite).predict(DATA), fit.predict(DATA))


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("u", "poly(u, 3)"),
        ("poly(u, 2)", "bs(u, df=6)"),
        ("I(u + 2*v)", "u + v"),
        ("n", "C(n)"),
        ("I(n > 1) + log(n + 1)", "C(n)"),
        ("I(g == 'k')", "g"),
        ("g", "0 + g + u"),
        ("0 + u", "u"),
        ("scale(u) + a", "u * C(a)"),
        ("g + u", "g/u"),
        ("t", "poly(t, 2)"),
    ],
)
def test_anova_of_formulas_that_are_nested_under_other_names(small, large):
    data = DATA.assign(n=np.arange(300) % 4, t=1.7e9 + 50 * u)
    sums = []
    for terms in (small, large):
        X = formulaic.model_matrix(terms.replace("t", "u") if "t" in terms else terms, data)
        sums.append((np.linalg.lstsq(X.to_numpy(float), z)[1][0], 300 - X.shape[1]))
    (first, first_df), (second, second_df) = sums
    found = af.anova(*(af.fit_formula(f"z ~ {terms}", data) for terms in (small, large)))
    assert found.f[-1] == pytest.approx((first / second - 1) * second_df / (first_df - second_df))


SIGNAL = DATA.assign(z=z + 9 * v + u**2)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("w", "u + v"),
        ("log(u)", "poly(u, 3) + v"),
        ("u:w", "u + w + v"),
        ("bs(u, df=4)", "bs(u, df=5) + v"),
        ("I(u > 6)", "u + v"),
        ("w", "0 + w + v + u"),
        ("g", "I(g == 'k') + u + v"),
    ],
)
def test_anova_of_formulas_that_are_not_nested(small, large, tmp_path):
    fits = [af.fit_formula(f"z ~ {terms}", SIGNAL) for terms in (small, large)]
    for each in (fits, [reloaded(fit, tmp_path) for fit in fits]):
        with pytest.raises(ValueError, match="not nested: the second cannot express"):
            af.anova(*each)


def test_anova_of_tables_and_bases():
    def fit(columns, table=SIGNAL, **options):
        return af.fit(table[list(columns)], table.z, **options)

    line, cubic = fit("u"), fit("u", basis=af.Polynomial(3))
    want = smf.ols("z ~ u + I(u**2)", SIGNAL).fit().pvalues.iloc[-1]
    assert af.anova(line, af.fit_formula("z ~ poly(u, 2)", SIGNAL)).p[-1] == pytest.approx(want)
    splines = [fit("u", basis=af.Spline(knots)) for knots in ([4], [2, 4])]
    assert np.isfinite(af.anova(line, cubic, *splines).p[1:]).all()
    for small, large in [
        (fit("w"), fit("uv")),
        (fit("g"), fit("uvw")),
        (fit("u", SIGNAL.assign(u=np.log(u))), fit("uv")),
        (splines[0], fit("uv", basis=af.Spline([2, 3]))),
        (fit("u", basis=af.Fourier(1, 2)), cubic),
    ]:
        with pytest.raises(ValueError, match="not nested"):
            af.anova(small, large)


@pytest.mark.parametrize("left", ["sqrt(z)", "z / w", "scale(z)"])
def test_a_score_is_on_the_scale_of_the_left_side(left):
    target = {"sqrt(z)": z**0.5, "z / w": z / w, "scale(z)": (z - z.mean()) / z.std(ddof=1)}[left]
    fit, want = af.fit_formula(f"{left} ~ u", DATA), np.corrcoef(u, target)[0, 1] ** 2
    for given in (None, "z", DATA.z, z, DATA[["z", "w"]], target, pd.Series(target, name="z")):
        assert fit.score(DATA, given).r2 == pytest.approx(want)
    assert fit.score(DATA[["u"]], target).r2 == pytest.approx(want)
    np.testing.assert_allclose(af.diagnostics(fit, DATA, "z").residual, target - fit.predict(DATA))
    with pytest.raises(ValueError, match=re.escape(f"predicts {left}")):
        fit.score(DATA[["u"]], DATA.z)


def test_a_high_power_of_few_terms():
    want = ("u", "v", "w", "u:v", "u:w", "v:w", "u:v:w")
    assert af.fit_formula("z ~ (u + v + w)^1000000000", DATA).names == want


WIDE = {f"x{j}": np.roll(u, j) for j in range(250)} | {
    f"a{j}": np.roll(a > 0, j) for j in range(12)
}


@pytest.mark.parametrize(
    ("terms", "limit"),
    [
        ("x0 + " * 50_000 + "x1", "200,000"),
        ("(" * 60 + "x0" + ")" * 60, "50"),
        ("log(" * 3000 + "x0" + ")" * 3000, "50"),
        ("I(" + "x0 + " * 230 + "x1)", "200"),
        ("I(" + "x0 + " * 20_000 + "x1)", "200"),
        ("I(" + "-" * 20_000 + "x1)", "200"),
        (".^3", "20,000"),
        ("*".join(f"x{j}" for j in range(40)), "20,000"),
        (":".join(f"a{j}" for j in range(9)), "8"),
        ("C(x0):C(x1)", "20,000"),
        ("poly(x0, 50):poly(x1, 50):poly(x2, 50)", "20,000"),
        ("poly(x0, 10^8)", "500"),
        ("bs(x0, df=5000)", "1,000"),
    ],
    ids=lambda text: text[:20],
)
def test_limits(terms, limit):
    with pytest.raises(ValueError, match=f"limit is {limit}"):
        af.fit_formula(f"z ~ {terms}", WIDE | {"z": z})


def test_long_formulas_below_the_limits():
    names = [f"x{j}" for j in range(150)]
    fit = af.fit_formula(f"z ~ I({' + '.join(names)})" + " + x0" * 3000, WIDE | {"z": z})
    np.testing.assert_allclose(fit.coef, by_lstsq(sum(map(WIDE.get, names)), u))
    with pytest.raises(ValueError, match="cannot be evaluated"):
        af.fit_formula("z ~ I(u + 9^9^9)", DATA)


@pytest.mark.parametrize(
    "terms",
    [
        [[["python", "log(" * 99 + "u" + ")" * 99]]],
        [[["python", "I(" + "u + " * 5000 + "u)"]]],
        [[["lookup", "u"]]] * 30_000,
    ],
)
def test_limits_hold_on_loading(terms, tmp_path):
    fit = af.fit_formula("z ~ log(u)", DATA)
    with pytest.raises(ValueError, match="limit is"):
        reloaded(fit, tmp_path, lambda formula: formula["right"].update(terms=terms))
