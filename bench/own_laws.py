"""Laws that no library holds, in wild.py's form. They were written down before the search for formulas was."""

from yardstick.wild import System

BEYOND = {
    "substrate inhibition": System(
        {"x": "0.5 - 0.15*x - 1.2*x/(0.3 + x + x**2) + I"},
        "0.15*(x_j - x)",
        {"x": "0.35*x"},
        (0.1, 4),
        0.08,
        positive=True,
    ),
    "gompertz": System(
        {"x": "0.4*x - 0.8*x*log(x) + I"}, "0.15*(x_j - x)", {"x": "0.45*x"}, (0.2, 4), 0.08, positive=True
    ),
    "wilson-cowan": System(
        {"e": "-e + 1/(1 + exp(-(7*e - 6*h + I - 1)))", "h": "-h + 1/(1 + exp(-(6*e - 3)))"},
        "0.5*e_j",
        {"e": "0.15", "h": "0.15"},
        (0, 1),
        0.1,
    ),
    "bounded confidence": System(
        {"x": "-0.5*x + I"}, "0.8*(x_j - x)*exp(-0.7*(x_j - x)**2)", {"x": "0.9"}, (-2, 2), 0.08
    ),
    "ricker": System(
        {"x": "3*x*exp(-0.8*x) - 0.6*x + I"}, "0.1*(x_j - x)", {"x": "0.4*x"}, (0.2, 5), 0.08, positive=True
    ),
    "ratio-dependent": System(
        {"x": "x - 0.5*x**2 - 0.9*x*y/(x + 0.6*y) + I", "y": "0.7*x*y/(x + 0.6*y) - 0.4*y"},
        "0.1*(x_j - x)",
        {"x": "0.2*x", "y": "0.2*y"},
        (0.3, 2),
        0.12,
        positive=True,
    ),
    "pulse coupling": System({"x": "1 + I"}, "-0.12*sin(x)*exp(1.5*cos(x_j))", {"x": "0.3"}, (-3, 3), 0.1),
    "saturating contact": System(
        {"x": "0.05 - 0.7*x + 1.5*(1 - x)*I/(0.8 + I)"}, "x_j", {"x": "0.25*sqrt(x)"}, (0.05, 0.9), 0.08, positive=True
    ),
}
