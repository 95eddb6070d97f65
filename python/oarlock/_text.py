"""Names and numbers, as they are shown."""

from collections import Counter


def printable(text: str) -> str:
    """Names need not be UTF-8, and a notebook cannot store the surrogates that stand for such."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def shorten(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    head = length // 3
    return f"{text[:head]}…{text[len(text) - (length - head - 1) :]}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def node_counts(nodes: dict[str, str]) -> str:
    shares = Counter(nodes.values()).items()
    return (
        ", ".join(f"{counted(count, 'node')} on {device}" for device, count in shares) or "no nodes"
    )


def scopes_of(name: str) -> tuple[str, ...]:
    """Exporters name a node after the modules around it: "/encoder/layer.0/MatMul"."""
    return tuple(filter(None, name.split("/" if "/" in name else ".")))
