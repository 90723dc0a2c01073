"""A result as the command line prints it: for people, or as JSON."""

import json
from typing import Any

from netlaw._model.law import plain_parts
from netlaw._results.result import Result, as_text
from netlaw._results.wiring import Wiring


def _scores(wiring: Wiring | None, truth: Any) -> dict[str, float]:
    if wiring is None or truth is None:
        return {}
    return {"auroc": wiring.auroc(truth), "average_precision": wiring.average_precision(truth)}


def printed(result: Result, truth: Any) -> str:
    wiring = result if isinstance(result, Wiring) else getattr(result, "wiring", None)
    links = [] if wiring is None or wiring is result else [as_text("", wiring.table(), [])]
    return "\n\n".join(
        [repr(result), *links, *(f"{name} = {value:.4f}" for name, value in _scores(wiring, truth).items())]
    )


def summary(result: Any, truth: Any) -> dict[str, Any]:
    """Numbers that JSON lacks, such as NaN, are null."""

    def records(table: Any) -> list[dict[str, Any]]:
        return json.loads(table.to_json(orient="records", double_precision=15))

    if isinstance(result, Wiring):
        facts = {"nodes": result.nodes or result.scores.shape[0], "links": records(result.table())}
        return facts | {"unjudged": result.unjudged, "settings": result.settings} | _scores(result, truth)
    if not hasattr(result, "law"):
        return {"estimates": records(result.table()), "notes": result.notes()}
    return {
        "law": plain_parts(result.law),
        "estimates": records(result.table()),
        **{name: getattr(result, name) for name in ("explained", "unexplained", "ambiguities", "sensor_noise", "dt")},
        "wiring": None if result.wiring is None else summary(result.wiring, truth),
    }
