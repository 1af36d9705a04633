"""Large replies over TLS, whose records wait in a buffer of ours when the socket is full."""

import contextlib
import ctypes
import hmac
import os
import random
import socket
import ssl

import pytest

from rig import api, records
from rig.observe import answers, stored, write_topic
from rig.wire import Connection

HANDSHAKE = b"\x16"
KEY_UPDATE = b"\x18\x00\x00\x01"  # its header; the one byte of its body asks for the peer's


@pytest.fixture
def nginx(make_nginx):
    made = make_nginx(workers=1, stream="ssl_protocols TLSv1.3;")
    made.start()
    return made


@pytest.fixture(scope="module")
def values():
    source = random.Random(1)
    return [source.randbytes(900_000) for _ in range(24)]


def ask(reader, topic, offset):
    """For nine values, which is more than the sockets hold."""
    reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    reader.send("Fetch", 12, topics=[api.fetch_topic(topic, {0: offset})])


def received(reader):
    return records.values_of(records.parse(reader.receive().responses[0].partitions[0].records))


def test_readers_whose_sockets_are_full_each_get_their_own_bytes(nginx, values):
    topic = write_topic(nginx, *values)

    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(nginx.connect(tls=True)) for _ in range(4)]
        for first, reader in enumerate(readers):
            for offset in first, first + 9:
                ask(reader, topic, offset)
        assert stored(nginx, topic) == values

        readers.pop().close()
        for first, reader in enumerate(readers):
            for offset in first, first + 9:
                assert received(reader) == values[offset : offset + 9]
            assert answers(reader)


def sealed(secret, number, content):
    """A record of TLS_AES_256_GCM_SHA384, since the ssl module sends no KeyUpdate."""

    def derive(label, size):
        info = size.to_bytes(2) + bytes([6 + len(label)]) + b"tls13 " + label + b"\0"
        return hmac.digest(secret, info + b"\x01", "sha384")[:size]

    crypto = ctypes.CDLL("libcrypto.so.3")
    crypto.EVP_CIPHER_CTX_new.restype = crypto.EVP_aes_256_gcm.restype = ctypes.c_void_p
    context, cipher = map(ctypes.c_void_p, (crypto.EVP_CIPHER_CTX_new(), crypto.EVP_aes_256_gcm()))
    header = b"\x17\x03\x03" + (len(content) + 16).to_bytes(2)
    nonce = (int.from_bytes(derive(b"iv", 12)) ^ number).to_bytes(12)
    body, tag = ctypes.create_string_buffer(len(content)), ctypes.create_string_buffer(16)
    size, get_tag = ctypes.byref(ctypes.c_int()), 0x10

    assert crypto.EVP_EncryptInit(context, cipher, derive(b"key", 32), nonce)
    assert crypto.EVP_EncryptUpdate(context, None, size, header, len(header))
    assert crypto.EVP_EncryptUpdate(context, body, size, content, len(content))
    assert crypto.EVP_EncryptFinal_ex(context, tag, size)
    assert crypto.EVP_CIPHER_CTX_ctrl(context, get_tag, 16, tag)
    crypto.EVP_CIPHER_CTX_free(context)
    return header + body.raw + tag.raw


@pytest.mark.parametrize("mutual", [b"\0", b"\1"], ids=["its own key", "both keys"])
@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
def test_key_update_in_the_middle_of_a_reply(nginx, values, tmp_path, split, mutual):
    topic = write_topic(nginx, *values[:9])
    context = ssl.create_default_context(cafile=nginx.certificate)
    context.keylog_filename = tmp_path / "keys"

    with Connection(nginx.host, nginx.tls_port, context) as reader:
        assert reader.socket.cipher()[0] == "TLS_AES_256_GCM_SHA384"
        words = context.keylog_filename.read_text().split()
        secret = bytes.fromhex(words[words.index("CLIENT_TRAFFIC_SECRET_0") + 2])
        ask(reader, topic, 0)
        assert stored(nginx, topic) == values[:9]

        for number, part in enumerate([KEY_UPDATE, mutual] if split else [KEY_UPDATE + mutual], 1):
            if number == 2:
                # What was encrypted before arrives, and the rest waits for the update's end.
                reader.socket.settimeout(0.5)
                with pytest.raises(TimeoutError):
                    reader.receive_frame()
                reader.socket.settimeout(30)
            os.write(reader.socket.fileno(), sealed(secret, number, part + HANDSHAKE))

        assert received(reader) == values[:9]

    with nginx.connect(tls=True) as later:
        ask(later, topic, 0)
        assert received(later) == values[:9]
