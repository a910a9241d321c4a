"""The named curves. Adding one is a `Curve` and a line in `CURVES` or `FAMILIES`.

Without a start, a curve is fitted to `u = (x - origin) / unit`, which lies within -1 to 1. So its
`grid` of guesses is the same for all data, and `to_x` converts the parameters afterwards.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import add
from typing import Any, Literal

import numpy as np

from arrayfit.curves.dual import Dual, Maths

Formula = Callable[..., Dual]  # of (maths, x, *params)


@dataclass(frozen=True, eq=False)
class Curve:
    name: str
    text: str  # the equation's right side, with its parameters in braces
    formula: Formula
    linear: str  # the parameters in which it is linear, which need no guess
    grid: Callable[[int], Sequence[np.ndarray]]  # for that many rows: (regions, guesses) each other
    to_x: Callable[..., Sequence[Dual]]  # of (maths, origin, unit, *params)
    domain: Literal["any", "zero or more", "positive"] = "any"
    from_lowest: bool = False  # whether u starts at zero, so that a fast decay does not overflow
    has_level: bool = False  # whether it can add any constant
    tries: int = 1  # the best regions that are followed to their minimum
    inner: Formula | None = None  # for u, if another form is better there
    before: "Curve | None" = None  # the sum with one term less, whose fit is a start
    splits: Callable[..., list[Sequence[Any]]] | None = None  # of one term's guesses into two
    afresh: Callable[[], Sequence[np.ndarray]] | None = None  # as `grid`, for all terms at once
    order: str = ""  # of the parameters, if not that of the text

    def __reduce__(self) -> tuple[Any, ...]:
        return curve_named, (self.name,)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.order.split() or dict.fromkeys(re.findall(r"\{(\w+)\}", self.text)))

    @property
    def origin(self) -> str:
        return "zero" if self.domain != "any" else "lowest" if self.from_lowest else "middle"

    @property
    def is_linear(self) -> list[bool]:
        return [name in self.linear.split() for name in self.names]


def _signed(low: float, high: float, count: int) -> np.ndarray:
    return np.r_[-np.geomspace(high, low, count), np.geomspace(low, high, count)]


def _crossed(*axes: np.ndarray, regions: int) -> list[np.ndarray]:
    """All combinations, in regions along the first axis."""
    return [values.reshape(regions, -1) for values in np.meshgrid(*axes, indexing="ij")]


def _moved_exponential(m: Maths, origin: Dual, unit: Dual, a: Dual, b: Dual) -> tuple[Dual, Dual]:
    return a * m.exp(-b * origin / unit), b / unit


def _logistic(m: Maths, z: Dual) -> Dual:
    return 1 / (1 + m.capped_exp(-z))


def _rate_pairs(_: int) -> list[np.ndarray]:
    rates = np.r_[-np.geomspace(1e5, 0.2, 26), np.geomspace(0.2, 60, 10)]
    return [rates[index].reshape(18, -1) for index in np.triu_indices(len(rates), 1)]


def _steps(_: int) -> list[np.ndarray]:
    return _crossed(_signed(0.7, 50, 8), np.linspace(-1.4, 1.4, 21), regions=4)


def _hill(m: Maths, x: Dual, a: Dual, b: Dual, c: Dual, d: Dual) -> Dual:
    at_zero = m.xp.astype(x.value == 0, x.value.dtype)
    z = b * (m.log((x + at_zero) / c) - 1e4 * at_zero)
    return d + (a - d) * _logistic(m, -z)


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
    ),
    Curve(
        "logistic4",
        "{d} + ({a} - {d})/(1 + (x/{c})^{b})",
        _hill,
        linear="a d",
        grid=lambda _: _crossed(np.geomspace(0.4, 60, 8), np.geomspace(1e-7, 4, 60), regions=4),
        to_x=_rising_hill,
        order="a b c d",
        has_level=True,
        domain="zero or more",
        tries=3,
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
    ),
    Curve(
        "weibull",
        "{a}*(x/{s})^({k} - 1)*exp(-(x/{s})^{k})",
        lambda m, x, a, s, k: a * m.power(x / s, k - 1) * m.exp(-m.power(x / s, k)),
        linear="a",
        grid=lambda _: _crossed(np.geomspace(1e-3, 4, 40), np.geomspace(0.4, 20, 12), regions=8),
        to_x=lambda _, __, unit, a, s, k: (a, s * unit, k),
        domain="zero or more",
        tries=3,
    ),
    Curve(
        "michaelis_menten",
        "{vmax}*x/({km} + x)",
        lambda _, x, vmax, km: vmax * x / (km + x),
        linear="vmax",
        grid=lambda _: [np.r_[np.geomspace(1e-6, 100, 42), -np.geomspace(100, 1.1, 6)][None]],
        to_x=lambda _, __, unit, vmax, km: (vmax, km * unit),
        domain="zero or more",
    ),
]


def _terms(params: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [params[i : i + size] for i in range(0, len(params), size)]


def _sum_text(text: str, count: int) -> str:
    """The term for each count, with its parameters numbered if there are several."""
    return " + ".join(text.replace("}", f"{i if count > 1 else ''}}}") for i in range(1, count + 1))


@cache
def gaussians(count: int) -> Curve:
    def peak(m: Maths, z: Dual) -> Dual:
        return m.exp(-z * z)

    def afresh() -> list[np.ndarray]:
        rng, shape = np.random.default_rng(0), (count, 8, 100)
        centres, widths = rng.uniform(-1, 1, shape), 10 ** rng.uniform(-0.9, 0.1, shape) / count
        return [each for pair in zip(centres, widths, strict=True) for each in pair]

    return Curve(
        f"gaussian{count if count > 1 else ''}",
        _sum_text("{a}*exp(-((x - {m})/{w})^2)", count),
        lambda m, x, *p: reduce(add, (a * peak(m, (x - at) / w) for a, at, w in _terms(p, 3))),
        linear=" ".join(["a", *(f"a{i + 1}" for i in range(count))]),
        grid=lambda _: _crossed(np.linspace(-1.3, 1.3, 60), np.geomspace(0.02, 3, 10), regions=12),
        to_x=lambda m, origin, unit, *p: [
            each for a, at, w in _terms(p, 3) for each in (a, origin + at * unit, m.abs(w) * unit)
        ],
        tries=2 if count == 1 else 4,
        afresh=afresh,
        before=gaussians(count - 1) if count > 1 else None,
        splits=lambda at, w: [(at - w / 2, w * 0.6, at + w / 2, w * 0.6), (at, w / 2, at, w * 1.5)],
    )


def _frequencies(rows: int, harmonics: int = 1) -> list[np.ndarray]:
    """Up to half a cycle for each row, in regions about as wide as a peak of the periodogram."""
    regions = max(min(rows - 1, 512) // 2, 1)
    return [
        np.linspace(0.3, math.pi * regions / harmonics, regions * 8, endpoint=False).reshape(
            regions, -1
        )
    ]


def _rotated(m: Maths, sine: Dual, cosine: Dual, angle: Dual) -> tuple[Dual, Dual]:
    """The weights of sin t and cos t in `sine · sin(t - angle) + cosine · cos(t - angle)`."""
    return sine * m.cos(angle) + cosine * m.sin(angle), cosine * m.cos(angle) - sine * m.sin(angle)


@cache
def sines(count: int) -> Curve:
    def to_x(m: Maths, origin: Dual, unit: Dual, *p: Dual) -> list[Dual]:
        params = []
        for sine, rate, cosine in _terms(p, 3):
            sine, cosine = _rotated(m, sine, cosine, rate * origin / unit)
            phase = m.angle(cosine, sine * m.xp.sign(rate.value))
            amplitude = sine * m.xp.sign(rate.value) * m.cos(phase) + cosine * m.sin(phase)
            params += [amplitude, m.abs(rate) / unit, phase]
        return params

    return Curve(
        f"sine{count if count > 1 else ''}",
        _sum_text("{a}*sin({b}*x + {c})", count),
        lambda m, x, *p: reduce(add, (a * m.sin(b * x + c) for a, b, c in _terms(p, 3))),
        linear=" ".join(f"{name}{i or ''}" for i in range(count + 1) for name in "ac"),
        grid=_frequencies,
        to_x=to_x,
        tries=3,
        inner=lambda m, u, *p: reduce(
            add, (s * m.sin(b * u) + c * m.cos(b * u) for s, b, c in _terms(p, 3))
        ),
        before=sines(count - 1) if count > 1 else None,
        splits=lambda rate: [(rate - 1, rate + 1)],
    )


@cache
def fourier(count: int) -> Curve:
    def series(m: Maths, x: Dual, a0: Dual, a1: Dual, rate: Dual, *rest: Dual) -> Dual:
        pairs = enumerate(_terms((a1, *rest), 2), 1)
        return reduce(
            add, (a * m.cos(j * rate * x) + b * m.sin(j * rate * x) for j, (a, b) in pairs), a0
        )

    def to_x(
        m: Maths, origin: Dual, unit: Dual, a0: Dual, a1: Dual, rate: Dual, *rest: Dual
    ) -> list[Dual]:
        weights: list[Dual] = []
        for j, (a, b) in enumerate(_terms((a1, *rest), 2), 1):
            weights += _rotated(m, b * m.xp.sign(rate.value), a, j * m.abs(rate) * origin / unit)[
                ::-1
            ]
        return [a0, weights[0], 2 * math.pi * unit / m.abs(rate), *weights[1:]]

    waves = [(w, f, j) for j in range(1, count + 1) for w, f in (("a", "cos"), ("b", "sin"))]
    return Curve(
        f"fourier{count if count > 1 else ''}",
        "{a0}" + "".join(f" + {{{w}{j}}}*{f}({2 * j}*pi*x/{{period}})" for w, f, j in waves),
        lambda m, x, a0, a1, period, *rest: series(m, x, a0, a1, 2 * math.pi / period, *rest),
        linear=" ".join(["a0", *(f"{w}{j}" for w, _, j in waves)]),
        grid=lambda rows: _frequencies(rows, count),
        to_x=to_x,
        tries=4,
        inner=series,
        has_level=True,
    )


@cache
def rational(above: int, below: int) -> Curve:
    def horner(x: Dual, weights: Sequence[Any]) -> Any:
        return reduce(lambda total, weight: x * total + weight, weights[::-1])

    def grid(_: int) -> list[np.ndarray]:
        """Denominators whose roots are real and beyond the data, or complex pairs."""
        rng, weights = np.random.default_rng(0), []
        for _ in range(480):
            pairs = rng.integers(below // 2 + 1)
            paired = rng.uniform(-1.5, 1.5, pairs) + 1j * 10 ** rng.uniform(-1.5, 0.5, pairs)
            real = rng.choice([-1, 1], below - 2 * pairs) * (
                1 + 10 ** rng.uniform(-2.5, 1, below - 2 * pairs)
            )
            weights.append(np.poly(1 / np.r_[paired, paired.conj(), real]).real[1:])
        return [
            column.reshape(12, -1) for column in np.array(sorted(weights, key=lambda w: w[0])).T
        ]

    def to_x(_: Maths, origin: Dual, unit: Dual, *p: Dual) -> list[Dual]:
        def in_x(weights: Sequence[Any]) -> list[Any]:
            powers = [weights[-1]]
            for weight in weights[-2::-1]:
                pairs = zip([*powers, 0.0], [0.0, *powers], strict=True)
                powers = [(lower - origin * same) / unit for same, lower in pairs]
                powers[0] = powers[0] + weight
            return powers

        top, (constant, *bottom) = in_x(p[: above + 1]), in_x([1.0, *p[above + 1 :]])
        return [weight / constant for weight in (*top, *bottom)]

    def text(letter: str, degree: int) -> str:
        return "".join(f" + {{{letter}{j}}}*x" + f"^{j}" * (j > 1) for j in range(1, degree + 1))

    return Curve(
        f"rational{above}{below}",
        f"({{p0}}{text('p', above)})/(1{text('q', below)})",
        lambda _, x, *p: horner(x, p[: above + 1]) / horner(x, [1.0, *p[above + 1 :]]),
        linear=" ".join(f"p{j}" for j in range(above + 1)),
        grid=cache(grid),
        to_x=to_x,
        tries=2 * below + 2,
    )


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
