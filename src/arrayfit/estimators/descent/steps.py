"""One round of descent: a step on all rows, or an epoch of minibatches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from arrayfit.backends import Array
from arrayfit.backends.jax.programs import ByProgram
from arrayfit.estimators.descent.objective import Evaluation, Minibatch, Objective


class State(NamedTuple):
    step: Array
    variables: Array
    optimizer: Any
    current: Evaluation  # of the variables, on all rows
    history: Array  # a step beyond its end is not recorded


def checked_optimizer(optimizer: Any, variables: jax.ShapeDtypeStruct) -> ByProgram:
    """The optimiser, known by the program of its first step, whatever state it reads."""

    def first_step(variables: Array, value: Array, gradient: Array) -> Any:
        state = optimizer.init(variables)
        if isinstance(state, optax.LookaheadState):
            raise TypeError(
                "optax.lookahead needs parameters of its own kind. Pass its inner optimizer."
            )
        # Any objective shows what a line search does with it.
        return optax.with_extra_args_support(optimizer).update(
            gradient, state, variables, value=value, grad=gradient, value_fn=jnp.sum
        )

    value = jax.ShapeDtypeStruct((), variables.dtype)
    return ByProgram(optimizer, jax.make_jaxpr(first_step)(variables, value, variables))


def full_batch_step(objective: Objective, optimizer: Any, state: State, is_default: bool) -> State:
    """The default optimiser is plain L-BFGS, whose line search has seen the new point.

    A user's may move on from that point, so what its state holds cannot be trusted.
    """
    # L-BFGS's first step assumes a curvature near 1, and a smoothed kink's is 1 / smoothing.
    scale = 1.0
    if is_default and objective.smoothing is not None:
        scale = jnp.sqrt(jnp.where(objective.smoothing > 0, objective.smoothing, 1))
    variables, optimizer_state = _update(objective, optimizer, state, state.current, scale=scale)
    if is_default and objective.problem.k == 1 and objective.loss is None:
        cached = optax.value_and_grad_from_state(objective.value_function())
        current = objective.from_value(*cached(variables, state=optimizer_state))
    else:
        current = objective.evaluate(variables)
    history = state.history.at[state.step + 1].set(current.loss)
    return State(state.step + 1, variables, optimizer_state, current, history)


def epoch(
    objective: Objective,
    optimizer: Any,
    state: State,
    batch_size: int,
    seed: Array,
    max_steps: int,
    reduce_variance: bool = False,
) -> State:
    """Every row once, in a new order, or as many as the steps that are left allow."""
    n = objective.problem.n
    order = jax.random.permutation(jax.random.fold_in(jax.random.key(seed), state.step), n)
    anchor = state

    def step(state: State) -> State:
        position = (state.step - anchor.step) * batch_size + jnp.arange(batch_size)
        batch = Minibatch(order[position % n], position < n)
        seen = objective.evaluate(state.variables, batch)
        if reduce_variance:  # the batch's own noise is nearly the same at the epoch's start
            noisy = objective.evaluate(anchor.variables, batch)
            seen = jax.tree.map(lambda a, b, c: a - b + c, seen, noisy, anchor.current)
            share = jnp.mean(batch.counts, dtype=seen.gradient.dtype)  # a short last batch
            seen = seen._replace(gradient=seen.gradient * share)
        variables, optimizer_state = _update(objective, optimizer, state, seen, batch)
        history = state.history.at[state.step].set(seen.loss)
        return State(state.step + 1, variables, optimizer_state, state.current, history)

    last = jnp.minimum(anchor.step + -(-n // batch_size), max_steps)
    state = lax.while_loop(lambda state: state.step < last, step, state)
    current = objective.evaluate(state.variables)
    history = state.history.at[anchor.step].set(anchor.current.loss).at[last].set(current.loss)
    return state._replace(current=current, history=history)


def self_tuning_sgd(batch_size: int, columns: int) -> Any:
    """SGD from the rate that suits whitened rows of equal leverage."""
    return optax.inject_hyperparams(optax.sgd)(0.5 * batch_size / (batch_size + columns + 1))


def self_tuning_epoch(
    objective: Objective, optimizer: Any, state: State, batch_size: int, seed: Array, max_steps: int
) -> State:
    """An epoch of variance-reduced SGD (SVRG), undone with a lower rate if it made things worse."""
    trial = epoch(objective, optimizer, state, batch_size, seed, max_steps, reduce_variance=True)
    # For a quadratic this is twice the change in value, without the rounding of the value.
    gradients = trial.current.gradient + state.current.gradient
    improved = jnp.sum(gradients * (trial.variables - state.variables)) <= 0
    rate = optax.tree.get(state.optimizer, "learning_rate")
    undone = state._replace(
        step=trial.step,
        optimizer=optax.tree.set(state.optimizer, learning_rate=rate / 3),
        history=trial.history.at[trial.step].set(state.current.loss),
    )
    return jax.tree.map(lambda new, old: jnp.where(improved, new, old), trial, undone)


def _update(
    objective: Objective,
    optimizer: Any,
    state: State,
    seen: Evaluation,
    batch: Minibatch | None = None,
    scale: Array | float = 1.0,
) -> tuple[Array, Any]:
    """The optimiser sees the variables divided by `scale`."""
    gradient = seen.gradient * scale
    value_of = objective.value_function(batch)
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        gradient,
        state.optimizer,
        state.variables / scale,
        value=seen.value,
        grad=gradient,
        value_fn=lambda scaled: value_of(scaled * scale),
    )
    # With x64 on, some optimisers promote their state, and a loop's state must keep its dtypes.
    optimizer_state = jax.tree.map(cast_like, optimizer_state, state.optimizer)
    return optax.apply_updates(state.variables, updates * scale), optimizer_state


def cast_like(new: Array, old: Array) -> Array:
    return new if getattr(new, "dtype", None) == old.dtype else jnp.asarray(new, old.dtype)
