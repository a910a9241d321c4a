"""Each alpha's held-out error, from a summary of each fold, and the alpha that it chooses."""

import warnings
from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice

import numpy as np

from arrayfit.backends import Array
from arrayfit.design.planning import polynomial_for
from arrayfit.design.polynomial import Polynomial
from arrayfit.inputs.values import on_host
from arrayfit.linalg.summary import Summary
from arrayfit.linear.reporting import ConvergenceWarning, users_stack_level
from arrayfit.linear.streams.fitting import in_form
from arrayfit.linear.streams.stream import Stream
from arrayfit.selection import paths

_FOLDS_AT_ONCE = 10


def merged(stream: Stream) -> Stream:
    """With one summary, so that it is not merged again for each use."""
    return stream.replaced_by(*stream.total())


def summaries_of(stream: Stream, state: Array | None = None) -> tuple[Summary, ...]:
    """In the columns that are penalised. A fold needs the basis's `state` for all rows."""
    part, plan = stream.total()[0], stream.plan
    assert part is not None
    if plan is not None and isinstance(plan.basis, Polynomial):
        plan = plan._replace(basis=polynomial_for(plan.basis, True, penalised=True))
    return in_form(stream, part, plan, state).summaries


def fold_errors(
    streams: list[Stream],
    whole: Stream,
    alphas: np.ndarray,
    setting: paths.Setting,
    per_target: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the folds, and its standard error. NaN where any fold's fit failed."""
    order, splits, found = np.argsort(-alphas), _splits(streams), []
    summaries = partial(summaries_of, state=whole.tree.parts[0][1].basis_state)
    with np.errstate(all="ignore"):
        while group := [tuple(map(summaries, split)) for split in islice(splits, _FOLDS_AT_ONCE)]:
            by_targets = zip(*(zip(*split, strict=True) for split in group), strict=True)
            each = [
                paths.errors(streams[0].destination, list(s), alphas[order], setting)
                for s in by_targets
            ]
            errors = np.concat(each, axis=-1)
            found.append(errors if per_target else errors.mean(-1))
        table = np.concat(found)[:, np.argsort(order)].astype(float, copy=False)
        if whole.n_obs == len(streams):  # a row's weight would cancel in a fold of its own
            roots = np.array([on_host(summaries(s)[0].centre.root_weight).item() for s in streams])
            weights = (roots / roots.max()) ** 2
            table = (table.T * (weights / weights.mean())).T
        return table.mean(axis=0), table.std(axis=0, ddof=1) / len(table) ** 0.5


def _splits(streams: list[Stream], others: Stream | None = None) -> Iterator[tuple[Stream, Stream]]:
    """Each fold with all the others, by halving, which keeps few summaries at a time."""
    if len(streams) == 1:
        assert others is not None
        yield others, streams[0]
        return
    halves = streams[: len(streams) // 2], streams[len(streams) // 2 :]
    for own, rest in (halves, halves[::-1]):
        yield from _splits(
            own, merged(reduce(Stream.with_stream, [*rest, *filter(None, [others])]))
        )


def best_alpha(
    alphas: np.ndarray, mse: np.ndarray, y_spread: np.ndarray, tiny: float
) -> np.ndarray:
    """The one with the lowest error, among those that have one on every fold.

    `y_spread` is each target's, and `tiny` the smallest normal float that held the errors.
    """
    y_spread = y_spread if mse.ndim > 1 else y_spread.max()
    if np.any((y_spread > 0) & (mse < tiny).any(axis=0) & (y_spread < tiny**0.4)) or np.any(
        ~np.isfinite(mse).any(axis=0) & np.isinf(mse).any(axis=0)
    ):
        raise ValueError("the squared errors are beyond a float's range. Rescale y.")
    failed = np.isnan(mse).reshape(len(alphas), -1).any(axis=1)
    if failed.any():
        message = (
            f"a fold's fit did not converge at {failed.sum()} of {len(alphas)} alphas, up to "
            f"{alphas[failed].max():g}: the columns are too nearly dependent. Those alphas have no "
            "error, and cannot be chosen. Pass larger alphas=, or use 'elasticnet'."
        )
        if np.isnan(mse).all(axis=0).any():
            raise ValueError(message)
        warnings.warn(message, ConvergenceWarning, stacklevel=users_stack_level())
    return alphas[np.nanargmin(mse, axis=0)]
