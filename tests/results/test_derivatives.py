"""The derivative of each public result is right, NaN or refused, as docs/transforms.md lists them.

The six entries of t move one argument each. Central differences of NumPy fits are the oracle.
"""

import gc
import pickle
import weakref
from functools import cache, partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from libraries import host

import arrayfit as af

pytestmark = [
    pytest.mark.filterwarnings("ignore::arrayfit.RankWarning"),
    pytest.mark.filterwarnings("ignore::arrayfit.GridWarning"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.script.*"),  # from torch's own imports
]

ARGUMENTS = ("X", "y", "weights", "alpha", "new", "captured")
OF_THE_FIT = {"X", "y", "weights", "alpha", "captured"}
GROUPS = np.repeat([0, 1], [13, 23])


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def moved(t, convert, only=ARGUMENTS):
    """The arguments at t. Those outside `only` do not depend on it."""
    rng = np.random.default_rng(3)
    X, new = rng.normal([1, -2], 1, (36, 2)), rng.normal([1, -2], 0.5, (4, 2))
    y = X @ [1.5, -0.7] + np.sin(2 * X[:, 0]) + rng.standard_t(3, 36) / 3
    values = (X, y, rng.uniform(1, 3, 36), np.array(0.2), new, np.array(0.8))
    found = {}
    for i, (name, value) in enumerate(zip(ARGUMENTS, values, strict=True)):
        direction = convert(np.asarray(rng.normal(size=value.shape)))
        found[name] = convert(value) + t[i] * direction if name in only else convert(value)
    return SimpleNamespace(**found, convert=convert)


def of_line(fit, a, columns=slice(None)):
    new = a.new[:, columns]
    scores = fit.score(new, a.y[:4], a.weights[:4])._asdict()
    return {"coef": fit.coef, "intercept": fit.intercept, "predict": fit.predict(new), **scores}


def least_squares(a, **options):
    fit = af.fit(a.X, a.y, weights=a.weights, **options)
    rows = af.diagnostics(fit, a.X, a.y, a.weights)._asdict()
    return of_line(fit, a) | {
        **{f"diagnostics.{name}": values for name, values in rows.items()},
        "confidence": fit.interval(a.new)[1],
        "prediction": fit.interval(a.new, "prediction", weights=a.new[:, 0] ** 2)[0],
        "condition": fit.condition,
    }


def linear(a, columns=slice(None), **options):
    return of_line(af.fit(a.X[:, columns], a.y, weights=a.weights, **options), a, columns)


def robust(a, loss):
    fit = af.fit(a.X, a.y, weights=a.weights, loss=loss)
    others = {"scale": fit.scale, "robust_weights": fit.robust_weights}
    return of_line(fit, a) | others | {"confidence": fit.interval(a.new)[0]}


def descent(a, **options):
    solver = af.GradientDescent(tol=1e-12)
    fit = af.fit(a.X, a.y, weights=a.weights, penalty=af.Ridge(a.alpha), solver=solver, **options)
    return of_line(fit, a) | {"history": fit.history[1]}


def grouped(a):
    fit, labels = af.fit_groups(a.X, a.y, GROUPS, weights=a.weights), np.array([1, 0, 0, 1])
    return {
        "coef": fit.coef,
        "predict": fit.predict(a.new, labels),
        "mse": fit.score(a.X, a.y, groups=GROUPS).mse,
        "confidence": fit.interval(a.new, groups=labels)[0],
        "condition": fit.condition,
    }


def streamed(a, penalty, **options):
    fixed = moved(None, a.convert, only=())
    accumulator = af.Accumulator()
    for rows in (slice(20), slice(20, None)):
        accumulator.merge(
            af.Accumulator().update(fixed.X[rows], fixed.y[rows], fixed.weights[rows])
        )
    return accumulator, lambda a: of_line(accumulator.fit(penalty=penalty(a.alpha), **options), a)


def smooth_loss(prediction, target):
    return jax.numpy.sqrt(1 + (prediction - target) ** 2)


def deficient_polynomial(a):
    x = a.X[np.arange(36) % 3, 0]
    fit = af.fit(x, a.y, basis=af.Polynomial(4))
    return {"coef": fit.coef, "intercept": fit.intercept, "predict": fit.predict(a.new[:, 0])}


FITS = {
    "least squares": least_squares,
    "HC1": partial(least_squares, cov="HC1"),
    "lstsq": lambda a: {"coef": af.lstsq(a.X, a.y)},
    "metrics": lambda a: af.metrics.evaluate(a.y, a.X[:, 0], weights=a.weights)._asdict(),
    "ridge": lambda a: linear(a, penalty=af.Ridge(a.alpha)),
    "standardised": lambda a: linear(a, penalty=af.Ridge(a.alpha, standardize=True)),
    "lasso": lambda a: linear(a, penalty=af.Lasso(a.alpha)),
    "elastic net": lambda a: linear(a, penalty=af.ElasticNet(a.alpha, standardize=True)),
    "positive": partial(linear, positive=True),
    "Huber": partial(robust, loss=af.Huber()),
    "bisquare": partial(robust, loss=af.Bisquare()),
    "gradient": descent,
    "own loss": partial(descent, loss=smooth_loss),
    "groups": grouped,
    "polynomial": partial(linear, basis=af.Polynomial(2)),
    "deficient polynomial": deficient_polynomial,
    "Fourier": partial(linear, basis=af.Fourier(1, 7.0)),
    "knots at quantiles": partial(linear, columns=0, basis=af.Spline(2)),
    "given knots": partial(linear, basis=af.Spline([1.0]), columns=0),
    "functions": lambda a: linear(a, basis=[lambda x: x, lambda x: 2 ** (a.captured * x[:, 0])]),
}
STREAMS = {
    "streamed ridge": partial(streamed, penalty=af.Ridge),
    "streamed lasso": partial(streamed, penalty=af.Lasso),
    "streamed, standardised": partial(
        streamed, penalty=partial(af.Ridge, standardize=True), intercept=False
    ),
}
KNOWN = {"coef", "intercept", "predict", "diagnostics.fitted", "diagnostics.residual"}
KNOWN |= set(af.Scores._fields)


def totals(kind, convert):
    """The function from t to one number for each result."""
    results = FITS.get(kind) or STREAMS[kind](moved(None, convert, only=()))[1]

    def total(values):
        values = values.reshape(-1)
        return values @ convert(np.cos(np.arange(len(values))))

    return lambda t: {name: total(values) for name, values in results(moved(t, convert)).items()}


@cache
def differences(kind):
    function, h = totals(kind, np.asarray), 1e-5
    pairs = [(function(h * step), function(-h * step)) for step in np.eye(len(ARGUMENTS))]
    return {
        name: np.array([(a[name] - b[name]) / (2 * h) for a, b in pairs]) for name in pairs[0][0]
    }


def in_jax(transform):
    return lambda make: transform(make(jax.numpy.asarray))(jax.numpy.zeros(len(ARGUMENTS)))


def in_torch(jacobian):
    def run(make):
        torch = pytest.importorskip("torch")
        return jacobian(torch, make(torch.tensor), torch.zeros(len(ARGUMENTS), dtype=torch.float64))

    return run


def by_autograd(torch, function, t):
    found = function(t.requires_grad_())
    return {name: torch.autograd.grad(v, t, retain_graph=True)[0] for name, v in found.items()}


def by_dual_tensors(torch, function, t):
    forward, columns = torch.autograd.forward_ad, []
    for direction in torch.eye(len(t), dtype=t.dtype):
        with forward.dual_level():
            found = function(forward.make_dual(t, direction))
            columns.append({name: forward.unpack_dual(v).tangent for name, v in found.items()})
    return {name: torch.stack([column[name] for column in columns]) for name in columns[0]}


MODES = {
    "jax-reverse": in_jax(jax.jacrev),
    "jax-forward": in_jax(jax.jacfwd),
    "jax-jit": in_jax(lambda function: jax.jit(jax.jacrev(function))),
    "torch-autograd": in_torch(by_autograd),
    "torch-dual": in_torch(by_dual_tensors),
    "torch-func-reverse": in_torch(lambda torch, function, t: torch.func.jacrev(function)(t)),
    "torch-func-forward": in_torch(lambda torch, function, t: torch.func.jacfwd(function)(t)),
}


def _case(kind, mode):
    """JAX compiles for seconds, so the quick set has only some of its cases."""
    quick = mode.startswith("torch") and kind != "own loss"
    quick |= (kind, mode) in [("least squares", "jax-jit"), ("streamed ridge", "jax-reverse")]
    return pytest.param(kind, mode, marks=[] if quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "mode"), [_case(kind, mode) for kind in (*FITS, *STREAMS) for mode in MODES]
)
def test_each_derivative_is_right_or_nan(kind, mode):
    jacobian = MODES[mode](partial(totals, kind))
    for name, want in differences(kind).items():
        got = host(jacobian[name])
        may_be_nan = [name not in KNOWN and each in OF_THE_FIT for each in ARGUMENTS]
        compared = ~(np.isnan(got) & may_be_nan)
        if name == "history":  # each fit has its own preconditioner, so only NaN can be right
            assert np.isnan(got[:4]).all()
        else:
            np.testing.assert_allclose(got[compared], want[compared], 1e-5, 1e-6, err_msg=name)


