"""What `oarlock.ray` offers."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock._columns import Columns, check_names, select, to_columns, to_feeds
from oarlock._feeds import to_names
from oarlock._machine_files import MachineFile
from oarlock._program import Model, Program, compile, load_if_saved
from oarlock._session import Session

try:
    import ray
except ModuleNotFoundError as error:
    error.add_note("oarlock.ray needs Ray: pip install 'oarlock[ray]'")
    raise


@dataclass(frozen=True)
class SharedModel:
    """A compiled model in Ray's object store, from `share`. It is small, and valid in one job."""

    __module__ = "oarlock.ray"

    _digest: str
    _contents: Any


def share(model: Model | Program) -> SharedModel:
    """Compiles a model here, unless that has been done, and offers it to the cluster's workers.

    `model` is an ONNX or `.oar` file, its contents, or the `Program` that `compile` has made with
    options. Only this process reads it. Like `ray.put`, this starts Ray if it is not running.
    """
    program = load_if_saved(model, verify=True)
    if not isinstance(program, Program):
        program = compile(program)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.oar")
        program.save(path)
        # Ray moves an array without copying it, unlike bytes.
        contents = np.asarray(np.memmap(path, np.uint8, "r"))
        return SharedModel(hashlib.sha256(contents.data).hexdigest(), ray.put(contents))


class Predictor:
    """A class for `Dataset.map_batches`, which runs a model on each batch of numpy columns.

    An input is fed from the column of its name, or from the one that `inputs` gives for it.
    `outputs` lists the outputs to add as columns, or maps each to its column's name; by default
    all are added. `keep` lists the columns to hand on; by default, those that were not fed.
    A run uses as many threads as the actor has CPUs, unless `threads` says otherwise.

    Override `preprocess` and `postprocess` for anything else, such as a tokeniser.
    """

    __module__ = "oarlock.ray"

    session: Session
    threads: int | None

    def __init__(
        self,
        model: SharedModel,
        *,
        inputs: Mapping[str, str] | None = None,
        outputs: Iterable[str] | Mapping[str, str] | None = None,
        keep: Iterable[str] | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(model, SharedModel):
            raise TypeError(
                f"a Predictor takes the result of oarlock.ray.share(), not {type(model).__name__}"
            )
        self._file = MachineFile(f"{model._digest}.oar", lambda: ray.get(model._contents).data)
        self.threads = _assigned_cpus() if threads is None else threads
        self.session = Session(self._file.path, threads=self.threads)

        self._inputs = self.session.inputs
        self._input_columns = dict(inputs or {})
        if outputs is None:
            outputs = [value.name for value in self.session.outputs]
        if not isinstance(outputs, Mapping):
            outputs = {str(name): str(name) for name in to_names(outputs)}
        self._output_columns = dict(outputs)
        self._keep = None if keep is None else [str(name) for name in to_names(keep, "keep")]
        check_names("input", self._input_columns, self._inputs)
        check_names("output", self._output_columns, self.session.outputs)

    def preprocess(self, batch: Columns) -> Columns:
        """The feeds for a batch."""
        return to_feeds(batch, self._inputs, self._input_columns)

    def postprocess(self, results: Columns, feeds: Columns, batch: Columns) -> Columns:
        """The columns to add to those that are kept."""
        return to_columns(results, self._output_columns, rows=len(batch[next(iter(batch))]))

    def __call__(self, batch: Columns) -> dict[str, Any]:
        feeds = self.preprocess(batch)
        results = self.session.run(feeds, list(self._output_columns))
        fed = {self._input_columns.get(name, name) for name in feeds}
        keep = [name for name in batch if name not in fed] if self._keep is None else self._keep
        return {**select(batch, keep), **self.postprocess(results, feeds, batch)}


def _assigned_cpus() -> int | None:
    """None in the driver, which may use them all."""
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE:
        return None
    return max(1, int(context.get_assigned_resources().get("CPU", 1)))
