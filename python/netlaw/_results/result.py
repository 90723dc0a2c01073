"""What every result can do: print, display in a notebook, plot, report and save."""

from abc import ABC, abstractmethod
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from netlaw._io.archive import write_archive

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from netlaw._plot.panels import Panel

_SHOWN_ROWS = 40
_HEADINGS = {"value": "estimate", "error": "std. error", "low": "2.5%", "high": "97.5%"}


class Result(ABC):
    _KIND: ClassVar[str]  # Its schema in a saved file.

    @abstractmethod
    def _plain(self) -> dict[str, Any]:
        """Its content, as that schema has it."""

    @abstractmethod
    def _panels(self, truth: Any, positions: Any) -> "list[list[Panel]]":
        """Its pictures, by row."""

    @abstractmethod
    def headline(self) -> str:
        """The finding, as text."""

    @abstractmethod
    def table(self) -> "pandas.DataFrame":
        """Its numbers."""

    @abstractmethod
    def notes(self) -> list[str]:
        """How far to trust it."""

    def plot(self, truth: Any = None, *, positions: Any = None) -> "Figure":
        """A Matplotlib figure. With a known network as `truth`, a wiring gets its ROC curve."""
        from netlaw._plot.panels import figure_of

        return figure_of(self._panels(truth, positions))

    def report(self, path: str | PathLike[str], truth: Any = None, *, positions: Any = None) -> None:
        """Writes one self-contained web page, with the figure of `plot`."""
        from netlaw._plot.report import write_report

        write_report(self._KIND, self.html(2000), self._panels(truth, positions), "", Path(path))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes all of this to one file, which `netlaw.load` reads."""
        write_archive(self._KIND, self._plain(), Path(path))

    def __repr__(self) -> str:
        return as_text(self.headline(), self.table(), self.notes())

    def _repr_html_(self) -> str:
        return self.html()

    def html(self, most: int = _SHOWN_ROWS) -> str:
        """What printing shows, as a part of a web page, with at most so many rows."""
        table = self.table().rename(columns=_HEADINGS)
        rows = table.head(most).to_html(index=False, border=0, float_format="{:.5g}".format) if len(table) else ""
        notes = "".join(
            f'<p style="white-space: pre-wrap; margin: 0.3em 0">{escape(note)}</p>' for note in self.notes()
        )
        headline = f'<pre style="white-space: pre-wrap">{escape(self.headline())}</pre>'
        # Notebooks would typeset a name between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{headline}{notes}{rows}{_more(len(table), most)}</div>'


def as_text(headline: str, table: "pandas.DataFrame", notes: list[str]) -> str:
    table = table.rename(columns=_HEADINGS)
    rows = table.head(_SHOWN_ROWS).to_string(index=False, float_format="{:.5g}".format) if len(table) else ""
    return "\n\n".join(filter(None, [headline, rows + _more(len(table), _SHOWN_ROWS), "\n".join(notes)]))


def _more(count: int, shown: int) -> str:
    return f"\n... and {count - shown:,} more rows" if count > shown else ""
