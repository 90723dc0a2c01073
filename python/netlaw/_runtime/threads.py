"""How long jobs run: their threads, their progress bar, and a parallel map."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ContextDecorator, ExitStack, contextmanager
from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from netlaw._runtime.checks import whole_number


@cache
def _usable_cpus() -> int:
    return int(cpu_count())


def thread_count(threads: int | None) -> int:
    """The threads asked for, or as many as the process's CPU affinity and container quota allow."""
    return _usable_cpus() if threads is None else whole_number("threads", threads, 1, 4096)


class _SerialBlas(ContextDecorator):
    """While any caller is inside, BLAS runs on one thread, as netlaw's threads each call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._before: dict[Any, int] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                libraries = ThreadpoolController().select(user_api="blas").lib_controllers
                self._before = {library: library.num_threads for library in libraries}
                _set_threads(dict.fromkeys(libraries, 1))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                _set_threads(self._before)


def _set_threads(counts: Mapping[Any, int]) -> None:
    for library, count in counts.items():
        # threadpoolctl ignores all threads but the first that set OpenBLAS's count, until that is cleared.
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(count)
        release(force=True)


serial_blas = _SerialBlas()
_thread = threading.local()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Results in order. Few items are in flight, so memory stays flat, and Ctrl-C ends nested maps too."""
    items = list(items)
    outer = getattr(_thread, "stopped", None)
    if threads == 1 or len(items) < 2:
        for item in items:
            if outer is not None and outer.is_set():
                raise CancelledError
            yield function(item)
        return
    stopped = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_thread, "stopped", outer or stopped))
    try:
        yield from pool.map(function, items, buffersize=2 * threads)
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the fraction done. A bar appears on a terminal after a second."""
    started = time.monotonic()
    bar = None
    # One bar at a time: that of the outermost job on the main thread.
    outermost = threading.current_thread() is threading.main_thread() and not getattr(_thread, "reporting", False)
    on_terminal = outermost and sys.stderr is not None and sys.stderr.isatty()

    def report(fraction: float) -> None:
        nonlocal bar
        if not on_terminal or time.monotonic() < started + 1:
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            bar.add_task(description, total=1)
        bar.update(bar.task_ids[0], completed=fraction)

    with ExitStack() as stack:
        if outermost:
            _thread.reporting = True
            stack.callback(setattr, _thread, "reporting", False)
        yield report
