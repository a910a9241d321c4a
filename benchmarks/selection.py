"""Penalties, cross-validation, robust fits and stepwise selection."""

import warnings

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import KFold

import arrayfit as af
from benchmarks.data import regression, with_ones
from benchmarks.harness import correct_digits, heading, race, show

FOLDS = KFold(5, shuffle=True, random_state=0)  # those of fit_cv


def sparse_truth(n, p, informative, correlation):
    X, _ = regression(n, p, correlation=correlation)
    X /= X.std(axis=0)
    rng = np.random.default_rng(1)
    slopes = rng.permutation(np.r_[rng.normal(size=informative), np.zeros(p - informative)])
    return X, 3 + X @ slopes + 2 * rng.normal(size=n)


def against_fastest(case, ours, peers, judge, least_digits):
    times = race({"ours": ours, **peers}, judge)
    own = times.pop("ours")
    name = min(times, key=lambda name: times[name].seconds)
    show(case, own, name, times[name], least_digits)


def lasso(case, X, y, share):
    """The digits are those of the objective, against scikit-learn's at a tight tolerance."""
    import skglm

    A, b = X - X.mean(axis=0), y - y.mean()
    alpha = share * np.abs(A.T @ b).max() / len(y)

    def objective(coef):
        return np.mean((b - A @ coef) ** 2) / 2 + alpha * np.abs(coef).sum()

    tight = linear_model.Lasso(alpha, tol=1e-12, max_iter=5000, precompute=len(y) > X.shape[1])
    lowest = np.array(objective(tight.fit(X, y).coef_))
    peers = {
        "`Lasso`": lambda: linear_model.Lasso(alpha).fit(X, y).coef_,
        "skglm": lambda: skglm.Lasso(alpha).fit(X, y).coef_,
    }
    if np.count_nonzero(tight.coef_) > X.shape[1] / 4:
        del peers["skglm"]  # it is made for sparse solutions, and takes minutes here
    against_fastest(
        case,
        lambda: af.fit(X, y, penalty=af.Lasso(alpha)).coef,
        peers,
        lambda coef: correct_digits(objective(coef), lowest),
        least_digits=12,
    )


def penalties():
    warnings.simplefilter("ignore", af.GridWarning)
    heading("Penalties")
    for informative, correlation in [(20, 0.5), (200, 0.9)]:
        X, y = sparse_truth(100_000, 200, informative, correlation)
        data = f"100,000 × 200 correlated {correlation}, {informative} real slopes"
        lasso(f"lasso, {data}", X, y, share=0.01)
        tight = (
            linear_model.LassoCV(cv=FOLDS, tol=1e-9, max_iter=5000).fit(X, y).mse_path_.mean(axis=1)
        )
        against_fastest(
            "the same, 5 folds and 100 alphas",
            lambda X=X, y=y: af.fit_cv(X, y, "lasso").mse,
            {
                "`LassoCV`": lambda X=X, y=y: (
                    linear_model.LassoCV(cv=FOLDS).fit(X, y).mse_path_.mean(axis=1)
                )
            },
            lambda mse, tight=tight: correct_digits(mse, tight),
            least_digits=5,
        )
    alphas = np.geomspace(1e-2, 1e5, 50)
    want = linear_model.Ridge(af.fit_cv(X, y, "ridge", alphas=alphas).alpha).fit(X, y).coef_
    against_fastest(
        "ridge on the same, 50 alphas",
        lambda: af.fit_cv(X, y, "ridge", alphas=alphas).fit.coef,
        {"`RidgeCV`": lambda: linear_model.RidgeCV(alphas).fit(X, y).coef_},
        lambda coef: correct_digits(coef, want),
        least_digits=10,
    )
    lasso("lasso, 500 × 20,000", *sparse_truth(500, 20_000, 20, 0.5), share=0.1)


def robust():
    import statsmodels.api as sm

    heading("Robust fits")
    X, y = sparse_truth(100_000, 20, 20, 0.5)
    y[::20] += 30
    design = with_ones(X)
    scale = lambda _, errors: np.median(np.abs(errors)) / 0.6745  # noqa: E731
    want = sm.RLM(y, design).fit(scale_est=scale, conv="coefs", tol=1e-13).params[:-1]
    peers = {
        "`HuberRegressor`": lambda: linear_model.HuberRegressor().fit(X, y).coef_,
        "`sm.RLM`": lambda: sm.RLM(y, design).fit().params[:-1],
    }
    against_fastest(
        "Huber, 100,000 × 20",
        lambda: af.fit(X, y, loss=af.Huber()).coef,
        peers,
        lambda coef: correct_digits(coef, want),
        least_digits=9,
    )


def stepwise():
    heading("Stepwise selection, against one fit")
    X, y = sparse_truth(1_000_000, 100, 50, 0.5)
    want = af.fit(X, y).summary().sigma
    for direction in ("both", "backward"):
        against_fastest(
            f"1,000,000 × 100, {direction}",
            lambda direction=direction: af.stepwise(X, y, direction=direction).summary().sigma,
            {"`af.fit`": lambda: af.fit(X, y).summary().sigma},
            lambda sigma: correct_digits(sigma, want),
            least_digits=4,
        )
