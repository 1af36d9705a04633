"""The fault harness's checker, on histories that are written out here."""

import dataclasses
import io
import json
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from faults.checker import Anomaly, check
from faults.clients import Committer, Lookout
from faults.history import COPIES, PLAIN, TRANSACTED, Entry, Event, History, Pen
from faults.plants import PLANTS

W0, W1, W2 = (Entry(0, n, f"w:{n}") for n in range(3))
KEPT = [Entry(0, 0, "t:0"), Entry(1, 0, "t:1")]
DROPPED = Entry(0, 2, "t:2")
C0, C1 = (Entry(0, n, f"c:{n}=w:{n}") for n in range(2))


def event(kind, client, topic, entries=(), at=1, **fields):
    return Event(kind, client, at, topic=topic, entries=list(entries), **fields)


def commit(offset, at, client="m", **fields):
    return event("commit", client, PLAIN, [Entry(0, offset)], at, group="g", **fields)


def recall(offset, began, **fields):
    entries = [Entry(0, offset)]
    return event("recall", "i", PLAIN, entries, began + 1, group="g", began=began, **fields)


def surrender(began):
    return {
        "fault": event("fault", "h", "", at=1),
        "repair": event("repair", "h", "", at=2),
        "surrender": event("surrender", "t", "", at=20, began=began),
    }


def rebalance(client, *then):
    return {
        "rebalance": event("assign", client, PLAIN, at=8, group="g"),
        "resumed": event("read", "m", PLAIN, then, 9, group="g"),
    }


def set_back(late, follower):
    """The group stands at 3, member n starts at 1, and somebody commits 2."""
    return {
        "first_commit": commit(1, at=2, committed=True, may_repeat=late),
        "commit": commit(3, at=4, committed=True),
        "recall": recall(2, began=9),
        "successor_read": event("read", "n", PLAIN, [W1], 7, group="g"),
        "lower_commit": commit(2, at=8, client=follower, committed=True),
    }


def at(entry, offset):
    return entry._replace(offset=offset)


def logs(name, topic, entries, hidden=()):
    return {
        name: event("log", "a", topic, [*entries, *hidden]),
        f"{name}_committed": event("log", "a", topic, entries, committed=True),
    }


SOUND = {
    "send": event("send", "w", PLAIN, [W0, W1, W2]),
    "ack": event("ack", "w", PLAIN, [W0, W1]),
    "read": event("read", "r", PLAIN, [W0, W1, W2]),
    "send_kept": event("send", "t", TRANSACTED, KEPT, transaction="kept"),
    "end_kept": event("end", "t", "", transaction="kept", committed=True),
    "send_dropped": event("send", "t", TRANSACTED, [DROPPED], transaction="dropped"),
    "end_dropped": event("end", "t", "", transaction="dropped"),
    "read_kept": event("read", "r", TRANSACTED, KEPT, committed=True),
    "send_copies": event("send", "c", COPIES, [C0, C1], transaction="copy"),
    "member_read": event("read", "m", PLAIN, [W0, W1], group="g"),
    "first_commit": commit(1, at=2, committed=True),
    "commit": commit(2, at=4, committed=True),
    "recall": recall(2, began=5),
    "assign": event("assign", "n", PLAIN, [Entry(0, -1)], 6, group="g"),
    "successor_read": event("read", "n", PLAIN, [W2], 7, group="g"),
    **logs("plain", PLAIN, [W0, W1, W2]),
    **logs("transacted", TRANSACTED, KEPT, [DROPPED]),
    **logs("copies", COPIES, [C0, C1]),
}
UNREAD = dict.fromkeys(["read", "member_read", "successor_read", "copies_committed"])

