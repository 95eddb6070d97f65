"""From a model and ONNX Runtime's options to a session of Oarlock's."""

import os
from dataclasses import dataclass

import oarlock
from oarlock import _core
from oarlock.ort import _external
from oarlock.ort._errors import Fail, InvalidProtobuf, ModelFailure, NoSuchFile
from oarlock.ort._header import TENSOR_NAME, Header, ModelMetadata, metadata_of_program
from oarlock.ort._options import SessionOptions
from oarlock.ort._process import global_threads
from oarlock.ort._types import NodeArg
from oarlock.ort._wire import Malformed, map_file

_STRICT = "session.disable_cpu_ep_fallback"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(frozen=True)
class Opened:
    session: oarlock.Session
    metadata: ModelMetadata
    overridable_initializers: list[NodeArg]


def open_model(model: str | bytes, options: SessionOptions, device: str) -> Opened:
    if isinstance(model, str) and not os.path.isfile(model):
        reason = "name the file inside this folder" if os.path.isdir(model) else "no such file"
        raise NoSuchFile(f"cannot open {model!r}: {reason}")
    try:
        return (_open_saved if _core.is_saved(model) else _open_onnx)(model, options, device)
    except Malformed:
        raise InvalidProtobuf(_explain_damage(model)) from None
    except (oarlock.ModelError, oarlock.InputError) as error:
        raise ModelFailure(str(error)) from None
    except (oarlock.DeviceError, OSError) as error:
        raise Fail(str(error)) from None


def _open_saved(model: str | bytes, options: SessionOptions, device: str) -> Opened:
    if options._initializers or options._external_values:
        raise Fail("a .oar file takes no initializers from the options; open its ONNX model")
    session = _start(oarlock.load(model), options, device, weights=None)
    return Opened(session, metadata_of_program(session.metadata), [])


def _open_onnx(model: str | bytes, options: SessionOptions, device: str) -> Opened:
    header = Header(map_file(model) if isinstance(model, str) else memoryview(model))
    folder = os.path.dirname(os.path.abspath(model)) if isinstance(model, str) else None
    data_folder = folder or options._config.get(_DATA_FOLDER)
    if options._external_values or options._external_files or data_folder != folder:
        arrays = {name: value.numpy() for name, value in options._external_values.items()}
        model = _external.inline(header, arrays, options._external_files, data_folder)
        header, folder = Header(memoryview(model)), None

    program = oarlock.compile(
        model,
        device=device,
        strict=_is_strict(options),
        shapes=header.fixed_shapes(options._sizes_by_name, options._sizes_by_denotation),
    )
    session = _start(program, options, device, _replacements(header, options))

    if target := os.fspath(options.optimized_model_filepath):
        if target.endswith(".oar"):
            program.save(target)
        else:
            try:
                _external.save_copy(header, folder, target)
            except (OSError, ValueError) as error:
                raise Fail(f"cannot write {target!r}: {error}") from None
    required = {value.name for value in session.inputs}
    return Opened(session, header.metadata(), header.overridable_initializers(required))


def _replacements(header: Header, options: SessionOptions) -> dict[str, object] | None:
    if not options._initializers:
        return None
    known = {tensor.text(TENSOR_NAME) for tensor in header.initializers()}
    return {name: value.numpy() for name, value in options._initializers.items() if name in known}


def _start(
    program: oarlock.Program,
    options: SessionOptions,
    device: str,
    weights: dict[str, object] | None,
) -> oarlock.Session:
    threads = options.intra_op_num_threads if options.use_per_session_threads else global_threads()
    limit = threads if threads > 0 else None
    strict = _is_strict(options)
    return oarlock.Session(program, device=device, strict=strict, threads=limit, weights=weights)


def _is_strict(options: SessionOptions) -> bool:
    return options._config.get(_STRICT) == "1"


def _explain_damage(model: str | bytes) -> str:
    """Oarlock's own reader can tell a cut-off file from a web page or a Git LFS pointer."""
    try:
        oarlock.compile(model)
    except oarlock.Error as error:
        return str(error)
    return "the model is damaged; download or export it again"
