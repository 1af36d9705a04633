"""What kafka_plugin.h promises, as plugins/probe.c sees it, and the manual's example."""

import re
import shutil
import ssl
import subprocess
from contextlib import ExitStack, closing

import pytest

from rig import api, records, sasl
from rig.api import unique_name
from rig.authority import Authority
from rig.errors import Error
from rig.host import LOOPBACK, REPO, temp_folder, wait_for
from rig.plugins import Plugged, allowed_topics, ask_about, build_probe, may_describe, messages
from rig.sasl import PLAIN, User
from rig.wire import Connection

PROBE = "PROBE"
LOGS_IN = f"kafka_sasl {PROBE} it;"
AUTHORIZES = "kafka_authorize it;"
ALICE = "User:alice"


@pytest.fixture(scope="module")
def folder():
    made = temp_folder("plugins")
    yield made
    shutil.rmtree(made)


@pytest.fixture(scope="module")
def logins(probe):
    with Plugged(probe, "gates=.", LOGS_IN) as nginx:
        yield nginx


@pytest.fixture(scope="module")
def rules(probe):
    with Plugged(probe, "gates=.", AUTHORIZES) as nginx:
        yield nginx


def order(words):
    return f"{words}-{unique_name()}"


def attempt(nginx, *orders):
    return nginx.outcome(messages(*(each.encode() for each in orders)), PROBE)


def events(nginx, name):
    return re.findall(rf"(asked|working|answered|ended) {name}\.", nginx.log())


def open_gate(nginx, name):
    (nginx.prefix / name).touch()


@pytest.mark.parametrize("way", ["now", "later", "offload"])
def test_login_of_several_rounds_ends_once(logins, way):
    name = order(way)
    with logins.dial() as conn:
        sasl.handshake(conn, PROBE)
        for number in 1, 2, 3:
            answer = conn.call("SaslAuthenticate", 2, auth_bytes=f"round-twice-{name}".encode())
            assert answer.auth_bytes == b"round %d" % number
        assert conn.call("SaslAuthenticate", 2, auth_bytes=name.encode()).error_code == Error.NONE
        assert may_describe(conn, "topic")

    logins.wait_for_log(f"ended {name}")
    assert len(logins.log_lines(f"ended .*{name}")) == 1


@pytest.mark.parametrize("way", ["now", "later", "offload"])
def test_second_answer_is_dropped(logins, rules, way):
    assert attempt(logins, f"{way}-twice") == ALICE
    assert attempt(logins, f"{way}-deny-twice").startswith("refused")
    with rules.dial() as conn:
        assert not may_describe(conn, f"{way}-deny-twice")


@pytest.mark.parametrize("words", ["zero", "sizeless", "strange", "fail", "later-zero"])
def test_unsound_answer_denies(logins, rules, words):
    assert attempt(logins, words).startswith("refused")
    with rules.dial() as conn:
        assert not may_describe(conn, words)


@pytest.mark.parametrize("words", ["nameless", "long"])
def test_login_needs_a_sound_name(logins, words):
    assert attempt(logins, words).startswith("refused")


def test_authorization_has_no_rounds(rules):
    with rules.dial() as conn:
        assert not may_describe(conn, "round")


def test_failure_is_logged_on_one_line(logins):
    attempt(logins, "fail")
    assert logins.log_lines(r"\[error\].*told.+to fail")


def test_members_beyond_an_answers_size_are_not_read(logins):
    assert attempt(logins, "expired") == "refused: the credential has expired"
    with logins.dial() as conn:
        sasl.handshake(conn, PROBE)
        assert sasl.authenticate(conn, messages(b"older-expired")) == 0


