"""A table's columns as a matrix: numbers as they are, and a dummy for each level but the first."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from arrayfit.design.column import FLAGS, Column
from arrayfit.design.labels import MISSING, UNSEEN, codes_among, label_at
from arrayfit.design.limits import MOST_DUMMIES, require_room
from arrayfit.design.tables import Table, read_column

_FEW_LEVELS = 20


class Reader(Protocol):
    """How a fit turns a table into X."""

    @property
    def names(self) -> tuple[str, ...]:
        """Of X's columns."""

    @property
    def inputs(self) -> tuple["Variable", ...]:
        """The table's columns that it reads."""

    @property
    def dummies(self) -> tuple[int, ...]:
        """The columns of X that a basis leaves alone."""

    def read(
        self, table: Table, ignored: np.ndarray | None = None, refuses_unseen: bool = True
    ) -> np.ndarray:
        """A row of X for each of the table's, with NaN where a value is missing.

        An unseen level is NaN in a row that is `ignored` or incomplete, or unless `refuses_unseen`.
        A reader without names, as a group with one level has, gives a column of zeros and NaN.
        """


class ModelMatrix(NamedTuple):
    """X as an array, with what is known of the table that it was made from. It can stand for X."""

    X: Any
    reader: Reader | None = None
    targets: tuple[str, ...] | None = None
    table: Table | None = None  # whose columns the other arguments may name


class Variable(NamedTuple):
    """A column that a fit reads.

    Attributes:
        name: the column's, or "x0", "x1" and so on for an array.
        is_date: whether it holds dates, which count as days since 1970.
        levels: the categories that the fit knows, or None for numbers.
        has_baseline: whether the first level has no dummy.

    Example:
        >>> import arrayfit as af
        >>> table = {"city": ["Oslo", "Rome", "Oslo", "Rome"], "price": [3, 5, 4, 7]}
        >>> af.fit(table, "price").inputs
        (Variable(name='city', is_date=False, levels=('Oslo', 'Rome'), has_baseline=True),)
    """

    name: str
    is_date: bool = False
    levels: tuple[Any, ...] | None = None
    has_baseline: bool = True

    @property
    def is_flag(self) -> bool:
        return self.levels == FLAGS and isinstance(self.levels[0], bool)

    @property
    def names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        mark = "T." * self.has_baseline  # as formulaic marks a contrast with the baseline
        return [f"{self.name}[{mark}{level}]" for level in self.levels[self.has_baseline :]]


@dataclass(frozen=True)
class Encoding:
    inputs: tuple[Variable, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for variable in self.inputs for name in variable.names)

    @property
    def terms(self) -> dict[str, tuple[int, ...]]:
        columns = iter(range(len(self.names)))
        return {each.name: tuple(next(columns) for _ in each.names) for each in self.inputs}

    @property
    def dummies(self) -> tuple[int, ...]:
        terms = self.terms
        return tuple(j for each in self.inputs if each.levels for j in terms[each.name])

    def read(
        self, table: Table, ignored: np.ndarray | None = None, refuses_unseen: bool = True
    ) -> np.ndarray:
        if all(each.levels is None and not each.is_date for each in self.inputs):
            matrix = table.floats([each.name for each in self.inputs])
            if matrix is not None:
                return matrix
        columns = [table[each.name] for each in self.inputs]
        return self.matrix(columns, ignored if refuses_unseen else np.ones(table.rows, bool))

    def relearned(self, table: Table, ignored: np.ndarray) -> "Encoding":
        """The same encoding with only the levels of these rows."""

        def narrowed(variable: Variable) -> Variable:
            if variable.levels is None:
                return variable
            codes = level_codes(variable, table[variable.name], lambda: ignored)[~ignored]
            return variable._replace(levels=tuple(variable.levels[i] for i in np.unique(codes)))

        return Encoding(tuple(map(narrowed, self.inputs)))

    def matrix(self, columns: list[Column], ignored: np.ndarray | None) -> np.ndarray:
        rows = count_rows(dict(zip((each.name for each in self.inputs), columns, strict=True)))
        for variable, column in zip(self.inputs, columns, strict=True):
            require_kind(variable, column)
        dtype = self._dtype(columns)
        width = len(self.names) or 1
        require_room(rows, width, np.dtype(dtype).itemsize)
        X = np.zeros((rows, width), dtype, order="F")
        gaps = []
        for variable, column, own in zip(self.inputs, columns, self.terms.values(), strict=True):
            if variable.levels is None:
                X[:, own[0]] = np.nan if column.has_levels else column.values
                continue
            codes = level_codes(variable, column, lambda: left_out_rows(columns, ignored))
            (marked,) = np.nonzero(codes >= variable.has_baseline)
            if own:
                X[marked, codes[marked] + (own[0] - variable.has_baseline)] = 1
            gaps.append((codes < 0, own[0] if own else 0))
        for lacking, j in gaps:  # last, since a column with one level has no dummy to mark
            X[lacking, j] = np.nan
        return X

    def _dtype(self, columns: list[Column]) -> Any:
        """Float32 stays so, and so do integers alone, which a fit shifts before they round."""
        pairs = list(zip(self.inputs, columns, strict=True))
        numbers = {each.name: column.values for each, column in pairs if each.levels is None}
        dtypes = {values.dtype for values in numbers.values()}
        if np.dtype("f4") in dtypes and dtypes <= {np.dtype("f4"), np.dtype(bool)}:
            return np.float32
        if dtypes == {np.dtype("i8")} and len(numbers) == len(pairs):
            return np.int64
        for name, values in numbers.items():
            if values.dtype.kind in "iu" and values.itemsize == 8 and len(values):
                low, high = int(values.min()), int(values.max())
                if max(-low, high) > 2**53 and 0 < high - low < 2**-28 * max(-low, high):
                    raise ValueError(
                        f"column {name!r} holds long integers so close together that floats "
                        f"would blur them. Subtract {low} from it."
                    )
        return np.float64


