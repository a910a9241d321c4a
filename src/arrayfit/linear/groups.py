"""One fit for each group of rows."""

import math
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from arrayfit import metrics
from arrayfit.backends import NUMPY, Array, Backend, backend_of, graph_break, pytree, tree_map
from arrayfit.design.encoding import ModelMatrix
from arrayfit.design.group_reader import GroupReader, members_of, read_apart
from arrayfit.design.labels import encode
from arrayfit.design.reading import (
    formula_of,
    read_inputs,
    read_tables,
    uncounted_rows,
)
from arrayfit.design.tables import Table, is_table, read_labels, require_same_order
from arrayfit.inputs.arrays import numeric_array
from arrayfit.inputs.limits import require_in_memory
from arrayfit.linalg.problem import Arrays
from arrayfit.linear.arguments import Arguments, read_arguments
from arrayfit.linear.buckets import Bucket, into_buckets
from arrayfit.linear.fitting import estimates_for
from arrayfit.linear.keywords import FitOptions
from arrayfit.linear.reporting import report
from arrayfit.results.estimates import Estimates
from arrayfit.results.fit import Fit, condition_of
from arrayfit.results.linear_statistics import LinearStatistics
from arrayfit.results.scoring import checked_scores
from arrayfit.results.statistics import Statistics

_MOST_IDLE_ENTRIES = 2**24


@pytree
@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(Fit):
    """The result of `fit_groups`: a batched `Fit` whose one batch axis follows `groups`.

    Attributes:
        groups, group_column: the labels, and the table's column that held them.

    Example:
        >>> import arrayfit as af
        >>> x, y, labels = [1, 2, 3, 1, 2, 3], [2, 4, 7, 9, 8, 6], list("aaabbb")
        >>> fit = af.fit_groups(x, y, labels)
        >>> print(fit.equation())
        y[a] = -0.666667 + 2.5*x0
        y[b] = 10.66667 - 1.5*x0
    """

    _labels: tuple[Any, ...]
    _label_dtype: str
    _column: str | None  # of the table, if one held the labels

    @property
    def groups(self) -> np.ndarray:
        """The distinct labels, sorted.

        Example:
            >>> import arrayfit as af
            >>> x, y, labels = [1, 2, 3, 1, 2, 3], [2, 4, 7, 9, 8, 6], list("aaabbb")
            >>> fit = af.fit_groups(x, y, labels)
            >>> print(fit.groups)
            ['a' 'b']
        """
        return np.fromiter(self._labels, self._label_dtype, len(self._labels))

    @property
    def group_column(self) -> str | None:
        """The name of the table's column that held the labels, if one did.

        Example:
            >>> import arrayfit as af
            >>> import pandas as pd
            >>> table = pd.DataFrame({"x": [1, 2, 1, 2], "y": [2, 4, 9, 8], "site": list("aabb")})
            >>> af.fit_groups(table, "y", "site").group_column
            'site'
        """
        return self._column

    @graph_break
    def predict(self, X: Any, groups: Any = None) -> Array:
        """The fitted values at new rows, each under its own group.

        Args:
            X: rows by columns, or a table.
            groups: the label of each row. A table's own column serves, if the fit took its labels
                from one.

        Returns:
            A value for each row, or NaN for a level that the row's group never saw. Without
            labels, the values under every group, along a first axis.

        Example:
            >>> import arrayfit as af
            >>> x, y, labels = [1, 2, 3, 1, 2, 3], [2, 4, 7, 9, 8, 6], list("aaabbb")
            >>> fit = af.fit_groups(x, y, labels)
            >>> fit.predict([4, 4], groups=["a", "b"]).round(2)
            array([9.33, 4.67])
        """
        members = self._members(X, groups)
        return self._predict(read_inputs(self._model, X, members=members), members)

    @graph_break
    def score(
        self, X: Any, y: Any = None, weights: Any = None, *, groups: Any = None
    ) -> metrics.Scores:
        """How well each group's fit predicts its own rows.

        Args:
            X: as for `predict`.
            y: the targets, which a table may hold itself.
            weights: one for each row, or the name of the table's column.
            groups: as for `predict`, but needed.

        Returns:
            MSE, RMSE, MAE and R², one for each group and target; NaN for a group without rows.

        Example:
            >>> import arrayfit as af
            >>> x, y, labels = [1, 2, 3, 1, 2, 3], [2, 4, 7, 9, 8, 6], list("aaabbb")
            >>> fit = af.fit_groups(x, y, labels)
            >>> fit.score(x, y, groups=labels).r2.round(3)
            array([0.987, 0.964])
        """
        if (positions := self._members(X, groups)) is None:
            raise TypeError("score needs groups=, the label of each row.")
        require_same_order(X=X, y=y, weights=weights, groups=groups)
        X, y, weights, fitted = self._scored(X, y, weights, positions)
        backend, (_, y, weights, *_) = read_arguments(X, y, weights=weights)[:2]
        backend = backend_of(fitted) if backend is NUMPY else backend
        buckets = into_buckets(positions, len(self._labels))
        parts = []
        for _, rows, real in buckets:
            batch = backend.call(_gather, (Arrays(fitted, y, weights, None), rows, real), None)
            parts.append(metrics.evaluate_quietly(batch.Y, batch.X, batch.weights, axis=1))
        # Groups without rows all point to one extra member, which is NaN.
        parts.append(tree_map(lambda score: backend.xp.full_like(score[:1, ...], np.nan), parts[0]))
        present = np.concat([bucket.groups for bucket in buckets])
        order = np.full(len(self._labels), len(present))
        order[present] = np.arange(len(present))
        return checked_scores(backend.call(_in_order, (tuple(parts), order), None), X, y, weights)

    def __post_init__(self) -> None:
        super().__post_init__()
        reader = self._model.reader
        # A reader that differs between groups must find each row's group in a table.
        if isinstance(reader, GroupReader) and (reader.column != self._column or not reader.labels):
            reader = replace(reader, labels=self._labels, column=self._column)
            object.__setattr__(self, "_model", self._model._replace(reader=reader))

    def _statistics(self, estimates: Estimates, eps: float) -> Statistics:
        return LinearStatistics(estimates, self._model, eps, groups=self.groups)

    def _members(self, X: Any, groups: Any) -> np.ndarray | None:
        table = Table(X) if is_table(X) else None
        if groups is None and table is not None and self._column in table.names:
            groups = self._column
        if groups is None:
            return None
        require_same_order(X=X, groups=groups)
        shape = (
            (table.rows,)
            if table
            else numeric_array(X.X if isinstance(X, ModelMatrix) else X, "X").shape
        )
        if len(shape) not in (1, 2):
            raise ValueError(f"X has shape {tuple(shape)}. With groups it needs (rows, columns).")
        return members_of(self._labels, read_labels(groups, table), shape[0])


