"""A fit pays only for the rungs that it reaches."""

import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import exact_fit

import arrayfit as af
from arrayfit.linalg import ladder

SOURCE = str(Path(af.__file__).parent)


def well_conditioned(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (n, p))
    return X, 3 + X @ rng.normal(size=p) + rng.normal(size=n)


def our_calls(run):
    """The file of each call to a function of ours, once caches are warm."""
    files = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(SOURCE):
            files.append(frame.f_code.co_filename)

    run()
    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(None)
    return files


@pytest.mark.parametrize(("n", "p"), [(230, 4), (300, 7)])
def test_a_plain_fit_takes_a_short_route(n, p):
    X, y = well_conditioned(n, p)
    files = our_calls(lambda: af.fit(X, y))
    assert len(files) <= 70
    assert len(set(files)) <= 14


@pytest.mark.parametrize("seed", range(40))
def test_the_first_rung_ends_only_where_the_later_ones_would_change_nothing(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(8, 400), rng.integers(1, 7)
    X = rng.normal(size=(n, p)) + 10 ** rng.uniform(-1, 1) * rng.normal(size=(n, 1))
    X += 10 ** rng.uniform(-1, 2) * rng.normal(size=p)
    y = X @ rng.normal(size=p) + 10 ** rng.uniform(-3, 1) * rng.normal(size=n)
    quick = af.fit(X, y)
    monkeypatch.setattr(ladder, "_is_enough", lambda *_: np.False_)
    thorough = af.fit(X, y)
    assert exact_fit(X, y).error(quick.coef) <= 1
    np.testing.assert_array_equal(quick.coef, thorough.coef)
    np.testing.assert_array_equal(quick.intercept, thorough.intercept)


def test_a_differentiated_fit_factors_once(monkeypatch):
    torch = pytest.importorskip("torch")
    calls, factorise = [], ladder.factorise
    monkeypatch.setattr(ladder, "factorise", lambda *a: calls.append(1) or factorise(*a))
    X, y = (torch.tensor(array, requires_grad=True) for array in well_conditioned(50, 3))
    af.fit(X, y).coef.sum().backward()
    assert len(calls) == 1
    centred = X.detach().numpy() - X.detach().numpy().mean(axis=0)
    np.testing.assert_allclose(y.grad, np.linalg.pinv(centred).sum(axis=0), atol=1e-14)
