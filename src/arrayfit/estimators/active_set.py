"""Least squares with an L1 penalty or signs, by an active set: exact zeros in finitely many steps.

It minimises `½‖y - A x‖² + Σ l1 |x| + ½ Σ l2 x²`, for columns and targets of unit norm. With the
signs of x fixed that is a linear system, on a *face*. Each step solves it, and goes as far as the
signs hold (Lawson and Hanson), or all the way with the crossed entries zeroed if that is lower. So
the objective always falls. It ends when the optimality conditions hold to rounding.

Targets are rows here, and each takes its own steps.
"""

from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import highest_precision
from arrayfit.linalg.arithmetic import diagonal, nonzero

_TOLERANCE = 32  # in eps
_FIRST_ENTRANTS = 8
_FIRST_TALL_ENTRANTS = 32
# Below this squared pivot, a face's solution is corrected once more.
_ROUGH_PIVOT = 1e-3


class LassoProblem(NamedTuple):
    columns: Array  # (..., p, m) Aᵀ
    targets: Array  # (..., k, m)
    l1: Array  # (..., k, p)
    l2: Array | None


class Outcome(NamedTuple):
    x: Array  # (..., k, p)
    signs: Array  # (..., k, p) of the next face
    steps: Array  # (..., k, 1)
    descent: Array  # (..., k, p) minus the smooth part's gradient
    optimal: Array  # (..., k, 1)
    done: Array  # (..., k, 1)


class Face(NamedTuple):
    """The active columns of each target, gathered to the front of s places."""

    active: Array  # (..., k, p)
    order: Array  # (..., k, s)
    used: Array  # (..., k, s)
    columns: Array  # (..., k, s, m) zero where a place is not used
    l2: Array  # (..., k, s) 1 there

    def gather(self, backend: Backend, values: Array) -> Array:
        return backend.xp.where(self.used, backend.blocks.take_columns(values, self.order), 0.0)

    def places(self, backend: Backend) -> Array:
        xp = backend.xp
        return xp.clip(
            xp.cumulative_sum(backend.cast(self.active, backend.integer), axis=-1) - 1, min=0
        )

    def scatter(self, backend: Backend, values: Array) -> Array:
        spread = backend.blocks.take_columns(values, self.places(backend))
        return backend.xp.where(self.active, spread, 0.0)

    @property
    def is_wide(self) -> bool:
        return self.columns.shape[-2] > _capacity(self.columns.shape[-1])


def _capacity(rows: int) -> int:
    """A lasso needs no more columns than rows. Twice that leaves room to move."""
    return 2 * rows + _FIRST_ENTRANTS


def _most_active(problem: LassoProblem) -> int:
    p, m = problem.columns.shape[-2:]
    return min(p, _capacity(m)) if problem.l2 is None else p


def face_of(backend: Backend, problem: LassoProblem, active: Array) -> Face:
    xp = backend.xp
    count = xp.count_nonzero(active, axis=-1, keepdims=True)
    size = max(backend.flow.at_most(count, _most_active(problem)), 1)
    order = xp.argsort(backend.cast(~active, xp.int8), axis=-1, stable=True)[..., :size]
    used = xp.arange(size, device=backend.device) < count
    mask = backend.cast(used, problem.columns.dtype)
    l2 = (
        1 - mask
        if problem.l2 is None
        else xp.where(used, backend.blocks.take_columns(problem.l2, order), 1.0)
    )
    return Face(
        active,
        order,
        used,
        backend.blocks.take_own_rows(problem.columns, order) * mask[..., None],
        l2,
    )


def minimise(backend: Backend, problem: LassoProblem, start: Array, positive: bool) -> Outcome:
    xp, (p, m) = backend.xp, problem.columns.shape[-2:]

    def survey(x: Array, fitted: Array) -> tuple[Array, Array, Array]:
        """The descent direction, the signs with those of the entrants, and whether x is optimal."""
        descent = backend.linalg.matmul(problem.targets - fitted, problem.columns.mT)
        descent = descent if problem.l2 is None else descent - problem.l2 * x
        signs, idle = xp.sign(x), x == 0
        # By how much the loss falls faster than the penalty rises, if an idle entry moves.
        surplus = (descent if positive else xp.abs(descent)) - problem.l1
        excess = xp.where(idle, surplus, xp.abs(descent - problem.l1 * signs))
        violated = excess > _tolerance(backend, x)
        entrants = _strongest(backend, problem, idle & violated, surplus, ~idle)
        signs = xp.where(entrants, xp.sign(descent), signs)
        return descent, signs, ~xp.any(violated, axis=-1, keepdims=True)

    def step(last: Outcome) -> Outcome:
        face = face_of(backend, problem, last.signs != 0)
        slope = last.descent - problem.l1 * last.signs
        x, signs, slope = (face.gather(backend, part) for part in (last.x, last.signs, slope))
        direction, rough = _newton_direction(backend, face, slope, _tolerance(backend, x))
        x, blocked = _advance(backend, face, x, signs, slope, direction)
        fitted = backend.linalg.matmul(x[..., None, :], face.columns)[..., 0, :]
        x = face.scatter(backend, x)
        descent, signs, optimal = survey(x, fitted)
        if backend.flow.possibly(blocked):
            # Finish this face first, without the entries that stopped it.
            stopped = face.scatter(backend, backend.cast(blocked, x.dtype)) > 0
            short = xp.any(blocked, axis=-1, keepdims=True)
            signs = xp.where(short, xp.where(stopped, 0.0, last.signs), signs)
        done = optimal & (last.optimal | ~rough)
        return Outcome(x, signs, last.steps + 1, descent, optimal, done)

    descent, signs, optimal = survey(start, backend.linalg.matmul(start, problem.columns))
    first = Outcome(start, signs, xp.zeros_like(start[..., :1]), descent, optimal, optimal)
    most_steps = 100 + 10 * min(p, m)
    return backend.flow.loop(lambda last: ~last.done & (last.steps < most_steps), step, first)


