"""franz-go's own tests, from Go's module cache, against three nodes.

The compatibility page names the tests that do not pass, and is this test's only list of them.
"""

import json
import os
import re
import subprocess
import time
from base64 import urlsafe_b64decode

import pytest

from rig import sasl
from rig.cases import COMPATIBILITY
from rig.host import BUILD, REPO
from rig.nodes import Node, Nodes
from rig.secured import ALICE
from rig.service import Service, reply

PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
RECORDS = os.environ.get("KGO_TEST_RECORDS", "500000")
SECONDS = 1500


class LoginNode(Node):
    """Has one more plaintext listener, for SCRAM and for tokens that `service` vouches for."""

    def __init__(self, *arguments, service, **options):
        super().__init__(*arguments, **options)
        self.login_port = self.claim_port()
        users = self.prefix / "kafka.users"
        users.write_text(sasl.users_file(ALICE))
        self.stream = f"""
            kafka_plugin users password file={users};
            kafka_plugin tokens {BUILD}/plugins/kafka_http.so login={service.url};"""

    def login_address(self):
        return f"{self.host}:{self.login_port}"

    def servers(self):
        lines = [f"kafka_advertise {it.login_address()} node={it.node_id};" for it in self.peers()]
        lines += [f"kafka_sasl {sasl.SCRAM_256} users;", f"kafka_sasl {sasl.OAUTHBEARER} tokens;"]
        return f"{super().servers()}\n{self.server_block([f'{self.login_port}'], ' '.join(lines))}"


class LoginNodes(Nodes):
    node_class = LoginNode


def judge_unsigned_token(request):
    """The suite sends unsigned tokens, which Kafka takes by default and kafka_jwt.so never does."""
    claims = json.loads(urlsafe_b64decode(request.headers["Authorization"].split(".")[1] + "=="))
    if claims["exp"] < time.time():
        return reply(401)
    return reply(204, b"", f"X-Kafka-User: {claims['sub']}")


def documented(outcome):
    """The tests in the rows of the page that begin with `outcome`."""
    rows = re.findall(rf"(?m)^\| {outcome} \|.*", COMPATIBILITY.read_text())
    return {name for row in rows for name in re.findall(r"`(Test\S+)`", row)}


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def environment(nodes):
    logins = ",".join(each.login_address() for each in nodes)
    return {
        "KGO_SEEDS": nodes.bootstrap(),
        "KGO_TEST_RECORDS": RECORDS,
        "KGO_TEST_SCRAM": f"{ALICE.name}:{ALICE.password}",
        "KGO_TEST_SCRAM_SEEDS": logins,
        "KGO_TEST_OAUTH_SEEDS": logins,
    }


def run(program, source, not_run, nodes):
    """Returns the exit status and the report."""
    command = [program, "-test.v", f"-test.timeout={SECONDS}s"]
    command += [f"-test.skip=^({'|'.join(not_run)})$"]
    report, log = program.with_suffix(".report"), program.with_suffix(".log")
    with report.open("w") as out, log.open("w") as err:
        status = subprocess.call(
            command, cwd=source, env=environment(nodes), stdout=out, stderr=err
        )
    print(report.read_text(), f"The clients' logs, and any panic, are in {log}.")
    return status, report.read_text()


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 300)
def test_franz_go_passes_all_but_the_documented_tests(tmp_path):
    program = tmp_path / "kgo.test"
    output("go", "test", "-C", REPO / "t/go", "-c", "-vet=off", "-o", program, PACKAGE)
    source = output("go", "list", "-C", REPO / "t/go", "-f", "{{.Dir}}", PACKAGE).strip()
    known = set(output(program, "-test.list=^(Test|Fuzz)").split())
    not_run, skipping = documented("Not run"), documented("Skips itself")
    assert not_run | skipping <= known

    with Service() as service, LoginNodes(service=service) as nodes:
        service.answer = judge_unsigned_token
        status, report = run(program, source, not_run, nodes)

    outcomes = dict(re.findall(r"--- (?=\w+: (\S+) \()(PASS|FAIL|SKIP)", report))
    others = {name: outcome for name, outcome in outcomes.items() if outcome != "PASS"}
    assert others == dict.fromkeys(skipping, "SKIP")
    assert known - outcomes.keys() == not_run
    assert status == 0
