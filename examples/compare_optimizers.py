"""The closed form against SGD, Adam and L-BFGS, on scaled and on raw columns."""

import numpy as np
import optax

import arrayfit as af

rng = np.random.default_rng(0)
area = rng.uniform(40, 300, 2000)
X = np.c_[area, np.round(area / 35 + rng.normal(0, 0.7, 2000))]
y = 40 + X @ [1.5, 12] + rng.normal(0, 20, 2000)
X_train, X_test, y_train, y_test = af.split(X, y)

optimizers = {"SGD": optax.sgd(0.5), "Adam": optax.adam(0.05), "L-BFGS": None}
solvers = {"closed form": "auto"} | {
    f"{name}, {columns}": af.GradientDescent(optimizer, precondition=precondition, max_steps=2000)
    for name, optimizer in optimizers.items()
    for columns, precondition in (("scaled", "scale"), ("raw", False))
}
comparison = af.compare(X_train, y_train, solvers=solvers, backends=["numpy"])
print(comparison, end="\n\n")

test_r2 = {row.solver: row.fit.score(X_test, y_test).r2 for row in comparison.rows if not row.note}
for label, r2 in test_r2.items():
    print(f"test R² {r2:.6f}  {label}")

ax = af.plot.convergence(comparison)
if __name__ == "__main__":
    ax.figure.savefig("convergence.png")