def test_answer_after_a_disconnect_reaches_nobody(logins):
    gone, other = order("held"), order("held-deny")
    with logins.begin(PROBE, gone.encode()):
        logins.wait_for_log(f"asked {gone}")
    logins.wait_for_log(f"ended {gone}")

    with logins.begin(PROBE, other.encode()) as conn:
        logins.wait_for_log(f"asked {other}")
        open_gate(logins, gone)
        logins.wait_for_log(f"answered {gone}")
        open_gate(logins, other)
        assert conn.receive().error_code == Error.SASL_AUTHENTICATION_FAILED

    assert events(logins, gone) == ["asked", "ended", "answered"]


def test_disconnect_between_rounds_ends_the_exchange(logins):
    name = order("round")
    with logins.begin(PROBE, name.encode()) as conn:
        conn.receive()
    logins.wait_for_log(f"ended {name}")
    assert events(logins, name).count("ended") == 1


def test_end_waits_for_offloaded_work_and_work_is_skipped_once_over(logins):
    busy, queued = order("offload-held"), order("offload")
    with logins.begin(PROBE, busy.encode()):
        logins.wait_for_log(f"working {busy}")
        with logins.begin(PROBE, queued.encode()):
            logins.wait_for_log(f"asked {queued}")
    assert attempt(logins, "now") == ALICE

    open_gate(logins, busy)
    logins.wait_for_log(f"ended {busy}")
    logins.wait_for_log(f"ended {queued}")
    assert events(logins, busy) == ["asked", "working", "answered", "ended"]
    assert events(logins, queued) == ["asked", "ended"]


def test_silence_denies_at_the_deadline(probe):
    deadline = "kafka_auth_timeout 1s;"
    with Plugged(probe, "gates=.", LOGS_IN + AUTHORIZES, server=deadline) as nginx:
        with nginx.begin(PROBE, b"silent") as conn:
            assert conn.is_closed() or conn.receive().error_code != Error.NONE
        nginx.wait_for_log("ended silent")

        with nginx.begin(PROBE, b"now") as conn:
            conn.receive()
            ask_about(conn, "held-cached", "quick")
            assert allowed_topics(conn) == {"quick"}
            open_gate(nginx, "held-cached")
            nginx.wait_for_log("answered held-cached")
            assert not may_describe(conn, "deny")

        assert events(nginx, "silent").count("ended") == 1
        assert events(nginx, "held-cached") == ["asked", "ended", "answered"]


def test_login_cannot_go_on_for_ever(logins):
    assert attempt(logins, *["round"] * 15, "now") == ALICE
    assert attempt(logins, *["round"] * 16, "now") == "refused: the login takes over 16 rounds"


def test_failed_start_denies(probe):
    with Plugged(probe, "start=no", LOGS_IN) as nginx:
        assert attempt(nginx, "now").startswith("refused")

        nginx.uses = AUTHORIZES
        nginx.reload()
        with nginx.dial() as conn:
            assert not may_describe(conn, "now")
        assert events(nginx, "now") == []


@pytest.mark.parametrize("way", ["now", "later"])
def test_only_answers_with_cache_ms_are_reused(rules, way):
    fresh, cached, denied = order(way), order(f"{way}-cached"), order(f"{way}-cached-deny")
    with rules.dial() as conn:
        for _ in range(3):
            ask_about(conn, fresh, cached, denied)
            assert allowed_topics(conn) == {fresh, cached}

    assert events(rules, fresh).count("asked") >= 3
    assert events(rules, cached).count("asked") == events(rules, denied).count("asked") == 1


@pytest.mark.parametrize("words", ["held", "held-cached"])
def test_deferred_authorization_keeps_the_order_of_requests(rules, words):
    with rules.connect() as admin, rules.dial() as conn:
        slow = api.create_topic(admin, name=order(words))
        quick = api.create_topic(admin, name=order("now"))
        topics = [slow, quick, slow, quick, slow]
        for topic in topics:
            conn.send("Produce", 11, **api.produce_request(topic, records.batch([b"x"])))

        rules.wait_for_log(f"asked {slow.name}")
        with rules.dial() as other:
            assert may_describe(other, quick.name)
        assert api.end_offset(admin, slow) == api.end_offset(admin, quick) == 0

        open_gate(rules, slow.name)
        results = [conn.receive().responses[0].partition_responses[0] for _ in topics]
        assert [each.base_offset for each in results] == [0, 0, 1, 1, 2]


