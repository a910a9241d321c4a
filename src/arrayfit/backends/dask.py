"""Dask: work goes to each chunk of rows, in the chunk's own library, and is merged in a tree."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import array_api_compat.dask.array as xp
import dask
import dask.array as da
import dask.system
import numpy as np
from dask.callbacks import Callback

from arrayfit.backends.base import Backend
from arrayfit.backends.blocks import Blocks
from arrayfit.backends.merging import merge_in_tree
from arrayfit.backends.numpy import NUMPY
from arrayfit.backends.progress import in_terminal, progress_bar
from arrayfit.backends.threads import with_one_blas_thread
from arrayfit.backends.trees import Array, DType

_TITLE = "reading chunks"


class DaskBlocks(Blocks):
    def take_rows(self, array: Array, index: Array) -> Array:
        return array[index]

    def reduce_chunks[Part](
        self,
        function: Callable[..., Part],
        merge: Callable[[Part, Part], Part],
        arrays: dict[str, Array | None],
    ) -> Part:
        leader = next(array for array in arrays.values() if isinstance(array, da.Array))
        leader = _whole_rows(leader)
        sizes = leader.chunks[0]
        lazy = {
            name: _whole_rows(array, sizes) if isinstance(array, da.Array) else array
            for name, array in arrays.items()
        }
        # Optimised apart, arrays with one source would each get a copy of its tasks.
        own = _chunks_of(leader)
        columns = [_lined_up(name, array, own, sizes) for name, array in lazy.items()]
        starts = accumulate(sizes, initial=0)
        parts = [
            dask.delayed(partial(_on_chunk, function, index, start))(*chunk)
            for index, (start, *chunk) in enumerate(zip(starts, *columns, strict=False))
        ]
        total = merge_in_tree(lambda part: part, dask.delayed(merge), parts, chain=1)
        if len(sizes) < dask.system.CPU_COUNT:
            return _compute(total)
        return with_one_blas_thread(partial(_compute, total))

    def map_chunks(self, function: Callable[..., Array], array: Array, **beside: Array) -> Array:
        array, vectors = _whole_rows(array), []
        for name, vector in beside.items():
            if vector.shape != array.shape[:1]:
                raise ValueError(
                    f"{name} has shape {vector.shape}, but the Dask array beside it has "
                    f"{array.shape[0]} rows. For nan, call .compute_chunk_sizes() first."
                )
            vectors += [da.asarray(vector).rechunk(array.chunks[:1]), "i"]
        one_row = function(np.zeros((1, *array.shape[1:]), array.dtype), *np.ones((len(beside), 1)))
        targets = one_row.shape[1:]
        return da.blockwise(
            function,
            "ik"[: one_row.ndim],
            array,
            "ij"[: array.ndim],
            *vectors,
            new_axes={"k": targets[0]} if targets else None,
            concatenate=True,
            meta=one_row[:0],
        )


class DaskBackend(Backend):
    chunked = True
    highest = np.float64
    integer = np.int64

    def __init__(self) -> None:
        super().__init__(xp, blocks=DaskBlocks)
        self.name = "dask"

    def kind(self, dtype: DType) -> str:
        return NUMPY.kind(dtype)

    def bits(self, dtype: DType) -> int:
        return NUMPY.bits(dtype)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)


def _known(sizes: tuple[float, ...]) -> bool:
    return not any(map(math.isnan, sizes))


def _whole_rows(array: Array, sizes: tuple[float, ...] = ()) -> Array:
    """With one chunk across the columns, and the given chunks of rows if that can be done."""
    chunks: dict[int, Any] = dict.fromkeys(range(1, array.ndim), -1)
    if sum(sizes) == array.shape[0] and sizes:
        chunks[0] = sizes
    return array.rechunk(chunks)


def _chunks_of(array: Array) -> list[Any]:
    return list(array.to_delayed(optimize_graph=False).ravel())


def _lined_up(name: str, array: Array, leaders: list[Any], sizes: tuple[float, ...]) -> list[Any]:
    """The array's rows for each of the leader's chunks."""
    if array is None:
        return [None] * len(sizes)
    lazy = isinstance(array, da.Array)
    if _known(sizes) and _known(array.shape[:1]):
        if array.shape[0] != sum(sizes):
            _refuse_rows(name, array.shape[0], int(sum(sizes)))
        return _chunks_of(array if lazy else da.from_array(array, (sizes, *array.shape[1:]), False))
    if lazy and array.numblocks[0] == len(sizes) and _known(array.chunks[0]) == _known(sizes):
        return _chunks_of(array)
    # The cuts are only found on the way, so this array, though never the leader, is gathered.
    whole = dask.delayed(np.concat)(_chunks_of(array)) if lazy else dask.delayed(array)
    lengths = [dask.delayed(np.shape)(chunk)[0] for chunk in leaders]
    pieces = dask.delayed(partial(_cut, name))(whole, lengths)
    return [pieces[index] for index in range(len(sizes))]


def _cut(name: str, array: Array, lengths: list[int]) -> list[Array]:
    if len(array) != sum(lengths):
        _refuse_rows(name, len(array), sum(lengths))
    return np.split(array, np.cumsum(lengths))


def _refuse_rows(name: str, rows: int, wanted: int) -> None:
    raise ValueError(f"{name} has {rows} rows, but the Dask array beside it has {wanted}.")


def _on_chunk[Part](function: Callable[..., Part], index: int, start: float, *chunk: Array) -> Part:
    if len({array.shape[0] for array in chunk if array is not None}) > 1:
        raise ValueError(
            f"the arrays have unequal numbers of rows in chunk {index}. If their rows do match, "
            "call .compute_chunk_sizes() on each first."
        )
    if not math.isnan(start):
        return function(*chunk, first_row=int(start))
    try:
        return function(*chunk, first_row=0)
    except ValueError as error:
        raise ValueError(f"in chunk {index}, {error}") from None


def _compute(task: Any) -> Any:
    """On the user's scheduler, with a progress bar in a terminal."""
    if not in_terminal():
        return task.compute()
    with progress_bar(_TITLE) as show:
        client = getattr(dask.base.get_scheduler(collections=[task]), "__self__", None)
        if client is not None:
            return _watch_cluster(client, task, show)

        def after_task(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
            done = len(state["finished"])
            left = sum(len(state[stage]) for stage in ("waiting", "ready", "running"))
            show(done, done + left, "tasks")

        with Callback(posttask=after_task):
            return task.compute()


def _watch_cluster(client: Any, task: Any, show: Callable[..., None]) -> Any:
    from distributed.diagnostics.progressbar import TextProgressBar

    class Watcher(TextProgressBar):
        def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
            show(all - remaining, all, "tasks")

        def _draw_stop(self, **_: Any) -> None:
            pass

    future = client.compute(task)
    Watcher([future])
    return future.result()


DASK = DaskBackend()


def backend_for(array: Array) -> Backend:
    return DASK
