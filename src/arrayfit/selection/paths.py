"""Coefficients and held-out errors along a row of alphas, from summaries."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.backends.precision import Precision, highest_precision
from arrayfit.estimators import lasso
from arrayfit.estimators.lasso import Scaled, Shrinkage
from arrayfit.inputs.destination import Destination
from arrayfit.inputs.values import on_host
from arrayfit.linalg.arithmetic import column_squares, nonzero, safe_column_norms
from arrayfit.linalg.summary import Summary, as_problem

_BLOCK_ENTRIES = 2**20
_STEP_ENTRIES = 2**13  # up to which a step's arithmetic costs less than its calls


class Setting(NamedTuple):
    shrinkage: Shrinkage
    stored: Precision
    intercept: bool


class HeldOut(NamedTuple):
    """The mean squared error of `coef` is `‖Y - X coef‖² + left²`."""

    X: Array
    Y: Array
    left: Array


class Ridge(NamedTuple):
    """One SVD serves all alphas: `coef = V @ (gain(alpha) * along)`."""

    V: Array
    values: Array
    along: Array  # Uᵀ Y
    noise: Array  # for each singular value, the size below which it is rounding
    root_weight: Array

    def gain(self, backend: Backend, alphas: Array) -> Array:
        """A row for each of a column of alphas."""
        values, strength = self.values, alphas / self.root_weight / self.root_weight
        return backend.xp.where(values > self.noise, 1 / (values + strength / values), 0.0)


def errors(
    destination: Destination,
    splits: list[tuple[Summary, Summary]],
    alphas: np.ndarray,
    setting: Setting,
) -> np.ndarray:
    """For each pair of training and test rows: (splits, alphas, k). The alphas fall."""
    if not setting.shrinkage.has_zeros:
        return np.stack(
            [on_host(destination.call(_ridge_path, (*split, alphas), setting)) for split in splits]
        )
    # A small problem spends its time on calls, so stretches of the path are walked side by side,
    # as a batch. The last alpha fills the last stretch.
    p, k = splits[0][0].offset.shape[-1], splits[0][0].factor.projected.shape[-1]
    length = math.ceil(len(alphas) / max(_STEP_ENTRIES // (len(splits) * k * p * p), 1))
    stretches = np.pad(alphas, (0, -len(alphas) % length), "edge").reshape(-1, length)
    scaled, held_out = destination.call(_stacked, tuple(splits), (setting, len(stretches)))
    steps = _walk(destination, scaled, held_out, stretches.T[:, :, None], setting)
    found = np.stack(list(map(on_host, steps)), axis=1).reshape(-1, len(splits), k)
    return found[: len(alphas)].swapaxes(0, 1)


def coefficients(
    destination: Destination, summary: Summary, alphas: np.ndarray, setting: Setting
) -> np.ndarray:
    """(alphas, p, k)"""
    if not setting.shrinkage.has_zeros:
        flat = on_host(destination.call(_ridge_path, (summary, None, alphas), setting))
        return flat.reshape(len(alphas), summary.offset.shape[-1], -1)
    scaled = destination.call(_scale, summary, setting)
    steps = _walk(destination, scaled, None, alphas, setting)
    return np.stack([on_host(coef) for coef in steps])


def grid_scales(backend: Backend, summary: Summary, setting: Setting) -> tuple[Array, Array]:
    """The lasso's alpha at which each target's first slope enters, and each column's spread."""
    xp, scaled = backend.xp, _scale(backend, summary, setting)
    XtY = backend.linalg.matmul(scaled.targets, scaled.columns.mT) * scaled.y_norm / scaled.cost
    entries = xp.max(XtY if setting.shrinkage.positive else xp.abs(XtY), axis=1)
    return entries, xp.where(xp.any(scaled.columns != 0, axis=-1), 1 / scaled.cost, 0.0)[0, :]


def _scale(backend: Backend, summary: Summary, setting: Setting) -> Scaled:
    shrinkage, stored, intercept = setting
    return lasso.scale(backend, summary, stored, intercept, shrinkage.standardize)


def _held_out(backend: Backend, train: Summary, test: Summary, intercept: bool) -> HeldOut:
    xp, (R, projected, left), p = backend.xp, test.factor, test.offset.shape[-1]
    gap = test.centre.shift + test.centre.remainder
    if intercept:
        gap = (test.centre.shift - train.centre.shift) + (
            test.centre.remainder - train.centre.remainder
        )
    return HeldOut(xp.concat([gap[:, :p], R]), xp.concat([gap[:, p:], projected]), left)


