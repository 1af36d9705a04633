"""How workers use the disk and their sockets, as strace sees it."""

import contextlib
import os
import random

import pytest

from rig import api, records
from rig.disk import drop_from_page_cache
from rig.errors import Error
from rig.host import wait_for
from rig.observe import (
    connection_per_worker,
    errors,
    needs_root,
    stop_and_verify,
    stored,
    write_topic,
)
from rig.trace import READS, SYNCS, WRITES, tracing

SEGMENT = f"{0:020}.log>"
SLOW_SYNCS = f"{SYNCS}:delay_enter=100ms"


def started_topic(conn, configs):
    """Its files exist, so that making them is not in the trace."""
    topic = api.create_topic(conn, configs=configs)
    api.append(conn, topic, records.batch([b"first"]))
    return topic


def answered_again(conn):
    """A reply may arrive before strace notes its sending; by the next reply, it has."""
    return conn.call("ApiVersions", 0).error_code == Error.NONE


def has_segments(nginx):
    return any(name.endswith(".log") for _, _, names in os.walk(nginx.data) for name in names)


def random_values(count, size):
    source = random.Random(1)
    return [source.randbytes(size) for _ in range(count)]


@needs_root
@pytest.mark.parametrize("acks", [1, -1])
def test_flush_messages_syncs_before_the_acknowledgement(nginx, acks):
    with nginx.connect() as conn:
        topic = started_topic(conn, {"flush.messages": 1})
        with tracing(nginx, f"{SYNCS},{WRITES}", SLOW_SYNCS) as trace:
            result = api.produce(conn, topic, records.batch([b"durable"]), acks=acks)
            assert answered_again(conn)
        assert result.error_code == Error.NONE

        (write,) = trace.calls(WRITES, SEGMENT)
        (sync,) = trace.calls(SYNCS, SEGMENT)
        reply = next(call for call in trace.calls(WRITES) if call.is_on(conn))

    assert write.began < sync.began
    assert sync.ended <= reply.began


@needs_root
def test_concurrent_producers_share_syncs(nginx):
    with contextlib.ExitStack() as stack:
        conns = [stack.enter_context(nginx.connect()) for _ in range(24)]
        topic = started_topic(conns[0], {"flush.messages": 1})

        with tracing(nginx, SYNCS, SLOW_SYNCS) as trace:
            for conn in conns:
                conn.send("Produce", 11, **api.produce_request(topic, records.batch([b"shared"])))
            results = [conn.receive().responses[0].partition_responses[0] for conn in conns]

    assert sorted(each.base_offset for each in results) == list(range(1, 25))
    assert 1 <= len(trace.calls(SYNCS, SEGMENT)) <= len(conns) // 3


@needs_root
def test_flush_ms_syncs_by_itself_and_the_default_does_not(nginx):
    with nginx.connect() as conn:
        plain, timed = started_topic(conn, {}), started_topic(conn, {"flush.ms": 200})

        with tracing(nginx, f"{SYNCS},{WRITES}") as trace:
            api.append(conn, plain, records.batch([b"unsynced"]))
            api.append(conn, timed, records.batch([b"synced"]))
            segment = f"{timed.name}-0/{SEGMENT}"
            (write,) = wait_for(lambda: trace.calls(WRITES, segment), "the write")

            def synced():
                return any(call.began > write.began for call in trace.calls(SYNCS, segment))

            wait_for(synced, "a sync after the write", timeout=10)

    assert trace.calls(SYNCS, f"{plain.name}-0/{SEGMENT}") == []


@needs_root
def test_slow_file_work_stays_off_the_event_loop(nginx):
    slow = f"{SYNCS},ftruncate,unlink,unlinkat"
    loops = {nginx.master_pid, *nginx.worker_pids()}

    with tracing(nginx, slow) as trace:
        for _ in range(2):
            with nginx.connect() as conn:
                topic = started_topic(conn, {"flush.messages": 2, "internal.segment.bytes": 4096})
                api.new_producer_id(conn)
                for _ in range(10):
                    api.append(conn, topic, records.batch([bytes(1000)]))
                api.delete_topic(conn, topic)
            wait_for(lambda: not has_segments(nginx), "the topic's files to go")
            nginx.reload()
            loops.update(nginx.worker_pids())

    assert trace.calls(SYNCS, SEGMENT)
    assert [c for c in trace.calls(slow, str(nginx.data)) if c.thread in loops] == []


