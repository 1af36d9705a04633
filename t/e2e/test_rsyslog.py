"""Debian's rsyslog ships a log file through a cluster."""

import pytest

from rig import api, records
from rig.host import DAEMONS, running, wait_for
from rig.nodes import Nodes

pytestmark = pytest.mark.slow


@pytest.fixture
def nodes():
    with Nodes() as made:
        yield made


def test_rsyslog_ships_a_file_across_a_reload(nodes, tmp_path):
    topic = nodes.create_topic(1, 2, 3)
    nginx = nodes[1]
    lines = [f"line {number} of the café's log".encode() for number in range(2000)]
    source, config = tmp_path / "source.log", tmp_path / "rsyslog.conf"
    config.write_text(f"""\
global(workDirectory="{tmp_path}")
module(load="imfile")
module(load="omkafka")
template(name="line" type="string" string="%msg%")
input(type="imfile" file="{source}" tag="source" ruleset="ship")
ruleset(name="ship") {{
    action(type="omkafka" broker=["{nodes[2].address()}"] topic="{topic.name}" template="line"
           confParam=["enable.idempotence=true"])
}}
""")

    def ship(first, end):
        with source.open("ab") as file:
            file.writelines(line + b"\n" for line in lines[first:end])
        with nginx.connect() as conn:
            wait_for(lambda: api.end_offset(conn, topic) >= end, f"{end} lines")

    source.touch()
    (module,) = DAEMONS.glob("usr/lib/*/rsyslog/omkafka.so")
    options = ["-n", "-iNONE", "-f", config, "-M", module.parent]
    with running(DAEMONS / "usr/sbin/rsyslogd", *options, log=tmp_path / "output"):
        ship(0, 1000)
        nginx.reload()
        ship(1000, 2000)

    with nginx.connect() as conn:
        assert records.values_of(api.read_log(conn, topic)) == lines
