"""A table read for each group as if it were alone: with its own levels and transforms.

The groups share the columns of one design, so that they are solved as a batch. A column that a
group would not have on its own, such as the dummy of a level that it never saw, is zero there.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrayfit.design.column import Column
from arrayfit.design.encoding import (
    Encoding,
    ModelMatrix,
    Reader,
    Variable,
    left_out_rows,
    level_codes,
)
from arrayfit.design.formulas import FormulaReader
from arrayfit.design.labels import UNSEEN, encode, recoding
from arrayfit.design.tables import Table, read_labels


@dataclass(frozen=True, eq=False)
class GroupReader:
    pooled: Reader  # of all groups together, which knows every level
    parts: tuple[Reader | None, ...]  # None for groups without a row that counts
    part_of: tuple[int, ...]  # for each group
    labels: tuple[Any, ...] = ()
    column: str | None = None  # that holds the labels

    @property
    def names(self) -> tuple[str, ...]:
        readers = (each for each in (self.pooled, *self.parts) if each is not None)
        return tuple(dict.fromkeys(name for each in readers for name in each.names))

    @property
    def inputs(self) -> tuple[Variable, ...]:
        return self.pooled.inputs

    @property
    def dummies(self) -> tuple[int, ...]:
        return self.pooled.dummies

    @property
    def absent(self) -> np.ndarray:
        """(groups, columns), true where the group has no such column."""
        flags = np.ones((len(self.parts), len(self.names)), bool)
        for row, own in zip(flags, self.positions(), strict=True):
            row[own] = False
        return flags[list(self.part_of)]

    def read(
        self,
        table: Table,
        ignored: np.ndarray | None = None,
        refuses_unseen: bool = True,
        members: np.ndarray | None = None,
    ) -> np.ndarray:
        """Each row as its own group reads it or, without labels, as each does: (groups, n, p).

        A level that only other groups saw gives NaN. Rows that are being scored, and so come with
        `ignored`, are refused for it.
        """
        pooled = self.pooled.read(table, ignored, refuses_unseen)
        if (members := self._members(table, members)) is None:
            every = (np.full(len(pooled), part) for part in range(len(self.parts)))
            each = [self._matrix(table, parts, ignored, pooled.dtype) for parts in every]
            return np.stack([each[part] for part in self.part_of])
        parts = np.take(self.part_of, members)
        X = self._matrix(table, parts, ignored, pooled.dtype)
        if ignored is not None and ignored.shape == parts.shape and refuses_unseen:
            lost = np.isnan(X).any(axis=1) & ~np.isnan(pooled).any(axis=1) & ~ignored
            for row in np.flatnonzero(lost)[:1]:
                try:
                    (self.parts[parts[row]] or self.pooled).read(table, np.arange(len(X)) != row)
                except ValueError as error:
                    raise ValueError(f"in group {self.labels[members[row]]!r}, {error}") from None
        return X

    def response(self, table: Table, members: np.ndarray | None) -> np.ndarray:
        """A formula's left side."""
        assert isinstance(self.pooled, FormulaReader)
        y = self.pooled.response(table)
        if any(self.pooled.left.state.values()):
            if (members := self._members(table, members)) is None:
                raise TypeError("the left side depends on the group. Pass groups=.")
            y, variables = np.full(y.shape, np.nan), self.pooled.variables_of(self.pooled.left)
            for part, rows, own in _split(table, variables, np.take(self.part_of, members)):
                if isinstance(reader := self.parts[part], FormulaReader):
                    y[rows] = reader.response(own)
        return y

    def _members(self, table: Table, members: np.ndarray | None) -> np.ndarray | None:
        if members is not None or self.column not in table.keys:
            return members
        return members_of(self.labels, read_labels(self.column, table), table.rows)

    def positions(self) -> list[list[int]]:
        """For each part, where its columns stand among all."""
        position = {name: j for j, name in enumerate(self.names)}
        return [[position[name] for name in each.names] if each else [] for each in self.parts]

    def _matrix(
        self, table: Table, parts: np.ndarray, ignored: np.ndarray | None, dtype: Any
    ) -> np.ndarray:
        X, positions = np.zeros((len(parts), len(self.names)), dtype), self.positions()
        ignored = ignored if ignored is not None and ignored.shape == parts.shape else None
        for part, rows, own in _split(table, self.inputs, parts):
            if (reader := self.parts[part]) is None:
                X[rows] = np.nan
                continue
            values = reader.read(own, None if ignored is None else ignored[rows], False)
            X[rows[:, None], positions[part] or [0]] = values
        return X


