"""`fit_curve`, against NIST, R and SciPy."""

import json
import math
import pickle
import re
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from libraries import host
from r_results import names_of, read_table
from random_curves import CURVES, reaches_the_optimum
from scipy import optimize, special, stats

import arrayfit as af

NIST = """Bennett5 BoxBOD Chwirut1 Chwirut2 DanWood ENSO Eckerle4 Gauss1 Gauss2 Gauss3 Hahn1 Kirby2
Lanczos1 Lanczos2 Lanczos3 MGH09 MGH10 MGH17 Misra1a Misra1b Misra1c Misra1d Nelson Rat42 Rat43
Roszman1 Thurber""".split()  # noqa: SIM905


def nist_problem(reference, name, module=np):
    """The model is read from the file's own header."""
    text = (reference / "nist-nonlinear" / f"{name}.dat").read_text()
    table = np.array(re.findall(r"b\d+ =" + r"\s+(\S+)" * 4, text), float).T
    y, *x = np.loadtxt(text.splitlines()[60:]).T
    left, right = re.search(r"Model:.*?(log\[y\]|y)\s+=(.*?)\+\s+e\s", text, re.DOTALL).groups()
    right = " ".join(right.translate(str.maketrans("[]", "()")).split())
    right = right.replace("x1", "x[0]").replace("x2", "x[1]")
    names = ", ".join(f"b{j + 1}" for j in range(table.shape[1]))
    scope = {name: getattr(module, name) for name in ("exp", "sin", "cos", "arctan", "pi")}
    model = eval(f"lambda x, {names}: {right}", scope)
    return model, np.squeeze(x), np.log(y) if left != "y" else y, table


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("way", ["duals", "differences", "autodiff"])
def test_nist(reference, name, way, monkeypatch):
    module = jax.numpy if way == "autodiff" else np
    if way == "differences":
        monkeypatch.setattr("arrayfit.curves.probing._takes_duals", lambda *_: False)
    model, x, y, (*starts, params, stderr) = nist_problem(reference, name, module)
    with jax.enable_x64(True):
        for start in starts:
            fit = af.fit_curve(model, module.asarray(x), y, start=start)
            np.testing.assert_allclose(fit.params, params, rtol=1e-6)
            if name != "Lanczos1":
                np.testing.assert_allclose(fit.stderr, stderr, rtol=1e-4)


@pytest.mark.parametrize("name", names_of("nls"))
def test_nls(reference, name):
    expected = json.loads((reference / "expected" / name).read_text())
    table = read_table(reference, expected)
    if "mtcars" in name:
        x = table.wt
        fit = af.fit_curve(
            lambda x, a, b, c: a + b * np.exp(-c * x), x, table.mpg, start=[10, 40, 0.5]
        )
    else:
        table = table[table.state == "treated"]
        x, weights = table.conc, 1 / table.rate if "weighted" in name else None
        fit = af.fit_curve("michaelis_menten", x, table.rate, weights=weights)
    s = fit.summary()
    pairs = dict(estimate="coef", stderr="se", t="t", p="p", cov="vcov", log_likelihood="loglik")
    for ours in (*pairs, "sigma", "aic", "bic", "df_residual"):
        np.testing.assert_allclose(getattr(s, ours), expected[pairs.get(ours, ours)], rtol=1e-6)
    np.testing.assert_allclose(fit.predict(x)[:3], expected["first_rows"]["fitted"], rtol=1e-6)


def decay(x, a, k):
    return a * math.e ** (-k * x)


@pytest.mark.parametrize("name", ["curve_float32_model", "curve_si_units"])
def test_reported_failures(lib, cases, name):
    case = getattr(cases, name)()
    model = decay if "32" in name else si_decay
    x, y = (case[key].astype("f4" if "32" in name else lib.widest) for key in "xy")
    fit = lib.call(fit_curve, x, y, case["p0"].astype(x.dtype), model=model)
    assert host(fit.converged)
    assert host(fit.params).dtype == x.dtype
    np.testing.assert_allclose(
        host(fit.params), case["want"], rtol=1e-8 if x.dtype == "f8" else 2e-5
    )
    np.testing.assert_allclose(
        host(fit.stderr), case["want_se"], rtol=1e-6 if x.dtype == "f8" else 2e-3
    )


def si_decay(x, a, tau):
    return a * math.e ** (-x / tau)


def fit_curve(x, y, start=None, weights=None, model="exponential"):
    return af.fit_curve(model, x, y, start=start, weights=weights)


def exponential(x, a, b, c):
    return a * np.exp(b * x) + c


