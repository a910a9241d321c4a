"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def replacing(path: str | os.PathLike[str], mode: str) -> Iterator[IO[Any]]:
    """A file beside the path, which takes its place once it is complete."""
    options: Any = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe has nothing to lose
        with open(path, mode, **options) as file:
            yield file
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"there is no folder {str(Path(path).parent)!r} to write {target.name} in."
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
