"""Just enough of protobuf's wire format to walk the outer messages of an ONNX file."""

import mmap
import os
from collections.abc import Iterator
from typing import TypeAlias

Bytes: TypeAlias = bytes | memoryview

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not a message."""


def map_file(path: str) -> memoryview:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return memoryview(b"")
        return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))


def fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """The number and value of each field, but for those of fixed width. Nothing is copied."""
    position = 0
    while position < len(message):
        key, position = _read_varint(message, position)
        kind = key & 7
        if kind in _FIXED_SIZES:
            position += _FIXED_SIZES[kind]
            continue
        value, position = _read_varint(message, position)
        if kind == _VARINT:
            yield key >> 3, value
        elif kind == _DELIMITED and position + value <= len(message):
            yield key >> 3, message[position : position + value]
            position += value
        else:
            raise Malformed


class Message:
    """The fields of one message, by number."""

    def __init__(self, message: Bytes) -> None:
        self._integers: dict[int, list[int]] = {}
        self._parts: dict[int, list[memoryview]] = {}
        for number, value in fields(memoryview(message)):
            if isinstance(value, int):
                self._integers.setdefault(number, []).append(value)
            else:
                self._parts.setdefault(number, []).append(value)

    def has(self, number: int) -> bool:
        return number in self._parts or number in self._integers

    def integer(self, number: int, default: int = 0) -> int:
        value = self._integers.get(number, [default])[-1]
        return value - 2**64 if value >= 2**63 else value

    def integers(self, number: int) -> list[int]:
        """Of a repeated field, packed or not, that holds nothing negative."""
        values = list(self._integers.get(number, []))
        for packed in self.parts(number):
            position = 0
            while position < len(packed):
                value, position = _read_varint(packed, position)
                values.append(value)
        return values

    def parts(self, number: int) -> list[memoryview]:
        return self._parts.get(number, [])

    def part(self, number: int) -> Bytes:
        return self._parts[number][-1] if number in self._parts else b""

    def text(self, number: int) -> str:
        return str(self.part(number), errors="surrogateescape")

    def child(self, number: int) -> "Message":
        return Message(self.part(number))

    def children(self, number: int) -> list["Message"]:
        return [Message(part) for part in self.parts(number)]

    def table(self, number: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in self.children(number)}


def encode(number: int, value: int | Bytes | list[Bytes]) -> list[Bytes]:
    """One field, in pieces, so that large contents are copied only when all are joined."""
    if isinstance(value, int):
        return [_varint(number << 3 | _VARINT), _varint(value)]
    pieces = value if isinstance(value, list) else [value]
    return [_varint(number << 3 | _DELIMITED), _varint(sum(map(len, pieces))), *pieces]


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while position < len(message) and shift < 64:
        byte = message[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise Malformed


def _varint(value: int) -> bytes:
    groups = bytearray()
    while value >= 0x80:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*groups, value])
