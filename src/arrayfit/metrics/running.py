"""The metrics of rows that are seen once, a batch or a chunk at a time."""

from typing import Any, NamedTuple, Self

import numpy as np

from arrayfit.backends import Array, Backend, backend_of, graph_break
from arrayfit.backends.merging import MergeTree
from arrayfit.inputs.destination import Destination, Origins, destination_of
from arrayfit.inputs.values import detached, on_host
from arrayfit.metrics.measuring import (
    Request,
    Scores,
    as_residuals,
    present,
    raise_for_bad_values,
    read_arrays,
    request_for,
)
from arrayfit.metrics.summary import ErrorSummary, as_sums, merge_errors, summarise_errors


class _Stream(NamedTuple):
    destination: Destination
    kept_shape: tuple[int, ...]  # the values' shape without the rows
    tree: MergeTree[ErrorSummary] = MergeTree()
    origins: Origins = Origins()

    def with_summary(self, summary: ErrorSummary | None) -> "_Stream":
        return (
            self if summary is None else self._replace(tree=self.tree.added(summary, self._merge))
        )

    def total(self) -> ErrorSummary | None:
        return self.tree.total(self._merge) if self.tree.parts else None

    def _merge(self, first: ErrorSummary, second: ErrorSummary) -> ErrorSummary:
        return self.destination.call(merge_errors, (first, second))


class Running:
    """Takes batches of values, and gives at any time the metrics of all of them together.

    Its memory does not grow with the rows, and it can be pickled and merged with others.

    Args:
        axis: as for `evaluate`.

    Example:
        >>> import arrayfit as af
        >>> running = af.metrics.Running().update([1, 3], [1, 3]).update([5, 7], [5, 9])
        >>> round(float(running.result().r2), 3)
        0.8
    """

    def __init__(self, *, axis: int | None = None) -> None:
        self._axis = axis
        self._stream: _Stream | None = None

    @graph_break
    def update(self, y_true: Any, y_pred: Any, weights: Any = None) -> Self:
        """Add rows, given as for `evaluate`."""
        backend, arrays = read_arrays(y_true, y_pred, weights)
        if not backend.chunked:
            return self._add(backend, arrays)
        if self._axis not in (None, 0, -arrays["y_pred"].ndim):
            raise ValueError("the rows of a Dask array must be its first axis. Transpose it.")
        return self.merge(
            backend.blocks.reduce_chunks(Running(axis=self._axis)._of_chunk, _merged, arrays)
        )

    @graph_break
    def merge(self, other: "Running") -> Self:
        """Add all the rows of another, which stays as it is."""
        if not isinstance(other, Running):
            raise TypeError(f"a Running merges with another, not with {other!r}.")
        if (theirs := other._stream) is not None:
            stream = self._ready_for(*theirs.destination, theirs.kept_shape, "the other one")
            stream = stream._replace(origins=stream.origins.merged(theirs.origins))
            self._stream = stream.with_summary(theirs.total())
        return self

    @graph_break
    def result(self) -> Scores:
        """MSE, RMSE, MAE and R² of all rows so far."""
        stream = self._stream
        if stream is None or (summary := stream.total()) is None:
            raise ValueError("there are no rows to measure: none with a weight above zero.")
        destination, shape = stream.destination, (1, *stream.kept_shape)
        request = Request(Scores._fields, shape, (), 0, self._axis is None, destination.precision)
        return Scores(
            *stream.origins.guarded(destination.answer(destination.call(_finish, summary, request)))
        )

    def __getstate__(self) -> dict[str, Any]:
        stream = self._stream
        if stream is not None:
            stream = _Stream(*stream[:2]).with_summary(on_host(stream.total()))
        return {**vars(self), "_stream": stream}

    def _of_chunk(self, *chunk: Array, first_row: int) -> "Running":
        return Running(axis=self._axis)._add(*read_arrays(*chunk), first_row)

    def _add(self, backend: Backend, arrays: dict[str, Array], first_row: int = 0) -> Self:
        y_true, y_pred, _ = arrays.values()
        if 0 in y_true.shape and 0 in y_pred.shape:
            return self
        request = request_for(backend, arrays, Scores._fields, self._axis)
        values = detached(tuple(arrays.values()), "metrics.Running")
        leader = next(a for a in arrays.values() if backend_of(a).name == backend.name)
        stream = self._ready_for(leader, request.precision, request.kept_shape, "this batch")
        summary, valid, counts = stream.destination.call(_summarise, values, request)
        if not on_host(valid):
            raise_for_bad_values(arrays, request, first_row)
        stream = stream._replace(origins=stream.origins.joined(tuple(arrays.values())))
        self._stream = stream.with_summary(summary if on_host(counts) else None)
        return self

    def _ready_for(
        self, array: Array, precision: Any, kept_shape: tuple[int, ...], source: str
    ) -> _Stream:
        stream = self._stream
        if stream is None:
            return _Stream(destination_of(array, precision), kept_shape)
        same = kept_shape == stream.kept_shape
        if not same and not (self._axis is None and np.prod(kept_shape + stream.kept_shape) == 1):
            raise ValueError(
                f"a row has shape {kept_shape} in {source}, but had {stream.kept_shape} before."
            )
        return stream._replace(destination=stream.destination.joined(array, precision, source))


def _merged(first: Running, second: Running) -> Running:
    return Running(axis=first._axis).merge(first).merge(second)


def _summarise(
    backend: Backend, arrays: tuple[Array, ...], request: Request
) -> tuple[ErrorSummary, Array, Array]:
    """The summary, whether the values were valid, and whether any had a weight."""
    xp, summary = backend.xp, summarise_errors(*as_residuals(backend, arrays, request))
    return summary, xp.all(xp.isfinite(summary.mae)), xp.any(summary.centre.root_weight > 0)


def _finish(backend: Backend, summary: ErrorSummary, request: Request) -> tuple[Array, ...]:
    return present(backend, as_sums(backend, summary), request)
