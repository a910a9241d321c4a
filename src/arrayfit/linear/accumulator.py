"""An exact fit from batches that are seen once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, graph_break
from arrayfit.core.home import detached, home_of
from arrayfit.core.inputs import numeric_array, shared_backend
from arrayfit.core.precision import Precision
from arrayfit.design.encoding import Design
from arrayfit.design.functions import Functions
from arrayfit.design.polynomial import Polynomial
from arrayfit.design.spline import Spline
from arrayfit.design.tables import Table, is_table
from arrayfit.linear.arguments import read_tables
from arrayfit.linear.from_summary import estimate_from_summary
from arrayfit.linear.limits import require_few_enough_columns
from arrayfit.linear.model import Model
from arrayfit.linear.options import check_missing
from arrayfit.linear.penalties import Ridge
from arrayfit.linear.planning import expand_whole, polynomial_for, require_finite_functions
from arrayfit.linear.problem import Problem, pose
from arrayfit.linear.reporting import explain_overflow, raise_for_bad_values, report
from arrayfit.linear.result import Fit
from arrayfit.linear.stream import Stream


class Accumulator:
    """Takes batches of rows, and gives at any time the fit that all of them together would.

    Its memory does not grow with the rows, and it can be pickled and merged with others.

    Args:
        basis: as for `fit`. A `Spline` needs the positions of its knots.
        levels: for tables, all levels of each column that the first batch may not show in full.
        missing: "raise" on a NaN, or "drop" each row that holds one.
    """

    def __init__(
        self,
        basis: Any = None,
        levels: Mapping[str, Sequence[Any]] | None = None,
        missing: str = "raise",
    ) -> None:
        if isinstance(basis, Spline):
            if not basis.has_positions:
                raise ValueError(
                    "a streamed fit cannot place knots at quantiles of rows that it has not seen. "
                    "Pass their positions: af.Spline([...])."
                )
            basis = replace(basis, fixed_ends=True)
        self._basis, self._levels, self._missing = basis, dict(levels or {}), check_missing(missing)
        self._model: Model | None = None
        self._stream: Stream | None = None

    @graph_break
    def update(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add rows: X is (n, p) or a table, y is (n,) or (n, k), and weights is (n,)."""
        if is_table(X) and Table(X).rows == 0:
            return self
        reader = self._model.reader if self._model else None
        X, y, weights, _, reader, targets = read_tables(
            X, y, weights, reader=reader, levels=self._levels
        )
        if self._levels and reader is None:
            raise TypeError("levels= names a table's columns, but X is an array.")
        X, y = numeric_array(X, "X"), numeric_array(y, "y")
        weights = None if weights is None else numeric_array(weights, "weights")
        if X.ndim > 2:
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but a streamed fit takes no batch axes. "
                "Reshape X to rows by columns, or fit each member on its own."
            )
        arrays = {"X": X, "y": y, "weights": weights}
        if (backend := shared_backend(arrays)).chunked:
            empty = Accumulator(self._basis, missing=self._missing)
            return self.merge(backend.reduce_chunks(empty._of_chunk, _merged, arrays))
        self._add(Design(X, reader, targets), y, weights)
        return self

    @graph_break
    def merge(self, other: "Accumulator") -> Self:
        """Add all the rows of another accumulator, which stays as it is."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"an Accumulator merges with another, not with {other!r}.")
        theirs = other._stream
        if theirs is None or other._model is None:
            return self
        if self._stream is None or self._model is None:
            if self._basis is not None and other._basis is None:
                raise ValueError("the other accumulator has no basis, but this one has.")
            self._basis, self._model, self._stream = other._basis, other._model, theirs
            return self
        model = _shared_model(self._model, other._model, "the other accumulator")
        source, shape = "the other accumulator", (theirs.columns, theirs.targets)
        stream = _ready_for(self._stream, shape, theirs.stored, source)
        stream = stream._replace(home=stream.home.joined(*theirs.home, source))
        self._stream = stream.with_summary(*theirs.total()).with_dropped(theirs.n_dropped)
        self._model = model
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
        if stream is None or summary is None or self._model is None:
            raise ValueError("there are no rows to fit: none with a weight and no missing value.")
        home, options = stream.home, {"intercept": intercept, "penalty": penalty, "solver": solver}
        problem = pose_streamed(
            self._model.n_inputs, stream.targets, home.backend, names=names, **options
        )
        model = _with_options(self._model, problem.model)
        settings = problem.options._replace(
            precision=home.precision, plan=stream.plan and model.plan
        )
        arrays = summary, detached(problem.arrays.alpha, "an Accumulator")
        estimates = home.call(estimate_from_summary, arrays, (settings, stream.stored))
        countable = count + stream.n_dropped < 2 ** (home.backend.bits(home.backend.integer) - 1)
        n_obs, dropped = (
            np.array(n, int if countable else float) for n in (count, stream.n_dropped)
        )
        drops = self._missing == "drop" or stream.n_dropped
        estimates = home.answer(
            estimates._replace(n_obs=n_obs, n_dropped=dropped if drops else None)
        )
        report(problem._replace(options=settings, model=model), estimates)
        return Fit(estimates, model)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_stream": self._stream and self._stream.condensed()}

    def _of_chunk(self, X: Array, y: Array, weights: Array | None, first_row: int) -> "Accumulator":
        part = Accumulator(self._basis, missing=self._missing)
        part._add(Design(X, None), y, weights, first_row)
        part._stream = part._stream and part._stream.flushed()
        return part

    def _add(self, design: Design, y: Array, weights: Array | None, first_row: int = 0) -> None:
        if design.X.shape[:1] == y.shape[:1] == (0,):
            return
        problem = _with_functions_applied(
            pose(design, y, weights=weights, missing=self._missing, basis=self._basis)
        )
        arrays, precision = detached(problem.arrays, "an Accumulator"), problem.options.precision
        (X, y, *_), model = problem.arrays, problem.model
        shape = X.shape[1] if X.ndim > 1 else 1, tuple(y.shape[1:])
        if self._stream is None or self._model is None:
            stream = Stream(home_of(X, precision), *shape, precision, problem.options.plan)
            require_few_enough_columns(stream.width)
        else:
            stream = _ready_for(self._stream, shape, precision, "this batch")
            stream = stream._replace(home=stream.home.joined(X, precision, "this batch"))
            model = _shared_model(self._model, model, "this batch")
        longer, valid = stream.with_batch(arrays, problem.options)
        if not valid:
            raise_for_bad_values(problem, first_row)
            if longer.n_obs > stream.n_obs:
                raise ValueError(explain_overflow(problem))
        self._stream, self._model = longer, model


def _with_functions_applied(problem: Problem) -> Problem:
    """A batch is its own block, and rows that wait may be joined by another library's."""
    plan, (X, _, weights, *_) = problem.options.plan, problem.arrays
    if plan is None or not isinstance(plan.basis, Functions):
        return problem
    require_finite_functions(plan, X, weights)
    return problem._replace(
        arrays=problem.arrays._replace(X=expand_whole(plan, X)),
        options=problem.options._replace(plan=None, one_column=False),
    )


