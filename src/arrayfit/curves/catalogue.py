"""The named curves. Adding one is an entry in `CURVES`, or in `FAMILIES` if it takes terms."""

import copyreg
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from arrayfit.curves import scouts
from arrayfit.curves.curve import Curve, crossed
from arrayfit.curves.dual import Dual, Maths
from arrayfit.curves.families import fourier, gaussians, rational, sines


def _signed(low: float, high: float, count: int) -> np.ndarray:
    return np.r_[-np.geomspace(high, low, count), np.geomspace(low, high, count)]


def _moved_exponential(m: Maths, origin: Dual, unit: Dual, a: Dual, b: Dual) -> tuple[Dual, Dual]:
    return a * m.exp(-b * origin / unit), b / unit


def _logistic(m: Maths, z: Dual) -> Dual:
    return 1 / (1 + m.capped_exp(-z))


def _rate_pairs(_: int) -> list[np.ndarray]:
    rates = np.r_[-np.geomspace(1e5, 0.2, 26), np.geomspace(0.2, 60, 10)]
    return [rates[index].reshape(18, -1) for index in np.triu_indices(len(rates), 1)]


def _steps(_: int) -> list[np.ndarray]:
    return crossed(_signed(0.7, 50, 8), np.linspace(-1.4, 1.4, 21), regions=4)


def _hill(m: Maths, x: Dual, a: Dual, b: Dual, c: Dual, d: Dual) -> Dual:
    at_zero = m.xp.astype(x.value == 0, x.value.dtype)
    z = b * (m.log((x + at_zero) / c) - 1e4 * at_zero)
    return d + (a - d) * _logistic(m, -z)


def _weibull(m: Maths, x: Dual, a: Dual, s: Dual, k: Dual) -> Dual:
    """Far beyond a narrow peak the powers would overflow, where the curve has long been zero."""
    z = x / s
    vanished = (k.value > 0) & (k.value * m.xp.log(z.value) > 7)
    z = z * m.xp.astype(~vanished, z.value.dtype) + m.xp.astype(vanished, z.value.dtype)
    return a * m.power(z, k - 1) * m.exp(-m.power(z, k)) * m.xp.astype(~vanished, z.value.dtype)


def _rising_hill(m: Maths, _: Dual, unit: Dual, a: Dual, b: Dual, c: Dual, d: Dual) -> list[Dual]:
    """With b positive, so that a is the value at zero."""
    flipped = m.xp.astype(b.value < 0, b.value.dtype)
    return [a + (d - a) * flipped, m.abs(b), c * unit, d + (a - d) * flipped]


