"""Tune a ridge penalty by gradient descent on the validation loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import arrayfit as af

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 150))
y = X @ rng.normal(0, 0.1, 150) + rng.normal(size=400)
X_train, X_valid, y_train, y_valid = af.split(jnp.asarray(X), jnp.asarray(y), test_size=0.5)


def validation_loss(log_alpha):
    fit = af.fit(X_train, y_train, penalty=af.Ridge(jnp.exp(log_alpha)))
    return fit.score(X_valid, y_valid).mse


optimizer = optax.adam(optax.cosine_decay_schedule(0.3, 100))


@jax.jit
def step(log_alpha, state):
    loss, gradient = jax.value_and_grad(validation_loss)(log_alpha)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(log_alpha, updates), state, loss


log_alpha = jnp.zeros(())
state, losses = optimizer.init(log_alpha), []
for _ in range(100):
    log_alpha, state, loss = step(log_alpha, state)
    losses.append(float(loss))

print(f"alpha {jnp.exp(log_alpha):.1f}: validation MSE from {losses[0]:.3f} to {losses[-1]:.3f}")
