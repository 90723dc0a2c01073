import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy
from yardstick.problems import DATA

needs_data = pytest.mark.skipif(
    not DATA.is_dir(),
    reason="needs real recordings, which are not part of the project, in NETLAW_DATA or ../shared/data",
)


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def random_network(rng, size, least=1, most=4, low=1.0, high=1.0):
    matrix = np.zeros((size, size))
    for target, row in enumerate(matrix):
        sources = rng.choice(np.delete(np.arange(size), target), rng.integers(least, most + 1), replace=False)
        row[sources] = rng.uniform(low, high, len(sources))
    return matrix


def assert_terms(formula, expected, rel):
    """The formula has exactly the expected terms, each within `rel` of its coefficient."""
    found = {str(term): float(c) for term, c in sympy.expand(formula).as_coefficients_dict().items() if c}
    assert found == pytest.approx(expected, rel=rel)
