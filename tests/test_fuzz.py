"""Mutated inputs give a result or a clear error, and never a crash. `make fuzz` runs this for minutes."""

import contextlib
import faulthandler
import itertools
import json
import random
import sys
import tempfile
import time
import warnings
import zipfile
from pathlib import Path

import netlaw as nl
import numpy as np
import pytest
from netlaw import _core
from netlaw._engine.program import compiled
from scipy import sparse

FORMULAS = [
    "10*x - x**3/(1 + exp(-2*(x_j - 1)))",
    "Max(0, Mod(x, 2.5), 1e3)^2 % pi",
    "atan2(sqrt(Abs(x)), Heaviside(t)) - 9**9",
    "abs(x_j(t - 0.15)*exp(-x(t - 2)))",
]
TABLES = [
    "Title\ntime,a,b\n0,1.5,2\n0.5,-3,\n1,4,5e-1\n",
    "node;date;x\na;30.01.2024;1,5\nb;30.01.2024;2\n",
    "source,target,weight\n0,1,2\n1,2,3\n",
    ",a,b\na,0,1\nb,1,0\n",
]
PIECES = [
    *"()*,;.\"'\n\t -_#0\0\u00b2",
    "**",
    "9" * 30,
    "1e308",
    "/0",
    "exp(",
    "x_j",
    "nan",
    "inf",
    "lambda ",
    "time",
    "run",
    "node",
    "12:30",
]
VALUES = [None, -1, 0, 1, 2**31, 2**63, 1e300, "x", "|O", [], [[]], [-1, 5], {}, True]


def mutated(text, rng):
    for _ in range(rng.randint(1, 4)):
        start, other = rng.randint(0, len(text)), rng.randint(0, len(text))
        piece = rng.choice([rng.choice(PIECES), "", text[other : other + 9] * rng.randint(1, 3)])
        text = text[:start] + piece + text[start + rng.choice([0, 0, 1, 3]) :]
    return text


def formula(rng, folder):
    text = mutated(rng.choice(FORMULAS), rng)
    (folder / "input").write_text(text, encoding="utf-8")
    with contextlib.suppress(nl.Diverged, MemoryError):
        law = nl.Law({"x": 0}, {"x": text})
        nl.simulate(law, np.eye(2), 0.5, 0.1, 2)
        return law.latex()


def table(rng, folder):
    (folder / "input").write_text(mutated(rng.choice(TABLES), rng), encoding="utf-8")
    return rng.choice([nl.read_series, nl.read_network, nl.read_table])(folder / "input")


def saved(rng, folder):
    path = Path(__file__).parent / "saved" / f"{rng.choice(['law', 'wiring', 'joint', 'spread'])}-1.netlaw"
    if rng.random() < 0.5:
        nl.load(path).save(path := folder / "current")
    if rng.random() < 0.3:
        data = bytearray(path.read_bytes())
        data[rng.randrange(-200, 200)] = rng.randrange(256)
        (folder / "input").write_bytes(data)
        return nl.load(folder / "input")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / "input", "w") as new:
        holders = [manifest := json.loads(old.read("manifest.json"))]
        for holder in holders:
            holders += [
                part
                for part in (holder.values() if isinstance(holder, dict) else holder)
                if part and isinstance(part, dict | list)
            ]
        holder = rng.choice(holders)
        holder[rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))] = rng.choice(VALUES)
        new.writestr("manifest.json", json.dumps(manifest))
        new.writestr("arrays.bin", old.read("arrays.bin"))
    return nl.load(folder / "input")


def matrix(rng, folder):
    A = sparse.csr_array(np.ones((3, 3))).asformat(rng.choice(["csr", "csc", "coo", "bsr"]))
    indices = rng.choice(A.coords if A.format == "coo" else [A.indices, A.indptr])
    indices[rng.randrange(len(indices))] = rng.choice([-(2**31), -1, 0, 2, 3, 9, 2**31 - 1])
    return rng.choice(
        [lambda: nl.simulate(nl.laws.sis(), A, 0.5, 0.1, 2), lambda: nl.kernels.aggregate(A, np.ones(3))]
    )()


def argument(rng, folder):
    """One wrong argument to a function of the core."""
    graph, ones = _core.Graph([0, 1, 2], [1, 0], [1.0, 1.0], 2), np.ones
    program = compiled((nl.Law({"x": "x**2"}).own["x"],), ("x",)).core
    stage = _core.Stage(program, (), [0.0], ones((1, 0, 2)), 0.0, [(0, 0, -1)], [])
    schedule, options = _core.Schedule(0, 2, 1, 0.1, 0, 0), _core.LassoOptions(ones(2), True, True, 1e-4, 9, 1)
    function, *arguments = rng.choice(
        [
            (_core.Graph, [0, 1, 2], [1, 0], [1.0, 1.0], 2),
            (graph.apply, ones((2, 1)), False, 1),
            (_core.Tape, [[1, 1, 0, 0, 0]], 1, 1, 0, 1),
            (program.evaluate, [], [0.0], ones((1, 0, 2)), ones((1, 2, 3)), 1),
            (
                _core.simulate,
                [stage],
                schedule,
                ones((1, 2, 1)),
                ones((2, 2, 0)),
                [0],
                ones((1, 3, 2, 1)),
                ones((1, 3, 2, 1)),
                1,
                None,
            ),
            (_core.Stage, program, (graph,), [0.0], ones((1, 0, 2)), 0.0, [(0, 0, -1)], [ones(2)]),
            (_core.delay_matrix, ones((4, 2)), [4], [0, 1], 1),
            (_core.solve_nodes, ones((2, 1, 5)), ones((2, 1, 5)), ones((2, 5)), [0, 1], [[0], [1]], 1, None),
            (_core.lasso_rows, np.eye(4), ones(4), ones(4), 2, options),
            (_core.lasso_moments, [np.eye(4)], options),
            (lambda *a: _core.GroupProblem(*a[:4]).select(*a[4:]), np.eye(5), 2, [0], 50.0, [1], 3.0),
            (_core.solve_ridge, np.eye(2), ones(2)),
            (lambda *a: _core.k_means(*a, 2), np.eye(3), 2),
            (_core.sample_weights, ones(4), ones((4, 2)), ones(4)),
        ]
    )
    shape = [rng.randrange(4) for _ in range(rng.randrange(5))]
    wrong = rng.choice([rng.choice(VALUES), np.full(shape, rng.choice([-1, 0, 1, np.nan, np.inf]))])
    arguments[rng.randrange(len(arguments))] = wrong
    with contextlib.suppress(TypeError, MemoryError):
        return function(*arguments)


TARGETS = [formula, table, saved, matrix, argument]


def refused(target, seed, folder):
    try:
        with warnings.catch_warnings(action="ignore"):
            target(random.Random(seed), folder)
    except ValueError as error:
        assert str(error)
        return True
    except Exception as error:
        error.add_note(f"{target.__name__}, seed {seed}")
        raise
    return False


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input_is_taken_or_refused(target, tmp_path):
    count = 1500 if target is argument else 150
    assert 0 < sum(refused(target, seed, tmp_path) for seed in range(count)) < count


if __name__ == "__main__":
    end = time.monotonic() + float(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        for seed in itertools.count(first := random.randrange(10**9)):
            faulthandler.dump_traceback_later(20, exit=True)  # A hang is a fault too.
            for target in TARGETS:
                refused(target, seed, Path(scratch))
            if time.monotonic() > end:
                sys.exit(print(f"{(seed + 1 - first) * len(TARGETS):,} inputs from seed {first}, and no fault"))
