"""The rows that a score leaves out, and those that it refuses."""

from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend, backend_of
from arrayfit.inputs.arrays import check_shapes, numeric_array, row_shape, shared_backend
from arrayfit.inputs.bad_values import ALL_ZERO_WEIGHTS, require_valid_rows
from arrayfit.linalg.weights import without_missing
from arrayfit.metrics import Scores


def complete_weights(X: Array, y: Any, weights: Any) -> Array | None:
    """The weights, with zero for each row that holds a NaN."""
    y, rows = numeric_array(y, "y"), row_shape(X)
    if weights is not None:
        weights = numeric_array(weights, "weights")
        if tuple(weights.shape) == rows[-1:] != rows:  # the same for all members of a batch
            weights = backend_of(weights).xp.broadcast_to(weights, rows)
    check_shapes(X, y, weights, ("X", "y"))
    backend = shared_backend({"X": X, "y": y, "weights": weights})
    return backend.call(_complete_weights, (X, y, weights), None)


def _complete_weights(backend: Backend, arrays: tuple[Array, ...], _: None) -> Array | None:
    X, y, weights = arrays
    X = X[:, None] if X.ndim == 1 else X
    Y = y[..., None] if y.ndim < X.ndim else y
    kept = without_missing(backend, X, Y, None if weights is None else weights[..., None])
    return None if kept is None else kept[..., 0]


def checked_scores(scores: Scores, X: Array, y: Any, weights: Any) -> Scores:
    """Raise if the rows are why a score is not finite. A failed fit's scores are just NaN."""
    backend = backend_of(scores.mae)
    if backend.is_concrete(scores.mae) and not np.isfinite(backend.to_host(scores.mae)).all():
        weights = None if weights is None else numeric_array(weights, "weights")
        require_valid_rows({"X": X, "y": numeric_array(y, "y")}, weights)
        if weights is not None and not backend_of(weights).to_host(weights).any():
            raise ValueError(ALL_ZERO_WEIGHTS)
    return scores
