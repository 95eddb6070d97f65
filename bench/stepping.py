"""Steps a decoder through any engine, feeding each step's cache to the next."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bench.engines import Arrays, Session
from bench.probe import Figures, status

STEPS = 32


class Decoder:
    """The sessions take turns. With `resident`, they are Oarlock's, and keep the cache."""

    def __init__(self, sessions: Sequence[Session], resident: bool = False) -> None:
        self._sessions = itertools.cycle(sessions)
        self._resident = resident

    def run(self, feeds: Arrays) -> Any:
        session = next(self._sessions)
        run: Callable[..., Any] = session.run
        return run(feeds, resident=["present.*"]) if self._resident else session.outputs(feeds)

    def step(self, feeds: Arrays) -> Arrays:
        """The feeds of the next step."""
        outputs, seen = self.run(feeds), feeds["attention_mask"].shape[1]
        return {
            "input_ids": outputs["logits"][:, -1:].argmax(-1),
            "attention_mask": np.ones((1, seen + 1), np.int64),
            "position_ids": np.array([[seen]]),
            **{"past_key_values" + n[7:]: x for n, x in outputs.items() if n.startswith("present")},
        }

    def time_steps(self, feeds: Arrays, steps: int) -> float:
        """Seconds for each, after one more in which the engine takes the history in."""
        feeds = self.step(feeds)
        start = time.perf_counter()
        for _ in range(steps):
            feeds = self.step(feeds)
        return (time.perf_counter() - start) / steps


def resident_growth(
    open_session: Callable[[], Session], feeds: Arrays, steps: int, resident: bool
) -> Figures:
    before = status("VmRSS")
    decoder = Decoder([open_session()], resident)
    for _ in range(steps):
        feeds = decoder.step(feeds)
    return {"growth_mb": (status("VmRSS") - before) * 1024 / 1e6}
