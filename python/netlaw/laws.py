"""Ready-made laws. Every constant is a parameter: a number, or one value a node."""

import numpy as np

from netlaw._model.law import ByRun, Law
from netlaw._model.second_order import flock

__all__ = [
    "clock_cells",
    "fitzhugh_nagumo",
    "flock",
    "gene_regulation",
    "hindmarsh_rose",
    "hopf",
    "jansen_rit",
    "kuramoto",
    "lorenz",
    "lotka_volterra",
    "nickel",
    "rossler",
    "rulkov",
    "sir",
    "sis",
    "swing",
    "wilson_cowan",
]

type Value = float | np.ndarray | ByRun


def _law(own: dict, coupling: dict, noise: dict, parameters: dict[str, Value], discrete: bool = False) -> Law:
    """Leaves out noise whose strength is zero, as drawing it is much of a step's cost."""
    sigma = parameters["sigma"]
    silent = not np.any(sigma.values if isinstance(sigma, ByRun) else sigma)
    return Law(own, coupling, None if silent else noise, parameters, discrete=discrete)


def lorenz(gamma: Value = 1.0) -> Law:
    """The stochastic Lorenz network of LaGNA. Its noise has the intensity 1 / sqrt(gamma).

    Returns:
        The law of x, y, z.

    >>> nl.laws.lorenz().own["x"]
    -x*(10 + 2/gamma) + 10*y
    """
    return Law(
        {"x": "10*y - (10 + 2/gamma)*x", "y": "28*x - x*z - (1 + 2/gamma)*y", "z": "x*y - (8/3 + 4/gamma)*z"},
        {"x": "x_j"},
        {"x": "Abs(x)/sqrt(gamma)", "y": "Abs(28 - z)/sqrt(gamma)", "z": "Abs(y)/sqrt(gamma)"},
        {"gamma": gamma},
    )


def rossler(a: Value = 0.2, b: Value = 0.2, c: Value = 5.7, w: Value = 1.0, K: Value = 0.5, sigma: Value = 0.1) -> Law:
    """Rössler oscillators of frequency w, coupled diffusively through x.

    Returns:
        The law of x, y, z.

    >>> nl.laws.rossler().own["x"]
    -w*y - z
    """
    return _law(
        {"x": "-w*y - z", "y": "w*x + a*y", "z": "b + x*z - c*z"},
        {"x": "K*(x_j - x)"},
        {v: f"sigma*Abs({v})" for v in "xyz"},
        {"a": a, "b": b, "c": c, "w": w, "K": K, "sigma": sigma},
    )


def hindmarsh_rose(current: Value = 3.24, K: Value = 0.15, sigma: Value = 0.1) -> Law:
    """Bursting neurons with chemical synapses, in the layers "excitatory" and "inhibitory".

    Returns:
        The law of x, y, z.

    >>> nl.laws.hindmarsh_rose().own["x"]
    current - x**3 + 3*x**2 + y - z
    """
    return _law(
        {"x": "y - x**3 + 3*x**2 - z + current", "y": "1 - 5*x**2 - y", "z": "0.02*x + 0.032 - 0.005*z"},
        {
            "excitatory": {"x": "K*(2 - x)*sigmoid(10*(x_j - 1))"},
            "inhibitory": {"x": "K*(-1.5 - x)*sigmoid(10*(x_j - 1))"},
        },
        {v: f"sigma*Abs({v})" for v in "xyz"},
        {"current": current, "K": K, "sigma": sigma},
    )


