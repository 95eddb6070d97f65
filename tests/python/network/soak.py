"""A farm on loopback under mixed work and kills. `make test-soak` runs it.

Every answer must be right, every error must have a cause, no lease may be lost, and what the
long-lived processes hold must stay flat.
"""

import argparse
import contextlib
import gc
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np

import oarlock
from farm import children_of, eventually, python_process, reach
from models import COUNTER, FOREVER, MLP, MLP_WEIGHTS, counter_feeds, mlp, random
from oarlock import rpc
from processes import PATIENCE
from saved_files import SAMPLE, contents_of, sample_case

CLIENTS = 32
SERVERS = 4
KEY = "soak"
WARM_UP_SHARE = 0.2
SECONDS_BETWEEN_KILLS = 2
# A client learns of a kill, or is handed the ticket of a dead server, no later than this.
KILL_ECHO_SECONDS = 5
# Python's allocator and its threads' arenas settle slowly.
GROWTH_ALLOWED_KB = {"clients": 16384}
NATIVE_GROWTH_ALLOWED_KB = 1024
SAVED_SAMPLE = contents_of(oarlock.compile(SAMPLE))


def rows(rng):
    return random(rng.randint(0, 200), 64, seed=rng.randrange(1000))


def is_close(actual, expected):
    return actual.shape == expected.shape and np.allclose(actual, expected, atol=1e-4)


def run_batches(session, rng):
    for _ in range(rng.randint(1, 8)):
        x = rows(rng)
        assert is_close(session.run({"x": x})["y"], mlp(x))


def whole_model(remote, rng):
    run_batches(remote.load(MLP), rng)


def split_model(remote, rng):
    run_batches(oarlock.Session(MLP, place={rng.choice(["first", "second"]): remote.device()}), rng)


def saved_model(remote, rng):
    """With branches, a loop, strings and a deferred function."""
    session = remote.load(SAVED_SAMPLE)
    for _ in range(4):
        count = rng.randint(1, 9)
        feeds, expected = sample_case(count, rng.choice([1, count]), rng.random() < 0.5)
        for name, array in session.run(feeds).items():
            assert np.array_equal(array, expected[name])


def live_updates(remote, rng):
    """Half of an update would give a factor that is no square."""
    session, x = remote.load(MLP, weights=MLP_WEIGHTS), random(5, 64)
    for scale in range(2, rng.randint(3, 6)):
        during = session.run_async({"x": x})
        session.update_weights({name: scale * array for name, array in MLP_WEIGHTS.items()})
        assert any(is_close(during.result()["y"], s * s * mlp(x)) for s in (scale - 1, scale))
        assert is_close(session.run({"x": x})["y"], scale * scale * mlp(x))


def cancellations(remote, rng):
    session = remote.load(COUNTER)
    with expecting(oarlock.Timeout):
        session.run(counter_feeds(FOREVER), timeout=0.005)
    endless = session.run_async(counter_feeds(FOREVER))
    time.sleep(rng.random() / 200)
    endless.cancel()
    with expecting(CancelledError, oarlock.Cancelled):
        endless.result()
    assert session.run(counter_feeds(7))["y"] == 7


def wrong_input(remote, rng):
    session = remote.load(MLP)
    with expecting(oarlock.InputError):
        session.run({"x": random(2, 63)})
    run_batches(session, rng)


WORK = [whole_model, split_model, saved_model, live_updates, cancellations, wrong_input]


@contextlib.contextmanager
def expecting(*errors):
    try:
        yield
    except errors:
        return
    raise AssertionError(f"there was no {errors[0].__name__}")


def usage_of(pid):
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    fields = {name: value.split() for name, _, value in (line.partition(":") for line in status)}
    return {
        "kB": int(fields["RssAnon"][0]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(fields["Threads"][0]),
    }


class Soak(contextlib.ExitStack):
    """The last server is the one that gets killed whole. The others lose only workers."""

    def __init__(self, pause):
        super().__init__()
        self.pause = pause
        self.tracker = self.enter_context(rpc.Tracker())
        self.servers = [rpc.Server(KEY, self.tracker.address) for _ in range(SERVERS)]
        self.callback(lambda: [server.close() for server in self.servers])
        self.last_kills = {}  # By address.
        self.tally = Counter()
        self.lock = threading.Lock()

    def count(self, event):
        with self.lock:
            self.tally[event] += 1

    def client(self, rng, is_over):
        while not is_over():
            with rpc.request(self.tracker.address, KEY, timeout=PATIENCE) as remote:
                start, work = time.monotonic(), rng.choice(WORK)
                try:
                    work(remote, rng)
                    self.count(work.__name__)
                except oarlock.RpcError:
                    if self.last_kills.get(remote.address, 0) < start - KILL_ECHO_SECONDS:
                        raise
                    self.count("errors after kills")
                time.sleep(rng.random() * 2 * self.pause)

    def kill_a_worker(self, rng):
        server = rng.choice(self.servers)
        self.last_kills[server.address] = time.monotonic()
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(rng.choice(children_of(server.pid)), signal.SIGKILL)

    def kill_a_server(self, _):
        self.last_kills[self.servers[-1].address] = time.monotonic()
        os.kill(self.servers[-1].pid, signal.SIGKILL)
        self.servers[-1].close()
        self.servers[-1] = rpc.Server(KEY, self.tracker.address)

    def kill_a_client(self, _):
        script = "held = rpc.request(sys.argv[1], sys.argv[2]); print(); sys.stdin.read()"
        with python_process(script, self.tracker.address, KEY) as process:
            assert process.stdout.readline()

    def killer(self, rng, is_over):
        while not is_over():
            kill = rng.choice([self.kill_a_worker] * 4 + [self.kill_a_server, self.kill_a_client])
            kill(rng)
            self.count(kill.__name__)
            time.sleep(rng.random() * 2 * SECONDS_BETWEEN_KILLS)

    def run(self, seconds, rng):
        """Gives what each long-lived process holds, once every server is free again."""
        end, tasks = time.monotonic() + seconds, []

        def is_over():
            return time.monotonic() > end or any(task.done() for task in tasks)

        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            for role in [self.killer] + [self.client] * CLIENTS:
                tasks.append(pool.submit(role, Random(rng.random()), is_over))
        for task in tasks:
            task.result()
        reach(self.tracker, KEY, free=SERVERS, pending=0)
        eventually(lambda: all(len(children_of(server.pid)) <= 1 for server in self.servers))
        gc.collect()  # Tracebacks keep closed connections in cycles.
        time.sleep(2)  # For the threads of closed connections to end.
        processes = {"clients": os.getpid(), "tracker": self.tracker.pid}
        processes |= {f"server {i}": server.pid for i, server in enumerate(self.servers[:-1])}
        return {name: usage_of(pid) for name, pid in processes.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=0.2, help="mean idle seconds in a lease")
    options = parser.parse_args()
    rng = Random(0)
    with Soak(options.pause) as soak:
        before = soak.run(options.seconds * WARM_UP_SHARE, rng)
        after = soak.run(options.seconds * (1 - WARM_UP_SHARE), rng)
    print(dict(soak.tally))
    for name, first in before.items():
        print(f"{name}: {first} after the warm-up, {after[name]} at the end")
    assert all(soak.tally[work.__name__] for work in WORK)
    for name, first in before.items():
        allowed = {"kB": GROWTH_ALLOWED_KB.get(name, NATIVE_GROWTH_ALLOWED_KB)}
        assert all(after[name][what] <= first[what] + allowed.get(what, 0) for what in first), name


if __name__ == "__main__":
    main()
