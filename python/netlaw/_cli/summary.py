"""A result as the command line prints it: for people, or as JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from netlaw._model.law import plain_parts
from netlaw._results.result import Result
from netlaw._results.wiring import Wiring


def _scores(wiring: Wiring | None, truth: Any) -> dict[str, float]:
    if wiring is None or truth is None:
        return {}
    return {"auroc": wiring.auroc(truth), "average_precision": wiring.average_precision(truth)}


def printed(result: Result, truth: Any) -> str:
    wiring = result if isinstance(result, Wiring) else getattr(result, "wiring", None)
    return "\n\n".join([repr(result), *(f"{name} = {value:.4f}" for name, value in _scores(wiring, truth).items())])


def summary(result: Any, truth: Any) -> dict[str, Any]:
    """With every digit. Numbers that JSON lacks, such as NaN, are null."""
    rows = result.table().to_dict("records")
    if isinstance(result, Wiring):
        facts = {"nodes": result.nodes or result.scores.shape[0], "links": rows, "unjudged": result.unjudged}
        facts |= {"settings": result.settings, "reading": result.reading} | _scores(result, truth)
    elif hasattr(result, "law"):
        names = "explained", "unexplained", "ambiguities", "sensor_noise", "dt", "time_unit", "reading"
        facts = {"law": plain_parts(result.law), "estimates": rows} | {name: getattr(result, name) for name in names}
        facts["sensor"] = {
            "kinds": result.sensor.kinds,
            "estimates": [row._asdict() for row in result.sensor.estimates],
        }
        facts["wiring"] = None if result.wiring is None else summary(result.wiring, truth)
    else:
        facts = {"estimates": rows}
    return _finite(facts | {"notes": result.notes()})


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
