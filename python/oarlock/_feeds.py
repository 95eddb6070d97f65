"""The rare paths of `Session.run`, which the extension calls by name."""

from collections.abc import Collection, Iterable, Mapping

from oarlock import _core
from oarlock._errors import InputError

_MOST_NAMES_LISTED = 12


def to_dict(feeds: object) -> dict[object, object]:
    if isinstance(feeds, Mapping):
        return dict(feeds)
    is_onnxruntime_style = feeds is None or isinstance(feeds, list)
    raise InputError(
        f"feeds must be a dict from input names to arrays, not {type(feeds).__name__}: "
        "call run(feeds) or run(feeds, outputs)"
        + ("; oarlock.ort has ONNX Runtime's run(outputs, feeds)" if is_onnxruntime_style else "")
    )


def to_names(names: object, argument: str = "outputs") -> list[object]:
    if isinstance(names, Iterable) and not isinstance(names, str | bytes):
        return list(names)
    raise InputError(f"{argument} must be a list of names, not {names!r}")


def to_globs(globs: object) -> list[str]:
    patterns = [globs] if isinstance(globs, str) else to_names(globs or [], "resident")
    texts = [pattern for pattern in patterns if isinstance(pattern, str)]
    if len(texts) < len(patterns):
        raise InputError(f"resident must be a list of names or globs, not {globs!r}")
    return texts


def explain_unknown(role: str, name: object, known: Collection[str]) -> str:
    guess = _core.suggestion(str(name).encode(errors="replace"), list(known))
    listed = ", ".join(map(repr, list(known)[:_MOST_NAMES_LISTED])) or "none"
    if len(known) > _MOST_NAMES_LISTED:
        listed += f" and {len(known) - _MOST_NAMES_LISTED} more"
    return f"unknown {role} {name!r}{guess}; the model's {role}s are: {listed}"
