"""R's `lm` and `anova` on real tables, and NIST's certified linear problems."""

import json
import re
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from libraries import host
from r_results import names_of, read_table

import arrayfit as af


def fit_as_r(expected, table, call=None, **options):
    formula, weights = re.fullmatch(
        r"lm\((.*), data = d(?:, weights = (\w+))?\)", call or expected["call"]
    ).groups()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if expected.get("aliased") else "error", af.RankWarning)
        return af.fit_formula(formula, table, weights=weights, **options), weights


def in_r_order(summary, expected):
    def plain(name):
        name = re.sub(r"factor\(|C\(|\[T\.|TRUE|True", "", name.replace("**", "^"))
        return re.sub(r"[^\w^:]", "", name)

    if "raw = TRUE" in expected["call"]:  # formulaic counts those columns from zero
        return range(len(summary.names))
    ours = list(map(plain, summary.names))
    return [ours.index(plain(term)) for term in expected["terms"]]


def close(got, want):
    np.testing.assert_allclose(got, np.array(want, float), rtol=1e-8, atol=1e-300)


@pytest.mark.parametrize("name", names_of("lm"))
def test_lm(reference, name):
    expected = json.loads((reference / "expected" / name).read_text())
    table = read_table(reference, expected)
    fit, weights = fit_as_r(expected, table)
    s = fit.summary()
    order = np.array(in_r_order(s, expected))
    known = np.flatnonzero(~np.isnan(s.stderr[order]))
    assert [expected["terms"][j] for j in known] == (
        ["(Intercept)", "qsec"] if expected["aliased"] else expected["terms"]
    )

    def check(got, want):
        close(got[order[known]], np.array(want, float)[known])

    for ours, theirs in dict(estimate="coef", stderr="se", t="t", p="p").items():
        check(getattr(s, ours), expected[theirs])
    check(s.conf_int(0.95), expected["confint_95"])
    scale = np.outer(*[s.stderr[order[known]]] * 2)
    want = np.array(expected["vcov"], float)[np.ix_(known, known)]
    np.testing.assert_allclose(s.cov[np.ix_(*[order[known]] * 2)] / scale, want / scale, atol=1e-8)
    scalars = dict(r2="r_squared", adjusted_r2="adj_r_squared", log_likelihood="loglik")
    scalars |= dict(n_obs="nobs", n_dropped="n_dropped_na")
    for ours in (*scalars, "sigma", "aic", "bic", "df_residual"):
        close(getattr(s, ours), expected[scalars.get(ours, ours)])
    close([s.residual_norm**2, fit.rank], [expected["rss"], expected["rank"]])
    close([s.f, s.df_model, s.f_p], [expected["f"][key] for key in ("value", "df1", "p")])

    first = expected["first_rows"]
    rows = np.array(first["row"]) - 1
    close(fit.predict(table)[rows], first["fitted"])
    for kind in ("confidence", "prediction"):
        close(np.stack(fit.interval(table, kind, weights=weights), 1)[rows], first[f"{kind}_95"])
    found = af.diagnostics(fit, table, weights=weights)
    pairs = dict(leverage="hat", cooks_distance="cooks", standardized="rstandard")
    for ours, theirs in (pairs | dict(studentized="rstudent", residual="residual")).items():
        close(getattr(found, ours)[rows], first[theirs])

    for cov, want in expected["robust_se"].items():
        check(fit_as_r(expected, table, cov=cov)[0].summary().stderr, want)
    if "cluster_se" in expected:
        clustered = fit_as_r(expected, table, cov="cluster", clusters="firm")[0]
        check(clustered.summary().stderr, expected["cluster_se"]["firm_HC1"]["se"])


def test_anova(reference):
    expected = json.loads((reference / "expected" / "anova_mtcars_nested.json").read_text())
    table = read_table(reference, expected)
    found = af.anova(*(fit_as_r(expected, table, call)[0] for call in expected["call"]))
    for name in ("df_residual", "rss", "df", "sum_sq", "f", "p"):
        close(getattr(found, name), expected[name])
    assert "13.9845" in str(found)
    assert list(found.to_frame()["df"][1:]) == [1, 2]


def test_a_raw_polynomial_basis(reference):
    expected = json.loads((reference / "expected" / "lm_mtcars_poly_raw.json").read_text())
    table = pd.read_csv(reference / expected["data"])
    s = af.fit(table["hp"], table["mpg"], basis=af.Polynomial(3)).summary()
    assert s.names == ("Intercept", "hp", "hp^2", "hp^3")
    close([s.estimate, s.stderr], [expected["coef"], expected["se"]])


NIST = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


def digits(got, want):
    return -np.log10(np.max(np.abs(got - want) / np.abs(want), initial=1e-17))


@pytest.mark.parametrize("name", NIST)
def test_nist_linear(eager, reference, name):
    eager.require("float64")
    if eager.module == "jax" and eager.device != "cpu":
        pytest.skip("a compiled fit is not given its last digits")
    text = (reference / "nist-linear" / f"{name}.dat").read_text()
    coef, stderr = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)", text, re.MULTILINE), float).T
    rows = np.loadtxt(text.splitlines()[60:])
    intercept = not name.startswith("NoInt")
    bases = [af.Polynomial(len(coef) - 1)] if rows.shape[1] == 2 and intercept else []
    bases += [None] * (len(coef) - intercept == rows.shape[1] - 1)
    for seed, basis in product(range(20 if eager.module == "numpy" else 1), bases):
        rows = np.random.default_rng(seed).permutation(rows) if seed else rows
        fit = eager.fit(rows[:, 1:], rows[:, 0], intercept=intercept, basis=basis)
        assert digits(np.r_[host(fit.intercept), host(fit.coef)][1 - intercept :], coef) >= 13
        assert digits(fit.summary().stderr[stderr > 0], stderr[stderr > 0]) >= 10
