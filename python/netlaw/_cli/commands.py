"""The `netlaw` command. Each command imports what it needs, so that `--help` answers at once."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import netlaw

app = typer.Typer(
    help=f"{netlaw.__doc__}\n\nExample: netlaw reconstruct series.csv --out links.csv",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Files = Annotated[
    list[Path],
    Argument(help="Text, xlsx, Parquet, npy, npz, mat, HDF5, NWB or MNE files, each a run.", metavar="SERIES..."),
]
Step = Annotated[float | None, Option(help="The time between samples; by default from a time column, or 1.")]
Variables = Annotated[str | None, Option(help="Names such as x,y,z, if each node has several columns.")]
Discrete = Annotated[bool, Option("--discrete", help="The record comes from a map.")]
Key = Annotated[str | None, Option(help="The sheet or array that holds the series, if a file has several.")]
Axes = Annotated[str | None, Option(help="An array's axes, such as node,time or run,time,node.")]
Time = Annotated[str | None, Option(help="The column or array of times: its name, its position from 0, or none.")]
Node = Annotated[str | None, Option(help="Likewise, the column that names each row's node.")]
Run = Annotated[str | None, Option(help="Likewise, the column that names each row's run.")]
Inputs = Annotated[str | None, Option(help="Columns such as u,v that are measured signals, and no nodes.")]
Header = Annotated[str | None, Option(help="The line of the headings, from 0; true for the table's first; or none.")]
Encoding = Annotated[str, Option(help="Of text files, such as cp1252 or utf-16.")]
Positions = Annotated[Path | None, Option(help="A table of the nodes' places, for the report's graph.")]
Save = Annotated[Path | None, Option(help="A file for the whole result, which `netlaw show` reads.")]
Report = Annotated[Path | None, Option(help="A web page with the result and its pictures.")]
Truth = Annotated[Path | None, Option(help="A known network, against which the links are scored.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Sensor = Annotated[
    list[str] | None,
    Option(help="none, white, relative, counts, coloured, lagging, averaged or glitches. May be repeated."),
]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Threads = Annotated[int | None, Option(help="By default, all that the process may use.")]


def _listed(names: str | None) -> list[str] | None:
    return [name.strip() for name in names.split(",")] if names else None


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before the work, so that neither it nor an input is lost."""
    taken = [path.resolve() for path in inputs if path]
    for out in filter(None, outputs):
        if out.is_dir() or not out.parent.is_dir():
            raise ValueError(
                f"cannot write {out}: " + ("it is a folder" if out.is_dir() else f"there is no folder {out.parent}")
            )
        if out.resolve() in taken and not (out.is_fifo() or out.is_char_device()):
            raise ValueError(f"{out} is named twice, and would be overwritten")
        taken.append(out.resolve())


def _series(options: dict[str, Any]) -> netlaw.Series:
    """From the options that the commands share."""
    layout = {name: options[name] for name in ("dt", "discrete", "key", "encoding")}
    layout |= {name: _listed(options[name]) for name in ("variables", "axes", "inputs")}
    for name in ("time", "node", "run", "header"):
        word = str(options[name]).lower() if options[name] else None
        layout[name] = False if word in ("none", "false") else options[name]
    if layout["header"]:
        if not re.fullmatch(r"true|\d+", layout["header"].lower()):
            raise ValueError(f"header= takes a line's number from 0, true or none, not {layout['header']!r}")
        layout["header"] = int(layout["header"]) if layout["header"].isdecimal() else True
    return netlaw.read_series(options["files"], **layout)


def _network(path: Path | None, series: netlaw.Series | netlaw.Spikes, encoding: str) -> Any:
    if path is None:
        return None
    network = netlaw.read_network(path, series.nodes or series.size, encoding=encoding)
    series.reading += tuple(f"In {path.name}: {sentence}" for sentence in network.reading)
    return network


