"""A network as inferred from a record."""

from __future__ import annotations  # Else inspect.signature fails on the names that only mypy imports.

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from netlaw._io.atomic import writing
from netlaw._model.formula import DEFAULT_LAYER
from netlaw._model.network import absolute_sum, as_network
from netlaw._results.predictor import Plain, Predictor
from netlaw._results.result import Account, Result
from netlaw._runtime.checks import abridged, check_finite, counted, one_of, places_of, real_array

if TYPE_CHECKING:
    import networkx
    import pandas

type Matrix = np.ndarray | sparse.csr_array
LARGEST_DENSE = 3000  # Nodes, above which the matrices are sparse.


@dataclass(frozen=True, repr=False)
class Wiring(Result):
    """Entry [i, j] of each matrix is about the link j -> i.

    Above 3,000 nodes the matrices are sparse, and hold each node's best candidates.

    Attributes:
        scores: The evidence for each link; larger is stronger.
        weights: Each link's strength.
        neg_log_p: -log of each link's p-value, where the method has them.
        nodes: The nodes' names, if they have any.
        unjudged: By node (its name, or else its number), why the record cannot show its links.
        settings: What the method chose or was given.
        kinds: By layer, the weights of each kind of link, where the law was found too.
        tested: How many pairs were tested.
        predictor: The fitted model behind `forecast` and `coupling`.
        cut: The arguments that `links` takes where it is given none.
        reading: What the record held, and how it was read.
        remarks: What the weights mean, and what the method allowed for.
        errors: The weights' standard errors, where the method has them.
        delays: After how long each link acts most, in the record's unit of time.
        stability: For likely links, the share of the record's quarters in which the effect has the same sign.
        simultaneous: The pairs that move together within a sample with no direction to be had, as a symmetric
            sparse boolean array; None where that was not tested.

    >>> chain = np.eye(3, k=-1)
    >>> nl.Wiring(9 * chain, 0.5 * chain, 30 * chain, ("a", "b", "c")).table()["target"].tolist()
    ['b', 'c']
    """

    scores: Matrix
    weights: Matrix
    neg_log_p: Matrix | None = None
    nodes: tuple[str, ...] | None = None
    unjudged: Mapping[Any, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    kinds: Mapping[str, sparse.csr_array] | None = None
    tested: int = 0
    predictor: Predictor | None = None
    cut: Mapping[str, float] = field(default_factory=dict)
    reading: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    errors: Matrix | None = None
    delays: Matrix | None = None
    stability: Matrix | None = None
    simultaneous: sparse.csr_array | None = None

    _KIND = "wiring"
    _TITLE = "The wiring of a record"

    def links(
        self, by: str | None = None, *, rate: float | None = None, density: float | None = None
    ) -> sparse.csr_array:
        """The links that pass a cut, as a sparse boolean array.

        Args:
            by: "rate" keeps the expected share of false links below `rate` (0.05 by default).
                "otsu" splits the scores into two classes. "density" keeps the best `density` of
                all pairs. The default is "rate"; for `method="nips"`, which has no p-values, it
                is "otsu"; and a wiring that was found with its law keeps the links of that law.
        """
        if by is None and rate is None and density is None:
            if self.kinds is not None:
                return absolute_sum(self.kinds.values(), self.scores.shape[0]) > 0
            rate = self.cut.get("rate")
            density = self.cut.get("density")
        default = "density" if density is not None else "otsu" if self.neg_log_p is None and rate is None else "rate"
        by = one_of("by", default if by is None else by, ("rate", "otsu", "density"))
        if (rate is not None and by != "rate") or (density is not None) != (by == "density"):
            raise ValueError('give rate= only with by="rate", and density= exactly with by="density"')
        if by == "rate" and self.neg_log_p is None:
            raise ValueError('this wiring has no p-values; cut it by="otsu" or by density, or use the default method')
        values = self.neg_log_p if by == "rate" else self.scores
        if by == "rate":  # No p-value above the rate can pass.
            values = values * (values > -np.log(_share("rate", rate, 0.05) + 1e-300))  # type: ignore[operator]
        entries = sparse.coo_array(values)
        order = np.argsort(-entries.data, kind="stable")
        size = entries.shape[0]
        if by == "rate":
            count = _discoveries(entries.data[order], self.tested or size * (size - 1), _share("rate", rate, 0.05))
        elif by == "density":
            count = round(_share("density", density, 0.0) * size * (size - 1))
        else:
            count = _otsu(entries.data[order])
        kept = order[:count]
        return sparse.csr_array((np.ones(len(kept), bool), (entries.row[kept], entries.col[kept])), shape=entries.shape)

    @property
    def layers(self) -> Mapping[str, sparse.csr_array]:
        """The weights of the links that pass the default cut, by layer. `simulate` takes these."""
        return self.kinds or {DEFAULT_LAYER: sparse.csr_array(self.links().multiply(self.weights))}

    def table(self, **cut: Any) -> pandas.DataFrame:
        """The links of `links(**cut)`, the best first.

        The columns are source, target, weight and score. Where the method has them, there follow the weight's 95%
        interval from low to high, the delay, q (the least false-discovery rate that keeps the link) and stability.
        """
        import pandas

        target, source = self.links(**cut).nonzero()
        names = np.array(self.nodes, object) if self.nodes else np.arange(self.scores.shape[0])
        columns = {"source": names[source], "target": names[target]}

        def entries(matrix: Any) -> np.ndarray:
            return matrix[target, source] if len(target) else np.zeros(0)

        columns |= {"weight": entries(self.weights), "score": entries(self.scores)}
        if self.errors is not None:
            margins = 1.96 * entries(self.errors)
            columns |= {"low": columns["weight"] - margins, "high": columns["weight"] + margins}
            columns |= {
                "delay": entries(self.delays),
                "q": np.where(entries(self.neg_log_p) > 0, entries(self._q_values()), 1),
                "stability": entries(self.stability),
            }
        if len(self.kinds or ()) > 1 and len(target):
            sizes = np.abs([matrix[target, source] for matrix in self.layers.values()])
            columns["kind"] = np.array(list(self.layers), object)[sizes.argmax(0)]
        return pandas.DataFrame(columns).sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def compare(self, other: Wiring, rate: float = 0.05) -> pandas.DataFrame:
        """The links of either wiring whose weights differ in the other, at this false-discovery rate.

        The two records must be independent. The columns are source, target, weight, other, difference, error and q.
        """
        import pandas
        from scipy.stats import false_discovery_control, norm

        size = self.scores.shape[0]
        if self.errors is None or not isinstance(other, Wiring) or other.errors is None:
            raise ValueError("compare needs two wirings whose weights have errors, as reconstruct's default gives them")
        if other.scores.shape[0] != size:
            raise ValueError(f"this wiring has {size} nodes, and the other has {other.scores.shape[0]}")
        order = np.array(
            places_of(self.nodes, other.nodes, "this wiring") if self.nodes and other.nodes else range(size)
        )
        target, source = (self.links() + other.links()[order][:, order]).nonzero()
        names = np.array(self.nodes, object) if self.nodes else np.arange(size)
        table = pandas.DataFrame({"source": names[source], "target": names[target]})
        mine = (target, source)
        theirs = (order[target], order[source])
        values = np.zeros((4, 0))
        if len(table):
            values = np.array([self.weights[mine], other.weights[theirs], self.errors[mine], other.errors[theirs]])
        difference = values[0] - values[1]
        error = np.hypot(values[2], values[3])
        q = false_discovery_control(2 * norm.sf(np.abs(difference) / (error + 1e-300)))
        table = table.assign(weight=values[0], other=values[1], difference=difference, error=error, q=q)
        return table[q < _share("rate", rate, 0.05)].sort_values("q", kind="stable", ignore_index=True)

    def _q_values(self) -> sparse.csr_array:
        """Those of Benjamini and Hochberg."""
        entries = sparse.coo_array(self.neg_log_p)
        size = self.scores.shape[0]
        order = np.argsort(entries.data)
        rates = np.exp(-entries.data[order]) * (self.tested or size * (size - 1)) / np.arange(len(order), 0, -1)
        return sparse.csr_array(
            (np.minimum.accumulate(np.minimum(rates, 1)), (entries.row[order], entries.col[order])), entries.shape
        )

    def to_networkx(self, **cut: Any) -> networkx.DiGraph:
        """All nodes, and the rows of `table(**cut)` as edges from source to target."""
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(self.nodes or range(self.scores.shape[0]))
        graph.add_edges_from(
            (link.pop("source"), link.pop("target"), link) for link in self.table(**cut).to_dict("records")
        )
        return graph

    def write(self, path: str | PathLike[str], **cut: Any) -> None:
        """The links, by the path's ending: as GraphML, or as a table in CSV, TSV, xlsx or Parquet."""
        from netlaw._io.write import write_table

        if Path(path).suffix.lower() != ".graphml":
            write_table(self.table(**cut), Path(path))
            return
        import networkx

        with writing(Path(path)) as draft:
            networkx.write_graphml(self.to_networkx(**cut), draft)

    def roc(self, truth: Any) -> tuple[np.ndarray, np.ndarray]:
        """The false and true positive rates against a known network, over pairs of different nodes."""
        false, true = self._counts(truth)
        return false / false[-1], true / true[-1]

    def auroc(self, truth: Any) -> float:
        """The area under `roc`."""
        false, true = self.roc(truth)
        return float(np.trapezoid(true, false))

    def average_precision(self, truth: Any) -> float:
        """The mean, over the true links, of the precision of the cut that just keeps each."""
        false, true = self._counts(truth)
        return float(np.diff(true) @ (true[1:] / (true + false)[1:]) / true[-1])

    def coupling(self, source: Any, target: Any, values: Any) -> np.ndarray:
        """What the link adds to the target's rate of change (a map's next value) at these source values."""
        return self._fitted().coupling(self._number(source), self._number(target), np.asarray(values, float))

    def forecast(self, series: Any, steps: int) -> np.ndarray:
        """(step, node): the fitted model's continuation of the series' last run."""
        return self._fitted().forecast(series, steps)

    def headline(self) -> str:
        return f"Wiring of {self.scores.shape[0]} nodes with {counted(self.links().nnz, 'link')}"

    def _account(self) -> Account:
        by_reason = defaultdict(list)
        for node, reason in self.unjudged.items():
            by_reason[reason].append(node)
        untold = [f"Not judged, as {why}: {abridged(nodes)}." for why, nodes in by_reason.items()]
        untold.append("A node that was not recorded, and drives a few that were, can pass for links among those.")
        if self.simultaneous is not None and self.simultaneous.nnz:
            pairs = counted(self.simultaneous.nnz // 2, "pair")
            untold.append(f"In {pairs}, the nodes move together within a sample: by a fast link, or by crosstalk.")
        if self.errors is not None and not self.links().nnz and (errors := sparse.coo_array(self.errors).data).any():
            least = (np.sqrt(2 * np.log(20 * max(self.tested, 1))) + 0.84) * np.median(errors)
            untold.append(f"A link with a weight of about {least:.2g} would have shown four times in five.")
        if self.kinds is not None:
            cut = "The links shown are those that the law needs."
        elif "density" in self.cut:
            cut = f"The best {self.cut['density']:.3g} of all pairs are shown, whatever their evidence."
        elif self.neg_log_p is None:
            cut = "This method has no p-values, so the scores were split into two classes (Otsu's rule)."
        else:
            size = self.scores.shape[0]
            rate = self.cut.get("rate", 0.05)
            tested = counted(self.tested or size * (size - 1), "pair")
            cut = f"Of {tested} tested, those shown pass at a false-discovery rate of {100 * rate:g}%."
        settings = ", ".join(f"{name} = {value}" for name, value in self.settings.items())
        return Account(self.reading, self.remarks, [cut], untold, [f"Settings: {settings}."] if settings else [])

    def _plain(self) -> dict[str, Any]:
        unjudged = [{"node": node, "reason": reason} for node, reason in self.unjudged.items()]
        return vars(self) | {"unjudged": unjudged, "predictor": self.predictor and self.predictor.plain()}

    @classmethod
    def _from_plain(cls, content: Plain) -> Wiring:
        restored = {
            **{name: tuple(content[name]) for name in ("reading", "remarks")},
            "nodes": content["nodes"] and tuple(content["nodes"]),
            "unjudged": {entry["node"]: entry["reason"] for entry in content["unjudged"]},
            "predictor": content["predictor"] and Predictor.from_plain(content["predictor"]),
        }
        return cls(**{**content, **restored})

    def _panels(self, truth: Any, positions: Any) -> list[list[Any]]:
        from netlaw._plot.wiring import wiring_panels

        links = self.links().astype(float)
        if links.nnz:
            links.data = self.weights[links.nonzero()]
        roc = None if truth is None else self.roc(truth)
        return wiring_panels(
            self.scores, links, self.nodes, None if positions is None else self._places(positions), roc
        )

    def _places(self, positions: Any) -> np.ndarray:
        """(node, 2), from coordinates in the nodes' order, or by node in a dict or a table."""
        size = self.scores.shape[0]
        if hasattr(positions, "index") and hasattr(positions, "columns"):
            names = [column for column in positions if positions[column].dtype.kind not in "iuf"]
            table = positions.set_index(names[0]) if names else positions
            by_name = self.nodes and (names or table.index.dtype.kind not in "iu")
            positions = dict(zip(table.index, table.to_numpy(), strict=True)) if by_name else table.to_numpy()
        if isinstance(positions, Mapping):
            rows = places_of(self.nodes or [str(k) for k in range(size)], [str(k) for k in positions], "the wiring")
            positions = np.array(list(positions.values()))[rows]
        places = real_array("positions", positions)
        if places.shape not in ((size, 2), (size, 3)):
            raise ValueError(f"positions must be (node, 2) or (node, 3) for {size} nodes, not {places.shape}")
        check_finite("positions", places, ("node", "axis"))
        return places[:, :2]

    def _fitted(self) -> Predictor:
        if self.predictor is None:
            raise ValueError(
                "this wiring has no model: it has no pair to judge, or was found with its law, which forecasts"
            )
        return self.predictor

    def _number(self, node: Any) -> int:
        if self.nodes and isinstance(node, str) and node in self.nodes:
            return self.nodes.index(node)
        if isinstance(node, int | np.integer) and 0 <= node < self.scores.shape[0]:
            return int(node)
        raise ValueError(f"there is no node {node!r}; nodes are {abridged(self.nodes or range(self.scores.shape[0]))}")

    def _counts(self, truth: Any) -> tuple[np.ndarray, np.ndarray]:
        """False and true links above each distinct score, from the top."""
        network = as_network(truth, self.nodes)
        size = self.scores.shape[0]
        if network.size != size:
            raise ValueError(f"the known network has {network.size} nodes, and the wiring has {size}")
        known = network.linked
        links = known.nnz - np.count_nonzero(known.diagonal())
        if not 0 < links < size * (size - 1):
            raise ValueError("the known network needs both links and pairs without one")
        entries = sparse.coo_array(self.scores)
        order = np.argsort(-entries.data, kind="stable")
        order = order[(entries.row != entries.col)[order]]
        hits = known[entries.row[order], entries.col[order]] if len(order) else np.zeros(0, bool)
        last = np.flatnonzero(np.diff(entries.data[order], append=-np.inf))
        false = np.cumsum(~hits)[last]
        true = np.cumsum(hits)[last]
        return np.concatenate([[0], false, [size * (size - 1) - links]]), np.concatenate([[0], true, [links]])


def _share(name: str, value: float | None, default: float) -> float:
    if value is not None and not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value}")
    return default if value is None else value


def _discoveries(neg_log_p: np.ndarray, tested: int, rate: float) -> int:
    """How many of the rising p-values the Benjamini-Hochberg rule keeps."""
    passes = np.exp(-neg_log_p) * tested < rate * np.arange(1, len(neg_log_p) + 1)
    return int(np.flatnonzero(passes).max(initial=-1)) + 1


def _otsu(scores: np.ndarray) -> int:
    """How many of the falling scores lie in the upper of the two classes that differ most."""
    if len(scores) < 2:
        return len(scores)
    upper = np.arange(1, len(scores))
    between = np.cumsum(scores - scores.mean())[:-1] ** 2 / (upper * (len(scores) - upper))
    return int(between.argmax()) + 1
