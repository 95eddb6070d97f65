"""Execution providers as Oarlock's devices."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import oarlock
from oarlock import _core
from oarlock._placement import warn

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_GPU_KINDS = {CUDA: "cuda", "OpenCLExecutionProvider": "opencl"}

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]


@dataclass(frozen=True)
class Choice:
    device: str
    providers: dict[str, dict[str, str]]
    """Those in use, the preferred one first, each with its options."""


def get_all_providers() -> list[str]:
    return [*_GPU_KINDS, CPU]


def get_available_providers() -> list[str]:
    """OpenCL is left out: programs pass this list on, and its device may be a slow one."""
    return [CUDA, CPU] if _has_cuda() else [CPU]


def get_device() -> str:
    return "GPU" if _has_cuda() else "CPU"


@cache
def _has_cuda() -> bool:
    # Listing the devices starts OpenCL's drivers too, which a machine without CUDA is spared.
    try:
        ctypes.CDLL(os.environ.get("OARLOCK_CUDA_LIBRARY") or "libcuda.so.1")
    except OSError:
        return False
    return "cuda:0" in oarlock.devices()


def choose(providers: Providers | None, options: ProviderOptions | None) -> Choice:
    """The first provider that has a device here. Each that is passed over gets a warning."""
    for name, given in _pair_up(providers, options):
        if name == CPU:
            break
        if name not in _GPU_KINDS:
            available = ", ".join(get_available_providers())
            warn(f"Oarlock has no provider {name!r}, so it is skipped. Available: {available}")
            continue
        settings = {"device_id": "0"} | {str(key): str(value) for key, value in given.items()}
        device = f"{_GPU_KINDS[name]}:{settings['device_id']}"
        try:
            _core.open_device(device)
        except oarlock.DeviceError as error:
            warn(f"The provider {name!r} is not available, so it is skipped: {error}")
        else:
            return Choice(device, {name: settings, CPU: {}})
    return Choice("cpu", {CPU: {}})


def _pair_up(
    providers: Providers | None, options: ProviderOptions | None
) -> list[tuple[str, Mapping[Any, Any]]]:
    if providers is None:
        return []
    entries: list[object] = [providers] if isinstance(providers, str) else list(providers)
    if options is not None:
        if len(options) != len(entries):
            raise ValueError("providers and provider_options must be lists of the same length")
        entries = list(zip(entries, options, strict=True))
    pairs: list[tuple[str, Mapping[Any, Any]]] = []
    for entry in entries:
        match entry:
            case str(name):
                pairs.append((name, {}))
            case [str(name), Mapping() as settings]:
                pairs.append((name, settings))
            case _:
                raise ValueError(f"a provider is a name, or a name and a dict, not {entry!r}")
    return pairs
