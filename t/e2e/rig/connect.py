"""One worker of Kafka Connect in distributed mode, with its REST listener on loopback."""

import contextlib
import http.client
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .applications import Application, properties
from .host import LOOPBACK, free_port, release_port

MAIN = "org.apache.kafka.connect.cli.ConnectDistributed"


class Worker(Application):
    def __init__(self, folder: Path, settings: Mapping[str, object]) -> None:
        self.port = free_port()
        own = {"listeners": f"http://{LOOPBACK}:{self.port}", "plugin.discovery": "service_load"}
        super().__init__(folder, "connect", MAIN, properties({**settings, **own}), alone=True)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        super().__exit__(kind, error, trace)
        release_port(self.port)

    def start(self) -> None:
        super().start()
        try:
            self.wait_for(self._healthy, "Connect to start")
        except BaseException as error:
            self.kill()
            error.add_note(self.log()[-6000:])
            raise

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Repeats what a rebalance has put off, and must then succeed."""

        def answered() -> tuple[int, Any] | None:
            status, reply = self._attempt(method, path, body)
            return None if status == http.client.CONFLICT else (status, reply)

        status, reply = self.wait_for(answered, f"an answer to {method} {path}")
        assert status < 300, (method, path, status, reply)
        return reply

    def states(self) -> dict[str, list[str]]:
        """By connector, its own state and then those of its tasks."""
        found = {}
        for name, each in self.call("GET", "/connectors?expand=status").items():
            parts = [each["status"]["connector"], *each["status"]["tasks"]]
            found[name] = [part["state"] for part in parts]
            assert "FAILED" not in found[name], each
        return found

    def _healthy(self) -> bool:
        with contextlib.suppress(ConnectionError):
            return self._attempt("GET", "/health")[0] == http.client.OK
        return False

    def _attempt(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.port, 100)) as conn:
            text = None if body is None else json.dumps(body)
            conn.request(method, path, text, {"Content-Type": "application/json"})
            reply = conn.getresponse()
            data = reply.read()
        is_json = data and reply.headers.get_content_type() == "application/json"
        return reply.status, json.loads(data) if is_json else data
