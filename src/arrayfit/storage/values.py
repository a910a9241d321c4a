"""Names, labels and levels, as JSON can hold them."""

from typing import Any

import numpy as np


def to_json(value: Any) -> Any:
    """A mapping becomes pairs, since its keys need not be text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {"pairs": [[to_json(key), to_json(entry)] for key, entry in value.items()]}
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    if not isinstance(value, str | int | float | None):
        raise TypeError(
            f"a saved fit cannot hold {value!r}. Levels and labels must be text or numbers."
        )
    return value


def from_json(value: Any, sequence: type = tuple) -> Any:
    """Each list becomes a `sequence`."""
    if isinstance(value, dict):
        return {key: from_json(entry, sequence) for key, entry in value["pairs"]}
    if isinstance(value, list):
        return sequence(from_json(entry, sequence) for entry in value)
    return value
