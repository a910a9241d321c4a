"""Fits inside a differentiated program, and thousands at a time."""

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import scipy.linalg
import torch

import arrayfit as af
from benchmarks.data import regression, with_ones
from benchmarks.harness import correct_digits, heading, race, show, to_numpy


def _exact_gradient(X, y):
    """Of the sum of the slopes, in X."""
    A = X - X.mean(axis=0)
    Q, R = scipy.linalg.qr(A, mode="economic")
    slopes = scipy.linalg.solve_triangular(R, Q.T @ y)
    half = scipy.linalg.solve_triangular(R, np.ones(len(R)), trans="T")
    residual = y - y.mean() - A @ slopes
    return np.outer(residual, scipy.linalg.solve_triangular(R, half)) - np.outer(Q @ half, slopes)


def derivative():
    heading("Jitted gradient in X and y")
    X, y = regression(100_000, 50)
    exact, p = _exact_gradient(X, y), X.shape[1]
    solvers = {
        "ours": lambda X, y: af.fit(X, y).coef,
        "lineax QR": lambda A, y: (
            lineax.linear_solve(lineax.MatrixLinearOperator(A), y, lineax.QR()).value
        ),
        "jnp lstsq": lambda A, y: jnp.linalg.lstsq(A, y)[0],
        "bare normal equations": lambda A, y: jnp.linalg.solve(A.T @ A, A.T @ y),
    }

    def prepare(name):
        gradient = jax.jit(jax.grad(lambda X, y: solvers[name](X, y)[:p].sum(), (0, 1)))
        arguments = jnp.asarray(X if name == "ours" else with_ones(X)), jnp.asarray(y)
        return lambda: jax.block_until_ready(gradient(*arguments))[0]

    with jax.enable_x64(True):
        runs = {name: prepare(name) for name in solvers}
        times = race(runs, lambda got: correct_digits(to_numpy(got)[:, :p], exact))
    for name in list(solvers)[1:]:
        show("100,000 × 50", times["ours"], name, times[name], 12)


def batches():
    heading("20,000 fits of 100 × 5")
    X, y = regression(100, 5, batch=(20_000,))
    A, p = with_ones(X), X.shape[-1]
    centred = X - X.mean(axis=1, keepdims=True)
    exact = (np.linalg.pinv(centred) @ (y - y.mean(axis=1, keepdims=True))[..., None])[..., 0]
    rows, targets, labels = X.reshape(-1, p), y.ravel(), np.repeat(np.arange(len(X)), X.shape[1])
    order = np.random.default_rng(0).permutation(len(rows))
    shuffled = rows[order], targets[order], labels[order]
    torch_X, torch_A, torch_y = map(torch.from_numpy, (X, A, y))

    with jax.enable_x64(True):
        jax_X, jax_A, jax_y = map(jnp.asarray, (X, A, y))
        mapped_fit = jax.jit(jax.vmap(lambda X, y: af.fit(X, y).coef))
        mapped_lstsq = jax.jit(jax.vmap(lambda A, y: jnp.linalg.lstsq(A, y)[0]))
        runs = {
            "NumPy": lambda: af.fit(X, y).coef,
            "PyTorch": lambda: af.fit(torch_X, torch_y).coef,
            "JAX": lambda: af.fit(jax_X, jax_y).coef,
            "JAX, jit of vmap": lambda: mapped_fit(jax_X, jax_y),
            "groups, rows in order": lambda: af.fit_groups(rows, targets, labels).coef,
            "groups, rows shuffled": lambda: af.fit_groups(*shuffled).coef,
            "torch lstsq": lambda: torch.linalg.lstsq(torch_A, torch_y[..., None]).solution[..., 0],
            "vmapped jnp lstsq": lambda: mapped_lstsq(jax_A, jax_y),
            "loop over ready-split groups": lambda: np.array(
                [np.linalg.lstsq(a, b)[0] for a, b in zip(A, y, strict=True)]
            ),
        }
        times = race(runs, lambda got: correct_digits(to_numpy(got)[:, :p], exact))
    fastest = min(["torch lstsq", "vmapped jnp lstsq"], key=lambda name: times[name].seconds)
    for name in list(runs)[:6]:
        peer = "loop over ready-split groups" if name.startswith("groups") else fastest
        show(name, times[name], peer, times[peer], 12)
