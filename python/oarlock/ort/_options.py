"""The options of sessions and of runs. Like ONNX Runtime's, they refuse a mistyped attribute."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any

from oarlock.ort._enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel
from oarlock.ort._values import OrtValue


def _look_up(config: dict[str, str], key: str) -> str:
    if key not in config:
        raise RuntimeError(f"there is no configuration entry {key!r}")
    return config[key]


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    """A session takes a copy. docs/from-onnxruntime.md lists those that have an effect."""

    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str | os.PathLike[str] = ""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _providers: dict[str, Mapping[str, str]] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _external_values: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _external_files: dict[str, memoryview] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _look_up(self._config, key)

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers[name] = dict(options)

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Takes the place of the model's initializer of that name, if it has one."""
        self._initializers[name] = value

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        """Gives the contents of initializers whose files need not exist."""
        self._external_values.update(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._external_files[os.path.normpath(name)] = memoryview(buffer).cast("B")[:length]

    def register_custom_ops_library(self, path: str, /) -> None:
        """Loads nothing. A model that needs the library's operators is refused, by their names."""

    def set_provider_selection_policy(self, policy: object, /) -> None:
        """Accepted, and without effect in Oarlock."""

    def _copy(self) -> "SessionOptions":
        result = SessionOptions()
        for each in fields(SessionOptions):
            setattr(result, each.name, copy(getattr(self, each.name)))
        return result


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    """Any number of runs may share one. Setting `terminate` stops them, from any thread."""

    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _terminate: bool = field(default=False, init=False, repr=False)
    # What stops each of the runs under way.
    _stops: set[Callable[[], object]] = field(default_factory=set, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = bool(value)
        if value:
            for stop in self._stops.copy():
                stop()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._config[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _look_up(self._config, key)

    def _watch(self, stop: Callable[[], object]) -> None:
        # In this order, either the setter sees the run or the run sees the flag.
        self._stops.add(stop)
        if self._terminate:
            stop()

    def _forget(self, stop: Callable[[], object]) -> None:
        self._stops.discard(stop)

    @property
    def _shrinks_arenas(self) -> bool:
        return bool(self._config.get("memory.enable_memory_arena_shrinkage"))
