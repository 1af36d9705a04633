"""The password plugin's file, and `ngx-kafka passwd`."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import sasl
from rig.errors import Error
from rig.host import TOOL
from rig.observe import answers
from rig.sasl import PASSWORD_MECHANISMS, PLAIN, SCRAM_256, SCRAM_512, User
from rig.secured import ADMIN, ALICE, BOB

BOM = "\ufeff"
QUICK = {"server": "kafka_auth_delay 0;"}


def passwd(*arguments, typed=b""):
    return subprocess.run([TOOL, "passwd", *arguments], input=typed, capture_output=True)


def htpasswd(option, user):
    command = ["htpasswd", "-ni", *option.split(), user.name]
    made = subprocess.run(command, input=user.password.encode(), capture_output=True, check=True)
    return made.stdout.decode()


def has_password(path, name, password):
    """Whether the file has just the two SCRAM lines for the user, both of that password."""
    pattern = rf"^{re.escape(name)}:(SCRAM-SHA-\d+)\$(\d+):(.+)\$(.+):(.+)$"
    lines = re.findall(pattern, path.read_text("utf-8-sig"), re.MULTILINE)
    assert [line[0] for line in lines] == [SCRAM_256, SCRAM_512]
    for mechanism, iterations, *encoded in lines:
        salt, stored, server = map(b64decode, encoded)
        keys = sasl.Keys(User(name, password, mechanism), salt, int(iterations))
        assert 4096 <= int(iterations) <= 16384
        if (keys.stored, keys.server) != (stored, server):
            return False
    return True


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kafka.users"


@pytest.fixture
def serve(make_nginx):
    def start(users):
        nginx = make_nginx(secured=True, users=users + "\n" + sasl.users_file(ADMIN), **QUICK)
        nginx.start()
        return nginx

    return start


def test_every_htpasswd_format_serves_plain(serve):
    passwords = ["x", "sixteen letters!", "pässword: with # odd $ signs, and a long tail"]
    made = [
        (option, User(f"u{option.replace(' ', '')}-{len(password)}", password, PLAIN))
        for option in ("-B", "-B -C 4", "-m", "-2", "-5", "-5 -r 6000", "-s", "-d")
        for password in passwords
    ]
    nginx = serve("".join(htpasswd(*each) for each in made))

    for _, user in made:
        assert nginx.accepts(user), user
        assert not nginx.accepts(User(user.name, "!" + user.password, PLAIN)), user
    assert not nginx.accepts(made[0][1].using(SCRAM_256))
    assert len(nginx.log_lines(r"\[warn\].*DES crypt")) >= len(passwords)
    assert passwords[1] not in nginx.log()


def test_hashing_a_password_holds_up_nobody_else(start_secured):
    """On the event loop, the login would be answered before the requests that follow it."""
    dear = User("dear", "secret", PLAIN)
    users = htpasswd("-B -C 13", dear) + sasl.users_file(ADMIN)
    nginx = start_secured(workers=1, users=users, server="kafka_auth_timeout 1m;")

    with nginx.connect(user=ADMIN.using(SCRAM_256)) as other, nginx.dial() as hashing:
        sasl.handshake(hashing, PLAIN)
        hashing.send("SaslAuthenticate", 2, auth_bytes=next(sasl.plain(dear)))
        assert all(answers(other) for _ in range(3))
        assert hashing.is_silent_for(0.001)
        assert hashing.receive().error_code == Error.NONE


def test_htpasswd_can_change_a_scram_user(serve, path):
    path.write_text(sasl.users_file(ALICE))
    subprocess.run(["htpasswd", "-iB", path, "alice"], input=b"new", check=True)
    nginx = serve(path.read_text())

    assert nginx.accepts(User("alice", "new", PLAIN))
    assert not any(nginx.accepts(ALICE.using(each)) for each in PASSWORD_MECHANISMS)


def test_an_untidy_file_loads(make_nginx):
    admin, alice = (sasl.users_line(each.using(SCRAM_512)).strip() for each in (ADMIN, ALICE))
    bob = htpasswd("-m", BOB).strip().replace(":", " :\t")
    text = f"{BOM}{admin} \t\r\n\r\n  # it's a comment\r\n\t{alice} # ops\r\n \r\n{bob}:Bob B."
    nginx = make_nginx(secured=True, users=text)
    nginx.start()

    assert all(nginx.accepts(each) for each in (ADMIN, ALICE, BOB, ALICE.using(SCRAM_512)))


def test_a_wrong_line_stops_nginx_and_is_not_shown(make_nginx):
    nginx = make_nginx(secured=True, users="# users\r\n\r\n" + htpasswd("-p", ALICE))
    result = nginx.test_config()

    assert result.returncode == 1
    assert f"{nginx.users_file}:3: the password seems to be plain text" in result.stderr
    assert "ngx-kafka passwd" in result.stderr
    assert ALICE.password not in result.stderr


def test_the_file_hides_and_locks_stored_users(serve):
    nginx = serve("")
    stored = nginx.new_user()
    in_file = User(stored.name, "other")
    others = nginx.users

    nginx.users = others + sasl.users_file(in_file)
    nginx.reload()
    assert nginx.accepts(in_file)
    assert not nginx.accepts(stored) and not nginx.accepts(stored.using(PLAIN))

    nginx.users = others + f"{stored.name}:!\n"
    nginx.reload()
    assert not nginx.accepts(in_file) and not nginx.accepts(stored)


def test_passwd_makes_a_user_for_every_mechanism(serve, path):
    user = User("José, Jr.=2", " pässword ")
    assert passwd(path, user.name, typed=f"{user.password}\r\nmore\n".encode()).returncode == 0
    assert path.stat().st_mode & 0o7777 == 0o600

    nginx = serve(path.read_text())
    assert all(nginx.accepts(user.using(each)) for each in PASSWORD_MECHANISMS)


def test_passwd_changes_only_that_user(path):
    path.write_bytes(
        f"{BOM}al:old # on call\r\n# staff\r\n\r\nalice:plain\r\n al :!\r\nAl:!".encode()
    )
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 1234, 4321)
    link = path.with_name("link")
    link.symlink_to(path)
    before = path.stat()

    assert passwd(link, "al", typed=b"new").returncode == 0

    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )
    assert after.st_ino != before.st_ino and link.is_symlink()
    assert has_password(path, "al", "new")
    assert re.sub(r"SCRAM\S+", "X", path.read_bytes().decode()) == (
        f"{BOM}# on call\r\nal:X\r\nal:X\r\n# staff\r\n\r\nalice:plain\r\nAl:!\r\n"
    )


def test_passwd_deletes_every_line_of_a_user(path):
    bob = sasl.users_file(BOB)
    path.write_text(sasl.users_file(ALICE) + bob + htpasswd("-s", ALICE).strip())

    assert passwd("-D", path, "alice").returncode == 0
    assert path.read_text() == bob


def test_passwd_loses_nobody_when_run_many_times_at_once(path):
    names = [f"user{n}" for n in range(8)]
    with ThreadPoolExecutor(len(names)) as pool:
        results = list(pool.map(lambda name: passwd(path, name, typed=b"pw\n"), names))

    assert [each.returncode for each in results] == [0] * len(names)
    assert all(has_password(path, name, "pw") for name in names)


@pytest.mark.parametrize(
    ("content", "arguments", "typed", "message"),
    [
        (b"a:!\n", ["FILE", "b"], b"\n", "empty"),
        (b"a:!\n", ["FILE", "b"], b"x" * 1025, "longer than 1024"),
        (b"a:!\n", ["FILE", "b"], "pw".encode("utf-16"), "UTF-16"),
        (b"a:!\n", ["FILE", "b:c"], b"pw", 'cannot have ":"'),
        (b"a:!\n", ["FILE", "b\nc"], b"pw", "invisible"),
        (b"a:!\n", ["FILE", "#b"], b"pw", 'begin with "#"'),
        (b"a:!\n", ["FILE", "b", "hunter2"], b"", "usage"),
        (b"a:!\n", ["-c", "FILE"], b"pw", "only option is -D"),
        (b"a:!\n", ["-D", "FILE", "A"], b"", 'no user "A"'),
        (b"a:!\nhunter2\n", ["FILE", "a"], b"pw", ":2: the line is not NAME:HASH"),
        ("a:!\n".encode("utf-16"), ["FILE", "b"], b"pw", "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_passwd_refuses_and_changes_nothing(path, content, arguments, typed, message):
    path.write_bytes(content)
    result = passwd(*(path if each == "FILE" else each for each in arguments), typed=typed)

    assert result.returncode == 2
    assert message in result.stderr.decode() and b"hunter2" not in result.stderr
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


def on_terminal(path, *answers):
    """Types each answer at a prompt, or sends it if it is a signal. Gives status and screen."""
    ours, theirs = pty.openpty()
    screen = b""
    with (
        open(ours, "r+b", buffering=0) as terminal,
        open(theirs, "r+b", buffering=0) as tty,
        subprocess.Popen([TOOL, "passwd", path, "al"], stdin=tty, stdout=tty, stderr=tty) as tool,
    ):
        try:
            for prompts, answer in enumerate(answers, 1):
                while screen.count(b"password: ") < prompts:
                    assert select.select([terminal], [], [], 10)[0], screen
                    screen += terminal.read(1024)
                if isinstance(answer, bytes):
                    terminal.write(answer + b"\n")
                else:
                    tool.send_signal(answer)
            status = tool.wait(10)
        finally:
            tool.kill()
        assert termios.tcgetattr(tty)[3] & termios.ECHO
        tty.write(b"<end>")
        while not screen.endswith(b"<end>"):
            screen += terminal.read(1024)
    return status, screen


def test_passwd_asks_twice_without_echo(path):
    status, screen = on_terminal(path, b"hunter2", b"hunter2")

    assert status == 0 and b"hunter2" not in screen
    assert has_password(path, "al", "hunter2")


def test_passwd_refuses_two_passwords_that_differ(path):
    status, screen = on_terminal(path, b"hunter2", b"hunter3")

    assert status == 2 and b"differ" in screen
    assert not path.exists()


def test_passwd_restores_the_echo_when_interrupted(path):
    assert on_terminal(path, b"hunter2", signal.SIGINT)[0] == -signal.SIGINT
    assert not path.exists()
