"""`make install`, and the man page that it installs."""

import re
import subprocess

from rig.host import BUILD, MODULE, REPO, TOOL


def install(destination, *variables):
    """Returns each file's mode. With `-o all`, the build under test is left as it is."""
    command = ["make", "-o", "all", "install", f"BUILD={BUILD}", f"DESTDIR={destination}"]
    environment = {"PATH": "/usr/bin:/bin"}
    subprocess.run([*command, *variables], cwd=REPO, env=environment, umask=0o077, check=True)
    files = filter(lambda path: path.is_file(), destination.rglob("*"))
    return {str(path.relative_to(destination)): path.stat().st_mode & 0o777 for path in files}


def expected(prefix, modules):
    return {
        f"{modules}/ngx_stream_kafka_module.so": 0o644,
        f"{modules}/kafka_http.so": 0o644,
        f"{modules}/kafka_jwt.so": 0o644,
        f"{modules}/kafka_pam.so": 0o644,
        f"{prefix}/bin/ngx-kafka": 0o755,
        f"{prefix}/include/kafka_plugin.h": 0o644,
        f"{prefix}/share/man/man1/ngx-kafka.1": 0o644,
    }


def test_install_goes_to_usr_local_under_destdir(tmp_path):
    stage = tmp_path / "a stage"
    assert install(stage) == expected("usr/local", "usr/local/lib/nginx/modules")
    assert {path.stat().st_mode & 0o777 for path in stage.rglob("*") if path.is_dir()} == {0o755}


def test_install_follows_prefix(tmp_path):
    assert install(tmp_path, "PREFIX=/opt/k") == expected("opt/k", "opt/k/lib/nginx/modules")


def test_modules_can_have_a_folder_of_their_own(tmp_path):
    assert install(tmp_path, "MODULES=/etc/nginx/m") == expected("usr/local", "etc/nginx/m")


def test_install_does_not_write_into_a_module_that_nginx_has_open(tmp_path):
    module = tmp_path / "m" / MODULE.name
    module.parent.mkdir()
    module.write_text("the old one")

    with module.open() as loaded:
        install(tmp_path, "MODULES=/m")
        assert loaded.read() == "the old one"

    assert module.read_bytes() == MODULE.read_bytes()


def test_man_page_has_the_synopsis_of_each_command():
    printed = subprocess.run([TOOL, "--help"], capture_output=True, text=True, check=True).stdout
    page = (REPO / "cli/ngx-kafka.1").read_text()
    synopsis = page.split(".SH SYNOPSIS")[1].split(".SH")[0]

    def letters(text):
        return re.sub(r"(?m)^\.[A-Z]+|[\s\\]", "", text)

    usages = re.findall(r"(?m)^usage: (.*)", printed)
    assert list(map(letters, synopsis.split(".br"))) == list(map(letters, usages))