@graph_break
def fit_groups(X: Any, y: Any, groups: Any, **options: Unpack[FitOptions]) -> GroupedFit:
    """Fit each group of rows on its own. Groups may have any sizes, and rows any order.

    Each group has its own levels, and its own state in a basis or a formula's transforms. Its
    coefficient is NaN for a column that it would not have on its own.

    Args:
        X: (n, p), or a table.
        y: (n,) or (n, k).
        groups: (n,) sortable labels, or the name of the table's column that holds them.
        options: as for `fit`.

    Returns:
        A `GroupedFit`, with a member for each distinct label.

    Example:
        >>> import arrayfit as af
        >>> x, y, labels = [1, 2, 3, 1, 2, 3], [2, 4, 7, 9, 8, 6], list("aaabbb")
        >>> fit = af.fit_groups(x, y, labels)
        >>> print(fit.groups, fit.coef[:, 0].round(2))
        ['a' 'b'] [ 2.5 -1.5]
    """
    require_in_memory("fit_groups", X=X, y=y)
    column = groups if isinstance(groups, str) else None
    X, y, options["weights"], (groups, options["clusters"]) = read_tables(
        X,
        y,
        options.get("weights"),
        intercept=options.get("intercept", True),
        groups=groups,
        clusters=options.get("clusters"),
    )
    arguments = read_arguments(X, y, **options)
    if arguments.arrays.X.ndim > 2:
        raise ValueError("fit_groups takes X as rows by columns, but it has batch axes.")
    labels, codes = encode(groups, arguments.arrays.X.shape[0])
    if X.table is not None and (X.reader.dummies or formula_of(arguments.model)):
        arguments = _read_apart(arguments, X, y, labels, codes, options)
    buckets = into_buckets(codes, len(labels))
    parts = tuple(estimates_for(_of_bucket(arguments, bucket), None) for bucket in buckets)
    estimates = parts[0] if len(parts) == 1 else _join(arguments, parts, buckets)
    report(arguments, estimates, groups=labels)
    if isinstance(arguments.model.reader, GroupReader):
        estimates = arguments.backend.call(_without_absent, (estimates, _absent(arguments)), None)
    return GroupedFit(estimates, arguments.model, tuple(labels.tolist()), labels.dtype.str, column)


def _read_apart(
    arguments: Arguments,
    design: ModelMatrix,
    y: Any,
    labels: np.ndarray,
    members: np.ndarray,
    options: FitOptions,
) -> Arguments:
    formula, weights = formula_of(arguments.model), options["weights"]
    # What a transform makes missing in all rows together, it need not in one group.
    counted = np.zeros(len(members)) if formula and formula.has_learned else y
    if (found := read_apart(design, y, labels, members, uncounted_rows(counted, weights))) is None:
        return arguments
    design, y = found
    return read_arguments(design._replace(X=arguments.backend.from_host(design.X)), y, **options)


