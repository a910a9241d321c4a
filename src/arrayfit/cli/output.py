"""Results as sections for people, and as strict JSON for programs."""

import json
import math
from typing import Any

import numpy as np

import arrayfit as af
from arrayfit.cli.dataset import Dataset
from arrayfit.cli.running import Outcome
from arrayfit.toolkit import Section, number

_MOST_EQUATIONS = 8
_STATISTICS = (
    "sigma",
    "r",
    "r2",
    "adjusted_r2",
    "f",
    "f_p",
    "df_residual",
    "log_likelihood",
    "aic",
    "bic",
)


def describe_data(fit: Any, data: Dataset | None) -> dict[str, Any]:
    """`data` is None for the built-in table."""
    counts = {"n_obs": int(np.sum(fit.n_obs)), "dropped_rows": int(np.sum(fit.n_dropped))}
    if data is None:
        return counts | {"target": fit.targets[0]}
    counts["dropped_rows"] += data.unlabelled_rows()
    kinds = {each.name: each.kind for each in data.fields}
    return {
        "target": fit.targets[0],
        "features": data.features,
        "weights": data.roles.get("weights"),
        **counts,
        "ignored_columns": list(data.left_out),
        "categorical_columns": [name for name in data.features if kinds[name] == "text"],
        "date_columns": [name for name in data.features if kinds[name] == "date"],
    }


def describe(outcomes: list[Outcome], data: Dataset) -> dict[str, Any]:
    """The best outcome comes first. A grouped fit has a list wherever another has a number."""
    recipe, fit, search, summary, scores, test_scores, _ = outcomes[0]
    is_curve, names = isinstance(fit, af.CurveFit), fit.names
    description = describe_data(fit, data) | {
        "model": recipe.label,
        "equation": fit.equation(),
        "intercept": None if is_curve else fit.intercept,
        "coef": dict(zip(names, (fit.params if is_curve else fit.coef).T, strict=True)),
        "scores": scores,
        "test_scores": test_scores,
        "status": np.vectorize(str)(np.array(fit.status, object)),
        "n_iter": fit.n_iter,
        "groups": getattr(fit, "groups", None),
        "alpha": getattr(search, "alpha", getattr(recipe.options.get("penalty"), "alpha", None)),
        "selected": getattr(search, "selected", None),
        "summary": summary and _summary(summary),
    }
    if not is_curve:
        solver = np.vectorize(str)(np.array(fit.solver, object))
        description |= {"rank": fit.rank, "condition": fit.condition, "solver": solver}
    if len(outcomes) > 1:
        description["ranking"] = [
            {
                "model": each.recipe.label,
                "merit": each.merit,
                "converged": each.converged,
                "equation": each.fit.equation(),
                "scores": each.scores,
                "test_scores": each.test_scores,
            }
            for each in outcomes
        ]
    return description


def _summary(summary: af.FitSummary) -> dict[str, Any]:
    columns = {name: getattr(summary, name).T for name in ("estimate", "stderr", "t", "p")}
    columns |= dict(zip(("lower", "upper"), summary.conf_int().T, strict=True))
    terms = [
        {"name": name} | {key: values[j] for key, values in columns.items()}
        for j, name in enumerate(summary.names)
    ]
    return {"terms": terms, "notes": summary.notes} | {
        name: getattr(summary, name) for name in _STATISTICS
    }


def data_section(description: dict[str, Any], data: Dataset | None) -> Section:
    left_out = [f"{name} ({reason})" for name, reason in (data.left_out if data else {}).items()]
    lists = {
        "Fitted with a dummy for each level": description.get("categorical_columns"),
        "Dates, as days since 1970": description.get("date_columns"),
        "Left out": left_out,
        "All figures are weighted by": [*filter(None, [description.get("weights")])],
    }
    lines = [f"{description['n_obs']:,} rows of {description['target']}"]
    if dropped := description["dropped_rows"]:
        lines.append(f"Rows dropped for missing values: {dropped:,}")
    lines += [f"{title}: {', '.join(names)}" for title, names in lists.items() if names]
    return Section("", lines=tuple(lines))


def fit_sections(
    outcomes: list[Outcome], data: Dataset, description: dict[str, Any]
) -> list[Section]:
    best, sections = outcomes[0], [data_section(description, data)]
    if len(outcomes) > 1:
        merit = "held-out R²" if data.is_split else "adjusted R²"
        rows = tuple(
            (
                each.recipe.label + " (not converged)" * (not each.converged),
                number(each.merit),
                number(each.scores["rmse"]),
            )
            for each in outcomes
        )
        sections.append(Section("Ranking", ("model", merit, "RMSE of fitted rows"), rows))
    if isinstance(best.search, af.Stepwise):
        sections += best.search.steps.sections()
    lines = description["equation"].splitlines()[:_MOST_EQUATIONS]
    if description["alpha"] is not None:
        lines.append(
            f"alpha = {description['alpha']:.6g}"
            + ", by cross-validation" * (best.search is not None)
        )
    if best.summary is None:
        steps = np.max(best.fit.n_iter)
        lines.append(
            f"By gradient descent, in {steps:,} steps. --solver auto gives standard errors."
        )
    sections.append(Section("", lines=tuple(lines)))
    sections += best.summary.sections() if best.summary else []
    scored = {"fitted rows": best.scores, "held-out rows": best.test_scores}
    metrics = tuple(
        (title, *map(number, scores.values())) for title, scores in scored.items() if scores
    )
    corner = "weighted" * ("weights" in data.roles)
    return [*sections, Section("", (corner, "MSE", "RMSE", "MAE", "R²"), metrics)]


def describe_comparison(comparison: af.Comparison) -> list[dict[str, Any]]:
    fields = ("solver", "backend", "status", "note", "time", "first_time", "n_iter", "distance")
    return [
        {name: getattr(row, name) for name in fields}
        | {"scores": row.scores and row.scores._asdict()}
        for row in comparison.rows
    ]


def as_json(description: dict[str, Any]) -> str:
    """JSON has no NaN or infinity: they become null."""

    def finite(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, dict):
            return {key: finite(entry) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [finite(entry) for entry in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(description), indent=2, allow_nan=False)
