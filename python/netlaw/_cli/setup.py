"""Reads what `netlaw simulate` starts from."""

from __future__ import annotations  # Else inspect.signature fails on the names that only mypy imports.

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netlaw._model.law import Law
from netlaw._model.network import Network, as_network
from netlaw._model.read import read_law, read_network, read_table
from netlaw._runtime.checks import places_of, real_array, whole_number
from netlaw._simulate.starts import implied_size

# A law in a text file does not wait for all that a Discovery imports.
if TYPE_CHECKING:
    from netlaw._discover.result import Discovery


def law_or_discovery(path: Path) -> Law | Discovery:
    if not zipfile.is_zipfile(path):
        return read_law(path)
    from netlaw._discover.result import Discovery
    from netlaw._saved.load import load

    found = load(path)
    if not isinstance(found, Discovery):
        raise ValueError(f"{path} holds a {type(found).__name__}, not a law")
    return found


def read_setup(
    law_file: Path, network_file: Path | None, start_file: Path | None, seed: int | None
) -> tuple[Law, Network | None, np.ndarray, float | None]:
    """The law, the network, the start (node, variable), and the step if the law was saved with one."""
    law = law_or_discovery(law_file)
    network = read_network(network_file) if network_file else None
    step = None
    if not isinstance(law, Law):
        from netlaw._discover.result import simulated_substeps

        network = network if network_file else as_network(law.network)
        step = law.dt / simulated_substeps(law.substeps)
        law = law.law
    if start_file is None:
        size = network.size if network else implied_size(law, np.zeros(()))
        rng = np.random.default_rng(None if seed is None else whole_number("seed", seed, 0, 2**64 - 1))
        low, high = np.transpose([law.bounds.get(v, (-np.inf, np.inf)) for v in law.variables])
        first = np.clip(0, low, np.maximum(high - 1, low))  # Of a unit range within the bounds.
        return law, network, first + np.minimum(1, high - low) * rng.random((size, len(law.variables))), step
    if start_file.suffix.lower() == ".npy":
        return law, network, np.load(start_file), step
    table = read_table(start_file).rename(columns=lambda name: "node" if str(name).lower() == "node" else name)
    if "node" in table:
        names = [f"{name:.0f}" if isinstance(name, float) else name for name in table.pop("node")]
        nodes = network.nodes if network and network.nodes else [str(k) for k in range(len(table))]
        table = table.iloc[places_of(nodes, names, "the network") if network else slice(None)]
    if all(isinstance(name, str) for name in table.columns):
        table = table.iloc[:, places_of(law.variables, list(table.columns), "the law")]
    start = real_array(str(start_file), table)
    return law, network, start[0] if len(start) == 1 else start, step


def clamped_nodes(options: list[str], network: Network | None) -> dict[str | int, float]:
    """From texts such as gene3=0. Without names, a node is given by its number."""
    clamp: dict[str | int, float] = {}
    for option in options:
        node, _, value = option.rpartition("=")
        try:
            clamp[node if network and network.nodes else int(node)] = float(value)
        except ValueError:
            raise ValueError(f"--clamp takes a node and a number, as in gene3=0 or 2=0, not {option!r}") from None
    return clamp
