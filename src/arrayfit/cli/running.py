"""Following a recipe on a dataset, in memory or as a stream, and scoring the result."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import arrayfit as af
from arrayfit.backends import Backend, progress_bar
from arrayfit.cli.dataset import Dataset, Table, incomplete_rows, rows_of, take
from arrayfit.cli.recipe import Recipe
from arrayfit.design.encoding import ModelMatrix
from arrayfit.design.reading import read_scored, read_tables, read_together
from arrayfit.inputs.values import on_host
from arrayfit.linear.formula import read_formula
from arrayfit.selection.folds import fold_labels

_BLOCK_CELLS = 2**21
_FEWEST_BLOCK_ROWS = 256


class Outcome(NamedTuple):
    recipe: Recipe
    fit: Any
    search: Any  # the result of cross-validation or of stepwise selection, if there was one
    summary: af.FitSummary | None
    scores: dict[str, float]
    test_scores: dict[str, float] | None
    is_whole: bool  # whether it has a prediction for every complete row, held out or not

    @property
    def converged(self) -> bool:
        return bool(np.all(self.fit.converged))

    @property
    def parameters(self) -> int:
        fit = self.fit
        if not hasattr(fit, "coef"):
            return len(fit.names)
        return int(np.count_nonzero(fit.coef) + np.size(fit.n_obs) * fit._model.has_intercept)

    @property
    def merit(self) -> float:
        """Held-out R² if there is one, or else the centred R², adjusted for the parameters."""
        if not self.is_whole:
            return np.nan
        if self.test_scores is not None:
            return self.test_scores["r2"]
        n, used = np.sum(self.fit.n_obs), self.parameters
        return float(1 - (1 - self.scores["r2"]) * (n - 1) / (n - used)) if n > used else np.nan


def ranked(recipes: list[Recipe], data: Dataset, backend: Backend) -> list[Outcome]:
    """The best first. Among several, one that cannot be fitted is only reported."""
    if len(recipes) == 1:
        return [_follow(recipes[0], data, backend)]
    outcomes, errors = [], []
    for recipe in recipes:
        try:
            outcomes.append(_follow(recipe, data, backend))
        except ValueError as error:
            errors.append(error)
            warnings.warn(f"{recipe.label} is left out: {error}", stacklevel=1)
    if not outcomes:
        raise errors[0]
    if len(outcomes) > 1 and all(np.isnan(each.merit) for each in outcomes):
        rows = "held-out rows. Raise --test-size" if data.is_split else "rows. Ask for one"
        raise ValueError(
            f"the models cannot be ranked, since none has an R² on all of the {rows}: the target "
            "must vary, and there must be more rows than parameters."
        )
    return sorted(
        outcomes, key=lambda each: (np.isnan(each.merit), not each.converged, -each.merit)
    )


def _follow(recipe: Recipe, data: Dataset, backend: Backend) -> Outcome:
    with backend.keeping_float64(True):
        result = (_streamed if recipe.streams and data.is_large else _in_memory)(
            recipe, data, backend
        )
        search, fit = (result, result.fit) if hasattr(result, "fit") else (None, result)
        fit = replace(fit, _estimates=on_host(fit._estimates))
    summary = None if recipe.options.get("solver") == "gradient" else fit.summary()
    scores, missed = _scores(fit, data, test=False)
    test_scores, test_missed = _scores(fit, data, test=True) if data.is_split else (None, 0)
    if missed := missed + test_missed:
        message = f"{recipe.label} has no prediction for {missed:,} rows, which its scores omit."
        warnings.warn(message, stacklevel=1)
    return Outcome(recipe, fit, search, summary, scores, test_scores, not missed)


def _in_memory(recipe: Recipe, data: Dataset, backend: Backend) -> Any:
    _, function, leading, trailing, options = recipe
    table, groups = data.whole(), data.roles.get("groups")
    if function == "fit_formula":
        options = {name: value for name, value in options.items() if name != "groups"}
        design, y, labels, options = read_formula(leading[0], table, groups, options, {})
        function, leading = "fit_groups" if groups else "fit", ()
    else:
        design, y, weights, (labels, clusters) = read_together(table, data.target, groups, options)
        options = options | {
            role: value
            for role, value in (("weights", weights), ("clusters", clusters))
            if role in options
        }
    if function == "fit_curve" and design.X.shape[1] > 1:
        raise ValueError(
            f"--curve needs one numeric predictor. Choose among {data.features} with --features."
        )
    design = design._replace(X=backend.from_host(design.X))
    result = getattr(af, function)(
        *leading, design, y, *((labels,) if groups else trailing), **options
    )
    return replace(result, _column=groups) if groups else result


def _streamed(recipe: Recipe, data: Dataset, backend: Backend) -> Any:
    options = dict(recipe.options)
    basis, weights, count = (
        options.pop("basis", None),
        options.pop("weights", None),
        options.pop("folds", 1),
    )
    levels, rows = _levels_that_count(data)
    missing = options.pop("missing")
    folds = [af.Accumulator(basis, missing=missing) for _ in range(count)]
    shuffle, seed = options.pop("shuffle", True), options.pop("seed", 0)
    labels = fold_labels(rows, count, shuffle, seed) if count > 1 else None
    reader, done = None, 0
    for batch in _blocks(data, "fitting"):
        read = read_tables(batch, data.target, weights, reader=reader, levels=levels)
        reader, size = read.reader, len(read.y)
        for i, fold in enumerate(folds):
            own = slice(None) if labels is None else labels[done : done + size] == i
            if len(y := read.y[own]):
                design = ModelMatrix(backend.from_host(read.X[own]), reader, read.targets)
                fold.update(design, y, None if weights is None else read.weights[own])
        done += size
    if recipe.function == "fit":
        return folds[0].fit(**options)
    return getattr(af, recipe.function)(
        folds if count > 1 else folds[0], *recipe.trailing, **options
    )


def _levels_that_count(data: Dataset) -> tuple[dict[str, list[str]], int]:
    """The levels in complete training rows, and the number of training rows."""
    if not data.is_split and not any(
        each.levels for each in data.fields if each.name in data.features
    ):
        return {}, sum(data.sizes)
    seen: dict[str, set[str]] = {}
    rows = 0
    for batch in data.batches():
        rows, counted = rows + rows_of(batch), ~incomplete_rows(batch)
        if "weights" in data.roles:
            counted &= batch[data.roles["weights"]].values != 0
        for name, column in batch.items():
            if column.has_levels:
                seen.setdefault(name, set()).update(
                    column.levels[i] for i in np.unique(column.values[counted])
                )
    return {name: sorted(levels) for name, levels in seen.items()}, rows


def _blocks(data: Dataset, title: str, test: bool = False) -> Iterator[Table]:
    """Batches, cut so that their dummies stay small."""
    width = sum(max(len(each.levels), 1) for each in data.fields if each.name in data.features)
    size = max(_BLOCK_CELLS // width, _FEWEST_BLOCK_ROWS)
    with progress_bar(title) as show:
        for done, batch in enumerate(data.batches(test=test), 1):
            yield from (
                take(batch, slice(start, start + size)) for start in range(0, rows_of(batch), size)
            )
            show(done, len(data.sizes), "batches")


def _scores(fit: Any, data: Dataset, test: bool) -> tuple[dict[str, float], int]:
    """Over all groups together; and the number of complete rows without a prediction."""
    running, missed, is_empty = af.metrics.Running(), 0, True
    for batch in _blocks(data, "scoring", test):
        batch = data.labelled(batch)
        if not rows_of(batch):
            continue
        X, y, weights = read_scored(fit._model, batch, data.target, data.roles.get("weights"))
        groups = [batch[data.roles["groups"]]] if "groups" in data.roles else []
        fitted = fit.predict(ModelMatrix(X, None), *groups)
        if fitted.ndim > 1:
            raise ValueError("the command line fits one target at a time.")
        counted = np.isfinite(fitted + y + (0 if weights is None else weights))
        if not counted.all():
            is_complete = ~np.isnan(X).any(axis=1) & ~np.isnan(y) & (weights is None or weights > 0)
            missed += int(np.sum(is_complete & ~counted))
        if counted.any():
            is_empty = False
            running.update(
                y,
                fitted,
                weights
                if counted.all()
                else np.where(counted, 1 if weights is None else weights, 0),
            )
    values = [np.nan] * len(af.Scores._fields) if is_empty else map(float, running.result())
    return dict(zip(af.Scores._fields, values, strict=True)), missed
