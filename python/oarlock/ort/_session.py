"""`InferenceSession`."""

import os
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, TypeAlias

from numpy import ndarray

import oarlock
from oarlock import _core
from oarlock.ort._binding import IOBinding
from oarlock.ort._errors import TERMINATED, for_run
from oarlock.ort._feeds import check_complete, check_mapping, convert
from oarlock.ort._header import ModelMetadata
from oarlock.ort._opening import open_model
from oarlock.ort._options import RunOptions, SessionOptions
from oarlock.ort._providers import ProviderOptions, Providers, choose
from oarlock.ort._trace import Trace
from oarlock.ort._types import NodeArg, describe
from oarlock.ort._values import OrtValue

Feeds: TypeAlias = Mapping[str, Any]
Names: TypeAlias = Iterable[str] | None


class InferenceSession:
    """A model that is ready to run, from any number of threads at once.

    It is an ONNX or `.oar` file, or its contents. The attributes that start with `_model` or end in
    `_meta` have ONNX Runtime's names, because other libraries read them.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **ignored: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            kind = type(sess_options)
            raise TypeError(
                f"sess_options must be oarlock.ort's SessionOptions, not {kind.__module__}."
                f"{kind.__name__}"
            )
        self._model = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        )
        self._model_path = self._model if isinstance(self._model, str) else None
        self._model_bytes = self._model if isinstance(self._model, bytes) else None
        self._sess_options = options = sess_options._copy() if sess_options else SessionOptions()
        self._device = ""
        self._profiling_start_time_ns = 0

        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        start = time.perf_counter()
        self._open(providers, provider_options)
        if self._trace:
            self._trace.add("Session", "session_initialization", start, time.perf_counter())
            self._profiling_start_time_ns = self._trace.start_time_ns
            self._save_trace = weakref.finalize(self, self._trace.save)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Compiles the model again if that changes its device. No run may be under way."""
        self._open(providers, provider_options)

    def enable_fallback(self) -> None:
        """Accepted, and without effect: a run that fails on a device is never tried elsewhere."""

    disable_fallback = enable_fallback

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Accepted, and without effect in Oarlock."""

    def run(
        self, output_names: Names, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs that are named, or all if none is."""
        if not output_names:
            return [*self._execute(None, input_feed, run_options).values()]
        names = output_names if type(output_names) is list else _to_list(output_names)
        results = self._execute(names, input_feed, run_options)
        if len(results) == len(names):
            return [*results.values()]
        return [results[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Names,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, "")`, or after a failure with `[]` and its text."""
        check_mapping(input_feed)
        check_complete(input_feed, self._inputs_meta)
        names = _to_list(output_names or [output.name for output in self._outputs_meta])
        options = run_options or RunOptions()
        try:
            if options.terminate:
                raise oarlock.Cancelled
            future = self._session.run_async(convert(input_feed, self._feedable), names)
        except oarlock.Error as error:
            callback([], user_data, str(for_run(error)))
            return

        def finish(done: Future[dict[str, Any]]) -> None:
            options._forget(done.cancel)
            if done.cancelled():
                callback([], user_data, TERMINATED)
            elif error := done.exception():
                callback([], user_data, str(error))
            else:
                callback([done.result()[name] for name in names], user_data, "")

        options._watch(future.cancel)
        future.add_done_callback(finish)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("an IOBinding works only with the session that made it")
        iobinding._run(run_options)

    def end_profiling(self) -> str:
        """Writes the profile and gives its path, or "" if none is being taken."""
        if not self._trace:
            return ""
        self._trace = None
        return self._save_trace() or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def _open(self, providers: Providers | None, options: ProviderOptions | None) -> None:
        if not providers:
            providers, options = list(self._sess_options._providers.items()), None
        choice = choose(providers, options)
        if choice.device != self._device:
            opened = open_model(self._model, self._sess_options, choice.device)
            self._device, self._session = choice.device, opened.session
            self._inputs_meta = [describe(value) for value in self._session.inputs]
            self._outputs_meta = [describe(value) for value in self._session.outputs]
            self._overridable_initializers = opened.overridable_initializers
            self._model_meta = opened.metadata
            feedable = self._inputs_meta + self._overridable_initializers
            self._feedable = {each.name: each for each in feedable}
            self._scalars = [each.name for each in feedable if each._shape == ()]
        self._providers, self._provider_options = list(choice.providers), choice.providers

    def _execute(
        self,
        names: list[str] | None,
        feeds: Feeds,
        options: RunOptions | None,
        resident: Iterable[str] = (),
    ) -> dict[str, Any]:
        # A dict of plain arrays is the common case, and costs no more than these two loops.
        if type(feeds) is not dict:
            check_mapping(feeds)
        for feed in feeds.values():
            if type(feed) is not ndarray:
                feeds = convert(feeds, self._feedable)
                break
        for name in self._scalars:
            if getattr(feeds.get(name), "ndim", 0):
                feeds = convert(feeds, self._feedable)
                break
        try:
            if options is None and self._trace is None:
                return self._session.run(feeds, names, None, resident)
            return self._execute_watched(names, feeds, options or RunOptions(), resident)
        except oarlock.Error as error:
            failure = for_run(error)
        check_complete(feeds, self._inputs_meta)
        raise failure

    def _execute_watched(
        self, names: list[str] | None, feeds: Feeds, options: RunOptions, resident: Iterable[str]
    ) -> dict[str, Any]:
        if options.terminate:
            raise oarlock.Cancelled
        cancellation = _core.Cancellation()
        stop = cancellation.request
        start = time.perf_counter()
        try:
            options._watch(stop)
            results = self._session._run_until(feeds, names, resident, cancellation)
        finally:
            options._forget(stop)
        if trace := self._trace:
            trace.add("Session", "model_run", start, time.perf_counter())
            trace.add_kernels(self._session, feeds, self._providers[0])
        if options._shrinks_arenas:
            self._session.trim()
        return results


def _to_list(names: Iterable[str]) -> list[str]:
    if isinstance(names, str | bytes):
        raise TypeError(f"output_names must be a list of names, such as [{names!r}]")
    return list(names)
