"""Each animal's state from its past positions alone, by a Kalman filter that stands drop-outs."""

import numpy as np
from scipy.linalg import expm

from netlaw._discover.flock.kinematics import BRIDGED


def recent_states(r: np.ndarray, ratio: float, persistence: float, reach: int) -> np.ndarray:
    """From positions (axis, node, time) to (time, step, node, derivative, axis), all in units of the step.

    Entry [t, k] is the state at t - reach + k, given the samples up to t. It holds position and
    velocity, and the acceleration if the noise has a `persistence`. `ratio` is the variance of a
    position's error over the noise's. An animal that has been out of sight for long is NaN.
    """
    order = 3 if persistence else 2
    drift = np.eye(order, k=1)
    source = np.eye(order)[-1] / (persistence or 1)
    if persistence:
        drift[-1, -1] = -1 / persistence
    pushes = np.array([expm(drift * t) @ source for t in (np.arange(32) + 0.5) / 32])
    step = expm(drift)
    noise = pushes.T @ pushes / len(pushes)
    samples = r.T
    size = r.shape[1]
    seen = np.isfinite(samples[..., 0])
    vague = 1e8 * np.eye(order) * np.array([1e3, 1, 1e-7])[:order]
    mean = np.zeros((size, order, len(r)))
    spread = np.tile(vague, (size, 1, 1))
    silent = np.full(size, BRIDGED + 1)
    fixes = np.zeros(size, int)
    means = np.empty((len(samples), *mean.shape))
    spreads = np.empty((len(samples), *spread.shape))
    known = seen.copy()
    for t, (sample, fixed) in enumerate(zip(samples, seen, strict=True)):
        mean = step @ mean
        spread = step @ spread @ step.T + noise
        if (fresh := fixed & (silent > BRIDGED)).any():
            mean[fresh] = 0
            spread[fresh] = vague
            fixes[fresh] = 0
            mean[fresh, 0] = sample[fresh]
        gain = spread[:, :, :1] / (spread[:, :1, :1] + ratio + 1e-4) * fixed[:, None, None]
        mean = mean + gain * np.where(fixed[:, None], sample - mean[:, 0], 0)[:, None]
        spread = spread - gain * spread[:, :1]
        silent = np.where(fixed, 0, silent + 1)
        fixes = fixes + fixed
        means[t] = mean
        spreads[t] = spread
        known[t] = (silent <= BRIDGED) & (fixes >= order)
    means[~known] = np.nan
    # Rauch, Tung and Striebel's smoother takes all times one step further back at once.
    gains = np.linalg.solve(step @ spreads @ step.T + noise, step @ spreads).swapaxes(-1, -2)
    history = [means]
    for back in range(1, reach + 1):
        earlier = np.maximum(np.arange(len(means)) - back, 0)
        smoothed = means[earlier] + gains[earlier] @ (history[0] - step @ means[earlier])
        history.insert(0, np.where(np.isnan(smoothed), np.linalg.solve(step, history[0]), smoothed))
    return np.stack(history, 1)
