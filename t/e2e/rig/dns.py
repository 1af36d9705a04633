"""A name server on loopback, for nginx's `resolver`."""

import socket
import struct
import threading
from typing import Self

from .host import LOOPBACK

_A = 1
_NO_SUCH_NAME = 3


class NameServer:
    """Answers from `addresses`, but never for a name in `ignored`. `asked` holds each name."""

    def __init__(self) -> None:
        self.addresses: dict[str, list[str]] = {}
        self.ignored: set[str] = set()
        self.asked: list[str] = []
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((LOOPBACK, 0))
        self.address = f"{LOOPBACK}:{self._socket.getsockname()[1]}"
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()

    def _serve(self) -> None:
        while True:
            query, sender = self._socket.recvfrom(512)
            if not query:
                return
            labels, at = [], 12
            while size := query[at]:
                labels.append(query[at + 1 : at + 1 + size].decode())
                at += 1 + size
            self.asked.append(name := ".".join(labels))
            if name not in self.ignored:
                self._socket.sendto(self._answer(name, query[:2], query[12 : at + 5]), sender)

    def _answer(self, name: str, ident: bytes, question: bytes) -> bytes:
        found = self.addresses.get(name, []) if question[-3] == _A else []
        flags = 0x8180 | (0 if name in self.addresses else _NO_SUCH_NAME)
        record = struct.pack(">HHHIH", 0xC00C, _A, 1, 60, 4)
        answers = b"".join(record + socket.inet_aton(each) for each in found)
        return ident + struct.pack(">5H", flags, 1, len(found), 0, 0) + question + answers
