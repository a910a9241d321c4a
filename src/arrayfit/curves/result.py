"""The result of a curve's fit."""

from dataclasses import dataclass, replace
from typing import Any

from arrayfit import metrics
from arrayfit.backends import (
    Array,
    Backend,
    as_scalar,
    backend_of,
    graph_break,
    pytree,
    share_pytrees,
    tree_map,
)
from arrayfit.curves.conclusion import CurveEstimates, CurveOptions, had_weights
from arrayfit.curves.curve import Curve
from arrayfit.curves.differentiation import with_captured
from arrayfit.curves.functions import AutodiffFunction, NamedCurve, PlainFunction
from arrayfit.curves.scaling import to_u
from arrayfit.curves.text import equation_of, summary_of
from arrayfit.design.model import Model
from arrayfit.design.reading import read_inputs, read_numbers, read_row_weights, read_scored
from arrayfit.design.tables import Table, is_table, require_same_order
from arrayfit.inference.distributions import check_interval, t_quantile_on_device
from arrayfit.inference.limits import NEEDS_WEIGHTS, limits
from arrayfit.inference.sandwich import kept_directions
from arrayfit.inference.summary import FitSummary
from arrayfit.inputs.arrays import numeric_array, shared_backend
from arrayfit.linalg.arithmetic import row_norms
from arrayfit.linalg.rank import is_estimable
from arrayfit.linalg.solution import Status
from arrayfit.results.fit import Result, checked_scores, decode


@pytree
@dataclass(frozen=True, eq=False)
class CurveFit(Result):
    """A fitted curve, in the data's library, device and floating dtype, with y's batch axes."""

    _estimates: CurveEstimates
    _model: Model  # of x and y
    _options: CurveOptions
    names: tuple[str, ...]  # of the parameters
    model: str  # the curve's name, or the function's

    has_intervals = True
    has_intercept = False  # a constant is one of the parameters

    @property
    def params(self) -> Array:
        """(..., P), in the order of `names`."""
        return self._estimates.params[..., 0]

    @property
    def stderr(self) -> Array:
        """(..., P), and NaN where the data cannot tell."""
        return self._estimates.stderr[..., 0]

    @property
    def converged(self) -> Array:
        return as_scalar((self._estimates.status <= int(Status.RANK_DEFICIENT))[..., 0, 0])

    @property
    def status(self) -> Any:
        return decode(self._estimates.status[..., 0, 0], Status)

    @property
    def n_obs(self) -> Array:
        return as_scalar(self._estimates.n_obs[..., 0, 0])

    @property
    def n_dropped(self) -> Array:
        return as_scalar(self._estimates.n_dropped[..., 0, 0])

    @property
    def n_iter(self) -> Array:
        return as_scalar(self._estimates.steps[..., 0, 0])

    @graph_break
    def predict(self, x: Any) -> Array:
        """The curve at x, which a batch shares or has for each member."""
        backend, x = self._read(x)
        options = self._options_at(x)
        values = backend.call(_predict, (x, self._estimates), options)
        return with_captured(backend, options.function, x, self._estimates, values)

    @graph_break
    def interval(
        self, x: Any, kind: str = "confidence", level: float = 0.95, weights: Any = None
    ) -> tuple[Array, Array]:
        """As a linear fit's, from the curve's slope in its parameters. Its derivatives are NaN."""
        check_interval(kind, level)
        require_same_order(x=x, weights=weights)
        if kind == "prediction" and weights is None:
            self._require_no_weights()
        weights = read_numbers(weights, "weights", Table(x) if is_table(x) else None)[0]
        if weights is not None:  # only the model knows which of x's axes holds the points
            weights = read_row_weights(weights, self.predict(x)[..., None])
        backend, x = self._read(x)
        options, arrays = self._options_at(x), (x, self._estimates, weights)
        ends = backend.call_detached(_interval, arrays, (options, kind, float(level)))
        ends = backend.autodiff.nan_derivative(ends, arrays)
        return with_captured(backend, options.function, x, self._estimates, ends)

    @graph_break
    def score(self, x: Any, y: Any = None, weights: Any = None) -> metrics.Scores:
        """MSE, RMSE, MAE and R² on these rows, one for each member."""
        require_same_order(x=x, y=y, weights=weights)
        if self._model.reader is not None:
            x, y, weights = read_scored(self._model, x, y, weights)
        fitted = self.predict(x)
        if self._options.drop_missing:
            backend = backend_of(fitted)
            complete = ~backend.xp.isnan(fitted + backend.adopt(numeric_array(y, "y")))
            given = (
                1.0
                if weights is None
                else backend.finite(backend.adopt(numeric_array(weights, "weights")))
            )
            weights = backend.cast(complete, fitted.dtype) * given
        return checked_scores(
            metrics.evaluate_quietly(y, fitted, weights, -1), fitted[..., None], y, weights
        )

    @graph_break
    def summary(self) -> FitSummary:
        """Standard errors and tests, as R's `summary.nls` gives them."""
        return summary_of(self._estimates, self._model, self.names, self.model, self._curve)

    @graph_break
    def equation(self) -> str:
        """With a line for each member."""
        return equation_of(self._estimates, self._model, self.names, self._curve or self.model)

    def detach(self) -> "CurveFit":
        """The same fit as a constant, through which no derivative flows."""
        backend = backend_of(self._estimates.params)
        return replace(self, _estimates=tree_map(backend.autodiff.detach, self._estimates))

    @property
    def _curve(self) -> Curve | None:
        model = self._options.function
        return model.curve if isinstance(model, NamedCurve) else None

    def _options_at(self, x: Array) -> CurveOptions:
        """What the fit found out about a function on its own x need not hold on this one."""
        model = self._options.function
        if isinstance(model, AutodiffFunction):
            model = replace(
                model, autodiff=model.autodiff.renewed(x, self._estimates.own_params[..., 0])
            )
        elif isinstance(model, PlainFunction) and x.ndim > model.x_axes:
            model = replace(model, broadcasts=False)
        return self._options._replace(function=model)

    def _require_no_weights(self) -> None:
        found = self.detach()._estimates
        backend = backend_of(found.params)
        weighted = had_weights(backend.xp, found)
        if backend.is_concrete(weighted) and backend.flow.possibly(weighted):
            raise ValueError(NEEDS_WEIGHTS)

    def _read(self, x: Any) -> tuple[Backend, Array]:
        x, axes = read_inputs(self._model, x), self._options.function.x_axes
        batch = tuple(self._estimates.params.shape[:-2])
        if axes == 1 and (
            x.ndim == 0 or (x.ndim == 2 and x.shape[1] == 1 and x.shape[:1] != batch)
        ):
            x = backend_of(x).xp.reshape(x, (-1,))
        if x.ndim < axes or tuple(x.shape[: x.ndim - axes]) not in ((), batch):
            raise ValueError(
                f"x has shape {tuple(x.shape)}. It needs {axes} axes of its own, as in the fit"
                + f", after the batch axes {batch} or alone." * bool(batch)
            )
        return shared_backend({"x": x, "the fit": self._estimates.params}, numpy_may_lead=True), x

    def __post_init__(self) -> None:
        share_pytrees()

    def __repr__(self) -> str:
        return f"CurveFit({self.model}, {self.names}={self.params}, status={self.status})"


