"""An exact fit from batches that are seen once."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import numpy as np

from arrayfit.backends import NUMPY, Array, backend_of, graph_break
from arrayfit.backends.precision import Precision
from arrayfit.design.encoding import ModelMatrix
from arrayfit.design.model import Model
from arrayfit.design.reading import read_tables
from arrayfit.design.spline import Spline
from arrayfit.design.tables import Table, is_table
from arrayfit.inputs.arrays import numeric_array, shared_backend
from arrayfit.inputs.destination import destination_of
from arrayfit.inputs.limits import require_few_enough_columns
from arrayfit.inputs.values import detached, on_host
from arrayfit.linear.arguments import read_arguments
from arrayfit.linear.keywords import BasisOption, Missing, StreamOptions
from arrayfit.linear.options import check_missing
from arrayfit.linear.streams.fitting import (
    NO_ROWS,
    Gathered,
    fit_gathered,
    part_of,
    with_functions_applied,
    with_rows,
)
from arrayfit.linear.streams.stream import Stream
from arrayfit.results.fit import Fit


class Accumulator:
    """Takes batches of rows, and gives at any time the fit that all of them together would.

    Its memory does not grow with the rows, and it can be pickled and merged with others.

    Args:
        basis: as for `fit`. A `Spline` needs the positions of its knots.
        levels: for tables, all levels of each column that the first batch may not show in full.
        missing: "raise" on a NaN, or "drop" each row that holds one.

    Example:
        >>> import arrayfit as af
        >>> accumulator = af.Accumulator().update([0, 1], [1, 3]).update([2, 3], [5, 7])
        >>> accumulator.fit().coef.round(3)
        array([2.])
    """

    def __init__(
        self,
        basis: BasisOption | None = None,
        levels: Mapping[str, Sequence[Any]] | None = None,
        missing: Missing = "raise",
    ) -> None:
        self._basis, self._levels = streamable(basis), dict(levels or {})
        self._missing = check_missing(missing)
        self._model: Model | None = None
        self._stream: Stream | None = None

    @graph_break
    def update(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add rows: X is (n, p) or a table, y is (n,) or (n, k), and weights is (n,)."""
        if is_table(X) and Table(X).rows == 0:
            return self
        reader = self._model.reader if self._model else None
        (X, reader, targets, _), y, weights, _ = read_tables(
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
            return self.merge(backend.blocks.reduce_chunks(empty._of_chunk, _merged, arrays))
        self._add(ModelMatrix(X, reader, targets), y, weights)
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
        model = self._require_like(other)
        self._stream, self._model = self._stream.with_stream(theirs), model
        return self

    def _require_like(self, other: "Accumulator") -> Model:
        """The model of both, once their rows are known to suit each other."""
        source, own, theirs = "the other accumulator", self._gathered(), other._gathered()
        model = _shared_model(own.model, theirs.model, source)
        _ready_for(
            own.stream, (theirs.stream.columns, theirs.stream.targets), theirs.stream.stored, source
        )
        return model

    @graph_break
    def fit(self, **options: Unpack[StreamOptions]) -> Fit:
        """The fit of all rows so far. The options are those of `af.fit` that need no rows."""
        for name in options.keys() - StreamOptions.__optional_keys__:
            raise TypeError(
                f"a streamed fit cannot take {name}=: it keeps a summary, not the rows. It takes "
                "intercept, penalty, positive, solver and names, and weights with each batch."
            )
        return fit_gathered(self._gathered(), **options)

    def _gathered(self) -> Gathered:
        if self._stream is None or self._model is None:
            raise ValueError(NO_ROWS)
        return Gathered(self._stream, self._model, self._missing == "drop")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_stream": self._stream and self._stream.condensed()}

    def _of_chunk(self, X: Array, y: Array, weights: Array | None, first_row: int) -> "Accumulator":
        part = Accumulator(self._basis, missing=self._missing)
        part._add(ModelMatrix(X, None), y, weights, first_row)
        part._stream = part._stream and part._stream.flushed()
        return part

    def _add(
        self, design: ModelMatrix, y: Array, weights: Array | None, first_row: int = 0
    ) -> None:
        if design.X.shape[:1] == y.shape[:1] == (0,):
            return
        arguments = with_functions_applied(
            read_arguments(design, y, weights=weights, missing=self._missing, basis=self._basis)
        )
        (X, y, *_), model, precision = (
            arguments.arrays,
            arguments.model,
            arguments.options.precision,
        )
        shape = X.shape[1] if X.ndim > 1 else 1, tuple(y.shape[1:])
        if self._stream is None or self._model is None:
            stream = Stream(destination_of(X, precision), *shape, precision, arguments.options.plan)
            require_few_enough_columns(stream.width)
        else:
            stream = _ready_for(self._stream, shape, precision, "this batch")
            stream = stream._replace(
                destination=stream.destination.joined(X, precision, "this batch")
            )
            model = _shared_model(self._model, model, "this batch")
        self._stream, self._model = with_rows(stream, arguments, first_row), model


def accumulator_of(fit: Fit, alpha: Any = 0.0) -> Accumulator:
    """The rows of one least-squares fit without a basis, or of a ridge with this `alpha`.

    The ridge's own rows stay among them, so fit them without a penalty, and with the same
    `intercept` as before.
    """
    estimates, model = fit._estimates, fit._model
    if estimates.whitener is None or np.size(alpha) > 1:
        raise ValueError(
            "no rows can be added to a fit that was wide, positive or had several alphas. "
            "Use partial_fit from the first batch."
        )
    precision = backend_of(fit.coef).precision_of(fit.coef)
    destination = destination_of(fit.coef, precision)
    part = destination.call(part_of, detached(estimates, "partial_fit"), model.has_intercept)
    stream = Stream(destination, model.n_inputs, tuple(fit.coef.shape[1:]), precision, None)
    stream = stream._replace(origins=stream.origins.joined(fit.coef))
    accumulator = Accumulator()
    accumulator._stream = stream.with_summary(part, int(on_host(estimates.n_obs)))
    accumulator._model = model._replace(penalty=None)
    return accumulator


def singular_values(fit: Fit) -> np.ndarray | None:
    """Of the weighted columns, centred if there is an intercept. None if no factor was kept."""
    if fit._estimates.whitener is None:
        return None
    part = part_of(NUMPY, on_host(fit.detach()._estimates), fit.has_intercept)
    summary = part.summaries[0]
    return np.linalg.svdvals(summary.factor.R * summary.centre.root_weight)


def streamable(basis: Any) -> Any:
    if isinstance(basis, Spline) and not basis.has_positions:
        raise ValueError(
            "a fit from batches or folds cannot place knots at quantiles of all rows. "
            "Pass their positions: af.Spline([...])."
        )
    return basis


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
