"""A curve's summary and equation, on the host."""

import re
from functools import partial

import numpy as np

from arrayfit.backends import backend_of, tree_map
from arrayfit.curves.conclusion import CurveEstimates, had_weights
from arrayfit.curves.curve import Curve
from arrayfit.design.model import Model
from arrayfit.inference.covariance import Covariance
from arrayfit.inference.equation import digits_for
from arrayfit.inference.summary import FitSummary, Labels, Numbers, log_likelihood
from arrayfit.inference.tables import printable
from arrayfit.inputs.values import in_float64
from arrayfit.linalg.solution import Status


def lost_meaning(curve: Curve | None, params: np.ndarray) -> str | None:
    """Why these parameters, (..., P), do not describe the named curve, if they do not."""
    if curve is None or curve.positive is None:
        return None
    name, cause = curve.positive
    if not (params[..., curve.names.index(name)] <= 0).any():
        return None
    return (
        f"the least squares lie where {name} is negative, which is no {curve.name} curve: {cause}. "
        "Measure over a wider range of x, or use another model."
    )


@np.errstate(all="ignore")
def summary_of(
    found: CurveEstimates, model: Model, names: tuple[str, ...], title: str, curve: Curve | None
) -> FitSummary:
    found = in_float64(found, "summary()")
    n, rank = found.n_obs.astype(float), found.rank.astype(float)
    df = np.where(n > rank, n - rank, np.nan)
    unexplained = (found.residual / np.where(found.y_spread > 0, found.y_spread, np.nan)) ** 2
    norm = found.residual * found.root_largest
    numbers = Numbers(
        estimate=found.params,
        covariance=Covariance(found.root, found.noise / np.sqrt(df)),
        n_obs=n,
        n_dropped=found.n_dropped,
        df_residual=n - rank,
        df_test=df,
        df_model=rank - 1,
        residual_norm=norm,
        sigma=norm / np.sqrt(df),
        r2=1 - unexplained,
        adjusted_r2=1 - unexplained * (n - 1) / df,
        f=n * np.nan,
        log_likelihood=log_likelihood(n, found.noise * found.root_largest, found.log_weights),
    )
    converged = found.status <= int(Status.RANK_DEFICIENT)
    conditions = {
        "The fit did not converge, so there are no standard errors.": ~converged,
        "The fit is exact, so there are no standard errors.": converged & np.isnan(found.noise),
        "Parameters without a standard error are not identified.": converged & found.aliased,
        "A missing estimate is beyond a float's range. Move x's origin.": converged
        & np.isnan(found.params),
    }
    notes = tuple(note for note, holds in conditions.items() if holds.any())
    held = converged & ~found.own_root.any(axis=-1, keepdims=True) & ~found.aliased
    if on_bounds := [name for j, name in enumerate(names) if held[..., j, 0].any()]:
        notes += (
            f"On a bound, and so without a standard error: {', '.join(on_bounds)}. The other "
            "errors take such a parameter as known.",
        )
    if reason := lost_meaning(curve, np.where(converged, np.nan, found.own_params)[..., 0]):
        notes += (reason[0].upper() + reason[1:],)
    target = (model.targets or ("y",))[0]
    method = f"Weighted {title}" if had_weights(np, found).any() else title
    labels = Labels(method, names, None, target, None, True, notes, is_linear=False)
    return FitSummary(numbers, labels, partial(np.full, found.params.shape[:-1], np.nan))


@np.errstate(all="ignore")
def equation_of(
    found: CurveEstimates, model: Model, names: tuple[str, ...], curve: Curve | str
) -> str:
    found = tree_map(backend_of(found.params).autodiff.detach, found)  # text has no derivative
    found, lines = in_float64(found, "equation()"), []
    target, x = (model.targets or ("y",))[0], model.given_names[0] if model.given_names else "x"
    for member in np.ndindex(found.params.shape[:-2]):
        params, argument = found.params[member][:, 0], x
        placing = None if found.placing is None else found.placing[member][0]
        if placing is not None and np.isnan(params).any() and not getattr(curve, "inner", None):
            params, argument = (
                found.own_params[member][:, 0],
                f"(({x} - {placing[0]:.17g})/{placing[1]:.17g})",
            )
        # Far from zero, x multiplies every error in a rate.
        digits = (
            digits_for(1e3 * abs(placing[0]), placing[1])
            if placing is not None and abs(placing[0]) > 9 * placing[1]
            else 7
        )
        values = {name: f"{value:.{digits}g}" for name, value in zip(names, params, strict=True)}
        if isinstance(curve, str):
            right = (
                f"{curve}({x}, {', '.join(f'{name}={value}' for name, value in values.items())})"
            )
        else:
            right = (
                curve.text.format(**values)
                .replace("+ -", "- ")
                .replace("- -", "+ ")
                .replace("--", "")
            )
            right = argument.join(re.split(r"\bx\b", right))
        label = f"[{', '.join(map(str, member))}]" * bool(member)
        lines.append(printable(f"{target}{label} = {right}"))
    return "\n".join(lines)
