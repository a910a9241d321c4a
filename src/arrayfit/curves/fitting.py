"""`fit_curve`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from arrayfit.backends import Array, backend_of, graph_break
from arrayfit.curves.arguments import CurveArguments, read_arguments
from arrayfit.curves.differentiation import attach, with_captured
from arrayfit.curves.estimation import CurveArrays, estimate
from arrayfit.curves.functions import NamedCurve
from arrayfit.curves.probing import confirmed
from arrayfit.curves.result import CurveFit
from arrayfit.curves.statistics import lost_meaning
from arrayfit.inputs.arrays import place
from arrayfit.inputs.bad_values import require_finite, require_usable_weights
from arrayfit.inputs.values import on_host
from arrayfit.linalg.solution import Status
from arrayfit.linear.reporting import announce
from arrayfit.results.estimates import Estimates


@graph_break
def fit_curve(
    model: str | Callable[..., Any],
    x: Any,
    y: Any,
    *,
    start: Any = None,
    bounds: Any = None,
    weights: Any = None,
    terms: int | tuple[int, int] | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> CurveFit:
    """Fit `y ≈ model(x, *params)` by least squares, in the data's own library and on its device.

    Args:
        model: a function, as for SciPy's `curve_fit`, or a name such as "exponential".
        x: (n,), or (..., n) for each member. A function may take more axes, as they are.
        y: (..., n). Leading axes are independent fits.
        start: (P,), (..., P) or `{name: value}`. A named curve finds its own; a function's is ones.
        bounds: `(lower, upper)`, each a number or like `start`; or `{name: (lower, upper)}`.
        weights: (n,) or like y, multiplying the squared residuals. Zero removes a point.
        terms: for "gaussian", "sine" and "fourier"; for "rational", the two degrees.
        missing: "raise" on a NaN, or "drop" each point that holds one.

    Returns:
        A `CurveFit`, with `params` and `stderr` in the order of its `names`.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> x = np.arange(6.0)
        >>> y = 8 * 0.5**x + 1
        >>> fit = af.fit_curve(lambda x, a, r, c: a * r**x + c, x, y, start=[5, 0.8, 0])
        >>> fit.names, fit.params.round(6).tolist()
        (('a', 'r', 'c'), [8.0, 0.5, 1.0])

        A named curve, here `a*exp(b*x) + c`, needs no start:

        >>> af.fit_curve("exponential", x, y).params.round(3).tolist()
        [8.0, -0.693, 1.0]

    Returns:
        A `CurveFit`, with the `params` and their `names`.

    Example:
        >>> import arrayfit as af
        >>> def saturation(x, top, half):
        ...     return top * x / (half + x)
        >>> af.fit_curve(saturation, [1, 2, 4, 6], [4, 6, 8, 9]).params.round(3)
        array([12.,  2.])
    """
    arguments = read_arguments(model, x, y, start, bounds, weights, terms, missing)
    backend, options = arguments.backend, arguments.options
    _require_domain(arguments)

    def plain(arrays: CurveArrays) -> Estimates:
        nonlocal options
        found = backend.call_detached(estimate, arrays, options)
        if (function := confirmed(backend, options, arrays, found)) is not options.function:
            options = options._replace(function=function)
            found = backend.call_detached(estimate, arrays, options)
        announce(found.status, partial(_explain, arguments._replace(arrays=arrays), found))
        return found

    found = backend.autodiff.call_with_rule(
        plain, plain, partial(attach, backend, options), arguments.arrays
    )
    found = with_captured(backend, options.function, arguments.arrays.x, found, found)
    return CurveFit(found, arguments.model, options.function, arguments.names, arguments.title)


def _require_domain(arguments: CurveArguments) -> None:
    model, (x, _, weights, *_) = arguments.options.function, arguments.arrays
    domain = model.curve.domain if isinstance(model, NamedCurve) else "any"
    if domain == "any" or not all(
        backend_of(a).is_concrete(a) for a in (x, weights) if a is not None
    ):
        return
    outside = x <= 0 if domain == "positive" else x < 0
    if backend_of(x).flow.possibly(outside):
        counted = True if weights is None else on_host(weights) != 0
        for index in np.argwhere(on_host(outside) & counted)[:1]:
            raise ValueError(
                f"model={arguments.title!r} needs x to be {domain}, but it is not at "
                f"{place(tuple(index), has_columns=False)}. Leave those points out, or shift x."
            )


def _require_finite_data(arguments: CurveArguments) -> None:
    x, y, weights, start, _ = arguments.arrays
    cure = None if arguments.options.drop_missing else "Remove it, or pass missing='drop'."
    if weights is not None:
        require_usable_weights(weights, cure)
    for name, array in {"x": x, "y": y}.items():
        counted = weights if weights is not None and weights.shape == array.shape else None
        require_finite(array, name, False, counted, cure)
    if start is not None:
        require_finite(start, "start", False)


def _explain(
    arguments: CurveArguments, found: Estimates, status: Status, index: tuple[int, ...]
) -> str:
    def read(array: Array) -> np.ndarray:
        return on_host(array)[index]

    def named(flags: Array) -> str:
        return ", ".join(
            repr(name) for name, flag in zip(arguments.names, read(flags), strict=True) if flag
        )

    if status == Status.INVALID_INPUT:
        _require_finite_data(arguments)
    if status == Status.INVALID_INPUT and (count := read(found.n_obs)) < len(arguments.names):
        return f"{count} points count, for {len(arguments.names)} parameters. Add points."
    model = arguments.options.function
    curve = model.curve if isinstance(model, NamedCurve) else None
    if (
        status == Status.INVALID_INPUT
        and curve
        and curve.periodic
        and arguments.arrays.start is None
    ):
        return (
            "x could show more cycles than are searched, and no wave stands out among the slower "
            "ones. Confine the period or the rate with bounds=, or pass start=."
        )
    if status == Status.INVALID_INPUT:
        return (
            "the model, or its slope in a parameter, is NaN or infinite at the start. Pass a "
            "start= at which it is finite for every x."
        )
    if status == Status.RANK_DEFICIENT:
        return (
            f"the data cannot identify {named(found.aliased)}. The fitted values are right, but "
            "other parameters would give them too. Fix one with bounds=, or use a simpler model."
        )
    if reason := lost_meaning(curve, read(found.design_coef)):
        return reason
    if idle := named(found.idle):
        return (
            f"the data cannot identify {idle}: changing it does not move the curve here. Either "
            "the model does not need it, or the start is too far from the data."
        )
    return (
        f"the fit stopped after {read(found.n_iter)} steps, short of a minimum. Its parameters "
        "may be running off to infinity: try another start=, bounds= or a simpler model."
    )
