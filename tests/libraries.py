"""One way to run a test on any array library."""

import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import array_api_strict
import jax
import numpy as np
import pytest

import arrayfit as af


def host(array):
    """Any library's array as NumPy's."""
    if hasattr(array, "detach"):
        return array.detach().cpu().numpy()
    if type(array).__module__.startswith("array_api_strict"):
        return np.asarray(array.to_device(array_api_strict.Device("CPU_DEVICE")))
    return np.asarray(array.get() if hasattr(array, "get") else array)


# Most of the suite's time would go to optimising programs that run once.
QUICKLY = {"xla_backend_optimization_level": 0}
AS_FOR_USERS = {"xla_backend_optimization_level": 3}
optimised = False


@cache
def _jitted(function, options, optimised):
    return jax.jit(
        lambda args, named: function(*args, **named, **dict(options)),
        compiler_options=AS_FOR_USERS if optimised else None,
    )


@dataclass(frozen=True)
class Library:
    module: str
    device: str = "cpu"
    float64: bool = True
    traced: bool = False
    native: bool = False  # without the NumPy view of CPU arrays, as on a GPU

    def __str__(self):
        notes = {self.device: self.device != "cpu", "x32": not self.float64, "jit": self.traced}
        return "-".join([self.module, *filter(notes.get, notes), *["native"] * self.native])

    @property
    def dtypes(self):
        return ["float32", "float64"] if self.float64 else ["float32"]

    @property
    def widest(self):
        return self.dtypes[-1]

    def require(self, dtype):
        if str(dtype) == "float64" and not self.float64:
            pytest.skip(f"{self} has no float64")

    @contextmanager
    def active(self, monkeypatch):
        module = pytest.importorskip(self.module)
        if self.device == "cuda" and not self._has_gpu(module):
            pytest.skip(f"{self.module} sees no CUDA device")
        if self.native:
            backend = {"jax": "JaxBackend", "torch": "TorchBackend"}[self.module]
            target = f"arrayfit.backends.{self.module}.{backend}._is_on_host"
            monkeypatch.setattr(target, lambda *_: False)
        with jax.enable_x64(self.module == "jax" and self.float64):
            yield

    def _has_gpu(self, module):
        return jax.default_backend() == "gpu" if module is jax else module.cuda.is_available()

    def array(self, values):
        if not isinstance(values, np.ndarray) or self.module == "numpy":
            return values
        module = __import__(self.module)
        if module is jax:
            return jax.device_put(values, jax.devices(self.device)[0])
        if self.module == "torch":
            return module.asarray(values.copy("K"), device=self.device)
        if module is array_api_strict:
            return module.asarray(values, device=module.Device(self.device))
        return module.asarray(values)

    def call(self, function, *args, **options):
        """Call with every NumPy argument moved to this library, under jit if it is traced."""
        named = {k: self.array(v) for k, v in options.items() if isinstance(v, np.ndarray)}
        static = {k: v for k, v in options.items() if k not in named}
        args = tuple(map(self.array, args))
        if self.traced:
            return _jitted(function, tuple(static.items()), optimised)(args, named)
        return function(*args, **named, **static)

    def fit(self, X, y, **options):
        return self.call(af.fit, X, y, **options)

    def fit_deficient(self, X, y, **options):
        """A fit that must warn of its rank exactly once, where it can warn."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", af.RankWarning)
            fit = self.fit(X, y, **options)
        assert [w.category for w in caught] == [af.RankWarning] * (not self.traced)
        return fit

    def predict(self, fit, X):
        return host(self.call(af.Fit.predict, fit, X))


CPU = [
    Library("numpy"),
    Library("jax", float64=False),
    Library("jax"),
    Library("jax", float64=False, traced=True),
    Library("jax", traced=True),
    Library("torch"),
    Library("torch", native=True),
    Library("array_api_strict", "device1"),
    Library("array_api_strict", "no_float64", float64=False),
]
GPU = [Library("jax", "cuda"), Library("torch", "cuda"), Library("cupy", "cuda")]
