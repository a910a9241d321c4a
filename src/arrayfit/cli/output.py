"""Results as text for people, and as strict JSON for programs."""

import json
import math
from typing import Any

import arrayfit as af
from arrayfit.cli.dataset import Dataset


def describe_data(data: Dataset) -> dict[str, Any]:
    return {
        "target": data.target,
        "n_obs": len(data.y),
        "dropped_rows": data.dropped_rows,
        "ignored_columns": data.ignored_columns,
    }


def describe_fit(fit: af.Fit, data: Dataset) -> dict[str, Any]:
    scores = fit.score(data.X, data.y)
    return describe_data(data) | {
        "intercept": float(fit.intercept),
        "coef": dict(zip(fit.names, map(float, fit.coef), strict=True)),
        "scores": {name: float(value) for name, value in scores._asdict().items()},
        "rank": int(fit.rank),
        "condition": float(fit.condition),
        "solver": str(fit.solver),
        "status": str(fit.status),
    }


def describe_comparison(comparison: af.Comparison, data: Dataset) -> dict[str, Any]:
    fields = ("solver", "backend", "status", "note", "time", "first_time", "n_iter", "distance")
    rows = [
        {name: getattr(row, name) for name in fields}
        | {"scores": row.scores and row.scores._asdict()}
        for row in comparison.rows
    ]
    return describe_data(data) | {"features": data.names, "rows": rows}


def as_json(description: dict[str, Any]) -> str:
    """JSON has no NaN or infinity: they become null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [finite(entry) for entry in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(description), indent=2, allow_nan=False)


def data_text(data: Dataset) -> str:
    lines = [f"{printable(data.target)} from {len(data.names)} columns, on {len(data.y):,} rows"]
    if data.dropped_rows:
        lines.append(f"Rows dropped for missing values: {data.dropped_rows:,}")
    if data.ignored_columns:
        lines.append(f"Left out, not numeric: {', '.join(map(printable, data.ignored_columns))}")
    return "\n".join(lines)


def fit_text(description: dict[str, Any]) -> str:
    terms = [("(intercept)", description["intercept"]), *description["coef"].items()]
    width = max(len(printable(name)) for name, _ in terms)
    lines = [f"{printable(name):<{width}}  {value: .10g}" for name, value in terms]
    scores = "MSE {mse:.6g}   RMSE {rmse:.6g}   MAE {mae:.6g}   R² {r2:.6g}"
    route = "Solver {solver}, rank {rank}, condition number {condition:.3g}"
    return "\n".join(
        [*lines, "", scores.format(**description["scores"]), route.format(**description)]
    )


def printable(name: str) -> str:
    """A name from a file must not reach the terminal as control codes."""
    return name if name.isprintable() else repr(name)
