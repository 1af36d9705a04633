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

MODULE = REPO / "t/go"
PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
RECORDS = os.environ.get("KGO_TEST_RECORDS", "500000")
SECONDS = 1500
RACES = 20

pytestmark = [pytest.mark.slow, pytest.mark.timeout(SECONDS + 300)]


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


class Suite:
    """The compiled tests, and the nodes that they run against."""

    def __init__(self, folder, nodes):
        self.program = folder / "kgo.test"
        self.nodes = nodes
        output("go", "test", "-C", MODULE, "-c", "-vet=off", "-o", self.program, PACKAGE)
        self.source = output("go", "list", "-C", MODULE, "-f", "{{.Dir}}", PACKAGE).strip()
        self.names = set(output(self.program, "-test.list=^(Test|Fuzz)").split())

    def run(self, folder, *options):
        """Returns the exit status and the report."""
        command = [self.program, "-test.v", f"-test.timeout={SECONDS}s", *options]
        report, log = folder / "report.txt", folder / "clients.log"
        with report.open("w") as out, log.open("w") as err:
            status = subprocess.call(
                command, cwd=self.source, env=environment(self.nodes), stdout=out, stderr=err
            )
        print(report.read_text(), f"The clients' logs, and any panic, are in {log}.")
        return status, report.read_text()


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    with Service() as service, LoginNodes(service=service) as nodes:
        service.answer = judge_unsigned_token
        yield Suite(tmp_path_factory.mktemp("franz"), nodes)


def test_all_pass_but_the_documented_ones(suite, tmp_path):
    left_out, skipping = documented("Not run") | documented("Races"), documented("Skips itself")
    assert left_out | skipping <= suite.names

    status, report = suite.run(tmp_path, f"-test.skip=^({'|'.join(left_out)})$")

    outcomes = {name: word for word, name in re.findall(r"--- (PASS|FAIL|SKIP): (\S+)", report)}
    others = {name: word for name, word in outcomes.items() if word != "PASS"}
    assert others == dict.fromkeys(skipping, "SKIP")
    assert suite.names - outcomes.keys() == left_out
    assert status == 0


def test_the_racing_one_fails_only_by_its_race(suite, tmp_path):
    """It stops polling once any two topics have given records, though it subscribes to three.

    A topic that was really withheld would keep it polling for 30 s, or fail every run.
    """
    (name,) = documented("Races")

    _, report = suite.run(tmp_path, f"-test.run=^{name}$", f"-test.count={RACES}")

    runs = re.findall(r"--- (PASS|FAIL): \S+ \(([\d.]+)s\)", report)
    failures = [float(seconds) for word, seconds in runs if word == "FAIL"]
    assert len(failures) < len(runs) == RACES
    assert len(failures) == report.count("did not consume from")
    assert all(seconds < 30 for seconds in failures)
