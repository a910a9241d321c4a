"""Train a small JAX network whose last layer is solved in closed form at every step."""

import jax
import jax.numpy as jnp
import optax

import arrayfit as af

data_key, weight_key, bias_key = jax.random.split(jax.random.key(0), 3)
X = jax.random.uniform(data_key, (1000, 2), minval=-2, maxval=2)
y = jnp.sin(2 * X[:, 0]) * X[:, 1]
X_train, X_test, y_train, y_test = af.split(X, y)


def features(layer, X):
    weight, bias = layer
    return jnp.tanh(X @ weight + bias)


def last_layer(layer):
    return af.fit(features(layer, X_train), y_train, penalty=af.Ridge(0.01))


def training_loss(layer):
    return last_layer(layer).score(features(layer, X_train), y_train).mse


optimizer = optax.adam(0.05)


@jax.jit
def step(layer, state):
    loss, gradient = jax.value_and_grad(training_loss)(layer)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(layer, updates), state, loss


layer = jax.random.normal(weight_key, (2, 16)), jax.random.normal(bias_key, (16,))
state, losses = optimizer.init(layer), []
for _ in range(300):
    layer, state, loss = step(layer, state)
    losses.append(float(loss))

r2 = last_layer(layer).score(features(layer, X_test), y_test).r2
print(f"training MSE from {losses[0]:.4f} to {losses[-1]:.4f}; test R² {r2:.4f}")
