"""What a case is, and how its results are shown."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TextIO

Row = dict[str, float]


@dataclass(frozen=True)
class Settings:
    rounds: int
    threads: Sequence[int]


@dataclass(frozen=True)
class Table:
    """`columns` maps a key of the rows, which JSON output uses too, to its heading and format."""

    title: str
    columns: Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class Case:
    name: str
    table: Table
    run: Callable[[Settings], Iterator[Row]]


class Printer:
    """Prints rows as they arrive, under a heading whenever the table changes."""

    def __init__(self, cases: Sequence[Case], stream: TextIO) -> None:
        self._name_width = max(len(case.name) for case in cases)
        self._stream = stream
        self._table: Table | None = None

    def row(self, case: Case, row: Row) -> None:
        cells = [
            (format(row[key], spec) if key in row else "-").rjust(_width(heading))
            for key, (heading, spec) in case.table.columns.items()
        ]
        self.line(case, "  ".join(cells))

    def line(self, case: Case, text: str) -> None:
        if case.table is not self._table:
            self._table = case.table
            headings = [name.rjust(_width(name)) for name, _ in case.table.columns.values()]
            print(f"\n{case.table.title}", file=self._stream)
            print("  ".join([" " * self._name_width, *headings]), file=self._stream)
        print(f"{case.name:{self._name_width}}  {text}", file=self._stream, flush=True)


def _width(heading: str) -> int:
    return max(len(heading), 7)
