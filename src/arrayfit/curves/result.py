"""The result of a curve's fit."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, backend_of, graph_break, pytree
from arrayfit.backends.precision import Precision
from arrayfit.curves.differentiation import with_captured
from arrayfit.curves.functions import AutodiffFunction, MeanFunction, NamedCurve, PlainFunction
from arrayfit.curves.scaling import to_u
from arrayfit.curves.statistics import CurveStatistics, covariance_root
from arrayfit.inference.sandwich import kept_directions
from arrayfit.inputs.arrays import shared_backend
from arrayfit.linalg.arithmetic import row_norms
from arrayfit.results.estimates import Estimates
from arrayfit.results.evaluator import Evaluator, whiten
from arrayfit.results.result import Result
from arrayfit.results.statistics import Statistics


@pytree
@dataclass(frozen=True, eq=False)
class CurveFit(Result):
    """A fitted curve, in the data's library, device and floating dtype, with y's batch axes.

    It predicts, scores and summarises as a linear `Fit` does, and is a pytree too.

    Attributes:
        params, stderr, names: the parameters, their standard errors and their names.
        model: the curve's name, or the function's.
        status, converged, n_iter: how the search for the minimum ended.
        n_obs, n_dropped, rank: of the points, and of the Jacobian at the minimum.

    Example:
        >>> import arrayfit as af
        >>> fit = af.fit_curve("michaelis_menten", [1, 2, 4, 8, 16], [3.4, 4.9, 6.7, 8.1, 8.8])
        >>> fit.names
        ('vmax', 'km')
        >>> print(fit.params.round(2), fit.stderr.round(2))
        [9.97 1.98] [0.13 0.09]
        >>> fit.predict([32]).round(2)
        array([9.39])
    """

    _function: MeanFunction
    names: tuple[str, ...]
    model: str

    has_intercept = False  # a constant is one of the parameters

    @property
    def params(self) -> Array:
        """The parameters, (..., P), in the order of `names`.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit_curve("michaelis_menten", [1, 2, 4, 8], [3.4, 4.9, 6.7, 8.1])
            >>> fit.params.round(1)
            array([10.2,  2.1])
        """
        return self._estimates.coef

    @property
    @graph_break
    def stderr(self) -> Array:
        """Their standard errors, or NaN where the data cannot tell. The derivatives are NaN.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit_curve("michaelis_menten", [1, 2, 4, 8], [3.4, 4.9, 6.7, 8.1])
            >>> fit.stderr.round(2)
            array([0.2 , 0.11])
        """
        backend = backend_of(self.params)
        if (stderr := vars(self).get("_stderr")) is None:
            stderr = backend.call_detached(_stderr, self._estimates, self._named)
            if not backend.autodiff.is_transformed(stderr):  # a tracer must not outlive its trace
                vars(self)["_stderr"] = stderr
        return backend.autodiff.nan_derivative(stderr, self._estimates.whitener)

    @property
    def _named(self) -> NamedCurve | None:
        return self._function if isinstance(self._function, NamedCurve) else None

    def _prepare(self, X: Array) -> tuple[Backend, Array, Evaluator]:
        x, function, batch = X, self._function, tuple(self.params.shape[:-1])
        axes = function.x_axes
        is_column = x.ndim == 2 and x.shape[1] == 1 and x.shape[:1] != batch
        if axes == 1 and (x.ndim == 0 or is_column):
            x = backend_of(x).xp.reshape(x, (-1,))
        if x.ndim < axes or tuple(x.shape[: x.ndim - axes]) not in ((), batch):
            raise ValueError(
                f"x has shape {tuple(x.shape)}. It needs {axes} axes of its own, as in the fit"
                + f", after the batch axes {batch} or alone." * bool(batch)
            )
        backend = shared_backend({"x": x, "the fit": self.params}, numpy_may_lead=True)

        # What the fit found out about a function on its own x need not hold on this one.
        if isinstance(function, AutodiffFunction):
            autodiff = function.autodiff.renewed(x, self._estimates.design_coef)
            function = replace(function, autodiff=autodiff)
        elif isinstance(function, PlainFunction) and x.ndim > axes:
            function = replace(function, broadcasts=False)
        return backend, x, CurveEvaluator(function, backend.precision_of(x))

    def _statistics(self, estimates: Estimates, eps: float) -> Statistics:
        return CurveStatistics(estimates, self._model, eps, self.names, self.model, self._named)

    def _as_rows(self, X: Array, fitted: Array = None) -> Array:
        """Only the function knows which of x's axes holds the points."""
        return (self._predict(X) if fitted is None else fitted)[..., None]

    def __repr__(self) -> str:
        if not hasattr(self._estimates.coef, "__getitem__"):  # as for `Fit`
            return f"CurveFit({self.model}, {self.names}={self._estimates.coef})"
        return f"CurveFit({self.model}, {self.names}={self.params}, status={self.status})"