@needs_root
def test_a_large_plaintext_fetch_uses_sendfile(nginx):
    values = random_values(8, 500_000)
    topic = write_topic(nginx, *values)

    with nginx.connect() as conn, tracing(nginx, f"{READS},{WRITES}") as trace:
        data = api.fetch(conn, topic).records
        assert answered_again(conn)

    assert records.values_of(records.parse(data)) == values
    assert sum(max(call.result, 0) for call in trace.calls("sendfile", SEGMENT)) == len(data)
    assert sum(max(call.result, 0) for call in trace.calls(READS, SEGMENT)) < len(data) / 10


@needs_root
def test_a_tls_reply_of_many_small_parts_is_coalesced(nginx):
    values = random_values(50, 100)
    with nginx.connect(tls=True) as conn:
        topic = api.create_topic(conn, len(values))
        for partition, value in enumerate(values):
            api.append(conn, topic, records.batch([value]), partition)

        wanted = api.fetch_topic(topic, dict.fromkeys(range(len(values)), 0))
        with tracing(nginx, WRITES) as trace:
            reply = conn.call("Fetch", 12, topics=[wanted])
            assert answered_again(conn)
        writes = [call.result for call in trace.calls(WRITES) if call.is_on(conn)]

    data = b"".join(each.records for each in reply.responses[0].partitions)
    assert records.values_of(records.parse(data)) == values
    assert writes[0] > len(data), "the reply fits one TLS record, and so one write"


@needs_root
def test_a_large_tls_reply_has_several_records_in_each_write(nginx):
    values = random_values(2, 1_000_000)
    topic = write_topic(nginx, *values)

    with nginx.connect(tls=True) as conn, tracing(nginx, WRITES) as trace:
        assert records.values_of(records.parse(api.fetch(conn, topic).records)) == values
        assert answered_again(conn)
        writes = [call.result for call in trace.calls(WRITES) if call.is_on(conn)]

    assert max(writes) > 100_000


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_a_large_request_that_trickles_in_is_not_taken_for_silence(make_nginx, tls):
    nginx = make_nginx(server="kafka_idle_timeout 600ms;")
    nginx.start()
    topic = write_topic(nginx)

    with nginx.connect(tls) as conn:
        frame = conn.request(
            "Produce", 11, **api.produce_request(topic, records.batch([bytes(900_000)]))
        )
        for position in range(0, 15_000, 1000):
            conn.send_raw(frame[position : position + 1000])
            assert conn.is_silent_for(0.1)
        conn.send_raw(frame[15_000:])
        conn.discard_reply()

        assert api.end_offset(conn, topic) == 1


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
@pytest.mark.parametrize("rest", [1, 20_000, 98_304, 110_000, 300_000])
def test_a_large_request_is_answered_wherever_it_pauses(nginx, tls, rest):
    topic = write_topic(nginx)

    with nginx.connect(tls) as conn:
        frame = conn.request(
            "Produce", 11, **api.produce_request(topic, records.batch([bytes(900_000)]))
        )
        conn.send_raw(frame[:-rest])
        assert conn.is_silent_for(0.02)
        conn.send_raw(frame[-rest:])
        conn.discard_reply()

        assert api.end_offset(conn, topic) == 1


@needs_root
def test_a_range_with_a_cold_middle_does_not_go_by_sendfile(nginx):
    (value,) = random_values(1, 900_000)
    topic = write_topic(nginx, value)
    path = nginx.partition_folder(topic.name) / f"{0:020}.log"
    drop_from_page_cache(path)

    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for position in 0, len(value) - 50_000:
            os.pread(file.fileno(), 60_000, position)

    with nginx.connect() as conn, tracing(nginx, "sendfile") as trace:
        assert records.values_of(api.read_log(conn, topic)) == [value]
        assert answered_again(conn)

    # The rest may, once reading has brought it in.
    assert sum(call.result for call in trace.calls("sendfile") if call.result > 0) < len(value)


