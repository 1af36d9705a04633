"""The proxy with logins and ACLs of its own, in front of a broker that lets it do anything.

A proxy reads no stored users or ACLs, so `new_user` and `grant` go to its plugins.
"""

import base64
import uuid
from typing import Any

from .access import Acl, Operation, Pattern, Permission, Resource
from .broker import Broker, Settings
from .gateway import PORT, SecuredGateway
from .kafka import Kafka
from .plugins import shipped
from .sasl import PLAIN, SCRAM_256, User, users_line
from .secured import ADMIN, USERS
from .service import Request, Service, reply

_IMPLIED_BY = {
    Operation.DESCRIBE: {Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER},
    Operation.DESCRIBE_CONFIGS: {Operation.ALTER_CONFIGS},
}


def open_kafka(settings: Settings) -> Kafka:
    """Everyone is its super user. It has an authorizer only to serve the APIs of ACLs."""
    authorizer = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    return Kafka({**settings, **authorizer})


def _random_user(mechanism: str, name: str | None) -> User:
    return User(name or f"u-{uuid.uuid4().hex[:12]}", uuid.uuid4().hex, mechanism)


class FileGuarded(SecuredGateway):
    """Its users and ACLs are in files, so they count from the next start or reload."""

    def __init__(self, behind: Broker, **options: Any) -> None:
        super().__init__(behind.address(), routing=PORT, **options)

    def new_user(self, mechanism: str = SCRAM_256, name: str | None = None) -> User:
        user = _random_user(mechanism, name)
        self.users += users_line(user)
        return user

    def grant(self, *acls: Acl) -> None:
        for acl in acls:
            resource = Resource(acl["resource_type"])
            star = "*" * (acl["resource_pattern_type"] == Pattern.PREFIXED)
            name = "" if resource == Resource.CLUSTER else f"={acl['resource_name']}{star}"
            permission, operation = Permission(acl["permission_type"]), Operation(acl["operation"])
            words = permission.name, acl["principal"], operation.name, resource.name + name
            self.acls += " ".join(words) + "\n"


class LiveGuarded(SecuredGateway):
    """Asks an HTTP service every time, so grants and revocations reach open connections."""

    def __init__(self, behind: Broker, **options: Any) -> None:
        super().__init__(behind.address(), routing=PORT, **options)
        self.service = Service()
        self.service.answer = self._answer
        self._logins = {self._login(each) for each in USERS}
        self._acls: list[Acl] = []

    def servers(self) -> str:
        urls = f"login={self.service.url}/login authorize={self.service.url}/allow"
        return f"""\
    kafka_plugin it {shipped("http")} {urls} cache=0;
{self.server_block([f"{self.port}"], "kafka_sasl PLAIN it; kafka_authorize it;")}"""

    def new_user(self, mechanism: str = PLAIN, name: str | None = None) -> User:
        user = _random_user(mechanism, name)
        self._logins.add(self._login(user))
        return user

    def grant(self, *acls: Acl) -> None:
        self._acls = [*self._acls, *acls]

    def revoke(self, *acls: Acl) -> None:
        self._acls = [each for each in self._acls if each not in acls]

    def _discard(self) -> None:
        with self.service:
            super()._discard()

    @staticmethod
    def _login(user: User) -> str:
        return "Basic " + base64.b64encode(f"{user.name}:{user.password}".encode()).decode()

    def _answer(self, request: Request) -> bytes:
        self.service.requests.clear()
        if request.path == "/login":
            return reply(204 if request.headers["Authorization"] in self._logins else 403)
        asked = request.input
        verdicts = {each["permission_type"] for each in self._acls if _applies(each, asked)}
        allowed = asked["principal"] == ADMIN.principal or verdicts == {Permission.ALLOW}
        return reply(204 if allowed else 403)


def _applies(acl: Acl, asked: dict[str, Any]) -> bool:
    """Kafka's rules, but for hosts."""
    if acl["principal"] != asked["principal"]:
        return False
    operation = next(e for e in Operation if e.name.replace("_", "") == asked["operation"].upper())
    allows = acl["permission_type"] == Permission.ALLOW
    operations = {operation, Operation.ALL, *(_IMPLIED_BY.get(operation, ()) if allows else ())}
    name, prefixed = acl["resource_name"], acl["resource_pattern_type"] == Pattern.PREFIXED
    return (
        acl["resource_type"].name.replace("_", "") == asked["resource"].upper()
        and acl["operation"] in operations
        and (
            name in ("*", asked["name"])
            or (prefixed and asked["name"].startswith(name))
            or (allows and asked["any"])
        )
    )
