"""The columns of any dataframe as NumPy arrays, through narwhals."""

import difflib
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from arrayfit.backends import NUMPY, Backend, backend_of, is_foreign
from arrayfit.design.column import FLAGS, Column, Kind
from arrayfit.design.labels import MISSING, recoding
from arrayfit.inputs.row_labels import require_same_order as require_same_order
from arrayfit.inputs.values import without_graph

_PLAIN_DTYPES = {np.dtype(name) for name in ("f8", "f4", "i8")}
_DAY = np.timedelta64(1, "D")


class DeviceTable(dict[str, Column]):
    """Columns on the host, whose model matrix is to be fitted by another backend."""

    def __init__(self, columns: Mapping[str, Column], backend: Backend) -> None:
        super().__init__(columns)
        self.backend = backend


def is_table(value: Any) -> bool:
    # Of the class, since asking a lazy frame for its columns is costly.
    return hasattr(type(value), "columns") or isinstance(value, Mapping)


def is_series(value: Any) -> bool:
    if not hasattr(value, "to_numpy") or is_table(value):
        return False
    from narwhals.dependencies import is_into_series

    return is_into_series(value)


def is_frame(value: Any) -> bool:
    """Whether it is a dataframe or a series that knows its shape."""
    return (is_table(value) or is_series(value)) and hasattr(value, "shape")


def names_of(value: Any) -> tuple[str, ...] | None:
    """Of a dataframe's columns, or of a series that has one."""
    if not is_frame(value) or (is_series(value) and getattr(value, "name", None) in (None, "")):
        return None
    return tuple(Table(value).names)


def take_rows(frame: Any, rows: np.ndarray) -> Any:
    import narwhals as nw

    return nw.from_native(frame, eager_only=True, allow_series=True)[rows].to_native()


class Table:
    """A dataframe, a series, or a mapping from names to columns. Columns are read on demand."""

    def __init__(self, data: Any) -> None:
        import narwhals as nw

        # narwhals takes longer to wrap a pandas table than a small fit does.
        self._is_pandas = nw.dependencies.is_pandas_dataframe(data)
        self._frame: Any = data if self._is_pandas else None
        self._source = data
        self.backend = data.backend if isinstance(data, DeviceTable) else NUMPY
        if is_series(data):
            name = getattr(data, "name", None)
            self._source = {"x0" if name in (None, "") else name: data}
        elif isinstance(data, Mapping):
            require_same_order(**{f"column {key!r}": column for key, column in data.items()})
        elif not self._is_pandas:
            self._source = self._frame = nw.from_native(data, pass_through=True)
            if not isinstance(self._frame, nw.DataFrame):
                raise TypeError(
                    f"a {type(data).__name__} is not a table in memory. Pass a pandas, Polars or "
                    "Arrow table, or a dict of columns. Collect a lazy frame first."
                )
        keys = (
            data.columns.tolist()
            if self._is_pandas
            else list(getattr(self._frame, "columns", self._source))
        )
        self.keys = {str(key): key for key in keys}
        if min(len(self.keys), len(set(keys))) < len(keys):
            raise ValueError("two of the table's columns have the same name. Rename one.")
        self.names = list(self.keys)

    def __getitem__(self, name: str) -> Column:
        return read_column(self.native(name), name)

    @property
    def rows(self) -> int:
        return len(self[self.names[0]].values if self._frame is None else self._frame)

    def native(self, name: str) -> Any:
        """The column as its own library holds it."""
        self.require([name])
        key = self.keys[name]
        if self._frame is None or self._is_pandas:
            return self._source[key]
        return self._frame.get_column(key).to_native()

    def without(self, name: str) -> Any:
        """The dataframe, as its own library holds it, less one column."""
        import narwhals as nw

        self.require([name])
        return nw.from_native(self._frame).drop([self.keys[name]]).to_native()

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.keys:
                raise ValueError(f"the table has no column {name!r}. {suggest(name, self.names)}")

    def floats(self, names: list[str]) -> np.ndarray | None:
        """The columns as one matrix, often without a copy, if they all hold one type of float."""
        self.require(names)
        if self._frame is None:
            return None
        frame = self._frame
        if names != self.names:
            frame = (frame.iloc if self._is_pandas else frame)[:, self._positions(names)]
        dtypes = set(frame.dtypes.tolist() if self._is_pandas else frame.schema.values())
        if len(dtypes) > 1:
            return None
        is_float = dtypes.pop().kind == "f" if self._is_pandas else dtypes.pop().is_float()
        return matrix if is_float and (matrix := frame.to_numpy()).dtype.kind == "f" else None

    def _positions(self, names: list[str]) -> list[int]:
        position = {name: j for j, name in enumerate(self.names)}
        return [position[name] for name in names]


def suggest(name: str, names: list[str]) -> str:
    folded = {other.strip().casefold(): other for other in names}
    for nearest in difflib.get_close_matches(name.strip().casefold(), folded, n=1):
        return f"Did you mean {folded[nearest]!r}?"
    return f"Its columns are {', '.join(map(repr, names[:20]))}{' …' * (len(names) > 20)}."


