"""ONNX Runtime's Python API over Oarlock.

import oarlock.ort as onnxruntime  # In your own code
oarlock.ort.install()              # For libraries, before they are imported
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from oarlock.ort import capi as capi
from oarlock.ort._binding import IOBinding
from oarlock.ort._enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtMemType,
)
from oarlock.ort._header import ModelMetadata
from oarlock.ort._install import import_tool as _import_tool
from oarlock.ort._install import install
from oarlock.ort._options import RunOptions, SessionOptions
from oarlock.ort._process import (
    OrtArenaCfg,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from oarlock.ort._providers import get_all_providers, get_available_providers, get_device
from oarlock.ort._session import InferenceSession
from oarlock.ort._types import NodeArg
from oarlock.ort._values import OrtMemoryInfo, OrtValue

__version__ = get_version_string()

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "install",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

if not _TYPE_CHECKING:
    __getattr__ = _import_tool
