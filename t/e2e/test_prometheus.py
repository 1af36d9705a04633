"""Debian's Prometheus, with the manual's configuration and alerts."""

import contextlib
import json
import re
import shutil
import time
import urllib.parse
import urllib.request

import pytest

from rig import api, groups, records
from rig.gateway import PORT, Gateway
from rig.host import DAEMONS, LOOPBACK, REPO, free_port, running, wait_for
from rig.nodes import Nodes
from rig.status import PREFIX, Status, promtool

pytestmark = pytest.mark.slow

ALERTS = REPO / "docs/alerts.yml"
CASES = REPO / "t/e2e/fixtures/alert_cases.yml"
MANUAL = (REPO / "docs/monitoring.md").read_text()


def test_promtool_accepts_the_metrics_of_a_broker_and_of_a_proxy(make_nginx):
    nginx = make_nginx(groups.QUICK)
    status = Status(nginx)
    nginx.start()
    groups.wait_for_coordinator(nginx)

    with contextlib.closing(Gateway(nginx.address(), routing=PORT)) as proxy:
        of_proxy = Status(proxy)
        proxy.start()
        with proxy.connect() as conn:
            topic = api.create_topic(conn)
            api.describe(conn, api.missing_topic())
            for name in "plain", 'a"} 1\n\\', "é\r\t\x1b":
                groups.commit(conn, name, topic, 0)
        promtool("check", "metrics", text=of_proxy.metrics().text)

    assert len(status.metrics().series("group_lag_records")) == 3
    promtool("check", "metrics", text=status.metrics().text)


def test_each_alert_fires_in_its_case_and_names_metrics_that_exist():
    promtool("test", "rules", CASES)

    alerts = re.findall(r"alert: (\w+)", ALERTS.read_text())
    assert set(re.findall(r"alertname: (\w+)", CASES.read_text())) == set(alerts)
    for name in re.findall(rf"{PREFIX}(\w+)", ALERTS.read_text()):
        assert f"| `{name}` |" in MANUAL


def test_the_alerts_fire_when_a_node_stops(tmp_path):
    address = f"{LOOPBACK}:{free_port()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with contextlib.suppress(OSError), opener.open(url, timeout=10) as response:
            return json.load(response)["data"]["result"]
        return []

    def reads(expression, value):
        return [it["value"][1] for it in query(expression)] == [str(value)]

    with contextlib.closing(Nodes()) as nodes:
        targets = [f"{LOOPBACK}:{Status(node).port}" for node in nodes]
        nodes.start()
        with nodes[1].connect() as conn:
            api.append(conn, nodes.create_topic(), records.batch([b"x"] * 7))

        (config,) = re.findall(r"(?s)```yaml\n(.*?)```", MANUAL)
        config = re.sub(r"k(\d)\.internal:8080", lambda it: targets[int(it[1]) - 1], config)
        quick = "global: {scrape_interval: 2s, evaluation_interval: 1s}\n"
        (tmp_path / "prometheus.yml").write_text(quick + config)
        shutil.copy(ALERTS, tmp_path)
        options = [f"--config.file={tmp_path}/prometheus.yml", f"--web.listen-address={address}"]
        options += [f"--storage.tsdb.path={tmp_path}/data"]

        with running(DAEMONS / "usr/bin/prometheus", *options, log=tmp_path / "output"):
            wait_for(lambda: reads("sum(nginx_kafka_ready)", 3), "three scrapes", 60)
            assert reads("sum(nginx_kafka_topic_received_records_total)", 7)
            assert query('ALERTS{alertname!="KafkaDiskFilling"}') == []

            nodes[3].stop()
            firing = 'ALERTS{alertname="KafkaNodeDown", alertstate="firing"}'
            wait_for(lambda: time.sleep(0.5) or reads(firing, 1), "the alert", 90)
            (unreachable,) = query('ALERTS{alertname="KafkaUnreachable"}')
            assert unreachable["metric"]["instance"] == targets[2]

            nodes[3].start()
            wait_for(lambda: reads(f"absent({firing})", 1), "the alert to end")
