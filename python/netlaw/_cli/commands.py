"""The `netlaw` command. Each command imports what it needs, so that `--help` answers at once."""

import json
import re
import sys
from dataclasses import replace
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
    list[Path], Argument(help="Text, xlsx, Parquet, npy, npz, mat or HDF5 files, each a run.", metavar="SERIES...")
]
Step = Annotated[float | None, Option(help="The time between samples; by default from a time column, or 1.")]
Variables = Annotated[str | None, Option(help="Names such as x,y,z, if each node has several columns.")]
Discrete = Annotated[bool, Option("--discrete", help="The record comes from a map.")]
Key = Annotated[str | None, Option(help="The sheet or array that holds the series, if a file has several.")]
Axes = Annotated[str | None, Option(help="An array's axes, such as node,time or run,time,node.")]
Save = Annotated[Path | None, Option(help="A file for the whole result, which `netlaw show` reads.")]
Report = Annotated[Path | None, Option(help="A web page with the result and its pictures.")]
Truth = Annotated[Path | None, Option(help="A known network, against which the links are scored.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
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
        if out.resolve() in taken:
            raise ValueError(f"{out} is named twice, and would be overwritten")
        taken.append(out.resolve())


def _network(path: Path | None, series: "netlaw.Series") -> Any:
    return netlaw.read_network(path, series.nodes or series.size) if path else None


def _present(result: Any, as_json: bool, report: Path | None, truth: Any = None) -> None:
    from netlaw._cli.summary import printed, summary

    typer.echo(json.dumps(summary(result, truth)) if as_json else printed(result, truth))
    if report:
        result.report(report, truth)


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
    runs: Annotated[int, Option(help="How many independent runs.")] = 1,
    x0: Annotated[Path | None, Option(help="A table with a row a node; by default, random in [0, 1).")] = None,
    as_json: Json = False,
    seed: Annotated[int | None, Option(help="The same seed gives the same result; by default a fresh one.")] = None,
    threads: Threads = None,
) -> None:
    """Run a law on a network.

    Example: netlaw simulate law.toml --network links.csv --dt 0.01 --steps 10000 --out series.csv
    """
    from netlaw._cli.setup import read_setup
    from netlaw._io.write import check_ending

    _check_outputs([out], [law, network, x0])
    check_ending(out, ".npy", ".npz")
    rules, wiring, start, step = read_setup(law, network, x0, seed)
    try:
        series = netlaw.simulate(rules, wiring, start, dt or step, steps, every, runs, seed, threads)
    except netlaw.Diverged as error:
        error.series.write(out)
        raise ValueError(f"{str(error).rpartition('. ')[0]}. {out} holds the record up to there") from None
    series.write(out)
    facts = {"out": str(out), "runs": len(series.runs), "samples": len(series.runs[0]), "nodes": series.size}
    typer.echo(
        json.dumps(facts | {"variables": series.variables, "dt": series.dt})
        if as_json
        else f"Wrote {series!r} to {out}"
    )


@app.command()
def discover(
    files: Files,
    network: Annotated[
        Path | None, Option(help="A matrix (row = target), an edge list or GraphML; else it is found.")
    ] = None,
    method: Annotated[str, Option(help="direct or neural.")] = "direct",
    extra_term: Annotated[
        list[str] | None, Option(help="A further candidate, such as 'x_j**5'. May be repeated.")
    ] = None,
    out: Annotated[Path | None, Option(help="A table for the estimates, or a .toml file for the law.")] = None,
    links: Annotated[Path | None, Option(help="A table or .graphml file for the links, if they are found.")] = None,
    save: Save = None,
    report: Report = None,
    truth: Truth = None,
    dt: Step = None,
    variables: Variables = None,
    discrete: Discrete = False,
    key: Key = None,
    axes: Axes = None,
    as_json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
) -> None:
    """Find the law of a series, and its network if none is given.

    Example: netlaw discover series.csv --network links.csv --report law.html
    """
    from netlaw._io.write import check_ending, check_page, write_table

    _check_outputs([out, links, save, report], [network, truth, *files])
    check_ending(out, ".toml")
    check_ending(links, ".graphml")
    check_page(report)
    series = netlaw.read_series(
        files, dt=dt, variables=_listed(variables), discrete=discrete, key=key, axes=_listed(axes)
    )
    given, known = _network(network, series), _network(truth, series)
    found = netlaw.discover(series, given, method, extra_terms=extra_term, seed=seed, threads=threads)
    if save:
        found.save(save)
    if out and out.suffix.lower() == ".toml":
        found.law.write(out)
    elif out:
        write_table(found.table(), out)
    if links and found.wiring is not None:
        found.wiring.write(links)
    elif links:
        typer.echo(f"The given network needed no repair, so {links} was not written", err=True)
    _present(found, as_json, report, known)


@app.command()
def reconstruct(
    files: Files,
    out: Annotated[
        Path | None, Option(help="A table or .graphml file for the links: source, target, weight, score.")
    ] = None,
    method: Annotated[str, Option(help="auto, or nips for the published estimator.")] = "auto",
    rate: Annotated[
        float | None, Option(min=0, max=1, help="The false-discovery rate of the cut; 0.05 by default.")
    ] = None,
    density: Annotated[float | None, Option(min=0, max=1, help="Keep this share of all pairs instead.")] = None,
    undirected: Annotated[bool, Option("--undirected", help="Every link goes both ways.")] = False,
    candidates: Annotated[Path | None, Option(help="A network of the only possible links.")] = None,
    checkpoint: Annotated[Path | None, Option(help="A folder for finished blocks, from which a rerun resumes.")] = None,
    save: Save = None,
    report: Report = None,
    truth: Truth = None,
    dt: Step = None,
    variables: Variables = None,
    discrete: Discrete = False,
    key: Key = None,
    axes: Axes = None,
    as_json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
) -> None:
    """Find which nodes drive which.

    Example: netlaw reconstruct series.csv --out links.csv --report links.html
    """
    from netlaw._io.write import check_ending, check_page

    _check_outputs([out, save, report], [candidates, truth, *files])
    check_page(report)
    check_ending(out, ".graphml")
    if rate is not None and (density is not None or method == "nips"):
        raise ValueError("--rate goes with neither --density nor --method nips")
    series = netlaw.read_series(
        files, dt=dt, variables=_listed(variables), discrete=discrete, key=key, axes=_listed(axes)
    )
    possible, known = _network(candidates, series), _network(truth, series)
    wiring = netlaw.reconstruct(
        series, method, undirected=undirected, candidates=possible, seed=seed, threads=threads, checkpoint=checkpoint
    )
    wiring = replace(
        wiring, cut={name: value for name, value in (("rate", rate), ("density", density)) if value is not None}
    )
    if save:
        wiring.save(save)
    if out:
        wiring.write(out)
    _present(wiring, as_json, report, known)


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
        _present(result, as_json, report)
    elif not hasattr(result, "law") or report or as_json:
        raise ValueError("--latex needs a saved law, and goes with no other option")
    else:
        typer.echo(result.law.latex())


def main() -> None:
    try:
        app()
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        # Messages name the keywords of Python, of which these are options here.
        sys.exit("netlaw: " + re.sub(r"\b(key|axes|every)=", r"--\1", str(error) or "out of memory"))
