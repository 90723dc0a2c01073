"""What all pictures share."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

Panel = Callable[[Axes], None]
RECORD, FORMULA, NETWORK = "0.25", "C0", "C1"  # Colours.


def literal(name: Any, longest: int = 24) -> str:
    """A user's name as text, which Matplotlib would typeset between dollar signs, or hide after an underscore."""
    if len(text := str(name)) > longest:
        text = text[: longest // 2] + "\N{HORIZONTAL ELLIPSIS}" + text[1 - longest // 2 :]
    return " " * text.startswith("_") + text.replace("$", r"\$")
