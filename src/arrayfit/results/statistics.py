"""From the small arrays that a fit keeps to its summary and its equation, on the host."""

from functools import partial
from typing import Any

import numpy as np

from arrayfit.backends import NUMPY, backend_of, tree_map
from arrayfit.design.expansion import FittedBasis
from arrayfit.design.model import Model
from arrayfit.inference.covariance import Covariance
from arrayfit.inference.equation import digits_for, linear_equation
from arrayfit.inference.sandwich import kept_directions, meat_noise
from arrayfit.inference.summary import FitSummary, Labels, Numbers, log_likelihood
from arrayfit.inputs.values import in_float64
from arrayfit.linalg.arithmetic import column_squares, row_norms
from arrayfit.linalg.rank import is_estimable
from arrayfit.results.estimates import Estimates
from arrayfit.results.intervals import had_weights, require_inference

_INTERCEPT = "Intercept"
_WEIGHTED = "The figures are weighted. A residual error is that of a row of weight 1."


def read_on_host(estimates: Estimates, wanted: str) -> tuple[Estimates, float]:
    """In float64, and the eps in which they were computed."""
    return in_float64(estimates, wanted), backend_of(estimates.coef).precision_of(
        estimates.coef
    ).eps


@np.errstate(all="ignore")
def summarise(estimates: Estimates, model: Model, members: tuple[str, ...] | None) -> FitSummary:
    if estimates.evidence is None:
        require_inference(estimates, model, "a summary")
    estimates, eps = read_on_host(estimates, "summary()")
    evidence, lead = estimates.evidence, int(model.has_intercept)
    assert evidence is not None
    n, rank = (a[..., None, None].astype(float) for a in (estimates.n_obs, estimates.rank))
    dropped = n * 0 if estimates.n_dropped is None else estimates.n_dropped[..., None, None]
    unknown = np.where(estimates.converged[..., None, None], 0.0, np.nan)
    untested = unknown + (0.0 if model.penalty is None else np.nan)
    rank = rank + untested
    df, noise = estimates.df_residual(NUMPY) + untested, estimates.noise(NUMPY, eps) + untested
    residual, root = evidence.residual + unknown, _root(estimates, model)
    unexplained = (residual / np.where(evidence.y_spread > 0, evidence.y_spread, np.nan)) ** 2

    meat = evidence.meat
    rounding = 0.0 if meat is None else meat_noise(np, meat, df, eps)
    r2, f = 1 - unexplained, (1 / unexplained - 1) * df / (rank - lead) + 0 * noise
    is_tested = estimates.whitener is not None and model.penalty is None
    if is_tested and (meat is not None or np.count_nonzero(r2 < 0.5)):
        # Where little is explained, that difference would cancel.
        effects = _effects(estimates, lead)
        r2 = np.where(r2 < 0.5, column_squares(np, effects / evidence.y_spread), r2)
        f = r2 / unexplained * df / (rank - lead) + 0 * noise
        if evidence.meat is not None:
            f = _wald(effects / noise, evidence.meat[..., 1:, 1:], rank - lead, rounding)

    scale = noise if evidence.meat is not None else noise / np.sqrt(df)
    numbers = Numbers(
        estimate=_reported(estimates, model)[..., 1 - lead :, :],
        covariance=Covariance(root[..., 1 - lead :, :], scale, meat, rounding),
        n_obs=n,
        n_dropped=dropped,
        df_residual=n - rank,
        df_test=df if evidence.n_clusters is None else evidence.n_clusters - 1,
        df_model=rank - lead,
        residual_norm=residual * evidence.root_weight,
        sigma=residual * evidence.root_weight / np.sqrt(df),
        r2=r2,
        adjusted_r2=1 - (1 - r2) * (n - lead) / df,
        f=np.where(rank > lead, f, np.nan),
        log_likelihood=log_likelihood(n, noise * evidence.root_weight, evidence.log_weights),
    )
    if estimates.scale is not None:  # sums of squares say nothing of a robust fit
        absent = dict.fromkeys(
            ("residual_norm", "r2", "adjusted_r2", "f", "log_likelihood"), r2 * np.nan
        )
        numbers = numbers._replace(sigma=estimates.scale[..., None, None] + unknown, **absent)
    method, weighted = model.penalty or model.robust_loss, had_weights(estimates)
    labels = Labels(
        f"Weighted {method or 'least-squares'}" if weighted else method or "Least-squares",
        (_INTERCEPT,) * lead + model.names,
        None if estimates.one_target else target_names(estimates, model),
        target_names(estimates, model)[0],
        members,
        model.has_intercept,
        (*[_WEIGHTED] * weighted, *_notes(estimates, model, numbers), *model.notes),
        is_linear=not _bends_one_predictor(model),
    )
    return FitSummary(numbers, labels, partial(_inflation, estimates, model, root))