CASES = {
    "nothing is wrong": ({}, None),
    "an acknowledged record is gone": (UNREAD | logs("plain", PLAIN, [W0]), Anomaly.LOST),
    "a record that was read is gone": (logs("plain", PLAIN, [W0, W1]), Anomaly.LOST),
    "a record that nobody saw is gone": (UNREAD | logs("plain", PLAIN, [W0, W1]), None),
    "read_committed lacks a plain record": (
        {"plain_committed": event("log", "a", PLAIN, [W0], committed=True)},
        Anomaly.LOST,
    ),
    "a record is stored twice": (logs("plain", PLAIN, [W0, W1, W2, at(W2, 3)]), Anomaly.REPEATED),
    "a writer without idempotence repeats": (
        logs("plain", PLAIN, [W0, W1, W2, at(W0, 3)])
        | {"send": dataclasses.replace(SOUND["send"], may_repeat=True)},
        None,
    ),
    "records are stored out of order": (
        UNREAD | {"ack": None} | logs("plain", PLAIN, [at(W1, 0), at(W0, 1)]),
        Anomaly.REORDERED,
    ),
    "a reader goes back": ({"read": event("read", "r", PLAIN, [W0, W1, W0])}, Anomaly.REORDERED),
    "a reader repeats": ({"read": event("read", "r", PLAIN, [W0, W0])}, Anomaly.REPEATED),
    "a member repeats one record at a rebalance": (rebalance("m", W1, W2), None),
    "a member repeats it twice": (rebalance("m", W1, W1), Anomaly.REPEATED),
    "a member repeats the next one": (rebalance("m", W2, W2), Anomaly.REPEATED),
    "a member repeats two at a rebalance": (rebalance("m", W0, W1), Anomaly.REORDERED),
    "a member repeats at another's rebalance": (rebalance("n", W1), Anomaly.REPEATED),
    "a reader skips": ({"read": event("read", "r", PLAIN, [W0, W2])}, Anomaly.SKIPPED),
    "a group skips": ({"member_read": event("read", "m", PLAIN, [W0], group="g")}, Anomaly.SKIPPED),
    "nobody sent it": (logs("plain", PLAIN, [W0, W1, W2, Entry(0, 3, "x:0")]), Anomaly.PHANTOM),
    "it was sent elsewhere": (
        {"send": event("send", "w", PLAIN, [W0, W1, W2._replace(partition=1)])},
        Anomaly.PHANTOM,
    ),
    "two readers disagree": (
        dict.fromkeys(name for name, each in SOUND.items() if each.kind == "log")
        | {"other": event("read", "s", PLAIN, [at(W1, 0)])},
        Anomaly.DIVERGENT,
    ),
    "an aborted record is read": (
        {"read_kept": event("read", "r", TRANSACTED, [*KEPT, DROPPED], committed=True)},
        Anomaly.ABORTED_READ,
    ),
    "an open transaction is read, and then aborted": (
        {
            "end_dropped": None,
            "read_kept": event("read", "r", TRANSACTED, [*KEPT, DROPPED], committed=True),
        },
        Anomaly.ABORTED_READ,
    ),
    "a committed transaction is hidden": (
        {"read_kept": None} | logs("transacted", TRANSACTED, [], KEPT),
        Anomaly.LOST,
    ),
    "half of a transaction is visible": (
        {"read_kept": None, "end_kept": None} | logs("transacted", TRANSACTED, KEPT[:1], KEPT[1:]),
        Anomaly.TORN,
    ),
    "an offset goes back": ({"recall": recall(1, began=5)}, Anomaly.OFFSET_WENT_BACK),
    "an offset is forgotten": ({"recall": recall(-1, began=5)}, Anomaly.OFFSET_WENT_BACK),
    "a question overlaps a commit": ({"recall": recall(1, began=3.5)}, None),
    "a commit that timed out comes late": (
        {"first_commit": commit(1, at=2, may_repeat=True), "recall": recall(1, began=5)},
        None,
    ),
    "a member goes on from a late commit": (set_back(late=True, follower="n"), None),
    "a member goes on from a lost commit": (set_back(False, "n"), Anomaly.OFFSET_WENT_BACK),
    "a former member commits after a late commit": (set_back(True, "m"), Anomaly.OFFSET_WENT_BACK),
    "an offset goes back once the member has caught up": (
        set_back(True, "n")
        | {f"commit_{it}": commit(it, 10 + it, "n", committed=True) for it in (3, 4)}
        | {"last_recall": recall(3, began=20)},
        Anomaly.OFFSET_WENT_BACK,
    ),
    "an offset goes back to what the member committed earlier": (
        set_back(True, "n") | {"lower_commit": commit(2, 3, "n", committed=True)},
        Anomaly.OFFSET_WENT_BACK,
    ),
    "a member starts before the commit": (
        {"successor_read": event("read", "n", PLAIN, [W1, W2], 7, group="g")},
        Anomaly.OFFSET_WENT_BACK,
    ),
    "nobody committed the offset": ({"recall": recall(3, began=5)}, Anomaly.PHANTOM),
    "a record is copied twice": (
        {"send_copies": event("send", "c", COPIES, [C0, Entry(0, -1, "c:1=w:0")])}
        | logs("copies", COPIES, [C0, Entry(0, 1, "c:1=w:0")]),
        Anomaly.NOT_ONCE,
    ),
    "a client gives up on a sound cluster": (surrender(began=3), Anomaly.STUCK),
    "a client gives up on what a fault has hit": (surrender(began=1.5), None),
    "an offset awaits its marker": ({"recall": recall(1, began=5, may_lag=True)}, None),
    "an offset lags further": ({"recall": recall(0, 5, may_lag=True)}, Anomaly.OFFSET_WENT_BACK),
    "the harness gives up": ({"stuck": event("anomaly", "h", "", text="stuck: x")}, Anomaly.STUCK),
}


