"""Threads, futures, executors, and stopping a run."""

import gc
import threading
import weakref
from concurrent.futures import (
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)

import numpy as np
import pytest

import oarlock
from models import COUNTER, FOREVER, MLP, counter_feeds, mlp, parse, random
from processes import PATIENCE

# Large enough for its kernels to ask for help.
X = random(2048, 64)
Y = mlp(X)


def check(results):
    np.testing.assert_allclose(results["y"], Y, atol=1e-5)


def check_counts(session):
    assert session.run(counter_feeds(5))["y"] == 5


class Recording(ThreadPoolExecutor):
    """Tells when a task has begun, and counts them."""

    def __init__(self, workers):
        super().__init__(workers)
        self.begun = threading.Event()
        self.count = 0

    def submit(self, task):
        self.count += 1
        return super().submit(lambda: (self.begun.set(), task()))


class Hoarding(Executor):
    """Runs nothing until it is told to."""

    def __init__(self):
        self.held = []

    def submit(self, task):
        self.held.append((task, Future()))
        return self.held[-1][1]


class Immediate(Executor):
    def submit(self, task):
        future = Future()
        future.set_result(task())
        return future


def test_many_threads_share_a_session():
    session = oarlock.Session(MLP)

    def work(rows):
        for _ in range(20):
            np.testing.assert_allclose(session.run({"x": X[:rows]})["y"], Y[:rows], atol=1e-5)

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(work, [1, 2, 17, 64, 300, 2048]))


@pytest.mark.parametrize("options", [{}, {"threads": 1}, {"pool": "inline"}], ids=str)
def test_many_asynchronous_runs(options):
    session = oarlock.Session(COUNTER, **options)
    futures = [session.run_async(counter_feeds(trips)) for trips in range(100)]
    assert all(isinstance(future, Future) for future in futures)
    assert [future.result(PATIENCE)["y"].item() for future in futures] == list(range(100))


def test_a_failure_names_its_node_and_leaves_the_session_usable():
    session = oarlock.Session(
        parse("(float[2] x, int64[1] i) => (float[1] y) { [lookup] y = Gather(x, i) }")
    )
    x = np.array([3, 4], np.float32)
    with pytest.raises(oarlock.InputError, match="lookup"):
        session.run({"x": x, "i": np.array([2])})
    error = session.run_async({"x": x, "i": np.array([2])}).exception(PATIENCE)
    assert isinstance(error, oarlock.InputError)
    assert "lookup" in str(error)
    assert session.run({"x": x, "i": np.array([1])})["y"] == 4


def test_a_timeout_stops_an_endless_loop():
    session = oarlock.Session(COUNTER)
    with pytest.raises(oarlock.Timeout):
        session.run(counter_feeds(FOREVER), timeout=0.05)
    with pytest.raises(oarlock.Timeout):
        session.run_async(counter_feeds(FOREVER), timeout=0.05).result(PATIENCE)
    with pytest.raises(oarlock.Timeout):
        session.profile(counter_feeds(FOREVER), timeout=0.05)
    assert session.run(counter_feeds(5), timeout=float("inf"))["y"] == 5


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Det(x)", (1500, 1500)),
        ("Unique(x)", (3_000_000,)),
        ("Cast<to = 8>(x)", (3_000_000,)),
    ],
)
def test_a_timeout_stops_one_long_reference_kernel(node, shape):
    model = parse(f"(float[{', '.join(map(str, shape))}] x) => (y) {{ y = {node} }}")
    with pytest.raises(oarlock.Timeout):
        oarlock.Session(model).run({"x": random(*shape)}, timeout=0.02)


def test_cancelling_stops_a_run_that_has_begun():
    with Recording(1) as pool:
        session = oarlock.Session(COUNTER, pool=pool)
        future = session.run_async(counter_feeds(FOREVER))
        # This thread goes on only if the task has released the GIL.
        assert pool.begun.wait(PATIENCE)
        assert not wait([future], 0.05).done
        assert future.cancel()
        with pytest.raises(CancelledError):
            future.result()
        assert session.run_async(counter_feeds(5)).result(PATIENCE)["y"] == 5


