"""A file's columns, parsed once and kept in a temporary file, to be read as often as needed."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from arrayfit.design.tables import FLAGS, Column
from arrayfit.files.kinds import Field

_MOST_BYTES_IN_MEMORY = 2**25


class Spool:
    def __init__(self, fields: list[Field]) -> None:
        self.fields = fields
        self.sizes: list[int] = []
        self.has_values = [False] * len(fields)
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115

    def append(self, columns: list[np.ndarray]) -> None:
        for j, (each, values) in enumerate(zip(self.fields, columns, strict=True)):
            self._file.write(values.data)
            if not self.has_values[j]:
                self.has_values[j] = bool(
                    np.any(values >= 0 if each.kind == "text" else ~np.isnan(values))
                )
        self.sizes.append(len(columns[0]))

    def close(self) -> None:
        self._file.close()

    def batches(self) -> Iterator[list[Column]]:
        """Levels are sorted, and the same in all batches."""
        levels = [tuple(sorted(each.levels)) for each in self.fields]
        ranks = [
            np.append(np.argsort([each.levels[text] for text in own]), -1)
            for each, own in zip(self.fields, levels, strict=True)
        ]
        offset = 0
        for size in self.sizes:
            self._file.seek(offset)
            batch = []
            for each, own, rank in zip(self.fields, levels, ranks, strict=True):
                values: Any = np.empty(size, np.int32 if each.kind == "text" else np.float64)
                offset += self._file.readinto(values)
                if each.kind == "text":
                    batch.append(Column("category", rank[values], own))
                else:
                    batch.append(
                        Column(
                            "date" if each.kind == "date" else "number",
                            values,
                            FLAGS * (each.kind == "flag"),
                        )
                    )
            yield batch

    def whole(self) -> list[Column]:
        return [
            parts[0]._replace(values=np.concat([part.values for part in parts]))
            for parts in zip(*self.batches(), strict=True)
        ]