def count_rows(columns: Mapping[str, Column]) -> int:
    lengths = {len(column.values): name for name, column in columns.items()}
    if len(lengths) != 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"the table needs columns with equal numbers of rows: {found or 'none'}.")
    return next(iter(lengths))


def left_out_rows(columns: Iterable[Column], ignored: np.ndarray | None = None) -> np.ndarray:
    """Flags for the rows that lack a value, and for those that are `ignored`."""
    incomplete = np.any([column.missing for column in columns], axis=0)
    if ignored is None or ignored.shape != incomplete.shape:  # the fit names a wrong shape
        return incomplete
    return incomplete | ignored


def require_kind(variable: Variable, column: Column) -> None:
    wanted = "date" if variable.is_date else "number"
    if variable.levels is None and column.kind != wanted and not column.missing.all():
        raise TypeError(
            f"column {variable.name!r} held {wanted}s in the fit, but is of kind {column.kind!r} "
            "here. Convert it."
        )


def level_codes(variable: Variable, column: Column, ignored: Callable[[], Any]) -> np.ndarray:
    """Each row's position among the variable's levels. Only `ignored()` rows may have another."""
    known = variable.levels or ()
    codes = codes_among(column, known)
    if (is_unseen := codes == UNSEEN).any() and (refused := is_unseen & ~ignored()).any():
        row = int(refused.argmax())
        raise ValueError(
            f"column {variable.name!r} has the level {label_at(column, row)!r} at row {row}, which "
            f"the fit has not seen. It knows {', '.join(map(repr, known[:_FEW_LEVELS]))}. To give "
            "an Accumulator all levels beforehand, pass levels=."
        )
    return np.maximum(codes, MISSING)


def learn_encoding(
    table: Table,
    names: list[str],
    intercept: bool,
    ignored: Callable[[], np.ndarray],
    levels: Mapping[str, Sequence[Any]] | None = None,
) -> tuple[np.ndarray, Encoding]:
    """The table's matrix, with the levels that occur in the rows that count.

    Given `levels`, as a stream does, a categorical column keeps all that it declares.
    """
    if not names:
        raise ValueError("the table has no column to predict from.")
    table.require(levels or ())
    if not levels and (matrix := table.floats(names)) is not None:
        return matrix, Encoding(tuple(map(Variable, names)))
    columns = {name: table[name] for name in names}
    count_rows(columns)
    left_out = None
    variables: list[Variable] = []
    for name, column in columns.items():
        own = None
        if levels and name in levels:
            given = read_column(list(levels[name]), name)
            own = tuple(np.asarray(levels[name], object)[~given.missing].tolist())
        elif column.kind == "category" and levels is not None:
            own = column.levels
        elif column.has_levels:
            if left_out is None:
                left_out = left_out_rows(columns.values(), ignored())
            own = used_levels(name, column, left_out)
        # Without an intercept, the first categorical column stands in for it.
        has_baseline = own is None or intercept or any(each.levels for each in variables)
        variables.append(Variable(name, column.kind == "date", own, has_baseline))
    encoding = Encoding(tuple(variables))
    if len(encoding.dummies) > MOST_DUMMIES:
        worst = max(variables, key=lambda each: len(each.names))
        raise ValueError(
            f"column {worst.name!r} has {len(worst.names):,} levels, and a table may make at most "
            f"{MOST_DUMMIES:,} dummies. Leave it out, or use af.fit_groups."
        )
    if not encoding.names:
        raise ValueError(f"column {names[0]!r} has one level, which leaves nothing to fit with.")
    require_distinct(encoding.names)
    return encoding.matrix(list(columns.values()), left_out), encoding


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(
            f"two of the fit's columns would have the same name, "
            f"{Counter(names).most_common(1)[0][0]!r}. Rename a column or a level."
        )


def used_levels(name: str, column: Column, left_out: np.ndarray) -> tuple[Any, ...]:
    """The levels in the rows that count. Text that only looks like categories is refused."""
    counts = np.bincount(column.values[~left_out], minlength=len(column.levels))
    levels = tuple(level for level, count in zip(column.levels, counts, strict=True) if count)
    if column.kind == "category":
        return levels
    cure = "To fit a dummy for each value, give the column a categorical dtype."
    words = [level for level in levels if not _is_number(level)]
    if words and len(levels) > 5 * len(words):
        row = np.flatnonzero(column.values == column.levels.index(words[0]))[0]
        raise ValueError(
            f"column {name!r} holds numbers as text, and {words[0]!r} at row {row}. Convert it to "
            f"numbers, with NaN for what is missing. {cure}"
        )
    if len(levels) > max(_FEW_LEVELS, counts.sum() / 2):
        raise ValueError(
            f"column {name!r} has {len(levels):,} different texts in {counts.sum():,} rows, as "
            f"names or IDs do. Leave it out, or convert it to numbers or dates. {cure}"
        )
    return levels


def _is_number(text: Any) -> bool:
    try:
        float(text)
    except (TypeError, ValueError):
        return False
    return True
