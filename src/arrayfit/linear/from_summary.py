"""The numbers of a fit, from a summary in place of the rows."""

from arrayfit.backends import Array, Backend
from arrayfit.core.arithmetic import nonzero, safe_column_norms
from arrayfit.core.frames import frame_scales
from arrayfit.core.precision import Precision
from arrayfit.core.refinement import Line
from arrayfit.core.rows import Frame
from arrayfit.core.summary import Summary, as_rows, target_slabs
from arrayfit.design.expansion import Expansion
from arrayfit.design.polynomial import Polynomial
from arrayfit.linear.estimates import Estimates, Evidence, join_targets
from arrayfit.linear.estimation import Solved, in_users_units
from arrayfit.linear.options import Options
from arrayfit.linear.parts import Part, in_basis
from arrayfit.solvers import closed_form


def estimate_from_summary(
    backend: Backend, arrays: tuple[Part, Array | None], static: tuple[Options, Precision]
) -> Estimates:
    (part, alpha), (options, stored), expansion = arrays, static, None
    dtype = options.precision.dtype(backend)
    if (plan := options.plan) is not None:
        state = part.basis_state
        if isinstance(plan.basis, Polynomial) and plan.basis.form != "chebyshev":
            part = in_basis(backend, part, plan, state)
        expansion = Expansion(
            backend, plan, None if state is None else backend.cast(state, dtype), dtype
        )
    summaries = part.summaries
    p, (_, shift, remainder) = summaries[0].offset.shape[-1], summaries[0].centre
    x_shift = backend.rounded(backend.cast(shift[..., :p] + remainder[..., :p], dtype))
    k = sum(summary.factor.projected.shape[-1] for summary in summaries)
    parts = []
    for summary, slab in zip(summaries, target_slabs(p, k), strict=True):
        own_alpha = alpha if alpha is None or alpha.shape[-1] == 1 else alpha[..., slab]
        parts.append(_of_slab(backend, summary, own_alpha, x_shift, expansion, options, stored))
    return parts[0] if len(parts) == 1 else join_targets(backend, parts)


def _of_slab(
    backend: Backend,
    summary: Summary,
    alpha: Array | None,
    x_shift: Array,
    expansion: Expansion | None,
    options: Options,
    stored: Precision,
) -> Estimates:
    xp = backend.xp
    assert isinstance(options.solver, str)
    rows = as_rows(backend, summary, stored, options.intercept, alpha)
    rows, moments, solution = closed_form.solve(rows, options.solver, for_inference=alpha is None)

    # Put the slopes through the means, in the frame that the rows themselves would have had.
    p, (root_weight, shift, remainder) = rows.p, summary.centre
    rows = rows._replace(precision=options.precision, intercept=options.intercept)
    x_scale, y_scale = frame_scales(rows)
    x_mean = xp.zeros_like(x_scale)
    if options.intercept:
        x_mean = (shift[..., :p] - backend.cast(x_shift, backend.wide)) + remainder[..., :p]
        coef = solution.line.coef
        line = Line(remainder[..., p:] * y_scale - (x_mean * x_scale) @ coef, coef)
        frame, solution = Frame(x_shift, shift[..., p:]), solution._replace(line=line)
    else:
        frame = Frame(rows.narrow(rows.frame.x_shift), xp.zeros_like(shift[..., p:]))
    rows = rows._replace(frame=frame._replace(scale=rows.frame.scale))

    left = summary.factor.residual
    evidence = Evidence(
        x_mean,
        x_spread=nonzero(xp, moments.norm[..., :p]) / x_scale,
        y_spread=xp.hypot(safe_column_norms(xp, rows.Y), left),
        residual=xp.hypot(solution.residual / y_scale, left),
        root_weight=root_weight,
        log_weights=summary.log_weights,
    )
    return in_users_units(Solved(rows, moments, solution, expansion), evidence, options)