def _shared_model(own: Model, other: Model, source: str) -> Model:
    """The model that knows more of its columns, once both are known to have the same."""
    if own.reader and other.reader and own.reader != other.reader:
        raise ValueError(
            f"{source} has the columns {other.inputs}, but they were {own.inputs} before. Give "
            "all the same columns in the same order, and the same levels=."
        )
    if own.targets and other.targets and own.targets != other.targets:
        raise ValueError(f"y is {other.targets} in {source}, but was {own.targets} before.")
    # Functions that have been pickled are no longer equal.
    bases = [m.plan and getattr(m.plan.basis, "widths", m.plan.basis) for m in (own, other)]
    if bases[0] != bases[1]:
        raise ValueError(f"{source} has another basis.")
    return own if own.reader or not other.reader else other


def _with_options(seen: Model, asked: Model) -> Model:
    """The model of the batches, with the options of a fit."""
    if not asked.has_intercept and seen.reader is not None and seen.reader.dummies:
        raise ValueError(
            "a streamed fit with categorical columns cannot take intercept=False, since the "
            "intercept stands for their first levels."
        )
    plan = seen.plan
    if plan is not None and isinstance(plan.basis, Polynomial):
        basis = polynomial_for(plan.basis, asked.has_intercept, asked.penalty is not None)
        plan = plan._replace(basis=basis)
    names = asked.given_names or seen.given_names
    return asked._replace(given_names=names, targets=seen.targets, reader=seen.reader, plan=plan)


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
