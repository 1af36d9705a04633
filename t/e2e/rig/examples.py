"""Runs a file of docs/examples/, with only its hosts, ports and folders moved."""

import os
import re
import resource
import shutil
from collections.abc import Mapping

from .authority import Identity
from .gateway import Gateway
from .host import LOOPBACK, MODULE, REPO
from .nginx import stream_module
from .website import temporary_paths

EXAMPLES = REPO / "docs/examples"
DOMAIN = "kafka.example.com"


class Example(Gateway):
    """Each file that the example names is in `prefix`, where its certificates are already.

    Port 9092 becomes `port`, and 443 and 9093 become `tls_port`. `text` may be changed until
    `launch`.
    """

    def __init__(self, name: str) -> None:
        self.text = (EXAMPLES / name).read_text()
        super().__init__([], nodes=range(11), domain=DOMAIN)

        base = self.base_port(self.port)
        self.ports = {9092: self.port, 443: self.tls_port, 9093: self.tls_port}
        self.ports |= {9100: base, 9110: base + 10}
        self.ports |= {each: self.claim_port() for each in (8080, 8443, 9094, 9443)}

        (self.prefix / "error.log").symlink_to(self.error_log)
        (self.prefix / "modules").mkdir()
        for module in stream_module(), MODULE:
            (self.prefix / "modules" / module.name).symlink_to(module)
        self.install(self.identity, "fullchain.pem", "key.pem")
        self.install(self.identity, "wildcard.pem", "wildcard.key")

    def install(self, identity: Identity, certificate: str, key: str) -> None:
        shutil.copy(identity.certificate, self.prefix / certificate)
        shutil.copy(identity.key, self.prefix / key)

    def moved(self, text: str) -> str:
        """A command or a file of the manual, with this example's ports and folder."""
        ports = "|".join(map(str, self.ports))
        text = re.sub(rf"\b({ports})\b", lambda found: str(self.ports[int(found[0])]), text)
        return re.sub(r"(?<=[ =])/(etc|run|var)/(\w+/)*", f"{self.prefix}/", text)

    def launch(self, hosts: Mapping[str, str] | None = None) -> None:
        """Starts it, once `nginx -t` has no warning. `hosts` are patterns and their stand-ins."""
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        text = self.moved(self.text)
        changes = {
            **(hosts or {}),
            r"(listen +)(\d+[ ;-])": rf"\g<1>{self.host}:\2",
            r"(worker_processes) auto": rf"\1 {self.workers}",
            r"http \{": f"http {{ access_log off; {temporary_paths(self)}",
        }
        for pattern, replacement in changes.items():
            text = re.sub(pattern, replacement, text)

        text = re.sub(r"(?<=_nofile )\d+", lambda found: str(min(int(found[0]), most_files)), text)
        if os.geteuid() != 0:
            text = re.sub(r"(?m)^user .*", "", text)
        assert not re.search(r"(?m)^[^#]*?(\.internal|listen +(?!127\.| ))", text), text

        self.config = text + "daemon off; env ASAN_OPTIONS; env UBSAN_OPTIONS;\n"
        checked = self.test_config()
        assert checked.returncode == 0 and "[warn]" not in checked.stderr, checked.stderr
        self.start()

    def launch_before(self, *servers: str, host: str = LOOPBACK) -> None:
        """Starts a proxy, with `servers` for b1, b2 and so on. `host` is what it advertises."""
        hosts = {rf"b{n}\.corp\.internal:\d+": each for n, each in enumerate(servers, 1)}
        self.launch(hosts | {rf"(?<=kafka_advertise ){DOMAIN}": host})
