"""Fixtures. A test that takes a broker runs once for each kind named in `--brokers`.

Kafka 4.4 is the reference, except for tests marked `dropped`, where it is Kafka 3.9.
The `proxy-` kinds are the proxy in front of Kafka 4.4, routing by SNI or by port, or of our broker.
The kind `cluster` is three of our nodes.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("rig", "access_stage", "scripted", "transacting")

from rig import api, disk, groups  # noqa: E402
from rig.broker import Broker, Settings  # noqa: E402
from rig.clustered import three_nodes  # noqa: E402
from rig.gateway import PORT, SNI  # noqa: E402
from rig.host import KAFKA_3  # noqa: E402
from rig.kafka import Kafka  # noqa: E402
from rig.nginx import Nginx  # noqa: E402
from rig.observe import needs_root  # noqa: E402
from rig.plugins import build_probe  # noqa: E402
from rig.proxied import front_cluster, front_kafka, front_nginx  # noqa: E402
from rig.secured import Secured, SecuredKafka, SecuredNginx  # noqa: E402
from rig.tools import Tools  # noqa: E402
from rig.wire import Connection  # noqa: E402

ROUTINGS = {"proxy-sni": SNI, "proxy-port": PORT}
PROXIES = [*ROUTINGS, "proxy-nginx"]

# Three brokers serve the settings that most tests share. Others are not worth three JVMs.
CLUSTERED = ({}, groups.QUICK)

KINDS: dict[str, Callable[..., Broker]] = {
    "nginx": Nginx,
    "kafka": Kafka,
    "kafka3": partial(Kafka, version=KAFKA_3),
    **{kind: partial(front_kafka, routing) for kind, routing in ROUTINGS.items()},
    "proxy-nginx": front_nginx,
    "cluster": three_nodes,
}

SECURED_KINDS: dict[str, Callable[..., Secured]] = {
    "nginx": SecuredNginx,
    "kafka": SecuredKafka,
    "kafka3": partial(SecuredKafka, version=KAFKA_3),
    **{kind: partial(KINDS[kind], secured=True) for kind in [*PROXIES, "cluster"]},
}

SHARED = pytest.StashKey[dict[str, Broker]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--brokers", default="nginx", help=f"some of {','.join(KINDS)}")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[SHARED] = {}
    if unknown := set(config.getoption("brokers").split(",")) - set(KINDS):
        raise pytest.UsageError(f"--brokers takes {', '.join(KINDS)}, not {', '.join(unknown)}")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "broker_kind" in metafunc.fixturenames:
        kinds = metafunc.config.getoption("brokers").split(",")
        metafunc.parametrize("broker_kind", kinds, indirect=True, scope="session")


def applies(item: pytest.Item, kinds: list[str]) -> bool:
    fixtures = getattr(item, "fixturenames", ())
    if "broker_kind" not in fixtures:
        return "nginx" in kinds

    kind = item.callspec.params["broker_kind"]  # type: ignore[attr-defined]
    if item.get_closest_marker("nginx_only"):
        return kind == "nginx"
    if kind == "cluster" and item.get_closest_marker("one_node"):
        return False
    if item.get_closest_marker("dropped"):
        return kind in ("nginx", "cluster", "proxy-nginx", "kafka3")
    return kind != "kafka3"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    kinds = config.getoption("brokers").split(",")
    items[:] = [item for item in items if applies(item, kinds)]
    for item in items:
        kind = item.callspec.params.get("broker_kind") if hasattr(item, "callspec") else None
        if kind == "proxy-sni":
            item.add_marker(needs_root)
        if kind in PROXIES and (direct := item.get_closest_marker("direct")):
            item.add_marker(pytest.mark.skip(reason=f"not through a proxy: {direct.args[0]}"))


@pytest.fixture(scope="session")
def broker_kind(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(scope="session")
def shared_broker(broker_kind: str, pytestconfig: pytest.Config) -> Iterator[Callable[..., Broker]]:
    """Returns the one broker with the given settings. Tests share it, so they must not stop it."""
    running = pytestconfig.stash[SHARED]

    with ExitStack() as stack:

        def get(settings: Settings, secured: bool = False, **options: Any) -> Broker:
            key = repr((secured, options, sorted(settings.items())))
            if key not in running:
                make = (SECURED_KINDS if secured else KINDS)[broker_kind]
                if broker_kind in ROUTINGS and settings in CLUSTERED and not secured:
                    make = partial(front_cluster, ROUTINGS[broker_kind])
                running[key] = stack.enter_context(make(settings, **options))
            return running[key]

        yield get
        running.clear()


@pytest.fixture(autouse=True)
def check_shared_logs(pytestconfig: pytest.Config) -> Iterator[None]:
    """Blames trouble in a shared broker's log on the test that caused it."""
    yield
    for each in pytestconfig.stash[SHARED].values():
        each.check_log()


