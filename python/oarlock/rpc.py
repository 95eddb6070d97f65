"""A farm of devices: servers, the tracker that leases them out, and their clients.

with rpc.request("tracker-host:9190", "jetson", timeout=60) as remote:
    outputs = remote.load("model.onnx").run({"x": x})

Wherever `token` is None, OARLOCK_TOKEN is used if it is set.
"""

import json as _json
import math as _math

from oarlock import _core, _errors, _remote, _service
from oarlock._remote import Remote, connect
from oarlock._summary import Summary as _Summary

__all__ = ["Remote", "Server", "Tracker", "connect", "query", "request"]


class _NoServerFree(_errors.Timeout, _errors.RpcError):
    """A request that ran out of time is caught as either."""


class Tracker(_service.Service):
    """A tracker in a child process, which is serving once this returns.

    Port 0 takes a free one. A host beyond loopback needs a token, or `insecure=True`.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        token: str | None = None,
        insecure: bool = False,
    ) -> None:
        super().__init__(["tracker"], host, port, token, insecure)

    def summary(self) -> _Summary:
        """The servers and queues: a dict that shows as a table."""
        return _Summary(_json.loads(_core.tracker_summary(self.address, self._token)))


class Server(_service.Service):
    """A device server in a child process, which is serving once this returns.

    With `tracker`, an address, it is on offer there under `key`. `advertise` is the "host" or
    "host:port" for clients to dial, if a forwarder stands between. No client may stay for more than
    `max_lease` seconds.
    """

    def __init__(
        self,
        key: str = "",
        tracker: str | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        token: str | None = None,
        insecure: bool = False,
        *,
        advertise: str | None = None,
        max_lease: float | None = None,
    ) -> None:
        if tracker is not None:
            _check_address(tracker)
        _check_lease("max_lease", max_lease)
        options = {"key": key, "tracker": tracker, "advertise": advertise, "max-lease": max_lease}
        arguments = [f"--{name}={value}" for name, value in options.items() if value]
        super().__init__(["serve", *arguments], host, port, token, insecure)


def query(tracker: str, token: str | None = None) -> _Summary:
    """The same as `Tracker.summary()`, for a tracker that runs elsewhere."""
    _check_address(tracker)
    return _Summary(_json.loads(_core.tracker_summary(tracker, _service.resolve_token(token))))


def request(
    tracker: str,
    key: str,
    priority: int = 1,
    timeout: float | None = None,
    lease: float | None = None,
    token: str | None = None,
) -> Remote:
    """Leases a server with this key, until the `Remote` is closed or `lease` seconds have passed.

    Waits up to `timeout` seconds for one to be free. The highest priority is served first.
    """
    _check_address(tracker)
    _check_lease("lease", lease)
    if timeout is not None and not timeout >= 0:
        raise _errors.InputError(f"timeout must be a number of seconds from 0 up, not {timeout}")
    leased: list[Remote] = []

    def redeem(address: str, match_key: str) -> str | None:
        try:
            leased.append(_remote.open_remote(address, match_key, token, lease))
        except _errors.RpcError as error:
            return str(error)
        return None

    seconds = _math.inf if timeout is None else timeout
    try:
        _core.lease_server(tracker, key, priority, seconds, _service.resolve_token(token), redeem)
    except _errors.Timeout as error:
        raise _NoServerFree(str(error)) from None
    except BaseException:
        # A notebook keeps the traceback of an interrupt, and with it the lease.
        for remote in leased:
            remote.close()
        raise
    return leased[0]


def _check_address(tracker: object) -> None:
    if not isinstance(tracker, str):
        raise TypeError(f'tracker must be an address such as "host:9190", not {tracker!r}')


def _check_lease(name: str, seconds: float | None) -> None:
    if seconds is not None and not seconds > 0:
        raise _errors.InputError(f"{name} must be a positive number of seconds, not {seconds}")
