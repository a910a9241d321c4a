"""The derivative of a streamed fit in alpha, from a few rows that have the stream's sums."""

from arrayfit.backends import Array, Backend
from arrayfit.inputs.destination import Destination
from arrayfit.linalg.ladder import Demand
from arrayfit.linalg.problem import Arrays
from arrayfit.linalg.summary import Summary, target_slices
from arrayfit.linear.differentiation import attach, estimate_and_anchor, with_nan_statistics
from arrayfit.linear.options import Options
from arrayfit.linear.parts import Part
from arrayfit.results.estimates import Estimates


def attach_alpha(
    destination: Destination, part: Part, options: Options, alpha: Array, estimates: Estimates
) -> Estimates:
    """The same estimates, now with derivatives in alpha."""
    backend, (shift, _, coef) = destination.backend, estimates.line()
    options = options._replace(demand=Demand(), plan=None, one_target=False)
    changes = []
    for summary, own in zip(part.summaries, target_slices(*coef.shape), strict=True):
        X, Y, weights = destination.answer(destination.call(_equivalent_rows, summary, options))
        arrays = Arrays(X, Y, weights, alpha if alpha.shape[-1] == 1 else alpha[..., own])
        anchored = backend.call_detached(estimate_and_anchor, arrays, options)
        changes.append(
            backend.autodiff.derivative_only(attach(backend, options, arrays, anchored).coef)
        )

    # The line turns about the means, which alpha does not move.
    assert estimates.evidence is not None
    slopes = backend.xp.concat(changes, axis=-1)
    targets = 0 if estimates.one_target else slice(None)
    with backend.full_precision():
        value = -backend.linalg.matmul(estimates.evidence.remainder, slopes)
        intercept = value - backend.linalg.matmul(shift, slopes)
    return with_nan_statistics(backend, estimates, alpha)._replace(
        coef=estimates.coef + slopes[:, targets],
        value_at_shift=estimates.value_at_shift + value[0, targets],
        intercept=estimates.intercept + intercept[0, targets],
    )


def _equivalent_rows(backend: Backend, summary: Summary, options: Options) -> tuple[Array, ...]:
    """X, Y and weights with the summary's total weight and covariances, and so with its slopes.

    For a factor F of m rows they are `mean ± √m F`. An intercept absorbs the mean.
    """
    xp, (root_weight, shift, remainder), (R, projected, _) = backend.xp, *summary[:2]
    m, p = R.shape
    half = m**0.5 * xp.concat([R, projected], axis=-1)
    rows = xp.concat([half, -half]) + (0.0 if options.intercept else shift + remainder)
    weights = root_weight[0, 0] ** 2 * backend.full((2 * m,), 0.5 / m, rows.dtype)
    rows = backend.cast(rows, options.precision.dtype(backend))
    return rows[:, :p], rows[:, p:], weights
