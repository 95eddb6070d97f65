"""Runs as futures, executors as thread pools, and stopping both when the interpreter exits."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

from oarlock import _core
from oarlock._errors import Cancelled, InputError

Results: TypeAlias = dict[str, Any]
Done: TypeAlias = Callable[[Results | None, BaseException | None], None]

# The unfinished runs, each with whether it is on an executor.
_in_flight: dict[Future[Results], bool] = {}
_exiting = False


def start_run(start: Callable[[Done], Callable[[], None]], on_executor: bool) -> Future[Results]:
    """A future for the run that `start` begins. `start` gives a function that stops the run."""
    if _exiting:
        raise Cancelled("cannot start an asynchronous run: the interpreter is exiting")
    # It stays pending while the model runs, because a running future refuses to be cancelled.
    future: Future[Results] = Future()

    def done(results: Results | None, error: BaseException | None) -> None:
        if not future.set_running_or_notify_cancel():
            return
        if results is None:
            future.set_exception(error)
        else:
            future.set_result(results)

    stop = start(done)

    def settle(settled: Future[Results]) -> None:
        stop()
        _in_flight.pop(settled, None)

    _in_flight[future] = on_executor
    future.add_done_callback(settle)
    return future


def adapt_executor(executor: Executor, threads: int) -> tuple[Callable[[_core.Task], None], int]:
    """A function that hands a task to `executor`, and how many threads should work on a run."""
    if _isolates_tasks(executor):
        raise InputError(
            f"a {type(executor).__name__} cannot be a pool, since tasks share the session's "
            "memory; use a ThreadPoolExecutor, or pickle the session to each process"
        )
    _cancel_before_executors_join()

    def submit(task: _core.Task) -> None:
        future = executor.submit(task)
        # Tells the run at once of a task that will never be called, whoever still refers to it.
        if isinstance(future, Future):
            future.add_done_callback(lambda _: task.drop())

    cores = len(os.sched_getaffinity(0))
    workers = executor._max_workers if isinstance(executor, ThreadPoolExecutor) else cores
    return submit, threads or min(workers + 1, cores)


def _isolates_tasks(executor: Executor) -> bool:
    kinds = [("process", "ProcessPoolExecutor"), ("interpreter", "InterpreterPoolExecutor")]
    # Importing these modules is slow, and an instance exists only if its module is loaded.
    return any(
        isinstance(executor, getattr(sys.modules.get(f"concurrent.futures.{module}"), name, ()))
        for module, name in kinds
    )


def _cancel_runs(only_on_executors: bool) -> None:
    for future, on_executor in _in_flight.copy().items():
        if on_executor or not only_on_executors:
            future.cancel()


@cache
def _cancel_before_executors_join() -> None:
    # Executors join their workers before `atexit` handlers run, and would wait for a whole run.
    # This is the hook that they use; it calls the latest comer first, and refuses during exit.
    with suppress(RuntimeError):
        threading._register_atexit(_cancel_runs, True)  # type: ignore[attr-defined]


@atexit.register
def _shut_down() -> None:
    global _exiting
    _exiting = True
    _cancel_runs(False)
    _core.close_callbacks()


os.register_at_fork(after_in_child=_in_flight.clear)
