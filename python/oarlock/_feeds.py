"""The rare paths of `Session.run`, which the extension calls by name."""

from collections.abc import Collection, Iterable, Mapping

from oarlock._errors import InputError

_MOST_NAMES_LISTED = 12
_SHORTEST_PART = 3


def to_dict(feeds: object) -> dict[object, object]:
    if isinstance(feeds, Mapping):
        return dict(feeds)
    raise InputError(
        f"feeds must be a dict from input names to arrays, not {type(feeds).__name__}: "
        "call run(feeds) or run(feeds, outputs)"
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
    from difflib import get_close_matches

    by_folded_name = {each.casefold(): each for each in known}
    folded = str(name).casefold()
    nearest = get_close_matches(folded, by_folded_name, n=1)
    if not nearest and len(folded) >= _SHORTEST_PART:  # As in "mask" for "attention_mask".
        nearest = sorted((each for each in by_folded_name if folded in each), key=len)
    guess = f" (did you mean {by_folded_name[nearest[0]]!r}?)" if nearest else ""
    listed = ", ".join(map(repr, list(known)[:_MOST_NAMES_LISTED])) or "none"
    if len(known) > _MOST_NAMES_LISTED:
        listed += f" and {len(known) - _MOST_NAMES_LISTED} more"
    return f"unknown {role} {name!r}{guess}; the model's {role}s are: {listed}"