def fitzhugh_nagumo(current: Value = 0.5, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """Spiking neurons with a potential v and a recovery w, coupled by gap junctions.

    Returns:
        The law of v, w.

    >>> nl.laws.fitzhugh_nagumo().own["v"]
    current - v**3/3 + v - w
    """
    return _law(
        {"v": "v - v**3/3 - w + current", "w": "0.08*(v + 0.7 - 0.8*w)"},
        {"v": "K*(v_j - v)"},
        {"v": "sigma"},
        {"current": current, "K": K, "sigma": sigma},
    )


def rulkov(alpha: Value = 4.1, mu: Value = 0.001, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """Rulkov's bursting map, with a potential u and a slow variable v.

    Returns:
        The map of u, v.

    >>> nl.laws.rulkov().own["u"]
    alpha/(u**2 + 1) + v
    """
    return _law(
        {"u": "alpha/(1 + u**2) + v", "v": "v - mu*(u + 1)"},
        {"u": "K*(u_j - u)"},
        {"u": "sigma"},
        {"alpha": alpha, "mu": mu, "K": K, "sigma": sigma},
        discrete=True,
    )


def nickel(capacity: Value = 0.01, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """Nickel electrodissolution (Haim et al., 1992): the potential e and the oxide cover c.

    Returns:
        The law of e, c.

    >>> nl.laws.nickel().own["e"]
    -e/20 - (1 - c)*(0.3*exp(e) + 1600*exp(e/2)/(1600*exp(e) + 1)) + 3/4
    """
    rate = "exp(e/2)/(1 + 1600*exp(e))"
    return _law(
        {
            "e": f"(15 - e)/20 - (1600*{rate} + 0.3*exp(e))*(1 - c)",
            "c": f"({rate}*(1 - c) - 0.096*exp(2*e)*c/(1.6 + exp(e)))/capacity",
        },
        {"e": "K*(e_j - e)"},
        {"e": "sigma"},
        {"capacity": capacity, "K": K, "sigma": sigma},
    )


def clock_cells(rate: Value = 0.83, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """Circadian cells, in hours: mRNA m, cytosolic protein p and nuclear protein q.

    Neighbours shift the transcription rate. The shifted rate is not
    clipped at zero: keep K times the in-strength below about 0.3.

    Returns:
        The law of m, p, q.

    >>> nl.laws.clock_cells().own["m"]
    -0.421*m/(m + 0.5) + rate/(q**4 + 1)
    """
    return _law(
        {
            "m": "rate/(1 + q**4) - 0.421*m/(0.5 + m)",
            "p": "0.417*m - 1.167*p/(0.13 + p) - 0.417*p + 0.5*q",
            "q": "0.417*p - 0.5*q",
        },
        {"m": "K*(m_j - m)/(1 + q**4)"},
        {"m": "sigma*m"},
        {"rate": rate, "K": K, "sigma": sigma},
    )


def kuramoto(omega: Value = 1.0, K: Value = 1.0, lag: Value = 0.0, sigma: Value = 0.0) -> Law:
    """Phase oscillators of natural frequency omega. The phase x is in radians and is not wrapped.

    Returns:
        The law of x.

    >>> nl.laws.kuramoto().own["x"]
    omega
    """
    parameters = {"omega": omega, "K": K, "lag": lag, "sigma": sigma}
    return _law({"x": "omega"}, {"x": "K*sin(x_j - x - lag)"}, {"x": "sigma"}, parameters)


def sis(infection: Value = 1.0, recovery: Value = 1.0, sigma: Value = 0.0) -> Law:
    """An epidemic without immunity; x is the infected fraction.

    Returns:
        The law of x.

    >>> nl.laws.sis().own["x"]
    -recovery*x
    """
    parameters = {"infection": infection, "recovery": recovery, "sigma": sigma}
    return _law({"x": "-recovery*x"}, {"x": "infection*(1 - x)*x_j"}, {"x": "sigma*x*(1 - x)"}, parameters)


def lotka_volterra(growth: Value = 1.0, crowding: Value = 1.0, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """Abundances x of species. A link's sign says whether its source helps or harms.

    Returns:
        The law of x.

    >>> nl.laws.lotka_volterra().own["x"]
    x*(-crowding*x + growth)
    """
    parameters = {"growth": growth, "crowding": crowding, "K": K, "sigma": sigma}
    return _law({"x": "x*(growth - crowding*x)"}, {"x": "K*x*x_j"}, {"x": "sigma*x"}, parameters)


def gene_regulation(
    decay: Value = 1.0, K: Value = 1.0, threshold: Value = 1.0, hill: Value = 2.0, sigma: Value = 0.0
) -> Law:
    """Expression x that decays, and is activated through a Hill function of its regulators.

    Returns:
        The law of x.

    >>> nl.laws.gene_regulation().own["x"]
    -decay*x
    """
    return _law(
        {"x": "-decay*x"},
        {"x": "K*Abs(x_j)**hill/(threshold**hill + Abs(x_j)**hill)"},
        {"x": "sigma*x"},
        {"decay": decay, "K": K, "threshold": threshold, "hill": hill, "sigma": sigma},
    )


def wilson_cowan(
    P: Value = 1.25, Q: Value = 0.0, K: Value = 1.0, tau_e: Value = 1.0, tau_i: Value = 1.0, sigma: Value = 0.0
) -> Law:
    """Excitatory and inhibitory populations E and I, each of which responds to its summed input.

    The constants are those of the limit cycle in Wilson and Cowan, Biophys. J. 12, 1 (1972). P and Q drive E and I,
    and links join the excitatory populations. The response is the plain logistic function.

    Returns:
        The law of E, I.

    >>> nl.laws.wilson_cowan().layers
    ('links',)
    """
    own = {
        "E": "(-E + (1 - E)*sigmoid(a_e*(c_ee*E - c_ie*I + P + K*sum_j(E_j) - theta_e)))/tau_e",
        "I": "(-I + (1 - I)*sigmoid(a_i*(c_ei*E - c_ii*I + Q - theta_i)))/tau_i",
    }
    constants = {"c_ee": 16, "c_ie": 12, "c_ei": 15, "c_ii": 3, "a_e": 1.3, "theta_e": 4, "a_i": 2, "theta_i": 3.7}
    parameters = {"P": P, "Q": Q, "K": K, "tau_e": tau_e, "tau_i": tau_i, "sigma": sigma}
    return _law(own, {}, dict.fromkeys(own, "sigma"), {**parameters, **constants})


def hopf(a: Value = 0.25, omega: Value = 1.0, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """Stuart-Landau oscillators, coupled diffusively in x and y. Alone, one with a > 0 circles at the radius sqrt(a).

    Returns:
        The law of x, y.

    >>> nl.laws.hopf().own["x"]
    -omega*y + x*(a - x**2 - y**2)
    """
    own = {"x": "(a - x**2 - y**2)*x - omega*y", "y": "(a - x**2 - y**2)*y + omega*x"}
    coupling = {"x": "K*(x_j - x)", "y": "K*(y_j - y)"}
    return _law(own, coupling, dict.fromkeys(own, "sigma"), {"a": a, "omega": omega, "K": K, "sigma": sigma})


def jansen_rit(p: Value = 220.0, C: Value = 135.0, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """A cortical column (Jansen and Rit, Biol. Cybern. 73, 357, 1995), in seconds and millivolts.

    The EEG is y1 - y2. The input p, its noise sigma and the sources' firing rates drive the pyramidal cells.

    Returns:
        The law of the potentials y0, y1, y2 and their rates y3, y4, y5.

    >>> nl.laws.jansen_rit().own["y0"]
    y3
    """

    def firing(potential: str) -> str:
        return f"2*e0*sigmoid(r*({potential} - v0))"

    own = {
        "y0": "y3",
        "y1": "y4",
        "y2": "y5",
        "y3": f"A*a*{firing('y1 - y2')} - 2*a*y3 - a**2*y0",
        "y4": f"A*a*(p + 0.8*C*{firing('C*y0')}) - 2*a*y4 - a**2*y1",
        "y5": f"B*b*0.25*C*{firing('0.25*C*y0')} - 2*b*y5 - b**2*y2",
    }
    constants = {"A": 3.25, "B": 22, "a": 100, "b": 50, "e0": 2.5, "r": 0.56, "v0": 6}
    coupling = {"y4": f"A*a*K*{firing('y1_j - y2_j')}"}
    return _law(own, coupling, {"y4": "A*a*sigma"}, {"p": p, "C": C, "K": K, "sigma": sigma, **constants})


def swing(power: Value = 0.0, damping: Value = 0.1, inertia: Value = 1.0, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """Generators and loads of a power grid: the angle theta, and its rate omega against the grid's frequency.

    Returns:
        The law of theta, omega.

    >>> nl.laws.swing().own["omega"]
    (-damping*omega + power)/inertia
    """
    own = {"theta": "omega", "omega": "(power - damping*omega)/inertia"}
    parameters = {"power": power, "damping": damping, "inertia": inertia, "K": K, "sigma": sigma}
    return _law(own, {"omega": "K*sin(theta_j - theta)/inertia"}, {"omega": "sigma/inertia"}, parameters)


def sir(infection: Value = 0.3, recovery: Value = 0.1, K: Value = 1.0, sigma: Value = 0.0) -> Law:
    """An epidemic in a metapopulation: the shares S, I and R of each region, whose links carry contacts.

    The noise is that of the infections and recoveries themselves, with sigma = 1 / sqrt(population).

    Returns:
        The law of S, I, R.

    >>> nl.laws.sir().own["R"]
    I*recovery
    """
    infections = "infection*S*(I + K*sum_j(I_j))"
    recoveries = "recovery*I"
    own = {"S": f"-{infections}", "I": f"{infections} - {recoveries}", "R": recoveries}
    new = f"sigma*sqrt({infections})"
    over = f"sigma*sqrt({recoveries})"
    noise = {"S": [f"-{new}", 0], "I": [new, f"-{over}"], "R": [0, over]}
    parameters = {"infection": infection, "recovery": recovery, "K": K, "sigma": sigma}
    return _law(own, {}, noise, parameters)