CURVES = [
    Curve(
        "exponential",
        "{a}*exp({b}*x) + {c}",
        lambda m, x, a, b, c: a * m.exp(b * x) + c,
        linear="a c",
        grid=lambda _: [np.r_[-np.geomspace(1e6, 0.06, 44), np.geomspace(0.06, 70, 20)][None]],
        from_lowest=True,
        has_level=True,
        to_x=lambda m, origin, unit, a, b, c: (*_moved_exponential(m, origin, unit, a, b), c),
    ),
    Curve(
        "exponential2",
        "{a}*exp({b}*x) + {c}*exp({d}*x)",
        lambda m, x, a, b, c, d: a * m.exp(b * x) + c * m.exp(d * x),
        linear="a c",
        grid=_rate_pairs,
        to_x=lambda m, origin, unit, a, b, c, d: (
            *_moved_exponential(m, origin, unit, a, b),
            *_moved_exponential(m, origin, unit, c, d),
        ),
        tries=6,
        from_lowest=True,
    ),
    Curve(
        "power",
        "{a}*x^{b}",
        lambda m, x, a, b: a * m.power(x, b),
        linear="a",
        grid=lambda _: [_signed(0.05, 200, 24)[None]],
        to_x=lambda m, _, unit, a, b: (a * m.power(unit, -b), b),
        domain="zero or more",
    ),
    Curve(
        "logarithmic",
        "{a}*log(x) + {b}",
        lambda m, x, a, b: a * m.log(x) + b,
        linear="a b",
        grid=lambda _: [],
        to_x=lambda m, _, unit, a, b: (a, b - a * m.log(unit)),
        domain="positive",
    ),
    Curve(
        "logistic",
        "{a}/(1 + exp(-{k}*(x - {m})))",
        lambda m, x, a, k, middle: a * _logistic(m, k * (x - middle)),
        linear="a",
        grid=_steps,
        to_x=lambda _, origin, unit, a, k, middle: (a, k / unit, origin + middle * unit),
        tries=2,
        scout=partial(scouts.steps, form=lambda at, rate: (rate, at)),
    ),
    Curve(
        "logistic4",
        "{d} + ({a} - {d})/(1 + (x/{c})^{b})",
        _hill,
        linear="a d",
        grid=lambda _: crossed(np.geomspace(0.4, 60, 8), np.geomspace(1e-7, 4, 60), regions=4),
        to_x=_rising_hill,
        order="a b c d",
        has_level=True,
        domain="zero or more",
        tries=3,
        scout=partial(scouts.steps, form=lambda at, rate: (abs(rate) * at, at)),
    ),
    Curve(
        "gompertz",
        "{d} + ({a} - {d})*exp(-exp(-{k}*(x - {m})))",
        lambda m, x, a, k, middle, d: d + (a - d) * m.exp(-m.capped_exp(k * (middle - x))),
        linear="a d",
        grid=_steps,
        to_x=lambda _, origin, unit, a, k, middle, d: (a, k / unit, origin + middle * unit, d),
        order="a k m d",
        has_level=True,
        tries=4,
        scout=partial(scouts.steps, form=lambda at, rate: (rate, at), tries=2),
    ),
    Curve(
        "weibull",
        "{a}*(x/{s})^({k} - 1)*exp(-(x/{s})^{k})",
        _weibull,
        linear="a",
        grid=lambda _: crossed(np.geomspace(1e-3, 4, 40), np.geomspace(0.4, 20, 12), regions=8),
        to_x=lambda _, __, unit, a, s, k: (a, s * unit, k),
        positive=("k", "the data's tail is too heavy"),
        domain="zero or more",
        tries=3,
        scout=partial(scouts.peaks, form=lambda at, width: (at, 1.5 * at / width)),
    ),
    Curve(
        "michaelis_menten",
        "{vmax}*x/({km} + x)",
        lambda _, x, vmax, km: vmax * x / (km + x),
        linear="vmax",
        grid=lambda _: [np.r_[np.geomspace(1e-6, 100, 42), -np.geomspace(100, 1.1, 6)][None]],
        to_x=lambda _, __, unit, vmax, km: (vmax, km * unit),
        positive=("km", "the data does not rise to a plateau"),
        domain="zero or more",
    ),
]


FAMILIES: dict[str, Callable[..., Curve]] = {
    "gaussian": gaussians,
    "sine": sines,
    "fourier": fourier,
    "rational": rational,
}
_MOST_TERMS = 9


def curve_named(name: str, terms: Any = None) -> Curve:
    """A family's count is `terms` or the name's last digits: "sine3", or "rational21"."""
    single = {curve.name: curve for curve in CURVES}
    if name in single and terms is None:
        return single[name]
    family, digits = name.rstrip("0123456789"), re.findall(r"\d", name)
    if family not in FAMILIES or (digits and terms is not None):
        if name in single or family in FAMILIES:
            raise ValueError(f"model={name!r} cannot be combined with terms=.")
        known = ", ".join(map(repr, [*single, *FAMILIES]))
        raise ValueError(f"unknown model {name!r}. Pass a function, or one of {known}.")
    counts = list(map(int, digits)) or np.ravel(1 if terms is None else terms).tolist()
    counts *= 2 if family == "rational" and len(counts) == 1 else 1
    least = [0, 1] if family == "rational" else [1]
    if len(counts) != len(least) or not all(
        isinstance(count, int) and low <= count <= _MOST_TERMS
        for count, low in zip(counts, least, strict=True)
    ):
        raise ValueError(
            f"{family!r} takes from 1 to {_MOST_TERMS} terms"
            + (", as a pair: the degrees above and below" * (family == "rational"))
            + f", not {terms or ''.join(digits)}."
        )
    return FAMILIES[family](*counts)


# Formulas are lambdas, which cannot be pickled, so a curve is pickled as its name.
copyreg.pickle(Curve, lambda curve: (curve_named, (curve.name,)))