def _own_form(backend: Backend, x: Array, found: CurveEstimates) -> tuple[Array, Array]:
    dtype = backend.xp.result_type(found.own_params.dtype, backend.float_for(x.dtype))
    x = (
        backend.cast(x, dtype)
        if found.placing is None
        else to_u(backend, x, backend.cast(found.placing, dtype))
    )
    return x, backend.cast(found.own_params[..., 0], dtype)


def _predict(
    backend: Backend, arrays: tuple[Array, CurveEstimates], options: CurveOptions
) -> Array:
    values = options.function.values(backend, *_own_form(backend, *arrays))
    return backend.cast(values, backend.precision_of(arrays[0]).dtype(backend))


def _interval(
    backend: Backend, arrays: tuple[Any, ...], static: tuple[CurveOptions, str, float]
) -> tuple[Array, Array]:
    xp, (x, found, weights), (options, kind, level) = backend.xp, arrays, static
    steps = tree_map(lambda steps: steps[..., 0, :], found.differences)
    values, columns, _ = options.function.linearised(
        backend, *_own_form(backend, x, found), steps, None
    )
    jacobian = xp.stack([column + xp.zeros_like(values) for column in columns], axis=-1)
    z = backend.linalg.matmul(backend.cast(jacobian, found.own_root.dtype), found.own_root)
    kept = kept_directions(backend, z, found.rank)
    spread = xp.where(
        is_estimable(xp, z, kept, 1e-3), row_norms(xp, xp.where(kept, z, 0.0)), xp.nan
    )
    df = backend.cast(found.n_obs, z.dtype) - backend.cast(found.rank, z.dtype)
    sigma = found.noise / xp.sqrt(df)
    new_row = sigma * found.root_largest if kind == "prediction" else None
    if new_row is not None and weights is None:  # under a trace, nothing could ask for them
        new_row = xp.where(had_weights(xp, found), xp.nan, new_row)
    quantile = t_quantile_on_device(backend, level, df)
    ends = limits(backend, values[..., None], sigma * spread, new_row, weights, quantile)
    return tree_map(
        lambda end: backend.cast(end[..., 0], backend.precision_of(x).dtype(backend)), ends
    )
