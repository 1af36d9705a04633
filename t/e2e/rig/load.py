"""Traffic that goes on in the background while a test disturbs nginx."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import KafkaError, Message, Producer

from . import api, records
from .broker import Broker
from .clients import librdkafka_settings
from .host import wait_for
from .sasl import User
from .secured import ADMIN


@contextlib.contextmanager
def repeating(step: Callable[[], object]) -> Iterator[Callable[[int], None]]:
    """Calls `step` over and over in a thread, and passes on what it raises.

    Yields a function that waits for so many more steps.
    """
    stop = threading.Event()
    steps = 0

    def run() -> None:
        nonlocal steps
        while not stop.is_set():
            step()
            steps += 1

    def advance(count: int) -> None:
        goal = steps + count
        wait_for(lambda: steps >= goal or thread.done(), f"{count} more steps")
        if thread.done():
            thread.result()

    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(run)
        try:
            yield advance
        finally:
            stop.set()
        thread.result()


class Ledger:
    """librdkafka's idempotent producer, writing numbered records and noting each answer."""

    PARTITIONS = 6
    IN_FLIGHT = 120

    def __init__(self, broker: Broker, tls: bool = False, user: User = ADMIN) -> None:
        self.broker = broker
        self.topic = self._create_topic({"internal.segment.bytes": 65536})
        self._numbers = itertools.count()
        self._acknowledged: list[dict[int | None, bytes | None]] = [
            {} for _ in range(self.PARTITIONS)
        ]
        self._failures: list[KafkaError] = []
        self._producer = Producer(
            {
                **self._connection(tls, user),
                "enable.idempotence": True,
                "linger.ms": 0,
                "batch.num.messages": 7,
                "message.timeout.ms": 60000,
                "reconnect.backoff.ms": 10,
                "reconnect.backoff.max.ms": 50,
                "retry.backoff.ms": 10,
                "retry.backoff.max.ms": 50,
                "log_level": 2,
            }
        )

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Writes throughout the block; at its end every record must have been acknowledged."""
        try:
            with repeating(self._step):
                self.advance()
                yield
                self.advance()
            assert self._producer.flush(30) == 0
            assert not self._failures
        finally:
            self._producer.purge()
            self._producer.flush(5)

    def advance(self) -> None:
        """Waits until each partition has acknowledged more than can have been under way."""
        goals = [len(each) + self.IN_FLIGHT + 1 for each in self._acknowledged]

        def reached() -> bool:
            assert not self._failures
            pairs = zip(self._acknowledged, goals, strict=True)
            return all(len(each) >= goal for each, goal in pairs)

        wait_for(reached, "more acknowledgements in every partition")

    def check(self) -> None:
        """The log holds what was sent, once and in order, at the offsets it was acknowledged at."""
        for partition, acknowledged in enumerate(self._acknowledged):
            log = records.records_of(self._read(partition))
            numbers = [int(each.value or b"") for each in log]
            end = partition + len(acknowledged) * self.PARTITIONS
            assert numbers == list(range(partition, end, self.PARTITIONS))
            assert {each.offset: each.value for each in log} == acknowledged

    def counts(self) -> list[int]:
        """Of each partition's acknowledged records."""
        return [len(each) for each in self._acknowledged]

    def _create_topic(self, configs: dict[str, int]) -> api.Topic:
        with self.broker.connect() as conn:
            return api.create_topic(conn, self.PARTITIONS, configs)

    def _connection(self, tls: bool, user: User) -> dict[str, str]:
        return librdkafka_settings(self.broker, tls, user)

    def _read(self, partition: int) -> list[records.Batch]:
        with self.broker.connect() as conn:
            return api.read_log(conn, self.topic, partition)

    def _step(self) -> None:
        for _ in range(self.IN_FLIGHT - len(self._producer)):
            number = next(self._numbers)
            value, partition = b"%100d" % number, number % self.PARTITIONS
            self._producer.produce(
                self.topic.name, value, partition=partition, on_delivery=self._note
            )
        self._producer.poll(0.01)

    def _note(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failures.append(error)
        else:
            # librdkafka has no offset for a batch that only the next one's success vouches for.
            offset = message.offset()
            if offset is None:
                offset = int(message.value() or b"") // self.PARTITIONS
            self._acknowledged[message.partition() or 0][offset] = message.value()
