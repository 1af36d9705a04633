"""Real clients behind one interface. They assign partitions and join no group.

All but kcat are small programs, in t/e2e/clients/ and t/java/, with one command line:

    write ADDRESS CERTIFICATE TOPIC FIRST_PARTITION CODEC,...    a partition for each codec
    read  ADDRESS CERTIFICATE TOPIC PARTITIONS RECORDS           from the start of each

CERTIFICATE is `-` for plaintext. A record is a line of words: key, value, then each header's name
and value, each as `x` and hex digits, or `-` for null. `read` puts the partition, the offset and
the timestamp in front.

To log in, a program takes LOGIN_MECHANISM, LOGIN_NAME and LOGIN_PASSWORD from its environment, or
if it is Java, the file in LOGIN_PROPERTIES.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from .broker import Broker
from .host import KAFKA_PYTHON_2, REPO
from .kafka import java
from .records import Record
from .sasl import User
from .secured import ADMIN, Secured

ByPartition = dict[int, list[Record]]


def run(command: Sequence[object], text: str = "", env: Mapping[str, str] | None = None) -> str:
    """Runs a program that must succeed, with `text` as its input, and returns its output."""
    result = subprocess.run(
        [str(each) for each in command],
        input=text,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert result.returncode == 0, f"{command}:\n{result.stderr[-4000:]}"
    return result.stdout


def librdkafka_settings(broker: Broker, tls: bool = False, user: User = ADMIN) -> dict[str, str]:
    """How librdkafka reaches the broker. As elsewhere, `user` counts only on a secured one."""
    protocol = "SSL" if tls else "PLAINTEXT"
    settings = {"bootstrap.servers": broker.address(tls), "security.protocol": protocol}
    if tls:
        settings["ssl.ca.location"] = str(broker.certificate)
    if isinstance(broker, Secured):
        settings["security.protocol"] = f"SASL_{protocol}"
        settings["sasl.mechanism"] = user.mechanism
        settings["sasl.username"] = user.name
        settings["sasl.password"] = user.password
    return settings


def login_environment(broker: Broker, tls: bool, user: User) -> dict[str, str]:
    if not isinstance(broker, Secured):
        return {}
    return {
        "LOGIN_MECHANISM": user.mechanism,
        "LOGIN_NAME": user.name,
        "LOGIN_PASSWORD": user.password,
        "LOGIN_PROPERTIES": str(broker.client_properties(user, tls)),
    }


def kcat(
    broker: Broker, *arguments: object, tls: bool = False, text: str = "", user: User = ADMIN
) -> str:
    settings = librdkafka_settings(broker, tls, user)
    return run(["kcat", *(f"-X{key}={value}" for key, value in settings.items()), *arguments], text)


class Program:
    def __init__(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        self.command = command
        self.env = env
        self.user = ADMIN

    def write(
        self,
        broker: Broker,
        tls: bool,
        topic: str,
        first_partition: int,
        codecs: Sequence[str],
        records: Sequence[Record],
    ) -> None:
        text = ""
        for each in records:
            headers = (part for name, value in each.headers for part in (name.encode(), value))
            fields = (each.key, each.value, *headers)
            text += " ".join("-" if data is None else f"x{data.hex()}" for data in fields) + "\n"
        self._run("write", broker, tls, topic, first_partition, ",".join(codecs), text=text)

    def read(
        self, broker: Broker, tls: bool, topic: str, partitions: int, count: int
    ) -> ByPartition:
        found = defaultdict(list)
        for line in self._run("read", broker, tls, topic, partitions, count).splitlines():
            words = line.split()
            partition, offset, timestamp = map(int, words[:3])
            key, value, *rest = (None if w == "-" else bytes.fromhex(w[1:]) for w in words[3:])
            found[partition].append(Record(value, key, _headers(rest), timestamp, offset))
        return found

    def _run(self, action: str, broker: Broker, tls: bool, *rest: object, text: str = "") -> str:
        target = broker.address(tls), broker.certificate if tls else "-"
        env = {**(self.env or {}), **login_environment(broker, tls, self.user)}
        return run([*self.command, action, *target, *rest], text, env)


class Kcat:
    """Takes text without newlines or `|`, and no record with one null and one empty field."""

    user = ADMIN

    def write(
        self,
        broker: Broker,
        tls: bool,
        topic: str,
        first_partition: int,
        codecs: Sequence[str],
        records: Sequence[Record],
    ) -> None:
        for partition, codec in enumerate(codecs, first_partition):
            # Headers, and whether empty means null, are options of a whole run.
            for each in records:
                options = ["-P", "-t", topic, "-p", partition, "-z", codec, "-K|"]
                options += ["-Z"] if None in (each.key, each.value) else []
                options += [f"-H{name}={(value or b'').decode()}" for name, value in each.headers]
                line = b"%s|%s\n" % (each.key or b"", each.value or b"")
                kcat(broker, *options, tls=tls, text=line.decode(), user=self.user)

    def read(
        self, broker: Broker, tls: bool, topic: str, partitions: int, count: int
    ) -> ByPartition:
        found = defaultdict(list)
        options = ["-C", "-t", topic, "-o", "beginning", "-c", count, "-J", "-X", "check.crcs=true"]
        for line in kcat(broker, *options, tls=tls, user=self.user).splitlines():
            m = json.loads(line)
            fields = m["key"], m["payload"], *m.get("headers", [])
            key, value, *rest = (None if text is None else text.encode() for text in fields)
            found[m["partition"]].append(Record(value, key, _headers(rest), m["ts"], m["offset"]))
        return found


def _headers(flat: Sequence[Any]) -> tuple[tuple[str, bytes | None], ...]:
    return tuple((name.decode(), value) for name, value in zip(flat[::2], flat[1::2], strict=True))


def clients() -> dict[str, Program | Kcat]:
    folder = REPO / "t/e2e/clients"
    kafka_python = [sys.executable, folder / "with_kafka_python.py"]
    old = {"PYTHONPATH": str(KAFKA_PYTHON_2), "KAFKA_PYTHON_VERSION": "2.0."}
    return {
        "kcat": Kcat(),
        "confluent-kafka": Program([sys.executable, folder / "with_confluent_kafka.py"]),
        "kafka-python-2.0": Program(kafka_python, old),
        "kafka-python-3": Program(kafka_python, {"KAFKA_PYTHON_VERSION": "3."}),
        "java": Program(java(REPO / "t/java/Records.java")),
    }
