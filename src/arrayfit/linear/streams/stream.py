"""The rows that an accumulator has seen, as a value that is never changed in place."""

from operator import and_
from typing import NamedTuple

from arrayfit.backends import Array, Backend, DType, backend_of, tree_leaves, tree_map
from arrayfit.backends.merging import MergeTree
from arrayfit.backends.precision import Precision, highest_precision
from arrayfit.design.expansion import BasisPlan
from arrayfit.inputs.destination import Destination, Origins
from arrayfit.inputs.values import on_host
from arrayfit.linalg.arithmetic import everywhere
from arrayfit.linalg.problem import Arrays
from arrayfit.linalg.summary import target_slices
from arrayfit.linear.estimation import as_matrices
from arrayfit.linear.options import Options
from arrayfit.linear.parts import Part, joined, merge_parts, summarise_part

# Smaller batches wait for company, since a summary has a fixed cost of order p³.
_FEWEST_ROWS_PER_COLUMN = 2
_FEWEST_ROWS = 512
_FEWEST_ENTRIES = 2**18


class Stream(NamedTuple):
    destination: Destination
    columns: int
    targets: tuple[int, ...]  # () for a vector y
    stored: Precision  # the coarsest of the batches', which decides the rank
    plan: BasisPlan | None
    n_dropped: int = 0
    n_obs: int = 0  # of the rows in the tree
    tree: MergeTree[Part] = MergeTree()
    waiting: tuple[Arrays, ...] = ()  # copies of small batches, all of the same dtypes
    waiting_rows: int = 0
    origins: Origins = Origins()

    @property
    def width(self) -> int:
        return self.columns if self.plan is None else self.plan.width

    def with_batch(self, arrays: Arrays, options: Options) -> tuple["Stream", bool]:
        """The stream with these rows too, and whether they could be summarised.

        Rows that all lack a weight could not, and add nothing.
        """
        rows = arrays.X.shape[0]
        if not self._is_enough(rows):
            copies, safe, dropped = self.destination.call(_copy_and_check, arrays, options)
            if on_host(safe):
                return self._with_waiting(copies, rows).with_dropped(on_host(dropped)), True
        summary, checks = self.destination.call(_summarise_batch, arrays, options)
        count, valid, dropped = on_host(checks)
        return self.with_summary(summary, int(count)).with_dropped(dropped), bool(valid.all())

    def with_stream(self, other: "Stream") -> "Stream":
        stored = max(self.stored, other.stored, key=lambda precision: precision.eps)
        destination = self.destination.joined(*other.destination, "the other accumulator")
        self = self._replace(
            stored=stored, destination=destination, origins=self.origins.merged(other.origins)
        )
        return self.with_summary(*other.total()).with_dropped(other.n_dropped)

    def with_dropped(self, count: Array | None) -> "Stream":
        return self._replace(n_dropped=self.n_dropped + int(count)) if count else self

    def with_summary(self, summary: Part | None, count: int) -> "Stream":
        if summary is None or count == 0:
            return self
        return self._replace(n_obs=self.n_obs + count, tree=self.tree.added(summary, self._merge))

    def flushed(self) -> "Stream":
        """The same stream with no rows waiting."""
        if not self.waiting:
            return self
        batches = self.waiting
        if len(target_slices(self.width, sum(self.targets) or 1)) == 1:
            # Joined here, or the call would be compiled for each count of batches.
            with self.destination.backend.keeping_float64(True):
                batches = (joined(backend_of(batches[0].X), batches),)
        summary, count, _ = self.destination.call(summarise_part, batches, (self.stored, self.plan))
        return self._replace(waiting=(), waiting_rows=0).with_summary(summary, int(on_host(count)))

    def total(self) -> tuple[Part | None, int]:
        """The summary of all rows, if any have a weight, and their number."""
        flushed = self.flushed()
        return flushed.tree.total(self._merge) if flushed.n_obs else None, flushed.n_obs

    def condensed(self) -> "Stream":
        """As one summary on the host: no rows, and no array that unpickling might narrow."""
        summary, count = self.total()
        return self.replaced_by(on_host(summary), count)._replace(origins=Origins())

    def replaced_by(self, summary: Part | None, count: int) -> "Stream":
        """The stream that holds this summary alone."""
        empty = self._replace(n_obs=0, tree=MergeTree(), waiting=(), waiting_rows=0)
        return empty.with_summary(summary, count)

    def _merge(self, first: Part, second: Part) -> Part:
        return self.destination.call(merge_parts, (first, second), self.plan)

    def _with_waiting(self, copies: Arrays, rows: int) -> "Stream":
        if self.waiting and _kinds(self.waiting[0]) != _kinds(copies):
            self = self.flushed()
        self = self._replace(waiting=(*self.waiting, copies), waiting_rows=self.waiting_rows + rows)
        return self.flushed() if self._is_enough(self.waiting_rows) else self

    def _is_enough(self, rows: int) -> bool:
        entries = rows * (self.width + sum(self.targets))
        tall = rows >= _FEWEST_ROWS_PER_COLUMN * self.width
        return tall and (rows >= _FEWEST_ROWS or entries >= _FEWEST_ENTRIES)


def _kinds(arrays: Arrays) -> list[tuple[type, DType]]:
    return [(type(array), array.dtype) for array in tree_leaves(arrays)]


def _summarise_batch(
    backend: Backend, arrays: Arrays, options: Options
) -> tuple[Part, tuple[Array, ...]]:
    matrices, dropped = as_matrices(backend, arrays, options)
    part, count, valid = summarise_part(backend, (matrices,), (options.precision, options.plan))
    return part, (count, valid, dropped)


def _copy_and_check(
    backend: Backend, arrays: Arrays, options: Options
) -> tuple[Arrays, Array, Array | None]:
    """A copy, since the caller may reuse its buffer, and whether it will surely summarise."""
    xp, largest = backend.xp, highest_precision(backend).huge / 4

    def copy(array: Array) -> Array:
        return backend.blocks.map_rows(
            lambda block: xp.asarray(block, copy=True), (array,), array.shape[0]
        )

    matrices, dropped = as_matrices(backend, arrays, options)
    copies = tree_map(copy, matrices)

    def is_safe(*block: Array) -> Array:
        X, Y, weights = tree_map(lambda array: backend.cast(array, backend.highest), block)
        safe = xp.abs(xp.concat([X, Y], axis=-1)) < largest
        if weights is not None:
            safe = (weights == 0) | (safe & (weights > 0) & (weights < largest))
        return everywhere(xp, safe)[0, 0]

    size = backend.blocks.block_rows(copies.X, copies.Y.shape[-1])
    return copies, backend.blocks.reduce_rows(is_safe, and_, copies[:3], size), dropped
