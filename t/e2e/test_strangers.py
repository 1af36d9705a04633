"""The memory of clients that have not logged in."""

import os
import resource
import time

import psutil
import pytest

from rig import sasl, strangers
from rig.api import SOFTWARE
from rig.observe import answers
from rig.sasl import PLAIN
from rig.secured import ALICE
from rig.strangers import closing, is_dropped
from scripted import endings

pytest_plugins = ["scripted"]

BULKY = 16 << 10


@pytest.mark.parametrize("tls", [False, True], ids=["plaintext", "tls"])
def test_only_an_eighth_of_the_strangers_may_have_sent_much(start_secured, tls):
    nginx = start_secured(workers=1, stream="kafka_max_pending_logins 16; kafka_auth_timeout 1m;")

    def greet(padding):
        """Its reply shows that the bytes have been read."""
        conn = nginx.dial(tls)
        conn.call("ApiVersions", 3, **SOFTWARE, unknown_tags={9: bytes(padding)})
        return conn

    with closing([greet(BULKY - 100), greet(BULKY), greet(BULKY)]) as crowd:
        modest, oldest, talker = crowd

        # Who has logged in counts no longer.
        sasl.login(talker, ALICE)
        crowd.append(younger := greet(BULKY))
        sasl.handshake(oldest, PLAIN)

        crowd.append(nginx.dial(tls))
        crowd[-1].send_raw(strangers.longest_frame()[:-1])
        assert is_dropped(oldest, within=10)
        assert nginx.log_lines("have sent over 16k each without logging in")

        for each in modest, younger:
            sasl.login(each, ALICE)
        assert answers(talker)


def test_a_tls_stranger_for_whom_there_is_no_memory_is_closed_once(upstream, front):
    own = "user root;" if os.geteuid() == 0 else ""  # a limit is set only on one's own process
    gateway = front(upstream, secured=True, workers=1, main=own, server="kafka_auth_timeout 2s;")
    worker = psutil.Process(*gateway.worker_pids())
    if any("libasan" in each.path for each in worker.memory_maps()):
        pytest.skip("ASan ends a process that is out of memory")

    # Enough for a handshake, and too little for a read buffer.
    most = worker.memory_info().data + (600 << 10)
    worker.rlimit(resource.RLIMIT_DATA, (most, resource.RLIM_INFINITY))

    with gateway.dial(tls=True):
        endings(gateway)
        time.sleep(2.2)
    assert len(endings(gateway)) == 1
    assert gateway.worker_pids() == [worker.pid]
