"""From a stream's summary to a fit, and back."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, tree_map
from arrayfit.design.expansion import BasisPlan
from arrayfit.design.functions import Functions
from arrayfit.design.model import Model
from arrayfit.design.planning import expand_whole, polynomial_for, require_finite_functions
from arrayfit.design.polynomial import Polynomial
from arrayfit.inference.sandwich import kept_directions
from arrayfit.inputs.values import detached
from arrayfit.linalg.pooling import Centre
from arrayfit.linalg.qr import Factor
from arrayfit.linalg.summary import Summary, target_slices
from arrayfit.linear.arguments import Arguments, read_arguments
from arrayfit.linear.from_summary import estimate_from_summary
from arrayfit.linear.options import STREAMED, Options
from arrayfit.linear.parts import Part, in_basis
from arrayfit.linear.reporting import explain_overflow, raise_for_bad_values, report
from arrayfit.linear.streams.derivative import attach_alpha
from arrayfit.linear.streams.stream import Stream
from arrayfit.results.estimates import Estimates
from arrayfit.results.fit import Fit

_OWNER = "an Accumulator, like fit_cv and stepwise,"
NO_ROWS = "there are no rows to fit: none with a weight and no missing value."


class Gathered(NamedTuple):
    """Summarised rows, and what is known of their columns."""

    stream: Stream
    model: Model
    drops: bool  # whether incomplete rows are left out


def with_rows(stream: Stream, arguments: Arguments, first_row: int = 0) -> Stream:
    """The stream with the arguments' rows too. Bad values raise."""
    longer, valid = stream.with_batch(detached(arguments.arrays, _OWNER), arguments.options)
    if not valid:
        raise_for_bad_values(arguments, first_row)
        if longer.n_obs > stream.n_obs:
            raise ValueError(explain_overflow(arguments))
    return longer._replace(origins=stream.origins.joined(arguments.arrays))


def fit_gathered(gathered: Gathered, *, warn_of_rank: bool = True, **options: Any) -> Fit:
    stream, destination = gathered.stream, gathered.stream.destination
    part, count = stream.total()
    if part is None:
        raise ValueError(NO_ROWS)
    arguments = read_streamed_arguments(
        gathered.model.n_inputs, stream.targets, destination.backend, **options
    )
    model = _with_options(gathered.model, arguments.model)
    plan = stream.plan and model.plan
    settings = arguments.options._replace(precision=destination.precision, plan=plan)
    arguments, part = arguments._replace(options=settings, model=model), in_form(stream, part, plan)
    countable = count + stream.n_dropped < 2 ** (
        destination.backend.bits(destination.backend.integer) - 1
    )
    n_obs, dropped = (np.array(n, int if countable else float) for n in (count, stream.n_dropped))
    drops = gathered.drops or stream.n_dropped
    n_obs, n_dropped = destination.answer((n_obs, dropped if drops else None))

    def plain(alpha: Array | None) -> Estimates:
        estimates = _estimate(stream, part, alpha, settings)
        estimates = estimates._replace(n_obs=n_obs, n_dropped=n_dropped)
        report(arguments, estimates, warn_of_rank=warn_of_rank)
        return estimates

    attach = partial(attach_alpha, destination, part, settings)
    estimates = destination.backend.autodiff.call_with_rule(
        plain, plain, attach, arguments.arrays.alpha
    )
    return Fit(stream.origins.guarded(estimates), model)


def _estimate(stream: Stream, part: Part, alpha: Array | None, options: Options) -> Estimates:
    destination, static = stream.destination, (options, stream.stored)
    backend = destination.backend
    alpha = tree_map(backend.autodiff.detach, alpha)
    if alpha is None or backend.is_concrete(alpha):
        arrays = part, tree_map(backend.host_view, alpha)
        return destination.answer(destination.call(estimate_from_summary, arrays, static))
    return backend.call_detached(estimate_from_summary, (destination.answer(part), alpha), static)


def part_of(backend: Backend, estimates: Estimates, intercept: bool) -> Part:
    """The summary behind a fit: with the whitener W, `R = W⁻¹ diag(spread)` and `QᵀY = R coef`."""
    xp, evidence = backend.xp, estimates.evidence
    assert evidence is not None
    shift, value, coef, whitener, evidence = tree_map(
        lambda array: backend.cast(array, backend.highest),
        (*estimates.line(), estimates.whitener, evidence),
    )
    kept = kept_directions(backend, whitener, estimates.rank - int(intercept))
    R = xp.where(kept[:, None], xp.linalg.inv(whitener), 0.0) * evidence.x_spread

    def of_targets(own: slice) -> Summary:
        shifts = xp.concat([shift, value[:, own]], axis=1)
        remainders = xp.concat([evidence.remainder, evidence.remainder @ coef[:, own]], axis=1)
        factor = Factor(R, R @ coef[:, own], evidence.residual[:, own])
        centre = Centre(evidence.root_weight, shifts, remainders)
        return Summary(centre, factor, xp.abs(shift), evidence.log_weights)

    return Part(tuple(map(of_targets, target_slices(*coef.shape))), None)


def in_form(stream: Stream, part: Part, plan: BasisPlan | None, state: Array | None = None) -> Part:
    """The part in another form of its basis, as some options need, or for another range."""
    has_range = stream.plan is not None and stream.plan.has_range
    if not has_range or (plan == stream.plan and state is None):
        return part
    return stream.destination.call(
        _in_form, (part, part.basis_state if state is None else state), plan
    )


def _in_form(backend: Backend, arrays: tuple[Part, Array], plan: BasisPlan) -> Part:
    return in_basis(backend, arrays[0], plan, arrays[1])


def with_functions_applied(arguments: Arguments) -> Arguments:
    """A batch is its own block, and rows that wait may be joined by another library's."""
    plan, (X, _, weights, *_) = arguments.options.plan, arguments.arrays
    if plan is None or not isinstance(plan.basis, Functions):
        return arguments
    require_finite_functions(plan, X, weights)
    return arguments._replace(
        arrays=arguments.arrays._replace(X=expand_whole(plan, X)),
        options=arguments.options._replace(plan=None, one_column=False),
    )


def _with_options(seen: Model, asked: Model) -> Model:
    """The model of the batches, with the options of a fit."""
    if not asked.has_intercept and seen.reader is not None and seen.reader.dummies:
        raise ValueError(
            "a streamed fit with categorical columns cannot take intercept=False, since the "
            "intercept stands for their first levels."
        )
    plan = seen.plan
    if plan is not None and isinstance(plan.basis, Polynomial):
        basis = polynomial_for(plan.basis, asked.has_intercept, asked.penalty is not None)
        plan = plan._replace(basis=basis)
    names = asked.given_names or seen.given_names
    return asked._replace(given_names=names, targets=seen.targets, reader=seen.reader, plan=plan)


def read_streamed_arguments(
    columns: int, targets: tuple[int, ...], backend: Backend = NUMPY, **options: Any
) -> Arguments:
    """The options, checked against a stand-in for the rows."""
    stand_in = (backend.from_host(np.zeros(shape)) for shape in ((1, columns), (1, *targets)))
    return read_arguments(*stand_in, source=STREAMED, **options)
