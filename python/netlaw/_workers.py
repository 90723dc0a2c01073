"""Runs a job's parts on any `concurrent.futures` executor, which does all of the scheduling."""

import itertools
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from typing import Any, TypeVar

Common = TypeVar("Common")
Part = TypeVar("Part")
Result = TypeVar("Result")

# By job, what its parts share: for the jobs that this process leads, and the last few that it has served.
_LED: dict[str, Any] = {}
_SERVED: dict[str, Any] = {}
_REMEMBERED = 2


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}; "
            "a Dask client gives one with client.get_executor()"
        )


def _serve(function: Callable, job: str, attempt: int, part: Any, *common: Any) -> tuple[str, list[Any]]:
    """The worker's name, and the result if it has the common data. `attempt` keeps a cache from answering."""
    worker = f"{socket.gethostname()}:{os.getpid()}"
    if common:
        _SERVED.setdefault(job, common[0])
        for old in list(_SERVED)[:-_REMEMBERED]:
            _SERVED.pop(old, None)
    held = _LED.get(job, _SERVED.get(job, *common or [None]))
    return worker, [] if held is None else [function(held, part)]


def _alone(function: Callable, job: str, attempt: int, common: Any, part: Any) -> tuple[str, list[Any]]:
    return "", [function(common, part)]


def distribute(
    function: Callable[[Common, Part], Result],
    common: Common,
    parts: Sequence[Part],
    executor: Executor,
    heavy_parts: bool = False,
) -> Iterator[tuple[int, Result]]:
    """Each part's number and function(common, part), as they finish.

    Executors cannot broadcast. So a part goes without `common`, a worker that lacks it says so, and
    then gets it and keeps it. With `heavy_parts`, sending a part twice would cost more, and each
    goes with `common` at once.
    """
    job, attempts = secrets.token_hex(16), itertools.count()
    running: dict[Future, tuple[int, str | None]] = {}  # With the part's number, the worker being supplied.
    refused: list[int] = []

    def submit(k: int, lacking: str | None = None) -> None:
        call = (_alone, common, parts[k]) if heavy_parts else (_serve, parts[k], *[common] * (lacking is not None))
        running[executor.submit(call[0], function, job, next(attempts), *call[1:])] = k, lacking

    _LED[job] = common
    try:
        for k in range(len(parts)):
            submit(k)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                k, _ = running.pop(future)
                worker, results = future.result()
                if results:
                    yield k, results[0]
                    while refused:
                        submit(refused.pop(0))
                elif any(worker == lacking for _, lacking in running.values()):
                    refused.append(k)
                else:
                    submit(k, worker)
    except (Exception, CancelledError) as error:
        error.add_note("netlaw: a worker failed or was lost, so there is no result")
        raise
    finally:
        del _LED[job]
        for future in running:
            future.cancel()
