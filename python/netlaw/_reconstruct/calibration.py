"""Calibrates evidence on the record itself. No model is right, but most pairs have no link (Efron, 2004)."""

import numpy as np
from scipy.stats import chi2

_FEWEST_TESTS = 60  # With fewer, a typical pair may well be a link.


def inflation(squares: np.ndarray, freedom: int = 1) -> float:
    """How many times larger than by chance these chi-squares typically are, beyond their median's own error."""
    if squares.size < _FEWEST_TESTS:
        return 1.0
    return max(1.0, float(np.median(squares)) / chi2.ppf(0.5 + 1 / np.sqrt(squares.size), freedom))


def null_scale(z: np.ndarray) -> float:
    """The spread of the z-scores of pairs without a link."""
    return float(np.sqrt(inflation(z**2)))


def neg_log_chi2(squares: np.ndarray, freedom: int) -> np.ndarray:
    """-log p. Where that underflows, it goes on rising with the statistic."""
    return np.minimum(-chi2.logsf(squares, freedom), squares / 2 + 5)
