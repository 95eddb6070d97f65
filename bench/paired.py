"""Paired timing: contenders take turns, so that a machine's drift cancels in their ratios."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

BLOCK_SECONDS = 0.15
# ONNX Runtime's workers keep spinning after a run, and would take a core from the next contender.
PAUSE_SECONDS = 0.15
LONGEST_PAUSE_SECONDS = 3
SPARSE_REQUESTS = 15
SPARSE_INTERVAL_SECONDS = 0.03


@dataclass(frozen=True)
class Timings:
    """Each contender's seconds per call, in each round."""

    rounds: Mapping[str, list[float]]

    def seconds(self, name: str) -> float:
        return statistics.median(self.rounds[name])

    def speedups(self, name: str, over: str) -> list[float]:
        return [b / a for a, b in zip(self.rounds[name], self.rounds[over], strict=True)]

    def speedup(self, name: str, over: str) -> float:
        return statistics.median(self.speedups(name, over))


def wait_until_idle() -> None:
    """Pauses, and goes on pausing while some thread of this process is busy."""
    give_up, step = time.monotonic() + LONGEST_PAUSE_SECONDS, 0.02
    time.sleep(PAUSE_SECONDS - step)
    while time.monotonic() < give_up:
        before = time.process_time()
        time.sleep(step)
        if time.process_time() - before < step / 10:
            return


def time_block(call: Callable[[], object]) -> float:
    wait_until_idle()
    call()
    calls, elapsed, start = 0, 0.0, time.perf_counter()
    while elapsed < BLOCK_SECONDS:
        # Growing batches keep the cost of reading the clock out of very short calls.
        batch = 1 + calls // 8
        for _ in range(batch):
            call()
        calls += batch
        elapsed = time.perf_counter() - start
    return elapsed / calls


def time_sparse_block(call: Callable[[], object]) -> float:
    """The whole process's CPU time for each of a few calls that are far apart."""
    wait_until_idle()
    start = time.process_time()
    for _ in range(SPARSE_REQUESTS):
        call()
        time.sleep(SPARSE_INTERVAL_SECONDS)
    return (time.process_time() - start) / SPARSE_REQUESTS


def time_paired(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    measure: Callable[[Callable[[], object]], float] = time_block,
) -> Timings:
    order = list(contenders)
    seconds: dict[str, list[float]] = {name: [] for name in order}
    gc.disable()
    try:
        for _ in range(rounds):
            for name in order:
                seconds[name].append(measure(contenders[name]))
            order.reverse()
    finally:
        gc.enable()
    return Timings(seconds)