@pytest.mark.parametrize("mode", ["jax-forward", "torch-autograd", "torch-func-reverse"])
def test_an_interval_of_a_constant_fit_is_differentiable_in_the_new_rows(mode):
    def make(convert):
        fixed = moved(None, convert, only=())
        fit = af.fit(fixed.X, fixed.y)
        return lambda t: {"upper": fit.interval(moved(t, convert).new, "prediction")[1].sum()}

    step, function = 1e-5 * np.eye(6)[4], make(np.asarray)
    want = (function(step)["upper"] - function(-step)["upper"]) / 2e-5
    np.testing.assert_allclose(host(MODES[mode](make)["upper"]), np.eye(6)[4] * want, rtol=1e-7)


@pytest.mark.parametrize("mode", ["torch-autograd", "torch-func-forward"])
def test_an_incomplete_row_leaves_the_derivatives_of_the_others(mode):
    def make(convert):
        gap, fixed = convert(np.r_[np.zeros(35), np.nan]), moved(None, convert, only=())
        constant = af.fit(fixed.X, fixed.y, basis=af.Polynomial(2))

        def function(t):
            a = moved(t, convert)
            X = a.X + gap[:, None]
            rows = af.diagnostics(af.fit(X, a.y, missing="drop"), X, a.y)
            return {"sum": rows.residual[:9].sum() + constant.interval(X)[0][:9].sum()}

        return function

    function = make(np.asarray)
    want = [(function(step)["sum"] - function(-step)["sum"]) / 2e-5 for step in 1e-5 * np.eye(6)]
    np.testing.assert_allclose(host(MODES[mode](make)["sum"]), want, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::arrayfit.ConvergenceWarning")
@pytest.mark.parametrize("mode", ["jax-reverse", "torch-autograd"])
def test_a_fit_that_stopped_short_has_a_nan_derivative(mode):
    import optax

    def make(convert):
        solver = af.GradientDescent(optax.sgd(1e-3), max_steps=3)

        def function(t):
            a = moved(t, convert)
            return {"coef": af.fit(a.X, a.y, solver=solver).coef.sum()}

        return function

    assert np.isnan(host(MODES[mode](make)["coef"])[:2]).all()


def columns_of(a):
    return {"x": a.X[:, 0], "y": a.y}


KEEP_SUMS = {
    "Running": lambda a: af.metrics.Running().update(a.y, a.X[:, 0]).result().mse,
    "fit_cv": lambda a: af.fit_cv(a.X, a.y, "ridge", alphas=[1, 2]).fit.coef,
    "leave one out": lambda a: af.fit_cv(a.X, a.y, "ridge", alphas=[1, 2], folds="loo").fit.coef,
    "path": lambda a: af.fit_cv(a.X, a.y, "ridge", alphas=[1, 2]).path,
    "stepwise": lambda a: af.stepwise(a.X, a.y).fit.coef,
    "Accumulator": lambda a: af.Accumulator().update(a.X, a.y).fit().coef,
    "Accumulator, weights": lambda a: (
        af.Accumulator().update(a.X * 0 + 1, a.y, a.weights).fit(intercept=False).coef
    ),
    "merged": lambda a: af.Accumulator().merge(af.Accumulator().update(a.X, a.y)).fit().intercept,
}
GIVE_NUMPY = {
    "fit_formula": lambda a: af.fit_formula("y ~ x", columns_of(a)).coef,
    "compare": lambda a: af.compare(a.X, a.y, solvers=["auto"], backends=["numpy"]).reference.coef,
    "summary": lambda a: af.fit(a.X, a.y).summary().stderr,
    "anova": lambda a: af.anova(af.fit(a.X[:, 0], a.y), af.fit(a.X, a.y)).f[1:],
}
NEED_CONSTANTS = {
    "knots": lambda a: af.fit(a.X[:, 0], a.y, basis=af.Spline(a.captured[None])).coef,
    "alphas": lambda a: af.fit_cv(np.eye(6), np.arange(6), "ridge", alphas=a.alpha[None]).mse,
    "new rows in a dict": lambda a: af.fit(a.X[:, 0], a.y, names=["x"]).predict(columns_of(a)),
    "targets in a dict": lambda a: af.fit(a.X, columns_of(a)).coef,
    "NumPy rows, basis": lambda a: (
        af.fit(np.arange(4.0), np.arange(4), basis=[lambda x: a.convert(x) * a.captured]).coef
    ),
    "list": lambda a: af.fit(a.X, a.y, penalty=af.Ridge([a.alpha])).coef,
    "NumPy rows": lambda a: af.fit(np.eye(4, 2), np.arange(4), penalty=af.Ridge(a.alpha)).coef,
}
REFUSED = KEEP_SUMS | GIVE_NUMPY | NEED_CONSTANTS


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        (kind, mode)
        for kind in REFUSED
        for mode in MODES
        if not (kind in GIVE_NUMPY and mode == "torch-autograd")
    ],
)
def test_the_others_are_refused(kind, mode):
    def make(convert):
        # The second term would let a partial derivative pass unnoticed.
        return lambda t: {"total": REFUSED[kind](moved(t, convert)).sum() + t.sum()}

    with pytest.raises((TypeError, ValueError), match=r"derivative|differentiate"):
        MODES[mode](make)


