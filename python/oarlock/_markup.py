"""HTML and SVG for notebooks. Text becomes markup only through `element`, which escapes it."""

import html
from collections.abc import Iterable, Sequence

from oarlock._text import printable, shorten

# Pale enough for black text, and the host's is grey. `oarlock inspect --dot` has the same.
_COLOURS = ("#e0e0e0", "#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6", "#fb9a99", "#ffff99")
_LONGEST_TEXT = 400
_ROWS_SHOWN = 12
_MOST_ROWS = 300

CHARACTER_WIDTH = 6.7
"""In pixels, of the text in a `picture`."""


class Markup(str):
    """Text that is not to be escaped again."""


def element(tag: str, *children: object, **attributes: object) -> Markup:
    """An underscore in an attribute's name stands for a hyphen, or for nothing at its end."""
    opening = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_escape(value)}"'
        for name, value in attributes.items()
    )
    inside = "".join(
        child if isinstance(child, Markup) else _escape(shorten(str(child), _LONGEST_TEXT))
        for child in children
    )
    return Markup(f"<{tag}{opening}>{inside}</{tag}>")


def _escape(value: object) -> str:
    return html.escape(printable(f"{value:.1f}" if isinstance(value, float) else str(value)))


def card(title: str, summary: str, *parts: Markup) -> str:
    heading = element("p", element("b", title), " ", summary)
    # Without these classes, a name between dollar signs would be typeset as a formula.
    return str(element("div", heading, *parts, class_="tex2jax_ignore mathjax_ignore"))


def section(title: str, *parts: Markup, is_open: bool = False) -> Markup:
    state = {"open": ""} if is_open else {}
    return element("details", element("summary", title), *parts, **state)


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], numbers: int = 0) -> Markup:
    """Its last `numbers` columns are aligned right. A long one scrolls, and is cut short."""

    def line(tag: str, cells: Sequence[object]) -> Markup:
        sides = ["left"] * (len(cells) - numbers) + ["right"] * numbers
        styles = (f"text-align:{side}" for side in sides)
        return element(
            "tr", *(element(tag, c, style=s) for c, s in zip(cells, styles, strict=True))
        )

    body = [line("td", row) for row in rows[:_MOST_ROWS]]
    if len(rows) > _MOST_ROWS:
        rest = f"and {len(rows) - _MOST_ROWS:,} more"
        body.append(element("tr", element("td", rest, colspan=len(headings))))
    whole = element("table", element("thead", line("th", headings)), element("tbody", *body))
    return scrolling(whole) if len(rows) > _ROWS_SHOWN else whole


def scrolling(content: Markup) -> Markup:
    return element("div", content, style="max-height:30em;overflow:auto")


def picture(description: str, width: float, height: float, shapes: Iterable[Markup]) -> Markup:
    return element(
        "svg",
        *shapes,
        xmlns="http://www.w3.org/2000/svg",
        width=float(width),
        height=float(height),
        role="img",
        aria_label=description,
        font_family="monospace",
        font_size=11,
        style="max-width:none",
    )


def colours(keys: Iterable[str]) -> dict[str, str]:
    others = dict.fromkeys(key for key in keys if key != "cpu")
    bright = _COLOURS[1:]
    return {"cpu": _COLOURS[0]} | {key: bright[i % len(bright)] for i, key in enumerate(others)}
