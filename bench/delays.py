"""Delayed laws against JiTCDDE and neurolib: how far the answers differ, and the time."""

import contextlib
import io
import warnings

import netlaw as nl
import numpy as np
from common import fastest, header, row


def connectome(size):
    rng = np.random.default_rng(size)
    return rng.random((2, size, size)) * (1 - np.eye(size))


def oscillators():
    """Phases with a delay on each link and one of their own, none a whole number of steps."""
    import symengine
    from jitcdde import jitcdde, t, y

    A, D = connectome(6)
    start, times = np.arange(6.0), np.arange(1, 21.0)
    rates = [
        1
        + 0.3 * symengine.cos(y(i, t - 0.777))
        + sum(A[i, j] * symengine.sin(y(j, t - 0.5 - D[i, j]) - y(i)) for j in range(6))
        for i in range(6)
    ]
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        peer = jitcdde(rates, verbose=False)
        peer.constant_past(start)
        peer.set_integration_parameters(atol=1e-10, rtol=1e-10)
        peer.adjust_diff(1e-8)
        expected = np.array([peer.integrate(time) for time in times])
    law = nl.Law({"x": "1 + 0.3*cos(x(t - 0.777)) + sum_j(sin(x_j(t - 0.5) - x))"})
    header("Six delayed phases over 20 units of time: the largest difference from JiTCDDE", "Step", "euler", "heun")
    for every in (10, 100, 1000):
        found = (
            nl.simulate(law, A, start, 1 / every, 20 * every, every, scheme=s, delays=D) for s in ("euler", "heun")
        )
        row(1 / every, *(float(np.abs(series.runs[0][1:, :, 0] - expected).max()) for series in found))


def whole_brain(size=80, steps=10_000, runs=64):
    from neurolib.models.wc import WCModel

    A, lengths = connectome(size)
    peer = WCModel(Cmat=A, Dmat=200 * lengths)
    p = peer.params
    p.update(
        duration=steps * p.dt,
        exc_ext=1.0,
        K_gl=0.05,
        exc_init=np.full((size, 1), 0.05),
        inh_init=np.full((size, 1), 0.05),
    )
    constants = {"c_ee": p.c_excexc, "c_ie": p.c_inhexc, "c_ei": p.c_excinh, "c_ii": p.c_inhinh}
    constants |= {"a_e": p.a_exc, "theta_e": p.mu_exc, "a_i": p.a_inh, "theta_i": p.mu_inh}
    law = nl.laws.wilson_cowan(1.0, 0.0, p.K_gl, p.tau_exc, p.tau_inh).with_parameters(**constants)
    delays = p.dt * np.round(200 * lengths / p.signalV / p.dt)  # neurolib rounds them to whole steps.

    def ours(law):
        return nl.simulate(law, A, [0.05, 0.05], p.dt, steps, delays=delays)

    swept = law.with_parameters(K=nl.by_run(np.linspace(0, 0.1, runs)))
    seconds = fastest({"one": lambda: ours(law), "sweep": lambda: ours(swept), "peer": peer.run}, rounds=2)
    difference = float(np.abs(ours(law).runs[0][1:, :, 0] - peer.exc.T).max())
    title = f"Wilson-Cowan on {size} regions with delays, {steps:,} steps"
    header(title, "Largest difference from neurolib", "Seconds a run", f"In a sweep of {runs}", "neurolib")
    row(difference, seconds["one"], seconds["sweep"] / runs, seconds["peer"])


def main():
    oscillators()
    whole_brain()