def read_column(data: Any, name: str) -> Column:
    """Dates count in days since 1970 began in UTC, and durations in days."""
    import narwhals as nw

    if isinstance(data, Column):
        return data
    if nw.dependencies.is_pandas_series(data) and data.dtype in _PLAIN_DTYPES:
        return _from_numpy(data.to_numpy(), name)
    series = nw.from_native(data, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return _from_sequence(data, name)
    dtype: Any = series.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _with_levels(series, name)
    if dtype == nw.Datetime and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    elif dtype == nw.Date:
        series = series.cast(nw.Datetime("ms"))
    elif dtype == nw.Boolean and series.null_count():
        return Column("number", series.cast(nw.Float64).to_numpy(), FLAGS)
    elif dtype.is_nested():
        raise TypeError(f"column {name!r} holds lists or records. It needs one value a row.")
    elif dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    elif dtype == nw.Object:
        return _from_numpy(np.where(series.is_null().to_numpy(), np.nan, series.to_numpy()), name)
    return _from_numpy(series.to_numpy(), name)


def _with_levels(series: Any, name: str) -> Column:
    """Declared categories keep their order, and text is sorted."""
    import narwhals as nw

    kind: Kind = "text" if series.dtype == nw.String else "category"
    own = series.to_native()
    if series.implementation.is_pandas():  # narwhals would join, at ten times the cost
        own = own.array
        if hasattr(own, "codes"):
            return Column(kind, own.codes.astype(np.intp), tuple(own.categories.tolist()))
        if kind == "text":
            codes, distinct = own.factorize()
            _require_text(levels := distinct.tolist(), name)
            return _recoded(kind, codes, levels, sorted(levels))
        own = own.__arrow_array__()
    if kind == "category" and hasattr(own, "unify_dictionaries"):
        coded = own.unify_dictionaries().combine_chunks()
        codes, levels = coded.indices.fill_null(-1).to_numpy(), coded.dictionary.to_pylist()
        present = [level for level in levels if level is not None]  # a null may be an entry too
        return _recoded(kind, codes, levels, present if coded.type.ordered else sorted(present))
    text = series.cast(nw.String)
    declared = series.dtype == nw.Enum
    levels = (
        list(series.dtype.categories) if declared else sorted(text.drop_nulls().unique().to_list())
    )
    codes = text.replace_strict(levels, list(range(len(levels))), default=-1, return_dtype=nw.Int32)
    return Column(kind, codes.fill_null(-1).to_numpy(), tuple(levels))


def _recoded(kind: Kind, codes: np.ndarray, entries: list[Any], levels: list[Any]) -> Column:
    """From positions among the entries. An entry that is no level stands for a missing value."""
    return Column(kind, np.maximum(recoding(entries, levels), MISSING)[codes], tuple(levels))


def _from_sequence(data: Any, name: str) -> Column:
    if hasattr(data, "isna"):  # an index or an extension array
        return read_column(sys.modules["pandas"].Series(data), name)
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data.astype(object))
    if is_foreign(data):
        data = backend_of(data).to_host(without_graph(data))
    return _from_numpy(np.atleast_1d(np.asarray(data, getattr(data, "dtype", object))), name)


def _from_numpy(values: np.ndarray, name: str) -> Column:
    if values.ndim != 1:
        raise ValueError(f"column {name!r} has shape {values.shape}. It needs one value a row.")
    if values.dtype.kind in "biuf":
        return Column("number", values, FLAGS if values.dtype == bool else ())
    if values.dtype.kind == "M":
        return Column("date", (values - np.datetime64(0, "D")) / _DAY)
    if values.dtype.kind == "m":
        return Column("number", values / _DAY)
    # pandas' NA is not even unequal to itself.
    cells = [cell if str(cell == cell) == "True" else None for cell in values.tolist()]
    present = [cell for cell in cells if cell is not None]
    if all(isinstance(cell, Real | Decimal | np.bool_) for cell in present):
        numbers = np.array([np.nan if cell is None else cell for cell in cells])
        flags = (
            FLAGS if present and all(isinstance(cell, bool | np.bool_) for cell in present) else ()
        )
        return Column(
            "number", numbers.astype(float) if numbers.dtype == object else numbers, flags
        )
    if all(hasattr(cell, "toordinal") or isinstance(cell, np.datetime64) for cell in present):
        return _from_numpy(np.array(cells, "M8[us]"), name)
    _require_text(present, name)
    return _recoded("text", np.arange(len(cells)), cells, sorted(set(present)))


def _require_text(cells: list[Any], name: str) -> None:
    for cell in cells:
        if not isinstance(cell, str):
            raise TypeError(
                f"column {name!r} holds {cell!r} among its values. A column holds numbers, dates "
                "or text, and only one of them."
            )


def read_labels(labels: Any, table: Table | None) -> Any:
    """Labels of groups, clusters or folds, in a form in which a missing one still shows."""
    if isinstance(labels, str):
        if table is None:
            raise TypeError(f"{labels!r} names a column, but X is not a table.")
        labels = table.native(labels)
    if isinstance(labels, Column):
        return labels if labels.has_levels else labels.values
    if is_series(labels) and (column := read_column(labels, "labels")).has_levels:
        return column
    # NumPy would write a NaN among text as "nan".
    if isinstance(labels, list | tuple) and any(type(each) is not str for each in labels):
        cells = np.asarray(labels, object)
        if any(isinstance(cell, str) for cell in cells.flat):
            return cells
    if isinstance(labels, np.ndarray) and labels.dtype.kind == "T":
        return labels.astype(object)
    return labels
