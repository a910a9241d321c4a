"""The columns and rows of a file that a command works on."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

import arrayfit as af
from arrayfit.cli import predictors
from arrayfit.design.formulas import columns_used
from arrayfit.design.limits import MOST_DUMMIES
from arrayfit.design.tables import Column
from arrayfit.files.columns import Field
from arrayfit.files.options import Reading
from arrayfit.files.reader import open_files

Table = dict[str, Column]

_MOST_LOADED_CELLS = 2**22


class ColumnChoice(NamedTuple):
    """Columns as the user named them."""

    target: str | None
    features: Sequence[str] = ()
    formula: str | None = None
    roles: dict[str, str] = {}  # noqa: RUF012  the columns for weights, groups and clusters


@dataclass
class Dataset:
    fields: list[Field]
    target: str | None
    features: list[str]
    roles: dict[str, str]
    left_out: dict[str, str]  # the reason for each column
    _held_out: list[np.ndarray] = field(default_factory=list)  # for each batch, the test rows

    @property
    def columns(self) -> list[str]:
        return list(
            dict.fromkeys([*self.features, *filter(None, [self.target]), *self.roles.values()])
        )

    @cached_property
    def sizes(self) -> list[int]:
        return [len(piece.rows) for piece in self.fields[0].pieces]

    @property
    def is_large(self) -> bool:
        return sum(self.sizes) * len(self.fields) > _MOST_LOADED_CELLS

    @property
    def is_split(self) -> bool:
        return bool(self._held_out)

    def hold_out(self, test_size: float, seed: int) -> None:
        """Among the complete rows, those that `af.split` picks."""
        complete = [~incomplete_rows(batch) for batch in self.batches()]
        flags = np.concat(complete)
        rows = np.flatnonzero(flags)
        flags[af.split(rows, test_size=test_size, seed=seed)[0]] = False
        self._held_out = np.split(flags, np.cumsum(self.sizes)[:-1])

    def batches(self, *, test: bool = False) -> Iterator[Table]:
        names = [each.name for each in self.fields]
        for i, columns in enumerate(zip(*map(Field.blocks, self.fields), strict=True)):
            table = dict(zip(names, columns, strict=True))
            yield take(table, self._held_out[i] == test) if self._held_out else table

    def labelled(self, table: Table) -> Table:
        """A row without its group or cluster is incomplete, like one without its target."""
        labels = {name: table[name] for role, name in self.roles.items() if role != "weights"}
        return take(table, ~incomplete_rows(labels)) if labels else table

    def unlabelled_rows(self) -> int:
        batches = self.batches() if self.roles.keys() - {"weights"} else ()
        return sum(rows_of(batch) - rows_of(self.labelled(batch)) for batch in batches)

    def whole(self) -> Table:
        return self.labelled(joined(list(self.batches())))

    def sample(self, most: int) -> Table:
        """Evenly spaced training rows."""
        stride = -(-sum(self.sizes) // most)
        return self.labelled(
            joined([take(b, np.arange(0, rows_of(b), stride)) for b in self.batches()])
        )


def rows_of(table: Table) -> int:
    return len(next(iter(table.values())).values)


def take(table: Table, rows: np.ndarray | slice) -> Table:
    return {name: column.take(rows) for name, column in table.items()}


def joined(tables: list[Table]) -> Table:
    return {
        name: column._replace(values=np.concat([t[name].values for t in tables]))
        for name, column in tables[0].items()
    }


def incomplete_rows(table: Table) -> np.ndarray:
    return np.any([column.missing for column in table.values()], axis=0)


@contextmanager
def open_dataset(
    patterns: list[str], selection: ColumnChoice, reading: Reading
) -> Iterator[Dataset]:
    target, features, formula, roles = selection
    if (target is None) == (formula is None) or (formula and features):
        raise ValueError("give --target, with --features if you wish, or else --formula.")
    labels = [column for role, column in roles.items() if role != "weights"]
    reading = reading._replace(categorical=(*reading.categorical, *labels))
    # A column that is sure to be in the header helps to find it.
    left = re.search(r"(?<=`)[^`]+|\b[^\W\d]\w*\b(?![.(])", formula or "")
    hints = [*filter(None, [target, left and left[0]]), *roles.values()]
    with open_files(patterns, reading, hints) as files:
        given = [*filter(None, [target]), *roles.values(), *features]
        spelling = dict(zip(given, files.find(given), strict=True))
        target, roles = (
            target and spelling[target],
            {r: spelling[name] for r, name in roles.items()},
        )
        taken = [*filter(None, [target]), *roles.values()]
        if formula:
            asked, rest = columns_used(formula, files.names, taken)
        else:
            asked = [spelling[name] for name in features]
            rest = [] if features else [name for name in files.names if name not in taken]
        if target in (*asked, *roles.values()):
            raise ValueError(
                f"{target!r} is the target, so it cannot also be a feature or have a role."
            )
        fields = {name: files.field(name) for name in (*asked, *rest, *taken)}
        for name in fields.keys() - files.categorical:
            fields[name].most_levels = MOST_DUMMIES
        files.read(list(fields.values()))
        rows = fields[target].count if target else max(each.count for each in fields.values())
        reasons = {
            n: predictors.reason_to_leave_out(fields[n], rows, files.has_header) for n in rest
        }
        left_out = {name: reason for name, reason in reasons.items() if reason}
        kept = [name for name in dict.fromkeys((*asked, *rest)) if name not in left_out]
        _require_kinds(fields, asked, [*filter(None, [target, roles.get("weights")])])
        used = [fields[name] for name in dict.fromkeys((*kept, *taken))]
        files.require_usable(used, to_fit=True)
        for each in used:
            if not each.count:
                raise ValueError(f"column {each.name!r} is empty.")
            if each.name not in files.categorical:
                predictors.require_distinct_levels(each)
        if not kept:
            raise ValueError(f"there is no column to predict from. Its columns are {files.names}.")
        yield Dataset(used, target, kept, roles, left_out)


def _require_kinds(fields: dict[str, Field], asked: list[str], numeric: list[str]) -> None:
    for name in numeric:
        if fields[name].kind == "text":
            raise ValueError(f"column {name!r} holds text, but it needs numbers.")
    for name in asked:
        if predictors.is_free_text(fields[name]):
            raise ValueError(
                f"column {name!r} is {predictors.FREE_TEXT}. Leave it out, or pass --categorical "
                "to fit a dummy for each value."
            )
