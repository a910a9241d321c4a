"""`stepwise`."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, graph_break, tree_map, with_borrowed_threads
from arrayfit.design.column_subset import ColumnSubset
from arrayfit.design.encoding import Encoding
from arrayfit.design.expansion import BasisPlan
from arrayfit.design.model import Model
from arrayfit.design.tables import Table, is_table
from arrayfit.estimators import lasso
from arrayfit.inference.tables import Printable, Section, number
from arrayfit.inputs.values import on_host
from arrayfit.linalg.pooling import Centre
from arrayfit.linalg.summary import Summary, with_columns
from arrayfit.linear.keywords import StepwiseOptions
from arrayfit.linear.parts import Part
from arrayfit.linear.streams.accumulator import Accumulator
from arrayfit.linear.streams.fitting import NO_ROWS, Gathered, fit_gathered
from arrayfit.linear.streams.stream import Stream
from arrayfit.results.estimates import Estimates
from arrayfit.results.fit import Fit
from arrayfit.results.summary import FitSummary
from arrayfit.selection import search
from arrayfit.selection.folds import gather_folds, read_rows

_NOTE = "The terms were selected on these rows, so p-values and intervals are optimistic."
_GUARDED = (
    "With so few rows for the columns, the criterion alone would fit noise. This is the last model "
    "on the path that chance does not explain."
)
_WEIGHTED = "The sums of squares are weighted."


class Step(NamedTuple):
    action: str  # "start", "add" or "drop"
    term: Any
    df_residual: int
    rss: float
    criterion: float  # `n log(RSS / n) + cost · rank`, as R's `step` prints it


class Steps(Printable, tuple[Step, ...]):
    """Prints as a table."""

    notes: tuple[str, ...] = ()

    def sections(self) -> list[Section]:
        def row(step: Step) -> tuple[str, ...]:
            name = step.action if step.term is None else f"{step.action} {step.term}"
            return name, str(step.df_residual), number(step.rss, 8), number(step.criterion, 8)

        header = "step", "residual df", "RSS", "criterion"
        return [Section("", header, tuple(map(row, self)), self.notes)]


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Printable):
    """The result of `stepwise`, which prints as its steps and the summary of its fit.

    Attributes:
        selected: names, or indices for an array, in the columns' order.
        steps: each with its `action`, `term`, `df_residual`, `rss` and `criterion`.
        fit: its `coef` follows `selected`. It predicts from all columns, or from those alone.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 4))
        >>> y = 3 * X[:, 1] + rng.normal(size=100)
        >>> [(step.action, step.term) for step in af.stepwise(X, y, criterion="bic").steps]
        [('start', None), ('add', 1)]
    """

    selected: list[Any]
    steps: Steps
    fit: Fit

    def summary(self) -> FitSummary:
        return self.fit.summary()

    def sections(self) -> list[Section]:
        return [*self.steps.sections(), *self.summary().sections()]


@graph_break
def stepwise(
    X: Any,
    y: Any = None,
    *,
    direction: Literal["forward", "backward", "both"] = "both",
    criterion: Literal["aic", "bic"] = "aic",
    start: Literal["empty", "full"] | None = None,
    **options: Unpack[StepwiseOptions],
) -> Stepwise:
    """Select columns greedily, as R's `step` does, from one pass over the rows.

    Above three parameters for every four rows, the criterion would run on to an exact fit of noise.
    The search then keeps only what passes an F test that allows for the number of candidates.

    Args:
        X: (n, p); a table, whose categorical columns move as one term each; or an Accumulator.
        y: (n,), or the name of the table's column.
        direction: "forward", "backward" or "both".
        criterion: "aic" or "bic".
        start: "empty" or "full". By default it is empty, unless the direction is backward.
        options: intercept, weights, missing and names, as for `fit`.

    Returns:
        A `Stepwise`, with the `selected` columns, the `steps` and the `fit`.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 4))
        >>> y = 3 * X[:, 1] + rng.normal(size=100)
        >>> af.stepwise(X, y, criterion="bic").selected
        [1]
    """
    start = start or ("full" if direction == "backward" else "empty")
    _check(direction, criterion, start)
    known = {"intercept"} if isinstance(X, Accumulator) else StepwiseOptions.__optional_keys__
    for name in options.keys() - known:
        raise TypeError(f"stepwise cannot take {name}=. Select first, then call af.fit with it.")
    (gathered,) = (
        [X._gathered()]
        if isinstance(X, Accumulator)
        else gather_folds(read_rows(X, y, None, options)[0])
    )
    (stream, model, _), intercept = gathered, options.get("intercept", True)
    part, n = stream.total()
    if part is None:
        raise ValueError(NO_ROWS)
    has_plain_columns = not model.plan and isinstance(model.reader, Encoding | None)
    if stream.targets not in ((), (1,)) or not has_plain_columns:
        raise ValueError(
            "stepwise selects among plain columns, for one target: no basis or formula."
        )
    if not intercept and model.reader and model.reader.dummies:
        raise ValueError("stepwise on categorical columns cannot be combined with intercept=False.")
    if start == "full" and n <= model.n_inputs + intercept:
        raise ValueError(
            f"start='full' needs more rows than the {model.n_inputs} columns. Start empty."
        )

    terms = _terms(model)
    rows, y_norm = _unit_rows(on_host(part.summaries[0]), stream, intercept, terms)
    cost = 2.0 if criterion == "aic" else math.log(n)
    path, guarded = with_borrowed_threads(  # small products are quicker on one of BLAS's
        lambda: search.search(rows, n, cost, direction, start == "full", intercept)
    )

    def step(action: str, term: Any, share: float, rank: int) -> Step:
        rss, rank = share * y_norm**2, rank + intercept
        return Step(action, term, n - rank, rss, n * math.log(rss / n or 1e-300) + cost * rank)

    selected = [term for term in terms if term in path[-1].terms]
    fit = _fit_selected(gathered, part, selected, terms, intercept)
    steps = Steps(step(*stop.move) for stop in path)
    steps.notes = (_GUARDED,) * guarded + (_WEIGHTED,) * fit.has_weights
    labels = Table(X).keys if is_table(X) else {}  # which need not be text
    return Stepwise([labels.get(term, term) for term in selected], steps, fit)


def _check(direction: Any, criterion: Any, start: Any) -> None:
    for name, value, allowed in (
        ("direction", direction, ("forward", "backward", "both")),
        ("criterion", criterion, ("aic", "bic")),
        ("start", start, ("empty", "full")),
    ):
        if value not in allowed:
            raise ValueError(
                f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}."
            )
    if (direction, start) in (("forward", "full"), ("backward", "empty")):
        raise ValueError(
            f"direction={direction!r} cannot be combined with start={start!r}: it has no move."
        )


def _terms(model: Model) -> dict[Any, tuple[int, ...]]:
    if isinstance(model.reader, Encoding):
        return {name: columns for name, columns in model.reader.terms.items() if columns}
    names: Any = model.given_names or range(model.n_inputs)
    if len(set(names)) < model.n_inputs:
        raise ValueError("names must differ from each other, to tell which are selected.")
    return {name: (j,) for j, name in enumerate(names)}


def _unit_rows(
    summary: Summary, stream: Stream, intercept: bool, terms: dict[Any, tuple[int, ...]]
) -> tuple[search.Problem, float]:
    """The rows for the search, and y's weighted norm."""
    summary = tree_map(lambda array: array.astype(float), summary)
    scaled = lasso.scale(NUMPY, summary, stream.stored, intercept, standardize=False)
    left = summary.factor.residual.item()
    explained = float(np.linalg.norm(scaled.targets)) * scaled.y_norm.item()
    y_norm = math.hypot(explained, left) or 1.0
    matrix = np.concat([scaled.columns, scaled.targets * (explained / y_norm)]).T.copy()
    offset = summary.offset[0] / scaled.x_norm[0] * np.any(scaled.columns, axis=1) * intercept
    noise = stream.stored.eps * (64 + offset) + 1024 * np.finfo(float).eps
    problem = search.Problem(matrix, (left / y_norm) ** 2, noise, terms)
    return problem, y_norm * scaled.root_weight.item()


