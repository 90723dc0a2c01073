"""Runs a job's parts on local threads, or on any `concurrent.futures` executor, which does all of the scheduling."""

import itertools
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Protocol

import joblib

from netlaw._runtime.threads import parallel_map, serial_blas, thread_count

# By job, what its parts share: for the jobs that this process leads, and the last few that it has served.
_LED: dict[str, Any] = {}
_SERVED: dict[str, Any] = {}
_REMEMBERED = 2


class Store(Protocol):
    """Plain data by name."""

    def __contains__(self, name: str) -> bool: ...
    def __getitem__(self, name: str) -> Any: ...
    def __setitem__(self, name: str, content: Any) -> None: ...


@dataclass(frozen=True)
class Workers:
    """Who does a job. `threads` is for each process, and `checkpoint` keeps finished parts."""

    threads: int | None
    executor: Executor | None = None
    checkpoint: Store | None = None

    def __post_init__(self) -> None:
        thread_count(self.threads)
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor, not {type(self.executor).__name__}; "
                "a Dask client gives one with client.get_executor()"
            )

    @property
    def local_threads(self) -> int:
        return thread_count(self.threads)

    def map[Common, Part, Result](
        self,
        function: Callable[[Common, Part, int], Result],
        common: Common,
        parts: Sequence[Part],
        report: Callable[[float], None],
        *,
        threaded: bool = False,
        at_once: int | None = None,
    ) -> Iterator[Result]:
        """function(common, part, threads) for each part, in order.

        Locally, `at_once` bounds how many parts run side by side. A `threaded` function gets all threads instead.
        """
        store = {} if self.checkpoint is None else self.checkpoint
        names = [""] * len(parts)
        if self.checkpoint is not None:
            # The name holds all that the result depends on, so no other job's part is ever taken.
            key = joblib.hash((version("netlaw"), function.__qualname__, common, parts), "sha1")
            names = [f"{key[:20]}-{k:05}" for k in range(len(parts))]
        waiting = [k for k in range(len(parts)) if names[k] not in store]
        finished = self._finished(function, common, [parts[k] for k in waiting], 1 if threaded else at_once)
        early: dict[int, Result] = {}
        kept = set(range(len(parts))) - set(waiting)
        done = len(parts) - len(waiting)
        with closing(finished):  # type: ignore[type-var]
            for k in range(len(parts)):
                while k not in early and k not in kept:
                    place, result = next(finished)
                    early[waiting[place]] = result
                    done = done + 1
                    if self.checkpoint is not None:
                        store[names[waiting[place]]] = result
                    report(done / len(parts))
                yield store[names[k]] if k in kept else early.pop(k)

    def _finished(self, function: Callable, common: Any, parts: Sequence[Any], at_once: int | None) -> Iterator:
        """Each part's number and result, as they finish."""
        if self.executor is not None:
            yield from _distributed(function, common, parts, self.threads or 1, self.executor)
            return
        threads = self.local_threads
        side_by_side = min(threads, at_once or threads) if len(parts) >= 2 * threads else 1
        yield from enumerate(
            parallel_map(lambda part: function(common, part, threads // side_by_side), parts, side_by_side)
        )


@dataclass(frozen=True)
class _Task:
    """No tuple, as Dask would run one that starts with a function."""

    function: Callable
    part: Any
    threads: int


def _serve(job: str, attempt: int, task: _Task | None, *common: Any) -> tuple[str, list[Any]]:
    """The worker's name, and the task's result if it has the common data. `attempt` keeps a cache from answering."""
    worker = f"{socket.gethostname()}:{os.getpid()}"
    if common:
        _SERVED.setdefault(job, common[0])
        for old in list(_SERVED)[:-_REMEMBERED]:
            _SERVED.pop(old, None)
    held = _LED.get(job, _SERVED.get(job, common[0] if common else None))
    if held is None:
        return worker, []
    if task is None:
        return worker, [None]
    with serial_blas:
        return worker, [task.function(held, task.part, task.threads)]


def _distributed(function: Callable, common: Any, parts: Sequence[Any], threads: int, executor: Executor) -> Iterator:
    """Executors cannot broadcast. So a task goes without the common data, and a worker that lacks it says so, then
    gets it and keeps it. A round of empty tasks goes first, so that hardly any part travels twice."""
    job = secrets.token_hex(16)
    attempts = itertools.count()
    running: dict[Future, tuple[int, str | None]] = {}  # With the task's number, the worker being supplied.
    refused: list[int] = []

    def submit(k: int, lacking: str | None = None) -> None:
        supplies = [] if lacking is None else [common]
        running[executor.submit(_serve, job, next(attempts), tasks[k], *supplies)] = k, lacking

    empty = [None] * len(parts) if len(parts) > 1 else []
    _LED[job] = common
    try:
        tasks: Sequence[_Task | None]
        for tasks in (empty, [_Task(function, part, threads) for part in parts]):
            for k in range(len(tasks)):
                submit(k, "anyone" if len(parts) == 1 else None)
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    k, _ = running.pop(future)
                    worker, results = future.result()
                    if results:
                        if tasks[k] is not None:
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
