"""Stochastic dynamics on networks: simulate them, discover their law, reconstruct their wiring."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netlaw import kernels, laws
    from netlaw._discover.result import Discovery
    from netlaw._discover.run import discover
    from netlaw._files.archive import load
    from netlaw._files.read import read_law, read_network, read_series, read_table
    from netlaw._flock.result import Flock
    from netlaw._flock.run import discover_flock
    from netlaw._law import Law
    from netlaw._reconstruct.run import reconstruct
    from netlaw._resample import resample
    from netlaw._series import Series
    from netlaw._simulate.run import Diverged, simulate
    from netlaw._spread.result import Spread
    from netlaw._spread.run import discover_spread
    from netlaw._wiring import Wiring

__all__ = [
    "Discovery",
    "Diverged",
    "Flock",
    "Law",
    "Series",
    "Spread",
    "Wiring",
    "discover",
    "discover_flock",
    "discover_spread",
    "kernels",
    "laws",
    "load",
    "read_law",
    "read_network",
    "read_series",
    "read_table",
    "reconstruct",
    "resample",
    "simulate",
]

# Names load on first use, so that `netlaw --help` does not wait for SciPy and SymPy.
_HOMES = {
    "Discovery": "_discover.result",
    "Diverged": "_simulate.run",
    "Flock": "_flock.result",
    "Spread": "_spread.result",
    "discover_flock": "_flock.run",
    "discover_spread": "_spread.run",
    "Law": "_law",
    "Series": "_series",
    "Wiring": "_wiring",
    "discover": "_discover.run",
    "load": "_files.archive",
    "read_law": "_files.read",
    "read_network": "_files.read",
    "read_series": "_files.read",
    "read_table": "_files.read",
    "reconstruct": "_reconstruct.run",
    "resample": "_resample",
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
