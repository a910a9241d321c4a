"""The summary of some of a stream's rows, with the basis in which they were summarised."""

from functools import partial, reduce
from operator import and_
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.backends.precision import Precision
from arrayfit.design.basis import RangedBasis
from arrayfit.design.expansion import BasisPlan, FittedBasis
from arrayfit.linalg.problem import Arrays
from arrayfit.linalg.summarising import summarise
from arrayfit.linalg.summary import Summary, merge_summaries, recombined, target_slices


class Part(NamedTuple):
    summaries: tuple[Summary, ...]  # one for each slice of targets
    basis_state: Array | None


def summarise_part(
    backend: Backend, batches: tuple[Arrays, ...], static: tuple[Precision, BasisPlan | None]
) -> tuple[Part, Array, Array]:
    """As `summarise`, of all the batches' rows."""
    (stored, plan), expansion = static, None
    X, weights = joined(backend, tuple((batch.X, batch.weights) for batch in batches))
    if plan is not None:
        expansion = plan.settle(backend, X, weights, stored.dtype(backend))
        expansion = expansion._replace(dtype=backend.highest)

    def of_targets(targets: slice) -> tuple[Summary, Array, Array]:
        Y = joined(backend, tuple(batch.Y[..., targets] for batch in batches))
        return summarise(backend, Arrays(X, Y, weights, None), stored, expansion)

    slices = target_slices(plan.width if plan else X.shape[-1], batches[0].Y.shape[-1])
    summaries, counts, valid = zip(*map(of_targets, slices), strict=True)
    return Part(summaries, expansion and expansion.state), counts[0], reduce(and_, valid)


def merge_parts(backend: Backend, pair: tuple[Part, Part], plan: BasisPlan | None) -> Part:
    """Each part of a polynomial or spline has its own range, and moves stably into a wider one."""
    first, second = pair
    if plan is not None and plan.has_range:
        assert isinstance(plan.basis, RangedBasis)
        state = plan.basis.widened(backend, first.basis_state, second.basis_state)
        first, second = (in_basis(backend, part, plan, state) for part in pair)
    merged = map(partial(merge_summaries, backend), first.summaries, second.summaries)
    return Part(tuple(merged), first.basis_state)


def in_basis(backend: Backend, part: Part, plan: BasisPlan, state: Array) -> Part:
    """The part, for the columns of another form or range."""
    expansion = FittedBasis(backend, plan, state, backend.highest)
    matrix = expansion.rewritten(backend.eye(1 + plan.width, backend.highest), part.basis_state)
    summaries = (recombined(backend, s, matrix[:, 1:], expansion.rounding) for s in part.summaries)
    return Part(tuple(summaries), state)


def joined(backend: Backend, batches: tuple[Any, ...]) -> Any:
    if len(batches) == 1:
        return batches[0]
    return tree_map(lambda *parts: backend.xp.concat(parts), *batches)
