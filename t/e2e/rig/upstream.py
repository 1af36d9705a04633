"""A scripted Kafka cluster on loopback, which remembers every connection and request.

Each node has an address of its own that begins with `INTERNAL`, so a leak shows in any bytes.
"""

import contextlib
import itertools
import socket
import ssl
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from . import schema
from .binary import Reader
from .host import free_port, release_port, wait_for
from .schema import Struct
from .wire import frame

INTERNAL = "127.77."
CLUSTER_ID = "scripted-cluster"

Fields = Mapping[str, Any]


def response(api: str, version: int, correlation_id: int, body: Fields | bytes) -> bytes:
    """A reply's frame."""
    flexible = api != "ApiVersions" and schema.message(f"{api}Response", version).compact
    header = schema.encode("ResponseHeader", int(flexible), {"correlation_id": correlation_id})
    encoded = body if isinstance(body, bytes) else schema.encode(f"{api}Response", version, body)
    return frame(header + encoded)


def client_apis() -> dict[str, range]:
    """What a broker of Kafka 4.4 serves."""
    names = schema.api_names().values()
    return {
        api: schema.stable_versions(api)
        for api in names
        if "broker" in schema.load(f"{api}Request").get("listeners", [])
    }


@dataclass(eq=False)
class Request:
    link: "Link"
    api: str
    version: int
    correlation_id: int
    client_id: str | None
    body: Struct
    reply: bytes | None = None

    def frame(self, body: Fields | bytes) -> bytes:
        return response(self.api, self.version, self.correlation_id, body)

    def answer(self, body: Fields | bytes) -> None:
        """The reply goes out once all earlier requests of the link have theirs."""
        self.answer_raw(self.frame(body))

    def answer_raw(self, data: bytes) -> None:
        self.reply = data
        self.link.flush()


# Returns the reply's fields, or None if it has answered or leaves that to the test.
Script = Callable[[Request], Fields | None]


def hold(_: Request) -> None:
    """The script for a request that the test will answer, or nobody."""


class Link:
    """An accepted connection. Scripts run in its thread, so one that blocks stops its reading.

    With TLS, only scripts may send.
    """

    def __init__(self, node: "Node", accepted: socket.socket) -> None:
        self.node = node
        self.socket = accepted
        self.requests: list[Request] = []
        self.sent = 0
        self.server_name: str | None = None
        self.certificate: Mapping[str, Any] | None = None
        self.closed = threading.Event()
        self._unanswered: deque[Request] = deque()
        self._sending = threading.RLock()

    def send(self, data: bytes) -> None:
        with self._sending:
            view = memoryview(data)
            for start in range(0, len(data), 1 << 18):
                self.socket.sendall(piece := view[start : start + (1 << 18)])
                self.sent += len(piece)

    def flush(self) -> None:
        with self._sending:
            while self._unanswered and (reply := self._unanswered[0].reply) is not None:
                self._unanswered.popleft()
                self.send(reply)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def reset(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        socket.socket.shutdown(self.socket, socket.SHUT_RD)

    def wait_until_closed(self) -> None:
        assert self.closed.wait(10), "the link is still open"

    def serve(self) -> None:
        try:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls := self.node.upstream.tls:
                secure = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
                self.socket = secure
                secure.do_handshake()
                self.server_name = self.node.upstream.names.pop(secure, None)
                self.certificate = secure.getpeercert()
            with self.socket.makefile("rb") as stream:
                while len(head := stream.read(4)) == 4:
                    payload = stream.read(int.from_bytes(head))
                    if len(payload) == int.from_bytes(head):
                        self._take(payload)
        except OSError:
            pass
        except Exception as error:
            self.node.upstream.faults.append(error)
        finally:
            self.socket.close()
            self.closed.set()

    def _take(self, payload: bytes) -> None:
        key, version = struct.unpack_from(">hh", payload)
        api, reader = schema.api_names()[key], Reader(payload)
        flexible = schema.message(f"{api}Request", version).compact
        header = schema.decode("RequestHeader", 2 if flexible else 1, reader)
        body = schema.decode(f"{api}Request", version, reader)
        reader.finish(f"{api}Request v{version}")

        request = Request(self, api, version, header.correlation_id, header.client_id, body)
        if not (api == "Produce" and body.acks == 0):
            self._unanswered.append(request)
        self.requests.append(request)
        if (fields := self.node.upstream.script(request)) is not None:
            request.answer(fields)


class Node:
    """It listens on `ip`. Metadata lists it as `host`, which a test may set to a name."""

    def __init__(self, upstream: "Upstream", node_id: int, ip: str) -> None:
        self.upstream = upstream
        self.id = node_id
        self.ip = self.host = ip
        self.port = free_port()
        self.links: list[Link] = []
        self._stack = contextlib.ExitStack()

    @property
    def address(self) -> str:
        return f"{self.ip}:{self.port}"

    @property
    def endpoint(self) -> dict[str, Any]:
        return {"node_id": self.id, "host": self.host, "port": self.port}

    def start(self) -> None:
        family = socket.AF_INET6 if ":" in self.ip else socket.AF_INET
        listener = socket.create_server((self.ip, self.port), family=family)
        self._stack.enter_context(listener)
        thread = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)

    def stop(self) -> None:
        """Closes its links, and refuses new ones."""
        self._stack.close()
        for link in self.links:
            link.close()

    def go_silent(self) -> None:
        """Makes a connect hang, as to a host that is down: the kernel drops what a full backlog
        has no room for."""
        self.stop()
        self._stack.enter_context(socket.create_server((self.ip, self.port), backlog=0))
        self._stack.enter_context(socket.create_connection((self.ip, self.port)))

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                self.links.append(link := Link(self, listener.accept()[0]))
                threading.Thread(target=link.serve, daemon=True).start()


