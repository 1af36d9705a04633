"""One librdkafka client, which writes its history to standard output until its input ends.

python -m faults.clients ROLE NAME BOOTSTRAP
"""

import contextlib
import itertools
import random
import re
import select
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from .checker import Anomaly
from .history import COPIES, PARTITIONS, PLAIN, STRANDED, TOPICS, TRANSACTED, Entry, Pen

TICK = 0.02
TIMEOUT = 3  # of one try of a request
TRIES = 5
TRANSACTION_TIMEOUT = 10
PADDING = b" " + b"." * 100

# Metadata keeps its default age of minutes, so only an error or a timeout makes a client look anew.
SETTINGS: dict[str, Any] = {
    "socket.timeout.ms": TIMEOUT * 1000,
    "socket.connection.setup.timeout.ms": TIMEOUT * 1000,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 200,
    # When librdkafka 2.16 bootstraps anew, it keeps a dead handle as its group coordinator.
    "metadata.recovery.strategy": "none",
}
READING = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "check.crcs": True,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 50,
    "coordinator.query.interval.ms": 1000,
}


def is_wanted() -> bool:
    return not select.select([sys.stdin], [], [], 0)[0]


def entry_of(message: Message) -> Entry:
    value = (message.value() or b"").partition(b" ")[0].decode()
    offset = message.offset()
    return Entry(message.partition() or 0, -1 if offset is None else offset, value)


def entries_of(positions: Iterable[TopicPartition]) -> list[Entry]:
    return [Entry(each.partition, each.offset) for each in positions]


def positions_after(entries: Iterable[Entry]) -> list[TopicPartition]:
    ends = {each.partition: each.offset + 1 for each in entries}
    return [TopicPartition(PLAIN, *each) for each in ends.items()]


def ends_client(error: KafkaError) -> bool:
    """Being fenced does not: that follows a transaction's timeout."""
    fatal = error.fatal() and error.code() != KafkaError._FENCED
    return fatal or error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._BAD_MSG)


def within_its_timeout(call: Callable[[float], Any]) -> None:
    """librdkafka's send_offsets_to_transaction can block for ever once it has dropped a broker.

    That is its bug 5511. A thread is then left behind, with the producer.
    """
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            outcome.set_result(call(TIMEOUT))
        except KafkaException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        outcome.result(3 * TIMEOUT)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "it has overrun")) from None


def show(form: str, values: tuple[str, ...]) -> str:
    """Prints a line of librdkafka's log, and returns it."""
    text = form % values
    print(time.strftime("%X"), text, file=sys.stderr)
    return text


class Lookout:
    """A logger that sees librdkafka stay with an old leader, which it takes for the new one.

    It can happen when the replica that it reads from is elected.
    """

    SIGN = re.compile(
        r"(\S+) \[(\d+)\]: leader (\d+) unchanged, not migrating away from preferred replica \3$"
    )

    def __init__(self) -> None:
        self.signs: Counter[tuple[str, int]] = Counter()  # since the partition's last record

    def log(self, _level: int, form: str, *values: str) -> None:
        if sign := self.SIGN.search(show(form, values)):
            self.signs[sign[1], int(sign[2])] += 1

    def is_stranded(self) -> bool:
        """A partition that is on its way to the leader gives the sign a few times."""
        return any(count > 30 for count in self.signs.values())


