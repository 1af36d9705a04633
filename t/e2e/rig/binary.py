"""Kafka's primitive encodings, shared by the message codec and the record formats."""

import struct
from typing import Any


class MalformedError(Exception):
    """The bytes are not what the protocol says they must be."""


def uvarint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def varint(value: int) -> bytes:
    return uvarint((value << 1) ^ (value >> 63))


class Reader:
    """A cursor over bytes that refuses to read past their end."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    @property
    def left(self) -> int:
        return len(self.data) - self.position

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise MalformedError(f"{size} bytes wanted at {self.position}, {self.left} left")
        self.position += size
        return self.data[self.position - size : self.position]

    def take_nullable(self, size: int) -> bytes | None:
        return None if size == -1 else self.take(size)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(">" + layout, self.take(struct.calcsize(">" + layout)))

    def number(self, layout: str) -> Any:
        return self.unpack(layout)[0]

    def uvarint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise MalformedError(f"endless varint before {self.position}")

    def varint(self) -> int:
        value = self.uvarint()
        return (value >> 1) ^ -(value & 1)

    def finish(self, what: str) -> None:
        if self.left:
            raise MalformedError(f"{self.left} surplus bytes after {what}")
