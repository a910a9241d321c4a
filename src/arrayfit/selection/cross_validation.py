"""`fit_cv`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from numbers import Integral
from typing import Any, Literal, Unpack

import numpy as np

from arrayfit.backends import Array, backend_of, graph_break, is_chunked
from arrayfit.design.labels import encode
from arrayfit.design.tables import Table, is_table
from arrayfit.estimators.lasso import Shrinkage
from arrayfit.estimators.penalties import (
    PENALTIES,
    Penalty,
    check_alpha,
    shrinkage_of,
)
from arrayfit.inputs.arrays import numeric_array, require_constant
from arrayfit.inputs.values import on_host
from arrayfit.linear.keywords import CrossValidationOptions
from arrayfit.linear.reporting import users_stack_level
from arrayfit.linear.streams.accumulator import Accumulator
from arrayfit.linear.streams.fitting import NO_ROWS, Gathered, fit_gathered
from arrayfit.linear.streams.stream import Stream
from arrayfit.results.fit import Fit
from arrayfit.selection import paths
from arrayfit.selection.errors import best_alpha, fold_errors, merged, summaries_of
from arrayfit.selection.folds import (
    Problem,
    gather_folds,
    joined,
    of_accumulators,
    posed,
    read_rows,
)
from arrayfit.selection.leave_one_out import ridge_errors
from arrayfit.selection.split import fold_labels

_OF_ROWS = ("weights", "missing", "basis")
_OF_FIT = ("intercept", "positive", "names")
_TOO_FEW = "cross-validation needs two or more folds with rows that count."


class GridWarning(UserWarning):
    """A best alpha is the smallest or the largest that was tried.

    Example:
        >>> import arrayfit as af
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     result = af.fit_cv(range(10), range(10), "ridge", alphas=[10, 100])
        >>> caught[0].category is af.GridWarning, float(result.alpha)
        (True, 10.0)
    """


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The result of `fit_cv`. Alphas and errors are NumPy's.

    With `per_target`, `alpha`, `mse` and `mse_stderr` have a last axis for the targets.

    Attributes:
        alpha: the one with the lowest error.
        alphas: those that were tried.
        mse: for each alpha, the mean over the folds. NaN if a fit did not converge.
        mse_stderr: its standard error.
        fit: the fit to all rows, at `alpha`.
        path: `coef` for each of `alphas`, on all rows.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 4))
        >>> y = 3 * X[:, 1] + rng.normal(size=100)
        >>> result = af.fit_cv(X, y, "lasso")
        >>> result.mse.shape, result.path.shape
        ((100,), (100, 4))
    """

    alpha: Any
    alphas: np.ndarray
    mse: np.ndarray
    mse_stderr: np.ndarray
    fit: Fit
    _path: Callable[[], Array] = field(repr=False)

    @cached_property
    def path(self) -> Array:
        """`coef` for each of `alphas`, on all rows."""
        return self._path()

    def __repr__(self) -> str:
        merit = "weighted mse" if self.fit.has_weights else "mse"
        return (
            f"CrossValidation(alpha={self.alpha}, of {len(self.alphas)} by {merit}, fit={self.fit})"
        )


