"""The native program as a child process. src/rpc/launcher.h describes the other side."""

import contextlib
import os
import signal
import socket
import subprocess
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from oarlock import _core
from oarlock._errors import RpcError

TOKEN_VARIABLE = "OARLOCK_TOKEN"
_START_SECONDS = 60
_STOP_SECONDS = 5

_lifelines: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _drop_lifelines() -> None:
    """A forked copy of this process would otherwise keep the children alive after it."""
    for lifeline in list(_lifelines):
        lifeline.close()


os.register_at_fork(after_in_child=_drop_lifelines)


def resolve_token(token: str | None) -> str | None:
    return token if token is not None else os.environ.get(TOKEN_VARIABLE) or None


def _find_program() -> Path:
    """The one that goes with this copy of the package: one on PATH may be another release."""
    program = Path(_core.__file__).parent / "_bin/oarlock"
    if not program.is_file():
        raise RpcError(f"the oarlock program is not at {program}: build or install Oarlock again")
    return program


def _stop(process: subprocess.Popen[bytes], lifeline: socket.socket, owner: int) -> None:
    if os.getpid() != owner:
        return
    lifeline.close()
    try:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
    finally:
        process.kill()
        process.wait()


class Service:
    """A server or a tracker. It ends when closed, when collected, or with this process."""

    def __init__(
        self, arguments: Sequence[str], host: str, port: int, token: str | None, insecure: bool
    ) -> None:
        if not isinstance(port, int) or not 0 <= port <= 65535:
            raise RpcError(f"a port is a number from 0 to 65535, not {port!r}")
        self._token = resolve_token(token)
        environment = dict(os.environ)
        if self._token is not None:
            _core.check_token(self._token)
            environment[TOKEN_VARIABLE] = self._token
        command = [str(_find_program()), *arguments, "--host", host, "--port", str(port)]
        if insecure:
            command.append("--insecure")

        lifeline, theirs = socket.socketpair()
        _lifelines.add(lifeline)
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [*command, "--launcher-fd", str(theirs.fileno())],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    # Ctrl-C, and a notebook's interrupt, go to the whole process group.
                    start_new_session=True,
                )
        except BaseException as error:
            lifeline.close()
            if isinstance(error, OSError):
                raise RpcError(f"cannot start {command[0]}: {error.strerror}") from None
            raise
        self._finalizer = weakref.finalize(self, _stop, self._process, lifeline, os.getpid())
        try:
            self._address = self._await_address(lifeline, f"`oarlock {arguments[0]}`")
        except BaseException:
            self.close()
            raise

    def _await_address(self, lifeline: socket.socket, name: str) -> str:
        lifeline.settimeout(_START_SECONDS)
        try:
            with lifeline.makefile(encoding="utf-8", errors="replace") as reports:
                outcome, _, detail = reports.readline().rstrip("\n").partition(" ")
        except TimeoutError:
            raise RpcError(f"{name} did not start within {_START_SECONDS} s") from None
        if outcome == "serving":
            return detail
        if outcome == "failed":
            raise RpcError(detail)
        raise RpcError(f"{name} ended with status {self._process.wait()} before it was serving")

    @property
    def address(self) -> str:
        """Where it listens, as "host:port"."""
        return self._address

    @property
    def pid(self) -> int:
        return self._process.pid

    def close(self) -> None:
        """Ends the process and waits for it. Closing again does nothing."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = f"pid {self.pid}" if self._process.poll() is None else "ended"
        return f"<oarlock.rpc.{type(self).__name__} at {self.address}, {state}>"
