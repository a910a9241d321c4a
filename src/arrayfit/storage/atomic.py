"""Writing a file whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

_MOST_LINKS = 40


@contextmanager
def replacing(path: str | os.PathLike[str], mode: str) -> Iterator[IO[Any]]:
    """A file beside the path, which takes its place once it is complete.

    A path that stands for an open stream, as /dev/stdout does, is added to instead.
    """
    options: Any = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe has nothing to lose
        with open(path, mode, **options) as file:
            yield file
    elif (descriptor := _descriptor(Path(path))) is not None:
        # An archive seeks back as it is written, which a stream that appends does not allow.
        with TemporaryFile(mode + "+", **options) as file:
            yield file
            file.seek(0)
            with open(descriptor, mode, closefd=False, **options) as stream:
                shutil.copyfileobj(file, stream)
    else:
        with _draft(Path(path), mode, options) as file:
            yield file


@contextmanager
def _draft(path: Path, mode: str, options: dict[str, Any]) -> Iterator[IO[Any]]:
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"there is no folder {str(path.parent)!r} to write {target.name} in."
        )
    draft = target.with_name(f".arrayfit-{secrets.token_hex(8)}")
    try:
        with open(draft, mode.replace("w", "x"), **options) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _descriptor(path: Path) -> int | None:
    """Of the stream that the path names, or of standard output or error if they go to that file."""
    link = path
    for _ in range(_MOST_LINKS):
        if re.fullmatch(r"/dev/fd|/proc/\d+(/task/\d+)?/fd", str(link.parent.resolve())):
            return int(link.name)
        link = link.parent / link.readlink() if link.is_symlink() else link
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None
