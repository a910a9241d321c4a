"""A command as a good citizen: it spares its inputs, tidies up, and fails with one line."""

import errno
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import typer

from arrayfit.files.sources import find_files
from arrayfit.toolkit import printable


def unwind_on_signals() -> None:
    """By default these end the process at once, and its drafts and temporary files stay."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, lambda number, _: sys.exit(128 + number))


def require_apart(inputs: list[str], *outputs: Path | None) -> None:
    """By inode, so that no link, redirection or other spelling of a name gets by."""

    def identity(path: str | Path) -> Any:
        with suppress(OSError):
            status = os.stat(0 if path == "-" else path)
            return status.st_ino, status.st_dev
        return Path(path).resolve()

    taken = set(map(identity, find_files(inputs)))
    for path in filter(None, outputs):
        if identity(path) in taken and not path.is_char_device():
            raise ValueError(
                f"{str(path)!r} is also an input or another output. Choose another name."
            )
        taken.add(identity(path))


@contextmanager
def plain_messages() -> Iterator[None]:
    """Errors and warnings as single lines on standard error, without tracebacks."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        try:
            yield
            sys.stdout.flush()
        except BrokenPipeError:  # as for `| head`
            _discard_output()
            raise typer.Exit(0) from None
        except (ValueError, TypeError, OSError, MemoryError) as error:
            message = str(error).replace("weights=", "--weights") or "there is not enough memory."
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                message = (
                    f"the disk is full, for an output or for temporary files (TMPDIR): {error}"
                )
                _discard_output()
            typer.echo(f"Error: {printable(message)}", err=True)
            raise typer.Exit(1) from error
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        typer.echo(f"Warning: {printable(message)}", err=True)


def _discard_output() -> None:
    """Python flushes standard output once more as it exits."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
