"""An accumulator that goes on from a fit, whose evidence is nearly a summary."""

from arrayfit.backends import Backend, backend_of
from arrayfit.inference.sandwich import kept_directions
from arrayfit.inputs.destination import destination_of
from arrayfit.inputs.values import detached
from arrayfit.linalg.pooling import Centre
from arrayfit.linalg.qr import Factor
from arrayfit.linalg.summary import Summary, target_slabs
from arrayfit.linear.parts import Part
from arrayfit.linear.streams.accumulator import Accumulator
from arrayfit.linear.streams.stream import Stream
from arrayfit.results.estimates import Estimates
from arrayfit.results.fit import Fit


def resumed(fit: Fit) -> Accumulator:
    """For a single closed-form fit of tall rows. A ridge's rows stay among the data's."""
    estimates, model, backend = fit._estimates, fit._model, backend_of(fit.coef)
    precision = backend.precision_of(fit.coef)
    destination = destination_of(fit.coef, precision)
    part = destination.call(_as_part, detached(estimates, "partial_fit"), model.has_intercept)
    stream = Stream(destination, model.n_inputs, tuple(fit.coef.shape[1:]), precision, None)
    stream = stream._replace(origins=stream.origins.joined(fit.coef))
    accumulator = Accumulator()
    accumulator._stream = stream.with_summary(part, int(backend.to_host(estimates.n_obs)))
    accumulator._model = model._replace(penalty=None)
    return accumulator


def _as_part(backend: Backend, estimates: Estimates, intercept: bool) -> Part:
    xp, evidence = backend.xp, estimates.evidence
    assert evidence is not None
    shift, value, coef, whitener, remainder, spread, residual, root_weight, log_weights = (
        backend.cast(array, backend.highest)
        for array in (*estimates.line(), estimates.whitener, *evidence[:2], *evidence[3:6])
    )
    kept = kept_directions(backend, whitener, estimates.rank - int(intercept))
    R = xp.where(kept[:, None], xp.linalg.inv(whitener), 0.0) * spread

    def of_slab(slab: slice) -> Summary:
        means = xp.concat([remainder, remainder @ coef[:, slab]], axis=1)
        centre = Centre(root_weight, xp.concat([shift, value[:, slab]], axis=1), means)
        return Summary(
            centre, Factor(R, R @ coef[:, slab], residual[:, slab]), xp.abs(shift), log_weights
        )

    return Part(tuple(map(of_slab, target_slabs(*coef.shape))), None)