@graph_break
def fit_cv(
    X: Any,
    y: Any = None,
    penalty: Literal["ridge", "lasso", "elasticnet"] | None = None,
    *,
    alphas: Any = None,
    l1_ratio: float = 0.5,
    folds: Any = 5,
    shuffle: bool = True,
    seed: int = 0,
    standardize: bool = False,
    per_target: bool = False,
    **options: Unpack[CrossValidationOptions],
) -> CrossValidation:
    """Choose a penalty's alpha by k-fold cross-validation, from one pass over the rows.

    Args:
        X: (n, p) or a table. Or a list of Accumulators, one for each fold, and then no y.
        y: (n,) or (n, k), or the name of the table's column.
        penalty: "ridge", "lasso" or "elasticnet".
        alphas: those to try. By default a geometric grid that suits the data.
        l1_ratio: the lasso's share in "elasticnet".
        folds: their number; a label for each row, or the name of a column of labels; or "loo",
            which leaves one row out at a time.
        shuffle: whether a number of folds is drawn at random. If not, they are contiguous.
        seed: for the shuffling. The folds are those of scikit-learn's `KFold` with this seed.
        standardize: whether to penalise columns of unit variance, as each fold's fit sees them.
        per_target: whether each target gets its own alpha.
        options: intercept, weights, missing, names, basis and positive, as for `fit`.

    Returns:
        A `CrossValidation`, with the best `alpha` and the `fit` to all rows.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 4))
        >>> y = 3 * X[:, 1] + rng.normal(size=100)
        >>> af.fit_cv(X, y, "lasso").fit.coef.round().tolist().index(3)
        1
    """
    accumulators = next((each for each in (X, folds) if _holds_accumulators(each)), None)
    if accumulators and penalty is None:
        y, penalty = None, y
    make = _penalty_maker(penalty, l1_ratio, standardize)
    for name in options.keys() - {*_OF_FIT, *(() if accumulators else _OF_ROWS)}:
        raise TypeError(f"fit_cv cannot take {name}=: it works from a summary of each fold.")
    _check_folds(X, folds, shuffle, seed)
    if accumulators and (y is not None or (X is not None and X is not accumulators)):
        raise TypeError("Accumulators stand for the rows, so they cannot be combined with X and y.")
    shrinkage = shrinkage_of(make(1.0), options.get("positive", False)) or Shrinkage(None)
    given = None if alphas is None else _read_alphas(alphas)

    def prepare(parts: list[Gathered]) -> tuple[Gathered, np.ndarray, paths.Setting]:
        whole = reduce(joined, parts)
        whole = whole._replace(stream=merged(whole.stream))
        if whole.stream.n_obs < 2:
            raise ValueError(_TOO_FEW)
        setting = paths.Setting(shrinkage, whole.stream.stored, options.get("intercept", True))
        return whole, _grid(whole.stream, setting, per_target) if given is None else given, setting

    errors = None
    if not accumulators:
        is_count = isinstance(folds, Integral) or _is_loo(folds)
        rows, labels = read_rows(X, y, None if is_count else folds, options)
        codes = _codes(rows.design.X.shape[0], folds, labels, shuffle, seed)
        if _has_closed_form(rows, codes, shrinkage):
            whole, alphas, setting = prepare(gather_folds(rows))
            each = per_target and bool(whole.stream.targets)
            errors = ridge_errors(posed(rows), whole.stream, alphas, setting, each)
    if errors is None:
        parts = (
            of_accumulators(accumulators) if accumulators else gather_folds(rows, codes, shrinkage)
        )
        streams = [stream for part in parts if (stream := part.stream.flushed()).n_obs]
        if len(streams) < 2:
            raise ValueError(_TOO_FEW)
        whole, alphas, setting = prepare(parts)
        each = per_target and bool(whole.stream.targets)
        errors = fold_errors(streams, whole.stream, alphas, setting, each)

    best = best_alpha(alphas, errors[0], *_range_of_y(whole.stream))
    _warn_of_edges(best, alphas)
    own: dict[str, Any] = {name: value for name, value in options.items() if name in _OF_FIT}
    fit = fit_gathered(whole, penalty=make(best), **own)
    return CrossValidation(
        best, alphas, *errors, fit, partial(_path, whole.stream, alphas, setting)
    )


def _has_closed_form(problem: Problem, codes: np.ndarray, shrinkage: Shrinkage) -> bool:
    """Whether single rows are left out of a plain ridge, and can be read a second time."""
    is_plain = not (shrinkage.has_zeros or shrinkage.standardize)
    return is_plain and int(codes.max()) + 1 == len(codes) and not is_chunked(problem.design.X)


def _range_of_y(stream: Stream) -> tuple[np.ndarray, float]:
    """About each target's spread, and the smallest normal float of the summary's kind."""
    factors = (on_host(summary.factor[1:]) for summary in stream.tree.parts[0][1].summaries)
    spread = np.concat([np.abs(np.concat(parts)).max(axis=0) for parts in factors])
    return spread, float(np.finfo(spread.dtype).tiny)


def _is_loo(folds: Any) -> bool:
    return isinstance(folds, str) and folds == "loo"


def _check_folds(X: Any, folds: Any, shuffle: Any, seed: Any) -> None:
    if not (hasattr(folds, "__len__") or (isinstance(folds, Integral) and int(folds) >= 2)):
        raise ValueError(
            f"folds must be a whole number, 2 or more, labels or 'loo', not {folds!r}."
        )
    if (
        _holds_accumulators(X)
        and folds is not X
        and not (isinstance(folds, Integral) and folds in (5, len(X)))
    ):
        raise TypeError("each Accumulator is a fold, so they cannot be combined with folds=.")
    if _is_loo(folds) and is_table(X) and "loo" in Table(X).names:
        raise ValueError("folds='loo' is ambiguous: X has a column of that name. Rename it.")
    if not isinstance(shuffle, bool | np.bool_):
        raise TypeError(f"shuffle must be True or False, not {shuffle!r}.")
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
        raise ValueError(f"seed must be an integer from 0 to 2**32 - 1, not {seed!r}.")


