"""`make deb`, and the package's life on a throwaway overlay of this machine."""

import re
import subprocess

import psutil
import pytest

from rig.host import REPO, wait_for
from rig.observe import needs_root

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NAME = "libnginx-mod-stream-kafka"
DATA = "/var/lib/nginx-kafka"
PAGE = (REPO / "docs/installing.md").read_text()
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}

# bash is the first process, and reaps the others. All end when its input does.
BOOT = """
mount -t tmpfs none "$1" && cd "$1" && mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work none root
mount -t proc none root/proc
mount -t tmpfs none root/run
mount --rbind /dev root/dev
cp "$2" root/run/package.deb
ip link set lo up
exec chroot root bash -c 'echo ready; read'
"""


def run(*command, **options):
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    build = tmp_path_factory.mktemp("deb")
    run("make", "deb", f"BUILD={build}", cwd=REPO)
    (path,) = build.glob(f"{NAME}_*.deb")
    return path


@pytest.fixture
def shell(package, tmp_path):
    """Runs a command on the overlay, which has its own processes and only loopback."""
    apart = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
    command = [*apart, "sh", "-ec", BOOT, "boot", tmp_path, package]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as machine:
        assert machine.stdout.readline() == b"ready\n"
        (first,) = psutil.Process(machine.pid).children()
        enter = ["nsenter", f"--target={first.pid}", "--mount", "--net", "--pid", "--root", "--wd"]
        yield lambda line, text="": run(*enter, "sh", "-ec", line, input=text, timeout=120)


def test_lintian_finds_no_error_or_warning(package):
    report = run("lintian", "--fail-on", "error,warning", package)
    assert not re.search(r"(?m)^[EW]:", report)


def test_package_depends_on_the_abi_the_stream_module_and_a_sound_libraft(package):
    depends = run("dpkg-deb", "--field", package, "Depends").strip().split(", ")
    abi = re.search(r"nginx-abi-[\w.-]+", run("dpkg-query", "-W", "-f=${Provides}", "nginx"))
    assert {abi[0], "libnginx-mod-stream", "libraft0 (>= 0.22)"} <= set(depends)


@needs_root
def test_package_installs_what_the_manual_lists(shell):
    shell("dpkg --path-include='/usr/share/*' --install /run/package.deb")
    paths = re.findall(r"(?m)^\| `(/\S+)` \|", PAGE)
    assert len(paths) == 5
    shell(f"ls -L {' '.join(paths)} /usr/share/man/man1/ngx-kafka.1.gz")
    shell("ls /usr/share/nginx/modules/kafka_jwt.so")
    shell(f"cd /usr/share/doc/{NAME} && ls README.md docs/installing.md")


@needs_root
def test_records_outlast_an_upgrade_a_purge_and_a_new_install(shell):
    (block,) = re.findall(r"(?s)```nginx\n(.*?)```", PAGE)
    write, read = re.findall(r"(?m)^    (.*kcat -b .*)", PAGE)

    def masters():
        return shell("pgrep -f '^nginx: master' || true").split()

    def listens():
        return shell("ss -Hltn 'sport = 9092'")

    shell("service nginx start && dpkg --install /run/package.deb")
    shell("cat >>/etc/nginx/nginx.conf && nginx -t && service nginx reload", block)
    wait_for(listens, "the reload")
    shell(write)
    assert shell(read) == "hello\n"
    assert set(shell(f"find {DATA} -printf '%u\\n'").split()) == {"www-data"}

    (old,) = masters()
    shell("dpkg --install /run/package.deb && service nginx upgrade")
    wait_for(lambda: old not in masters(), "the old master to exit")
    shell(write)
    assert shell(read) == "hello\nhello\n"

    shell("service nginx stop")
    wait_for(lambda: not masters(), "nginx to exit")
    assert "sound" in shell(f"ngx-kafka verify {DATA}")

    sums = f"find {DATA} -type f | sort | xargs sha256sum"
    before = shell(sums)
    shell(f"dpkg --purge {NAME}")
    assert shell("find /etc/nginx /usr/lib/nginx -name '*kafka*'") == ""
    assert shell(sums) == before

    shell("dpkg --install /run/package.deb && service nginx start")
    assert shell(read) == "hello\nhello\n"
