"""Finds in a history what no broker may do. It trusts nothing but the events.

The logs that a new reader finds in the end are the yardstick: whatever anybody was told before must
agree with them.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

from .history import COPIES, PLAIN, Entry, Event, Kind

Partition = tuple[str, int]
Log = dict[int, str]  # values by offset, in order


class Anomaly(StrEnum):
    LOST = "lost"
    REPEATED = "repeated"
    REORDERED = "reordered"
    PHANTOM = "phantom"
    DIVERGENT = "divergent"
    SKIPPED = "skipped"
    ABORTED_READ = "aborted read"
    TORN = "torn transaction"
    OFFSET_WENT_BACK = "offset went back"
    NOT_ONCE = "not exactly once"

    # The harness and the clients report these.
    STUCK = "stuck"
    REPLICAS_DIFFER = "replicas differ"
    CLIENT_FAILED = "client failed"
    NODE_FAILED = "node failed"


class Finding(NamedTuple):
    anomaly: Anomaly
    text: str


class Checker:
    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        self.sends = {entry.value: (it, entry) for it, entry in self.entries("send")}
        self.outcomes = {it.transaction: it.committed for it in self.of("end")}

        # By isolation level. A run that got stuck has none.
        self.logs: dict[bool, dict[Partition, Log]] = {
            False: defaultdict(dict),
            True: defaultdict(dict),
        }
        for event, entry in self.entries("log"):
            self.logs[event.committed][event.topic, entry.partition][entry.offset] = entry.value

    def of(self, *kinds: Kind) -> Iterator[Event]:
        return (each for each in self.events if each.kind in kinds)

    def entries(self, *kinds: Kind) -> Iterator[tuple[Event, Entry]]:
        return ((event, entry) for event in self.of(*kinds) for entry in event.entries)

    def findings(self) -> Iterator[Finding]:
        for event in self.of("anomaly"):
            name, _, text = event.text.partition(": ")
            yield Finding(Anomaly(name), f"{event.client}: {text}")

        yield from self.phantoms()
        yield from self.disagreements()
        yield from self.aborted_reads()
        yield from self.setbacks()
        yield from self.surrenders()

        if any(self.of("log")):
            yield from self.losses()
            yield from self.disorder()
            yield from self.torn_transactions()
            yield from self.gaps()
            yield from self.wrong_copies()

    def phantoms(self) -> Iterator[Finding]:
        for event, entry in self.entries("read", "log"):
            send, sent = self.sends.get(entry.value, (None, None))
            if not (send and sent and (send.topic, sent.partition) == _place(event, entry)):
                yield Finding(Anomaly.PHANTOM, f"{_tell(event, entry)}, which nobody sent there")

    def disagreements(self) -> Iterator[Finding]:
        first: dict[tuple[Partition, int], tuple[Event, Entry]] = {}
        for event, entry in self.entries("ack", "read", "log"):
            other = first.setdefault((_place(event, entry), entry.offset), (event, entry))
            if entry.offset >= 0 and other[1].value != entry.value:
                yield Finding(Anomaly.DIVERGENT, f"{_tell(*other)}, but {_tell(event, entry)}")

    def aborted_reads(self) -> Iterator[Finding]:
        for event, entry in self.entries("read", "log"):
            if event.committed and self.outcomes.get(self._transaction_of(entry.value)) is False:
                yield Finding(Anomaly.ABORTED_READ, _tell(event, entry))

    def losses(self) -> Iterator[Finding]:
        """What a consumer has seen must stay, as must what its producer was promised."""
        for event, entry in self.entries("ack", "read"):
            stored = self.logs[False][_place(event, entry)].get(entry.offset)
            if entry.offset >= 0 and stored != entry.value:
                yield Finding(Anomaly.LOST, f"{_tell(event, entry)}, which is not there now")

    def disorder(self) -> Iterator[Finding]:
        for place, log in self.logs[False].items():
            by_writer: dict[str, list[tuple[int, int]]] = defaultdict(list)
            for offset, value in log.items():
                if value in self.sends and not self.sends[value][0].may_repeat:
                    writer, number = value.partition("=")[0].split(":")
                    by_writer[writer].append((int(number), offset))

            for writer, written in by_writer.items():
                for (one, at), (other, then) in pairwise(sorted(written)):
                    text = f"{place} has {writer}:{one} at {at} and {writer}:{other} at {then}"
                    if one == other:
                        yield Finding(Anomaly.REPEATED, text)
                    elif at > then:
                        yield Finding(Anomaly.REORDERED, text)

    def torn_transactions(self) -> Iterator[Finding]:
        visible = {value for log in self.logs[True].values() for value in log.values()}
        members: dict[str, set[str]] = defaultdict(set)
        for value, (send, _) in self.sends.items():
            members[send.transaction].add(value)

        for event, entry in self.entries("ack"):
            if not self._transaction_of(entry.value) and entry.value not in visible:
                yield Finding(Anomaly.LOST, f"{_tell(event, entry)}; read_committed lacks it")

        for name, values in members.items():
            missing = sorted(values - visible)
            if name and missing and self.outcomes.get(name):
                yield Finding(Anomaly.LOST, f"{name} has committed, but lacks {missing}")
            elif name and 0 < len(missing) < len(values):
                yield Finding(Anomaly.TORN, f"{name} is visible, except for {missing}")

    def gaps(self) -> Iterator[Finding]:
        """A reader gets each record that its level shows, in order. A group gets them all.

        librdkafka pauses a member's partitions for a rebalance. If a poll has just taken a record
        and not yet noted it, the partition resumes at that record.
        """
        offsets = {
            (committed, place): list(log)
            for committed, logs in self.logs.items()
            for place, log in logs.items()
        }
        positions: dict[tuple[str, Partition], int] = {}
        seen: dict[tuple[str, bool, Partition], set[int]] = defaultdict(set)
        resumed: dict[tuple[str, Partition], int] = {}

        for event in self.of("assign", "read"):
            if event.kind == "assign":
                resumed |= {key: at for key, at in positions.items() if key[0] == event.client}
            for entry in event.entries:
                place = _place(event, entry)
                last = positions.pop((event.client, place), None)
                if event.kind == "assign":
                    continue
                if resumed.pop((event.client, place), None) == entry.offset:
                    last = None
                positions[event.client, place] = entry.offset
                seen[event.group or event.client, event.committed, place].add(entry.offset)
                all_of = offsets.get((event.committed, place), [])

                if last is not None and entry.offset <= last:
                    anomaly = Anomaly.REPEATED if entry.offset == last else Anomaly.REORDERED
                    yield Finding(anomaly, f"{_tell(event, entry)}, after offset {last}")
                elif event.committed and entry.offset not in self.logs[True][place]:
                    yield Finding(Anomaly.ABORTED_READ, f"{_tell(event, entry)}, now hidden")
                elif last is not None and _between(all_of, last + 1, entry.offset):
                    yield Finding(Anomaly.SKIPPED, f"{_tell(event, entry)}, after offset {last}")

        for (reader, committed, place), own in seen.items():
            due = _between(offsets.get((committed, place), []), 0, max(own))
            if missed := sorted(set(due) - own):
                yield Finding(Anomaly.SKIPPED, f"{reader} never read {place} at {missed[:5]}")

    def setbacks(self) -> Iterator[Finding]:
        """Who asks after a commit was acknowledged is told that offset, or a later one.

        A commit that comes late may set it back. A member that starts from there then commits
        lower offsets of its own.
        """
        acknowledged: dict[tuple[str, Partition], list[tuple[float, int]]] = defaultdict(list)
        tried: dict[tuple[str, Partition], set[int]] = defaultdict(set)
        straying: dict[tuple[str, Partition], set[int]] = defaultdict(set)

        for event, entry in self.entries("commit"):
            key = event.group, _place(event, entry)
            tried[key].add(entry.offset)
            if event.committed:
                acknowledged[key].append((event.at, entry.offset))
            if event.may_repeat:
                straying[key].add(entry.offset)

        times = {key: sorted(at for at, _ in each) for key, each in acknowledged.items()}
        floors = {
            key: [0, *accumulate((offset for _, offset in sorted(each)), max)]
            for key, each in acknowledged.items()
        }

        for event, entry, began in sorted(self._starts(), key=lambda start: start[0].at):
            key = event.group, _place(event, entry)
            done = bisect_left(times.get(key, []), began)
            floor = floors.get(key, [0])[max(done - event.may_lag, 0)]
            offset = max(entry.offset, 0)
            text = f"{event.client} got {key} at {offset} at {event.at:.3f}"
            if offset < floor and offset not in straying[key]:
                yield Finding(Anomaly.OFFSET_WENT_BACK, f"{text}, after a commit of {floor}")
            elif offset < floor:
                straying[key].update(it for it in self._commits_after(event, entry) if it < floor)
            elif offset > 0 and offset not in tried[key]:
                yield Finding(Anomaly.PHANTOM, f"{text}, which nobody committed")

    def surrenders(self) -> Iterator[Finding]:
        """A new producer clears what its predecessor waited for, which only a fault excuses."""
        turns = list(self.of("fault", "repair"))
        for event in self.of("surrender"):
            last = next((each for each in reversed(turns) if each.at < event.at), None)
            if last is None or (last.kind == "repair" and last.at < event.began):
                yield Finding(Anomaly.STUCK, f"{event.client} gave up at {event.at:.3f}")

    def wrong_copies(self) -> Iterator[Finding]:
        for (topic, index), log in list(self.logs[True].items()):
            copied = (value.partition("=")[2] for value in log.values() if topic == COPIES)
            originals = self.logs[True][PLAIN, index].values()
            for number, (copy, original) in enumerate(zip(copied, originals, strict=False)):
                if copy != original:
                    text = f"copy {number} in partition {index} is of {copy}, not of {original}"
                    yield Finding(Anomaly.NOT_ONCE, text)
                    break

    def _starts(self) -> Iterator[tuple[Event, Entry, float]]:
        """Each offset that a group was said to have, with a time before it was asked for."""
        assigned: dict[tuple[str, Partition], float] = {}
        for event, entry in self.entries("recall", "assign", "read"):
            key = event.client, _place(event, entry)
            if event.kind == "recall":
                yield event, entry, event.began
            elif event.kind == "assign":
                assigned[key] = event.at
            elif key in assigned:
                yield event, entry, assigned.pop(key)

    def _commits_after(self, start: Event, where: Entry) -> Iterator[int]:
        """The offsets that the same client went on to commit in that partition."""
        for event, entry in self.entries("commit"):
            own = (event.client, event.group) == (start.client, start.group)
            if own and event.at > start.at and entry.partition == where.partition:
                yield entry.offset

    def _transaction_of(self, value: str) -> str:
        return self.sends[value][0].transaction if value in self.sends else ""


def _place(event: Event, entry: Entry) -> Partition:
    return event.topic, entry.partition


def _between(offsets: Sequence[int], first: int, end: int) -> Sequence[int]:
    return offsets[bisect_left(offsets, first) : bisect_left(offsets, end)]


def _tell(event: Event, entry: Entry) -> str:
    where = f"{event.topic}-{entry.partition} offset {entry.offset}"
    return f"{event.client}'s {event.kind} at {event.at:.3f} has {entry.value} at {where}"


def check(events: Sequence[Event]) -> dict[Anomaly, list[str]]:
    found: dict[Anomaly, list[str]] = {}
    for anomaly, text in Checker(events).findings():
        found.setdefault(anomaly, []).append(text)
    return found


def report(found: dict[Anomaly, list[str]]) -> Iterable[str]:
    for anomaly, texts in found.items():
        yield f"{anomaly}, {len(texts)} times:"
        yield from (f"    {each}" for each in texts[:3])
