"""Brokers that ask who is calling, and allow only what an ACL allows.

`port` is SASL_PLAINTEXT and `tls_port` SASL_SSL. `certificate_port` is TLS without SASL, and asks
for a client certificate without insisting. `ADMIN` is the super user. With `tokens=True`,
the SASL listeners also take the tokens of `bearer.user`.
"""

import json
import ssl
import uuid
from pathlib import Path
from typing import Any

from . import access, bearer, sasl
from .authority import Authority, Identity
from .broker import Broker
from .host import BUILD, wait_for
from .kafka import Kafka
from .nginx import Nginx
from .sasl import OAUTHBEARER, PLAIN, SCRAM_256, SCRAM_512, User
from .tokens import AUDIENCE, ISSUER
from .wire import Connection

# These have every password mechanism from the start. Kafka cannot add a PLAIN user as it runs.
ADMIN = User("admin", "admin-secret", PLAIN)
ALICE = User("alice", "alice-secret", PLAIN)
BOB = User("bob", "bob-secret", PLAIN)
USERS = (ADMIN, ALICE, BOB)

OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearer"


def jaas(module: str, options: str = "") -> str:
    return f"org.apache.kafka.common.security.{module}LoginModule required {options};"


def credentials(user: User) -> str:
    return f'username="{user.name}" password="{user.password}"'


