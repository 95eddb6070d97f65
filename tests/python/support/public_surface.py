"""Prints the public names of the package with their parameters, and the options of the program."""

import ast
import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import sys
from pathlib import Path
from unittest import mock

import oarlock
from processes import commands_below, help_of

# Of the objects that public functions give, which applications do not make themselves.
RESULTS = """
    _session.ValueInfo _placement.Placement _placement.Copy _profile.Profile _profile.KernelProfile
    _quantization.Quantization _quantization.OutputError _summary.Summary
"""
# Their constructors take internal objects.
NOT_CONSTRUCTED = ("Program", "Remote", "NodeArg", "OrtValue")
PROTOCOLS = """
    __array__ __call__ __contains__ __dlpack__ __dlpack_device__ __enter__ __getitem__
    __iter__ __len__
"""
STUB = ast.parse(Path(oarlock.__file__).with_name("_core.pyi").read_text())


def parameters(function):
    """Their names, kinds and defaults. Annotations may change."""
    if type(function).__module__ == "nanobind" or inspect.ismethoddescriptor(function):
        function = from_stub(*function.__qualname__.split("."))
    listed = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in listed if each.name != "self"]
    return str(inspect.Signature(bare))


def from_stub(owner, name):
    [definition] = [
        node
        for each in STUB.body
        if getattr(each, "name", None) == owner
        for node in each.body
        if getattr(node, "name", None) == name
    ]
    names = {}
    code = ast.unparse(definition).replace("= ...", "= None")
    exec(f"from __future__ import annotations\n{code}", names)
    return names[name]


def describe_class(path, cls):
    named = [base.__name__ for base in cls.__mro__[1:-1] if issubclass(base, BaseException)]
    yield f"{path}: {', '.join(named) or 'class'}"
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{name} = {each.value}" for name, each in cls.__members__.items())
        return
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("oarlock"):
            members |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    for name, member in sorted(members.items()):
        if name.startswith("_") and name not in PROTOCOLS.split():
            continue
        is_method = callable(member) or isinstance(member, classmethod)
        yield f"{path}.{name}{parameters(getattr(cls, name)) if is_method else ''}"


def describe(path, value):
    if inspect.isclass(value):
        yield from describe_class(path, value)
        is_own = getattr(value.__init__, "__module__", "").startswith("oarlock")
        if is_own and value.__name__ not in NOT_CONSTRUCTED and not dataclasses.is_dataclass(value):
            yield f"{path}{parameters(value.__init__)}"
    else:
        yield f"{path}{parameters(value) if callable(value) else ''}"


def public_modules():
    yield oarlock
    for found in pkgutil.iter_modules(oarlock.__path__):
        if not found.name.startswith("_"):
            yield importlib.import_module(f"oarlock.{found.name}")
    yield oarlock.ort.capi.onnxruntime_pybind11_state


def python_surface():
    for module in list(public_modules()):
        # Whatever it imports under a plain name is public too.
        reachable = [name for name in vars(module) if not name.startswith("_")]
        for name in sorted({*module.__all__, *reachable, *({"__version__"} & set(vars(module)))}):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for result in RESULTS.split():
        module, name = result.split(".")
        yield from describe_class(name, getattr(importlib.import_module(f"oarlock.{module}"), name))


def command_line_surface():
    for command in commands_below():
        text = help_of(*command).partition("Examples:")[0]
        usage = re.search(r"^Usage: (.*)", text, re.MULTILINE)[1]
        yield f"$ oarlock {usage.partition('oarlock ')[2]}"
        for flags in sorted(re.findall(r"^  (-[\w,-]+)", text, re.MULTILINE)):
            yield " ".join(["$ oarlock", *command, flags])


if __name__ == "__main__":
    sys.modules["ray"] = mock.Mock()  # An extra, which this environment lacks.
    print(*python_surface(), *command_line_surface(), sep="\n")
