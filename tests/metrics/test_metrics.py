"""The four metrics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from libraries import host
from sklearn import metrics as peer

import arrayfit as af

PEERS = (
    peer.mean_squared_error,
    peer.root_mean_squared_error,
    peer.mean_absolute_error,
    peer.r2_score,
)
OURS = (af.metrics.mse, af.metrics.rmse, af.metrics.mae, af.metrics.r2)


def values(shape, dtype="float64"):
    rng = np.random.default_rng(0)
    y = rng.normal(2, 3, shape)
    return y.astype(dtype), (y + rng.normal(size=shape)).astype(dtype)


def expected(y, pred, weights=None):
    return [metric(y.astype(float), pred.astype(float), sample_weight=weights) for metric in PEERS]


@pytest.mark.parametrize("shape", [(700,), (700, 3), (700, 20)])
@pytest.mark.parametrize("weighted", [False, True])
def test_agree_with_scikit_learn(lib, shape, weighted, small_blocks):
    y, pred = values(shape, lib.widest)
    weights = np.random.default_rng(1).integers(0, 3, 700).astype("f4") if weighted else None
    want, rel = expected(y, pred, weights), 1e-13 if lib.float64 else 1e-6
    scores = lib.call(af.metrics.evaluate, y, pred, weights=weights)
    assert [host(score) for score in scores] == pytest.approx(want, rel=rel)
    singles = [host(lib.call(metric, y, pred, weights=weights)) for metric in OURS]
    assert singles == pytest.approx(want, rel=rel)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_axis_names_the_rows_and_keeps_the_others(lib, axis):
    y, pred = values((4, 5, 6), "float32")
    weights = np.arange(y.shape[axis], dtype="f4")
    scores = lib.call(af.metrics.evaluate, y, pred, weights=weights, axis=axis)
    y, pred = np.moveaxis(y, axis, -1), np.moveaxis(pred, axis, -1)
    for index in np.ndindex(y.shape[:-1]):
        want = expected(y[index], pred[index], weights)
        assert [host(score)[index] for score in scores] == pytest.approx(want, rel=1e-5)


def test_weights_for_each_member():
    y, pred = values((3, 9, 2))
    weights = np.random.default_rng(2).random((3, 9))
    want = np.einsum("mnk,mn->mk", (y - pred) ** 2, weights) / weights.sum(axis=1)[:, None]
    np.testing.assert_allclose(af.metrics.mse(y, pred, weights=weights, axis=1), want)


@pytest.mark.parametrize("sign", [-1, 1])
def test_tiny_and_huge_units(lib, sign):
    for dtype in lib.dtypes:
        y, pred = values(300, dtype)
        unit = np.array(2.0 ** (sign * (90 if dtype == "float32" else 800)), dtype)
        _, rmse, mae, r2 = map(host, lib.call(af.metrics.evaluate, y * unit, pred * unit))
        assert [rmse / unit, mae / unit, r2] == pytest.approx(expected(y, pred)[1:], rel=1e-6)


def test_long_integers_are_subtracted_exactly(lib):
    start, dtype = (2**63 + 12345, "u8") if lib.float64 else (2**31 + 12345, "u4")
    steps = np.arange(10, dtype=dtype)
    y, pred = steps + np.array(start, dtype), steps[::-1] + np.array(start, dtype)
    scores = [host(score) for score in lib.call(af.metrics.evaluate, y, pred)]
    assert scores == pytest.approx(expected(steps, steps[::-1]), rel=1e-6)


def test_a_hundred_million_float32_values(lib):
    if lib.module == "array_api_strict":
        pytest.skip("a reference library, not built for this size")
    y, pred = values(1000, "float32")
    y, pred = y + np.float32(1e4), pred + np.float32(1e4)
    scores = lib.call(af.metrics.evaluate, np.tile(y, 100_000), np.tile(pred, 100_000))
    assert [host(score) for score in scores] == pytest.approx(expected(y, pred), rel=2e-6)


def test_r2_of_a_target_that_is_constant_where_it_counts(lib):
    y, weights = np.array([9, 0.1, 0.1, 0.1], "f4"), np.array([0, 0.3, 0.7, 1.1], "f4")
    assert np.isnan(host(lib.call(af.metrics.r2, y, y + 1, weights=weights)))


def plain(y, pred, weights, xp):
    mse = (weights * (y - pred) ** 2).sum() / weights.sum()
    variance = (weights * (y - (weights * y).sum() / weights.sum()) ** 2).sum() / weights.sum()
    return mse, mse**0.5, (weights * xp.abs(y - pred)).sum() / weights.sum(), 1 - mse / variance


@pytest.mark.parametrize("which", range(4))
def test_jax_derivatives(which):
    arguments = np.stack([*values(6), np.arange(6.0)])
    with jax.enable_x64(True):
        for derive in (jax.grad, jax.hessian):
            ours = jax.jit(derive(lambda a: OURS[which](a[0], a[1], weights=a[2])))(arguments)
            want = derive(lambda a: plain(*a, jnp)[which])(arguments)
            np.testing.assert_allclose(ours, want, atol=1e-13)


@pytest.mark.parametrize("which", range(4))
def test_torch_derivatives(which):
    torch = pytest.importorskip("torch")
    a = torch.tensor(np.stack([*values(6), np.arange(6.0)]), requires_grad=True)
    (ours,) = torch.autograd.grad(OURS[which](a[0], a[1], weights=a[2]), a)
    np.testing.assert_allclose(ours, torch.autograd.grad(plain(*a, torch)[which], a)[0], atol=1e-13)


def test_gradients_at_a_perfect_fit_are_finite():
    y = jnp.arange(4.0)
    for metric in OURS:
        assert np.isfinite(jax.grad(lambda pred, metric=metric: metric(y, pred))(y)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_pred": [1, 2]}, r"y_true has shape \(3,\) but y_pred has shape \(2,\)"),
        ({"y_pred": [[1, 2, 3]]}, "same shape"),
        ({"y_true": [], "y_pred": []}, "no rows"),
        ({"y_pred": [1, np.nan, 3]}, "y_pred has NaN at row 1"),
        ({"y_true": [1, 2, np.inf]}, "y_true has infinity at row 2"),
        ({"weights": [1, -1, 1]}, "weights is negative at row 1"),
        ({"weights": [0, 0, 0]}, "weights are all zero"),
        ({"weights": [1, 1]}, "one weight for each of the 3 rows"),
        ({"axis": 1}, "axis=1 is not an axis"),
        ({"y_true": np.ones((2, 2, 2)), "y_pred": np.ones((2, 2, 2))}, "Pass axis="),
    ],
)
def test_bad_input(arguments, message):
    for metric in (*OURS, af.metrics.evaluate):
        with pytest.raises(ValueError, match=message):
            metric(**({"y_true": [1, 2, 3], "y_pred": [1, 2, 4]} | arguments))


def test_the_ends_of_the_float_range():
    no_data = np.finfo(float).min
    scores = af.metrics.evaluate([1, 2, 3, no_data], [1.1, 2, 3, 0], weights=[1, 1, 1, 0])
    assert scores == pytest.approx([0.01 / 3, 0.1 / 3**0.5, 0.1 / 3, 0.995])
    assert af.metrics.rmse([1e308, 1e308], [0, 0]) == pytest.approx(1e308)