@pytest.mark.parametrize("name", CASES)
def test_the_checker_names_just_what_is_wrong(name):
    changes, anomaly = CASES[name]

    found = check([each for each in (SOUND | changes).values() if each])

    assert list(found) == [anomaly] * (anomaly is not None), found


def test_a_line_is_read_only_once_it_is_whole(tmp_path):
    written = io.StringIO()
    Pen("w", written).write("ack", topic=PLAIN, entries=[W0])
    line, path, history = written.getvalue(), tmp_path / "w.jsonl", History(tmp_path)

    path.write_text(line + line[:20])
    assert [each.entries for each in history.catch_up()] == [[W0]]
    path.write_text(2 * line)
    assert [each.entries for each in history.catch_up()] == [[W0]]
    assert history.catch_up() == []


@pytest.mark.parametrize("name", PLANTS)
def test_each_plant_still_fits_its_source(name):
    assert PLANTS[name].planted in PLANTS[name].altered_source()


@pytest.mark.parametrize(("replica", "stranded"), [(2, True), (3, False), (21, False)])
def test_a_reader_is_replaced_only_if_it_takes_the_leader_for_a_follower(replica, stranded):
    lookout = Lookout()
    text = f"a [0]: leader 2 unchanged, not migrating away from preferred replica {replica}"
    verdicts = []
    for _ in range(40):
        lookout.log(10, "%s [%s] %s", "BROKER", "nearby", text)
        verdicts.append(lookout.is_stranded())

    assert verdicts == [False] * 30 + [stranded] * 10


@pytest.mark.parametrize(
    ("link", "settled", "strays"),
    [("GroupCoordinator", False, True), ("GroupCoordinator", True, False), ("a:1", False, False)],
)
def test_a_quick_commit_may_come_again_if_its_connection_has_timed_out(link, settled, strays):
    written = io.StringIO()
    committer = Committer(Pen("m", written), "g")
    consumer = SimpleNamespace(commit=lambda offsets, **_: offsets)
    for offset in 1, 2:
        committer.commit(consumer, [TopicPartition(PLAIN, 0, offset)])
    if settled:
        committer.settle()
    committer.log(30, "%s [%s] %s", "REQTMOUT", "m", f"{link}/3: Timed out 1 in-flight")

    lines = map(json.loads, written.getvalue().splitlines())
    assert [each["entries"] for each in lines if each["may_repeat"]] == [[[0, 2, ""]]] * strays
