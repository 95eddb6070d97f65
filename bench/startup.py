"""Time to the first answer in a new process, and what processes hold, from .oar and from ONNX."""

import json
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

from bench import probe
from bench.engines import OARLOCK, ORT, Arrays, Session, open_oarlock, open_ort
from bench.paired import Timings
from bench.report import Case, Row, Settings, Table
from tools.accuracy import Oracle, check_outputs
from tools.paths import ROOT
from tools.zoo.catalogue import MODELS
from tools.zoo.fetch import fetch

Opener = Callable[[Path, int], Session]

WORKLOAD = "1x128"
PROCESSES = 4

TIME = Table(
    "Load and first run in a new process, with a warm page cache, in ms. 'ORT saved' is"
    " pre-optimised, with prepacked weights.",
    {
        "oar_ms": (".oar", ".0f"),
        "onnx_ms": ("ONNX", ".0f"),
        "ort_ms": ("ORT", ".0f"),
        "ort_saved_ms": ("ORT saved", ".0f"),
        "oar_over_ort": (".oar vs ORT", ".2f"),
        "oar_over_ort_saved": ("vs ORT saved", ".2f"),
        "onnx_over_ort": ("ONNX vs ORT", ".2f"),
    },
)
MEMORY = Table(
    f"From .oar, in MB: what a process grows by, and {PROCESSES} together (proportional set size,"
    " less their arenas).",
    {
        "file_mb": ("file", ".0f"),
        "weights_mb": ("weights", ".0f"),
        "arena_mb": ("arena", ".1f"),
        "peak_mb": ("peak", ".0f"),
        "peak_share": ("of both", ".2f"),
        "together_mb": ("together", ".0f"),
        "copies": ("copies", ".2f"),
    },
)


def _save_for_ort(model: Path, target: Path) -> None:
    ort = import_module(ORT)
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(target)
    for key, value in {
        "optimized_model_external_initializers_file_name": "weights.bin",
        "optimized_model_external_initializers_min_size_in_bytes": "1024",
        "save_external_prepacked_constant_initializers": "1",
    }.items():
        options.add_session_config_entry(f"session.{key}", value)
    ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _proportional_mb(pid: int) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6


@contextmanager
def _process(
    engine: str, opener: Opener, model: Path, feeds: Arrays, threads: int
) -> Iterator[tuple[int, Callable[[], probe.Figures]]]:
    """Gives its id once it has imported the engine, and a call that makes it load and run."""
    command = [sys.executable, "-m", "bench.startup"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT
    ) as child:

        def ask(request: object) -> probe.Figures:
            assert child.stdin and child.stdout
            pickle.dump(request, child.stdin)
            child.stdin.flush()
            return dict(json.loads(child.stdout.readline()))

        ask(engine)
        yield child.pid, partial(ask, (opener, model, feeds, threads))


def _serve() -> None:
    import_module(pickle.load(sys.stdin.buffer))
    print("{}", flush=True)
    opener, model, feeds, threads = pickle.load(sys.stdin.buffer)
    sessions: list[Session] = []

    def open_and_keep() -> Session:
        sessions.append(opener(model, threads))
        return sessions[0]

    print(json.dumps(probe.load(open_and_keep, feeds)), flush=True)
    sys.stdin.buffer.read()


@contextmanager
def _saved(name: str) -> Iterator[tuple[Path, Path, Arrays]]:
    """The ONNX file, a .oar file that gives the right answers, and feeds."""
    model, feeds = fetch(MODELS[name]), MODELS[name].workloads[WORKLOAD]()
    # Beside the model, since the temporary folder may lie in memory.
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        saved = Path(folder, "model.oar")
        import_module(OARLOCK).compile(model).save(saved)
        check_outputs(open_oarlock(saved, 1).outputs(feeds), Oracle(model).run(feeds))
        yield model, saved, feeds


def _time(name: str, settings: Settings) -> Iterator[Row]:
    with _saved(name) as (model, saved, feeds):
        _save_for_ort(model, saved.with_suffix(".onnx"))
        contenders: dict[str, tuple[str, Opener, Path]] = {
            "oar": (OARLOCK, open_oarlock, saved),
            "onnx": (OARLOCK, open_oarlock, model),
            "ort": (ORT, open_ort, model),
            "ort_saved": (ORT, partial(open_ort, optimize=False), saved.with_suffix(".onnx")),
        }
        order = list(contenders)
        rounds: dict[str, list[float]] = {contender: [] for contender in order}
        for _ in range(settings.rounds):
            for contender in order:
                with _process(*contenders[contender], feeds, max(settings.threads)) as (_, load):
                    rounds[contender].append(load()["first_answer_ms"] / 1e3)
            order.reverse()
    timings = Timings(rounds)
    pairs = [("oar", "ort"), ("oar", "ort_saved"), ("onnx", "ort")]
    yield {f"{contender}_ms": 1e3 * timings.seconds(contender) for contender in order} | {
        f"{ours}_over_{theirs}": timings.speedup(ours, theirs) for ours, theirs in pairs
    }


def _memory_use(saved: Path, feeds: Arrays, threads: int) -> tuple[float, float]:
    session = import_module(OARLOCK).Session(saved, threads=threads)
    session.run(feeds)
    weights, arena = session._memory_use()
    return weights / 1e6, arena / 1e6


def _memory(name: str, settings: Settings) -> Iterator[Row]:
    threads = max(settings.threads)
    with _saved(name) as (_, saved, feeds), ExitStack() as stack:
        weights, arena = _memory_use(saved, feeds, threads)
        start = partial(_process, OARLOCK, open_oarlock, saved, feeds, threads)
        children = [stack.enter_context(start()) for _ in range(PROCESSES)]
        before = sum(_proportional_mb(pid) for pid, _ in children)
        peak = statistics.median(load()["growth_mb"] for _, load in children)
        together = sum(_proportional_mb(pid) for pid, _ in children) - before - PROCESSES * arena
        yield {
            "file_mb": saved.stat().st_size / 1e6,
            "weights_mb": weights,
            "arena_mb": arena,
            "peak_mb": peak,
            "peak_share": peak / (weights + arena),
            "together_mb": together,
            "copies": together / weights,
        }


CASES = [
    Case(f"{prefix}/{name}", table, partial(run, name))
    for prefix, table, run in (("startup", TIME, _time), ("sharing", MEMORY, _memory))
    for name in ("minilm", "bert-torchscript")
]

if __name__ == "__main__":
    _serve()
