"""The compiled core: the fastest of its builds that this CPU runs.

The environment variable NETLAW_CORE (baseline, avx2 or avx512) picks another.
"""

import os
from importlib import import_module
from types import ModuleType

_SPINS = "5000"  # About a tenth of a millisecond.


def _baseline() -> ModuleType:
    """The first build to load brings in OpenMP, which then reads how long a waiting thread spins.

    GCC's default is milliseconds. When another process holds a core, that time is taken from the thread that works.
    """
    if {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys():
        return import_module(".baseline", __name__)
    os.environ["GOMP_SPINCOUNT"] = _SPINS
    try:
        return import_module(".baseline", __name__)
    finally:
        del os.environ["GOMP_SPINCOUNT"]


_runnable = [*_baseline().faster_variants(), "baseline"]
VARIANT = os.environ.get("NETLAW_CORE", _runnable[0])
if VARIANT not in _runnable:
    raise ImportError(f"NETLAW_CORE is {VARIANT!r}, but this installation and CPU run only {_runnable}")
_module = import_module(f".{VARIANT}", __name__)
globals().update({name: value for name, value in vars(_module).items() if not name.startswith("_")})

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_module.release_threads)
