"""A data directory that was moved, or put together from different times, harms nothing."""

import shutil
import subprocess

from rig import api, records
from rig.host import wait_for
from rig.observe import errors, serves, stored, write_topic


def copy(source, target):
    subprocess.run(["cp", "-a", source, target], check=True)


def outdate_metadata(nginx):
    """Leaves a stopped broker whose metadata log predates a topic and a producer id."""
    earlier = write_topic(nginx, b"early")
    nginx.stop()
    copy(nginx.data / "metadata", nginx.prefix / "backup")
    nginx.start()
    later = write_topic(nginx, b"precious")
    with nginx.connect() as conn:
        producer_id = api.new_producer_id(conn)
    nginx.stop()
    shutil.rmtree(nginx.data / "metadata")
    copy(nginx.prefix / "backup", nginx.data / "metadata")
    return earlier, later, producer_id


def test_an_outdated_metadata_log_is_refused_however_often_it_starts(nginx):
    _, later, _ = outdate_metadata(nginx)
    for start in range(1, 7):
        nginx.start(ready=False)
        wait_for_errors(nginx, "older than its partitions", start)
        assert not serves(nginx, timeout=0.1)
        nginx.stop()
    assert list(nginx.partition_folder(later.name).glob("*.log"))


def wait_for_errors(nginx, text, count):
    wait_for(lambda: sum(text in line for line in errors(nginx)) == count, text)


def test_accepting_an_outdated_log_repeats_no_producer_id(nginx):
    earlier, _, producer_id = outdate_metadata(nginx)
    (nginx.data / "metadata.revision").unlink()
    nginx.start()
    assert stored(nginx, earlier) == [b"early"]
    with nginx.connect() as conn:
        assert api.new_producer_id(conn) > producer_id + 1000


def test_a_reload_refuses_a_directory_that_was_swapped(nginx):
    topic = write_topic(nginx, b"before")
    nginx.data.rename(nginx.prefix / "moved")
    nginx.data.mkdir()

    nginx.allow_log("no longer at")
    nginx.reload(wait=False)
    nginx.wait_for_log(r"\[emerg\].*no longer at")

    (nginx.prefix / "moved").rename(nginx.data)
    with nginx.connect() as conn:
        api.append(conn, topic, records.batch([b"after"]))
    assert stored(nginx, topic) == [b"before", b"after"]


def test_a_reload_refuses_a_zone_too_small_for_the_partitions(nginx):
    with nginx.connect() as conn:
        topic = api.create_topic(conn, 300)

    nginx.broker = "zone_size 1m;"
    nginx.allow_log("raise zone_size")
    nginx.reload(wait=False)
    nginx.wait_for_log(r"\[emerg\].*raise zone_size")

    with nginx.connect() as conn:
        assert api.append(conn, topic, records.batch([b"served"]), 299) == 0
