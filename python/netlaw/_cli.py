"""The `netlaw` command. Each command imports what it needs, so that `--help` answers at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import netlaw

app = typer.Typer(
    help=netlaw.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Files = Annotated[list[Path], typer.Argument(help="Tables or .npy files, one a run.", metavar="SERIES...")]
Step = Annotated[float | None, typer.Option(help="The time between samples, if there is no time column.")]
Variables = Annotated[str | None, typer.Option(help="Names such as x,y,z, if each node has several columns in a row.")]
Discrete = Annotated[bool, typer.Option("--discrete", help="The record comes from a map.")]
Save = Annotated[Path | None, typer.Option(help="A file for the whole result, which `netlaw show` reads.")]
Threads = Annotated[int | None, typer.Option(help="By default, all that the process may use.")]


def _series(files: list[Path], dt: float | None, variables: str | None, discrete: bool) -> "netlaw.Series":
    names = [name.strip() for name in variables.split(",")] if variables else None
    return netlaw.read_series(files, dt=dt, variables=names, discrete=discrete)


def _check_output(out: Path | None, *inputs: Path | None) -> None:
    """Before the work, so that neither it nor an input is lost."""
    if out is not None and (out.is_dir() or not out.parent.is_dir()):
        raise ValueError(
            f"cannot write {out}: " + ("it is a folder" if out.is_dir() else f"there is no folder {out.parent}")
        )
    if out is not None and out.resolve() in [path.resolve() for path in inputs if path]:
        raise ValueError(f"{out} is named twice, and would be overwritten")


@app.command()
def demo(seed: int = 0, threads: Threads = None) -> None:
    """Simulate a network, then find its law and a wiring, each beside the truth.

    Example: netlaw demo
    """
    from netlaw._demo import run

    run(seed, threads)


@app.command()
def simulate(
    law: Annotated[Path, typer.Argument(help="A TOML file with the tables own, coupling, noise and parameters.")],
    network: Annotated[Path, typer.Option(help="A matrix (row = target) or an edge list.")],
    out: Annotated[Path, typer.Option(help="A .csv or .npy file.")],
    dt: Annotated[float | None, typer.Option(help="The step. A map needs none.")] = None,
    steps: int = 1000,
    every: Annotated[int, typer.Option(help="Keep every so many steps.")] = 1,
    runs: int = 1,
    x0: Annotated[Path | None, typer.Option(help="A table with a row a node; by default, random in [0, 1).")] = None,
    seed: int | None = None,
    threads: Threads = None,
) -> None:
    """Run a law on a network.

    Example: netlaw simulate law.toml --network links.csv --dt 0.01 --steps 10000 --out series.csv
    """
    import numpy as np

    from netlaw._files.write import write_series

    _check_output(out, law, network, x0)
    rules, wiring = netlaw.read_law(law), netlaw.read_network(network)
    shape = wiring.size, len(rules.variables)
    start = netlaw.read_series(x0).runs[0][..., 0] if x0 else np.random.default_rng(seed).random(shape)
    try:
        series = netlaw.simulate(rules, wiring, start, dt, steps, every, runs, seed, threads)
    except netlaw.Diverged as error:
        write_series(error.series, out)
        raise ValueError(f"{str(error).rpartition('. ')[0]}. {out} holds the record up to there") from None
    write_series(series, out)
    typer.echo(f"Wrote {series!r} to {out}")


@app.command()
def discover(
    files: Files,
    network: Annotated[
        Path | None, typer.Option(help="A matrix (row = target) or an edge list; else it is found.")
    ] = None,
    method: Annotated[str, typer.Option(help="direct or neural.")] = "direct",
    out: Annotated[Path | None, typer.Option(help="A CSV file for the estimates.")] = None,
    save: Save = None,
    dt: Step = None,
    variables: Variables = None,
    discrete: Discrete = False,
    seed: int = 0,
    threads: Threads = None,
) -> None:
    """Find the law of a series.

    Example: netlaw discover series.csv --network links.csv
    """
    from netlaw._files.write import write_table

    _check_output(out, network, *files)
    _check_output(save, out, network, *files)
    series = _series(files, dt, variables, discrete)
    wiring = netlaw.read_network(network, series.nodes or series.size) if network else None
    found = netlaw.discover(series, wiring, method, seed=seed, threads=threads)
    if save:
        found.save(save)
    typer.echo(found)
    if network is None and found.wiring is not None:
        typer.echo(found.wiring.table().to_csv(index=False, float_format="%.4g"))
    if out:
        write_table(found.table(), out)


@app.command()
def reconstruct(
    files: Files,
    out: Annotated[Path | None, typer.Option(help="A CSV file for the links: source, target, weight, score.")] = None,
    save: Save = None,
    method: Annotated[str, typer.Option(help="auto, or nips for the published estimator.")] = "auto",
    rate: Annotated[float | None, typer.Option(help="The false-discovery rate of the cut; 0.05 by default.")] = None,
    density: Annotated[
        float | None, typer.Option(help="Keep this share of all pairs instead; 1 gives every score.")
    ] = None,
    undirected: Annotated[bool, typer.Option("--undirected", help="Every link goes both ways.")] = False,
    dt: Step = None,
    variables: Variables = None,
    discrete: Discrete = False,
    threads: Threads = None,
) -> None:
    """Find which nodes drive which.

    Example: netlaw reconstruct series.csv --out links.csv
    """
    from netlaw._files.write import write_table

    _check_output(out, *files)
    _check_output(save, out, *files)
    wiring = netlaw.reconstruct(_series(files, dt, variables, discrete), method, undirected=undirected, threads=threads)
    if save:
        wiring.save(save)
    links = wiring.table(rate=rate, density=density)
    typer.echo(wiring)
    if out:
        write_table(links, out)
        typer.echo(f"Wrote {len(links)} links to {out}")
    else:
        typer.echo(links.to_csv(index=False, float_format="%.4g"))


@app.command()
def show(file: Annotated[Path, typer.Argument(help="A result that --save or .save() wrote.")]) -> None:
    """Print a saved result.

    Example: netlaw show result.netlaw
    """
    result = netlaw.load(file)
    typer.echo(result)
    if isinstance(result, netlaw.Wiring):
        typer.echo(result.table().to_csv(index=False, float_format="%.4g"))


def main() -> None:
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"netlaw: {error}")