def _print(result: Any, as_json: bool, truth: Any = None) -> None:
    from netlaw._cli.summary import printed, summary

    typer.echo(json.dumps(summary(result, truth)) if as_json else printed(result, truth))


def _deliver(*steps: tuple[Any, Callable[[Any], None]]) -> None:
    """Calls each function on its argument, if that was given. One that fails does not cost the others."""
    failures = []
    for argument, function in steps:
        try:
            if argument is not None:
                function(argument)
        except (ValueError, OSError) as error:
            failures.append(str(error))
    if failures:
        raise ValueError("; ".join(failures))


@app.command()
def demo(seed: Seed = 0, threads: Threads = None) -> None:
    """Run each verb on a simulated network, beside the truth.

    Example: netlaw demo
    """
    from netlaw._cli.demo import run

    run(seed, threads)


@app.command()
def simulate(
    law: Annotated[Path, Argument(help="A TOML file with own, coupling, noise and parameters; or a saved discovery.")],
    out: Annotated[Path, Option(help="A .csv, .tsv, .xlsx, .parquet, .npy or .npz file.")],
    network: Annotated[Path | None, Option(help="A matrix (row = target), an edge list or GraphML.")] = None,
    dt: Annotated[float | None, Option(help="The step. A map needs none.")] = None,
    steps: Annotated[int, Option(help="How many steps to take.")] = 1000,
    every: Annotated[int, Option(help="Keep every so many steps.")] = 1,
    runs: Annotated[int | None, Option(help="How many independent runs; 1, or those of a sweep.")] = None,
    x0: Annotated[Path | None, Option(help="A table with a row a node; by default, random in [0, 1).")] = None,
    scheme: Annotated[str, Option(help="euler; heun, of second order; or rk4, for a law without noise.")] = "euler",
    delays: Annotated[Path | None, Option(help="A network whose weights are the links' delays.")] = None,
    clamp: Annotated[list[str] | None, Option(help="A node to hold, as gene3=0. May be repeated.")] = None,
    dtype: Annotated[str, Option(help="float64; or float32, which is faster and half as large.")] = "float64",
    as_json: Json = False,
    seed: Annotated[int | None, Option(help="The same seed gives the same result; by default a fresh one.")] = None,
    threads: Threads = None,
) -> None:
    """Run a law on a network.

    Example: netlaw simulate law.toml --network links.csv --dt 0.01 --steps 10000 --out series.csv
    """
    from netlaw._cli.setup import clamped_nodes, read_setup
    from netlaw._io.write import check_ending

    _check_outputs([out], [law, network, x0, delays])
    check_ending(out, ".npy", ".npz")
    rules, wiring, start, step = read_setup(law, network, x0, seed)
    lags = netlaw.read_network(delays, (wiring.nodes or wiring.size) if wiring else None) if delays else None
    held = clamped_nodes(clamp or [], wiring)
    options: dict[str, Any] = {"scheme": scheme, "delays": lags, "clamp": held, "dtype": dtype}
    try:
        series = netlaw.simulate(rules, wiring, start, dt or step, steps, every, runs, seed, threads, **options)
    except netlaw.Diverged as error:
        error.series.write(out)
        raise ValueError(f"{str(error).rpartition('. ')[0]}. {out} holds the record up to there") from None
    facts = {"out": str(out), "runs": len(series.runs), "samples": len(series.runs[0]), "nodes": series.size}
    facts |= {"variables": series.variables, "dt": series.dt}
    typer.echo(json.dumps(facts) if as_json else " ".join(series.description()))
    series.write(out)


