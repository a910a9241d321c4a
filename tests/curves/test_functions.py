"""A user's own model: how it is called, and what it can and cannot do to a fit."""

import threading

import jax
import numpy as np
import pytest
from libraries import host
from scipy.optimize import curve_fit

import arrayfit as af


def test_a_function_that_reads_all_of_x_is_never_put_on_threads():
    """Its two ends and its first row all hold the lowest value, but its middle does not."""
    x, threads = np.r_[np.linspace(0, 3, 150_000), np.linspace(3, 0, 150_000)] + 1, set()

    def model(x, a, b):
        threads.add(threading.get_ident())
        return a * np.exp(b * (x.min() - x))

    np.testing.assert_allclose(af.fit_curve(model, x, model(x, 3, 0.4)).params, [3, 0.4])
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("weighted", [False, True])
def test_a_function_that_broadcasts_is_called_alone_only_to_confirm_the_fit(weighted):
    calls = []

    def model(x, a, b):
        calls.append(1)
        return a * np.exp(-b * x)

    x = np.linspace(0, 2, 30)
    Y = 2 * np.exp(-0.6 * x) + np.random.default_rng(0).normal(0, 0.01, (200, 30))
    af.fit_curve(model, x, Y, weights=1 + x if weighted else None)
    assert len(calls) < 2 * len(Y)


def shifted(x, a, b):
    """Ties its points together only for an x that has a negative value."""
    return a * np.exp(-b * (x - min(x.min(), 0)))


def test_a_batch_whose_first_member_hides_that():
    x = np.linspace(0, 2, 30) - np.array([[0], [1], [3]])
    y = np.stack([shifted(own, 2, 0.6) for own in x])
    np.testing.assert_allclose(af.fit_curve(shifted, x, y).params, [[2, 0.6]] * 3)


def test_a_batch_predicts_each_member_alone():
    x = np.linspace(0, 2, 30)
    y = shifted(x, 2, 0.6) + np.random.default_rng(0).normal(0, 0.01, (3, 30))
    fit, new = af.fit_curve(shifted, x, y), x - np.array([[0], [1], [3]])
    for j, own in enumerate(new):
        np.testing.assert_allclose(fit.predict(new)[j], shifted(own, *fit.params[j]))
        alone = af.fit_curve(shifted, x, y[j]).interval(own)
        np.testing.assert_allclose(np.array(fit.interval(new))[:, j], alone, rtol=1e-7)


def test_a_function_that_is_wrong_on_other_threads():
    local = threading.local()
    local.scale = 2.0

    def model(x, a, b):
        return a * np.exp(-b * x) * getattr(local, "scale", 1.0)

    x = np.linspace(0, 3, 300_000)
    np.testing.assert_allclose(af.fit_curve(model, x, model(x, 1.5, 2)).params, [1.5, 2])


@pytest.mark.parametrize("holder", [dict, np.array])
def test_jax_follows_what_a_function_captures(holder):
    state = {0: 1.0} if holder is dict else np.ones(1)

    def model(x, a):
        return a * jax.numpy.cos(x * (state[0] if holder is dict else state))

    x = jax.numpy.linspace(0, 2, 21)
    first = af.fit_curve(model, x, 3 * np.cos(x))
    for rate in (1.0, 2.5, 1.0):
        state[0] = rate
        want = 3 * np.cos(rate * x)
        fit = af.fit_curve(model, x, want)
        for each, rows in ((first, 21), (first, 4), (fit, 4)):
            np.testing.assert_allclose(each.predict(x[:rows]), want[:rows], atol=1e-5)


@pytest.mark.parametrize("members", [(), (2,)])
def test_a_function_cannot_write_to_the_callers_arrays(eager, members):
    def model(x, a, b):
        x -= 1
        a *= 2
        return a * x + b

    x = np.linspace(1, 4, 20, dtype=eager.widest)
    given = x, np.broadcast_to(6 * x, (*members, 20)).copy(), np.ones(2, x.dtype)
    arrays = [eager.array(array.copy()) for array in given]
    fit = af.fit_curve(model, *arrays[:2], start=arrays[2])
    for _ in range(2):
        np.testing.assert_allclose(host(fit.predict(arrays[0])), given[1], rtol=1e-4)
        np.testing.assert_allclose(host(fit.params), np.broadcast_to([3, 6], (*members, 2)), 1e-4)
    for array, before in zip(arrays, given, strict=True):
        np.testing.assert_array_equal(host(array), before)


def test_a_complex_model_is_refused(eager):
    x = eager.array(np.linspace(0, 2, 20, dtype=eager.widest))
    with pytest.raises(ValueError, match="complex"):
        af.fit_curve(lambda x, a, b: a / (1 + 1j * b * x), x, x)


def test_a_model_that_turns_complex_has_left_its_domain():
    x = np.linspace(1, 4, 30)
    y = 2 * np.sqrt(x - 0.9) + np.random.default_rng(0).normal(0, 0.01, 30)
    fit = af.fit_curve(lambda x, a, b: a * np.emath.sqrt(x - b), x, y, start=[1, -3])
    want = curve_fit(lambda x, a, b: a * np.sqrt(x - b), x, y, [2, 0.9])[0]
    np.testing.assert_allclose(fit.params, want, rtol=1e-6)
    assert np.isnan(fit.predict([0.0, 2.0])).tolist() == [True, False]


def test_an_array_that_only_a_jitted_helper_captures_is_read_anew():
    class Settings:
        rates = None

    def model(x, a, b):
        return jax.jit(lambda x, a: a * jax.numpy.exp(-Settings.rates * x))(x, a) + b

    x = jax.numpy.linspace(0, 2, 30)
    for rate in (0.5, 3.0):
        Settings.rates = np.full(30, rate)
        fit = af.fit_curve(model, x, 4 * jax.numpy.exp(-rate * x) - 1)
        np.testing.assert_allclose(fit.params, [4, -1], rtol=1e-4)
