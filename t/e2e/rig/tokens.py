"""Keys and JSON Web Tokens, made with the `openssl` command."""

import hmac
import json
import os
import subprocess
import time
from base64 import urlsafe_b64encode
from pathlib import Path
from typing import Any

ISSUER = "https://id.example.com"
AUDIENCE = "kafka"

_COORDINATE_LEN = {"P-256": 32, "P-384": 48, "P-521": 66}


def encode(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def openssl(*arguments: object, data: bytes = b"") -> bytes:
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, input=data, check=True, capture_output=True).stdout


def _present(members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}


def claims(**changes: Any) -> bytes:
    """Good claims for alice, but for `changes`; None removes one."""
    good = {"iss": ISSUER, "aud": AUDIENCE, "sub": "alice", "exp": int(time.time()) + 3600}
    return json.dumps(_present(good | changes)).encode()


def key_set(*keys: dict[str, Any]) -> bytes:
    return json.dumps({"keys": keys}, indent=1).encode()


class Key:
    """`kind` is the bits of an RSA key, the name of a curve, or the bytes of a secret."""

    def __init__(self, folder: Path, kid: str, kind: int | str | bytes = "P-256") -> None:
        self.kid = kid
        self.kind = kind
        self.file = folder / f"{os.urandom(8).hex()}.pem"

        if isinstance(kind, bytes):
            self.algorithm = "HS256"
            self._members = {"kty": "oct", "k": encode(kind)}
        elif isinstance(kind, int):
            self.algorithm = "RS256"
            openssl("genrsa", "-out", self.file, kind)
            modulus = openssl("rsa", "-in", self.file, "-noout", "-modulus").split(b"=")[1]
            number = encode(bytes.fromhex(modulus.decode()))
            self._members = {"kty": "RSA", "n": number, "e": "AQAB"}
        else:
            self.algorithm = f"ES{kind[2:]}".replace("521", "512")
            curve = f"ec_paramgen_curve:{kind}"
            openssl("genpkey", "-algorithm", "EC", "-pkeyopt", curve, "-out", self.file)
            size = _COORDINATE_LEN[kind]
            point = self.public("DER")[-2 * size :]
            x, y = encode(point[:size]), encode(point[size:])
            self._members = {"kty": "EC", "crv": kind, "x": x, "y": y}

    def public(self, form: str = "PEM") -> bytes:
        return openssl("pkey", "-in", self.file, "-pubout", "-outform", form)

    def jwk(self, **changes: Any) -> dict[str, Any]:
        return _present({"kid": self.kid} | self._members | changes)

    def token(self, body: bytes | None = None, raw_header: bytes = b"", **header: Any) -> str:
        header = _present({"alg": self.algorithm, "kid": self.kid} | header)
        parts = raw_header or json.dumps(header).encode(), claims() if body is None else body
        signed = ".".join(map(encode, parts))
        return f"{signed}.{encode(self._sign(header['alg'], signed.encode()))}"

    def _sign(self, algorithm: str, data: bytes) -> bytes:
        digest = f"sha{algorithm[2:]}"
        if isinstance(self.kind, bytes):
            return hmac.digest(self.kind, data, digest)

        options = ["-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:digest"]
        options = options if algorithm.startswith("PS") else []
        signature = openssl("dgst", f"-{digest}", "-sign", self.file, *options, data=data)
        if isinstance(self.kind, int):
            return signature

        lines = openssl("asn1parse", "-inform", "DER", data=signature).splitlines()[1:]
        numbers = [int(line.rsplit(b":", 1)[1], 16) for line in lines]
        return b"".join(each.to_bytes(_COORDINATE_LEN[self.kind]) for each in numbers)
