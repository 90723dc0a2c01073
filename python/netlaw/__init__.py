"""Stochastic dynamics on networks: simulate them, discover their law, reconstruct their wiring."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netlaw import kernels, laws
    from netlaw._discover.flock.result import Flock
    from netlaw._discover.flock.run import discover_flock
    from netlaw._discover.given import fit
    from netlaw._discover.result import Discovery
    from netlaw._discover.run import discover
    from netlaw._discover.spread.result import Spread
    from netlaw._discover.spread.run import discover_spread
    from netlaw._model.law import Law, by_run
    from netlaw._model.read import read_law, read_network, read_series, read_table
    from netlaw._model.resample import resample
    from netlaw._model.series import Series
    from netlaw._model.spikes import Spikes, read_spikes
    from netlaw._reconstruct.run import reconstruct
    from netlaw._results.wiring import Wiring
    from netlaw._saved.load import load
    from netlaw._simulate.run import Diverged, simulate

__all__ = [
    "Discovery",
    "Diverged",
    "Flock",
    "Law",
    "Series",
    "Spikes",
    "Spread",
    "Wiring",
    "by_run",
    "discover",
    "discover_flock",
    "discover_spread",
    "fit",
    "kernels",
    "laws",
    "load",
    "read_law",
    "read_network",
    "read_series",
    "read_spikes",
    "read_table",
    "reconstruct",
    "resample",
    "simulate",
]

# Names load on first use, so that `netlaw --help` does not wait for SciPy and SymPy.
_HOMES = {
    "Discovery": "_discover.result",
    "Diverged": "_simulate.run",
    "Flock": "_discover.flock.result",
    "Spread": "_discover.spread.result",
    "discover_flock": "_discover.flock.run",
    "discover_spread": "_discover.spread.run",
    "Law": "_model.law",
    "by_run": "_model.law",
    "Series": "_model.series",
    "Spikes": "_model.spikes",
    "read_spikes": "_model.spikes",
    "Wiring": "_results.wiring",
    "discover": "_discover.run",
    "fit": "_discover.given",
    "load": "_saved.load",
    "read_law": "_model.read",
    "read_network": "_model.read",
    "read_series": "_model.read",
    "read_table": "_model.read",
    "reconstruct": "_reconstruct.run",
    "resample": "_model.resample",
    "simulate": "_simulate.run",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"netlaw.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"netlaw.{name}")
    raise AttributeError(f"module 'netlaw' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
