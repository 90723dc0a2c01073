"""What every result can do: print, display in a notebook, plot, report and save."""

from abc import ABC, abstractmethod
from html import escape
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_SHOWN_ROWS = 40
_HEADINGS = {"value": "estimate", "error": "std. error", "low": "2.5%", "high": "97.5%"}


class Result(ABC):
    @abstractmethod
    def headline(self) -> str:
        """The finding, as text."""

    @abstractmethod
    def table(self) -> "pandas.DataFrame":
        """Its numbers."""

    @abstractmethod
    def notes(self) -> list[str]:
        """How far to trust it."""

    def plot(self, truth: Any = None) -> "Figure":
        """A Matplotlib figure. With a known network as `truth`, a wiring gets its ROC curve."""
        from netlaw._plots.run import plot

        return plot(self, truth)

    def report(self, path: str | PathLike[str], truth: Any = None) -> None:
        """Writes one self-contained web page, with the figure of `plot`."""
        from netlaw._plots.report import write_report

        write_report(self, path, truth)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes all of this to one file, which `netlaw.load` reads."""
        from netlaw._files.archive import save

        save(self, path)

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
