"""Polynomials, a spline and a basis of your own, ranked by adjusted R²."""

import numpy as np

import arrayfit as af

rng = np.random.default_rng(0)
x = rng.uniform(1, 12, 200)
y = 0.5 * x * np.sin(x) + 3 * np.log(x) + rng.normal(0, 0.8, len(x))

bases = {
    "cubic": af.Polynomial(3),
    "degree 6": af.Polynomial(6),
    "spline, 3 knots": af.Spline(3),
    "x sin x and log x": [lambda x: x * np.sin(x), np.log],
}
fits = {label: af.fit(x, y, basis=basis, names="x") for label, basis in bases.items()}
ranking = sorted(fits, key=lambda label: -fits[label].summary().adjusted_r2)
for label in ranking:
    print(f"{fits[label].summary().adjusted_r2:.4f}  {label}")

ax = af.plot.fit(fits, x, y)
if __name__ == "__main__":
    ax.figure.savefig("bases.png")