class Secured(Broker):
    """What a secured broker of any kind offers. It precedes that kind among a class's bases."""

    def __init__(self, *arguments: Any, tokens: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.tokens = tokens
        self.mechanisms = [*sasl.PASSWORD_MECHANISMS, *([OAUTHBEARER] if tokens else [])]
        self.jwks = self.prefix / "jwks.json"
        if tokens:
            self.jwks.write_text(bearer.jwks())
        self.certificate_port = self.claim_port()
        self.authority = Authority(self.prefix)

    def connect(
        self,
        tls: bool = False,
        server_name: str | None = None,
        timeout: float = 30,
        user: User = ADMIN,
    ) -> Connection:
        """Connects and logs in, so that whatever takes a broker works on a secured one."""
        conn = self.dial(tls, server_name, timeout)
        try:
            sasl.login(conn, user)
        except BaseException:
            conn.close()
            raise
        return conn

    def connect_with(self, identity: Identity | None) -> Connection:
        """Connects to `certificate_port`."""
        context = ssl.create_default_context(cafile=self.certificate)
        if identity:
            context.load_cert_chain(identity.certificate, identity.key)
        return Connection(self.host, self.certificate_port, context)

    def client_properties(self, user: User = ADMIN, tls: bool = False) -> Path:
        """Writes the file with which a Java client logs in."""
        path = self.prefix / f"{uuid.uuid4().hex}.properties"
        if user.mechanism == OAUTHBEARER:
            token = path.with_suffix(".jwt")
            token.write_text(user.password)
            login = f"""{jaas("oauthbearer.OAuthBearer")}
sasl.login.callback.handler.class={OAUTH}LoginCallbackHandler
sasl.oauthbearer.token.endpoint.url={token.as_uri()}"""
        else:
            module = "plain.Plain" if user.mechanism == PLAIN else "scram.Scram"
            login = jaas(module, credentials(user))
        path.write_text(f"""\
security.protocol={"SASL_SSL" if tls else "SASL_PLAINTEXT"}
ssl.truststore.type=PEM
ssl.truststore.location={self.certificate}
sasl.mechanism={user.mechanism}
sasl.jaas.config={login}
""")
        return path

    def accepts(self, user: User) -> bool:
        try:
            self.connect(user=user).close()
        except sasl.LoginError:
            return False
        return True

    def new_user(self, mechanism: str = SCRAM_256, name: str | None = None) -> User:
        """Stores a SCRAM user with no rights, and waits until it can log in."""
        user = User(name or f"u-{uuid.uuid4().hex[:12]}", uuid.uuid4().hex, mechanism)
        with self.connect() as conn:
            access.alter_credentials(conn, upsertions=[access.upsertion(user)])
        wait_for(lambda: self.accepts(user), f"{user.name} to be let in")
        return user

    def grant(self, *acls: access.Acl) -> None:
        with self.connect() as conn:
            access.create_acls(conn, *acls)

    def revoke(self, *acls: access.Acl) -> None:
        with self.connect() as conn:
            access.delete_acls(conn, *acls)


class SecuredNginx(Secured, Nginx):
    """The plugins are `users` and `rules`; `users` and `acls` are the text of their files.

    `server` goes in both servers. `sasl_lines` replaces the `kafka_sasl` lines.
    """

    def __init__(
        self,
        *arguments: Any,
        users: str | None = None,
        acls: str = "",
        sasl_lines: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.users = sasl.users_file(*USERS) if users is None else users
        self.acls = acls
        self.sasl_lines = sasl_lines
        self.users_file = self.prefix / "kafka.users"
        self.acl_file = self.prefix / "kafka.acl"

    def audited(self, event: str | None = None) -> list[dict[str, Any]]:
        """The lines of `kafka_audit_log audit.log`, which must be JSON in UTF-8."""
        lines = (self.prefix / "audit.log").read_bytes().split(b"\n")[:-1]
        entries = [json.loads(line.decode()) for line in lines]
        return [each for each in entries if event in (None, each["event"])]

    def write_config(self) -> None:
        self.users_file.write_bytes(self.users.encode())
        self.acl_file.write_bytes(self.acls.encode())
        super().write_config()

    def servers(self) -> str:
        logins = "".join(f"kafka_sasl {each} users; " for each in sasl.PASSWORD_MECHANISMS)
        plugins = f"kafka_plugin users password file={self.users_file}"
        if self.tokens:
            logins += f"kafka_sasl {OAUTHBEARER} tokens;"
            plugins += f""" principal_prefix=User:;
    kafka_plugin tokens {BUILD}/plugins/kafka_jwt.so jwks={self.jwks}
                 issuer={ISSUER} audience={AUDIENCE} leeway=0
                 principal_prefix=User:"""
        certificates = f"""\
        ssl_verify_client optional;
        ssl_client_certificate {self.authority.certificate};"""
        return f"""\
    {plugins};
    kafka_plugin rules acl file={self.acl_file} super_users={ADMIN.principal};
    kafka_authorize rules;
{self.server_block([f"{self.port}", f"{self.tls_port} ssl"], self.sasl_lines or logins)}
{self.server_block([f"{self.certificate_port} ssl"], certificates)}"""


class SecuredKafka(Secured, Kafka):
    """Its own connections log in as `ADMIN`, so that `User:ANONYMOUS` needs no rights."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.jwks.as_uri()}"
        self.jvm_options = (*self.jvm_options, allowed)

    def listeners(self) -> dict[str, int]:
        return {
            "SASL_PLAINTEXT": self.port,
            "SASL_SSL": self.tls_port,
            "SSL": self.certificate_port,
        }

    def properties(self) -> dict[str, object]:
        known = " ".join(f'user_{each.name}="{each.password}"' for each in USERS)
        modules = {
            PLAIN: jaas("plain.Plain", f"{credentials(ADMIN)} {known}"),
            SCRAM_256: jaas("scram.Scram"),
            SCRAM_512: jaas("scram.Scram"),
        }
        protocols = [*(f"{name}:{name}" for name in self.listeners()), "CONTROLLER:SASL_PLAINTEXT"]
        return {
            **super().properties(),
            "listener.security.protocol.map": ",".join(protocols),
            "inter.broker.listener.name": "SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": ",".join(self.mechanisms),
            "sasl.mechanism.inter.broker.protocol": PLAIN,
            "sasl.mechanism.controller.protocol": PLAIN,
            "listener.name.controller.sasl.enabled.mechanisms": PLAIN,
            "listener.name.controller.plain.sasl.jaas.config": modules[PLAIN],
            **{
                f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": text
                for listener in ("sasl_plaintext", "sasl_ssl")
                for mechanism, text in modules.items()
            },
            "ssl.client.auth": "requested",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.certificate,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": ADMIN.principal,
            **(self._token_properties() if self.tokens else {}),
        }

    def _token_properties(self) -> dict[str, object]:
        own = {
            # A listener logs in as a client too, though it never uses that login.
            "sasl.jaas.config": jaas(
                "oauthbearer.OAuthBearer", 'unsecuredLoginStringClaim_sub="x"'
            ),
            "sasl.server.callback.handler.class": f"{OAUTH}ValidatorCallbackHandler",
        }
        return {
            "sasl.oauthbearer.jwks.endpoint.url": self.jwks.as_uri(),
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            **{
                f"listener.name.{listener}.oauthbearer.{key}": value
                for listener in ("sasl_plaintext", "sasl_ssl")
                for key, value in own.items()
            },
        }

    def format_options(self) -> list[str]:
        return [
            f"--add-scram={mechanism}=[name={user.name},password={user.password}]"
            for user in USERS
            for mechanism in (SCRAM_256, SCRAM_512)
        ]
