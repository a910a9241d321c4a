"""CPU parallelism: Python threads over blocks of rows, each with a single BLAS thread.

BLAS splits a tall product badly, and NumPy's element-wise work not at all.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from functools import cache
from itertools import repeat
from typing import Any

from threadpoolctl import ThreadpoolController

# How many threads may work here, and the pool of those beside this one.
_workers: ContextVar[tuple[int, Any] | None] = ContextVar("workers", default=None)
_ALONE: tuple[int, Any] = 1, None


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def blas_architectures() -> set[str]:
    return {getattr(library, "architecture", "") for library in _blas().lib_controllers}


@cache
def _turn(process: int) -> threading.Lock:
    """One lock for each process, so that a fork never inherits a held one."""
    return threading.Lock()


_turn(os.getpid())  # made before any threads can race for it


def with_borrowed_threads[Result](work: Callable[[], Result]) -> Result:
    """`work()`, with BLAS's threads handed to `parallel_map`.

    The BLAS thread count is the process's, so borrowers take turns. Each uses every core anyway.
    This is no context manager, since an interrupt could strike between that and its `with`.
    """
    if _workers.get() is not None:
        return work()
    with _turn(os.getpid()):
        counts = _blas_threads()
        workers = min(counts) if counts else os.cpu_count() or 1
        if workers > 1:  # otherwise the user runs threads of their own: do not hold them up
            try:
                _set_blas_threads(repeat(1))
                # OpenBLAS keeps its threads if another of Python's has limited it before.
                is_limited = max(_blas_threads(), default=1) == 1
                # MKL and OpenMP builds keep a count for each thread. The pool starts its threads
                # on first use, and leaves none behind to break a fork.
                with ThreadPoolExecutor(workers - 1, "", _set_blas_threads, (repeat(1),)) as pool:
                    return _context_with((workers, pool if is_limited else None)).run(work)
            finally:
                _set_blas_threads(counts)
    return _context_with(_ALONE).run(work)


def with_one_blas_thread[Result](work: Callable[[], Result]) -> Result:
    """`work()`, for a scheduler whose own threads use the cores. Their fits need not take turns."""
    counts: list[int] = []
    try:
        with _turn(os.getpid()):
            if min(found := _blas_threads(), default=1) > 1:
                counts = found
                _set_blas_threads(repeat(1))
        return work()
    finally:
        _set_blas_threads(counts)


def _context_with(workers: tuple[int, Any]) -> Context:
    context = copy_context()  # carries NumPy's error state
    context.run(_workers.set, workers)
    return context


def _blas_threads() -> list[int]:
    return [library.num_threads for library in _blas().lib_controllers]


def _set_blas_threads(counts: Iterable[int]) -> None:
    for library, count in zip(_blas().lib_controllers, counts, strict=False):
        library.set_num_threads(count)


def worker_count() -> int:
    """How many threads `parallel_map` may use here."""
    return (_workers.get() or _ALONE)[0]


def parallel_map[Result](function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """`function` of each item, in order, on the borrowed threads."""
    workers, pool = _workers.get() or _ALONE
    if pool is None or (workers := min(workers, len(items))) <= 1:
        return [function(item) for item in items]

    context = _context_with(_ALONE)
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            for i in waiting:
                results[i] = context.copy().run(function, items[i])
        finally:
            deque(waiting, 0)  # after an error or an interrupt, no thread takes another item

    helpers = [pool.submit(work) for _ in range(workers - 1)]
    work()
    for helper in helpers:
        helper.result()
    return results
