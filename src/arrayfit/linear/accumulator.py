"""An exact fit from batches that are seen once."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, graph_break
from arrayfit.core.home import detached, home_of
from arrayfit.core.inputs import numeric_array, shared_backend
from arrayfit.core.precision import Precision
from arrayfit.linear.from_summary import estimate_from_summary
from arrayfit.linear.limits import require_few_enough_columns
from arrayfit.linear.penalties import Ridge
from arrayfit.linear.problem import Problem, check_missing, pose
from arrayfit.linear.reporting import explain_overflow, raise_for_bad_values, report
from arrayfit.linear.result import Fit
from arrayfit.linear.stream import Stream


class Accumulator:
    """Takes batches of rows, and gives at any time the fit that all of them together would.

    Its memory does not grow with the rows, and it can be pickled and merged with others.

    Args:
        missing: "raise" on a NaN, or "drop" each row that holds one.
    """

    def __init__(self, *, missing: str = "raise") -> None:
        self._missing = check_missing(missing)
        self._stream: Stream | None = None

    @graph_break
    def update(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add rows: X is (n, p), y is (n,) or (n, k), and weights is (n,)."""
        X, y = numeric_array(X, "X"), numeric_array(y, "y")
        weights = None if weights is None else numeric_array(weights, "weights")
        if X.ndim > 2:
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but a streamed fit takes no batch axes. "
                "Reshape X to rows by columns, or fit each member on its own."
            )
        arrays = {"X": X, "y": y, "weights": weights}
        if (backend := shared_backend(arrays)).chunked:
            empty = Accumulator(missing=self._missing)
            return self.merge(backend.reduce_chunks(empty._of_chunk, _merged, arrays))
        self._add(X, y, weights)
        return self

    @graph_break
    def merge(self, other: "Accumulator") -> Self:
        """Add all the rows of another accumulator, which stays as it is."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"an Accumulator merges with another, not with {other!r}.")
        theirs = other._stream
        if self._stream is None or theirs is None:
            self._stream = self._stream or theirs
            return self
        source, shape = "the other accumulator", (theirs.columns, theirs.targets)
        stream = _ready_for(self._stream, shape, theirs.stored, source)
        stream = stream._replace(home=stream.home.joined(*theirs.home, source))
        self._stream = stream.with_summary(*theirs.total())
        return self

    @graph_break
    def fit(
        self,
        *,
        intercept: bool = True,
        penalty: Ridge | None = None,
        solver: str = "auto",
        names: Sequence[str] | None = None,
        **others: Any,
    ) -> Fit:
        """The fit of all rows so far. The options are those of `af.fit`."""
        for name in others:
            raise TypeError(
                f"a streamed fit cannot take {name}=: it keeps a summary, not the rows. It takes "
                "intercept, penalty, solver and names, and weights with each batch."
            )
        stream = self._stream
        summary, count = (None, 0) if stream is None else stream.total()
        if stream is None or summary is None:
            raise ValueError("there are no rows to fit: none with a weight and no missing value.")
        home, options = stream.home, {"intercept": intercept, "penalty": penalty, "solver": solver}
        problem = pose_streamed(
            stream.columns, stream.targets, home.backend, names=names, **options
        )
        problem = problem._replace(options=problem.options._replace(precision=home.precision))
        arrays = summary, detached(problem.arrays.alpha, "an Accumulator")
        estimates = home.call(estimate_from_summary, arrays, (problem.options, stream.stored))
        countable = count < 2 ** (home.backend.bits(home.backend.integer) - 1)
        estimates = home.answer(
            estimates._replace(n_obs=np.array(count, int if countable else float))
        )
        report(problem, estimates)
        return Fit(estimates, problem.names, problem.options.intercept)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_stream": self._stream and self._stream.condensed()}

    def _of_chunk(self, X: Array, y: Array, weights: Array | None, first_row: int) -> "Accumulator":
        part = Accumulator(missing=self._missing)
        part._add(X, y, weights, first_row)
        part._stream = part._stream and part._stream.flushed()
        return part

    def _add(self, X: Array, y: Array, weights: Array | None, first_row: int = 0) -> None:
        if X.shape[:1] == y.shape[:1] == (0,):
            return
        problem = pose(X, y, weights=weights, missing=self._missing)
        arrays, precision = detached(problem.arrays, "an Accumulator"), problem.options.precision
        X, y = problem.arrays[:2]
        shape = X.shape[1] if X.ndim > 1 else 1, tuple(y.shape[1:])
        if self._stream is None:
            require_few_enough_columns(shape[0])
            stream = Stream(home_of(X, precision), *shape, precision)
        else:
            stream = _ready_for(self._stream, shape, precision, "this batch")
            stream = stream._replace(home=stream.home.joined(X, precision, "this batch"))
        longer, valid = stream.with_batch(arrays, problem.options)
        if not valid:
            raise_for_bad_values(problem, first_row)
            if longer.n_obs > stream.n_obs:
                raise ValueError(explain_overflow(problem))
        self._stream = longer


def pose_streamed(
    columns: int, targets: tuple[int, ...], backend: Backend = NUMPY, **options: Any
) -> Problem:
    """The options, checked against a stand-in for the rows."""
    stand_in = (backend.from_host(np.zeros(shape)) for shape in ((1, columns), (1, *targets)))
    problem = pose(*stand_in, **options)
    require_few_enough_columns(columns)
    if not problem.options.closed_form:
        raise ValueError(
            "the gradient solver, which loss= needs too, reads the rows at every step. Batches "
            "and Dask arrays are read once. Use solver='auto', or load the rows into memory."
        )
    return problem


def _merged(first: Accumulator, second: Accumulator) -> Accumulator:
    return Accumulator().merge(first).merge(second)


def _ready_for(
    stream: Stream, shape: tuple[int, tuple[int, ...]], stored: Precision, source: str
) -> Stream:
    """The stream, once more rows of this many columns and targets are known to suit it."""
    columns, targets = shape
    if columns != stream.columns:
        raise ValueError(
            f"X has {columns} columns in {source}, but had {stream.columns} before. "
            f"X needs shape (rows, {stream.columns}); a single row is (1, {stream.columns})."
        )
    if targets != stream.targets:
        now, before = (f"(rows, {k[0]})" if k else "(rows,)" for k in (targets, stream.targets))
        raise ValueError(f"y has shape {now} in {source}, but had {before} before.")
    return stream._replace(stored=max(stream.stored, stored, key=lambda precision: precision.eps))