class Committer:
    """Commits for a member. As its logger, it sees when a copy of a commit is left behind.

    Any request that times out, such as a heartbeat, makes librdkafka close the connection and send
    the commit again on a new one. The kernel goes on sending the first. A change of coordinator
    does the same without a word, so a slow commit is suspect too.
    """

    SIGN = re.compile(r"GroupCoordinator/\d+: Timed out \d+ in-flight")

    def __init__(self, pen: Pen, group: str) -> None:
        self.write = partial(pen.write, "commit", topic=PLAIN, group=group)
        self.latest: list[Entry] = []

    def commit(self, consumer: Consumer, positions: list[TopicPartition]) -> None:
        self.latest, began = entries_of(positions), time.monotonic()
        try:
            results = consumer.commit(offsets=positions, asynchronous=False)
            done = not any(each.error for each in results)
        except KafkaException:
            done = False
        slow = time.monotonic() - began >= TIMEOUT
        self.write(entries=self.latest, committed=done, may_repeat=slow or not done)

    def settle(self) -> None:
        """The log has been read since the latest commit, so later lines are not about it."""
        self.latest = []

    def log(self, _level: int, form: str, *values: str) -> None:
        """The poll or the close that follows a commit calls this."""
        if self.SIGN.search(show(form, values)) and self.latest:
            self.write(entries=self.latest, may_repeat=True)


