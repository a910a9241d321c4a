"""The derivative of each result of a curve's fit is right, NaN or refused."""

import jax
import numpy as np
import pytest

import arrayfit as af

torch = pytest.importorskip("torch")
# torch warns of its own code the first time that forward mode runs.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script`")

rng = np.random.default_rng(4)
x = np.linspace(0.1, 3, 25)
y = 4 * np.exp(-1.2 * x) + 1 + rng.normal(0, 0.05, 25)
weights, move = rng.uniform(1, 3, 25), rng.normal(size=(3, 25)) / 10


def by_autograd(function):
    t = torch.zeros((), dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(function(t).sum(), t)[0]


def by_torch_jvp(function):
    zero = torch.zeros((), dtype=torch.float64)
    return torch.func.jvp(function, (zero,), (zero + 1,))[1].sum()


def by_torch_grad(function):
    return torch.func.grad(lambda t: function(t).sum())(torch.zeros((), dtype=torch.float64))


WAYS = {
    "autograd": (torch, by_autograd),
    "torch.func.grad": (torch, by_torch_grad),
    "torch.func.jvp": (torch, by_torch_jvp),
    "jax.grad": (jax.numpy, lambda function: jax.grad(lambda t: function(t).sum())(0.0)),
    "jax.jvp": (jax.numpy, lambda function: jax.jvp(function, (0.0,), (1.0,))[1].sum()),
}


@pytest.fixture(params=WAYS)
def way(request):
    """A library, and a function that finds a slope at zero in it."""
    with jax.enable_x64(True):
        yield WAYS[request.param]


def by_differences(function):
    return (function(1e-5) - function(-1e-5)).sum() / 2e-5


def along_a_path(xp, result, model="exponential", moving=(1, 1, 1)):
    data, moves = xp.asarray(np.stack([x, y, weights])), xp.asarray(move)

    def value(t):
        x, y, weights = (data[i] + t * moves[i] if moving[i] else data[i] for i in range(3))
        return result(af.fit_curve(model, x, y, weights=weights), x, y)

    return value


def exact_results(fit, x, y):
    return fit.params.sum() + fit.predict(x[:3]).sum() + fit.score(x, y).rmse


@pytest.mark.parametrize("moving", [(1, 1, 1), (0, 1, 0)])
def test_parameters_predictions_and_scores_are_right(way, moving):
    xp, slope = way
    want = by_differences(along_a_path(np, exact_results, moving=moving))
    assert float(slope(along_a_path(xp, exact_results, moving=moving))) == pytest.approx(want, 1e-5)


@pytest.mark.parametrize(
    "result", [lambda fit, x, _: fit.stderr, lambda fit, x, _: fit.interval(x)[1]]
)
def test_errors_and_intervals_are_nan(way, result):
    xp, slope = way
    assert np.isnan(float(slope(along_a_path(xp, result, moving=(0, 1, 0)))))


def test_an_interval_is_nan_in_its_own_x(way):
    xp, slope = way
    fit = af.fit_curve("exponential", xp.asarray(x), xp.asarray(y))
    assert np.isnan(float(slope(lambda t: fit.interval(xp.asarray(x) + t)[0])))


def test_a_failed_member_is_nan_and_spares_the_others():
    Y = torch.tensor(np.stack([x / (1 + x), x**2]), requires_grad=True)
    with pytest.warns(af.ConvergenceWarning):
        fit = af.fit_curve("michaelis_menten", x, Y)
    (together,) = torch.autograd.grad(fit.params.sum(), Y)
    (alone,) = torch.autograd.grad(af.fit_curve("michaelis_menten", x, Y[0]).params.sum(), Y)
    np.testing.assert_allclose(together[0], alone[0], atol=1e-8)
    assert together[1].isnan().all()


@pytest.mark.parametrize("result", [lambda fit: fit.params, lambda fit: fit.predict(x[:2])])
def test_what_a_model_captures_is_nan_or_refused(way, result):
    xp, slope = way

    def value(t):
        model = lambda x, a, c: a * xp.exp(-(1 + t) * x) + c  # noqa: E731
        return result(af.fit_curve(model, xp.asarray(x), xp.asarray(y))) + t

    if slope is by_autograd:
        assert np.isnan(float(slope(value)))
    else:
        with pytest.raises(TypeError, match="no derivative"):
            slope(value)


def test_a_captured_parameter_leaves_the_derivative_in_the_data_right():
    rate, data = torch.tensor(1.2, requires_grad=True), torch.tensor(y, requires_grad=True)
    fit = af.fit_curve(lambda x, a: a * torch.exp(-rate * x), torch.tensor(x), data)
    column = np.exp(-1.2 * x)
    (got,) = torch.autograd.grad(fit.params[0], data)
    np.testing.assert_allclose(got, column / (column @ column), rtol=1e-5)


def test_a_numpy_function_that_captures_a_tracer_is_refused():
    def value(rate):
        return af.fit_curve(lambda x, a: a * jax.numpy.exp(-rate * x), x, y).params[0] * rate

    with pytest.raises(TypeError, match="no derivative"):
        jax.grad(value)(1.0)


@pytest.mark.parametrize("named", [True, False])
def test_data_from_outside_a_torch_transformation(named):
    model = "exponential" if named else lambda x, a, b, c: a * torch.exp(-b * x) + c
    rows, values = torch.tensor(x), torch.tensor(y)

    def results(y):
        fit = af.fit_curve(model, rows, y)
        return fit.params[1] + fit.predict(rows[:1])[0] + fit.score(rows, y).mse

    want = torch.autograd.functional.jacobian(results, values)
    np.testing.assert_allclose(torch.func.grad(results)(values), want, atol=1e-9)
    both = torch.func.vmap(torch.func.grad(results))(torch.stack([values, values]))
    np.testing.assert_allclose(both[1], want, atol=1e-7)


def test_a_summary_is_refused_unless_the_fit_is_detached(way):
    xp, slope = way

    def value(t, detach):
        fit = af.fit_curve("exponential", xp.asarray(x), xp.asarray(y) * (1 + t))
        return t * float((fit.detach() if detach else fit).summary().sigma)

    sigma = af.fit_curve("exponential", x, y).summary().sigma
    if slope is not by_autograd:  # under which NumPy's numbers are plainly constants
        with pytest.raises(TypeError, match="differentiated"):
            slope(lambda t: value(t, False))
    if slope is by_autograd or xp is not torch:
        assert float(slope(lambda t: value(t, True))) == pytest.approx(sigma)


def test_a_start_that_requires_grad_is_a_constant():
    start = torch.tensor([3.0, -1, 0], dtype=torch.float64, requires_grad=True)
    fit = af.fit_curve("exponential", torch.tensor(x), torch.tensor(y), start=start)
    assert not fit.params.requires_grad
    np.testing.assert_allclose(fit.params, af.fit_curve("exponential", x, y).params, rtol=1e-6)
