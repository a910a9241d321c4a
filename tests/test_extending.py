"""A new backend, estimator or curve takes little code, as docs/architecture.md says."""

from dataclasses import dataclass

import array_api_strict
import numpy as np
import pytest
from libraries import host
from problems import ordinary

import arrayfit as af
from arrayfit import backends
from arrayfit.backends import dispatch
from arrayfit.curves import catalogue
from arrayfit.curves.curve import Curve
from arrayfit.estimators.robust import RobustLoss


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


@dataclass(frozen=True)
class Cauchy(RobustLoss):
    """ρ(u) = log(1 + u²) / 2."""

    def weight(self, xp, size):
        return 1 / (1 + size**2)

    def curvature(self, xp, size):
        return (1 - size**2) / (1 + size**2) ** 2


def test_an_estimator_gets_derivatives_and_refusals():
    torch = pytest.importorskip("torch")
    X, y = ordinary(n=41, p=2)
    fit = af.fit(X, y, loss=Cauchy())
    u = (y - fit.predict(X)) / fit.scale
    np.testing.assert_allclose((u / (1 + u**2)) @ np.c_[np.ones(41), X / X.std(0)], 0, atol=1e-6)

    target = torch.tensor(y, requires_grad=True)
    af.fit(torch.tensor(X), target, loss=Cauchy()).coef[0].backward()
    step = 1e-5 * y.std() * np.eye(41)[7]
    up, down = (af.fit(X, y + change, loss=Cauchy()).coef[0] for change in (step, -step))
    assert target.grad[7].item() == pytest.approx((up - down) / (2 * step[7]), rel=1e-4)

    with pytest.raises(ValueError, match=r"Cauchy.*cannot be combined with penalty"):
        af.fit(X, y, loss=Cauchy(), penalty=af.Ridge(1))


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
