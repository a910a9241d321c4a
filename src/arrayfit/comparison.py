"""Every solver on every backend, on one problem."""

import statistics
import sys
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np

from arrayfit import metrics
from arrayfit.backends import (
    NUMPY,
    Backend,
    backend_of,
    default_backend,
    installed_libraries,
)
from arrayfit.design.encoding import ModelMatrix
from arrayfit.design.reading import read_tables
from arrayfit.estimators.descent.settings import GradientDescent
from arrayfit.estimators.penalties import Ridge
from arrayfit.inference.tables import Printable, Section
from arrayfit.inputs.arrays import numeric_array
from arrayfit.inputs.limits import require_in_memory
from arrayfit.inputs.values import without_graph
from arrayfit.linalg.solution import Solver
from arrayfit.linear.fitting import fit
from arrayfit.linear.formula import names_in, read_formula
from arrayfit.linear.keywords import FitOptions, SolverName
from arrayfit.linear.options import check_solver, solver_names
from arrayfit.linear.reporting import ConvergenceWarning, RankWarning
from arrayfit.results.fit import Fit

SolverChoice = SolverName | GradientDescent

_WARM_SECONDS = 0.2
_MOST_WARM_RUNS = 15


@dataclass(frozen=True)
class Row:
    """One solver on one backend. What a refusal or a divergence leaves unknown is None."""

    solver: str
    backend: str
    status: str
    note: str  # why the fit was refused or did not converge
    fit: Fit | None = None
    time: float | None = None  # seconds: the median of the warm calls
    first_time: float | None = None  # seconds, with any imports and compilation
    n_iter: int | None = None
    distance: float | None = None  # RMS from the reference's fitted values, over y's spread
    scores: metrics.Scores | None = None  # as floats, averaged over targets


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """The result of `compare`, which prints as a table.

    Attributes:
        rows: one for each solver on each backend, with its `solver`, `backend`, `status`, `note`,
            `fit`, `time`, `first_time`, `n_iter`, `distance` and `scores`.
        reference: the fit by QR in float64, which is the most accurate.
        lowest_loss: the reference's loss, as a gradient solver's history counts it.
        weighted: whether the scores and distances are weighted.

    Example:
        >>> import arrayfit as af
        >>> comparison = af.compare([0, 1, 2], [1, 3, 5], solvers=["normal"], backends=["numpy"])
        >>> comparison.reference.coef.round(3)
        array([2.])
    """

    rows: tuple[Row, ...]
    reference: Fit
    lowest_loss: float
    weighted: bool = False

    def sections(self) -> list[Section]:
        backends_by_note: dict[tuple[str, str], list[str]] = {}
        for row in self.rows:
            if row.note:
                backends_by_note.setdefault((row.solver, row.note), []).append(row.backend)
        notes = ["The distances and scores are weighted."] * self.weighted
        notes += [f"{s} on {', '.join(on)}: {note}" for (s, note), on in backends_by_note.items()]
        header = "solver", "backend", "warm ms", "first ms", "steps", "distance"
        rows = tuple(map(_cells, self.rows))
        return [Section("", (*header, "MSE", "RMSE", "MAE", "R²"), rows, tuple(notes))]


def _cells(row: Row) -> tuple[str, ...]:
    def show(value: float | None, spec: str, factor: float = 1) -> str:
        return "-" if value is None else format(value * factor, spec)

    times = show(row.time, ".2f", 1e3), show(row.first_time, ".1f", 1e3)
    scores = (show(score, ".6g") for score in row.scores or (None,) * 4)
    label = row.solver + (f" ({row.status.replace('_', ' ')})" if row.note else "")
    return label, row.backend, *times, show(row.n_iter, "d"), show(row.distance, ".1e"), *scores


def compare(
    X: Any,
    y: Any,
    *,
    solvers: Iterable[SolverChoice] | Mapping[str, SolverChoice] | None = None,
    backends: Iterable[str] | None = None,
    **options: Unpack[FitOptions],
) -> Comparison:
    """Time each solver on each backend, and measure its fit.

    Args:
        X: (n, p) or a table. Or a formula, as for `fit_formula`.
        y: (n,) or (n, k), or the name of the table's column. After a formula, the table.
        solvers: a list, or a mapping from labels. By default all four.
        backends: among "numpy", "jax", "torch" and "cupy". By default all that are installed.
            Each gets its own copy of the data, in X's precision, before the clock starts.
        options: as for `fit`, without `solver`, `loss`, `positive` or a penalty but a ridge.

    Returns:
        A `Comparison`.

    Example:
        >>> import arrayfit as af
        >>> x, y = [0, 1, 2, 3], [1, 3, 4, 7]
        >>> comparison = af.compare(x, y, solvers=["normal", "lstsq"], backends=["numpy"])
        >>> [(row.solver, round(row.scores.r2, 3)) for row in comparison.rows]
        [('normal', 0.963), ('lstsq', 0.963)]
    """
    _require_comparable(options)
    require_in_memory("compare", X=X, y=y)
    labelled = _label(solvers)
    settings: dict[str, Any] = dict(options)
    if isinstance(X, str) and "~" in X:
        X, y, settings = read_formula(X, y, names_in(sys._getframe(1)), options)
    matrix, y, weights, (settings["clusters"],) = read_tables(
        X,
        y,
        settings.pop("weights", None),
        intercept=settings.get("intercept", True),
        clusters=settings.get("clusters"),
    )
    named = {"X": matrix.X, "y": y} | ({} if weights is None else {"weights": weights})
    given = {name: numeric_array(array, name) for name, array in named.items()}
    host = {name: backend_of(array).to_host(without_graph(array)) for name, array in given.items()}
    if host["X"].ndim > 2:
        raise ValueError("compare takes one problem, but X has batch axes. Pass one member.")
    judge = _Judge(host, matrix, settings)

    own = backend_of(given["X"])
    own.handover.before_starting_jax()
    names = [backends] if isinstance(backends, str) else backends or installed_libraries()
    is_float = NUMPY.kind(host["X"].dtype) == "float"
    needs_64_bits = not is_float or any(array.itemsize > 4 for array in host.values())
    rows = []
    for backend in [own if name == own.name else default_backend(name) for name in names]:
        with backend.keeping_float64(needs_64_bits):
            arrays = {name: backend.from_host(array) for name, array in host.items()}
            placed = matrix._replace(X=arrays.pop("X"))
            for label, solver in labelled.items():
                run = partial(fit, placed, **arrays, solver=solver, **settings)
                rows.append(_row(label, backend, run, placed, judge))
    return Comparison(tuple(rows), judge.reference, judge.lowest_loss, "weights" in host)


