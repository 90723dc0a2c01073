import sys
from pathlib import Path

import numpy as np
import pytest
import sympy

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def yardstick():
    """The modules problems, scores and baselines, which are independent of the product."""
    if not (SHARED / "yardstick").is_dir():
        pytest.skip("needs the reference material in ../shared, which is not part of the project")
    sys.path.append(str(SHARED / "yardstick"))
    sys.dont_write_bytecode = True
    import baselines
    import problems
    import scores

    return problems, scores, baselines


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
