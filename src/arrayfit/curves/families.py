"""Named curves that take a number of terms."""

import math
from collections.abc import Sequence
from functools import cache, partial, reduce
from operator import add
from typing import Any

import numpy as np

from arrayfit.curves import scouts
from arrayfit.curves.curve import Curve, crossed
from arrayfit.curves.dual import Dual, Maths


def _terms(params: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [params[i : i + size] for i in range(0, len(params), size)]


def _sum_text(text: str, count: int) -> str:
    """The term for each count, with its parameters numbered if there are several."""
    return " + ".join(text.replace("}", f"{i if count > 1 else ''}}}") for i in range(1, count + 1))


@cache
def gaussians(count: int) -> Curve:
    def peak(m: Maths, z: Dual) -> Dual:
        return m.exp(-(z**2))

    def afresh() -> list[np.ndarray]:
        rng, shape = np.random.default_rng(0), (count, 8, 100)
        centres, widths = rng.uniform(-1, 1, shape), 10 ** rng.uniform(-0.9, 0.1, shape) / count
        return [each for pair in zip(centres, widths, strict=True) for each in pair]

    return Curve(
        f"gaussian{count if count > 1 else ''}",
        _sum_text("{a}*exp(-((x - {m})/{w})^2)", count),
        lambda m, x, *p: reduce(add, (a * peak(m, (x - at) / w) for a, at, w in _terms(p, 3))),
        linear=" ".join(["a", *(f"a{i + 1}" for i in range(count))]),
        grid=lambda _: crossed(np.linspace(-1.3, 1.3, 60), np.geomspace(0.02, 3, 10), regions=12),
        to_x=lambda m, origin, unit, *p: [
            each for a, at, w in _terms(p, 3) for each in (a, origin + at * unit, m.abs(w) * unit)
        ],
        tries=2 if count == 1 else 4,
        afresh=afresh,
        unsigned=" ".join(["w", *(f"w{i + 1}" for i in range(count))]),
        before=gaussians(count - 1) if count > 1 else None,
        splits=lambda at, w: [(at - w / 2, w * 0.6, at + w / 2, w * 0.6), (at, w / 2, at, w * 1.5)],
        scout=partial(scouts.peaks, form=lambda at, w: (at, w)),
        window=(
            3 * count - 2,
            lambda _, low, high, at, unit: ((low - at) / unit, (high - at) / unit),
        ),
    )


def _slow_rates(rows: int) -> list[np.ndarray]:
    """Up to three cycles, below which a periodogram is a poor guide."""
    return [np.linspace(0.3, math.pi * min((rows - 1) / 2, 3), 32, endpoint=False).reshape(4, -1)]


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
        grid=_slow_rates,
        to_x=to_x,
        scout=scouts.waves,
        window=(3 * count - 2, lambda _, low, high, __, unit: (low * unit, high * unit)),
        periodic=True,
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

    def rates(xp: Any, shortest: Any, longest: Any, _: Any, unit: Any) -> tuple[Any, Any]:
        return 2 * math.pi * unit / longest, 2 * math.pi * unit / xp.clip(shortest, min=0.0)

    waves = [(w, f, j) for j in range(1, count + 1) for w, f in (("a", "cos"), ("b", "sin"))]
    return Curve(
        f"fourier{count if count > 1 else ''}",
        "{a0}" + "".join(f" + {{{w}{j}}}*{f}({2 * j}*pi*x/{{period}})" for w, f, j in waves),
        lambda m, x, a0, a1, period, *rest: series(m, x, a0, a1, 2 * math.pi / period, *rest),
        linear=" ".join(["a0", *(f"{w}{j}" for w, _, j in waves)]),
        grid=_slow_rates,
        to_x=to_x,
        tries=min(count, 3),
        scout=partial(scouts.waves, harmonics=count),
        window=(2, rates),
        periodic=True,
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
        grid=grid,
        to_x=to_x,
        tries=2 * below + 2,
        scout=partial(scouts.poles, above=above, below=below),
        has_poles=True,
    )
