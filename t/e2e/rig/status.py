"""An nginx's kafka_status, as Prometheus and the page read it."""

import http.client
import json
import re
import subprocess
from collections.abc import Callable
from typing import Any

from .host import DAEMONS, LOOPBACK, wait_for
from .nginx import Nginx
from .website import add_http

PREFIX = "nginx_kafka_"

_SAMPLE = re.compile(r"(\w+)\{(.*)\} (\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\[\\"n])*)"(?:,|$)')


class Metrics:
    def __init__(self, text: str) -> None:
        self.text = text
        self.samples: list[tuple[str, dict[str, str], float]] = []
        for line in text.split("\n")[:-1]:
            if not line.startswith("#"):
                found = _SAMPLE.fullmatch(line)
                assert found and not _LABEL.sub("", found[2]), line
                labels = {key: _unescape(value) for key, value in _LABEL.findall(found[2])}
                self.samples.append((found[1].removeprefix(PREFIX), labels, float(found[3])))

    def series(self, metric: str, /, **labels: str) -> list[tuple[dict[str, str], float]]:
        found = (it for it in self.samples if it[0] == metric)
        return [(own, value) for _, own, value in found if labels.items() <= own.items()]

    def __call__(self, metric: str, /, **labels: str) -> float | None:
        """The sum of the series with those labels, or None if there is none."""
        found = self.series(metric, **labels)
        return sum(value for _, value in found) if found else None


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], text)


class Status:
    """Adds the location to an nginx, from its next start or reload."""

    def __init__(self, nginx: Nginx, directives: str = "") -> None:
        location = f"location /kafka/ {{ kafka_status; {directives} }}"
        self.port = add_http(nginx, location, options="reuseport")
        self.url = f"http://{LOOPBACK}:{self.port}/kafka/"

    def ask(self, path: str, method: str = "GET", **headers: str) -> tuple[int, Any, bytes]:
        """The status, the headers and the body."""
        client = http.client.HTTPConnection(LOOPBACK, self.port, timeout=20)
        try:
            client.request(method, path, headers={"Connection": "close"} | headers)
            response = client.getresponse()
            return response.status, response.headers, response.read()
        finally:
            client.close()

    def read(self, leaf: str) -> str:
        status, _, body = self.ask(f"/kafka/{leaf}")
        assert status == 200, body
        return body.decode()

    def ready(self) -> tuple[int, str]:
        status, _, body = self.ask("/kafka/ready")
        return status, body.decode()

    def metrics(self) -> Metrics:
        return Metrics(self.read("metrics"))

    def services(self) -> list[dict[str, Any]]:
        return json.loads(self.read("status.json"))["services"]

    def cluster(self) -> dict[str, Any]:
        return self.services()[0]["cluster"]

    def wait_for(self, holds: Callable[[Metrics], object], what: str) -> Metrics:
        def attempt() -> Metrics | None:
            found = self.metrics()
            return found if holds(found) else None

        return wait_for(attempt, what)


def promtool(*arguments: object, text: str = "") -> None:
    """Fails on any complaint."""
    command = [str(each) for each in (DAEMONS / "usr/bin/promtool", *arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
