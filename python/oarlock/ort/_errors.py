"""ONNX Runtime's exceptions, and which of them stands for each of Oarlock's."""

import oarlock


# fmt: off
class Fail(oarlock.Error): ...
class InvalidArgument(oarlock.Error): ...
class NoSuchFile(oarlock.Error): ...
class NoModel(oarlock.Error): ...
class EngineError(oarlock.Error): ...
class RuntimeException(oarlock.Error): ...
class InvalidProtobuf(oarlock.Error): ...
class ModelLoaded(oarlock.Error): ...
class NotImplemented(oarlock.Error): ...
class InvalidGraph(oarlock.Error): ...
class EPFail(oarlock.Error): ...
class NotFound(oarlock.Error): ...
# fmt: on


# For these two kinds of fault, ONNX Runtime's class depends on which of its parts notices.


class ModelFailure(Fail, InvalidArgument, InvalidGraph, NotImplemented):
    """The model is invalid, or uses something unsupported."""


class NodeFailure(Fail, InvalidArgument, RuntimeException):
    """A node cannot work with the values that reached it."""


TERMINATED = "Exiting due to terminate flag being set to true."


def for_run(error: oarlock.Error) -> oarlock.Error:
    if isinstance(error, oarlock.Cancelled):
        return Fail(TERMINATED)
    message = str(error)
    if isinstance(error, oarlock.InputError):
        is_about_call = message.startswith(("input ", "unknown "))
        return InvalidArgument(message) if is_about_call else NodeFailure(message)
    return ModelFailure(message) if isinstance(error, oarlock.ModelError) else Fail(message)
