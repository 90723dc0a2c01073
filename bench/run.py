"""Prints the benchmark tables as Markdown: all, or those named on the command line."""

import sys
from importlib import import_module

TABLES = {
    "core": ["simulation.main", "lasso.main", "wirings.experiment", "laws.both_methods", "wiring_speed.published"],
    "laws": ["laws.clean", "laws.neural", "laws.rough", "laws.experiment", "systems.main", "systems.coverage"],
    "wirings": ["wirings.main", "wirings.nulls", "wiring_speed.default", "recordings.main", "curves.main"],
    "joint": ["joint.main"],
    "flocks": ["flocks.main"],
    "speed": ["couplings.main", "rivals.laws", "rivals.training", "rivals.wirings"],
    "scale": ["scale.simulate", "scale.discover", "scale.reconstruct", "scale.commands"],
}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        for entry in TABLES.get(name, [name]):
            module, function = entry.split(".")
            getattr(import_module(module), function)()