rng = np.random.default_rng(0)
x = rng.uniform(0, 4, 40)
Y = exponential(x, np.array([[2], [-3], [5]]), np.array([[-1], [-2], [0.5]]), 1) + rng.normal(
    0, 0.05, (3, 40)
)
y, weights = Y[0], rng.uniform(0.5, 2, 40)


def by_scipy(model, x, y, start, weights=None, **options):
    sigma = None if weights is None else weights**-0.5
    params, cov = optimize.curve_fit(model, x, y, start, sigma, xtol=1e-14, ftol=1e-14, **options)
    return params, np.sqrt(np.diag(cov)), cov


def test_a_named_batch_on_each_backend(lib):
    own = np.r_[weights, 0]
    arrays = (a.astype(lib.widest) for a in (np.r_[x, np.nan], np.c_[Y, Y[:, 0]], own))
    fit = lib.call(fit_curve, next(arrays), next(arrays), None, next(arrays))
    assert fit.names == ("a", "b", "c")
    rtol = 1e-6 if lib.float64 else 2e-3
    for member in range(3):
        params, stderr, _ = by_scipy(
            exponential, x, Y[member], host(fit.params)[member] * 1.1, weights
        )
        np.testing.assert_allclose(host(fit.params)[member], params, rtol=rtol)
        np.testing.assert_allclose(host(fit.stderr)[member], stderr, rtol=100 * rtol)
        np.testing.assert_allclose(host(fit.predict(x))[member], exponential(x, *params), atol=rtol)


@pytest.mark.parametrize("name", CURVES)
def test_named_curves_find_their_own_start(name):
    results = [reaches_the_optimum(name, seed) for seed in range(8)]
    assert all(reached and fit.converged for reached, fit in results)


@pytest.mark.parametrize("name", CURVES)
def test_parameters_errors_and_equation_are_those_of_the_stated_form(name):
    function, draw, _ = CURVES[name]
    t = np.linspace(0.02, 1, 90)
    y = function(t, *draw(np.random.default_rng(1))) + np.random.default_rng(2).normal(0, 0.002, 90)
    fit = af.fit_curve(name, 30 * t, y)
    text = fit.equation().removeprefix("y = ").replace("^", "**")
    np.testing.assert_allclose(
        eval(text, vars(np) | {"x": 30 * t}), fit.predict(30 * t), atol=1e-4 * abs(y).max()
    )
    again = af.fit_curve(name, 30 * t, y, start=fit.params)
    np.testing.assert_allclose([again.params, again.stderr], [fit.params, fit.stderr], rtol=1e-5)


def test_intervals_scores_tables_and_plots():
    table = pd.DataFrame({"hours": x, "level": y, "w": weights})
    fit = af.fit_curve("exponential", table, "level", weights="w")
    params, _, cov = by_scipy(exponential, x, y, [2, -1, 1], weights)
    slopes = np.c_[np.exp(params[1] * x), params[0] * x * np.exp(params[1] * x), x**0]
    variance = np.sum(slopes @ cov * slopes, axis=1) + fit.summary().sigma ** 2 / weights
    want = exponential(x, *params) + stats.t.ppf(0.95, 37) * np.sqrt(variance)
    plain = af.fit_curve(exponential, x, y, start=dict(c=0, a=1, b=-2), weights=weights)
    np.testing.assert_allclose(fit.interval(table, "prediction", 0.9, "w")[1], want, rtol=1e-6)
    np.testing.assert_allclose(plain.interval(x, "prediction", 0.9, weights)[1], want, rtol=1e-6)
    assert fit.score(table, weights="w").r2 == pytest.approx(fit.summary().r2)
    assert re.match(
        r"level = [\d.]+\*exp\(-[\d.]+\*hours\) \+", pickle.loads(pickle.dumps(fit)).equation()
    )
    ax = af.plot.fit([fit, af.fit(table[["hours", "level"]], "level")], table)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.predict(ax.lines[0].get_xdata()))
    assert af.plot.diagnostics(plain, x, y).size == 4


@pytest.mark.parametrize("model", ["exponential", exponential])
def test_bounds(model):
    bounds = [0, -0.9, -np.inf], [10, 0, 0.5]
    want = by_scipy(exponential, x, y, [1, -0.5, 0], bounds=bounds, gtol=1e-14)[0]
    for given in (bounds, {"a": (0, 10), "b": (-0.9, 0), "c": (None, 0.5)}):
        np.testing.assert_allclose(af.fit_curve(model, x, y, bounds=given).params, want, rtol=1e-6)