@pytest.fixture(scope="session")
def broker(shared_broker: Callable[[Settings], Broker]) -> Broker:
    """The shared broker with default settings."""
    return shared_broker({})


@pytest.fixture(scope="session")
def secured(shared_broker: Callable[..., Secured]) -> Secured:
    """The shared broker with logins and ACLs."""
    return shared_broker({}, secured=True)


@pytest.fixture
def admin(secured: Secured) -> Iterator[Connection]:
    """The super user's connection to `secured`."""
    with secured.connect() as connection:
        yield connection


@pytest.fixture
def own_broker(broker_kind: str) -> Iterator[Callable[..., Broker]]:
    """Starts a broker, with optional settings, that the test may restart or kill."""
    with ExitStack() as stack:
        yield lambda settings=None: stack.enter_context(KINDS[broker_kind](settings))


@pytest.fixture
def make_nginx() -> Iterator[Callable[..., Nginx]]:
    """Makes an `Nginx` from the given arguments, not yet started, and closes it after the test.

    With `secured=True` it is a `SecuredNginx`.
    """
    with ExitStack() as stack:

        def make(*arguments: Any, secured: bool = False, **options: Any) -> Nginx:
            made = (SecuredNginx if secured else Nginx)(*arguments, **options)
            stack.callback(made.close)
            return made

        yield make


@pytest.fixture
def nginx(make_nginx: Callable[..., Nginx]) -> Nginx:
    """A running nginx of the test's own, with default settings."""
    made = make_nginx()
    made.start()
    return made


@pytest.fixture
def start_secured(make_nginx: Callable[..., SecuredNginx]) -> Callable[..., SecuredNginx]:
    """Starts a `SecuredNginx` of the test's own from the given arguments."""

    def start(*arguments: Any, **options: Any) -> SecuredNginx:
        made = make_nginx(*arguments, secured=True, **options)
        made.start()
        return made

    return start


@pytest.fixture(scope="session")
def probe(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build_probe(tmp_path_factory.mktemp("probe"))


@pytest.fixture
def small_disk() -> Iterator[Path]:
    with disk.mounted() as folder:
        yield folder


@pytest.fixture
def conn(broker: Broker) -> Iterator[Connection]:
    with broker.connect() as connection:
        yield connection


@pytest.fixture
def topic(conn: Connection) -> api.Topic:
    """A new topic with one partition, on the shared broker."""
    return api.create_topic(conn)


@pytest.fixture(scope="session")
def tools() -> Iterator[Tools]:
    with Tools() as running:
        yield running


@pytest.fixture(scope="session")
def coordinator(shared_broker: Callable[[Settings], Broker]) -> Callable[..., Broker]:
    """Returns a shared broker that serves groups, with `groups.QUICK` and optional settings."""
    ready: set[Broker] = set()

    def get(settings: Settings | None = None) -> Broker:
        found = shared_broker({**groups.QUICK, **(settings or {})})
        if found not in ready:
            groups.wait_for_coordinator(found)
            ready.add(found)
        return found

    return get


@pytest.fixture
def group() -> str:
    """The id of a group that does not exist yet."""
    return groups.unique_group()


@pytest.fixture
def member(broker: Broker, group: str) -> Iterator[Callable[..., groups.Member]]:
    """Makes a classic member of `group` that has not joined yet, on `broker` unless `on` is set."""
    with ExitStack() as stack:

        def make(instance: str | None = None, on: Broker = broker, **fields: Any) -> groups.Member:
            return groups.Member(stack.enter_context(on.connect()), group, instance, **fields)

        yield make
