"""A progress bar for long work in a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_QUIET_SECONDS = 1.0


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yields `show(done, note)`, which draws only in a terminal and only once work is long."""
    visible_from = time.perf_counter() + _QUIET_SECONDS
    bar: Any = None

    def show(done: int, note: str) -> None:
        nonlocal bar
        if time.perf_counter() < visible_from or not (sys.stderr and sys.stderr.isatty()):
            return
        if bar is None:
            bar = stack.enter_context(_new_bar())
            bar.add_task(title, total=total, note=note)
        bar.update(bar.task_ids[0], completed=done, note=note, refresh=True)

    with ExitStack() as stack:
        yield show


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