class Client:
    def __init__(self, name: str, bootstrap: str) -> None:
        self.name = name
        self.pen = Pen(name, sys.stdout)
        self.dice = random.Random(name)
        self.settings = SETTINGS | {"bootstrap.servers": bootstrap, "client.id": name}
        self.numbers = itertools.count()
        self.acknowledged: list[Entry] = []
        self.dropped = 0

    def producer(self, settings: dict[str, Any]) -> Producer:
        common = {"acks": "all", "linger.ms": 2, "request.timeout.ms": 2000}
        return Producer(self.settings | common | settings)

    @contextlib.contextmanager
    def consumer(self, group: str, committed: bool, settings: dict[str, Any]) -> Iterator[Consumer]:
        level = "read_committed" if committed else "read_uncommitted"
        own = {"group.id": group, "isolation.level": level}
        with contextlib.closing(Consumer(self.settings | READING | own | settings)) as consumer:
            yield consumer

    def insist(self, call: Callable[[float], Any]) -> None:
        """It gives up in the end, as an application would."""
        began = time.monotonic()
        for left in reversed(range(TRIES)):
            try:
                within_its_timeout(call)
                return
            except KafkaException as error:
                print(f"{time.time():.3f} {call}: {error}", file=sys.stderr)
                if not error.args[0].retriable():
                    raise
                if not left:
                    self.pen.write("surrender", began=began)
                    raise

    def fresh(self, count: int) -> list[Entry]:
        numbers = itertools.islice(self.numbers, count)
        return [Entry(each % PARTITIONS, -1, f"{self.name}:{each}") for each in numbers]

    def send(self, producer: Producer, topic: str, entries: Sequence[Entry], **about: Any) -> None:
        def delivered(error: KafkaError | None, message: Message) -> None:
            if error is None:
                self.acknowledged.append(entry_of(message))
            elif "transaction" in about:
                self.dropped += 1
            else:
                self.pen.write("anomaly", text=f"{Anomaly.CLIENT_FAILED}: {error}")

        self.pen.write("send", topic=topic, entries=entries, **about)
        for each in entries:
            value = each.value.encode() + PADDING
            producer.produce(topic, value, partition=each.partition, on_delivery=delivered)

    def note_acknowledged(self, topic: str) -> None:
        if self.acknowledged:
            self.pen.write("ack", topic=topic, entries=self.acknowledged)
            self.acknowledged = []

    def take(self, message: Message | None) -> list[Message]:
        """Nothing for a passing error. A reset or a bad checksum ends the client."""
        error = message.error() if message is not None else None
        if error is None:
            return [message] if message is not None else []
        if ends_client(error):
            raise KafkaException(error)
        self.pen.write("note", text=str(error))
        return []

    def poll(self, consumer: Consumer, most: int = 2000) -> list[Message]:
        return [each for found in consumer.consume(most, 2 * TICK) for each in self.take(found)]

    def write(self, idempotent: bool, codec: str) -> None:
        settings = {"enable.idempotence": idempotent, "compression.type": codec}
        producer = self.producer(settings | {"message.timeout.ms": 0})
        while is_wanted():
            if len(producer) < 600:
                self.send(producer, PLAIN, self.fresh(6), may_repeat=not idempotent)
            time.sleep(TICK)
            producer.poll(0)
            self.note_acknowledged(PLAIN)
        producer.flush()
        self.note_acknowledged(PLAIN)

    def tail(self, committed: bool, rack: str = "") -> None:
        offsets = dict.fromkeys(itertools.product(TOPICS, range(PARTITIONS)), 0)
        while is_wanted():
            lookout = Lookout()
            settings = {"client.rack": rack, "debug": "topic", "logger": lookout} if rack else {}
            with self.consumer(self.name, committed, settings) as consumer:
                consumer.assign([TopicPartition(*key, at) for key, at in offsets.items()])
                while is_wanted() and not lookout.is_stranded():
                    found = defaultdict(list)
                    for message in self.poll(consumer):
                        found[message.topic() or ""].append(entry_of(message))
                    for topic, entries in found.items():
                        self.pen.write("read", topic=topic, entries=entries, committed=committed)
                        for each in entries:
                            offsets[topic, each.partition] = each.offset + 1
                            lookout.signs.pop((topic, each.partition), None)
            if lookout.is_stranded():
                self.pen.write("note", text=STRANDED)

    def read_logs(self) -> None:
        for committed, topic in itertools.product((False, True), TOPICS):
            with self.consumer(self.name, committed, {"enable.partition.eof": True}) as consumer:
                consumer.assign([TopicPartition(topic, it, 0) for it in range(PARTITIONS)])
                entries: list[Entry] = []
                unfinished = set(range(PARTITIONS))
                while unfinished:
                    for each in consumer.consume(10_000, TICK):
                        if (error := each.error()) and error.code() == KafkaError._PARTITION_EOF:
                            unfinished.discard(each.partition())
                        else:
                            entries += map(entry_of, self.take(each))
                self.pen.write("log", topic=topic, entries=entries, committed=committed)

    def be_member(self, protocol: str) -> None:
        """It leaves and comes back now and then. The group is named for its protocol."""
        committer = Committer(self.pen, protocol)
        settings: dict[str, Any] = {"group.protocol": protocol, "logger": committer}
        if protocol == "classic":
            settings |= {"heartbeat.interval.ms": 200, "session.timeout.ms": 6000}
        while is_wanted():
            with self.consumer(protocol, False, settings) as consumer:
                self._stay(consumer, protocol, committer)

    def _stay(self, consumer: Consumer, group: str, committer: Committer) -> None:
        until = time.monotonic() + self.dice.uniform(5, 30)
        read: list[Entry] = []

        def note_read() -> list[TopicPartition]:
            positions = positions_after(read)
            if read:
                self.pen.write("read", topic=PLAIN, group=group, entries=read)
            read.clear()
            return positions

        def assigned(_: Consumer, partitions: list[TopicPartition]) -> None:
            note_read()
            self.pen.write("assign", topic=PLAIN, group=group, entries=entries_of(partitions))

        def revoked(*_: object) -> None:
            assigned(consumer, [])

        consumer.subscribe([PLAIN], on_assign=assigned, on_revoke=revoked)
        while is_wanted() and time.monotonic() < until:
            pause = time.monotonic() + 5 * TICK
            while time.monotonic() < pause:
                read.extend(map(entry_of, self.take(consumer.poll(TICK))))
            committer.settle()
            if positions := note_read():
                committer.commit(consumer, positions)

    def transact(self, topic: str, session: Callable[["Client", Producer], None]) -> None:
        """A producer that is fenced, as after its transaction's timeout, gives way to a new one."""
        timeout = {"transaction.timeout.ms": TRANSACTION_TIMEOUT * 1000}
        wanted = True
        while wanted:
            producer = self.producer({"transactional.id": self.name} | timeout)
            try:
                self.insist(producer.init_transactions)
                session(self, producer)
                wanted = is_wanted()
            except KafkaException as error:
                if ends_client(error.args[0]):
                    raise
                self.pen.write("note", text=str(error))
            self.note_acknowledged(topic)

    def transaction(
        self, producer: Producer, topic: str, entries: Sequence[Entry], also: Callable[[], object]
    ) -> bool:
        """Whether it has committed. One in five is aborted on purpose."""
        name, commits = f"{self.name}#{next(self.numbers)}", self.dice.random() < 0.8
        dropped = self.dropped
        if not commits:
            self.pen.write("end", transaction=name)
        producer.begin_transaction()
        try:
            self.send(producer, topic, entries, transaction=name)
            also()
            producer.flush(TIMEOUT)
            if commits:
                self.insist(producer.commit_transaction)
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            commits = False
        if not commits:
            self._abort(producer)
        self.note_acknowledged(topic)
        self.pen.write("end", transaction=name, committed=commits)

        # librdkafka would reuse the sequence numbers of a batch that may have been stored.
        if self.dropped > dropped:
            raise KafkaException(KafkaError(KafkaError._PURGE_QUEUE, "records were dropped"))
        return commits

    def _abort(self, producer: Producer) -> None:
        """As in Kafka, a coordinator cannot abort a transaction that it has never heard of."""
        try:
            self.insist(producer.abort_transaction)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.INVALID_TXN_STATE and not self.acknowledged:
                raise KafkaException(KafkaError(KafkaError._STATE, "it never began")) from None
            raise

    def invent(self, producer: Producer) -> None:
        while is_wanted():
            self.transaction(producer, TRANSACTED, self.fresh(self.dice.randint(1, 9)), int)
            time.sleep(2 * TICK)

    def copy(self, producer: Producer) -> None:
        """After each abort it asks where its group stands, as a new instance would."""
        with self.consumer(self.name, True, {}) as consumer:
            while is_wanted():
                began = time.monotonic()
                wanted = [TopicPartition(PLAIN, it) for it in range(PARTITIONS)]
                start = consumer.committed(wanted, TIMEOUT)
                if error := next((each.error for each in start if each.error), None):
                    raise KafkaException(error)
                about = {"topic": PLAIN, "group": self.name, "entries": entries_of(start)}
                self.pen.write("recall", began=began, **about)
                consumer.assign(
                    [TopicPartition(PLAIN, each.partition, max(each.offset, 0)) for each in start]
                )
                while is_wanted() and self._copy_some(consumer, producer):
                    time.sleep(2 * TICK)
                consumer.unassign()

    def _copy_some(self, consumer: Consumer, producer: Producer) -> bool:
        if not (read := [*map(entry_of, self.poll(consumer))]):
            return True
        copies = [
            Entry(each.partition, -1, f"{own.value}={each.value}")
            for own, each in zip(self.fresh(len(read)), read, strict=True)
        ]
        positions, group = positions_after(read), consumer.consumer_group_metadata()
        about = {"topic": PLAIN, "group": self.name, "entries": entries_of(positions)}
        send_offsets = partial(producer.send_offsets_to_transaction, positions, group)

        self.pen.write("commit", **about)
        if committed := self.transaction(
            producer, COPIES, copies, partial(self.insist, send_offsets)
        ):
            self.pen.write("commit", committed=True, **about)
        return committed


ROLES: dict[str, Callable[[Client], None]] = {
    "idempotent": lambda it: it.write(True, "lz4"),
    "careless": lambda it: it.write(False, "none"),
    "committed": lambda it: it.tail(True),
    "nearby": lambda it: it.tail(False, rack="b"),
    "classic": lambda it: it.be_member("classic"),
    "consumer": lambda it: it.be_member("consumer"),
    "transactor": lambda it: it.transact(TRANSACTED, Client.invent),
    "copier": lambda it: it.transact(COPIES, Client.copy),
    "auditor": Client.read_logs,
}

if __name__ == "__main__":
    ROLES[sys.argv[1]](Client(*sys.argv[2:]))
