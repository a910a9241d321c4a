"""Following a recipe on a dataset, in memory or as a stream, and scoring the result."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import arrayfit as af
from arrayfit.cli.dataset import Dataset, Table, incomplete_rows, rows_of, take
from arrayfit.cli.recipe import Recipe
from arrayfit.toolkit import Backend, DeviceTable, progress_bar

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
        if isinstance(fit, af.CurveFit):
            return len(fit.names)
        return int(np.count_nonzero(fit.coef) + np.size(fit.n_obs) * fit.has_intercept)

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
    if recipe.function == "fit_curve" and not data.has_one_predictor:
        raise ValueError(
            f"--curve needs one numeric predictor. Choose among {data.features} with --features."
        )
    with backend.keeping_float64(True):
        if recipe.streams and data.is_large:
            result = _streamed(recipe, data, backend)
        else:
            result = recipe.run(DeviceTable(data.whole(), backend), data.target)
        search = result if recipe.searches else None
        fit = (result.fit if recipe.searches else result).to_numpy()
    summary = fit.summary() if recipe.has_summary else None
    scores, missed = _scores(fit, recipe, data, test=False)
    test_scores, test_missed = _scores(fit, recipe, data, test=True) if data.is_split else (None, 0)
    if missed := missed + test_missed:
        message = f"{recipe.label} has no prediction for {missed:,} rows, which its scores omit."
        warnings.warn(message, stacklevel=1)
    return Outcome(recipe, fit, search, summary, scores, test_scores, not missed)


def _streamed(recipe: Recipe, data: Dataset, backend: Backend) -> Any:
    """The recipe's result from an Accumulator, or from one for each fold."""
    options = dict(recipe.options)
    levels, rows = _levels_that_count(data)
    weights = options.pop("weights", None)
    settings = options.pop("basis", None), levels, options.pop("missing")
    folds = [af.Accumulator(*settings) for _ in range(options.pop("folds", 1))]
    drawing = {name: options.pop(name) for name in options.keys() & {"shuffle", "seed"}}
    labels = af.fold_labels(rows, len(folds), **drawing) if len(folds) > 1 else None
    done = 0
    for batch in _blocks(data, "fitting"):
        size = rows_of(batch)
        for i, fold in enumerate(folds):
            own = batch if labels is None else take(batch, labels[done : done + size] == i)
            fold.update(DeviceTable(own, backend), data.target, weights)
        done += size
    if recipe.function == "fit_cv":
        return af.fit_cv(folds, *recipe.trailing, **options)
    return af.stepwise(folds[0], **options) if recipe.searches else folds[0].fit(**options)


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
    size = max(_BLOCK_CELLS // data.width, _FEWEST_BLOCK_ROWS)
    with progress_bar(title) as show:
        for done, batch in enumerate(data.batches(test=test), 1):
            yield from (
                take(batch, slice(start, start + size)) for start in range(0, rows_of(batch), size)
            )
            show(done, len(data.sizes), "batches")


def _scores(fit: Any, recipe: Recipe, data: Dataset, test: bool) -> tuple[dict[str, float], int]:
    """Over all groups together; and the number of complete rows without a prediction."""
    running, missed, is_empty = af.metrics.Running(), 0, True
    for batch in map(data.labelled, _blocks(data, "scoring", test)):
        if not rows_of(batch):
            continue
        y, fitted, weights = fit.observed(batch, data.target, data.roles.get("weights"))
        if fitted.ndim > 1:
            raise ValueError("the command line fits one target at a time.")
        counted = np.isfinite(fitted + y + (0 if weights is None else weights))
        if not counted.all():
            is_complete = ~incomplete_rows(batch) & (weights is None or weights > 0)
            if recipe.function == "fit_formula":  # whose transforms may make a value missing
                is_complete &= ~np.isnan(fitted + y)
            missed += int(np.sum(is_complete & ~counted))
            weights = np.where(counted, 1 if weights is None else weights, 0)
        if counted.any():
            is_empty = False
            running.update(y, fitted, weights)
    values = [np.nan] * len(af.Scores._fields) if is_empty else map(float, running.result())
    return dict(zip(af.Scores._fields, values, strict=True)), missed
