"""What linear fits, groups and curves share."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import arrayfit as af

x = np.linspace(1, 4, 20)
y = 2 + 3 * x + np.sin(np.arange(20.0) ** 2)
weights = 1 + np.arange(20.0) % 3

# The same straight line, as each kind of fit.
KINDS = {
    "linear": lambda: af.fit(x, y, weights=weights),
    "groups": lambda: af.fit_groups(x, y, np.zeros(20), weights=weights),
    "curve": lambda: af.fit_curve(lambda x, a, b: a + b * x, x, y, start=[1, 1], weights=weights),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_textbook_figures_of_a_line(kind):
    fit = KINDS[kind]().detach().to_numpy()
    X1, new = np.c_[np.ones(20), x], np.array([1, 5.0])
    unscaled = np.linalg.inv(X1.T * weights @ X1)
    beta = unscaled @ (X1.T * weights @ y)
    variance = weights @ (y - X1 @ beta) ** 2 / 18
    half = 2.10092204024096 * np.sqrt(variance * (new @ unscaled @ new + 1 / 2))  # t for 18 df

    summary = fit.summary()
    np.testing.assert_allclose(summary.estimate.ravel(), beta)
    np.testing.assert_allclose(summary.cov.reshape(2, 2), variance * unscaled)
    limits = fit.interval([5.0], "prediction", weights=2.0)
    np.testing.assert_allclose(np.ravel(limits), [new @ beta - half, new @ beta + half])
    assert np.ravel([fit.rank, fit.n_obs, summary.df_residual]).tolist() == [2, 20, 18]
    assert fit.has_intervals
    assert fit.has_weights


@pytest.mark.parametrize("kind", KINDS)
def test_a_summary_computes_only_what_is_read(kind):
    summary = KINDS[kind]().summary()
    assert np.isfinite(summary.stderr).all()
    assert not {"cov", "p", "r2", "f", "vif", "aic", "notes"} & set(vars(summary._statistics))


def test_a_curve_computes_its_errors_once_and_keeps_no_tracer():
    fit = KINDS["curve"]()
    assert fit.stderr is fit.stderr
    fit = af.fit_curve("michaelis_menten", jax.numpy.asarray(x), jax.numpy.asarray(y))
    traced = jax.jit(lambda: fit.stderr)()
    np.testing.assert_allclose(fit.stderr, traced, rtol=1e-5)


def test_a_fit_is_a_pytree_of_a_jax_that_was_imported_later():
    program = """if True:
        import arrayfit as af
        af.fit([1, 2, 3], [2, 4, 7])
        import jax
        assert len(jax.tree.leaves(af.fit([1, 2, 3], [2, 4, 7]))) > 1
    """
    subprocess.run([sys.executable, "-c", program], check=True)


BATCHES = {
    "linear": lambda: af.fit(np.stack([x, x + 1])[..., None], np.stack([y, 2 * y])),
    "groups": lambda: af.fit_groups(x, y, np.arange(20) % 2),
    "curve": lambda: af.fit_curve("michaelis_menten", x, np.stack([y, 2 * y])),
}


def public_arrays(result):
    names = [name for name in dir(type(result)) if not name.startswith("_")]
    return {name: a for name in names if isinstance(a := getattr(result, name), np.ndarray)}


@pytest.mark.parametrize("kind", BATCHES)
def test_fits_share_no_array_that_a_user_can_reach(kind):
    first, second = public_arrays(BATCHES[kind]()), public_arrays(BATCHES[kind]())
    assert {"n_obs", "n_iter"} <= set(first)
    assert [name for name in first if np.shares_memory(first[name], second[name])] == []


@pytest.mark.parametrize("kind", BATCHES)
def test_writing_into_one_figure_of_a_summary_changes_no_other(kind):
    expected = public_arrays(BATCHES[kind]().summary())
    for written in expected:
        summary = BATCHES[kind]().summary()
        getattr(summary, written)[...] *= 100
        for name in expected.keys() - {written}:
            np.testing.assert_array_equal(getattr(summary, name), expected[name], name)


def test_a_summary_keeps_the_coefficients_that_it_was_made_of():
    fit = af.fit(x, np.c_[y, 2 * y])
    summary = fit.summary()
    fit.coef[...], fit.intercept[...] = 0, 0
    np.testing.assert_allclose(summary.estimate, np.polyfit(x, np.c_[y, 2 * y], 1)[::-1])
