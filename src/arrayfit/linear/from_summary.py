"""The numbers of a fit, from a summary in place of the rows."""

from collections.abc import Callable
from dataclasses import replace

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision
from arrayfit.design.expansion import FittedBasis
from arrayfit.estimators.base import Setup, SummaryEstimator
from arrayfit.estimators.linearisation import Linearisation, State, narrowed
from arrayfit.linalg.arithmetic import safe_column_norms
from arrayfit.linalg.problem import Arrays, Frame
from arrayfit.linalg.ridge import RidgePenalty
from arrayfit.linalg.solution import Line
from arrayfit.linalg.summary import Summary, as_problem, target_slices
from arrayfit.linalg.weights import read_weights
from arrayfit.linear.estimation import in_users_units
from arrayfit.linear.options import Options
from arrayfit.linear.parts import Part, summarise_part
from arrayfit.results.estimates import Estimates, Evidence, join_targets


def estimate_by_summarising(
    backend: Backend, options: Options, matrices: Arrays
) -> tuple[Estimates, Callable[[], tuple[Linearisation, State]]]:
    """As `estimate_from_rows`, for an estimator that takes only a summary."""
    estimator, stored = options.estimator, options.precision
    assert isinstance(estimator, SummaryEstimator)
    static = estimator.summary_precision(stored), options.plan
    part, count, _ = summarise_part(backend, (matrices,), static)
    estimates = estimate_from_summary(backend, (part, matrices.alpha), (options, stored))

    def linearise() -> tuple[Linearisation, State]:
        (shift, value, coef), summary = estimates.line(), part.summaries[0]
        assert estimates.evidence is not None
        setup = Setup(stored, options.intercept, options.demand)
        jacobian = estimator.linearise_summary(backend, summary, matrices, setup, coef)
        weight = summary.centre.root_weight**2
        if (weights := read_weights(backend, matrices.weights)) is not None:
            weight = weight / backend.cast(weights.largest, backend.highest)
        frozen = narrowed(backend, coef.dtype, (weight, estimates.evidence.remainder, jacobian))
        line = Line(backend.xp.zeros_like(value), coef)
        return Linearisation(Frame(shift, value), *frozen), State(line)

    return estimates._replace(n_obs=count), linearise


def estimate_from_summary(
    backend: Backend, arrays: tuple[Part, Array | None], static: tuple[Options, Precision]
) -> Estimates:
    (part, alpha), (options, stored), expansion = arrays, static, None
    dtype = options.precision.dtype(backend)
    if (plan := options.plan) is not None:
        state = part.basis_state
        expansion = FittedBasis(
            backend, plan, None if state is None else backend.cast(state, dtype), dtype
        )
    summaries = part.summaries
    p, (_, shift, remainder) = summaries[0].offset.shape[-1], summaries[0].centre
    x_shift = backend.rounded(backend.cast(shift[..., :p] + remainder[..., :p], dtype))
    k = sum(summary.factor.projected.shape[-1] for summary in summaries)
    parts = []
    for summary, targets in zip(summaries, target_slices(p, k), strict=True):
        own_alpha = alpha if alpha is None or alpha.shape[-1] == 1 else alpha[..., targets]
        parts.append(_of_targets(backend, summary, own_alpha, x_shift, expansion, options, stored))
    return parts[0] if len(parts) == 1 else join_targets(backend, parts)


def _of_targets(
    backend: Backend,
    summary: Summary,
    alpha: Array | None,
    x_shift: Array,
    expansion: FittedBasis | None,
    options: Options,
    stored: Precision,
) -> Estimates:
    xp, (root_weight, shift, remainder) = backend.xp, summary.centre
    problem = as_problem(backend, summary, stored, options.intercept, None)
    assert isinstance(options.estimator, SummaryEstimator)
    setup = Setup(stored, options.intercept, options.demand)
    solution, valid, x_spread = options.estimator.solve_summary(backend, summary, alpha, setup)

    # Put the slopes through the means, in the frame that the rows themselves would have had.
    p, coef = problem.p, solution.line.coef
    x_mean = xp.zeros_like(x_spread)
    frame = Frame(xp.zeros_like(x_shift), xp.zeros_like(shift[..., p:]))
    if options.intercept:
        x_mean = (shift[..., :p] - backend.cast(x_shift, backend.highest)) + remainder[..., :p]
        frame = Frame(x_shift, shift[..., p:])
        solution = solution._replace(line=Line(remainder[..., p:] - x_mean @ coef, coef))
    y_spread, residual = (
        xp.hypot(explained, summary.factor.residual)
        for explained in (safe_column_norms(xp, problem.Y), solution.residual)
    )
    evidence = Evidence(x_mean, x_spread, y_spread, residual, root_weight, summary.log_weights)
    problem = replace(
        problem,
        precision=options.precision,
        intercept=options.intercept,
        frame=frame,
        penalty=None if alpha is None else RidgePenalty(alpha),
    )
    return in_users_units(problem, valid, solution, expansion, evidence, options)
