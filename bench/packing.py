"""The time and memory that packing a large model into a weight cache takes."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from bench.report import Case, Row, Settings, Table
from tools.paths import ROOT

SHARD_BYTES = 32 << 20
# An embedding table of eight shards' size, and the matrices of the layers.
MATRIX_ROWS = [65536] + [4096] * 112
COLUMNS = 1024

# A child's peak starts from that of its parent, so the parent is an interpreter that holds nothing.
_MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


def _write_model(folder: Path) -> int:
    """Gives the size of its weights, which are external data."""
    block = np.random.default_rng(0).standard_normal((min(MATRIX_ROWS), COLUMNS), np.float32)
    tensors = []
    with open(folder / "model.data", "wb") as data:
        for index, rows in enumerate(MATRIX_ROWS):
            tensor = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT)
            tensor.dims.extend([rows, COLUMNS])
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="model.data")
            tensor.external_data.add(key="offset", value=str(data.tell()))
            tensors.append(tensor)
            for _ in range(rows // len(block)):
                data.write(block.tobytes())
        size = data.tell()
    node = helper.make_node("Concat", [tensor.name for tensor in tensors], ["y"], axis=0)
    graph = helper.make_graph(
        [node], "big", [], [helper.make_empty_tensor_value_info("y")], tensors
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return size


def _pack(_: Settings) -> Iterator[Row]:
    # Not in /tmp, which may be memory.
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as name:
        folder = Path(name)
        size = _write_model(folder)
        pack = [
            ROOT / "build" / "oarlock",
            "weights",
            "pack",
            folder / "model.onnx",
            folder / "out",
        ]
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-IS", "-c", _MEASURE, *map(str, pack)])
        seconds = time.perf_counter() - start
    peak_kib, cpu_seconds = map(float, printed.split()[-2:])
    yield {
        "model_mb": size / 1e6,
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "peak_mb": peak_kib * 1024 / 1e6,
        "peak_shards": peak_kib * 1024 / SHARD_BYTES,
    }


_PACKING = Table(
    "Packing an ONNX model into a weight cache (the peak is of the whole process)",
    {
        "model_mb": ("model MB", ".0f"),
        "seconds": ("seconds", ".1f"),
        "cpu_seconds": ("CPU s", ".1f"),
        "peak_mb": ("peak MB", ".1f"),
        "peak_shards": ("in shards", ".2f"),
    },
)

CASES = [Case("pack", _PACKING, _pack)]
