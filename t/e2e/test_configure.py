"""nginx's own ./configure, with no help from the Makefile."""

import shutil
import subprocess

import pytest

from rig.host import BUILD, REPO

pytestmark = pytest.mark.slow

NEEDED = ("--with-stream", "--with-threads")


@pytest.fixture
def configure(tmp_path):
    shutil.copytree(BUILD / "nginx", tmp_path / "nginx", ignore=shutil.ignore_patterns("objs"))

    def run(*options):
        command = ["./configure", "--without-http", f"--add-module={REPO}", *options]
        return subprocess.run(command, cwd=tmp_path / "nginx", capture_output=True, text=True)

    return run


def test_a_missing_library_is_named_by_its_package(configure, tmp_path):
    (tmp_path / "zstd.h").write_text("#error not installed\n")
    done = configure(*NEEDED, f"--with-cc-opt=-I{tmp_path}")

    assert done.returncode == 1
    assert "the Kafka module needs libzstd-dev" in done.stdout.splitlines()[-1]


def test_without_http_the_status_module_is_left_out(configure, tmp_path):
    assert configure(*NEEDED).returncode == 0

    made = [(tmp_path / "nginx/objs" / name).read_text() for name in ("ngx_modules.c", "Makefile")]
    assert "ngx_stream_kafka_module" in made[0]
    assert not any("ngx_http_kafka_status" in each for each in made)