def _bends_one_predictor(model: Model) -> bool:
    """Whether a basis or a formula makes other columns of a single numeric predictor."""
    if model.reader is not None and not model.reader.dummies:
        inputs = tuple(variable.name for variable in model.reader.inputs)
    else:
        inputs = model.inputs
    return len(inputs) == 1 and model.names != inputs


def target_names(estimates: Estimates, model: Model) -> tuple[str, ...]:
    if estimates.one_target:
        return model.targets or ("y",)
    return model.targets or tuple(f"y{j}" for j in range(estimates.coef.shape[-1]))


def _to_users(estimates: Estimates, model: Model, numbers: np.ndarray) -> np.ndarray:
    if model.plan is None:
        return numbers
    return FittedBasis(NUMPY, model.plan, estimates.basis_state, np.float64).reported(numbers)


def _reported(estimates: Estimates, model: Model) -> np.ndarray:
    """The intercept above `coef`, with the powers that float32 could not hold."""
    intercept, coef = estimates.intercept[..., None], estimates.coef
    intercept, coef = (
        (intercept[..., None], coef[..., None]) if estimates.one_target else (intercept.mT, coef)
    )
    numbers = np.concat([intercept, coef], axis=-2)
    if estimates.design_coef is None or not np.isnan(numbers).any():
        return numbers
    shift, value, slopes = estimates.line()
    again = _to_users(estimates, model, np.concat([value - shift @ slopes, slopes], axis=-2))
    return np.where(np.isnan(numbers) & (again != 0), again, numbers)


def _root(estimates: Estimates, model: Model) -> np.ndarray:
    """From the orthonormal columns, the constant first, to the intercept and `coef`."""
    evidence, (*batch, p), lead = (
        estimates.evidence,
        estimates.shift.shape,
        int(model.has_intercept),
    )
    assert evidence is not None
    if estimates.whitener is None or model.penalty is not None:
        return np.full((*batch, p + 1, 1), np.nan)
    root = np.zeros((*batch, p + 1, p + 1))
    root[..., 0, 0] = lead
    root[..., 1:, 1:] = estimates.whitener / evidence.x_spread.mT
    root[..., :1, 1:] = -(estimates.shift[..., None, :] + evidence.remainder) @ root[..., 1:, 1:]
    root = _to_users(estimates, model, root)
    kept = kept_directions(NUMPY, root, estimates.rank[..., None, None] - lead + 1)
    if kept.all():
        return root
    identified = is_estimable(np, root, kept)
    if estimates.design_coef is None:
        identified[..., 1:, 0] &= ~estimates.aliased
    return np.where(identified, np.where(kept, root, 0), np.nan)


def _solvable(estimates: Estimates) -> np.ndarray:
    """The whitener, or the identity for a member that has none."""
    whitener = estimates.whitener
    assert whitener is not None
    usable = np.isfinite(whitener).all(axis=(-2, -1)) & (np.linalg.slogdet(whitener).sign != 0)
    return np.where(usable[..., None, None], whitener, np.eye(whitener.shape[-1]) * np.nan)


def _effects(estimates: Estimates, lead: int) -> np.ndarray:
    """The fitted values' coordinates in the orthonormal columns, (..., p, k)."""
    assert estimates.evidence is not None
    whitener = _solvable(estimates)
    effects = np.linalg.solve(whitener, estimates.line()[2] * estimates.evidence.x_spread.mT)
    kept = kept_directions(NUMPY, whitener, estimates.rank[..., None, None] - lead)
    return np.where(kept.mT, effects, 0)


def _wald(effects: np.ndarray, meat: np.ndarray, count: np.ndarray, rounding: Any) -> np.ndarray:
    """NaN where the covariance is singular, as with no more clusters than slopes."""
    values, vectors = np.linalg.eigh(np.where(np.isfinite(meat), meat, 0))
    wanted = np.arange(values.shape[-1])[::-1] < count
    values = np.where(values > values.shape[-1] * rounding.mT, values, np.nan)
    terms = np.where(wanted, (effects.mT[..., None, :] @ vectors)[..., 0, :] ** 2 / values, 0)
    return terms.sum(axis=-1)[..., None, :] / count


