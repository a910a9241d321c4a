"""CPU parallelism: Python threads over blocks of rows, each with a single BLAS thread.

BLAS splits a tall product badly, and NumPy's element-wise work not at all.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import repeat
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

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


@contextmanager
def one_blas_thread(*, exclusive: bool) -> Iterator[int]:
    """Limit BLAS to one thread for a while. Yields how many it had.

    That count is process-wide, so `exclusive` users take turns. Each uses every core anyway.
    """
    with ExitStack() as stack:
        with ExitStack() as turn:
            turn.enter_context(_turn(os.getpid()))
            counts = _blas_threads()
            had = min(counts) if counts else os.cpu_count() or 1
            if had > 1:  # otherwise the user runs threads of their own: do not hold them up
                if exclusive:
                    stack.enter_context(turn.pop_all())
                stack.callback(_set_blas_threads, counts)
                _set_blas_threads(repeat(1))
        yield had


@contextmanager
def borrow_blas_threads() -> Iterator[None]:
    """Hand BLAS's threads to `parallel_map` for a while."""
    if _workers.get() is not None:
        yield
        return
    with one_blas_thread(exclusive=True) as workers, ExitStack() as stack:
        pool = None
        # OpenBLAS keeps its threads if another of Python's has limited it before.
        if workers > 1 and max(_blas_threads(), default=1) == 1:
            # MKL and OpenMP builds keep a count for each thread. The pool starts its threads on
            # first use, and leaves none behind to break a fork.
            pool = ThreadPoolExecutor(workers - 1, "arrayfit", _set_blas_threads, (repeat(1),))
            stack.enter_context(pool)
        stack.callback(_workers.reset, _workers.set((workers, pool)))
        yield


def _blas_threads() -> list[int]:
    return [library.num_threads for library in _blas().lib_controllers]


def _set_blas_threads(counts: Iterable[int]) -> None:
    for library, count in zip(_blas().lib_controllers, counts, strict=False):
        library.set_num_threads(count)


def worker_count() -> int:
    """How many threads `parallel_map` may use here."""
    return (_workers.get() or _ALONE)[0]


def parallel_map(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """`function` of each item, in order, on the borrowed threads."""
    workers, pool = _workers.get() or _ALONE
    if pool is None or (workers := min(workers, len(items))) <= 1:
        return [function(item) for item in items]

    context = copy_context()  # carries NumPy's error state
    context.run(_workers.set, _ALONE)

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
