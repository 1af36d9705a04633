"""Sound bearer tokens, which a secured broker accepts if it was made with `tokens=True`."""

import functools
import json
import tempfile
import time
import uuid

from .sasl import OAUTHBEARER, User
from .tokens import AUDIENCE, ISSUER, encode, openssl


@functools.cache
def _key() -> bytes:
    return openssl("genrsa", "2048")


def jwks() -> str:
    modulus = openssl("rsa", "-noout", "-modulus", data=_key()).decode().partition("=")[2]
    key = {"kty": "RSA", "kid": "rig", "use": "sig", "alg": "RS256", "e": "AQAB"}
    return json.dumps({"keys": [key | {"n": encode(bytes.fromhex(modulus))}]})


def user(name: str | None = None, seconds: int = 3600) -> User:
    """A user, by default a new one, with a token that lasts so long."""
    name = name or f"u-{uuid.uuid4().hex[:12]}"
    now = int(time.time())
    header = {"alg": "RS256", "kid": "rig", "typ": "JWT"}
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": name, "iat": now, "exp": now + seconds}
    signed = ".".join(encode(json.dumps(each).encode()) for each in (header, claims))

    with tempfile.NamedTemporaryFile(buffering=0) as key:
        key.write(_key())
        signature = openssl("dgst", "-sha256", "-sign", key.name, data=signed.encode())
    return User(name, f"{signed}.{encode(signature)}", OAUTHBEARER)
