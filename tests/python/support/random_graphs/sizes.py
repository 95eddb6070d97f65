"""Sizes that differ between the runs of one compiled model. A fixed size is a plain int."""

import operator
from dataclasses import dataclass

RUNS = 4


@dataclass(frozen=True)
class Size:
    runs: tuple

    def __add__(self, other):
        return combine(operator.add, self, other)

    def __sub__(self, other):
        return combine(operator.sub, self, other)

    def __mul__(self, other):
        return combine(operator.mul, self, other)

    def __floordiv__(self, other):
        return combine(operator.floordiv, self, other)

    __radd__ = __add__
    __rmul__ = __mul__


def is_fixed(*sizes):
    return not any(isinstance(size, Size) for size in sizes)


def at(size, run):
    return size if is_fixed(size) else size.runs[run]


def combine(function, *sizes):
    if is_fixed(*sizes):
        return function(*sizes)
    return Size(tuple(function(*(at(size, run) for size in sizes)) for run in range(RUNS)))


def least(size):
    return min(at(size, run) for run in range(RUNS))


def most(size):
    return max(at(size, run) for run in range(RUNS))


def broadcast(*shapes):
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(
        combine(lambda *all: next((size for size in all if size != 1), 1), *_deciding(sizes))
        for sizes in zip(*aligned, strict=True)
    )


def _deciding(sizes):
    return [size for size in sizes if is_fixed(size) and size != 1] or sizes
