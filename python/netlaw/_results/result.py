"""What every result can do: print, display in a notebook, plot, report and save."""

from __future__ import annotations  # Else inspect.signature fails on the names that only mypy imports.

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from netlaw._io.archive import write_archive

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_PRINTED_ROWS = 40
_REPORTED_ROWS = 2000
_HEADINGS = {"value": "estimate", "error": "std. error", "low": "2.5%", "high": "97.5%"}


class Account(NamedTuple):
    """A result in sentences."""

    read: Sequence[str] = ()
    found: Sequence[str] = ()
    checked: Sequence[str] = ()
    untold: Sequence[str] = ()
    settings: Sequence[str] = ()


class Result(ABC):
    _KIND: ClassVar[str]  # Its schema in a saved file.
    _TITLE: ClassVar[str]

    @abstractmethod
    def headline(self) -> str:
        """The finding, as text."""

    @abstractmethod
    def table(self) -> pandas.DataFrame:
        """Its numbers."""

    @abstractmethod
    def _account(self) -> Account: ...

    @abstractmethod
    def _plain(self) -> dict[str, Any]:
        """Its content, as its schema has it."""

    @abstractmethod
    def _panels(self, truth: Any, positions: Any) -> list[list[Any]]:
        """Its pictures, by row."""

    def _shown_tables(self) -> list[pandas.DataFrame]:
        return [self.table()]

    def notes(self) -> list[str]:
        """What was read, found and checked, what cannot be told, and the settings, in sentences."""
        return [sentence for part in self._account() for sentence in part]

    def plot(self, truth: Any = None, *, positions: Any = None) -> Figure:
        """A Matplotlib figure.

        Args:
            truth: A known network, against which a wiring gets its ROC curve.
            positions: Where a wiring's graph has its nodes: (node, 2), or by name in a dict or a table.
        """
        from netlaw._plot.panels import figure_of

        return figure_of(self._panels(truth, positions))

    def report(self, path: str | PathLike[str], truth: Any = None, *, positions: Any = None) -> None:
        """Writes one self-contained web page, with the figure of `plot`."""
        from netlaw._io.write import check_page
        from netlaw._plot.report import paragraphs, picture, write_page

        check_page(Path(path))
        account = self._account()
        tables = "".join(_as_html(table, _REPORTED_ROWS) for table in self._shown_tables())
        sections = {
            "What was read": paragraphs(account.read),
            "What was found": f"<pre>{escape(self.headline())}</pre>{paragraphs(account.found)}{tables}",
            "What was checked": paragraphs(account.checked),
            "What cannot be told": paragraphs(account.untold),
            "Pictures": picture(self._panels(truth, positions)),
            "Settings": paragraphs(account.settings),
        }
        write_page(self._TITLE, sections, Path(path))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes all of this to one file, which `netlaw.load` reads."""
        write_archive(self._KIND, self._plain(), Path(path))

    def __repr__(self) -> str:
        tables = [_as_text(table) for table in self._shown_tables()]
        return "\n\n".join(filter(None, [self.headline(), *tables, "\n".join(self.notes())]))

    def _repr_html_(self) -> str:
        return self.html()

    def html(self, most: int = _PRINTED_ROWS) -> str:
        """What printing shows, as a part of a web page, with at most so many rows a table."""
        headline = f'<pre style="white-space: pre-wrap">{escape(self.headline())}</pre>'
        notes = "".join(f'<p style="margin: 0.3em 0">{escape(note)}</p>' for note in self.notes())
        tables = "".join(_as_html(table, most) for table in self._shown_tables())
        # Notebooks would typeset a name between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{headline}{notes}{tables}</div>'


def _as_text(table: pandas.DataFrame) -> str:
    rows = table.rename(columns=_HEADINGS).head(_PRINTED_ROWS).to_string(index=False, float_format="{:.5g}".format)
    return rows + _more(len(table), _PRINTED_ROWS) if len(table) else ""


def _as_html(table: pandas.DataFrame, most: int) -> str:
    rows = table.rename(columns=_HEADINGS).head(most).to_html(index=False, border=0, float_format="{:.5g}".format)
    return rows + _more(len(table), most) if len(table) else ""


def _more(count: int, shown: int) -> str:
    return f"\n... and {count - shown:,} more rows" if count > shown else ""


def per_time(unit: str) -> str:
    return f"per {unit}" if unit else "per unit of the record's time"