def _require_comparable(options: FitOptions) -> None:
    if "solver" in options:
        raise TypeError("compare takes solvers=[...], not solver=.")
    is_smooth = isinstance(options.get("penalty"), Ridge | None) and not options.get("positive")
    if not is_smooth or options.get("loss"):
        raise ValueError(
            "compare measures least squares and af.Ridge, which every solver fits. It cannot "
            "take loss=, positive= or another penalty."
        )


def _label(solvers: Any) -> dict[str, Any]:
    if solvers is None:
        solvers = solver_names()
    if isinstance(solvers, str | Solver | GradientDescent):
        solvers = [solvers]
    if not isinstance(solvers, Mapping):
        listed, solvers = solvers, {}
        for position, solver in enumerate(listed, 1):
            label = "gradient" if isinstance(solver, GradientDescent) else str(solver)
            solvers[f"{label} #{position}" if label in solvers else label] = solver
    return {str(label): check_solver(solver) for label, solver in solvers.items()}


class _Judge:
    """Measures fitted values on the host, in float64, over the rows that count."""

    def __init__(
        self, host: dict[str, np.ndarray], matrix: ModelMatrix, options: dict[str, Any]
    ) -> None:
        X, self._y = host["X"], host["y"]
        X = X.astype(np.float64, copy=False) if NUMPY.kind(X.dtype) == "float" else X
        # Bad input raises here, once, and a rank deficiency warns once.
        self.reference = fit(
            matrix._replace(X=X), self._y, weights=host.get("weights"), solver="lstsq", **options
        )
        self._fitted = self.reference.predict(matrix._replace(X=X))
        complete = np.isfinite(self._fitted + self._y).reshape(len(X), -1).all(axis=1)
        self._weights = np.nan_to_num(host.get("weights", 1.0) * complete.astype(np.float64))
        self._weights /= self._weights.max()
        counted = self._y[self._weights > 0].astype(np.float64)
        mean = np.average(counted, axis=0, weights=self._weights[self._weights > 0])
        spread = self._rmse(self._y, np.broadcast_to(mean, self._y.shape))
        self._spread = np.where(spread > 0, spread, 1)
        losses = self._rmse(self._y, self._fitted) ** 2
        if (penalty := options.get("penalty")) is not None:
            alpha = numeric_array(penalty.alpha, "alpha")
            total = np.nansum(host.get("weights", 1.0) * complete)
            squares = np.sum(self.reference.coef**2, axis=0)
            losses = losses + backend_of(alpha).to_host(alpha) * squares / total
        self.lowest_loss = float(np.mean(losses) / 2)

    def _rmse(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return metrics.rmse(first, second, weights=self._weights, axis=0)

    def measure(self, fitted: np.ndarray) -> tuple[float | None, metrics.Scores | None]:
        if not np.isfinite(fitted[self._weights > 0]).all():
            return None, None
        distance = np.max(self._rmse(self._fitted, fitted) / self._spread)
        scores = metrics.evaluate(self._y, fitted, weights=self._weights)
        return float(distance), metrics.Scores(*map(float, scores))


def _row(
    label: str, backend: Backend, run: partial[Fit], matrix: ModelMatrix, judge: _Judge
) -> Row:
    def timed() -> tuple[Fit, float]:
        began = time.perf_counter()
        result = run()
        backend.to_host(result.coef)  # waits for an asynchronous device
        return result, time.perf_counter() - began

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore", RankWarning)
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            result, first_time = timed()
        except ValueError as refusal:
            return Row(label, backend.name, "refused", str(refusal))
        note = " ".join(str(w.message) for w in caught if w.category is ConvergenceWarning)
        times = [timed()[1]]
        while sum(times) < _WARM_SECONDS and len(times) < _MOST_WARM_RUNS:
            times.append(timed()[1])

    distance, scores = judge.measure(backend.to_host(result.predict(matrix)))
    outcome = result, statistics.median(times), first_time, int(result.n_iter), distance, scores
    return Row(label, backend.name, str(result.status), note, *outcome)
