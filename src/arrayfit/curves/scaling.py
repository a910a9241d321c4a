"""Between the user's x and a named curve's u, which lies within -1 to 1."""

from arrayfit.backends import Array, Backend, DType
from arrayfit.backends.precision import Precision
from arrayfit.curves.dual import Dual, Maths
from arrayfit.curves.functions import NamedCurve
from arrayfit.design.basis import extent
from arrayfit.linalg.arithmetic import nonzero

_OFF_CENTRE = 0.0137


def scaling_of(
    backend: Backend, x: Array, weights: Array | None, where: str, dtype: DType, stored: Precision
) -> Array:
    xp, column = backend.xp, x[..., None]
    column = column if weights is None else xp.broadcast_to(column, weights.shape)
    low, high = extent(backend, column, weights, dtype)
    origin = {"lowest": low, "zero": xp.zeros_like(low)}.get(where, low / 2 + high / 2)
    if where == "near the middle":
        # A denominator 1 + q·u has no root at u = 0, and data often lies evenly about its pole.
        origin = origin + _OFF_CENTRE * (high / 2 - low / 2)
    origin = backend.cast(backend.rounded(backend.cast(origin, stored.dtype(backend))), dtype)
    return xp.concat([origin, nonzero(xp, xp.maximum(high - origin, origin - low))], axis=-1)


def to_u(backend: Backend, x: Array, scaling: Array) -> Array:
    return (backend.blocks.subtract(x[..., None], scaling[..., :1]) / scaling[..., 1:])[..., 0]


def params_for_x(
    backend: Backend, model: NamedCurve, params: Array, scaling: Array
) -> tuple[Array, Array]:
    """The parameters for x, (..., P, 1), and their derivatives in those for u."""
    xp, count = backend.xp, params.shape[-2]
    origin, unit = Dual(scaling[..., 0, :1]), Dual(scaling[..., 0, 1:])
    identity = backend.eye(count, params.dtype)
    # One partial derivative, which is a vector, stands for those in all parameters.
    given = [Dual(params[..., j, :], {0: identity[j, :]}) for j in range(count)]
    duals = model.curve.to_x(Maths(xp), origin, unit, *given)
    slopes = [xp.broadcast_to(each.partials[0], params.shape[:-1]) for each in duals]
    return xp.stack([each.value for each in duals], axis=-2), xp.stack(slopes, axis=-2)