def test_cancelling_on_the_default_pool():
    session = oarlock.Session(COUNTER)
    futures = [session.run_async(counter_feeds(FOREVER)) for _ in range(8)]
    assert not wait(futures, 0.05).done
    assert all(future.cancel() for future in futures)
    # `wait` hears of a cancellation only when the run has really ended.
    assert not wait(futures, PATIENCE).not_done
    check_counts(session)


def test_a_run_keeps_its_session_and_inputs_alive_and_no_longer():
    pool = Hoarding()
    session = oarlock.Session(MLP, pool=pool, threads=1)
    x = X.copy()
    future = session.run_async({"x": x})
    watched = weakref.ref(session), weakref.ref(x)
    del session, x
    gc.collect()
    while pool.held:
        pool.held.pop()[0]()
    check(future.result(0))
    assert [each() for each in watched] == [None, None]


def test_a_callback_may_run_the_session_again():
    session = oarlock.Session(MLP)
    second = Future()
    first = session.run_async({"x": X})
    first.add_done_callback(lambda _: second.set_result(session.run({"x": X})))
    check(second.result(PATIENCE))


def test_an_executor_is_asked_to_help():
    with Recording(2) as pool:
        session = oarlock.Session(MLP, pool=pool, threads=3)
        check(session.run({"x": X}))
        assert pool.count > 0
        check(session.run_async({"x": X}).result(PATIENCE))


def test_one_thread_asks_for_no_help():
    pool = Hoarding()
    check(oarlock.Session(MLP, pool=pool, threads=1).run({"x": X}))
    assert pool.held == []


def test_the_only_worker_may_be_the_caller():
    with ThreadPoolExecutor(1) as pool:
        session = oarlock.Session(MLP, pool=pool, threads=4)
        check(pool.submit(session.run, {"x": X}).result(PATIENCE))


def test_an_executor_that_runs_tasks_at_once():
    session = oarlock.Session(MLP, pool=Immediate(), threads=3)
    check(session.run({"x": X}))
    check(session.run_async({"x": X}).result(0))


def test_tasks_may_run_after_the_session_has_gone():
    pool = Hoarding()
    check(oarlock.Session(MLP, pool=pool, threads=3).run({"x": X}))
    gc.collect()
    assert pool.held
    for task, _ in pool.held * 2:
        task()


def test_an_executor_that_has_shut_down():
    with ThreadPoolExecutor(2) as pool:
        session = oarlock.Session(MLP, pool=pool, threads=3)
    check(session.run({"x": X}))
    with pytest.raises(oarlock.DeviceError):
        session.run_async({"x": X}).result(PATIENCE)


def test_a_task_that_its_executor_cancels_fails_the_run():
    pool = Hoarding()
    future = oarlock.Session(COUNTER, pool=pool).run_async(counter_feeds(5))
    for _, queued in pool.held:
        queued.cancel()
    assert isinstance(future.exception(0), oarlock.Error)


def test_an_interrupt_inside_an_executor_is_not_lost():
    class Interrupted(Executor):
        armed = False

        def submit(self, task):
            if self.armed:
                raise KeyboardInterrupt
            return Future()

    pool = Interrupted()
    session = oarlock.Session(MLP, pool=pool, threads=2)
    pool.armed = True
    with pytest.raises(KeyboardInterrupt):
        session.run({"x": X})
    pool.armed = False
    check(session.run({"x": X}))


def test_a_process_pool_is_refused():
    with (
        ProcessPoolExecutor(1) as pool,
        pytest.raises(oarlock.InputError, match="ThreadPoolExecutor"),
    ):
        oarlock.Session(MLP, pool=pool)
