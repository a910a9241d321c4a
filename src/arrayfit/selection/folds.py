"""One summary for each fold, from one pass over the rows."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, backend_of, is_chunked, tree_map
from arrayfit.design.encoding import ModelMatrix
from arrayfit.design.planning import polynomial_for
from arrayfit.design.polynomial import Polynomial
from arrayfit.design.reading import read_tables
from arrayfit.estimators.lasso import Shrinkage
from arrayfit.inputs.arrays import numeric_array
from arrayfit.inputs.destination import destination_of
from arrayfit.inputs.values import detached
from arrayfit.linalg.problem import Arrays
from arrayfit.linear.arguments import Arguments, read_arguments
from arrayfit.linear.reporting import raise_for_bad_values
from arrayfit.linear.streams.accumulator import Accumulator, streamable
from arrayfit.linear.streams.fitting import Gathered, with_functions_applied, with_rows
from arrayfit.linear.streams.stream import Stream

MOST_FOLDS = 20_000

# Shuffled rows are sorted by fold a window at a time, so that X is never copied whole.
_WINDOW_ENTRIES = 2**23
_FEWEST_ROWS_PER_COLUMN = 32  # of each fold in a window: a summary has a fixed cost of order p³
_MOST_SCANNED_FOLDS = 16  # a scan for one fold costs about a twentieth of a sort


class Problem(NamedTuple):
    """The rows to be summarised, as arrays."""

    design: ModelMatrix
    y: Array
    weights: Array | None
    options: dict[str, Any]  # missing, names and basis


def read_rows(X: Any, y: Any, labels: Any, options: Mapping[str, Any]) -> tuple[Problem, Any]:
    """The rows and their fold labels, if any. `options` holds those that describe the rows:
    weights, missing, names, basis and intercept."""
    design, y, weights, (labels,) = read_tables(
        X, y, options.get("weights"), intercept=options.get("intercept", True), folds=labels
    )
    X, y = numeric_array(design.X, "X"), numeric_array(y, "y")
    if X.ndim not in (1, 2):
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but needs rows by columns, with no batch axes."
        )
    weights = None if weights is None else numeric_array(weights, "weights")
    options = {name: options[name] for name in ("missing", "names") if name in options} | {
        "basis": streamable(options.get("basis"))
    }
    return Problem(design._replace(X=X), y, weights, options), labels


def gather_folds(
    problem: Problem, codes: np.ndarray | None = None, shrinkage: Shrinkage | None = None
) -> list[Gathered]:
    """`codes` holds each row's fold, from 0. Without it, all rows are one fold."""
    (design, y, weights, options), X = problem, problem.design.X
    count = 1 if codes is None else int(codes.max()) + 1
    if count > MOST_FOLDS:
        raise ValueError(
            f"{count:,} folds are more than the limit of {MOST_FOLDS:,}, since each is fitted "
            "apart. Use fewer: folds=10 chooses as well."
        )
    summarise = partial(_summarise_folds, design._replace(X=None), count, shrinkage, options)
    if not is_chunked(X):
        return summarise(X, y, weights, codes, first_row=0)
    arrays = {"X": X, "y": y, "weights": weights, "folds": codes}
    return backend_of(X).blocks.reduce_chunks(summarise, _merged, arrays)


def posed(problem: Problem) -> Arguments:
    """The rows' checked arguments. A polynomial has the plain powers that a penalty acts on."""
    arguments = with_functions_applied(
        read_arguments(problem.design, problem.y, weights=problem.weights, **problem.options)
    )
    plan = arguments.options.plan
    if plan is None or not isinstance(plan.basis, Polynomial):
        return arguments
    plan = plan._replace(basis=polynomial_for(plan.basis, True, penalised=True))
    return arguments._replace(
        options=arguments.options._replace(plan=plan), model=arguments.model._replace(plan=plan)
    )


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


def _summarise_folds(
    design: ModelMatrix,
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
    arguments = posed(Problem(design._replace(X=X), y, weights, options))
    settings, (X, y, *_) = arguments.options, arguments.arrays
    stored = shrinkage.summary_precision(settings.precision) if shrinkage else settings.precision
    arrays = detached(arguments.arrays, "model selection")
    shape = X.shape[1] if X.ndim > 1 else 1, tuple(y.shape[1:])
    empty = Stream(destination_of(X, settings.precision), *shape, stored, settings.plan)
    empty = empty._replace(origins=empty.origins.joined(arguments.arrays))

    streams, settings = [empty] * count, settings._replace(precision=stored)
    try:
        for fold, own in _by_fold(arrays, codes, count, empty.width):
            streams[fold] = with_rows(
                streams[fold], arguments._replace(arrays=own, options=settings)
            )
    except ValueError:
        raise_for_bad_values(arguments, first_row)  # names the row among all rows
        raise
    return [
        Gathered(stream.flushed(), arguments.model, settings.drop_missing) for stream in streams
    ]


def _by_fold(
    arrays: Arrays, codes: np.ndarray | None, count: int, width: int
) -> Iterator[tuple[int, Arrays]]:
    """All rows once, in batches that each belong to one fold."""
    if codes is None:
        yield 0, arrays
        return
    codes = codes.astype(np.min_scalar_type(count), copy=False)  # short integers sort quickly
    changes = codes[1:] != codes[:-1]
    if np.count_nonzero(changes) < count:  # each fold is one run of rows
        for first, end in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(codes)]):
            yield int(codes[first]), take_rows(arrays, slice(first, end))
        return
    entries = max(_WINDOW_ENTRIES, backend_of(arrays.X).blocks.block_entries)
    per_row = math.prod(arrays.X.shape[1:]) + math.prod(arrays.Y.shape[1:])
    most = max(entries // per_row, _FEWEST_ROWS_PER_COLUMN * width * count)
    size = math.ceil(len(codes) / math.ceil(len(codes) / most))
    for start in range(0, len(codes), size):
        order, ends = _sorted_by_fold(codes[start : start + size], count)
        window = take_rows(take_rows(arrays, slice(start, start + size)), order)
        for fold, (first, end) in enumerate(pairwise([0, *ends.tolist()])):
            if end > first:
                yield fold, take_rows(window, slice(first, end))


def _sorted_by_fold(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of their folds, and the position at which each fold ends."""
    if count > _MOST_SCANNED_FOLDS:
        return np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))
    members = [np.flatnonzero(codes == fold) for fold in range(count)]
    return np.concat(members), np.cumsum([len(rows) for rows in members])


def take_rows(arrays: Arrays, rows: slice | np.ndarray) -> Arrays:
    """A slice copies nothing."""

    def take(array: Array) -> Array:
        if isinstance(rows, slice):
            return array[rows] if array.ndim == 1 else array[..., rows, :]
        backend = backend_of(array)
        return numeric_array(backend.blocks.take_rows(array, backend.from_host(rows)), "X")

    return tree_map(take, arrays)