class Upstream:
    """`on` holds a script, or a reply's fields, by API. Any other request gets an empty reply.

    Metadata lists `nodes`, and ApiVersions `versions`, whose keys are names or numbers.
    """

    def __init__(self, ids: Iterable[int] = (1,), tls: ssl.SSLContext | None = None) -> None:
        self.tls = tls
        self.nodes: dict[int, Node] = {}
        self.on: dict[str, Script | Fields] = {}
        self.versions: dict[str | int, range] = dict(client_apis().items())
        self.versions["Produce"] = range(self.versions["Produce"].stop)
        self.names: dict[object, str | None] = {}
        self.faults: list[Exception] = []
        self._all: list[Node] = []
        self._numbers = itertools.count(1)
        if tls:
            tls.sni_callback = lambda secure, name, _: self.names.update({secure: name})
        for each in ids:
            self.add(each)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for node in self._all:
            node.stop()
            release_port(node.port)
        if self.faults:
            raise self.faults[0]

    def add(self, node_id: int, listed: bool = True, ip: str | None = None) -> Node:
        """Starts a node. One that had this id runs on, unlisted."""
        node = Node(self, node_id, ip or f"{INTERNAL}0.{next(self._numbers)}")
        node.start()
        self._all.append(node)
        if listed:
            self.nodes[node_id] = node
        return node

    @property
    def links(self) -> list[Link]:
        return [link for node in self._all for link in node.links]

    def requests(self, api: str | None = None, client_id: str | None = None) -> list[Request]:
        return [
            each
            for link in self.links
            for each in link.requests
            if api in (None, each.api) and client_id in (None, each.client_id)
        ]

    def wait_for(self, api: str, count: int = 1) -> list[Request]:
        wait_for(lambda: len(self.requests(api)) >= count, f"{count} of {api} upstream", 10)
        return self.requests(api)

    def script(self, request: Request) -> Fields | None:
        usual: dict[str, Script] = {"ApiVersions": self.api_versions, "Metadata": self.metadata}
        chosen = self.on.get(request.api, usual.get(request.api, {}))
        return chosen(request) if callable(chosen) else chosen

    def metadata(self, _: Request | None = None) -> dict[str, Any]:
        brokers = [node.endpoint for node in self.nodes.values()]
        return {"brokers": brokers, "cluster_id": CLUSTER_ID, "controller_id": min(self.nodes)}

    def api_versions(self, request: Request) -> dict[str, Any] | None:
        keys = {
            api: {
                "api_key": api if isinstance(api, int) else schema.api_key(api),
                "min_version": versions[0],
                "max_version": versions[-1],
            }
            for api, versions in self.versions.items()
        }
        if request.version in self.versions["ApiVersions"]:
            return {"api_keys": list(keys.values())}

        refusal = {"error_code": 35, "api_keys": [keys["ApiVersions"]]}
        request.answer_raw(response("ApiVersions", 0, request.correlation_id, refusal))
        return None
