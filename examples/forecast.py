"""A line through yearly figures, and a forecast with its uncertainty."""

import numpy as np

import arrayfit as af

rng = np.random.default_rng(0)
year = np.arange(1995, 2026)
visitors = 120 + 4.5 * (year - 1995) + rng.normal(0, 6, len(year))

fit = af.fit({"year": year, "visitors": visitors}, "visitors")
print(fit.equation(), fit.summary(), sep="\n\n")

(forecast,), ((lower,), (upper,)) = fit.predict([2030]), fit.interval([2030], "prediction")
print(f"\n2030: {forecast:.0f}, and with 95% probability between {lower:.0f} and {upper:.0f}")

ax = af.plot.fit(fit, year, visitors, band="prediction", xlim=(1995, 2030))
if __name__ == "__main__":
    ax.figure.savefig("forecast.png")