@app.command()
def discover(
    context: typer.Context,
    files: Files,
    network: Annotated[
        Path | None, Option(help="A matrix (row = target), an edge list or GraphML; else it is found.")
    ] = None,
    method: Annotated[str, Option(help="direct or neural.")] = "direct",
    extra_term: Annotated[
        list[str] | None, Option(help="A further candidate, such as 'x_j**5'. May be repeated.")
    ] = None,
    sensor: Sensor = None,
    by_node: Annotated[
        list[str] | None, Option(help="A term whose coefficient differs by node, or none. May be repeated.")
    ] = None,
    hidden: Annotated[
        int | None, Option(help="How many variables a node has beside the measured; else it is found.")
    ] = None,
    time_limit: Annotated[float, Option(help="Seconds after which no further formula or variable is sought.")] = 120,
    out: Annotated[Path | None, Option(help="A table for the estimates, or a .toml file for the law.")] = None,
    links: Annotated[Path | None, Option(help="A table or .graphml file for the links, if they are found.")] = None,
    save: Save = None,
    report: Report = None,
    truth: Truth = None,
    positions: Positions = None,
    dt: Step = None,
    variables: Variables = None,
    discrete: Discrete = False,
    key: Key = None,
    axes: Axes = None,
    time: Time = None,
    node: Node = None,
    run: Run = None,
    inputs: Inputs = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
) -> None:
    """Find the law of a series, and its network if none is given.

    Example: netlaw discover series.csv --network links.csv --report law.html
    """
    from netlaw._io.write import check_ending, check_page, write_table

    _check_outputs([out, links, save, report], [network, truth, positions, *files])
    check_ending(out, ".toml")
    check_ending(links, ".graphml")
    check_page(report)
    series = _series(context.params)
    given = _network(network, series, encoding)
    known = _network(truth, series, encoding)
    places = positions and netlaw.read_table(positions, encoding=encoding)
    found = netlaw.discover(
        series,
        given,
        method,
        extra_terms=extra_term,
        sensor=sensor or "auto",
        by_node=by_node or "auto",
        hidden="auto" if hidden is None else hidden,
        time_limit=time_limit,
        seed=seed,
        threads=threads,
    )
    if links and found.wiring is None:
        typer.echo(f"No links were found or repaired, so {links} is not written", err=True)
    is_law = out is not None and out.suffix.lower() == ".toml"
    _deliver(
        (found, partial(_print, as_json=as_json, truth=known)),
        (save, found.save),
        (out, found.law.write if is_law else partial(write_table, found.table())),
        (links, found.wiring.write) if found.wiring else (None, print),
        (report, partial(found.report, truth=known, positions=places)),
    )


@app.command()
def fit(
    context: typer.Context,
    law: Annotated[
        Path, Argument(help="A TOML file with the law and first values of its parameters; or a saved discovery.")
    ],
    files: Files,
    network: Annotated[Path | None, Option(help="A matrix (row = target), an edge list or GraphML.")] = None,
    sensor: Sensor = None,
    fixed: Annotated[list[str] | None, Option(help="A parameter that keeps its value. May be repeated.")] = None,
    out: Annotated[Path | None, Option(help="A table for the estimates, or a .toml file for the fitted law.")] = None,
    states: Annotated[Path | None, Option(help="A series file for the smoothed states, hidden ones too.")] = None,
    save: Save = None,
    report: Report = None,
    dt: Step = None,
    variables: Variables = None,
    discrete: Discrete = False,
    key: Key = None,
    axes: Axes = None,
    time: Time = None,
    node: Node = None,
    run: Run = None,
    inputs: Inputs = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
    threads: Threads = None,
) -> None:
    """Fit the parameters of your own law to a series.

    Example: netlaw fit law.toml series.csv --network links.csv --out fitted.toml
    """
    from netlaw._cli.setup import law_or_discovery
    from netlaw._io.write import check_ending, check_page, write_table

    _check_outputs([out, states, save, report], [law, network, *files])
    check_ending(out, ".toml")
    check_page(report)
    series = _series(context.params)
    given = _network(network, series, encoding)
    found = netlaw.fit(
        law_or_discovery(law), series, given, sensor=sensor or "auto", fixed=fixed or (), threads=threads
    )
    is_law = out is not None and out.suffix.lower() == ".toml"
    _deliver(
        (found, partial(_print, as_json=as_json, truth=None)),
        (save, found.save),
        (out, found.law.write if is_law else partial(write_table, found.table())),
        (states, lambda path: found.states(series).write(path)),
        (report, found.report),
    )


