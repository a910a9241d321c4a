"""No PyTorch trace takes a call's data for constants."""

import numpy as np
import pytest
from problems import ordinary

import arrayfit as af

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*torch.jit.*"),  # which is deprecated
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore::arrayfit.GridWarning"),
]

OLD, NEW = (tuple(map(torch.tensor, ordinary(seed, n=40, p=2))) for seed in (1, 2))
FIT, HOST_FIT = af.fit(*OLD), af.fit(*ordinary(n=40, p=2))
CURVE = af.fit_curve(lambda x, a: a * x, OLD[0][:, 0], OLD[1])
CALLS = {
    "fit": lambda X, y: af.fit(X, y, penalty=af.Lasso(0.1)).coef,
    "alpha": lambda X, y: af.fit(*OLD, penalty=af.Ridge(y[0] ** 2)).coef,
    "list": lambda X, y: af.fit(*OLD, penalty=af.Ridge([y[0] ** 2])).coef,
    "lstsq": af.lstsq,
    "groups": lambda X, y: af.fit_groups(X, y, np.arange(40) % 2).coef,
    "predict": lambda X, y: FIT.predict(X),
    "NumPy's predict": lambda X, y: HOST_FIT.predict(X),
    "interval": lambda X, y: FIT.interval(X)[0],
    "score": lambda X, y: FIT.score(X, y).r2,
    "metric": lambda X, y: af.metrics.mae(X[:, 0], y),
    "Running": lambda X, y: af.metrics.Running().update(X[:, 0], y).result().mse,
    "Accumulator": lambda X, y: af.Accumulator().update(X, y).fit().coef,
    "fit_cv": lambda X, y: af.fit_cv(X, y, "ridge", alphas=[1, 2]).path,
    "split": lambda X, y: af.split(X, y)[0],
    "curve": lambda X, y: CURVE.predict(y),
}


def make_fx(function, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, _allow_non_fake_inputs=True, **options)(*OLD)


def export(function, **options):
    class Wrapper(torch.nn.Module):
        def forward(self, X, y):
            return function(X, y)

    return torch.export.export(Wrapper(), OLD, **options).module()


def with_fake_tensors(function):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        function(*map(mode.from_tensor, OLD))


def with_a_recorder(function):
    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            return operation(*args, **kwargs or {})

    with Recorder():
        function(*OLD)


TRACERS = {
    "make_fx": make_fx,
    "make_fx, fake": lambda function: make_fx(function, tracing_mode="fake"),
    "make_fx, symbolic": lambda function: make_fx(function, tracing_mode="symbolic"),
    "make_fx, before dispatch": lambda function: make_fx(function, pre_dispatch=True),
    "export": export,
    "fake tensors": with_fake_tensors,
    "meta tensors": lambda function: function(*(tensor.to("meta") for tensor in OLD)),
    "dispatch mode": with_a_recorder,
}
if hasattr(torch.jit, "trace"):  # gone in PyTorch 2.16
    TRACERS["jit.trace"] = lambda function: torch.jit.trace(lambda X, y: function(X, y), OLD)


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("call", CALLS)
def test_a_trace_is_refused(call, tracer):
    with pytest.raises(ValueError, match="PyTorch trace"):
        TRACERS[tracer](CALLS[call])


@pytest.mark.parametrize("call", ["fit", "predict", "metric"])
def test_a_whole_graph_is_refused(call):
    with pytest.raises(RuntimeError, match="PyTorch trace"):
        torch.compile(CALLS[call], backend="eager", fullgraph=True)(*OLD)
    with pytest.raises(RuntimeError, match="PyTorch trace"):
        export(CALLS[call], strict=True)


@pytest.mark.parametrize("call", CALLS)
def test_a_compiled_function_follows_new_data(call):
    compiled = torch.compile(lambda X, y: CALLS[call](X + 1, 2 * y) + 1, backend="aot_eager")
    for X, y in (OLD, NEW):
        torch.testing.assert_close(compiled(X, y), CALLS[call](X + 1, 2 * y) + 1)
    torch.compiler.reset()


@pytest.mark.parametrize("call", ["fit", "predict"])
def test_a_symbolic_trace_is_refused(call):
    with pytest.raises(ValueError, match="PyTorch trace"):
        torch.fx.symbolic_trace(CALLS[call])


def test_a_mode_that_only_watches_is_no_trace():
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False):
        got = af.lstsq(*NEW)
    np.testing.assert_allclose(got, np.linalg.lstsq(*NEW)[0])


def test_the_coefficients_of_a_fit_can_be_traced():
    traced = make_fx(lambda X, y: X @ FIT.coef + FIT.intercept)
    torch.testing.assert_close(traced(*NEW), FIT.predict(NEW[0]))