@needs_root
@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_cold_reads_block_only_threads(nginx, tls):
    values = random_values(24, 500_000)
    topic = write_topic(nginx, *values)
    loops = nginx.worker_pids()

    def read_from_disk():
        """A quick disk can answer before a probe returns, and then the read is not cold."""
        drop_from_page_cache(nginx.partition_folder(topic.name) / f"{0:020}.log")
        with nginx.connect(tls) as conn, tracing(nginx, READS) as trace:
            assert records.values_of(api.read_log(conn, topic)) == values
        reads = trace.calls(READS, SEGMENT)
        assert [c for c in reads if c.thread in loops and "RWF_NOWAIT" not in c.arguments] == []
        return any(call.thread not in loops for call in reads)

    wait_for(read_from_disk, "a read in a thread")


@needs_root
@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_the_event_loop_reads_and_sends_no_file_bytes_while_nothing_is_cached(nginx, tls):
    values = random_values(8, 500_000)
    topic = write_topic(nginx, *values)

    with (
        nginx.connect(tls) as conn,
        tracing(nginx, f"{READS},sendfile", "preadv2:error=EAGAIN", follow=False) as trace,
    ):
        for offset in 0, 5:
            assert records.values_of(api.read_log(conn, topic, offset=offset)) == values[offset:]

    assert {call.result for call in trace.calls(f"{READS},sendfile", SEGMENT)} == {-1}


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_partitions_may_outnumber_descriptors(make_nginx, tls):
    nginx = make_nginx(workers=1, main="worker_rlimit_nofile 128;", events="worker_connections 32;")
    nginx.start()
    values = random_values(200, 40_000)

    with nginx.connect(tls) as conn:
        topic = api.create_topic(conn, len(values))
        request = api.produce_request(topic, None)
        request["topic_data"][0]["partition_data"] = [
            {"index": index, "records": records.batch([value])}
            for index, value in enumerate(values)
        ]
        for offset in range(2):
            results = conn.call("Produce", 11, **request).responses[0].partition_responses
            assert {(each.error_code, each.base_offset) for each in results} == {(0, offset)}

        # A reply may leave partitions for later, as long as each reply brings some.
        wanted = dict.fromkeys(range(len(values)), 0)
        while wanted:
            reply = conn.call("Fetch", 12, topics=[api.fetch_topic(topic, wanted)])
            results = reply.responses[0].partitions
            assert {each.error_code for each in results} == {Error.NONE}
            assert any(each.records for each in results)
            for each in filter(lambda each: each.records, results):
                index = each.partition_index
                assert records.values_of(records.parse(each.records)) == [values[index]] * 2
                del wanted[index]

    stop_and_verify(nginx)
    nginx.start()
    assert [stored(nginx, topic, index) for index in range(200)] == [[v, v] for v in values]
    assert errors(nginx) == []


@needs_root
def test_a_fetch_whose_segment_is_compacted_as_it_is_opened_still_has_records(make_nginx):
    nginx = make_nginx({"log.cleaner.backoff.ms": 50})
    nginx.start()
    configs = {"cleanup.policy": "compact", "segment.bytes": 1 << 20}
    batch = records.batch([records.Record(bytes(400_000), b"key")])

    # One of the workers is free to compact while the other is held up.
    with connection_per_worker(nginx) as conns:
        for reader, writer in conns, conns[::-1]:
            topic = api.create_topic(writer, configs=configs)
            for _ in range(2):
                api.append(writer, topic, batch)

            segment = f"{topic.name}-0/{0:020}.log"
            with tracing(nginx, "openat", "openat:delay_enter=1s", False, segment):
                reader.send("Fetch", 12, topics=[api.fetch_topic(topic, {0: 0})])
                assert reader.is_silent_for(0.1)
                api.append(writer, topic, batch)

                assert records.parse(reader.receive().responses[0].partitions[0].records)
