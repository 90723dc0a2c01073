"""Prints the benchmark tables as Markdown: all, or those named on the command line."""

import sys
from importlib import import_module

from yardstick.problems import DATA

TABLES = {
    "core": ["simulation.main", "lasso.main", "wirings.experiment", "laws.both_methods", "wiring_speed.published"],
    "laws": ["laws.clean", "laws.neural", "laws.rough", "laws.experiment", "systems.main", "systems.coverage"],
    "fitting": ["fitting.fits", "fitting.laws", "fitting.coverage", "fitting.withheld", "fitting.animals"],
    "unseen": ["unseen.hidden", "unseen.needless", "unseen.delayed", "formula_rivals.main"],
    "wirings": [
        "wirings.main",
        "wirings.nulls",
        "wiring_speed.default",
        "recordings.main",
        "third_party.main",
        "curves.main",
    ],
    "joint": ["joint.main", "joint.experiment"],
    "flocks": ["flocks.main"],
    "delays": ["delays.main"],
    "speed": ["couplings.main", "sweeps.main", "threads.main"],
    "rivals": ["rivals.laws", "rivals.training", "rivals.wirings", "jax_filter.main"],
    "scale": [
        "scale.simulate",
        "scale.discover",
        "scale.reconstruct",
        "scale.vast",
        "scale.long",
        "scale.spikes",
        "scale.ranks",
        "scale.commands",
    ],
}
REAL = {
    "wirings.experiment",
    "laws.experiment",
    "joint.experiment",
    "recordings.main",
    "fitting.laws",
    "fitting.animals",
    "third_party.main",
}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        for entry in TABLES.get(name, [name]):
            module, function = entry.split(".")
            if entry in REAL and not DATA.is_dir():
                print(f"\nSkipped {entry}: set NETLAW_DATA to the folder of real recordings")
            else:
                getattr(import_module(module), function)()
