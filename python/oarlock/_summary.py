"""The state of a farm, and how it is shown."""

import html
from collections import defaultdict
from typing import Any

_HEADINGS = ("key", "servers", "free", "waiting", "addresses")
_EMPTY = "No server is registered, and nobody is waiting."


def _printable(text: str) -> str:
    return text if text and text.isprintable() else repr(text)


def _address(server: dict[str, Any]) -> str:
    address = server.get("addr", "")
    return ":".join(map(str, address)) if isinstance(address, list) else str(address)


class Summary(dict[str, Any]):
    """TVM's summary, a dict of "queue_info" and "server_info". It prints as a table."""

    def _rows(self) -> list[tuple[str, ...]]:
        addresses: defaultdict[str, list[str]] = defaultdict(list)
        for server in self["server_info"]:
            addresses[server["key"].removeprefix("server:")].append(_printable(_address(server)))
        rows: list[tuple[str, ...]] = []
        for key in sorted({*addresses, *self["queue_info"]}):
            queue = self["queue_info"].get(key, {"free": 0, "pending": 0})
            counts = (max(len(addresses[key]), queue["free"]), queue["free"], queue["pending"])
            if any(counts):
                rows.append((_printable(key), *map(str, counts), ", ".join(addresses[key])))
        return rows

    def __str__(self) -> str:
        if not (rows := self._rows()):
            return _EMPTY
        rows.insert(0, _HEADINGS)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(line("td", row) for row in self._rows())
        caption = "" if body else f"<caption>{_EMPTY}</caption>"
        return (
            f"<table>{caption}<thead>{line('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>"
        )
