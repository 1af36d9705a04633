"""A certificate authority for client certificates."""

import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own = self._make("/CN=Test CA")
        self.certificate = self._own.certificate

    def issue(self, subject: str, *options: object) -> Identity:
        """`subject` is as `openssl req -subj` takes it, and `options` go to that command."""
        signer = "-CA", self._own.certificate, "-CAkey", self._own.key
        return self._make(subject, *signer, "-addext", "basicConstraints=CA:FALSE", *options)

    def _make(self, subject: str, *options: object) -> Identity:
        stem = self.folder / uuid.uuid4().hex
        made = Identity(stem.with_suffix(".pem"), stem.with_suffix(".key"))
        command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-utf8", "-subj", subject]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-out", str(made.certificate), "-keyout", str(made.key), *map(str, options)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return made
