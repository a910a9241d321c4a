"""Summaries, formulas and polynomials."""

import numpy as np
import pandas as pd

import arrayfit as af
from benchmarks.data import regression, with_ones
from benchmarks.harness import correct_digits, heading, race, show


def gems(rows=53_940):
    """Invented, with the size and the three text columns of ggplot2's diamonds."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"carat": rng.lognormal(-0.4, 0.6, rows)})
    log_price = 8 + 1.9 * np.log(table.carat) + rng.normal(0, 0.13, rows)
    for name, count in dict(cut=5, color=7, clarity=8).items():
        codes = rng.integers(0, count, rows)
        table[name] = np.array([f"{name} {i}" for i in range(count)])[codes]
        log_price += 0.05 * codes
    return table.assign(price=np.exp(log_price).round().astype(int))


def printed(summary):
    str(summary)
    return summary.stderr


def printed_by_statsmodels(result):
    str(result.summary())
    return np.asarray(result.bse)


def against(case, ours, peer_name, peer, least_digits=9):
    """Here the digits are those on which the two agree."""
    want = np.sort(np.abs(peer()))
    judge = lambda got: correct_digits(np.sort(np.abs(got)) / want, want / want)  # noqa: E731
    times = race({"ours": ours, "peer": peer}, judge)
    show(case, times["ours"], peer_name, times["peer"], least_digits)


def inference():
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    heading("Statistics")
    X, y = regression(500_000, 100)
    design = with_ones(X)
    against(
        "fit and summary, 500,000 × 100",
        lambda: printed(af.fit(X, y).summary()),
        "`sm.OLS`",
        lambda: printed_by_statsmodels(sm.OLS(y, design).fit()),
    )
    labels = np.random.default_rng(0).integers(0, 500, 200_000)
    for cov, ours, theirs in [("HC3", None, None), ("cluster", labels, {"groups": labels})]:
        X, y = regression(200_000, 30)
        design = with_ones(X)
        against(
            f"{cov} errors, 200,000 × 30",
            lambda X=X, y=y, cov=cov, ours=ours: (
                af.fit(X, y, cov=cov, clusters=ours).summary().stderr
            ),
            "`sm.OLS`",
            lambda y=y, A=design, cov=cov, kw=theirs: (
                sm.OLS(y, A).fit(cov_type=cov, cov_kwds=kw).bse
            ),
        )
    table, formula = gems(), "np.log(price) ~ np.log(carat) + cut + color + clarity"
    against(
        "formula and summary, 53,940 rows, 3 text columns",
        lambda: printed(af.fit_formula(formula, table).summary()),
        "`smf.ols`",
        lambda: printed_by_statsmodels(smf.ols(formula, table).fit()),
    )
    rng = np.random.default_rng(0)
    for name, x in dict(
        uniform=rng.uniform(-1, 3, 2_000_000), normal=rng.normal(size=2_000_000)
    ).items():
        y = np.sin(3 * x) + rng.normal(size=len(x))
        against(
            f"degree 10, 2,000,000 {name} points",
            lambda x=x, y=y: af.fit(x, y, basis=af.Polynomial(10)).coef,
            "`np.polyfit`",
            lambda x=x, y=y: np.polyfit(x, y, 10)[:-1],
            least_digits=6,
        )
