"""The default model: transport along each kind of link, and logistic growth, integrated in time.

    dx_i/dt = growth x_i (1 - x_i / capacity) + sum over kinds k of rate_k sum_j (P_ij x_j - P_ji x_i)

P is the kind's weights with each region's inputs summing to 1, and for distance exp(-d / length).
The measured amount is x plus a background that grows as a power of time.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from netlaw._discover.spread.study import DISTANCE, Study
from netlaw._model.law import Law
from netlaw._simulate.run import simulate

STEPS = 100  # Over the time of the study.
_PRIOR = 0.3  # The weight of a first guess, per factor of e. It only settles what the data leave free.
_LINEAR = ("growth", "background power")


def _transport(weights: np.ndarray) -> sparse.csr_array:
    """Its product with x is what each region gains less what it loses."""
    weights = weights * (1 - np.eye(len(weights)))
    shares = weights / (weights.sum(1, keepdims=True) + 1e-300)
    return sparse.csr_array(shares - np.diag(shares.sum(0)))


@lru_cache(maxsize=16)
def _law(kinds: tuple[str, ...]) -> Law:
    rates = [f"rate{k}" for k in range(1, len(kinds) + 1)]
    coupling = {kind: {"x": f"{rate}*x_j"} for kind, rate in zip(kinds, rates, strict=True)}
    return Law(
        {"x": "growth*x - Abs(growth)*x**2/capacity"}, coupling, None, dict.fromkeys(["growth", "capacity", *rates], 1)
    )


class Growth:
    def __init__(self, study: Study) -> None:
        self._span = float(study.times[-1])
        self._layers = {kind: _transport(weights) for kind, weights in study.links.items()}
        self._kinds = tuple(self._layers) if study.distances is None else (*self._layers, DISTANCE)
        self._near = lru_cache(maxsize=2)(lambda length: _transport(np.exp(np.asarray(study.distances) / -length)))

    def system(self, parameters: Mapping[str, float]) -> tuple[Law, dict[str, sparse.csr_array]]:
        rates = {f"rate{k}": parameters[f"rate, {kind}"] for k, kind in enumerate(self._kinds, 1)}
        law = _law(self._kinds).with_parameters(growth=parameters["growth"], capacity=parameters["capacity"], **rates)
        return law, self._layers | ({DISTANCE: self._near(parameters["length"])} if "length" in parameters else {})

    def logs(self, parameters: Mapping[str, float], seeds: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(time, region)"""
        law, layers = self.system(parameters)
        start = np.minimum(parameters["dose"] * seeds, parameters["capacity"])
        # Steps are short enough that no region loses more than it holds.
        fastest = sum(parameters[f"rate, {kind}"] * -matrix.diagonal().min() for kind, matrix in layers.items())
        dt = self._span / STEPS / np.ceil(self._span / STEPS * (fastest + 3 * abs(parameters["growth"])) + 1e-9)
        place = times / dt
        x = simulate(law, layers, start, dt, int(place.max()) + 1, seed=0, threads=1).runs[0][..., 0]
        share = (place % 1)[:, None]
        before = place.astype(int)
        background = parameters["background"] * (times[:, None] / self._span) ** parameters["background power"]
        return np.log(np.maximum((1 - share) * x[before] + share * x[before + 1], 0) + background + 1e-300)

    def fit(self, study: Study, start: Mapping[str, float] | None = None) -> dict[str, float]:
        """Least squares on the logs, for a study on the same anatomy. Twins count once."""
        logs = study.logs
        twins = study.twins
        times = study.times
        seen = np.isfinite(logs)
        weights = np.bincount(twins)[twins] ** -0.5
        low, middle, high = np.exp(np.quantile(logs[seen], [0.1, 0.9, 1]))
        guess = {f"rate, {kind}": 0.3 / self._span for kind in self._kinds}
        if study.distances is not None:
            guess["length"] = 0.2 * float(np.median(study.distances[study.distances > 0]))
        guess |= {"growth": 3 / self._span, "capacity": high / 2, "dose": middle / 2 / study.seeds.max()}
        guess |= {"background": 3 * low, "background power": 0.5}
        units = {"growth": 3 / self._span, "background power": 1.0}

        def decoded(offsets: np.ndarray) -> dict[str, float]:
            return {
                name: float(value + units[name] * offset if name in _LINEAR else value * np.exp(offset))
                for (name, value), offset in zip(guess.items(), offsets, strict=True)
            }

        def misfits(offsets: np.ndarray) -> np.ndarray:
            return np.append(
                ((self.logs(decoded(offsets), study.seeds, times) - logs) * weights)[seen], _PRIOR * offsets
            )

        start = start or guess
        first = [
            (start[n] - value) / units[n] if n in _LINEAR else np.log(start[n] / value) for n, value in guess.items()
        ]
        result = least_squares(misfits, np.clip(first, -7.9, 5.9), bounds=(-8, 6), ftol=1e-4, max_nfev=40)
        return decoded(result.x)