def _absent(arguments: Arguments) -> np.ndarray:
    """(groups, p). A basis passes the dummies through, and puts them last."""
    reader, plan = arguments.model.reader, arguments.model.plan
    assert isinstance(reader, GroupReader)
    if plan is None:
        return reader.absent
    return np.pad(reader.absent[:, list(plan.passed)], ((0, 0), (plan.width - len(plan.passed), 0)))


def _without_absent(backend: Backend, arrays: tuple[Estimates, Array], _: None) -> Estimates:
    """The effect of a level that a group never saw is unknown, not zero."""
    xp, (estimates, absent) = backend.xp, arrays
    absent = absent if estimates.one_target else absent[..., None]
    slopes = estimates.coef if estimates.design_coef is None else estimates.design_coef
    return estimates._replace(
        coef=xp.where(absent, xp.nan, estimates.coef), design_coef=xp.where(absent, 0.0, slopes)
    )


def _of_bucket(arguments: Arguments, bucket: Bucket) -> Arguments:
    return arguments._replace(
        arrays=arguments.backend.call(_gather, (arguments.arrays, *bucket[1:]), None)
    )


def _gather(backend: Backend, parts: tuple[Arrays, Array, Array | None], _: None) -> Arrays:
    """A bucket as a batch, in which the padding has no weight."""
    xp, ((X, y, weights, alpha, clusters), rows, real) = backend.xp, parts
    own = X, y, weights, clusters
    X, y, weights, clusters = tree_map(lambda array: backend.blocks.take_rows(array, rows), own)
    if real is not None:
        weights = real if weights is None else xp.where(real, weights, xp.zeros_like(weights))
    alpha = None if alpha is None else xp.broadcast_to(alpha, (rows.shape[0], *alpha.shape))
    return Arrays(X, y, weights, alpha, clusters)


def _join(arguments: Arguments, parts: tuple[Estimates, ...], buckets: list[Bucket]) -> Estimates:
    tall = [part for part in parts if part.whitener is not None]
    idle = sum(
        math.prod(part.shift.shape) * part.shift.shape[-1]
        for part in parts
        if part.whitener is None
    )
    if idle and tall and idle <= max(_MOST_IDLE_ENTRIES, math.prod(arguments.arrays.X.shape)):
        parts = arguments.backend.call(_with_blank_inference, (parts, tall[0]), None)
    elif idle:  # p × p numbers would dwarf each of the many tiny groups
        parts = tuple(_without_inference(part, arguments.options.intercept) for part in parts)
    order = np.argsort(np.concat([bucket.groups for bucket in buckets]))
    return arguments.backend.call(_in_order, (parts, order), None)


def _with_blank_inference(
    backend: Backend, arrays: tuple[tuple[Estimates, ...], Estimates], _: None
) -> tuple[Estimates, ...]:
    """Groups with too few rows get NaN for what the others keep."""
    parts, like = arrays
    sandwich = like.evidence and (like.evidence.meat, like.evidence.n_clusters)

    def filled(part: Estimates) -> Estimates:
        def blank(array: Array) -> Array:
            return backend.full((part.shift.shape[0], *array.shape[1:]), np.nan, array.dtype)

        meat, n_clusters = tree_map(blank, sandwich or (None, None))
        evidence = part.evidence and part.evidence._replace(meat=meat, n_clusters=n_clusters)
        return part._replace(whitener=blank(like.whitener), evidence=evidence)

    return tuple(filled(part) if part.whitener is None else part for part in parts)


def _without_inference(part: Estimates, intercept: bool) -> Estimates:
    evidence = part.evidence and part.evidence._replace(meat=None, n_clusters=None)
    return part._replace(whitener=None, evidence=evidence, condition=condition_of(part, intercept))


def _in_order(backend: Backend, arrays: tuple[tuple[Any, ...], Array], _: None) -> Any:
    """Trees with one batch axis, joined along it. Short histories are padded with NaN."""
    xp, (parts, order) = backend.xp, arrays

    def join(*pieces: Array) -> Array:
        shape = max(piece.shape[1:] for piece in pieces)
        return backend.blocks.take_rows(xp.concat([pad(piece, shape) for piece in pieces]), order)

    def pad(piece: Array, shape: tuple[int, ...]) -> Array:
        if piece.shape[1:] == shape:
            return piece
        padding = backend.full((piece.shape[0], shape[0] - piece.shape[1]), xp.nan, piece.dtype)
        return xp.concat([piece, padding], axis=1)

    return tree_map(join, *parts)
