"""What the benchmarks share: timing, tables, and problems that are simulated once."""

import os
import time
from pathlib import Path

from joblib import Memory
from yardstick import problems

cached = Memory(Path(__file__).resolve().parents[1] / "build/bench", verbose=0).cache
SLOW = 5  # Seconds. A call this slow after its warm-up, or thrice as slow in it, is not repeated.


def timed(call):
    """A call's result and its seconds."""
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def fastest(calls, rounds=5):
    """Each call's least time, over a warm-up and the rounds. Calls take turns, so that drift affects all alike."""
    times = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            if min(times[name], default=0) > SLOW * (3 if len(times[name]) == 1 else 1):
                continue
            time.sleep(0.1)  # The last call's idle threads spin for a while.
            times[name].append(timed(call)[1])
    return {name: min(seconds) for name, seconds in times.items()}


def header(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells):
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def seeds(count):
    """Seeds that no default was tuned on. NETLAW_SEEDS caps their number, for a quick look."""
    return range(100, 100 + min(count, int(os.environ.get("NETLAW_SEEDS", count))))


def problem(name, *arguments, **options):
    """A yardstick problem. Its plain NumPy simulation is slow, so it is kept in build/."""
    return cached(getattr(problems, name))(*arguments, **options)
