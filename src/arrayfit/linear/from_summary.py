"""The numbers of a fit, from a summary in place of the rows."""

from arrayfit.backends import Array, Backend
from arrayfit.core.frames import frame_scales
from arrayfit.core.precision import Precision
from arrayfit.core.refinement import Line
from arrayfit.core.rows import Frame
from arrayfit.core.summary import Summary, as_rows
from arrayfit.linear.estimation import Estimates, in_users_units
from arrayfit.linear.problem import Options
from arrayfit.solvers import closed_form


def estimate_from_summary(
    backend: Backend, arrays: tuple[Summary, Array | None], static: tuple[Options, Precision]
) -> Estimates:
    xp, (summary, alpha), (options, stored) = backend.xp, arrays, static
    assert isinstance(options.solver, str)
    rows = as_rows(backend, summary, stored, options.intercept, alpha)
    rows, moments, solution = closed_form.solve(rows, options.solver)

    # Put the slopes through the means, in the frame that the rows themselves would have had.
    p, (_, shift, remainder) = rows.p, summary.centre
    rows = rows._replace(precision=options.precision, intercept=options.intercept)
    if options.intercept:
        x_shift = rows.narrow(shift[..., :p] + remainder[..., :p])
        x_mean = (shift[..., :p] - backend.cast(x_shift, backend.wide)) + remainder[..., :p]
        x_scale, y_scale = frame_scales(rows)
        coef = solution.line.coef
        line = Line(remainder[..., p:] * y_scale - (x_mean * x_scale) @ coef, coef)
        frame, solution = Frame(x_shift, shift[..., p:]), solution._replace(line=line)
    else:
        frame = Frame(rows.narrow(rows.frame.x_shift), xp.zeros_like(shift[..., p:]))
    rows = rows._replace(frame=frame._replace(scale=rows.frame.scale))
    return in_users_units(rows, moments, solution, options)
