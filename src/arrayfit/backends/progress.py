"""A progress bar for long work in a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

_QUIET_SECONDS = 1.0
_FRAME_SECONDS = 0.1
# Work within work draws no bar of its own.
_drawing = threading.Lock()


def in_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields `show(done, total, note)`, which draws only in a terminal and once work is long."""
    if not in_terminal() or not _drawing.acquire(blocking=False):
        yield lambda *_: None
        return
    next_frame = time.perf_counter() + _QUIET_SECONDS
    painter = threading.Lock()
    bar: Any = None

    def show(done: int, total: int, note: str = "") -> None:
        nonlocal bar, next_frame
        with painter:
            if time.perf_counter() < next_frame:
                return
            if bar is None:
                bar = stack.enter_context(_new_bar())
                bar.add_task(title, total=total, note=note)
            bar.update(bar.task_ids[0], completed=done, total=total, note=note, refresh=True)
            next_frame = time.perf_counter() + _FRAME_SECONDS

    with ExitStack() as stack:
        stack.callback(_drawing.release)
        yield show


@contextmanager
def counting_calls[Result](
    function: Callable[..., Result], total: int
) -> Iterator[Callable[..., Result]]:
    """Yields the function, with a bar that fills as it is called on `total` blocks."""
    calls = count(1)

    def counted(*arguments: Any) -> Result:
        result = function(*arguments)
        show(next(calls), total, "blocks")
        return result

    with progress_bar("reading rows") as show:
        yield counted


def _new_bar() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.fields[note]}",
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
