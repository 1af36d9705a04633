"""The client's side of SASL, step by step, and the forms in which brokers keep passwords."""

import hashlib
import hmac
import os
from base64 import b64decode, b64encode
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Self

from .errors import Error
from .wire import Connection

PLAIN = "PLAIN"
SCRAM_256 = "SCRAM-SHA-256"
SCRAM_512 = "SCRAM-SHA-512"
OAUTHBEARER = "OAUTHBEARER"
PASSWORD_MECHANISMS = (PLAIN, SCRAM_256, SCRAM_512)

ITERATIONS = 4096
_HASHES = {SCRAM_256: "sha256", SCRAM_512: "sha512"}

# Yields each of the client's messages, and is sent the server's answer to it.
Exchange = Generator[bytes, bytes, None]


@dataclass(frozen=True)
class User:
    """For OAUTHBEARER, the password is the token."""

    name: str
    password: str
    mechanism: str = SCRAM_256

    @property
    def principal(self) -> str:
        return f"User:{self.name}"

    def using(self, mechanism: str) -> Self:
        return replace(self, mechanism=mechanism)


class LoginError(Exception):
    def __init__(self, code: int, message: str | None = None) -> None:
        super().__init__(f"error {code}: {message}")
        self.code = code
        self.message = message


class Keys:
    """What RFC 5802 derives from a password."""

    def __init__(self, user: User, salt: bytes, iterations: int) -> None:
        self.hash = _HASHES[user.mechanism]
        self.salted = hashlib.pbkdf2_hmac(self.hash, user.password.encode(), salt, iterations)
        self.client = self.sign(self.salted, b"Client Key")
        self.server = self.sign(self.salted, b"Server Key")
        self.stored = hashlib.new(self.hash, self.client).digest()

    def sign(self, key: bytes, text: bytes) -> bytes:
        return hmac.digest(key, text, self.hash)


def users_line(user: User, iterations: int = ITERATIONS) -> str:
    """The line of a users file for the user's SCRAM mechanism."""
    salt = os.urandom(16)
    keys = Keys(user, salt, iterations)
    salt64, stored, server = (b64encode(each).decode() for each in (salt, keys.stored, keys.server))
    return f"{user.name}:{user.mechanism}${iterations}:{salt64}${stored}:{server}\n"


def users_file(*users: User) -> str:
    """A users file in which each user has both SCRAM credentials."""
    return "".join(users_line(user.using(each)) for user in users for each in _HASHES)


def attributes(message: bytes) -> dict[str, bytes]:
    """The parts of a SCRAM server's message, by their letters."""
    return {chr(part[0]): part[2:] for part in message.split(b",")}


def plain(user: User, authzid: str = "") -> Exchange:
    answer = yield f"{authzid}\0{user.name}\0{user.password}".encode()
    assert answer == b""


def scram(user: User, authzid: str = "", nonce: bytes = b"%(server)s") -> Exchange:
    """`nonce` is the final message's, made of the `client`'s and the whole of the `server`'s."""
    header = f"n,{'a=' + authzid if authzid else ''},".encode()
    name = user.name.replace("=", "=3D").replace(",", "=2C").encode()
    ours = os.urandom(12).hex().encode()
    first = b"n=%s,r=%s" % (name, ours)

    challenge = yield header + first
    offered = attributes(challenge)
    assert offered["r"].startswith(ours) and offered["r"] != ours, challenge

    keys = Keys(user, b64decode(offered["s"]), int(offered["i"]))
    final = b"c=%s,r=%s" % (b64encode(header), nonce % {b"client": ours, b"server": offered["r"]})
    signed = b",".join((first, challenge, final))
    proof = bytes(a ^ b for a, b in zip(keys.client, keys.sign(keys.stored, signed), strict=True))

    verdict = yield final + b",p=" + b64encode(proof)
    assert verdict == b"v=" + b64encode(keys.sign(keys.server, signed))


def oauthbearer(user: User, authzid: str = "") -> Exchange:
    header = f"n,{'a=' + authzid if authzid else ''},"
    complaint = yield f"{header}\x01auth=Bearer {user.password}\x01\x01".encode()
    if complaint:
        yield b"\x01"
        raise AssertionError(f"the login went on after {complaint!r}")


def exchange(user: User) -> Exchange:
    return {PLAIN: plain, OAUTHBEARER: oauthbearer}.get(user.mechanism, scram)(user)


def handshake(conn: Connection, mechanism: str, version: int = 1) -> None:
    if code := conn.call("SaslHandshake", version, mechanism=mechanism).error_code:
        raise LoginError(code)


def authenticate(conn: Connection, steps: Exchange, version: int | None = 2) -> int:
    """Runs an exchange, in raw tokens if `version` is None; returns the session's lifetime."""
    token = next(steps)
    while True:
        lifetime_ms = 0
        if version is None:
            conn.send_frame(token)
            answer = conn.receive_frame()
        else:
            reply = conn.call("SaslAuthenticate", version, auth_bytes=token)
            if reply.error_code != Error.NONE:
                raise LoginError(reply.error_code, reply.error_message)
            answer, lifetime_ms = reply.auth_bytes, reply.get("session_lifetime_ms", 0)
        try:
            token = steps.send(answer)
        except StopIteration:
            return lifetime_ms


def login(conn: Connection, user: User, version: int | None = 2) -> int:
    """Logs in, or in again, and returns the session's lifetime in milliseconds.

    `version` is SaslAuthenticate's; None means handshake v0 and raw tokens. A refusal raises
    `LoginError`, and a close `ClosedError`.
    """
    handshake(conn, user.mechanism, 0 if version is None else 1)
    return authenticate(conn, exchange(user), version)