@app.command()
def reconstruct(
    context: typer.Context,
    files: Files,
    out: Annotated[Path | None, Option(help="A table or .graphml file for the links.")] = None,
    method: Annotated[str, Option(help="auto, or nips for the published estimator.")] = "auto",
    rate: Annotated[
        float | None, Option(min=0, max=1, help="The false-discovery rate of the cut; 0.05 by default.")
    ] = None,
    density: Annotated[float | None, Option(min=0, max=1, help="Keep this share of all pairs instead.")] = None,
    spikes: Annotated[
        bool,
        Option(
            "--spikes", help="The file holds spike times and units (--time, --node). Kilosort's folder needs no flag."
        ),
    ] = False,
    undirected: Annotated[bool, Option("--undirected", help="Every link goes both ways.")] = False,
    candidates: Annotated[Path | None, Option(help="A network of the only possible links.")] = None,
    checkpoint: Annotated[Path | None, Option(help="A folder for finished blocks, from which a rerun resumes.")] = None,
    save: Save = None,
    report: Report = None,
    truth: Truth = None,
    positions: Positions = None,
    dt: Step = None,
    variables: Variables = None,
    discrete: Discrete = False,
    key: Key = None,
    axes: Axes = None,
    time: Time = None,
    node: Node = None,
    run: Run = None,
    inputs: Inputs = None,
    header: Header = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
) -> None:
    """Find which nodes drive which.

    Example: netlaw reconstruct series.csv --out links.csv --report links.html
    """
    from netlaw._io.write import check_ending, check_page

    _check_outputs([out, save, report], [candidates, truth, positions, *files])
    check_page(report)
    check_ending(out, ".graphml")
    if rate is not None and (density is not None or method == "nips"):
        raise ValueError("--rate goes with neither --density nor --method nips")
    is_spikes = spikes or files[0].is_dir()
    if is_spikes and len(files) > 1:
        raise ValueError(f"spikes are read from one file or folder, not from {len(files)}")
    series = (
        netlaw.read_spikes(files[0], time=time, unit=node, encoding=encoding) if is_spikes else _series(context.params)
    )
    possible = _network(candidates, series, encoding)
    known = _network(truth, series, encoding)
    places = positions and netlaw.read_table(positions, encoding=encoding)
    wiring = netlaw.reconstruct(
        series, method, undirected=undirected, candidates=possible, seed=seed, threads=threads, checkpoint=checkpoint
    )
    wiring = replace(
        wiring, cut={name: value for name, value in (("rate", rate), ("density", density)) if value is not None}
    )
    _deliver(
        (wiring, partial(_print, as_json=as_json, truth=known)),
        (save, wiring.save),
        (out, wiring.write),
        (report, partial(wiring.report, truth=known, positions=places)),
    )


@app.command()
def show(
    file: Annotated[Path, Argument(help="A result that --save or .save() wrote.")],
    latex: Annotated[bool, Option("--latex", help="Print a law as LaTeX.")] = False,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Print a saved result.

    Example: netlaw show result.netlaw --report result.html
    """
    _check_outputs([report], [file])
    result = netlaw.load(file)
    if not latex:
        _deliver((result, partial(_print, as_json=as_json)), (report, result.report))
    elif not hasattr(result, "law") or report or as_json:
        raise ValueError("--latex needs a saved law, and goes with no other option")
    else:
        typer.echo(result.law.latex())


def main() -> None:
    try:
        app()
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        # Messages name the keywords of Python, of which these are options here.
        sys.exit(
            "netlaw: "
            + re.sub(
                r"\b(key|axes|every|time|node|run|inputs|header|encoding|dt|variables|positions|scheme|delays)=",
                r"--\1=",
                str(error) or "out of memory",
            )
        )
