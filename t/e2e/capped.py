"""An nginx whose processes cannot have more than so much private memory, and a bystander on it."""

import contextlib
import os
import re
from pathlib import Path

from rig import api, groups, records, transactions
from rig.errors import Error
from rig.nginx import Nginx
from rig.secured import SecuredNginx

MIB = 1 << 20

# A sanitizer maps terabytes for itself.
IS_CAPPED = "KAFKA_PRELOAD" not in os.environ

# The cleaner would ask for 128 MiB.
SETTINGS = transactions.SETTINGS | {"log.cleaner.dedupe.buffer.size": MIB}

EVERYONE = "".join(
    f"allow User:* all {kind}=*\n" for kind in ("topic", "group", "transactional_id")
)


class Capped(Nginx):
    """One worker, so that it has every duty and every client. Threads' stacks count too."""

    def __init__(self, settings=None, cap=96 * MIB, **options):
        main = "thread_pool default threads=4;"
        super().__init__(SETTINGS | (settings or {}), workers=1, main=main, **options)
        self.cap = cap

    def command(self, *arguments):
        limits = ["prlimit", f"--data={self.cap}", f"--stack={2 * MIB}"] if IS_CAPPED else []
        return limits + super().command(*arguments)


class CappedWithLogins(SecuredNginx, Capped):
    pass


class Bystander:
    """A client from before the limit was reached, with a topic, a group and a transactional id."""

    def __init__(self, conn):
        self.conn = conn
        self.topic = api.create_topic(conn)
        self.member = groups.Member(conn, groups.unique_group(), session_timeout_ms=600_000)
        self.producer = transactions.Producer(conn).init()
        self.rounds = 0
        groups.stabilize(self.member)
        assert self.member.commit(self.topic, 0) == Error.NONE
        self.goes_on()

    def goes_on(self):
        self.rounds += 1
        value = b"%d" % self.rounds
        offset = api.append(self.conn, self.topic, records.batch([value]))
        assert records.values_of(api.read_log(self.conn, self.topic, offset=offset)) == [value]

        assert self.member.heartbeat() == Error.NONE
        assert self.member.commit(self.topic, offset) == Error.NONE

        self.producer.write(self.topic, value)
        self.producer.send_offset(self.member.group, self.topic, offset + 2)
        self.producer.end(transactions.COMMIT)
        assert groups.committed(self.conn, self.member.group) == {(self.topic.name, 0): offset + 2}


@contextlib.contextmanager
def capped(settings=None, logins=False, **options):
    """Gives the running nginx. At the end its `bystander` must go on, in the same worker."""
    made = (
        CappedWithLogins(settings, acls=EVERYONE, **options)
        if logins
        else Capped(settings, **options)
    )
    with made as nginx, nginx.connect() as conn:
        workers = nginx.worker_pids()
        limits = Path(f"/proc/{workers[0]}/limits").read_text()
        assert not IS_CAPPED or re.search(rf"Max data size +{nginx.cap} ", limits)
        transactions.wait_for_coordinators(nginx)
        nginx.bystander = Bystander(conn)

        yield nginx

        nginx.bystander.goes_on()
        assert nginx.worker_pids() == workers
        assert nginx.log_lines("out of memory|Cannot allocate|needs more than") == []


def until_refused(attempt, most=100_000):
    """Calls with 0, 1 and so on. Gives how many had no error, and the first error."""
    for count in range(most):
        if error := attempt(count):
            return count, error
    raise AssertionError(f"none of {most} was refused")


def logged_once(nginx, pattern):
    lines = nginx.log_lines(r"\[error\].*" + pattern)
    assert len(lines) == 1, nginx.log_lines(r"\[error\]")


def long(number, size=2000):
    """Long names fill the memory in few requests."""
    return f"{number}-".ljust(size, "x")


def fill_with_groups(conn, topic, prefix="g"):
    count, error = until_refused(lambda n: groups.commit(conn, long(f"{prefix}{n}"), topic, 1))
    assert error == Error.POLICY_VIOLATION
    return count


def fill_with_ids(conn, prefix="x"):
    count, error = until_refused(
        lambda n: transactions.Producer(conn, name=long(f"{prefix}{n}")).try_init().error_code
    )
    assert error == Error.POLICY_VIOLATION
    return count


def write_as(conn, topic, producer_id, sequence=0):
    fields = {"producer_id": 10**9 + producer_id, "producer_epoch": 0, "base_sequence": sequence}
    return api.produce(conn, topic, records.batch([b"x"], **fields))
