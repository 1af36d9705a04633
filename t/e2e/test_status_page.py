"""The status page in headless Chromium. Each test leaves a screenshot in the build folder."""

import contextlib
import re

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from rig import api, groups, records
from rig.gateway import PORT, Gateway
from rig.host import BUILD, LOOPBACK, wait_for
from rig.nodes import Nodes
from rig.status import Status

pytestmark = pytest.mark.slow

BATCH = records.batch([bytes(200)] * 50)


class Page:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """In one step, since the page replaces its elements as it refreshes."""
        script = "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)"
        return self.browser.execute_script(script, selector)

    def click(self, table, text):
        script = """[...document.querySelectorAll(arguments[0])]
            .find(it => it.textContent === arguments[1]).click()"""
        self.browser.execute_script(script, f"[data-table={table}] button", text)

    def column(self, table, number):
        return self.texts(f"[data-table={table}] td:nth-child({number})")

    def wait_for(self, selector, pattern):
        found = lambda: any(re.search(pattern, it) for it in self.texts(selector))  # noqa: E731
        wait_for(found, f"{selector} to match {pattern}")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for each in (
        "--headless",
        "--no-sandbox",
        "--window-size=1200,1300",
        f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
        "--no-proxy-server",
    ):
        options.add_argument(each)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as started:
        yield started


@pytest.fixture
def page(browser, request):
    yield Page(browser)
    browser.save_screenshot(BUILD / f"{request.node.name}.png")
    browser.get("about:blank")
    assert [it for it in browser.get_log("browser") if it["source"] != "network"] == []


def test_a_cluster_that_is_well_and_then_is_not(page):
    with contextlib.closing(Nodes(settings=groups.QUICK)) as nodes:
        status = Status(nodes[1])
        nodes.start()
        topic = nodes.create_topic(2, 3, 1)
        page.browser.get(status.url)
        page.wait_for(".verdict.good", "^All is well.$")
        assert page.column("Nodes", 1) == ["1", "2", "3"]

        with nodes[2].connect() as conn:

            def shows_a_rate():
                api.append(conn, topic, BATCH)
                return re.match(r"[1-9].*/s", page.column("Topics", 5)[0])

            wait_for(shows_a_rate, "a rate")

        nodes[2].stop()
        page.wait_for(".verdict.warn", "1 partition under-replicated. Node 2 is fenced.")
        page.click("Topics", topic.name)
        cells = page.texts("[data-table=Partitions] td")
        assert cells[:5] == ["0", "under-replicated", "3", "2, 3, 1", "3, 1"]

    page.wait_for("body.stale #updated", "does not answer")


def test_names_stay_text_and_nothing_else_is_loaded(page, make_nginx):
    nginx = make_nginx(groups.QUICK)
    status = Status(nginx)
    nginx.start()
    groups.wait_for_coordinator(nginx)
    name, client = '<img src=x onerror="document.title=1">', "</td><script>alert(1)</script>"

    with nginx.connect() as conn:
        topic = api.create_topic(conn, name="__proto__")
        api.append(conn, topic, BATCH)
        groups.commit(conn, name, topic, 8)
        conn.client_id = client
        groups.stabilize(groups.Member(conn, name))
        page.browser.get(status.url)
        page.wait_for(".verdict", "All is well")

    cells = page.texts("[data-table=Groups] td")
    assert cells[:6] == [name, "Stable", "1", client, "__proto__", "42"]
    assert page.texts("main img, main script") == []
    loaded = page.browser.execute_script("return performance.getEntriesByType('resource')")
    assert {each["name"] for each in loaded} == {f"{status.url}status.json"}


def test_ten_thousand_partitions_are_paged_filtered_and_sorted(page, make_nginx):
    nginx = make_nginx()
    status = Status(nginx)
    nginx.start()
    with nginx.connect() as conn:
        small = [api.creatable(f"small-{number:04}") for number in range(5000)]
        for topics in small, [api.creatable("wide", 5000)]:
            conn.call("CreateTopics", 7, topics=topics, timeout_ms=30000)
    page.browser.get(status.url)
    page.wait_for(".bar", "5,001 topics · 10,000 partitions")

    page.click("Topics", "Partitions")
    assert page.column("Topics", 1)[0] == "wide"
    page.click("Topics", "wide")
    page.click("Partitions", "Next")
    assert page.column("Partitions", 1) == [str(it) for it in range(10, 20)]
    page.find("[data-table=Topics] input").send_keys("LL-499")

    (before,) = page.texts("#updated")
    wait_for(lambda: page.texts("#updated") != [before], "a refresh")
    assert page.column("Topics", 1) == [f"small-499{it}" for it in range(10)]
    assert page.column("Partitions", 1)[0] == "10"
    assert len(page.texts("main *")) < 1000


def test_a_proxy_shows_its_requests(page, nginx):
    with contextlib.closing(Gateway(nginx.address(), routing=PORT)) as proxy:
        status = Status(proxy)
        proxy.start()
        with proxy.connect() as conn:
            api.describe(conn, api.missing_topic())
        page.browser.get(status.url)

        page.wait_for(".bar", f"Proxy to {nginx.address()}its upstream lists 1 broker")
        assert page.column("Requests", 6) == ["1 UNKNOWN_TOPIC_OR_PARTITION"]
        assert not page.find("[data-table=Topics]").is_displayed()
