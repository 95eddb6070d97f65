"""What an engine costs apart from its kernels: dispatch, scheduling, idling and compiling."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import onnx

from bench import graphs, probe
from bench.engines import ENGINES, OARLOCK, ORT, Session, open_oarlock, open_ort
from bench.graphs import Workload
from bench.paired import Timings, time_paired, time_sparse_block
from bench.report import Case, Row, Settings, Table
from tools.accuracy import Oracle, check_outputs

DISPATCH = Table(
    "Dispatch: a Loop of 10,000 additions of four numbers, and a call of one node from Python.",
    {
        "threads": ("threads", "d"),
        "oarlock_us": ("Oarlock us", ".2f"),
        "ort_us": ("ORT us", ".2f"),
        "speedup": ("speed-up", ".2f"),
    },
)
BRANCHES = Table(
    "32 independent branches of small layers: speed-ups over one thread, and over ORT's two modes.",
    {
        "threads": ("threads", "d"),
        "oarlock_us": ("Oarlock us", ".0f"),
        "over_one_thread": ("1 thread", ".2f"),
        "over_ort_sequential": ("sequential", ".2f"),
        "over_ort_parallel": ("parallel", ".2f"),
    },
)
SPARSE = Table(
    "One small request every 30 ms: CPU time for each, and its ratio to that on one thread.",
    {
        "threads": ("threads", "d"),
        "oarlock_cpu_ms": ("Oarlock ms", ".2f"),
        "oarlock_ratio": ("ratio", ".2f"),
        "ort_cpu_ms": ("ORT ms", ".2f"),
        "ort_ratio": ("ratio", ".2f"),
    },
)
SESSIONS = Table(
    f"Threads started by one session, and by {probe.SESSIONS}.",
    {
        "threads": ("threads", "d"),
        "oarlock_one": ("Oarlock, one", ".0f"),
        "oarlock_all": ("all", ".0f"),
        "ort_one": ("ORT, one", ".0f"),
        "ort_all": ("all", ".0f"),
    },
)
ALLOCATIONS = Table(
    "Heap allocations in a steady-state run from C++. A result of up to 4 kB takes one.",
    {
        "threads": ("threads", "d"),
        "allocations": ("allocations", ".1f"),
        "results": ("results", "d"),
    },
)
COMPILE = Table(
    "Compiling a deep chain in a fresh process. Growth is linear if the cost of a node is level.",
    {
        "nodes": ("nodes", "d"),
        "open_ms": ("ms", ".0f"),
        "us_per_node": ("us a node", ".1f"),
        "growth_mb": ("MB", ".0f"),
        "kb_per_node": ("kB a node", ".2f"),
    },
)


def _check_and_time(work: Workload, sessions: Mapping[str, Session], rounds: int) -> Timings:
    expected = Oracle(work.model).run(work.feeds)
    for session in sessions.values():
        check_outputs(session.outputs(work.feeds), expected)
    return time_paired({name: s.bind(work.feeds) for name, s in sessions.items()}, rounds)


def _dispatch(make: Callable[[], Workload], settings: Settings) -> Iterator[Row]:
    work = make()
    for threads in settings.threads:
        sessions = {OARLOCK: open_oarlock(work.model, threads), ORT: open_ort(work.model, threads)}
        timings = _check_and_time(work, sessions, settings.rounds)
        yield {
            "threads": threads,
            "oarlock_us": 1e6 * timings.seconds(OARLOCK),
            "ort_us": 1e6 * timings.seconds(ORT),
            "speedup": timings.speedup(OARLOCK, over=ORT),
        }


_many_branches = partial(graphs.branches, count=32, depth=8, rows=16, width=64)
_tiny_loop = partial(graphs.tiny_loop, 10_000)


def _branches(settings: Settings) -> Iterator[Row]:
    work, threads = _many_branches(), max(settings.threads)
    rivals = {
        "one_thread": open_oarlock(work.model, 1),
        "ort_sequential": open_ort(work.model, threads),
        "ort_parallel": open_ort(work.model, threads, parallel=True),
    }
    sessions = {OARLOCK: open_oarlock(work.model, threads), **rivals}
    timings = _check_and_time(work, sessions, settings.rounds)
    yield {
        "threads": threads,
        "oarlock_us": 1e6 * timings.seconds(OARLOCK),
        **{f"over_{name}": timings.speedup(OARLOCK, over=name) for name in rivals},
    }


def _small_request() -> Workload:
    """About a millisecond of work, in products large enough for an engine to wake its threads."""
    return graphs.branches(count=1, depth=4, rows=128, width=256)


def _sparse_requests(settings: Settings) -> Iterator[Row]:
    work, threads = _small_request(), max(settings.threads)
    row: Row = {"threads": threads}
    for key, engine in (("oarlock", OARLOCK), ("ort", ORT)):
        counts = {"one": 1, "many": threads}
        calls = {
            name: ENGINES[engine](work.model, n).bind(work.feeds) for name, n in counts.items()
        }
        for call in calls.values():
            call()
        timings = time_paired(calls, settings.rounds, time_sparse_block)
        row[f"{key}_cpu_ms"] = 1e3 * timings.seconds("many")
        row[f"{key}_ratio"] = timings.speedup("one", over="many")
    yield row


def _many_sessions(settings: Settings) -> Iterator[Row]:
    work, threads = _small_request(), max(settings.threads)
    row: Row = {"threads": threads}
    for key, engine in (("oarlock", OARLOCK), ("ort", ORT)):
        figures = probe.measure(probe.many_sessions, engine, work.model, work.feeds, threads)
        row |= {f"{key}_{name}": count for name, count in figures.items()}
    yield row


def _allocations(make: Callable[[], Workload], settings: Settings) -> Iterator[Row]:
    work = make()
    counter = Path(__file__).parents[1] / "build" / "bench" / "count_allocations"
    with tempfile.TemporaryDirectory() as folder:
        model, feed = Path(folder, "model.onnx"), Path(folder, "x.pb")
        model.write_bytes(work.model)
        onnx.save_tensor(onnx.numpy_helper.from_array(work.feeds["x"]), feed)
        for threads in settings.threads:
            output = subprocess.check_output([counter, model, str(threads), feed], text=True)
            allocations, results = output.split()
            yield {"threads": threads, "allocations": float(allocations), "results": int(results)}


def _compile(nodes: int, settings: Settings) -> Iterator[Row]:
    work = graphs.deep_chain(nodes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.onnx")
        path.write_bytes(work.model)
        figures = probe.measure(probe.load, OARLOCK, path, work.feeds, max(settings.threads))
    yield {
        "nodes": nodes,
        "open_ms": figures["open_ms"],
        "us_per_node": 1e3 * figures["open_ms"] / nodes,
        "growth_mb": figures["growth_mb"],
        "kb_per_node": 1e3 * figures["growth_mb"] / nodes,
    }


CASES = [
    Case("runtime/loop", DISPATCH, partial(_dispatch, _tiny_loop)),
    Case("runtime/call", DISPATCH, partial(_dispatch, graphs.one_node)),
    Case("runtime/branches", BRANCHES, _branches),
    Case("runtime/sparse", SPARSE, _sparse_requests),
    Case("runtime/sessions", SESSIONS, _many_sessions),
    Case("runtime/allocations-loop", ALLOCATIONS, partial(_allocations, _tiny_loop)),
    Case("runtime/allocations-branches", ALLOCATIONS, partial(_allocations, _many_branches)),
    Case("runtime/allocations-layers", ALLOCATIONS, partial(_allocations, _small_request)),
    *(Case(f"compile/{nodes}", COMPILE, partial(_compile, nodes)) for nodes in (10_000, 100_000)),
]
