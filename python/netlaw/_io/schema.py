"""What each kind of saved file holds, in format version 2. docs/saved.md gives the meanings.

A type is one of the names below, a list of one type, `ByName` of a type, or a dict of fields. Any value may be None.
"""

from typing import Any, NamedTuple


class ByName(NamedTuple):
    """A mapping from any names to values of one type."""

    values: Any


NUMBER = "number"
TEXT = "text"
FLAG = "flag"
ARRAY = "array"
MATRIX = "matrix"  # Dense or sparse.
ANY = "any"  # Numbers, text, flags and arrays, or lists and mappings of those.

_LAW = {
    "own": ByName(TEXT),
    "coupling": ByName(ByName(TEXT)),
    "noise": ByName(ANY),
    "parameters": ByName(ANY),
    "discrete": FLAG,
    "inputs": [TEXT],
    "delay": NUMBER,
    "bounds": ByName([NUMBER]),
}
_NETWORK = {"layers": ByName(MATRIX), "size": NUMBER, "nodes": [TEXT]}
_PREDICTOR = {
    "centres": ARRAY,
    "scales": ARRAY,
    "window": NUMBER,
    "trend_degree": NUMBER,
    "baseline": NUMBER,
    "unmixing": ARRAY,
    "stages": [{"function": TEXT, "matrix": MATRIX, "groups": ARRAY}],
    "low": ARRAY,
    "high": ARRAY,
    "basis": [TEXT],
    "links": ARRAY,
    "coefficients": ARRAY,
}
_WIRING = {
    "scores": MATRIX,
    "weights": MATRIX,
    "neg_log_p": MATRIX,
    "nodes": [TEXT],
    "unjudged": [{"node": ANY, "reason": TEXT}],
    "settings": ByName(ANY),
    "kinds": ByName(MATRIX),
    "tested": NUMBER,
    "predictor": _PREDICTOR,
    "cut": ByName(NUMBER),
    "reading": [TEXT],
    "remarks": [TEXT],
    **dict.fromkeys(["errors", "delays", "stability", "simultaneous"], MATRIX),
}
_LINKS = [{"source": ANY, "target": ANY, "layer": TEXT, "weight": NUMBER}]
_ESTIMATES = [{"variable": TEXT, "part": TEXT, "term": TEXT, "value": NUMBER, "error": NUMBER}]
_FINDINGS = {
    "law": _LAW,
    "estimates": _ESTIMATES,
    "sensor": {"kinds": [TEXT], "estimates": _ESTIMATES, "glitches": NUMBER, "scales": ByName([NUMBER])},
    "network": _NETWORK,
    "dt": NUMBER,
    "substeps": NUMBER,
    "sensor_noise": ByName(NUMBER),
    "unexplained": [TEXT],
    "ambiguities": [TEXT],
    "wiring": _WIRING,
    "missing_links": _LINKS,
    "unsupported_links": _LINKS,
    "reading": [TEXT],
    "time_unit": TEXT,
    "checks": [TEXT],
}
_TRAINED_NETWORKS = {
    "weights": ByName(ARRAY),
    "centres": ARRAY,
    "scales": ARRAY,
    "phases": ARRAY,
    "layers": [TEXT],
    "drift_centres": ARRAY,
    "drift_scales": ARRAY,
    "noise_scales": ARRAY,
    "strengths": ARRAY,
    "misfit": ByName(NUMBER),
    "gain": NUMBER,
    "conventions": ByName({"strength": NUMBER, "fields": [TEXT], "formulas": [TEXT]}),
}
_SAMPLE = dict.fromkeys(["states", "residuals", "steps", "sources", "weights", "opening"], ARRAY)
_STUDY = {
    "snapshots": ARRAY,
    "ages": ARRAY,
    "seeds": ARRAY,
    "links": ByName(ARRAY),
    "distances": ARRAY,
    "regions": [TEXT],
}

SCHEMAS: dict[str, Any] = {
    "wiring": _WIRING,
    "discovery": _FINDINGS | {"networks": _TRAINED_NETWORKS, "sample": _SAMPLE},
    "flock": _FINDINGS
    | {
        "networks": {"weights": ByName(ByName(ARRAY)), "scales": ByName([NUMBER])},
        "sample": ARRAY,
        "kernels": ByName(TEXT),
        "curves": ByName({"argument": ARRAY, "value": ARRAY, "error": ARRAY}),
        "radius": NUMBER,
        "persistence": NUMBER,
        "diffusion": NUMBER,
    },
    "spread": {
        "model": TEXT,
        "study": _STUDY,
        "parameters": ByName(NUMBER),
        "draws": ByName(ARRAY),
        "vulnerability": ARRAY,
        "course": ARRAY,
        "equation": {"kinds": [TEXT], "reach": ARRAY, "coefficients": ARRAY, "course": ARRAY},
    },
    "checkpoint": ANY,
}
