"""The numbers of a fit, from a summary in place of the rows."""

from arrayfit.backends import Array, Backend
from arrayfit.core.frames import frame_scales
from arrayfit.core.precision import Precision
from arrayfit.core.refinement import Line
from arrayfit.core.rows import Frame
from arrayfit.core.summary import Summary, as_rows, target_slabs
from arrayfit.linear.estimation import Estimates, in_users_units, join_targets
from arrayfit.linear.problem import Options
from arrayfit.solvers import closed_form


def estimate_from_summary(
    backend: Backend,
    arrays: tuple[tuple[Summary, ...], Array | None],
    static: tuple[Options, Precision],
) -> Estimates:
    """From the summaries of all slabs of targets."""
    (summaries, alpha), (options, stored) = arrays, static
    p, (_, shift, remainder) = summaries[0].offset.shape[-1], summaries[0].centre
    x_shift = backend.cast(shift[..., :p] + remainder[..., :p], options.precision.dtype(backend))
    k = sum(summary.factor.projected.shape[-1] for summary in summaries)
    parts = []
    for summary, slab in zip(summaries, target_slabs(p, k), strict=True):
        own_alpha = alpha if alpha is None or alpha.shape[-1] == 1 else alpha[..., slab]
        parts.append(_of_slab(backend, summary, own_alpha, x_shift, options, stored))
    return parts[0] if len(parts) == 1 else join_targets(backend, parts)


def _of_slab(
    backend: Backend,
    summary: Summary,
    alpha: Array | None,
    x_shift: Array,
    options: Options,
    stored: Precision,
) -> Estimates:
    xp = backend.xp
    assert isinstance(options.solver, str)
    rows = as_rows(backend, summary, stored, options.intercept, alpha)
    rows, moments, solution = closed_form.solve(rows, options.solver)

    # Put the slopes through the means, in the frame that the rows themselves would have had.
    p, (_, shift, remainder) = rows.p, summary.centre
    rows = rows._replace(precision=options.precision, intercept=options.intercept)
    if options.intercept:
        x_mean = (shift[..., :p] - backend.cast(x_shift, backend.wide)) + remainder[..., :p]
        x_scale, y_scale = frame_scales(rows)
        coef = solution.line.coef
        line = Line(remainder[..., p:] * y_scale - (x_mean * x_scale) @ coef, coef)
        frame, solution = Frame(x_shift, shift[..., p:]), solution._replace(line=line)
    else:
        frame = Frame(rows.narrow(rows.frame.x_shift), xp.zeros_like(shift[..., p:]))
    rows = rows._replace(frame=frame._replace(scale=rows.frame.scale))
    return in_users_units(rows, moments, solution, options)
