"""What concerns the whole process. Oarlock has no logger, telemetry or shared arenas to set up."""

import oarlock
from oarlock.ort._providers import get_available_providers

# The release whose API this follows. Libraries compare it with the least that they need.
VERSION = "1.32.0"

_global_threads = 0


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"Oarlock {oarlock.__version__}, with the API of ONNX Runtime {VERSION}"


def print_debug_info() -> None:
    print(get_build_info())
    print("Providers:", ", ".join(get_available_providers()))
    print("Devices:", ", ".join(oarlock.devices()))


def has_collective_ops() -> bool:
    return False


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Limits each run of the later sessions that turn off `use_per_session_threads`."""
    global _global_threads
    _global_threads = intra_op_num_threads


def global_threads() -> int:
    return _global_threads


def _accept(*arguments: object, **keywords: object) -> None:
    """Accepted, and without effect in Oarlock."""


set_default_logger_severity = set_default_logger_verbosity = set_default_logger_callback = _accept
enable_telemetry_events = disable_telemetry_events = _accept
create_and_register_allocator = create_and_register_allocator_v2 = _accept
preload_dlls = set_seed = _accept


class OrtArenaCfg:
    """Accepted, and without effect in Oarlock."""

    def __init__(self, *settings: object) -> None: ...
