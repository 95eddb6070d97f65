"""Latency, load time and memory on the zoo's models."""

from collections.abc import Iterator
from functools import partial

from bench import peers, probe
from bench.engines import OARLOCK, ORT, fma_peak_gflops, open_oarlock
from bench.flops import count_flops
from bench.paired import wait_until_idle
from bench.report import Case, Row, Settings, Table
from tools.accuracy import check_outputs
from tools.zoo.catalogue import MODELS, Model
from tools.zoo.feeds import Feeds
from tools.zoo.fetch import fetch
from tools.zoo.stages import check_in_stages, oracle_for

LATENCY = Table(
    "Latency. A speed-up over ONNX Runtime (ORT) or OpenVINO is the median of the rounds' ratios.",
    {
        "threads": ("threads", "d"),
        **peers.COLUMNS,
        "gflops": ("GFLOP/s", ".1f"),
        "share_of_peak": ("of peak", ".0%"),
    },
)
LOAD = Table(
    "A fresh process: time to load and answer once, and its peak resident memory.",
    {
        "threads": ("threads", "d"),
        "oarlock_ms": ("Oarlock ms", ".0f"),
        "ort_ms": ("ORT ms", ".0f"),
        "oarlock_peak_mb": ("Oarlock MB", ".0f"),
        "ort_peak_mb": ("ORT MB", ".0f"),
    },
)


def _check_in_stages(model: Model, feeds: Feeds, threads: int) -> None:
    check_in_stages(model, feeds, lambda cut, given: open_oarlock(cut, threads).outputs(given))


def _latency(model: Model, workload: str, settings: Settings) -> Iterator[Row]:
    path = fetch(model)
    feeds = model.workloads[workload]()
    expected = oracle_for(model).run(feeds)
    gflop = count_flops(path, feeds) / 1e9
    for threads in settings.threads:
        ours = open_oarlock(path, threads)
        if model.unstable:
            _check_in_stages(model, feeds, threads)
        else:
            check_outputs(ours.outputs(feeds), expected)
        figures = peers.against_peers(ours, path, feeds, threads, settings.rounds)
        wait_until_idle()
        peak = fma_peak_gflops(threads)
        gflops = 1e3 * gflop / figures["oarlock_ms"]
        yield {
            "threads": threads,
            **figures,
            "gflop": gflop,
            "gflops": gflops,
            "peak_gflops": peak,
            "share_of_peak": gflops / peak,
        }


def _load(model: Model, workload: str, settings: Settings) -> Iterator[Row]:
    path, threads = fetch(model), max(settings.threads)
    feeds = model.workloads[workload]()
    ours, theirs = (probe.measure(probe.load, e, path, feeds, threads) for e in (OARLOCK, ORT))
    yield {
        "threads": threads,
        "oarlock_ms": ours["first_answer_ms"],
        "ort_ms": theirs["first_answer_ms"],
        "oarlock_peak_mb": ours["peak_mb"],
        "ort_peak_mb": theirs["peak_mb"],
    }


CASES = [
    Case(f"{prefix}{model.name}/{workload}", table, partial(run, model, workload))
    for prefix, table, run in (("", LATENCY, _latency), ("load/", LOAD, _load))
    for model in MODELS.values()
    for workload in model.workloads
]