def _codes(rows: int, folds: Any, labels: Any, shuffle: bool, seed: int) -> np.ndarray:
    """The fold of each row, from 0."""
    if np.isnan(rows):
        raise ValueError("folds need the number of rows. Call X.compute_chunk_sizes() first.")
    if not rows:
        raise ValueError(NO_ROWS)
    if labels is not None:
        return encode(labels, rows, "folds")[1]
    if _is_loo(folds):
        return fold_labels(rows, rows, shuffle=False)
    return fold_labels(rows, int(folds), shuffle=shuffle, seed=seed)


def _holds_accumulators(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Accumulator)


def _penalty_maker(name: Any, l1_ratio: float, standardize: bool) -> Callable[[Any], Penalty]:
    if not isinstance(name, str) or name not in PENALTIES:
        raise ValueError(f"penalty must be one of {', '.join(map(repr, PENALTIES))}, not {name!r}.")
    if name != "elasticnet" and l1_ratio != 0.5:
        raise ValueError(f"l1_ratio= cannot be combined with {name!r}. Use 'elasticnet'.")
    mixture = {"l1_ratio": l1_ratio} if name == "elasticnet" else {}
    return partial(PENALTIES[name], standardize=standardize, **mixture)


def _read_alphas(alphas: Any) -> np.ndarray:
    require_constant(alphas, "alphas")
    array = numeric_array(alphas, "alphas")
    values = backend_of(array).to_host(array).astype(float)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"alphas must be a list of numbers, not {alphas!r}.")
    return check_alpha(values, (), values.shape)[0].copy()


def _grid(stream: Stream, setting: paths.Setting, per_target: bool) -> np.ndarray:
    summaries = summaries_of(stream)
    found = [
        on_host(stream.destination.call(paths.grid_scales, summary, setting))
        for summary in summaries
    ]
    spreads = found[0][1][found[0][1] > 0].astype(float)
    spreads = spreads if len(spreads) else np.ones(1)
    if ratio := setting.shrinkage.l1_ratio:
        # As scikit-learn's, but long enough for columns in small units to enter.
        entries = np.concat([own[own > 0] for own, _ in found]).astype(float) / ratio
        entries = entries if len(entries) else np.ones(1)
        depth = 1e-3 * min(1, 10 * spreads.min() / spreads.max())
        lowest = depth * (entries.min() if per_target else entries.max())
        return np.geomspace(entries.max(), lowest, 100)
    weight = on_host(summaries[0].centre.root_weight).item() ** 2
    with np.errstate(all="ignore"):
        top, bottom = 100 * np.sum(spreads**2), 1e-3 * spreads.min() ** 2 / stream.n_obs
    if not 0 < bottom < top < np.inf:
        raise ValueError("X's squares are beyond a float's range. Pass standardize=True.")
    return np.geomspace(top, bottom, 50) * (weight if ratio is None else 1)


@graph_break
def _path(stream: Stream, alphas: np.ndarray, setting: paths.Setting) -> Array:
    order, destination = np.argsort(-alphas), stream.destination
    parts = [
        paths.coefficients(destination, summary, alphas[order], setting)
        for summary in summaries_of(stream)
    ]
    path = np.concat(parts, axis=-1)[np.argsort(order)].astype(destination.precision.name)
    return stream.origins.guarded(destination.answer(path if stream.targets else path[..., 0]))


def _warn_of_edges(best: np.ndarray, alphas: np.ndarray) -> None:
    ends = {"smallest": (best == alphas.min()) & (best > 0), "largest": best == alphas.max()}
    found = [
        f"the {end} tried" + f" for {flags.sum():,} of {flags.size:,} targets" * bool(flags.ndim)
        for end, flags in ends.items()
        if flags.any()
    ]
    if found and len(set(alphas)) > 1:
        warnings.warn(
            f"the best alpha is at the edge of the grid, {alphas.min():.3g} to {alphas.max():.3g}: "
            f"it is {' and '.join(found)}. A better one may lie beyond, so pass wider alphas=.",
            GridWarning,
            stacklevel=users_stack_level(),
        )
