"""Choosing the shift and the scale in which rows are read."""

from arrayfit.backends import Array, Backend, DType
from arrayfit.backends.precision import Precision
from arrayfit.linalg.arithmetic import add_trees
from arrayfit.linalg.problem import Arrays, Block, Expansion, Frame, Problem
from arrayfit.linalg.weights import heaviest_row, read_weights

_SAMPLE_ROWS = 256


def pose_problem(
    backend: Backend,
    arrays: Arrays,
    precision: Precision,
    intercept: bool,
    frame: Frame | None = None,
    expansion: Expansion | None = None,
) -> Problem:
    """The problem in the given frame, or in one that costs almost nothing and suits most data.

    Its shift is the mean of a sample. Without an intercept there can be none.
    """
    X, Y, alpha = arrays.X, arrays.Y, arrays.alpha
    weights = read_weights(backend, arrays.weights)
    if alpha is not None:
        alpha = backend.cast(alpha, backend.highest)
        alpha = alpha if weights is None else alpha / backend.cast(weights.largest, backend.highest)
    problem = Problem(
        backend, precision, intercept, X, Y, weights, frame or Frame(None, None), alpha
    )
    if expansion is not None:
        problem = problem._replace(expansion=expansion)
        if problem.is_wide:  # read by columns too, and no larger than its factor
            X = backend.blocks.map_rows(expansion.columns, (X,), problem.block_rows)
            problem = problem._replace(X=X, expansion=None)
    if frame is not None:
        return problem

    x_dtype = precision.dtype(backend)
    y_dtype = x_dtype if x_dtype == backend.highest else backend.float_for(Y.dtype)
    if not intercept:
        zeros = (
            backend.full((*X.shape[:-2], 1, columns), 0, dtype)
            for columns, dtype in ((problem.p, x_dtype), (problem.k, y_dtype))
        )
        return problem._replace(frame=Frame(*zeros))
    return problem._replace(frame=Frame(*_means(problem.sample(_SAMPLE_ROWS), x_dtype, y_dtype)))


def _means(sample: Problem, x_dtype: DType, y_dtype: DType) -> tuple[Array, Array]:
    backend = sample.backend

    def sum_block(X: Array, Y: Array, weights: Array | None) -> tuple[Array, ...]:
        """Over the number of rows, so that nothing overflows."""
        X, Y = backend.cast(sample.design(X), x_dtype), backend.cast(Y, y_dtype)
        if weights is None:
            share, total = backend.full((1, X.shape[-2]), 1 / sample.n, x_dtype), None
        else:
            root = sample.root_weights(weights)
            X, Y = sample.weigh(X, root), sample.weigh(Y, backend.cast(root, y_dtype))
            share = root.mT / sample.n
            total = backend.linalg.matmul(share, root)
        return (
            total,
            backend.linalg.matmul(share, X),
            backend.linalg.matmul(backend.cast(share, y_dtype), Y),
        )

    weight, x_mean, y_mean = backend.blocks.reduce_rows(
        sum_block, add_trees, sample.arrays, sample.block_rows
    )
    if weight is not None:
        x_mean, y_mean = x_mean / weight, y_mean / backend.cast(weight, y_dtype)
    return backend.rounded(x_mean), backend.rounded(y_mean)


def exact_frame(problem: Problem) -> Frame:
    """A frame from all rows: the shift is the mean, and each column's largest value is near 1.

    A constant column reads as exactly zero.
    """
    backend, xp = problem.backend, problem.backend.xp
    x_shift, y_shift, _ = problem.frame
    if problem.intercept:  # the heaviest row lies within √n standard deviations of the mean
        heaviest = problem.design(heaviest_row(backend, problem.X, problem.arrays[2]))
        x_shift = backend.rounded(backend.cast(heaviest, x_shift.dtype))
        y_shift = backend.cast(heaviest_row(backend, problem.Y, problem.arrays[2]), y_shift.dtype)

    def largest(block: Block) -> Array:
        sizes = [xp.max(xp.abs(part), axis=-2, keepdims=True) for part in (block.X, block.Y)]
        return xp.concat(sizes, axis=-1)

    tiny = problem.precision.tiny
    extent = problem._replace(frame=Frame(x_shift, y_shift)).reduce(largest, xp.maximum)
    extent = xp.where(extent > tiny, xp.clip(extent, max=1 / tiny), 1.0)
    anchored = Frame(x_shift, y_shift, 2.0 ** -xp.round(xp.log2(extent)))
    if not problem.intercept:
        return anchored

    problem = problem._replace(frame=anchored)
    weight, x_sum, y_sum = problem.reduce(
        lambda block: tuple(backend.linalg.cross(block.constant, part) for part in block)
    )
    x_scale, y_scale = frame_scales(problem)
    x_shift = x_shift + backend.cast(x_sum / weight / x_scale, x_shift.dtype)
    y_shift = y_shift + backend.cast(y_sum / weight / y_scale, y_shift.dtype)
    return Frame(backend.rounded(x_shift), backend.rounded(y_shift), anchored.scale)


def frame_scales(problem: Problem) -> tuple[Array, Array]:
    """The frame's scales for X and for Y, as rows in the highest precision."""
    backend, scale = problem.backend, problem.frame.scale
    if scale is None:
        scale = backend.full((*problem.X.shape[:-2], 1, problem.p + problem.k), 1, backend.highest)
    scale = backend.cast(scale, backend.highest)
    return scale[..., : problem.p], scale[..., problem.p :]
