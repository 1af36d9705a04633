"""The manual's security page, run as it is written."""

import json
import re
import shlex
import ssl
import subprocess

import pytest

from rig import access, api, sasl
from rig.host import BUILD, REPO, wait_for
from rig.observe import answers
from rig.sasl import SCRAM_512, User
from rig.wire import Connection

PAGE = (REPO / "docs/security.md").read_text()
SOURCE = REPO / "ngx_kafka_module"


def block(language):
    (text,) = re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return text


def commands(program):
    return re.findall(rf"(?m)^    (?:echo hello \| )?({program} .*)$", PAGE)


def user(name):
    return User(name, f"{name}-secret", SCRAM_512)


class Site:
    """The hardened example, with only its folders and its address changed."""

    def __init__(self, nginx):
        self.nginx = nginx
        (nginx.prefix / "fullchain.pem").write_text(nginx.certificate.read_text())
        (nginx.prefix / "key.pem").write_text(nginx.key.read_text())
        (nginx.prefix / "kafka.acl").write_text(block("text"))
        for command in commands("ngx-kafka"):
            *_, name = arguments = shlex.split(self.moved(command))[1:]
            typed = f"{user(name).password}\n".encode()
            subprocess.run([BUILD / "ngx-kafka", *arguments], input=typed, check=True)
            self.write_client_file(user(name))
        nginx.config = nginx.preamble() + self.moved(block("nginx"))

    def moved(self, text):
        text = re.sub(r"/(etc|var)/[\w/]+/", f"{self.nginx.prefix}/", text)
        text, address = text.replace("kafka.example.com:", ""), self.nginx.address(tls=True)
        assert "example" not in text
        return re.sub(r"(?<=[ =])9093\b", address, text)

    def write_client_file(self, who):
        text = self.moved(block("properties")).replace("=orders", f"={who.name}")
        text = text.replace("PASSWORD", who.password)
        trust = f"ssl.ca.location={self.nginx.certificate}\n"
        (self.nginx.prefix / f"{who.name}.conf").write_text(text + trust)

    def connect(self, who):
        context = ssl.create_default_context(cafile=self.nginx.certificate)
        conn = Connection(self.nginx.host, self.nginx.tls_port, context)
        try:
            sasl.login(conn, who)
        except BaseException:
            conn.close()
            raise
        return conn

    def accepts(self, who):
        try:
            self.connect(who).close()
        except (sasl.LoginError, OSError):
            return False
        return True

    def run(self, command):
        return subprocess.run(
            shlex.split(command),
            cwd=self.nginx.prefix,
            input="hello\n",
            capture_output=True,
            text=True,
            timeout=60,
        )

    def audited(self, event):
        lines = (self.nginx.prefix / "kafka-audit.log").read_text().split("\n")[:-1]
        return [each for each in map(json.loads, lines) if each["event"] == event]


@pytest.fixture
def site(make_nginx):
    made = Site(make_nginx())
    checked = made.nginx.test_config()
    assert checked.returncode == 0 and "[warn]" not in checked.stderr, checked.stderr
    made.nginx.start(ready=False)
    wait_for(lambda: made.accepts(user("admin")), "the example to serve")
    return made


def test_kcat_writes_and_reads_through_the_hardened_example(site):
    write, read = commands("kcat")
    with site.connect(user("admin")) as conn:
        api.create_topic(conn, name="orders.new")

    written = site.run(write)
    assert written.returncode == 0, written.stderr
    consumed = site.run(read)
    assert (consumed.returncode, consumed.stdout) == (0, "hello\n"), consumed.stderr

    assert "authorization failed" in site.run(write.replace("orders.conf", "billing.conf")).stderr
    log = site.nginx.prefix / "kafka.log"
    line = r'"User:orders" "rdkafka" \d+ client\n'
    wait_for(lambda: re.search(line, log.read_text()), "the writer's line in the access log")


def test_the_hardened_example_refuses_a_wrong_password(site):
    site.write_client_file(User("orders", "wrong", SCRAM_512))

    result = site.run("kcat -F orders.conf -L -m 2")

    assert result.returncode != 0 and "Authentication failed" in result.stderr
    assert {each["user"] for each in site.audited("login_failed")} == {"orders"}


def test_the_audit_log_has_the_lines_that_the_page_shows(site):
    site.run("kcat -F orders.conf -L -t payroll")

    for shown in map(json.loads, block("json").splitlines()):
        written = site.audited(shown["event"])[-1]
        shown |= {"time": written["time"], "address": site.nginx.host}
        assert list(written.items()) == list(shown.items())


def test_a_deleted_stored_user_keeps_its_connection_until_a_reload(site):
    carol = user("carol")
    with site.connect(user("admin")) as admin:
        access.alter_credentials(admin, upsertions=[access.upsertion(carol)])
        wait_for(lambda: site.accepts(carol), "carol to be let in")

        with site.connect(carol) as conn:
            access.alter_credentials(admin, deletions=[{"name": carol.name, "mechanism": 2}])
            assert not site.accepts(carol)
            assert answers(conn)
            site.nginx.reload()
            assert conn.is_closed()


def test_the_page_says_what_each_api_needs():
    table = "\n".join(re.findall(r"\| API \| Needs \|\n\S+\n(.*?)\n\n", PAGE, re.DOTALL))
    listed = [name for row in table.splitlines() for name in re.findall(r"\w+", row.split("|")[1])]
    rows = re.findall(r"(?m)^ACCESS\((\w+),", (SOURCE / "session/access.def").read_text())
    assert sorted(listed) == sorted(rows)


def test_the_manual_has_every_directive_variable_and_close_reason():
    page = (REPO / "docs/directives.md").read_text()
    listener = (SOURCE / "nginx/ngx_kafka_listener.c").read_text()
    variables = (SOURCE / "nginx/ngx_kafka_variables.c").read_text()
    name = r'ngx_string\("(\w+)"\)'

    assert set(re.findall(r"(?m)^### (kafka\w*)$", page)) == set(re.findall(name, listener))
    assert re.findall(r"(?m)^\| `\$(\w+)` \|", page) == re.findall(name, variables)
    reasons = re.findall(r'\[KF_CLOSED_\w+\] = "(\w+)"', variables)
    assert re.findall(r"(?m)^\| `(\w+)` \|.* \| \d{3}\b.*\|$", page) == [*dict.fromkeys(reasons)]
