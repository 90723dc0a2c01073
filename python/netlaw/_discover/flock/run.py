"""`discover` for laws of second order."""

from collections.abc import Mapping
from typing import Any

from netlaw._discover.flock.estimate import fit_flock
from netlaw._discover.flock.result import Flock


def discover_flock(
    series: Any,
    network: Any = None,
    method: str = "direct",
    *,
    radius: float | None = None,
    delay: float | None = None,
    terms: Mapping[str, Any] | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
) -> Flock:
    """From positions alone, find dv_i = [S(|v_i|) v_i + sum_j A_ij (C(rho) r_ij + A(rho) v_ij)] dt + noise dW.

    The kernels minimise the chi-square of moment conditions (GMM), plus a cost for each term.
    Errors of position, coarse steps, drop-outs and noise that persists are noticed and allowed for.

    Args:
        series: Positions (time, animal, axis), in up to three dimensions. NaN is a drop-out.
        network: A[i, j] says how far i heeds j. By default all heed all.
        method: What proposes the terms: "direct", or "neural" for LaGNA's network a kernel.
        radius: Neighbours farther than this are ignored.
        delay: The time that an animal takes to react to a neighbour. By default it is found.
        terms: For any of "propulsion", "cohesion" and "alignment", the formulas (of `speed`, or of
            the distance `rho`) that it is a sum of. Only their factors are fitted; [] leaves it out.
        seed: For the neural training.
        threads: By default, all that the process may use.
        device: Where torch trains.

    Returns:
        The kernels with their errors, and the law that they make.

    Reference:
        Gao, Barzel and Yan, Nat. Commun. 15, 6029 (2024).

    >>> law = nl.laws.flock(propulsion=-1, cohesion=0.3, alignment=0, noise=1, dimension=1)
    >>> positions = nl.simulate(law, 1 - np.eye(5), [0, 0], dt=0.05, steps=8000, seed=0).runs[0][..., :1]
    >>> found = nl.discover_flock(nl.Series(positions, 0.05), delay=0, terms={"cohesion": 1, "alignment": []})
    >>> round(float(found.kernels["cohesion"]), 1)
    0.3
    """
    options: dict[str, Any] = {
        "radius": radius,
        "delay": delay,
        "terms": terms,
        "seed": seed,
        "threads": threads,
        "device": device,
    }
    return Flock(**fit_flock(series, network, method, **options))