def test_timestamps_and_a_start_of_zero():
    t = 1.75e9 + 100 * x
    peak = 3 * np.exp(-(((x - 2) / 0.7) ** 2)) + y - y.mean()
    want = af.fit_curve("gaussian", x, peak).predict(x)
    own = af.fit_curve(
        lambda t, a, m, w: a * np.exp(-(((t - m) / w) ** 2)), t, peak, start=[1, 1.75e9 + 150, 100]
    )
    np.testing.assert_allclose(own.predict(t), want, atol=1e-6)
    far = af.fit_curve("exponential", t, y)
    np.testing.assert_allclose(far.predict(t), af.fit_curve("exponential", x, y).predict(x), 1e-6)
    assert np.isnan(far.params[0])
    assert "nan" not in far.equation()
    line = af.fit_curve(lambda x, a, b: a * x + b, x * 1e-9, y * 1e9, start=[0, 0])
    np.testing.assert_allclose(line.params, np.polyfit(x, y, 1) * [1e18, 1e9])


def test_many_rows_and_models_that_need_all_rows_or_scalars(small_blocks):
    t = np.linspace(0, 4, 40_000)
    noisy = exponential(t, 2, -1, 1) + rng.normal(0, 0.1, len(t))

    def running(t, a, b, c):
        return a * np.cumsum(np.exp(np.clip(float(b), -50, 50) * t)) / len(t) + c

    for model in (exponential, running):
        want = by_scipy(model, t, noisy, [-1, -2, 1])[0]
        np.testing.assert_allclose(
            af.fit_curve(model, t, noisy, start=[-1, -2, 1]).params, want, 1e-6
        )
    np.testing.assert_allclose(
        af.fit_curve(running, t, [noisy, noisy], start=want * 1.1).params[1], want, 1e-6
    )


def test_a_large_batch_with_its_own_x_and_one_bad_member():
    xs = rng.uniform(0, 4, (10, 20, 30))
    ys = decay(xs, 2, rng.uniform(0.3, 3, (10, 20, 1))) + rng.normal(0, 0.01, xs.shape)
    start = np.ones((10, 20, 2))
    start[3, 4, 1] = -1e4
    with pytest.warns(af.ConvergenceWarning, match=r"member \(3, 4\)"):
        fit = af.fit_curve(decay, xs, ys, start=start)
    assert np.argwhere(~fit.converged).tolist() == [[3, 4]]
    for member in ((0, 0), (3, 5), (9, 19)):
        np.testing.assert_allclose(
            fit.params[member], by_scipy(decay, xs[member], ys[member], [1, 1])[0], 1e-6
        )


def along_a_path(model, convert, **options):
    data, moves = map(
        convert, (np.stack([x, y, weights]), np.random.default_rng(1).normal(size=(3, 40)))
    )

    def value(t):
        x, y, weights = data + t * moves
        fit = af.fit_curve(model, x, y, weights=weights, **options)
        return (fit.params**2).sum() + fit.predict(x[:2]).sum()

    return value


