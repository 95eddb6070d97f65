"""A connection to a device server."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

from oarlock import _core
from oarlock._errors import InputError, RpcError
from oarlock._placement import Device, Rules, name_of, to_rules
from oarlock._program import (
    Model,
    Program,
    Shapes,
    check_quantize,
    to_quantize,
    to_shapes,
    to_source,
)
from oarlock._session import Session, to_count
from oarlock._weights import WeightSource, is_partial, to_cache


class RemoteSession(Session):
    """A session on a server, from `Remote.load`. The server runs one call at a time, in order."""

    def __init__(self, native: _core.RemoteSession, device: str, verify: bool) -> None:
        _core.Session.__init__(self, native)
        self._on_executor = False
        self._options = {"device": device, "verify": verify}
        self._updated = set()

    def _repr_html_(self) -> str:
        from oarlock._display import show_session

        return show_session(self, self._options["device"], None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a session on a server cannot be pickled; load the model again")


class _Device(str):
    """The name of a server's device, with the connection that it is to be used on."""

    _open: _core.OpenDevice

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class Remote:
    """A device server, from `rpc.connect` or `rpc.request`. Any number of threads may use it.

    Closing it, or leaving its `with` block, gives the server back with all that it holds. So does
    dropping the last reference to it and to its sessions, functions and tensors.
    """

    __module__ = "oarlock.rpc"

    def __init__(self, client: _core.Client) -> None:
        self._client = client

    @property
    def address(self) -> str:
        """The server's, as "host:port"."""
        return self._client.address

    @property
    def bytes_sent(self) -> int:
        """Of all the requests so far."""
        return self._client.bytes_sent

    @property
    def bytes_received(self) -> int:
        """Of all the replies so far."""
        return self._client.bytes_received

    def load(
        self,
        model: Model | Program,
        *,
        device: Device = "cpu",
        place: Rules | None = None,
        strict: bool = False,
        optimize: bool = True,
        shapes: Shapes | None = None,
        quantize: str | None = None,
        threads: int | None = None,
        pool: str | None = None,
        weights: WeightSource | None = None,
        verify: bool = True,
    ) -> Session:
        """Opens a session on the server. The arguments are those of `Session`.

        Paths are of this machine, and devices and pools of the server. Only the files that the
        server lacks are sent. Resident results stay there, and cost nothing to feed again.
        """
        if pool is not None and not isinstance(pool, str):
            raise InputError(f"pool must be the name of one on the server, not {pool!r}")
        options: dict[str, Any] = {
            "device": self._name_there(device),
            "place": {pattern: self._name_there(name) for pattern, name in to_rules(place).items()},
            "strict": bool(strict),
            "optimize": bool(optimize),
            "shapes": to_shapes({} if shapes is None else shapes),
            "keep": [],
            "quantize": to_quantize(quantize),
        }
        source = _source_of(model, options) if isinstance(model, Program) else to_source(model)
        native = self._client.load(
            source,
            **options,
            threads=0 if threads is None else to_count("threads", threads),
            pool=pool or "",
            weights=None if weights is None else to_cache(weights, verify)._native,
            is_partial=is_partial(weights),
            verify=bool(verify),
        )
        return RemoteSession(native, f"rpc://{self.address}/{options['device']}", bool(verify))

    def _name_there(self, device: Device) -> str:
        return name_of(device).removeprefix(f"rpc://{self.address}/")

    def devices(self) -> list[str]:
        """The names of the server's devices."""
        return list(self._client.call("oarlock.devices"))

    def device(self, name: str = "cpu") -> str:
        """One of the server's devices, for `device=` or `place=` of a session in this process.

        It equals its name, "rpc://host:port/name", and works for as long as this connection does.
        """
        full_name, opened = self._client.open_device(name)
        device = _Device(full_name)
        device._open = opened
        return device

    def function(self, name: str) -> Callable[..., Any]:
        """A registered function of the server.

        It takes and gives None, numbers, strings, bytes, arrays and lists of them. A function or a
        module that it gives stays on the server, and can be called, indexed by name or passed back.
        """
        found = self._client.find_function(name)
        if found is None:
            raise RpcError(f"the server at {self.address} has no function named {name!r}")
        return found

    def close(self) -> None:
        """Calls that are under way, and all later ones, raise `RpcError`. Twice is harmless."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a connection cannot be pickled; connect again in the other process")

    def __repr__(self) -> str:
        return f"<oarlock.rpc.Remote {self.address}>"


def _source_of(program: Program, options: dict[str, Any]) -> str | bytes | _core.Program:
    """A loaded program travels as its file. Any other is compiled again, as `options` then say."""
    if program._is_saved:
        return program._native
    compiled = program._options
    if options["shapes"] or (compiled["optimize"] and not options["optimize"]):
        raise InputError("a Program is compiled already: give optimize and shapes to compile()")
    if options["place"] and options["place"] != compiled["place"]:
        raise InputError("a Program is placed already: give place to compile()")
    check_quantize(program, options["quantize"] or None)
    options["quantize"] = compiled["quantize"] or ""
    options.update({name: compiled[name] for name in ("place", "shapes", "keep")})
    options["optimize"] = bool(compiled["optimize"])
    options["strict"] |= bool(compiled["strict"])
    if options["device"] == "cpu":
        options["device"] = compiled["device"]
    return program._native.file_contents() or program._source


def connect(address: str, key: str = "", token: str | None = None) -> Remote:
    """Connects to the server at "host:port". `key` is the one that it was started with."""
    return open_remote(address, key, token, None)


def open_remote(address: str, key: str, token: str | None, lease: float | None) -> Remote:
    if not isinstance(address, str):
        raise TypeError(f'address must be a string such as "host:9090", not {address!r}')
    if not isinstance(key, str):
        raise TypeError(f"key must be a string, not {key!r}")
    return Remote(_core.Client(address, key, token, None if lease is None else float(lease)))
