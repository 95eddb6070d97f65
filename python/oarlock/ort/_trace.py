"""The file that `enable_profiling` asks for, in ONNX Runtime's form of Chrome's trace."""

import json
import os
import threading
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import oarlock


class Trace:
    """Thread-safe. Times are those of `time.perf_counter`."""

    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self._path = f"{prefix}_{stamp}.json"
        self._target = os.path.abspath(self._path)
        self._origin = time.perf_counter()
        self._events: list[dict[str, Any]] = []
        self._shapes_seen: set[str] = set()

    def add(self, category: str, name: str, start: float, end: float, **details: object) -> None:
        event = {"cat": category, "name": name, "ph": "X", "args": details}
        times = {"ts": round(1e6 * (start - self._origin)), "dur": round(1e6 * (end - start))}
        self._events.append({"pid": os.getpid(), "tid": threading.get_native_id()} | event | times)

    def add_kernels(
        self, session: oarlock.Session, feeds: Mapping[str, Any], provider: str
    ) -> None:
        """Kernels are timed in runs of their own, so only once for each set of shapes."""
        shapes = repr([(name, getattr(feed, "shape", None)) for name, feed in feeds.items()])
        if shapes in self._shapes_seen:
            return
        self._shapes_seen.add(shapes)
        profile = session.profile(feeds)
        start = time.perf_counter() - profile.seconds
        for row in profile.kernels:
            details = {"op_name": row.kernel, "provider": provider, "nodes": row.nodes}
            self.add("Node", f"{row.node}_kernel_time", start, start + row.seconds, **details)
            start += row.seconds

    def save(self) -> str:
        with open(self._target, "w") as file:
            json.dump(self._events.copy(), file)
        return self._path