@pytest.mark.parametrize("kind", [*KEEP_SUMS, *GIVE_NUMPY])
def test_tensors_that_merely_require_grad_give_the_values(kind):
    torch = pytest.importorskip("torch")
    got = REFUSED[kind](moved(torch.zeros(6, requires_grad=True), torch.tensor))
    np.testing.assert_allclose(host(got), REFUSED[kind](moved(np.zeros(6), np.asarray)), rtol=1e-9)


@pytest.mark.parametrize("mode", ["jax-reverse", "jax-jit"])
def test_a_loss_that_captures_a_moving_value_is_refused(mode):
    def make(convert):
        a = moved(None, convert, only=())
        return lambda t: af.fit(a.X, a.y, loss=lambda f, y: (f - y - t[0]) ** 2).intercept

    with pytest.raises(TypeError, match="differentiate"):
        MODES[mode](make)


def test_a_detached_fit_has_a_summary_inside_grad():
    a, texts = moved(None, jax.numpy.asarray, only=()), []

    def loss(y):
        fit = af.fit(a.X, y)
        texts.extend([str(fit.detach().summary()), fit.equation()])
        return fit.intercept

    assert jax.grad(loss)(a.y).sum() == pytest.approx(1)
    assert texts == [str(af.fit(a.X, a.y).summary()), af.fit(a.X, a.y).equation()]


