"""What concerns a whole process: signals, fork, exit, its threads and its memory."""

import numpy as np
import pytest

import oarlock
from models import MLP, parse, random
from processes import run_python


def test_ctrl_c_stops_an_endless_loop():
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = oarlock.Session(COUNTER)
        for run in (session.run, session.profile):
            try:
                # The timer's thread runs only if the GIL is released.
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                run(counter_feeds(FOREVER))
            except KeyboardInterrupt:
                print(session.run(counter_feeds(3))["y"])
    """
    assert run_python(script) == "[3.]\n[3.]\n"


def test_a_signal_handler_runs_in_mid_run_and_need_not_stop_it():
    script = """
        session = oarlock.Session(COUNTER)
        seen = []
        def handler(*_):
            seen.append(session.run(counter_feeds(2))["y"].item())
            if len(seen) == 2:
                raise LookupError
            signal.setitimer(signal.ITIMER_REAL, 0.05)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            session.run(counter_feeds(FOREVER))
        except LookupError:
            print(seen)
    """
    assert run_python(script) == "[2.0, 2.0]\n"


def test_fork_while_another_thread_runs():
    script = """
        session = oarlock.Session(MLP)
        x = random(1024, 64)
        expected = session.run({"x": x})["y"]
        stop = threading.Event()
        def keep_busy():
            while not stop.is_set():
                session.run({"x": x})
                session.run_async({"x": x}).result()
        busy = threading.Thread(target=keep_busy)
        busy.start()
        statuses = set()
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                results = [
                    session.run({"x": x}),
                    session.run_async({"x": x}).result(),
                    oarlock.Session(MLP).run({"x": x}),
                ]
                os._exit(0 if all(np.allclose(r["y"], expected, atol=1e-5) for r in results) else 1)
            statuses.add(os.waitpid(child, 0)[1])
        stop.set()
        busy.join()
        print(statuses)
    """
    assert run_python(script) == "{0}\n"


LEFT_RUNNING = {
    "futures": """
        session = oarlock.Session(COUNTER)
        futures = [session.run_async(counter_feeds(FOREVER)) for _ in range(4)]
    """,
    "a dropped session": "oarlock.Session(COUNTER).run_async(counter_feeds(FOREVER))",
    "an executor": """
        session = oarlock.Session(COUNTER, pool=ThreadPoolExecutor(1))
        futures = [session.run_async(counter_feeds(FOREVER)) for _ in range(2)]
    """,
    "an endless daemon": """
        run = oarlock.Session(COUNTER).run
        threading.Thread(target=run, args=[counter_feeds(FOREVER)], daemon=True).start()
    """,
    "busy daemons": """
        def serve(session, x):
            while True:
                session.run({"x": x})
        for pool, dtype in [(None, "<f4"), (None, ">f4"), (ThreadPoolExecutor(2), "<f4")]:
            arguments = oarlock.Session(MLP, pool=pool), random(512, 64).astype(dtype)
            threading.Thread(target=serve, args=arguments, daemon=True).start()
    """,
}


@pytest.mark.parametrize("what", LEFT_RUNNING)
def test_exit_with_runs_in_flight(what):
    script = f"if True:\n        {LEFT_RUNNING[what].strip()}\ntime.sleep(0.1)\nprint('leaving')"
    assert run_python(script) == "leaving\n"


def test_other_pools_mean_no_threads_of_our_own():
    script = """
        executor = ThreadPoolExecutor(1)
        executor.submit(int).result()
        before = thread_count()
        for pool in (executor, "inline"):
            session = oarlock.Session(MLP, pool=pool)
            session.run({"x": random(2048, 64)})
            session.run_async({"x": random(2048, 64)}).result()
        print(thread_count() - before)
    """
    assert run_python(script) == "0\n"


@pytest.mark.unsanitized
def test_sessions_share_the_default_pool():
    script = """
        before = thread_count()
        sessions = [oarlock.Session(MLP) for _ in range(50)]
        for session in sessions:
            session.run({"x": random(1024, 64)})
        print(thread_count() - before <= len(os.sched_getaffinity(0)))
    """
    assert run_python(script) == "True\n"


def working_memory(session):
    return session._memory_use()[1]


def test_memory_is_bounded_under_new_shapes_and_trim_gives_it_back():
    session = oarlock.Session(MLP)
    x = random(1000, 64)
    session.run({"x": x})
    for_the_largest = working_memory(session)
    assert for_the_largest >= 1000 * 256 * 4
    for rows in np.random.default_rng(0).permutation(1000):
        session.run({"x": x[:rows]})
    assert working_memory(session) <= 4 * for_the_largest
    session.trim()
    assert working_memory(session) <= for_the_largest / 100
    assert session.run({"x": x})["y"].shape == (1000, 32)


@pytest.mark.parametrize("size", [2**46, 2**62])
def test_failing_to_allocate_is_an_ordinary_error(size):
    session = oarlock.Session(parse("(int64[1] n) => (float[?] y) { y = ConstantOfShape(n) }"))
    with pytest.raises((oarlock.DeviceError, oarlock.InputError), match=r"memory|too large"):
        session.run({"n": np.array([size])})
    assert session.run({"n": np.array([2])})["y"].tolist() == [0, 0]