@np.errstate(all="ignore")
def _inflation(estimates: Estimates, model: Model, root: np.ndarray) -> np.ndarray:
    assert estimates.evidence is not None
    spread, reach = estimates.evidence.x_spread.mT, row_norms(np, root[..., 1:, :])
    if estimates.whitener is None or model.penalty is not None:
        return reach[..., 0]
    if estimates.design_coef is not None:  # the spread of each power follows from the design's
        identity = np.broadcast_to(np.eye(root.shape[-1]), root.shape)
        powers = NUMPY.linalg.invert_triangular(_to_users(estimates, model, identity)[..., 1:, 1:])
        spread = row_norms(np, np.linalg.solve(_solvable(estimates), spread * powers).mT)
    return np.where(
        np.isnan(reach) & estimates.converged[..., None, None], np.inf, (reach * spread) ** 2
    )[..., 0]


def _notes(estimates: Estimates, model: Model, numbers: Numbers) -> list[str]:
    evidence, (root, scale, meat, _) = estimates.evidence, numbers.covariance
    assert evidence is not None
    if model.penalty is not None:
        return ["A penalty or constraint biases the coefficients, so they have no standard errors."]
    most = " in most rows" if model.robust_loss else ""
    has_df, clusters = numbers.df_residual > 0, evidence.n_clusters
    conditions: dict[str, Any] = {
        "The standard error of residuals is their median size over 0.6745.": model.robust_loss,
        f"Standard errors are {model.cov}, robust to unequal variances.": model.cov.startswith(
            "HC"
        ),
        "Standard errors are clustered, and tests have one degree of freedom less than the "
        "clusters.": clusters is not None,
        "A robust error is missing where the residuals vanish by design, as for a level with one "
        "row or one cluster.": meat is not None
        and np.isnan(numbers.covariance.stderr()) & ~np.isnan(root[..., :1] * scale),
        "One cluster gives no standard errors.": clusters is not None and clusters < 2,
        f"A row has leverage 1, so {model.cov} is undefined. Use HC1.": model.cov in ("HC2", "HC3")
        and meat is not None
        and np.isnan(meat).any(axis=(-2, -1))[..., None, :] & ~np.isnan(scale),
        "With no residual degrees of freedom there are no standard errors.": numbers.df_residual
        <= 0,
        f"The fit is exact to rounding{most}, so there are no standard errors.": has_df
        & np.isnan(scale),
        "Coefficients without a standard error are not identified: their columns are linearly "
        "dependent.": has_df & np.isnan(root),
    }
    return [note for note, holds in conditions.items() if np.count_nonzero(holds)]


@np.errstate(all="ignore")
def equation(estimates: Estimates, model: Model, members: tuple[str, ...] | None) -> str:
    estimates = tree_map(
        backend_of(estimates.coef).autodiff.detach, estimates
    )  # text has no derivative
    estimates, eps = read_on_host(estimates._replace(whitener=None), "equation()")
    numbers, (shift, value, slopes) = _reported(estimates, model), estimates.line()
    # Without the evidence, the shift's own size must stand for the columns'.
    sizes, spread = np.abs(shift), np.abs(value)
    if estimates.evidence is not None:
        sizes, spread = sizes + estimates.evidence.x_spread, estimates.evidence.y_spread
    magnitude = np.abs(numbers[..., :1, :]) + sizes @ np.abs(slopes)
    magnitude *= 1 if estimates.design_coef is None else 2.0 ** min(slopes.shape[-2], 12)
    names, lines = ("", *model.names), []
    for member in np.ndindex(numbers.shape[:-2]):
        for j, target in enumerate(target_names(estimates, model)):
            digits = digits_for(magnitude[(*member, 0, j)], spread[(*member, 0, j)])
            terms = list(zip(names, numbers[member][:, j], strict=True))
            label = members[member[0]] if members else ", ".join(map(str, member))
            target = f"{target}[{label}]" if member else target
            lines.append(linear_equation(target, terms, min(digits, 17 if eps < 1e-10 else 9)))
    return "\n".join(lines)