def test_a_stream_frees_the_graph_of_its_rows_and_still_refuses():
    torch = pytest.importorskip("torch")
    a, gain = moved(None, torch.tensor, only=()), torch.ones(2, requires_grad=True)
    hidden = a.X * gain
    accumulator, watched = af.Accumulator().update(hidden.square(), a.y), weakref.ref(hidden)
    del hidden
    gc.collect()
    assert watched() is None

    fit = accumulator.fit()
    with pytest.raises(TypeError, match="no derivative in the rows"):
        torch.autograd.grad(fit.predict(a.new * gain).sum(), gain)
    for constant in (fit.detach(), pickle.loads(pickle.dumps(accumulator)).fit()):
        (got,) = torch.autograd.grad(constant.predict(a.new * gain).sum(), gain)
        torch.testing.assert_close(got, (a.new.sum(0) * constant.coef).float())


@pytest.mark.parametrize("library", [pytest.param("jax", marks=pytest.mark.slow), "torch"])
def test_a_streamed_fit_maps_over_an_alpha_for_each_target(library, monkeypatch):
    monkeypatch.setattr("arrayfit.linalg.summary._SLICE_ENTRIES", 1)
    module, rng = pytest.importorskip(library), np.random.default_rng(0)
    func, convert = (jax, jax.numpy.asarray) if module is jax else (module.func, module.tensor)
    X, Y, alphas = rng.normal(size=(30, 1)), rng.normal(size=(30, 5)), rng.uniform(1, 9, (2, 5))
    accumulator = af.Accumulator().update(convert(X), convert(Y))
    slope = func.grad(lambda alpha: accumulator.fit(penalty=af.Ridge(alpha)).coef.sum())
    x = X[:, 0] - X.mean()
    want = -(x @ Y) / (x @ x + alphas) ** 2
    np.testing.assert_allclose(host(func.vmap(slope)(convert(alphas))), want, rtol=1e-10)
