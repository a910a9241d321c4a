"""The greedy search of stepwise selection, on a summary's few rows, on the host."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import betainc

_CROWDED = 0.75  # the parameters per row above which the criterion alone is not trusted


class Problem(NamedTuple):
    """`[X | y]`, with X's columns of unit norm or zero, and y of unit norm."""

    matrix: np.ndarray
    left: float  # the squared norm of y that lies outside them
    noise: np.ndarray  # for each column, the norm below which what is left of it is rounding
    terms: dict[Any, tuple[int, ...]]


class State(NamedTuple):
    """The matrix is rotated so that the basis is triangular in its first rows."""

    matrix: np.ndarray
    terms: tuple[Any, ...] = ()
    basis: tuple[int, ...] = ()  # the terms' independent columns


class Move(NamedTuple):
    action: str  # "start", "add" or "drop"
    term: Any
    rss: float
    rank: int


class Stop(NamedTuple):
    """A move, and the terms after it."""

    move: Move
    terms: tuple[Any, ...]


def search(
    problem: Problem, n: int, cost: float, direction: str, full: bool, intercept: bool
) -> tuple[list[Stop], bool]:
    """Take the move that lowers `n log(RSS) + cost · rank` most, until none does.

    With nearly as many columns as rows, that criterion falls without bound towards an exact fit of
    noise. The path then ends at the last model that chance does not explain, and the flag says so.
    """
    floor = max(float(np.max(problem.noise, initial=0)) ** 2, 1e-300)  # an exact fit stays exact
    most = n - 1 - intercept  # the highest rank that leaves a degree of freedom

    def criterion(move: Move) -> float:
        return n * math.log(max(move.rss, floor)) + cost * move.rank

    def take(move: Move) -> State:
        if move.action == "add":
            after = _with_terms(problem, state, [move.term])
        else:
            after = _without(problem, state, move.term)
        path.append(
            Stop(move._replace(rss=_rss(problem, after), rank=len(after.basis)), after.terms)
        )
        return after

    state = _with_terms(problem, State(problem.matrix), problem.terms if full else ())
    path = [Stop(Move("start", None, _rss(problem, state), len(state.basis)), state.terms)]
    while True:
        drops = [] if direction == "forward" else list(_drops(problem, state))
        adds = (
            [] if direction == "backward" else [m for m in _adds(problem, state) if m.rank <= most]
        )
        redundant = [move for move in drops if move.rank == len(state.basis)]  # go first, as in R
        best = redundant[-1] if redundant else min((*drops, *adds), key=criterion, default=None)
        if best is None or not (redundant or criterion(best) < criterion(path[-1].move) - 1e-7):
            break
        state = take(best)

    columns, end = int(np.any(problem.matrix[:, :-1], axis=0).sum()), len(path) - 1
    if columns + intercept <= _CROWDED * n:
        return path, False
    while full and state.terms:  # on down to no terms, to have the smaller models too
        state = take(min(_drops(problem, state), key=criterion))
    rising = range(len(path) - 1, end - 1, -1) if full else range(len(path))
    level, chosen = math.erfc(math.sqrt(cost / 2)), rising[0]
    for i in rising[1:]:
        chance = _log_chance(problem, path[chosen], path[i], n - intercept, columns, floor)
        chosen = i if chance < math.log(level) else chosen
    return path[: chosen + 1], chosen != end


def _log_chance(
    problem: Problem, old: Stop, new: Stop, rank: int, columns: int, floor: float
) -> float:
    """The log of a bound on the chance that noise would improve the old model as much as the new.

    It is the F test's p-value, times the number of ways to pick that many new columns, times the
    square of how many they are, so that the chances of all sizes have a small sum. `rank` is the
    one that would fit exactly.
    """
    more = new.move.rank - old.move.rank
    if more <= 0:
        return -math.inf  # it is no larger, and the search preferred it
    share = min(max(new.move.rss, floor) / max(old.move.rss, floor), 1)
    p_value = float(betainc((rank - new.move.rank) / 2, more / 2, share))
    others = columns - old.move.rank
    picked = min(sum(len(problem.terms[term]) for term in {*new.terms} - {*old.terms}), others)
    return (
        math.log(math.comb(others, picked) * more**2) + math.log(p_value) if p_value else -math.inf
    )


def _rss(problem: Problem, state: State) -> float:
    rest = state.matrix[len(state.basis) :, -1]
    return problem.left + float(rest @ rest)


def _with_terms(problem: Problem, state: State, terms: Iterable[Any]) -> State:
    """By a Householder reflection for each column that is independent of those before it."""
    matrix, basis, terms = state.matrix.copy(), list(state.basis), tuple(terms)
    for column in (j for term in terms for j in problem.terms[term]):
        rest = matrix[len(basis) :]
        mirror = rest[:, column].copy()
        length = float(np.linalg.norm(mirror))
        if length > problem.noise[column]:
            mirror[0] += math.copysign(length, mirror[0])
            rest -= np.outer(mirror / (length * abs(mirror[0])), mirror @ rest)
            basis.append(column)
    return State(matrix, (*state.terms, *terms), tuple(basis))


def _without(problem: Problem, state: State, term: Any) -> State:
    """The terms before it keep their rotation."""
    position = state.terms.index(term)
    earlier = {j for each in state.terms[:position] for j in problem.terms[each]}
    start = State(
        state.matrix, state.terms[:position], tuple(j for j in state.basis if j in earlier)
    )
    return _with_terms(problem, start, state.terms[position + 1 :])


def _adds(problem: Problem, state: State) -> Iterator[Move]:
    rank, rss, taken = len(state.basis), _rss(problem, state), set(state.terms)
    rest = state.matrix[rank:]
    squares, products = np.einsum("ij,ij->j", rest, rest), rest[:, -1] @ rest
    for term, columns in problem.terms.items():
        if term in taken or not any(squares[j] > problem.noise[j] ** 2 for j in columns):
            continue
        if len(columns) == 1:
            yield Move("add", term, rss - products[columns[0]] ** 2 / squares[columns[0]], rank + 1)
        else:
            own = problem._replace(
                terms={term: tuple(range(len(columns)))}, noise=problem.noise[list(columns)]
            )
            added = _with_terms(own, State(rest[:, [*columns, -1]]), [term])
            yield Move("add", term, _rss(problem, added), rank + len(added.basis))


def _drops(problem: Problem, state: State) -> Iterator[Move]:
    rank, rss = len(state.basis), _rss(problem, state)
    if rank < sum(len(problem.terms[term]) for term in state.terms):
        for term in state.terms:  # a dependent column may step in for the one that leaves
            smaller = _without(problem, state, term)
            yield Move("drop", term, _rss(problem, smaller), len(smaller.basis))
        return
    inverse = solve_triangular(state.matrix[:rank, state.basis], np.eye(rank), check_finite=False)
    target, position = state.matrix[:rank, -1], {j: i for i, j in enumerate(state.basis)}
    singly = (inverse @ target) ** 2 / np.einsum("ij,ij->i", inverse, inverse)
    for term in state.terms:
        own = [position[j] for j in problem.terms[term]]
        lost = (
            singly[own[0]]
            if len(own) == 1
            else np.sum((target @ np.linalg.qr(inverse[own].T)[0]) ** 2)
        )
        yield Move("drop", term, rss + float(lost), rank - len(own))