def ridge_of(backend: Backend, summary: Summary, setting: Setting) -> Ridge:
    xp, (shrinkage, stored, intercept) = backend.xp, setting
    problem = as_problem(backend, summary, stored, intercept, None)
    spread = lasso.deviations(backend, summary, stored)
    unit = nonzero(xp, spread) if shrinkage.standardize else xp.ones_like(spread)
    X = (xp.where(spread == 0, 0.0, problem.X) if intercept else problem.X) / unit
    # An SVD keeps small columns accurate only if the large ones come first.
    norms = safe_column_norms(xp, X)
    order = xp.argsort(-norms, axis=-1)
    U, values, Vt = backend.linalg.svd(backend.blocks.take_columns(X, order))
    Vt = backend.blocks.take_columns(Vt, xp.argsort(order, axis=-1))
    noise = (
        64
        * max(stored.eps, highest_precision(backend).eps)
        * safe_column_norms(xp, (Vt * norms).mT)[0, :]
    )
    along, V = backend.linalg.matmul(U.mT, problem.Y), (Vt / unit).mT
    return Ridge(V, values, along, noise, summary.centre.root_weight)


def _ridge_path(
    backend: Backend, arrays: tuple[Summary, Summary | None, Array], setting: Setting
) -> Array:
    """The errors, or without test rows the flattened coefficients."""
    xp, (train, test, alphas) = backend.xp, arrays
    ridge = ridge_of(backend, train, setting)
    V, k = ridge.V, ridge.along.shape[-1]
    if test is not None:
        held_out = _held_out(backend, train, test, setting.intercept)
        V = backend.linalg.matmul(held_out.X, V)

    def of_alphas(alphas: Array) -> Array:
        fitted = backend.linalg.matmul(V, ridge.gain(backend, alphas)[:, :, None] * ridge.along)
        if test is None:
            return xp.reshape(fitted, (fitted.shape[0], -1))
        misses = held_out.Y - fitted
        return xp.sum(misses * misses, axis=-2) + held_out.left**2

    alphas = backend.cast(alphas, backend.highest)[:, None]
    return backend.blocks.map_rows(
        of_alphas, (alphas,), max(1, _BLOCK_ENTRIES // (max(V.shape) * k))
    )


def _stacked(
    backend: Backend, splits: tuple[tuple[Summary, Summary], ...], static: tuple[Setting, int]
) -> tuple[Scaled, HeldOut]:
    """A batch of (copies, splits), each padded with zeros to as many rows."""
    xp, (setting, copies) = backend.xp, static

    def stack(*arrays: Array) -> Array:
        height, width = (max(array.shape[axis] for array in arrays) for axis in (0, 1))

        def padded(array: Array) -> Array:
            for axis, shape in enumerate(
                [(height - array.shape[0], array.shape[1]), (height, width - array.shape[1])]
            ):
                if shape[axis]:
                    array = xp.concat([array, backend.full(shape, 0, array.dtype)], axis=axis)
            return array

        return xp.stack(list(map(padded, arrays)))

    each = (
        (_scale(backend, train, setting), _held_out(backend, train, test, setting.intercept))
        for train, test in splits
    )
    return tree_map(lambda array: xp.stack([array] * copies), tree_map(stack, *each))


def _walk(
    destination: Destination,
    scaled: Scaled,
    held_out: HeldOut | None,
    alphas: np.ndarray,
    setting: Setting,
) -> Iterator[Array]:
    """The result for each of `alphas`, whose other axes are those of the batch.

    The lasso is linear in alpha between kinks, so each start extends the last two solutions.
    """
    alphas = alphas[..., None, None]
    gaps, reaches = alphas[:-1] - alphas[1:], np.zeros(alphas.shape)
    np.divide(gaps[1:], gaps[:-1], out=reaches[2:], where=gaps[:-1] > 0)
    last = before = None
    for alpha, reach in zip(alphas, np.minimum(reaches, 2), strict=True):
        arrays = scaled, held_out, last, before, alpha, reach
        before, (last, result) = last, destination.call(_advance, arrays, setting.shrinkage)
        yield result


def _advance(
    backend: Backend, arrays: tuple[Any, ...], shrinkage: Shrinkage
) -> tuple[Array, Array]:
    """The solution; and its coefficients or held-out errors, NaN if it did not converge."""
    xp, (scaled, held_out, start, before, alpha, reach) = backend.xp, arrays
    if before is not None:
        extended = start + backend.cast(reach, start.dtype) * (start - before)
        start = xp.where(extended * start > 0, extended, 0.0)
    problem = scaled.problem(backend, shrinkage, alpha)
    x, _, converged = lasso.minimise(backend, problem, shrinkage.positive, start)
    coef = xp.where(converged, scaled.coef(x), xp.nan)
    if held_out is None:
        return x, coef
    misses = held_out.Y - backend.linalg.matmul(held_out.X, coef)
    return x, (column_squares(xp, misses) + held_out.left**2)[..., 0, :]