class CurveEvaluator(NamedTuple):
    """The `Evaluator` of a curve. Errors come from its Jacobian, and have NaN derivatives."""

    function: MeanFunction
    precision: Precision

    def predict(self, backend: Backend, X: Array, members: Array, estimates: Estimates) -> Array:
        values = backend.call(_predict, (X, estimates), self)
        return with_captured(backend, self.function, X, estimates, values)

    def with_errors(
        self, backend: Backend, X: Array, members: Array, estimates: Estimates
    ) -> tuple[Array, Array]:
        xp, whitener, evidence = backend.xp, estimates.whitener, estimates.evidence
        assert whitener is not None
        assert evidence is not None
        x, params = _arguments(backend, X, estimates)
        values, columns, _ = self.function.linearised(
            backend, x, params, estimates.differences, None
        )
        jacobian = xp.stack([column + xp.zeros_like(values) for column in columns], axis=-1)
        jacobian = backend.cast(jacobian, whitener.dtype)
        kept = kept_directions(backend, whitener, estimates.rank[..., None, None])
        z, estimable = whiten(backend, jacobian, evidence.x_spread, whitener, kept)
        error = row_norms(xp, z) / xp.sqrt(estimates.df(backend))
        return values[..., None], error if estimable is True else xp.where(estimable, error, xp.nan)

    def call(self, backend: Backend, function: Any, arrays: tuple[Any, ...], options: Any) -> Any:
        x, _, estimates, *_ = arrays
        results = backend.call_detached(function, arrays, options)
        results = backend.autodiff.nan_derivative(results, arrays)
        return with_captured(backend, self.function, x, estimates, results)


def _arguments(backend: Backend, x: Array, estimates: Estimates) -> tuple[Array, Array]:
    """x and the parameters as the function takes them: a named curve may be fitted in u."""
    params, scaling = estimates.line()[2][..., 0], estimates.basis_state
    dtype = backend.xp.result_type(params.dtype, backend.float_for(x.dtype))
    x = (
        backend.cast(x, dtype)
        if scaling is None
        else to_u(backend, x, backend.cast(scaling, dtype))
    )
    return x, backend.cast(params, dtype)


def _predict(backend: Backend, arrays: tuple[Array, Estimates], evaluator: CurveEvaluator) -> Array:
    values = evaluator.function.values(backend, *_arguments(backend, *arrays))
    return backend.cast(values, evaluator.precision.dtype(backend))


def _stderr(backend: Backend, estimates: Estimates, named: NamedCurve | None) -> Array:
    scale = backend.cast(estimates.noise(backend, estimates.eps), backend.highest)
    scale = scale / backend.xp.sqrt(estimates.df(backend))
    stderr = row_norms(backend.xp, covariance_root(backend, estimates, named)) * scale
    return backend.cast(stderr[..., 0], estimates.coef.dtype)
