"""Following a scout's guesses to their minima, and choosing among those."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend
from arrayfit.curves.curve import Curve
from arrayfit.curves.functions import MeanFunction, NamedCurve
from arrayfit.curves.points import Points, weighted
from arrayfit.curves.projection import known_terms, minima_from, nonlinear, solve_linear
from arrayfit.curves.sampling import count_above, in_order, is_long, random_sample
from arrayfit.curves.scouts import DECISIVE, Leads, Trials, Window
from arrayfit.linalg.arithmetic import nonzero

_FINALISTS_ROWS = 2**19
_MANY_ALIASES = 16
_TRACED_TRIES = 4
_ALIAS_MOVES = np.outer(2.0 ** np.arange(9), [-1, 1]).reshape(-1, 1)

# The user's lower and upper bounds, (..., P, 1), and the scaling that turns them into u's.
Confines = tuple[Array, Array, Array] | None


def with_scout(
    backend: Backend,
    curve: Curve,
    function: MeanFunction,
    points: Points,
    confines: Confines,
    before: Array | None,
    guesses: Array,
) -> Array:
    """The best minimum from these guesses and the scout's. A sample only picks the finalists."""
    assert curve.scout is not None
    xp, sample = backend.xp, random_sample(backend, points)
    rest = _unexplained(backend, curve, points, before)
    window = _window(backend, curve, points, confines)
    leads = curve.scout(backend, in_order(backend, rest), window)
    led = _best_leads(backend, curve, sample, leads, known_terms(curve, before))

    def ranked(rows: Points, rest: Points, starts: Array) -> tuple[Array, Array]:
        """The minima and their merits, each in a column, with the best first."""
        params, residual = minima_from(backend, function, rows, starts)
        merit = _merit(backend, rest, params, residual, leads)
        params = xp.where(xp.isnan(merit) & (residual < xp.inf), xp.nan, params)
        if curve.window is not None and confines is not None:
            sought = params[..., curve.window[0] : curve.window[0] + 1]
            sought = xp.abs(sought) if curve.periodic else sought
            merit = xp.where((sought < window[0]) | (sought > window[1]), merit - 1e12, merit)
        merit = xp.where(xp.isnan(merit), -xp.inf, merit).mT
        order = xp.argsort(-merit, axis=-1)
        return backend.blocks.take_columns(params.mT, order), backend.blocks.take_columns(
            merit, order
        )

    def on_sample(guesses: Array) -> tuple[Array, Array]:
        starts = solve_linear(backend, curve, sample, guesses, want_params=True)
        return ranked(sample, random_sample(backend, rest), starts)

    guesses = xp.concat([led, guesses], axis=-2)
    if curve.periodic and led.shape[-2] >= _MANY_ALIASES:
        has_aliases = ~xp.isnan(led[..., _MANY_ALIASES - 1 : _MANY_ALIASES, -1:])
        minima, merit = _in_turns(backend, curve, on_sample, guesses, has_aliases)
    else:
        minima, merit = on_sample(guesses)
    if not is_long(points):
        return minima[..., :1]
    count = count_above(backend, merit, merit[..., :1] - DECISIVE)
    count = min(count, max(_FINALISTS_ROWS // points.y.shape[-1], 1))
    # A faint wave that all rows show may be lost in the sample's noise.
    first = solve_linear(backend, curve, points, led[..., :1, :], want_params=True)
    return ranked(points, rest, xp.concat([first, minima[..., :count].mT], axis=-2))[0][..., :1]


class _Search(NamedTuple):
    queue: Array  # (..., guesses, ·) those still to follow, then NaN
    minima: Array  # (..., P, guesses) the best so far, best first
    merit: Array  # (..., 1, guesses)
    record: Array  # (..., 1, 1) the merit that must be beaten before more aliases are queued


def _in_turns(
    backend: Backend,
    curve: Curve,
    ranked: Callable[[Array], tuple[Array, Array]],
    guesses: Array,
    has_aliases: Array,
) -> tuple[Array, Array]:
    """`ranked` of the guesses that are not NaN, and of the best one's aliases while that helps.

    A trace cannot count the guesses, so it takes a few at each turn until none is left.
    """
    xp, take = backend.xp, backend.blocks.take_columns
    length = max(guesses.shape[-2], len(_ALIAS_MOVES))

    def padded(rows: Array) -> Array:
        shape = *rows.shape[:-2], length - rows.shape[-2], rows.shape[-1]
        return xp.concat([rows, backend.full(shape, xp.nan, rows.dtype)], axis=-2)

    def is_waiting(queue: Array) -> Array:
        return ~xp.isnan(queue[..., -1:].mT)

    def turn(search: _Search) -> _Search:
        waiting = xp.sum(backend.cast(is_waiting(search.queue), backend.integer), axis=-1)
        size = backend.flow.at_most(
            waiting, length if backend.is_concrete(waiting) else _TRACED_TRIES
        )
        pairs = zip(ranked(search.queue[..., :size, :]), (search.minima, search.merit), strict=True)
        minima, merit = (xp.concat(pair, axis=-1) for pair in pairs)
        order = xp.argsort(-merit, axis=-1)[..., :length]
        minima, merit, queue = take(minima, order), take(merit, order), search.queue[..., size:, :]
        queue = padded(queue)
        moves_on = has_aliases & ~is_waiting(queue)[..., :1] & (merit[..., :1] > search.record)
        queue = xp.where(moves_on, padded(_aliases(backend, curve, minima)), queue)
        return _Search(
            queue, minima, merit, xp.where(moves_on, merit[..., :1] + 0.1, search.record)
        )

    order = xp.argsort(backend.cast(~is_waiting(guesses), xp.int8), axis=-1, stable=True)
    batch, dtype = guesses.shape[:-2], guesses.dtype
    first = _Search(
        queue=padded(take(guesses.mT, order).mT),
        minima=backend.full((*batch, len(curve.names), length), xp.nan, dtype),
        merit=backend.full((*batch, 1, length), -xp.inf, dtype),
        record=backend.full((*batch, 1, 1), 0, dtype),
    )
    last = backend.flow.loop(lambda search: is_waiting(search.queue)[..., :1], turn, first)
    return last.minima, last.merit


def _aliases(backend: Backend, curve: Curve, minima: Array) -> Array:
    """Guesses 1, 2, 4… spacings to each side of the best minimum's rate.

    Across a long gap, hundreds of evenly spaced rates fit too nearly alike for a periodogram.
    """
    xp, rates = backend.xp, backend.xp.sort(nonlinear(curve, minima)[-1], axis=-1)
    gaps = rates[..., 1:] - rates[..., :-1]
    spacing = xp.min(xp.where(gaps > 1, gaps, xp.inf), axis=-1, keepdims=True)
    moves = spacing * backend.cast(backend.from_host(_ALIAS_MOVES), spacing.dtype)
    *others, rate = nonlinear(curve, minima[..., :1])
    return xp.concat(xp.broadcast_arrays(*others, rate + moves), axis=-1)


def revisited(
    backend: Backend, curve: Curve, function: MeanFunction, points: Points, params: Array
) -> Array:
    """Each wave sought again among the others, which across a gap may have led to its alias."""
    assert curve.before is not None
    size = len(curve.names) - len(curve.before.names)

    def turned(params: Array) -> Array:
        return backend.xp.concat([params[..., size:, :], params[..., :size, :]], axis=-2)

    def again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left, params = state[0] - 1, turned(state[1])
        guesses = backend.xp.concat(nonlinear(curve, params), axis=-1)
        return left, with_scout(
            backend, curve, function, points, None, params[..., :-size, :], guesses
        )

    left = backend.xp.full_like(params[..., :1, :], len(curve.names) // size - 1)
    return turned(backend.flow.loop(lambda state: state[0] > 0, again, (left, params))[1])


def _unexplained(backend: Backend, curve: Curve, points: Points, before: Array | None) -> Points:
    if curve.before is None or before is None:
        return points
    values = NamedCurve(curve.before, scaled=True, eps=0.0).values(
        backend, points.x, before[..., 0]
    )
    return points._replace(y=points.y - values)


def _window(backend: Backend, curve: Curve, points: Points, confines: Confines) -> Window:
    """Where the bounds allow the parameter that the scout seeks, in u."""
    if curve.window is None or confines is None:
        infinite = backend.full((*points.y.shape[:-1], 1, 1), math.inf, points.y.dtype)
        return -infinite, infinite
    (j, in_u), (*bounds, scaling) = curve.window, confines
    low, high = (bound[..., j : j + 1, :] for bound in bounds)
    return in_u(backend.xp, low, high, scaling[..., :1], scaling[..., 1:])


def _best_leads(
    backend: Backend, curve: Curve, points: Points, leads: Leads, known: list[Array]
) -> Array:
    """As `_best_guesses`, of the scout's."""
    xp, guesses = backend.xp, leads.guesses
    own = (guesses[..., j : j + 1] for j in range(guesses.shape[-1]))
    guesses = xp.concat(xp.broadcast_arrays(*known, *own), axis=-1)
    if leads.tries is None:
        return guesses
    scores = solve_linear(backend, curve, points, guesses, want_params=False)
    return backend.blocks.take_columns(
        guesses.mT, xp.argsort(-scores.mT, axis=-1)[..., : leads.tries]
    ).mT


def _merit(backend: Backend, rest: Points, params: Array, residual: Array, leads: Leads) -> Array:
    """(..., tries, 1): each minimum's log-likelihood, less the scout's doubt."""
    xp = backend.xp
    roots = xp.ones_like(rest.y) if rest.roots is None else rest.roots

    def total(values: Array) -> Array:
        return xp.sum(values, axis=-1, keepdims=True)

    mean = total(weighted(backend, rest.y, roots * roots)) / total(roots * roots)
    centred = weighted(backend, rest.y - mean, roots)
    scale = nonzero(xp, xp.max(xp.abs(centred), axis=-1, keepdims=True))
    norm = nonzero(xp, scale * xp.sqrt(total((centred / scale) ** 2)))[..., None]
    df = xp.clip(total(xp.sign(roots)) - params.shape[-1], min=1.0)[..., None]
    # Fits that are exact but for rounding are equally good.
    left = backend.cast(residual / norm, params.dtype) ** 2 + float(xp.finfo(params.dtype).eps)
    trials = Trials(params, -df / 2 * xp.log(left), df * (1 / left - 1))
    return trials.gain if leads.doubt is None else trials.gain - leads.doubt(trials)