def test_disconnect_ends_an_authorization(rules):
    name = order("held")
    with rules.dial() as conn:
        ask_about(conn, name)
        rules.wait_for_log(f"asked {name}")
    rules.wait_for_log(f"ended {name}", timeout=5)
    assert events(rules, name) == ["asked", "ended"]


def test_overload_denies(probe):
    nginx = Plugged(probe, "gates=.", AUTHORIZES, server="kafka_auth_timeout 5m;")
    with nginx, ExitStack() as stack:
        with nginx.dial() as conn:
            ask_about(conn, "offload-held")
            nginx.wait_for_log("working offload-held")

        flood = [stack.enter_context(nginx.dial()) for _ in range(1024 // 16)]
        for client, conn in enumerate(flood):
            ask_about(conn, *(f"offload-{client}-{each}" for each in range(16)))
        wait_for(lambda: len(nginx.log_lines(r"asked offload-\d")) == 1024, "a full queue")

        last = stack.enter_context(nginx.dial())
        assert not may_describe(last, "offload-last")

        open_gate(nginx, "offload-held")
        assert all(len(allowed_topics(conn)) == 16 for conn in flood)
        assert may_describe(last, "offload-last")


def test_plugin_maps_certificates(probe):
    nginx = Plugged(probe, "gates=. principal_prefix=Device:")
    authority = Authority(nginx.prefix)
    nginx.uses = f"""kafka_ssl_principal it; {AUTHORIZES}
        ssl_verify_client on; ssl_client_certificate {authority.certificate};"""

    def connect(identity):
        context = ssl.create_default_context(cafile=nginx.certificate)
        context.load_cert_chain(identity.certificate, identity.key)
        return Connection(LOOPBACK, nginx.tls_port, context)

    with nginx:
        identity = authority.issue("/O=Acme/CN=held")
        with connect(identity) as conn:
            ask_about(conn, "topic")
            nginx.wait_for_log("asked CN=held,O=Acme")
            open_gate(nginx, "CN=held,O=Acme")
            assert allowed_topics(conn) == {"topic"}

        der = ssl.PEM_cert_to_DER_cert(identity.certificate.read_text())
        assert nginx.log_lines(f"certificate of {len(der)} bytes, verified 1")
        assert nginx.log_lines(f"principal Device:alice at {LOOPBACK}")

        with connect(authority.issue("/CN=deny")) as conn:
            ask_about(conn, "unseen")
            assert conn.is_closed()
        assert events(nginx, "unseen") == []


def test_every_exchange_ends_when_a_worker_exits(probe):
    with Plugged(probe, "gates=.", LOGS_IN + AUTHORIZES) as nginx:
        with nginx.begin(PROBE, b"held-login"), nginx.begin(PROBE, b"now") as conn:
            conn.receive()
            ask_about(conn, "held-access")
            nginx.wait_for_log("asked held-access")
            nginx.stop()
        for name in "held-login", "held-access":
            assert events(nginx, name).count("ended") == 1


def test_offload_threads_are_gone_before_stop(probe):
    with Plugged(probe, "", LOGS_IN) as nginx:
        assert attempt(nginx, "offload-linger") == ALICE
        nginx.stop()
        assert nginx.log_lines("stopping with 0 lingering")


def test_members_beyond_a_plugins_size_are_not_called(folder):
    with Plugged(build_probe(folder, "OLDER"), "", LOGS_IN) as nginx:
        assert attempt(nginx, "now") == ALICE
        nginx.uses = AUTHORIZES
        assert "authoriz" in nginx.config_error()
        assert events(nginx, "now") == ["asked", "answered"]


def test_unfit_plugin_stops_nginx_t(folder, probe):
    with closing(Plugged(probe, "", LOGS_IN)) as nginx:
        for plugin, complaint in [
            (build_probe(folder, "MAJOR=2"), "version 2"),
            (build_probe(folder, "SYMBOL=other"), "kafka_plugin"),
            (build_probe(folder, "SIZE=0"), "nginx.conf:"),
            (folder / "missing.so", "No such file"),
            (nginx.certificate, "ELF"),
        ]:
            nginx.plugin = plugin
            assert complaint in nginx.config_error(), plugin

        nginx.plugin, nginx.options = probe, "unknown=1"
        assert "nginx.conf:" in nginx.config_error()
        nginx.options, nginx.uses = "", "kafka_sasl PLAIN it;"
        assert "PLAIN" in nginx.config_error()


def layout(header, folder):
    """Each struct's size, each member's offset and size, and each enumerator's value."""
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    facts = re.findall(r"^    (KAFKA_\w+)", text, re.MULTILINE)
    for body, struct in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        facts.append(f"sizeof({struct})")
        for declaration in body.split(";")[:-1]:
            member = re.search(r"\(\*(\w+)\)|(\w+)$", declaration)[0].strip("(*)")
            facts += [f"offsetof({struct}, {member})", f"sizeof((({struct} *) 0)->{member})"]

    lines = "".join(f'printf("%zu ", (size_t) {fact});' for fact in facts)
    source = f'#include "{header}"\n#include <stdio.h>\nint main(void) {{ {lines} }}'
    subprocess.run(["cc", "-xc", "-o", folder / "layout", "-"], input=source.encode(), check=True)
    numbers = subprocess.check_output(folder / "layout").split()
    return dict(zip(facts, map(int, numbers), strict=True))


def test_header_keeps_the_layout_of_version_1(folder):
    frozen = layout(REPO / "t/e2e/plugins/v1/kafka_plugin.h", folder)
    current = layout(REPO / "plugins/kafka_plugin.h", folder)
    growing = {f"sizeof({each})" for each in re.findall(r"offsetof\((\w+), size\)", str(frozen))}

    assert "sizeof(kafka_host_t)" in growing and "offsetof(kafka_host_t, acl)" in frozen
    assert all(current[fact] == frozen[fact] for fact in frozen.keys() - growing)

    # KAFKA_HAS() would find a member that lies in the padding of an older host's struct.
    for fact in current.keys() - frozen.keys():
        if added := re.match(r"offsetof\((\w+)", fact):
            assert current[fact] >= frozen.get(f"sizeof({added[1]})", 0), fact


def test_example_in_the_manual_works(folder):
    page = (REPO / "docs/plugins.md").read_text()
    (source,) = re.findall(r"```c\n(.*?)```", page, re.DOTALL)
    (command,) = re.findall(r"^    (cc .*)$", page, re.MULTILINE)
    (options,) = re.findall(r"kafka_plugin teams \S+ (.*);", page)
    (folder / "teams.c").write_text(source)
    shutil.copy(REPO / "plugins/kafka_plugin.h", folder)
    built = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")

    uses = "kafka_sasl PLAIN users; kafka_authorize it;"
    nginx = Plugged(
        folder / "teams.so", options, uses, stream="kafka_plugin users password file=u;"
    )
    red, ops = User("red", "secret", PLAIN), User("ops", "secret", PLAIN)
    (nginx.prefix / "u").write_text(sasl.users_file(red, ops))

    with nginx:
        topics = {"red.orders", "redder.orders", "blue.orders", "red"}
        for user, allowed in (red, {"red.orders"}), (ops, topics):
            with nginx.dial() as conn:
                sasl.login(conn, user)
                ask_about(conn, *topics)
                assert allowed_topics(conn) == allowed

        nginx.options = "admins=User:ops"
        assert "takes one option" in nginx.config_error()
