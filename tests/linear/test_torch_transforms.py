"""Fits under autograd, `torch.func` and `torch.compile`."""

import copy
from functools import partial

import numpy as np
import pytest
from oracle import exact_fit
from paths import NEEDS_QR, PATHS, exact_derivatives
from problems import hard, ordinary

import arrayfit as af

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.filterwarnings("ignore::arrayfit.RankWarning"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.script.*"),  # from torch's own imports
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def tensor(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch sees no CUDA device")
    return partial(torch.tensor, device=request.param)


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        (name, solver)
        for name in PATHS
        for solver in ("auto", "normal", "lstsq", "gradient")
        if not (solver == "normal" and name in NEEDS_QR)
    ],
)
def test_autograd_to_third_order(tensor, name, solver):
    t = tensor(np.float64(0), requires_grad=True)
    value, got = PATHS[name].value(t, tensor, solver), []
    for _ in range(3):
        (value,) = torch.autograd.grad(value, t, create_graph=True)
        got.append(value.item())
    np.testing.assert_allclose(got, exact_derivatives(PATHS[name]), rtol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "gradient"])
@pytest.mark.parametrize("name", ["ridge", "deficient", "wide ridge"])
def test_func_transforms(tensor, name, solver):
    function, func = partial(PATHS[name].value, convert=tensor, solver=solver), torch.func
    first, second, _ = exact_derivatives(PATHS[name])
    t = tensor(np.float64(0))
    for transformed, want in [
        (func.jacfwd(function), first),
        (lambda t: func.vmap(func.grad(function))(t.expand(2))[1], first),
        (func.grad(lambda t: func.vmap(function)(t.expand(2)).mean()), first),
        (func.hessian(function), second),
        (func.jacfwd(func.jacfwd(function)), second),
        (func.jacrev(func.jacfwd(function)), second),
    ]:
        assert transformed(t).item() == pytest.approx(want, rel=1e-6)


def test_dual_tensors(tensor):
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        t = forward.make_dual(tensor(np.float64(0)), tensor(np.float64(1)))
        tangent = forward.unpack_dual(PATHS["ridge"].value(t, tensor)).tangent
    assert tangent.item() == pytest.approx(exact_derivatives(PATHS["ridge"])[0], rel=1e-6)


def test_gradient_at_repeated_singular_values(cases):
    case = cases.gradient_orthogonal_design()
    A = torch.tensor(case["A"], requires_grad=True)
    af.lstsq(A, case["y"]).sum().backward()
    np.testing.assert_allclose(A.grad, case["want"], atol=1e-14)


def test_backward_takes_no_square_of_the_rows(tensor):
    X, y = ordinary(n=500_000, p=2)
    y = tensor(y, requires_grad=True)
    af.fit(tensor(X), y).intercept.backward()
    assert y.grad.sum().item() == pytest.approx(1)  # raising every y by 1 raises the intercept by 1


def test_vmap_keeps_the_accuracy(tensor):
    problems = [hard(seed, "float64") for seed in range(12)]
    X, y, weights = (tensor(np.stack(part)) for part in zip(*problems, strict=True))
    fit = torch.func.vmap(lambda X, y, weights: af.fit(X, y, weights=weights))(X, y, weights)
    assert list(fit.status) == ["ok"] * 12
    for problem, coef in zip(problems, fit.coef.cpu().numpy(), strict=True):
        assert exact_fit(*problem).error(coef) <= 1


def test_a_fit_is_a_pytree(tensor):
    X, y = map(tensor, ordinary(batch=(3,)))
    fit = af.fit(X, y)
    mse = torch.func.vmap(lambda fit, X, y: fit.score(X, y).mse)(fit, X, y)
    torch.testing.assert_close(mse, ((fit.predict(X) - y) ** 2).mean(dim=1))


def test_vmap_over_one_column_with_a_bad_member():
    x = torch.arange(15.0).reshape(3, 5)
    y = 2 * x
    y[1, 0] = torch.nan
    fit = torch.func.vmap(af.fit)(x, y)
    np.testing.assert_allclose(fit.coef, [[2], [np.nan], [2]], rtol=1e-6)
    assert fit.converged.tolist() == [True, False, True]


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch hides this one from users
def test_compile_gives_the_eager_answers():
    X, y = ordinary(dtype="float32")
    X[:, 0] += 1e4

    def loss(X, y):
        fit = af.fit(X * 2, y, penalty=af.Ridge(0.1))
        return af.metrics.mse(y, fit.predict(X * 2)) + fit.coef.sum() + af.lstsq(X, y).sum()

    results = []
    for function in (loss, torch.compile(loss, backend="aot_eager")):
        live = torch.tensor(X, requires_grad=True)
        value = function(live, torch.tensor(y))
        results.append((value, *torch.autograd.grad(value, live)))
    torch.testing.assert_close(*results)


@pytest.fixture
def reduced_precision():
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("setting", ["autocast", "reduced_precision"])
def test_precision_settings_change_nothing(tensor, setting, native, request, monkeypatch):
    if native:
        monkeypatch.setattr("arrayfit.backends.torch.TorchBackend._is_on_host", lambda *_: False)
    X, Y = ordinary(n=3000, p=40, k=40, dtype="float32")

    def run(dtype):
        live = tensor(X.astype(dtype), requires_grad=True)
        fitted = af.fit(live, tensor(Y.astype(dtype))).predict(live[:100])
        return fitted.double(), torch.autograd.grad((fitted**2).sum(), live)[0].double()

    want = run("f8")
    if setting != "autocast":
        request.getfixturevalue(setting)
    with torch.autocast(want[0].device.type, enabled=setting == "autocast"):
        for got, exact in zip(run("f4"), want, strict=True):
            assert (got - exact).abs().max() < 1e-5 * exact.abs().max()


