"""The migration from format version 1, which held the fields of classes, to the schema of version 2."""

from typing import Any

import numpy as np

from netlaw._io.archive import ArrayStore, sparse_matrix
from netlaw._results.local_linear import local_linear_predictor
from netlaw._results.polynomial import polynomial_predictor
from netlaw._results.predictor import Plain, Predictor, Units


def migrated(manifest: Plain, arrays: ArrayStore) -> tuple[str, Any]:
    """The kind of result, and its plain data."""
    return manifest["content"]["kind"].lower(), _converted(manifest["content"], arrays)


def _converted(entry: Any, arrays: ArrayStore) -> Any:
    """A value is a JSON scalar or list, an array's place, or {"kind": class, "fields": {name: value}}."""
    if isinstance(entry, list):
        return [_converted(item, arrays) for item in entry]
    if not isinstance(entry, dict):
        return entry
    if entry["kind"] == "array":
        return arrays.get(entry)
    fields = {name: _converted(field, arrays) for name, field in entry["fields"].items()}
    match entry["kind"]:
        case "float":
            return float(fields["text"])
        case "formula":
            return fields["text"]
        case "sparse":
            return sparse_matrix(**fields)
        case "dict":
            return dict(zip(fields["keys"], fields["values"], strict=True))
        case "tuple":
            return tuple(fields["items"])
        case "LocalModel":
            return _local_model(fields).plain()
        case "NipsModel":
            return _nips_model(fields).plain()
        case "Wiring":
            fields["neg_log_p"] = fields.pop("surprise")
            fields |= {"reading": [], "remarks": []} | dict.fromkeys(["errors", "delays", "stability", "simultaneous"])
            fields["predictor"] = fields.pop("model")
            fields["unjudged"] = [{"node": node, "reason": reason} for node, reason in fields["unjudged"].items()]
        case "Discovery" | "Flock":
            fields |= {"reading": [], "time_unit": "", "checks": []}
            white = {"part": "sensor", "term": "white", "error": np.nan}
            errors = [
                white | {"variable": name, "value": size} for name, size in fields["sensor_noise"].items() if size
            ]
            fields["sensor"] = {
                "kinds": ["white"] if errors else [],
                "estimates": errors,
                "glitches": 0.0,
                "scales": {},
            }
            fields["sample"] = fields.pop("glimpse")
            if "scores" in fields["network"]:  # The wiring stood in for a network without links.
                fields["network"] = None
        case "TrainedNetworks":
            modules = fields.pop("modules")
            fields |= {name: modules[name] for name in ("weights", "centres", "scales", "phases")} | {"gain": None}
            for layer, (strength, names, formulas) in fields["conventions"].items():
                fields["conventions"][layer] = {"strength": strength, "fields": names, "formulas": formulas}
    return fields


def _local_model(model: Plain) -> Predictor:
    traces = model["traces"]
    settings = model["settings"]
    window = max([settings["window"], *(lag + 1 for lag in settings["late_lags"])])
    targets = [
        fit | fit["own"] | {"node": node, "variable": variable} for (node, variable), fit in model["targets"].items()
    ]
    step = 1.0 if traces["discrete"] else traces["dt"]
    units = Units(traces["centres"], traces["scales"])
    return local_linear_predictor(
        units, step, window, settings["trend_degree"], model["sources"], targets, first_variables=True
    )


def _nips_model(model: Plain) -> Predictor:
    traces = model["traces"]
    step = None if model["as_map"] else traces["dt"]
    units = Units(traces["centres"], traces["scales"])
    return polynomial_predictor(units, step, model["terms"], model["own"], model["coupling_coefficients"])
