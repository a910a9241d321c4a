"""A new backend, solver or curve takes its own code and one entry, as docs/architecture.md says."""

import array_api_strict
import numpy as np
from libraries import host
from problems import ordinary

import arrayfit as af
from arrayfit import backends
from arrayfit.backends import dispatch
from arrayfit.curves import catalogue
from arrayfit.curves.curve import Curve


def test_a_backend(monkeypatch, tmp_path):
    (tmp_path / "strict.py").write_text(
        "import array_api_strict as xp\n"
        "from arrayfit.backends.base import Backend\n"
        "from arrayfit.backends.blocks import Blocks\n"
        "class SmallBlocks(Blocks):\n"
        "    block_entries = 64\n"
        "def backend_for(array):\n"
        "    return Backend(xp, array.device, blocks=SmallBlocks)\n"
    )
    monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(tmp_path)])
    monkeypatch.setattr(dispatch, "_finders", {})
    monkeypatch.setitem(dispatch._LIBRARIES, "strict", lambda a: "strict" in type(a).__module__)
    X, y = ordinary()
    fit = af.fit(array_api_strict.asarray(X), array_api_strict.asarray(y), intercept=False)
    assert backends.backend_of(fit.coef).blocks.block_entries == 64
    np.testing.assert_allclose(host(fit.coef), np.linalg.lstsq(X, y)[0], rtol=1e-10)


def test_a_curve(monkeypatch):
    lorentzian = Curve(
        "lorentzian",
        "{a}/(1 + (x/{w})^2)",
        lambda _, x, a, w: a / (1 + (x / w) * (x / w)),
        linear="a",
        grid=lambda _: [np.geomspace(0.01, 10, 20)[None]],
        to_x=lambda _, origin, unit, a, w: (a, w * unit),
        domain="zero or more",
    )
    monkeypatch.setattr(catalogue, "CURVES", [*catalogue.CURVES, lorentzian])
    x = np.linspace(0, 50, 30)
    np.testing.assert_allclose(af.fit_curve("lorentzian", x, 3 / (1 + (x / 7) ** 2)).params, [3, 7])
