"""The rows that an accumulator has seen, as a value that is never changed in place."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend, backend_of, tree_leaves, tree_map
from arrayfit.core.arithmetic import everywhere
from arrayfit.core.home import Home, on_host
from arrayfit.core.pooling import MergeTree
from arrayfit.core.precision import Precision, widest
from arrayfit.core.rows import Arrays
from arrayfit.core.summary import Summary, merge_summaries
from arrayfit.linear.estimation import as_matrices
from arrayfit.linear.problem import Options
from arrayfit.solvers.summarising import summarise

# Smaller batches wait for company, since a summary has a fixed cost of order p³.
_FEWEST_ROWS_PER_COLUMN = 2
_FEWEST_ROWS = 512
_FEWEST_ENTRIES = 2**18


class Stream(NamedTuple):
    home: Home
    columns: int
    targets: tuple[int, ...]  # () for a vector y
    stored: Precision  # the coarsest of the batches', which decides the rank
    n_obs: int = 0  # of the rows in the tree
    tree: MergeTree[Summary] = MergeTree()
    waiting: tuple[Arrays, ...] = ()  # copies of small batches, all of the same dtypes
    waiting_rows: int = 0

    def with_batch(self, arrays: Arrays, options: Options) -> tuple["Stream", bool]:
        """The stream with these rows too, and whether they could be summarised.

        Rows that all lack a weight could not, and add nothing.
        """
        rows = arrays.X.shape[0]
        if not self._is_enough(rows):
            copies, safe = self.home.call(_copy_and_check, arrays, options)
            if on_host(safe):
                return self._with_waiting(copies, rows), True
        summary, *checks = self.home.call(_summarise_batch, arrays, options)
        count, valid = on_host(tuple(checks))
        return self.with_summary(summary, int(count)), bool(valid.all())

    def with_summary(self, summary: Summary | None, count: int) -> "Stream":
        if summary is None or count == 0:
            return self
        return self._replace(n_obs=self.n_obs + count, tree=self.tree.added(summary, self._merge))

    def flushed(self) -> "Stream":
        """The same stream with no rows waiting."""
        if not self.waiting:
            return self
        rest, xp = self._replace(waiting=(), waiting_rows=0), backend_of(self.waiting[0].X).xp
        with self.home.backend.keeping_float64(True):
            matrices = tree_map(lambda *parts: xp.concat(parts), *self.waiting)
        summary, count, _ = self.home.call(summarise, matrices, self.stored)
        return rest.with_summary(summary, int(on_host(count)))

    def total(self) -> tuple[Summary | None, int]:
        """The summary of all rows, if any have a weight, and their number."""
        flushed = self.flushed()
        return flushed.tree.total(self._merge) if flushed.n_obs else None, flushed.n_obs

    def condensed(self) -> "Stream":
        """As one summary on the host: no rows, and no array that unpickling might narrow."""
        summary, count = self.total()
        return Stream(*self[:4]).with_summary(on_host(summary), count)

    def _merge(self, first: Summary, second: Summary) -> Summary:
        return self.home.call(merge_summaries, (first, second))

    def _with_waiting(self, copies: Arrays, rows: int) -> "Stream":
        if self.waiting and _kinds(self.waiting[0]) != _kinds(copies):
            self = self.flushed()
        self = self._replace(waiting=(*self.waiting, copies), waiting_rows=self.waiting_rows + rows)
        return self.flushed() if self._is_enough(self.waiting_rows) else self

    def _is_enough(self, rows: int) -> bool:
        entries = rows * (self.columns + sum(self.targets))
        tall = rows >= _FEWEST_ROWS_PER_COLUMN * self.columns
        return tall and (rows >= _FEWEST_ROWS or entries >= _FEWEST_ENTRIES)


def _kinds(arrays: Arrays) -> list[tuple[type, str]]:
    return [(type(array), str(array.dtype)) for array in tree_leaves(arrays)]


def _summarise_batch(
    backend: Backend, arrays: Arrays, options: Options
) -> tuple[Summary, Array, Array]:
    return summarise(backend, as_matrices(backend, arrays, options), options.precision)


def _copy_and_check(backend: Backend, arrays: Arrays, options: Options) -> tuple[Arrays, Array]:
    """A copy, since the caller may reuse its buffer, and whether it will surely summarise."""
    xp, largest = backend.xp, widest(backend).huge / 4

    def copy(array: Array) -> Array:
        return backend.map_rows(backend.copy, (array,), array.shape[0])

    copies = tree_map(copy, as_matrices(backend, arrays, options))
    X, Y, weights, _ = tree_map(lambda array: backend.cast(array, backend.wide), copies)
    safe = xp.abs(xp.concat([X, Y], axis=-1)) < largest
    if weights is not None:
        safe = (weights == 0) | (safe & (weights > 0) & (weights < largest))
    return copies, everywhere(xp, safe)[0, 0]