def _tolerance(backend: Backend, x: Array) -> Array:
    length = backend.xp.sqrt(backend.xp.vecdot(x, x))[..., None]
    return (_TOLERANCE * highest_precision(backend).eps) * (1 + length)


def _strongest(
    backend: Backend, problem: LassoProblem, wanted: Array, surplus: Array, active: Array
) -> Array:
    """Those with the most surplus: so few that the face about doubles, and keeps its rank."""
    xp, (p, m) = backend.xp, problem.columns.shape[-2:]
    if p <= min(m, _FIRST_TALL_ENTRANTS):
        return wanted
    count = xp.count_nonzero(active, axis=-1, keepdims=True)
    room = count + (_FIRST_ENTRANTS if m < p else _FIRST_TALL_ENTRANTS)
    if problem.l2 is None and m < p:
        room = xp.minimum(
            xp.clip(xp.minimum(room, (m - count) // 2), min=1), _most_active(problem) - count
        )
    if not backend.flow.possibly(xp.count_nonzero(wanted, axis=-1, keepdims=True) > room):
        return wanted
    surplus = xp.where(wanted, surplus, 0.0)
    weakest = backend.blocks.take_columns(
        xp.sort(surplus, axis=-1, stable=False), xp.clip(p - room, 0, p - 1)
    )
    wanted = wanted & (surplus >= weakest)
    return wanted & (xp.cumulative_sum(backend.cast(wanted, room.dtype), axis=-1) <= room)  # ties


def _advance(
    backend: Backend, face: Face, x: Array, signs: Array, slope: Array, direction: Array
) -> tuple[Array, Array]:
    """The next point, and the entries that stopped it short of the face's minimum."""
    xp, target = backend.xp, x + direction
    crossed = face.used & (target * signs <= 0)
    if not backend.flow.possibly(crossed):
        return target, crossed
    reach = xp.where(crossed, xp.abs(x / nonzero(xp, direction)), 1.0)
    share = xp.min(reach, axis=-1, keepdims=True)
    blocked = crossed & (reach <= share)
    partial, projected = x + share * direction, xp.where(crossed, 0.0, target)
    partial = xp.where(blocked | (partial * signs < 0), 0.0, partial)

    moves = xp.stack([partial - x, projected - x], axis=-2)
    fitted = backend.linalg.matmul(moves, face.columns)
    curvature = xp.vecdot(fitted, fitted) + xp.vecdot(moves, moves * face.l2[..., None, :])
    change = curvature / 2 - xp.vecdot(moves, slope[..., None, :])
    leap = change[..., 1:] < change[..., :1]
    return xp.where(leap, projected, partial), blocked & ~leap


def _newton_direction(
    backend: Backend, face: Face, slope: Array, noise: Array
) -> tuple[Array, Array]:
    """The way to the face's minimum, and whether it may be inaccurate."""
    xp, eps = backend.xp, highest_precision(backend).eps
    if face.is_wide:  # through the side of the rows, by Woodbury's identity
        l2 = xp.clip(face.l2, min=1024 * eps)[..., None]
        scaled, slope = face.columns / xp.sqrt(l2), slope[..., None] / xp.sqrt(l2)
        kernel = backend.linalg.matmul(scaled.mT, scaled) + backend.eye(
            scaled.shape[-1], scaled.dtype
        )
        dual = backend.linalg.solve_cholesky(
            backend.linalg.cholesky(kernel), backend.linalg.matmul(scaled.mT, slope)
        )
        direction = (slope - backend.linalg.matmul(scaled, dual)) / xp.sqrt(l2)
        return direction[..., 0], xp.ones_like(face.used[..., :1])

    penalty = backend.eye(slope.shape[-1], slope.dtype) * face.l2[..., None]
    R = backend.linalg.cholesky(backend.linalg.matmul(face.columns, face.columns.mT) + penalty)
    pivot = xp.min(diagonal(xp, R)[..., 0, :] ** 2 / (1 + face.l2), axis=-1, keepdims=True)

    def by_svd() -> Array:
        """Along a null direction, a real slope leads to a zero, and one of rounding nowhere."""
        directions, values = face_directions(backend, face)
        along = backend.linalg.matmul(slope[..., None, :], directions)[..., 0, :]
        along = xp.where((values**2 < 1e4 * eps) & (xp.abs(along) < noise / 4), 0.0, along)
        return backend.linalg.matmul(directions, (along / (values**2 + eps**2))[..., None])[..., 0]

    direction = backend.linalg.solve_cholesky(R, slope[..., None])[..., 0]
    return backend.flow.when(~(pivot > 1e4 * eps), by_svd, direction), ~(pivot > _ROUGH_PIVOT)


def face_directions(backend: Backend, face: Face) -> tuple[Array, Array]:
    """D and s, such that the inverse of the face's Hessian is `D diag(1 / s²) Dᵀ`."""
    xp = backend.xp
    unit = (1 + face.l2[..., None]) ** -0.5
    penalty = backend.eye(unit.shape[-2], unit.dtype) * xp.sqrt(face.l2[..., None])
    directions, values, _ = backend.linalg.svd(xp.concat([face.columns, penalty], axis=-1) * unit)
    return directions * unit, values
