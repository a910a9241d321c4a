"""The closed form against three optimisers, on columns in raw units."""

import numpy as np
import optax

import arrayfit as af

rng = np.random.default_rng(0)
area, rooms = rng.uniform(40, 300, 5000), rng.integers(1, 8, 5000)
price = 40_000 + 2500 * area + 12_000 * rooms + rng.normal(0, 20_000, 5000)

solvers = {
    "closed form": "auto",
    "L-BFGS": "gradient",
    "Adam, scaled": af.GradientDescent(optax.adam(0.1), precondition="scale"),
    "SGD, unscaled": af.GradientDescent(optax.sgd(0.1), precondition=False),
}
comparison = af.compare(np.c_[area, rooms], price, solvers=solvers, backends=["numpy"])
print(comparison)