@pytest.mark.parametrize(
    ("model", "options"), [("exponential", {}), (decay, {}), (decay, dict(bounds=(0, 2.5)))]
)
def test_two_derivatives(model, options):
    a, b, c = map(along_a_path(model, np.asarray, **options), (-1e-3, 0, 1e-3))
    want = (c - a) / 2e-3, (a - 2 * b + c) / 1e-6
    with jax.enable_x64(True):
        first = jax.grad(along_a_path(model, jax.numpy.asarray, **options))
        np.testing.assert_allclose(jax.jit(jax.value_and_grad(first))(0.0), want, rtol=2e-3)
    torch = pytest.importorskip("torch")
    t = torch.zeros((), dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(
        along_a_path(model, torch.asarray, **options)(t), t, create_graph=True
    )
    np.testing.assert_allclose(
        [slope.item(), torch.autograd.grad(slope, t)[0].item()], want, rtol=2e-3
    )


def test_vmap_and_a_numpy_function_on_other_arrays(eager):
    arrays = [eager.array(a.astype(eager.widest)) for a in (x, Y[[0, 0]])]
    want = af.fit_curve("exponential", x, Y[[0, 0]]).params
    if eager.module in ("jax", "torch") and eager.device == "cpu" and not eager.native:
        got = af.fit_curve(exponential, *arrays, start=[1, -1, 0]).params
        np.testing.assert_allclose(host(got), want, rtol=1e-4)
    if eager.module in ("jax", "torch"):
        got = __import__(eager.module).vmap(
            lambda y: af.fit_curve("exponential", arrays[0], y).params
        )
        np.testing.assert_allclose(host(got(arrays[1])), want, rtol=1e-3)


def test_what_cannot_be_identified_is_named():
    with pytest.warns(af.RankWarning, match="identify 'a', 'b'\\."):
        fit = af.fit_curve(lambda x, a, b, k: a * b * np.exp(-k * x), x, y)
    params, stderr, _ = by_scipy(decay, x, y, [1, 1])
    np.testing.assert_allclose(fit.predict(x), decay(x, *params), rtol=1e-6)
    np.testing.assert_allclose(fit.stderr, [np.nan, np.nan, stderr[1]], rtol=1e-5)
    with pytest.warns(af.ConvergenceWarning, match="'unused'"):
        af.fit_curve(lambda x, a, k, unused: decay(x, a, k), x, y)


@pytest.mark.parametrize("centre", [12, 30, 1000])
@pytest.mark.parametrize(
    "model", ["gaussian", lambda x, a, m, w: a * np.exp(-(((x - m) / w) ** 2))]
)
@pytest.mark.filterwarnings("ignore::arrayfit.ConvergenceWarning")
def test_a_start_on_a_plateau_is_no_success(model, centre):
    peak = np.exp(-((x - 2) ** 2))
    fit = af.fit_curve(model, x, peak, start=[1, centre, 1])
    assert not fit.converged or np.allclose(fit.predict(x), peak)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: af.fit_curve("expo", x, y), "unknown model"),
        (lambda: af.fit_curve("power", x, y, terms=2), "terms="),
        (lambda: af.fit_curve("sine", x, y, terms=0), "from 1 to 9"),
        (lambda: af.fit_curve("logarithmic", x - 1, y), "x to be positive.*row"),
        (lambda: af.fit_curve("power", x - 1, y), "zero or more"),
        (lambda: af.fit_curve("exponential", x[:2], y[:2]), "2 points for 3"),
        (lambda: af.fit_curve("exponential", x, y, weights=np.arange(40) < 2), "2 points count"),
        (lambda: af.fit_curve("exponential", x[1:], y), "x has shape"),
        (lambda: af.fit_curve("exponential", x, np.r_[y[1:], np.nan]), "y has NaN at row 39"),
        (lambda: af.fit_curve("exponential", x, y, weights=-weights), "negative"),
        (lambda: af.fit_curve(lambda x, a: np.log(x - a), x, y), "NaN or infinite at the start"),
        (lambda: af.fit_curve(decay, x, y, start=[1, 5], bounds=(0, 2)), "k = 5, outside"),
        (lambda: af.fit_curve(decay, x, y, bounds=(2, 0)), "lower bound of 'a'"),
        (lambda: af.fit_curve(decay, x, y, bounds={"z": (0, 1)}), "parameters are"),
        (lambda: af.fit_curve(decay, x, y, start=[1]), "start has 1 values"),
        (lambda: af.fit_curve(lambda x, *p: p[0] * x, x, y), "Pass start="),
        (lambda: af.fit_curve(lambda x, a: a, x, y), "gave shape"),
        (lambda: jax.jit(lambda y: af.fit_curve(exponential, x, y).params)(y), "cannot be traced"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_points_that_are_tied_only_away_from_the_start():
    def tied(x, a, b, c):
        return a * np.exp(-b * x) + c * np.exp(-b * x).mean()

    t = np.linspace(0, 4, 40_000)
    np.testing.assert_allclose(
        af.fit_curve(tied, t, tied(t, 2, 3, 0.5), start=[1, 1, 0]).params, [2, 3, 0.5]
    )
    batch = af.fit_curve(tied, x, [tied(x, 2, b, 0.5) for b in (1, 3)], start=[1, 1, 0])
    np.testing.assert_allclose(batch.params, [[2, 1, 0.5], [2, 3, 0.5]])


@pytest.mark.parametrize("model", ["exponential", exponential])
def test_a_fixed_parameter_is_not_counted(model):
    fit, want = af.fit_curve(model, x, y, bounds={"b": (-1, -1)}), af.fit(np.exp(-x), y)
    np.testing.assert_allclose(
        fit.stderr, [want.summary().stderr[1], np.nan, want.summary().stderr[0]], 1e-6
    )
    np.testing.assert_allclose(fit.interval(x), want.interval(np.exp(-x)))


def test_hard_starts():
    want = af.fit_curve("exponential", x, y).params
    np.testing.assert_allclose(af.fit_curve(exponential, x, y, start=[0, -2, 0]).params, want, 1e-6)
    np.testing.assert_allclose(af.fit_curve("exponential", x, y + 1e8).params[:2], want[:2], 1e-5)
    t = np.geomspace(0.01, 1000, 30)
    np.testing.assert_allclose(
        af.fit_curve("exponential", t, exponential(t, 5, -3, 1)).params, [5, -3, 1]
    )
    two = af.fit_curve("exponential2", t, 5 * np.exp(-2 * t) + np.exp(-0.1 * t))
    np.testing.assert_allclose(two.params, [5, -2, 1, -0.1])
    t = np.linspace(0, 10, 80)
    peaks = 2 * np.exp(-4 * (t - 2) ** 2) + 1.5 * np.exp(-4 * (t - 7) ** 2)
    np.testing.assert_allclose(
        af.fit_curve("gaussian", t, peaks, bounds={"m": (5, 10)}).params, [1.5, 7, 0.5], 1e-6
    )


def test_jax_with_integer_timestamps_and_a_power_of_zero():
    steps = np.arange(40)
    fit = af.fit_curve("exponential", jax.numpy.asarray(steps + 1_700_000_000), np.exp(-steps / 9))
    np.testing.assert_allclose(fit.predict(steps + 1_700_000_000), np.exp(-steps / 9), atol=1e-4)
    fit = af.fit_curve(
        lambda x, b, c: jax.numpy.exp(-((x / c) ** b)),
        jax.numpy.asarray(steps),
        np.exp(-((steps / 5) ** 0.6)),
    )
    np.testing.assert_allclose(fit.params, [0.6, 5], rtol=1e-4)


EXACT = {
    "powers": lambda x, a, b: a**2 * x**b + 2.0 ** (b * x) + (a + x) ** -b,
    "quotients": lambda x, a, b: a / (b + x) - x / a + (b - x) / 2 + 3 / b,
    "logarithms": lambda x, a, b: (
        np.log(a * x) + np.log10(b + x) * np.log1p(a * x) + np.expm1(b * x)
    ),
    "waves": lambda x, a, b: np.sin(a * x) + np.cos(b * x) + np.arctan(a * x) + np.tanh(b * x),
    "others": lambda x, a, b: np.sqrt(a + x) + np.square(b * x) + abs(-a * x) + special.erf(b * x),
    "a whole slope": lambda x, a, b: 2 * a + np.multiply(x, b),
}
NOT_EXACT = {
    "a branch": lambda x, a, b: a * x if b == 0 else a * x + b * x * x,
    "where": lambda x, a, b: np.where(x > 1, a * x, b),
    "math": lambda x, a, b: math.exp(a) * x + b,
    "polyval": lambda x, a, b: np.polyval([a, b], x),
    "a type": lambda x, a, b: a * x + (b if isinstance(b, float) else 0),
    "complex": lambda x, a, b: np.abs(a + 1j * b * x),
    "in place": lambda x, a, b: np.add(a * x, b, out=np.empty_like(x)),
}


@pytest.mark.parametrize("name", [*EXACT, *NOT_EXACT])
def test_a_numpy_function_gets_exact_slopes_or_differences(name):
    model, x = (EXACT | NOT_EXACT)[name], np.linspace(0.2, 2, 40)
    y = model(x, 1.3, 0.7) + 0.01 * np.sin(np.arange(40.0) ** 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = af.fit_curve(model, x, y, start=[1.2, 0.8])
    assert not caught
    tight = dict(method="trf", jac="3-point", xtol=1e-15, ftol=1e-15, gtol=1e-15)
    params, covariance = optimize.curve_fit(model, x, y, [1.2, 0.8], **tight)
    assert fit._function.by_differences == (name in NOT_EXACT)
    np.testing.assert_allclose(fit.params, params, rtol=1e-8)
    np.testing.assert_allclose(fit.stderr, np.sqrt(np.diag(covariance)), rtol=1e-5)


def test_a_term_that_comes_to_overflow_leaves_the_others_their_slopes():
    def model(x, a, k):
        return a / (1 + np.exp(-k * x)) + k * x / 300

    x = np.r_[-300, np.linspace(-3, 3, 30)]
    y = 2 * special.expit(4 * x) + 4 * x / 300 + 0.05 * np.sin(x**2)
    tight = dict(method="trf", jac="3-point", xtol=1e-15, ftol=1e-15, gtol=1e-15)
    with np.errstate(over="ignore"):
        want = optimize.curve_fit(model, x, y, **tight)[0]
    np.testing.assert_allclose(af.fit_curve(model, x, y).params, want, rtol=1e-8)


def test_the_shapes_of_a_fit_can_be_shown():
    x = jax.numpy.linspace(0, 1, 9)
    shapes = jax.eval_shape(lambda y: af.fit_curve(lambda x, a: a * x, x, y, start=[1]), x)
    assert "ShapeDtypeStruct(shape=(1,)" in repr(shapes)