def _fit_selected(
    gathered: Gathered,
    part: Part,
    selected: list[Any],
    terms: dict[Any, tuple[int, ...]],
    intercept: bool,
) -> Fit:
    stream, model, drops = gathered
    columns = tuple(j for term in selected for j in terms[term])
    index = np.array(columns or (0,), np.int32)
    summary = stream.destination.call(_with_columns, (part.summaries[0], index), bool(columns))
    own = stream._replace(columns=len(index)).replaced_by(Part((summary,), None), stream.total()[1])
    narrow = Gathered(own, Model(len(index), tuple(model.inputs[j] for j in index)), drops)
    estimates = fit_gathered(narrow, warn_of_rank=bool(columns), intercept=intercept)._estimates

    model = model._replace(has_intercept=intercept, notes=(_NOTE,))
    if model.reader is not None and columns:
        variables = {variable.name: variable for variable in model.reader.inputs}
        reader = Encoding(tuple(variables[name] for name in selected))
        return Fit(
            estimates,
            model._replace(n_inputs=len(columns), given_names=reader.names, reader=reader),
        )
    model = model._replace(plan=BasisPlan(ColumnSubset(columns), model.n_inputs))
    return Fit(estimates if columns else _without_slopes(estimates), model)


def _with_columns(backend: Backend, arrays: tuple[Summary, Array], any_selected: bool) -> Summary:
    """With nothing selected, one column of zeros stands in."""
    summary = with_columns(backend, *arrays)
    if any_selected:
        return summary
    root_weight, *means = summary.centre
    xp = backend.xp
    means = [xp.concat([0 * mean[:, :1], mean[:, 1:]], axis=1) for mean in means]
    factor = summary.factor._replace(R=0 * summary.factor.R)
    return summary._replace(centre=Centre(root_weight, *means), factor=factor)


def _without_slopes(estimates: Estimates) -> Estimates:
    evidence, whitener = estimates.evidence, estimates.whitener
    assert evidence is not None
    return estimates._replace(
        coef=estimates.coef[:0, ...],
        shift=estimates.shift[:0],
        aliased=estimates.aliased[:0],
        status=0 * estimates.status,
        whitener=None if whitener is None else whitener[:0, :0],
        evidence=evidence._replace(
            remainder=evidence.remainder[:, :0], x_spread=evidence.x_spread[:, :0]
        ),
    )
