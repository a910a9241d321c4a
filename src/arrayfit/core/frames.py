"""Choosing the shift and the scale in which rows are read."""

from arrayfit.backends import Array, Backend, DType
from arrayfit.core.arithmetic import add_trees
from arrayfit.core.precision import Precision
from arrayfit.core.rows import Arrays, Block, Expansion, Frame, Rows
from arrayfit.core.weights import heaviest_row, read_weights

_SAMPLE_ROWS = 256


def open_rows(
    backend: Backend,
    arrays: Arrays,
    precision: Precision,
    intercept: bool,
    frame: Frame | None = None,
    expansion: Expansion | None = None,
) -> Rows:
    """The problem in the given frame, or in one that costs almost nothing and suits most data.

    Its shift is the mean of a sample. Without an intercept there can be none.
    """
    X, Y, alpha = arrays.X, arrays.Y, arrays.alpha
    weights = read_weights(backend, arrays.weights)
    if alpha is not None:
        alpha = backend.cast(alpha, backend.wide)
        alpha = alpha if weights is None else alpha / backend.cast(weights.largest, backend.wide)
    rows = Rows(backend, precision, intercept, X, Y, weights, frame or Frame(None, None), alpha)
    if expansion is not None:
        rows = rows._replace(expansion=expansion)
        if rows.is_wide:  # read by columns too, and no larger than its factor
            X = backend.map_rows(expansion.columns, (X,), rows.block_rows)
            rows = rows._replace(X=X, expansion=None)
    if frame is not None:
        return rows

    x_dtype = precision.dtype(backend)
    y_dtype = x_dtype if x_dtype == backend.wide else backend.float_for(Y.dtype)
    if not intercept:
        zeros = (
            backend.full((*X.shape[:-2], 1, columns), 0, dtype)
            for columns, dtype in ((rows.p, x_dtype), (rows.k, y_dtype))
        )
        return rows._replace(frame=Frame(*zeros))
    return rows._replace(frame=Frame(*_means(rows.sample(_SAMPLE_ROWS), x_dtype, y_dtype)))


def _means(sample: Rows, x_dtype: DType, y_dtype: DType) -> tuple[Array, Array]:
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
            total = backend.matmul(share, root)
        return total, backend.matmul(share, X), backend.matmul(backend.cast(share, y_dtype), Y)

    weight, x_mean, y_mean = backend.reduce_rows(
        sum_block, add_trees, sample.arrays, sample.block_rows
    )
    if weight is not None:
        x_mean, y_mean = x_mean / weight, y_mean / backend.cast(weight, y_dtype)
    return backend.rounded(x_mean), backend.rounded(y_mean)


def exact_frame(rows: Rows) -> Frame:
    """A frame from all rows: the shift is the mean, and each column's largest value is near 1.

    A constant column reads as exactly zero.
    """
    backend, xp = rows.backend, rows.backend.xp
    x_shift, y_shift, _ = rows.frame
    if rows.intercept:  # the heaviest row lies within √n standard deviations of the mean
        heaviest = rows.design(heaviest_row(backend, rows.X, rows.arrays[2]))
        x_shift = backend.rounded(backend.cast(heaviest, x_shift.dtype))
        y_shift = backend.cast(heaviest_row(backend, rows.Y, rows.arrays[2]), y_shift.dtype)

    def largest(block: Block) -> Array:
        sizes = [xp.max(xp.abs(part), axis=-2, keepdims=True) for part in (block.X, block.Y)]
        return xp.concat(sizes, axis=-1)

    tiny = rows.precision.tiny
    extent = rows._replace(frame=Frame(x_shift, y_shift)).reduce(largest, xp.maximum)
    extent = xp.where(extent > tiny, xp.clip(extent, max=1 / tiny), 1.0)
    anchored = Frame(x_shift, y_shift, 2.0 ** -xp.round(xp.log2(extent)))
    if not rows.intercept:
        return anchored

    rows = rows._replace(frame=anchored)
    weight, x_sum, y_sum = rows.reduce(
        lambda block: tuple(backend.cross(block.constant, part) for part in block)
    )
    x_scale, y_scale = frame_scales(rows)
    x_shift = x_shift + backend.cast(x_sum / weight / x_scale, x_shift.dtype)
    y_shift = y_shift + backend.cast(y_sum / weight / y_scale, y_shift.dtype)
    return Frame(backend.rounded(x_shift), backend.rounded(y_shift), anchored.scale)


def frame_scales(rows: Rows) -> tuple[Array, Array]:
    """The frame's scales for X and for Y, as rows in the widest float."""
    backend, scale = rows.backend, rows.frame.scale
    if scale is None:
        scale = backend.full((*rows.X.shape[:-2], 1, rows.p + rows.k), 1, backend.wide)
    scale = backend.cast(scale, backend.wide)
    return scale[..., : rows.p], scale[..., rows.p :]
