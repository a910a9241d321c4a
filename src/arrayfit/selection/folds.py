"""One summary for each fold, from one pass over the rows."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend, backend_of, is_chunked, tree_map
from arrayfit.core.home import detached, home_of
from arrayfit.core.inputs import numeric_array
from arrayfit.design.encoding import Design
from arrayfit.linear.accumulator import Accumulator, streamable
from arrayfit.linear.arguments import read_together
from arrayfit.linear.buckets import encode
from arrayfit.linear.problem import pose
from arrayfit.linear.reporting import raise_for_bad_values
from arrayfit.linear.stream import Stream
from arrayfit.linear.stream_fit import Gathered, with_functions_applied, with_rows
from arrayfit.solvers.penalised import Shrinkage


def gather_folds(
    X: Any, y: Any, folds: Any, shrinkage: Shrinkage | None, options: dict[str, Any]
) -> list[Gathered]:
    """`folds` is a count of contiguous ones, or a label for each row. `options` holds those that
    describe the rows: weights, missing, names, basis and intercept."""
    count: Any = folds if isinstance(folds, Integral) else None
    design, y, weights, (labels, _) = read_together(X, y, None if count else folds, options)
    X, y = numeric_array(design.X, "X"), numeric_array(y, "y")
    if X.ndim not in (1, 2):
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but needs rows by columns, with no batch axes."
        )
    codes, count = _codes(X.shape[0], count, labels)
    weights = None if weights is None else numeric_array(weights, "weights")
    options = {name: options[name] for name in ("missing", "names") if name in options} | {
        "basis": streamable(options.get("basis"))
    }
    summarise = partial(_summarise_folds, design._replace(X=None), count, shrinkage, options)
    if not is_chunked(X):
        return summarise(X, y, weights, codes, first_row=0)
    arrays = {"X": X, "y": y, "weights": weights, "folds": codes}
    return backend_of(X).reduce_chunks(summarise, _merged, arrays)


def of_accumulators(accumulators: Any) -> list[Gathered]:
    if not all(isinstance(each, Accumulator) for each in accumulators):
        raise TypeError("a list of folds must hold Accumulators alone.")
    for other in accumulators[1:]:
        accumulators[0]._require_like(other)
    return [each._gathered() for each in accumulators]


def joined(first: Gathered, second: Gathered) -> Gathered:
    return first._replace(
        stream=first.stream.with_stream(second.stream), drops=first.drops or second.drops
    )


def _merged(first: list[Gathered], second: list[Gathered]) -> list[Gathered]:
    return list(map(joined, first, second)) if first and second else first or second


def _codes(rows: int, count: Any, labels: Any) -> tuple[np.ndarray | None, int]:
    """The fold of each row, and the number of folds."""
    if count == 1 and labels is None:
        return None, 1
    if np.isnan(rows):
        raise ValueError("folds need the number of rows. Call X.compute_chunk_sizes() first.")
    if count is None:
        distinct, codes = encode(labels, rows, "folds")
        return codes, len(distinct)
    if count > rows:
        raise ValueError(f"folds={count} is more than the {rows} rows. Use fewer folds.")
    sizes = fold_sizes(rows, count)
    return np.repeat(np.arange(count, dtype=np.min_scalar_type(count)), sizes), int(count)


def fold_sizes(rows: int, count: int) -> np.ndarray:
    """As scikit-learn's KFold has them."""
    return rows // count + (np.arange(count) < rows % count)


def _summarise_folds(
    design: Design,
    count: int,
    shrinkage: Shrinkage | None,
    options: dict[str, Any],
    X: Array,
    y: Array,
    weights: Array | None,
    codes: np.ndarray | None,
    first_row: int,
) -> list[Gathered]:
    if X.shape[0] == 0 and count > 1:
        return []
    problem = with_functions_applied(pose(design._replace(X=X), y, weights=weights, **options))
    settings, (X, y, *_) = problem.options, problem.arrays
    stored = shrinkage.summary_precision(settings.precision) if shrinkage else settings.precision
    arrays = detached(problem.arrays, "model selection")
    shape = X.shape[1] if X.ndim > 1 else 1, tuple(y.shape[1:])
    empty = Stream(home_of(X, settings.precision), *shape, stored, settings.plan)

    def of_fold(rows: slice | np.ndarray | None) -> Gathered:
        stream = empty
        if rows is not None:
            own = tree_map(lambda array: _take(backend_of(array), array, rows), arrays)
            try:
                stream = with_rows(
                    empty, problem._replace(arrays=own, options=settings._replace(precision=stored))
                )
            except ValueError:
                raise_for_bad_values(problem, first_row)  # names the row among all rows
                raise
        return Gathered(stream.flushed(), problem.model, settings.drop_missing)

    return [
        of_fold(slice(None) if codes is None else _rows_of(codes, fold)) for fold in range(count)
    ]


def _rows_of(codes: np.ndarray, fold: int) -> slice | np.ndarray | None:
    """A slice where that serves, since it copies nothing."""
    rows = np.flatnonzero(codes == fold)
    if not len(rows):
        return None
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] < len(rows) else rows


def _take(backend: Backend, array: Array, rows: slice | np.ndarray) -> Array:
    if not isinstance(rows, slice):
        return numeric_array(backend.take_rows(array, backend.from_host(rows)), "X")
    return array[rows] if array.ndim == 1 else array[..., rows, :]
