"""The exceptions. The extension finds them here by name."""


class Error(Exception):
    """The base of every error of Oarlock's. Raised as itself, it is a bug worth reporting."""

    __module__ = "oarlock"


class ModelError(Error):
    """The model cannot be read, is malformed, or uses something unsupported."""

    __module__ = "oarlock"


class InputError(Error):
    """What the caller passed does not fit the model."""

    __module__ = "oarlock"


class DeviceError(Error):
    """A device is absent, or it, its memory or a thread pool failed."""

    __module__ = "oarlock"


class Cancelled(Error):
    """The run was stopped on request."""

    __module__ = "oarlock"


class Timeout(Error):
    """The run passed its deadline."""

    __module__ = "oarlock"


class RpcError(Error):
    """A server or a tracker refused, failed or went away."""

    __module__ = "oarlock"
