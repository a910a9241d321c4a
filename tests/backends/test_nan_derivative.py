"""The backends' mark for a value whose derivative is not known."""

import jax
import numpy as np
import pytest

from arrayfit.backends import backend_of

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")  # from torch's own imports


def marked(x):
    """A value of unknown derivative whose changes would cancel in a sum, and a known one."""
    backend = backend_of(x)
    unknown, count = backend.autodiff.nan_derivative(
        (backend.autodiff.detach(x) ** 3, x > 0), (x, None)
    )
    assert count.dtype == backend.xp.bool
    return backend.xp.stack([unknown[0] - unknown[1], (x**2).sum()])


@pytest.fixture(params=["jax", "torch"])
def library(request):
    if request.param == "jax":
        return jax, jax.numpy.asarray([1.0, 2.0])
    torch = pytest.importorskip("torch")
    return torch.func, torch.tensor([1.0, 2.0])


@pytest.mark.parametrize("mode", ["jacrev", "jacfwd"])
def test_it_is_nan_and_spoils_no_other_result(library, mode):
    func, x = library
    jacobian, want = getattr(func, mode)(marked), [[np.nan, np.nan], [2, 4]]
    np.testing.assert_array_equal(jacobian(x), want)
    np.testing.assert_array_equal(func.vmap(jacobian)(x[None]), [want])
    np.testing.assert_array_equal(getattr(func, mode)(func.vmap(marked))(x[None])[0, :, 0], want)


def test_tangents_do_not_cancel(library):
    func, x = library
    value, tangent = func.jvp(marked, (x,), (3 - 2 * x,))
    np.testing.assert_array_equal(value, [-7, 5])
    np.testing.assert_array_equal(tangent, [np.nan, -2])


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_second_derivatives_are_nan_too(library, outer, inner):
    func, x = library
    hessian = getattr(func, outer)(getattr(func, inner)(lambda x: marked(x)[0]))(x)
    assert np.isnan(np.asarray(hessian)).all()