def members_of(known: tuple[Any, ...], groups: Any, rows: int) -> np.ndarray:
    """For each row, the position of its label among those that a fit knows."""
    labels, codes = encode(groups, rows)
    positions = recoding(labels.tolist(), known)
    if UNSEEN in positions:
        unseen = labels.item(int(positions.argmin()))
        raise ValueError(f"groups holds {unseen!r}, which the fit has not seen.")
    return positions[codes]


def read_apart(
    design: ModelMatrix, y: Any, labels: np.ndarray, members: np.ndarray, ignored: np.ndarray
) -> tuple[ModelMatrix, Any] | None:
    """X and y with each group read on its own, or None if that would change nothing.

    Args:
        design: of all groups together.
        members: for each row, the position of its group among `labels`.
        ignored: flags for the rows without a target or a weight.
    """
    pooled, table = design.reader, design.table
    assert table is not None
    assert isinstance(pooled, Encoding | FormulaReader)
    if isinstance(pooled, FormulaReader) and pooled.has_learned:
        part_of = np.arange(len(labels))
    else:
        ignored = ignored | left_out_rows(table[each.name] for each in pooled.inputs)
        part_of = _by_levels_seen(_codes(pooled, table, ignored), members[~ignored], len(labels))
    if not part_of.any():
        return None

    parts: list[Reader | None] = []
    learned = []
    variables = pooled.variables if isinstance(pooled, FormulaReader) else pooled.inputs
    for _, rows, own in _split(table, variables, part_of[members]):
        try:
            found = _relearned(pooled, own, ignored[rows])
        except ValueError as error:
            raise ValueError(f"in group {labels.item(members[rows[0]])!r}, {error}") from error
        parts.append(found and found[0].reader)
        learned.append((rows, found))
    reader = GroupReader(pooled, tuple(parts), tuple(part_of.tolist()))
    dtype = np.result_type(*{found[0].X.dtype for _, found in learned if found})
    X = np.zeros((len(members), len(reader.names)), dtype)
    targets = np.full(np.shape(y), np.nan) if isinstance(pooled, FormulaReader) else y
    for (rows, found), positions in zip(learned, reader.positions(), strict=True):
        X[rows[:, None], positions or [0]] = np.nan if found is None else found[0].X
        if found is not None and found[1] is not None:
            targets[rows] = found[1]
    return ModelMatrix(X, reader, design.targets), targets


def _relearned(
    pooled: Encoding | FormulaReader, table: Table, ignored: np.ndarray
) -> tuple[ModelMatrix, np.ndarray | None] | None:
    if isinstance(pooled, FormulaReader):
        return pooled.relearned(table, ignored)
    if ignored.all():
        return None
    reader = pooled.relearned(table, ignored)
    return ModelMatrix(reader.read(table, ignored), reader), None


def _codes(pooled: Encoding | FormulaReader, table: Table, ignored: np.ndarray) -> list[np.ndarray]:
    """For each categorical column or factor, the level of each row that counts."""
    if isinstance(pooled, FormulaReader):
        return pooled.codes(table, ignored)
    with_levels = (each for each in pooled.inputs if each.levels)
    return [level_codes(each, table[each.name], lambda: ignored)[~ignored] for each in with_levels]


def _by_levels_seen(codes: list[np.ndarray], members: np.ndarray, count: int) -> np.ndarray:
    """A number for each group, the same for those that saw the same levels."""
    seen = [np.zeros((count, int(own.max(initial=0)) + 1), bool) for own in codes]
    for flags, own in zip(seen, codes, strict=True):
        flags[members, own] = True
    if all(flags[flags.any(axis=1)].all() for flags in seen):
        return np.zeros(count, np.intp)
    return np.unique(np.packbits(np.hstack(seen), axis=1), axis=0, return_inverse=True)[1].ravel()


def _split(
    table: Table, variables: tuple[Variable, ...], parts: np.ndarray
) -> Iterator[tuple[int, np.ndarray, Table]]:
    """Each part that has rows, those rows, and their table."""
    columns: dict[str, Column] = {each.name: table[each.name] for each in variables}
    order = np.argsort(parts, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1) if len(order) else ():
        yield parts[rows[0]], rows, Table({name: c.take(rows) for name, c in columns.items()})
