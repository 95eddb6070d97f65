"""The engines under comparison, behind one interface that adds nothing to a timed call."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

OARLOCK = "oarlock"
ORT = "onnxruntime"
OPENVINO = "openvino"

# Importing OpenVINO reports to its makers, unless the package that does so cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


@dataclass(frozen=True)
class Session:
    run: Callable[[Arrays], Any]
    output_names: list[str]

    def bind(self, feeds: Arrays) -> Callable[[], object]:
        return partial(self.run, feeds)

    def outputs(self, feeds: Arrays) -> Arrays:
        result = self.run(feeds)
        if isinstance(result, Mapping):
            return result
        return dict(zip(self.output_names, result, strict=True))


# Engines are imported on first use, so that a process which measures one holds no other.


def open_oarlock(model: Path | bytes, threads: int) -> Session:
    session = import_module(OARLOCK).Session(model, threads=threads)
    return Session(session.run, [output.name for output in session.outputs])


def open_ort(
    model: Path | bytes, threads: int, parallel: bool = False, optimize: bool = True
) -> Session:
    """With `parallel`, the threads take different nodes instead of sharing each one."""
    ort = import_module(ORT)
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1 if parallel else threads
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if parallel:
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        options.inter_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Session(partial(session.run, names), names)


def open_openvino(model: Path | bytes, threads: int, feeds: Arrays | None = None) -> Session:
    """With `feeds`, it is compiled for their shapes alone, which is OpenVINO's fastest setting."""
    core = import_module(OPENVINO).Core()
    graph = core.read_model(model)
    if feeds is not None:
        graph.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # It would pin the calling thread for the other engines too.
    }
    compiled = core.compile_model(graph, "CPU", settings)
    infer = partial(compiled.create_infer_request().infer, share_inputs=True, share_outputs=True)
    names = [output.get_any_name() for output in compiled.outputs]
    return Session(lambda given: infer(given).to_tuple(), names)


ENGINES: dict[str, Callable[[Path | bytes, int], Session]] = {
    OARLOCK: open_oarlock,
    ORT: open_ort,
    OPENVINO: open_openvino,
}


def fma_peak_gflops(threads: int) -> float:
    return float(import_module(f"{OARLOCK}._core").fma_peak_gflops(threads))