@pytest.mark.parametrize("trainable", [False, True])
def test_constant_tensors_inside_a_transformation(tensor, trainable):
    arrays = ordinary(n=30)
    X, y = map(tensor, arrays)
    X.requires_grad_(trainable)
    alpha, labels, before = tensor(2.0), tensor(np.arange(30) // 15), af.fit(X, y)

    def function(t):
        assert before.status == "ok"
        own = af.fit(X, y).coef.sum() + af.fit(X, y, penalty=af.Ridge(alpha)).intercept
        grouped = af.fit_groups(X, y * t, labels).intercept[0]
        return t * (own + af.metrics.mae(before.predict(X), y)) + grouped

    exact, (rows, targets) = exact_fit(*arrays), arrays
    want = exact.coef.sum() + exact_fit(*arrays, ridge=2).intercept
    want += np.abs(exact.fitted - targets).mean() + exact_fit(rows[:15], targets[:15]).intercept
    assert torch.func.grad(function)(tensor(np.float64(1))).item() == pytest.approx(want)


def test_vectorised_jacobian(tensor):
    X, y = ordinary(n=30)
    got = torch.autograd.functional.jacobian(
        lambda y: af.lstsq(tensor(X), y), tensor(y), vectorize=True
    )
    np.testing.assert_allclose(got.cpu(), np.linalg.pinv(X), atol=1e-12)


@pytest.mark.filterwarnings("ignore::arrayfit.ConvergenceWarning")
def test_removed_rows_and_an_empty_group_leave_the_gradient_of_a_score(tensor):
    X, y = ordinary(n=45)
    labels, weights = np.arange(45) // 15, np.r_[0, np.ones(29), np.zeros(15)]
    X[0, 1] = np.nan

    def validation(alpha, kept):
        rows, targets = tensor(X[kept]), tensor(y[kept])
        fit = af.fit_groups(
            rows, targets, labels[kept], weights=weights[kept], penalty=af.Ridge(alpha)
        )
        seen = labels[kept] < 2
        return (
            fit.score(rows[seen], targets[seen], weights[kept][seen], groups=labels[kept][seen])
            .mse[:2]
            .sum()
        )

    alpha = tensor(np.float64(3), requires_grad=True)
    (got,) = torch.autograd.grad(validation(alpha, slice(None)), alpha)
    above, below = (validation(3 + h, slice(1, 30)).item() for h in (1e-5, -1e-5))
    assert got.item() == pytest.approx((above - below) / 2e-5, rel=1e-6)


def test_a_detached_fit_can_be_copied():
    X = torch.randn(30, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    fit = af.fit(X, X.sum(1) ** 2)
    kept = copy.deepcopy(fit.detach())
    assert not kept.predict(X.detach()).requires_grad
    assert torch.equal(kept.coef, fit.coef)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)])
@pytest.mark.parametrize("light", [0, 1e-35, 1e-22, 1e-14, 1e-9, 1e-3])
def test_derivative_in_a_tiny_weight_of_a_wide_ridge(tensor, light, dtype, tolerance, intercept):
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(9, 30)).astype(dtype), rng.normal(size=9).astype(dtype)
    weights = np.r_[2, light, 3 * light, np.ones(6)].astype(dtype)

    def through_the_kernel(X, y, w):
        if intercept:
            X, y = X - w @ X / w.sum(), y - w @ y / w.sum()
        return X.T @ torch.linalg.solve(w[:, None] * (X @ X.T) + tensor(np.eye(9)) / 4, w * y)

    def fitted(X, y, w):
        return af.fit(X, y, weights=w, penalty=af.Ridge(0.25), intercept=intercept).coef

    gradients = []
    for solve, kind in [(fitted, dtype), (through_the_kernel, "float64")]:
        live = [tensor(a.astype(kind), requires_grad=True) for a in (X, y, weights)]
        gradients.append(torch.autograd.grad(solve(*live).square().sum(), live))
    for got, want in zip(*gradients, strict=True):
        assert (got - want).abs().max() < tolerance * want.abs().max()


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_vmap_of_intervals_and_diagnostics(tensor, cov):
    def results(X, y):
        fit = af.fit(X, y, cov=cov)
        return *fit.interval(X, "prediction"), *af.diagnostics(fit, X, y)

    X, y = map(tensor, ordinary(n=30, batch=(3,)))
    torch.testing.assert_close(torch.func.vmap(results)(X, y), results(X, y))


def test_vmap_of_a_metric_of_several_targets(tensor):
    X = tensor(ordinary(n=30, batch=(3,))[0])
    torch.testing.assert_close(torch.func.vmap(af.metrics.mae)(X, 2 * X), X.abs().mean((1, 2)))


def test_a_backward_pass_in_inference_mode(tensor):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 3)), tensor(rng.normal(size=20), requires_grad=True)
    total = af.fit(tensor(X), y).coef.sum()
    with torch.inference_mode():
        total.backward()
    expected = np.linalg.pinv(X - X.mean(axis=0)).sum(axis=0)
    np.testing.assert_allclose(y.grad.cpu(), expected, atol=1e-14)
