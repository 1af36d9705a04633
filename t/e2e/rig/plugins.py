"""nginx with a loadable plugin, and what tests ask of one."""

import json
import subprocess
import uuid
from pathlib import Path
from typing import Any

from . import sasl
from .broker import is_alive
from .errors import Error
from .host import BUILD, REPO, wait_for
from .nginx import Nginx
from .sasl import User
from .wire import Connection


def shipped(name: str) -> Path:
    return BUILD / "plugins" / f"kafka_{name}.so"


def build_probe(folder: Path, *defines: str) -> Path:
    """Compiles the plugin that does what its questions tell it to."""
    output = folder / f"{uuid.uuid4().hex}.so"
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE"]
    source = REPO / "t/e2e/plugins/probe.c"
    subprocess.run(["cc", *flags, *(f"-D{d}" for d in defines), "-o", output, source], check=True)
    return output


class Plugged(Nginx):
    """One worker with the plugin `it`, which `uses` puts to work on `port` and `tls_port`.

    `open_port` lets anyone do anything. Files in `options` are relative to `prefix`.
    """

    def __init__(self, plugin: Path, options: str = "", uses: str = "", **more: Any) -> None:
        super().__init__(workers=1, **more)
        self.plugin = plugin
        self.options = options
        self.uses = uses
        self.open_port = self.claim_port()

    def servers(self) -> str:
        ports = [f"{self.port}", f"{self.tls_port} ssl"]
        return f"""\
    kafka_plugin it {self.plugin} {self.options};
    kafka_audit_log {self.prefix}/audit.log;
    kafka_auth_delay 1ms;
{self.server_block(ports, self.uses)}
{self.server_block([f"{self.open_port}"])}"""

    def connect(
        self, tls: bool = False, server_name: str | None = None, timeout: float = 30
    ) -> Connection:
        return Connection(self.host, self.open_port, timeout=timeout)

    def config_error(self) -> str:
        """What `nginx -t` says, which must fail."""
        result = self.test_config()
        assert result.returncode == 1, result.stderr
        return result.stderr

    def audit(self, event: str) -> list[dict[str, Any]]:
        lines = (self.prefix / "audit.log").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def outcome(self, steps: sasl.Exchange, mechanism: str) -> str:
        """Tries a login. Gives its principal, or "refused: " and the reason, as audited."""
        with self.dial() as conn:
            conn.client_id = name = uuid.uuid4().hex
            sasl.handshake(conn, mechanism)
            try:
                sasl.authenticate(conn, steps)
                event = "login"
            except sasl.LoginError as error:
                assert error.code == Error.SASL_AUTHENTICATION_FAILED
                assert conn.is_closed()
                event = "login_failed"

        def entries() -> list[dict[str, Any]]:
            return [each for each in self.audit(event) if each["client_id"] == name]

        (entry,) = wait_for(entries, f"the audit log's {event}")
        return entry["principal"] if event == "login" else f"refused: {entry['reason']}"

    def attempt(self, user: User) -> str:
        return self.outcome(sasl.exchange(user), user.mechanism)

    def begin(self, mechanism: str, message: bytes) -> Connection:
        """Sends the first message of a login, and leaves the reply unread."""
        conn = self.dial()
        sasl.handshake(conn, mechanism)
        conn.send("SaslAuthenticate", 2, auth_bytes=message)
        return conn

    def wait_for_exit(self, pids: list[int]) -> None:
        def gone() -> bool:
            return not any(each.pid in pids and is_alive(each) for each in self.processes())

        wait_for(gone, "the old workers to exit", timeout=20)


def messages(*texts: bytes) -> sasl.Exchange:
    """An exchange that ignores what the server says."""
    for text in texts:  # noqa: UP028 - a tuple's iterator cannot be sent to
        yield text


def ask_about(conn: Connection, *topics: str) -> None:
    """Sends a request that needs Describe on each topic, and nothing else."""
    wanted = [{"name": name} for name in topics]
    conn.send("Metadata", 4, topics=wanted, allow_auto_topic_creation=False)


def allowed_topics(conn: Connection) -> set[str]:
    """Reads the reply to `ask_about`."""
    topics = conn.receive().topics
    return {each.name for each in topics if each.error_code != Error.TOPIC_AUTHORIZATION_FAILED}


def may_describe(conn: Connection, topic: str) -> bool:
    ask_about(conn, topic)
    return allowed_topics(conn) == {topic}
