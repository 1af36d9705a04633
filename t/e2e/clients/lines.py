"""The command line and the line format of the client programs, which rig/clients.py describes."""

import os
import sys


def decode(word):
    return None if word == "-" else bytes.fromhex(word[1:])


def encode(data):
    return "-" if data is None else f"x{data.hex()}"


def parse(line):
    key, value, *rest = map(decode, line.split())
    return key, value, [(n.decode(), v) for n, v in zip(rest[::2], rest[1::2], strict=True)]


def login():
    """The mechanism, the name and the password or token; None for a broker without SASL."""
    if "LOGIN_MECHANISM" not in os.environ:
        return None
    return [os.environ[f"LOGIN_{each}"] for each in ("MECHANISM", "NAME", "PASSWORD")]


def main(settings_for, write, read):
    action, address, certificate, topic, first, second = sys.argv[1:]
    settings = settings_for(address, None if certificate == "-" else certificate)

    if action == "write":
        records = [parse(line) for line in sys.stdin]
        for partition, codec in enumerate(second.split(","), int(first)):
            write(settings, topic, partition, codec, records)
        return

    for partition, offset, timestamp, key, value, headers in read(
        settings, topic, int(first), int(second)
    ):
        fields = [key, value, *(each for name, data in headers for each in (name.encode(), data))]
        print(partition, offset, timestamp, *map(encode, fields))
