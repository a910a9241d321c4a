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
from arrayfit.files.columns import Field
from arrayfit.files.options import Reading
from arrayfit.files.reader import Files, open_files
from arrayfit.toolkit import MOST_DUMMIES, Column, columns_used

Table = dict[str, Column]

_MOST_LOADED_CELLS = 2**22


class ColumnChoice(NamedTuple):
    """Columns as the user named them."""

    target: str | None
    features: Sequence[str]
    formula: str | None
    roles: dict[str, str]  # the columns for weights, groups and clusters

    @property
    def taken(self) -> list[str]:
        """Those that cannot be features."""
        return [*filter(None, [self.target]), *self.roles.values()]


@dataclass
class Dataset:
    fields: list[Field]
    target: str | None
    features: list[str]
    roles: dict[str, str]
    left_out: dict[str, str]  # the reason for each column
    removed: list[str]  # the columns that a formula names only to leave them out
    _held_out: list[np.ndarray] = field(default_factory=list)  # for each batch, the test rows

    @property
    def columns(self) -> list[str]:
        return [each.name for each in self.fields]

    @cached_property
    def sizes(self) -> list[int]:
        return [len(piece.rows) for piece in self.fields[0].pieces]

    @property
    def width(self) -> int:
        """About the number of columns that the features make, with a dummy for each level."""
        return sum(max(len(each.levels), 1) for each in self.fields if each.name in self.features)

    @property
    def has_one_predictor(self) -> bool:
        """One column of numbers, or one with two levels, which makes a single dummy."""
        return len(self.features) == 1 and self.width <= 2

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
        for i, columns in enumerate(zip(*map(Field.blocks, self.fields), strict=True)):
            table = dict(zip(self.columns, columns, strict=True))
            yield take(table, self._held_out[i] == test) if self._held_out else table

    def labelled(self, table: Table) -> Table:
        """A row without its group or cluster is incomplete, like one without its target."""
        labels = {name: table[name] for name in label_columns(self.roles)}
        return take(table, ~incomplete_rows(labels)) if labels else table

    def unlabelled_rows(self) -> int:
        batches = self.batches() if label_columns(self.roles) else ()
        return sum(rows_of(batch) - rows_of(self.labelled(batch)) for batch in batches)

    def whole(self) -> Table:
        """All training rows. A formula must find the columns that it removes, but reads none."""
        table = self.labelled(joined(list(self.batches())))
        return dict.fromkeys(self.removed, table[self.features[0]]) | table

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
def open_dataset(patterns: list[str], choice: ColumnChoice, reading: Reading) -> Iterator[Dataset]:
    if (choice.target is None) == (choice.formula is None) or (choice.formula and choice.features):
        raise ValueError("give --target, with --features if you wish, or else --formula.")
    reading = with_labels_as_categories(reading, choice.roles)
    # A column that is sure to be in the header helps to find it.
    on_the_left = re.search(r"(?<=`)[^`]+|\b[^\W\d]\w*\b(?![.(])", choice.formula or "")
    hints = [*choice.taken, *([on_the_left[0]] if on_the_left else [])]
    with open_files(patterns, reading, hints) as files:
        yield _read(files, _as_spelled(files, choice))


def with_labels_as_categories(reading: Reading, roles: dict[str, str]) -> Reading:
    return reading._replace(categorical=(*reading.categorical, *label_columns(roles)))


def label_columns(roles: dict[str, str]) -> list[str]:
    """Those of groups and clusters."""
    return [name for role, name in roles.items() if role != "weights"]


def _as_spelled(files: Files, choice: ColumnChoice) -> ColumnChoice:
    """With each name as the file has it."""
    given = [*choice.taken, *choice.features]
    spelling = dict(zip(given, files.find(given), strict=True))
    return choice._replace(
        target=choice.target and spelling[choice.target],
        features=[spelling[name] for name in choice.features],
        roles={role: spelling[name] for role, name in choice.roles.items()},
    )


def _read(files: Files, choice: ColumnChoice) -> Dataset:
    """The columns that were asked for, and those of the `candidates` that can be predictors."""
    target, roles, taken = choice.target, choice.roles, choice.taken
    if choice.formula:
        asked, candidates, removed = columns_used(choice.formula, files.names, taken)
    else:
        asked, removed = list(choice.features), []
        candidates = [] if asked else [name for name in files.names if name not in taken]
    if target in (*asked, *roles.values()):
        raise ValueError(
            f"{target!r} is the target, so it cannot also be a feature or have a role."
        )

    fields = {name: files.field(name) for name in (*asked, *candidates, *taken)}
    for name in fields.keys() - files.categorical:
        fields[name].most_levels = MOST_DUMMIES
    files.read(list(fields.values()))

    rows = fields[target].count if target else max(each.count for each in fields.values())
    left_out = {
        name: reason
        for name in candidates
        if (reason := predictors.reason_to_leave_out(fields[name], rows, files.has_header))
    }
    features = [name for name in dict.fromkeys((*asked, *candidates)) if name not in left_out]
    _require_kinds(fields, asked, [*filter(None, [target, roles.get("weights")])])
    used = [fields[name] for name in dict.fromkeys((*features, *taken))]
    files.require_usable(used, to_fit=True)
    for each in used:
        if not each.count:
            raise ValueError(f"column {each.name!r} is empty.")
        if each.name not in files.categorical:
            predictors.require_distinct_levels(each)
    if not features:
        raise ValueError(f"there is no column to predict from. Its columns are {files.names}.")
    return Dataset(used, target, features, roles, left_out, removed)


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
