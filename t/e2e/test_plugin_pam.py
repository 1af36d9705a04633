"""kafka_pam.so, with real PAM modules on a service and accounts of the test's own."""

import sysconfig
from contextlib import closing
from pathlib import Path

import pytest

from rig.errors import Error
from rig.host import wait_for
from rig.plugins import Plugged, messages, shipped
from rig.sasl import PLAIN, User

MATRIX = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "pam_wrapper/pam_matrix.so")
ALICE = User("alice", "wonderland", PLAIN)
UNCLEAN = "refused: the name has a control character, or a space at one end"

# The last field is the service that the account may use.
ACCOUNTS = "alice:wonderland:kafka\nbob:builder:mail\nslow:x:kafka\n"

# Says that it runs, and stays until the test removes what it said.
HANG = """\
#!/bin/sh
[ "$PAM_USER" = slow ] || exit 0
touch "$1"
while [ -e "$1" ]; do sleep 0.05; done
"""


def pam_nginx(*first_lines, **more):
    options = "service=kafka confdir=pam.d"
    nginx = Plugged(shipped("pam"), options, "kafka_sasl PLAIN it;", **more)
    matrix = f"required {MATRIX} passdb={nginx.prefix}/accounts"
    lines = [*first_lines, f"auth {matrix}", f"account {matrix}", ""]

    (nginx.prefix / "accounts").write_text(ACCOUNTS)
    (nginx.prefix / "pam.d").mkdir()
    (nginx.prefix / "pam.d/kafka").write_text("\n".join(lines).format(prefix=nginx.prefix))
    return nginx


def hanging_nginx():
    nginx = pam_nginx("auth required pam_exec.so {prefix}/hang {prefix}/signs/hanging")
    (nginx.prefix / "hang").write_text(HANG)
    (nginx.prefix / "hang").chmod(0o755)
    (nginx.prefix / "signs").mkdir()
    (nginx.prefix / "signs").chmod(0o777)
    return nginx, nginx.prefix / "signs/hanging"


@pytest.fixture(scope="module")
def running():
    # A refusal that slept for this half hour would run into the login's deadline.
    with pam_nginx("auth optional pam_faildelay.so delay=1800000000") as nginx:
        yield nginx


@pytest.mark.parametrize(
    ("message", "outcome"),
    [
        (b"\0alice\0wonderland", "User:alice"),
        (b"alice\0alice\0wonderland", "User:alice"),
        (b"\0alice\0wonderlan", "refused: PAM: Authentication failure"),
        (b"\0bob\0builder", "refused: PAM: Permission denied"),
        (b"\0alice\0", "refused: the PLAIN message is malformed"),
        (b"bob\0alice\0wonderland", "refused: the PLAIN message is malformed"),
        (b"\0alice\n\0wonderland", UNCLEAN),
        (b"\0alice \0wonderland", UNCLEAN),
        (b"\0 alice\0wonderland", UNCLEAN),
        (b"\0alice\0" + b"x" * 512, "refused: the name or the password is too long for PAM"),
        (b"\0" + b"x" * 256 + b"\0x", "refused: the name or the password is too long for PAM"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_login(running, message, outcome):
    assert running.outcome(messages(message), PLAIN) == outcome
    assert "wonderlan" not in running.log()


def test_unknown_user_looks_like_a_wrong_password(running):
    with running.begin(PLAIN, b"\0alice\0x") as known, running.begin(PLAIN, b"\0zed\0x") as unknown:
        answer = known.receive()
        assert answer.error_code == Error.SASL_AUTHENTICATION_FAILED
        assert answer == unknown.receive()


@pytest.mark.parametrize(("host", "allows"), [("127.0.0.1", True), ("127.0.0.2", False)])
def test_modules_see_the_address(host, allows):
    with pam_nginx(f"auth requisite pam_succeed_if.so quiet rhost = {host}") as nginx:
        assert (nginx.attempt(ALICE) == "User:alice") == allows


def test_broken_stack_denies_and_is_logged():
    with pam_nginx("auth required {prefix}/pam_missing.so") as nginx:
        assert nginx.attempt(ALICE) == "refused: PAM: Module is unknown"
        assert nginx.log_lines(r"\[error\].*Module is unknown")


@pytest.mark.parametrize("lose", [lambda path: path.chmod(0), Path.unlink], ids=["mode", "gone"])
def test_service_that_workers_cannot_read_does_not_fall_back_on_other(lose):
    with pam_nginx() as nginx:
        anyone = "auth required pam_permit.so\naccount required pam_permit.so\n"
        (nginx.prefix / "pam.d/other").write_text(anyone)
        lose(nginx.prefix / "pam.d/kafka")

        outcome = nginx.attempt(User("zed", "x", PLAIN))
        assert outcome.startswith("refused: workers cannot read the PAM service")


def test_hanging_module_stalls_only_its_login():
    nginx, sign = hanging_nginx()
    with nginx, nginx.begin(PLAIN, b"\0slow\0x") as slow:
        wait_for(sign.exists, "the module to hang")
        for _ in range(20):
            assert nginx.attempt(ALICE) == "User:alice"
        sign.unlink()
        assert slow.receive().error_code == Error.NONE


def test_hanging_module_does_not_hold_up_a_reload():
    nginx, sign = hanging_nginx()
    with nginx, nginx.begin(PLAIN, b"\0slow\0x"):
        wait_for(sign.exists, "the module to hang")
        try:
            nginx.wait_for_exit(nginx.reload())
        finally:
            sign.unlink()
        assert nginx.log_lines("exiting while work of plugin .it. still runs")


def test_a_modules_helper_starts_with_no_signal_blocked():
    """Or neither a timeout of its own nor a service manager could end it."""
    helper = "/bin/grep -qx SigBlk:.0* /proc/self/status"
    with pam_nginx(f"auth requisite pam_exec.so {helper}") as nginx:
        assert nginx.attempt(ALICE) == "User:alice"


def test_mistakes_stop_nginx_t():
    with closing(pam_nginx()) as nginx:
        for options, complaint in [
            ("confdir=pam.d", "service= is missing"),
            ("confdir=pam.d service=mail", "cannot read the PAM service"),
            ("confdir=pam.d service=Kafka", "in lower case"),
            ("confdir=. service=pam.d/kafka", "must be a file's name"),
            ("confdir=pam.d service=kafka threads=0", "must be from 1 to 64"),
            ("confdir=pam.d service=kafka nullok=1", "unknown or repeated option"),
        ]:
            nginx.options = options
            assert complaint in nginx.config_error(), options
