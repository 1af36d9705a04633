"""The module's field tables equal the schemas inside the kafka-clients jars."""

import itertools
import json
import subprocess

import pytest

from rig import schema
from rig.host import KAFKA_3, KAFKA_4, MODULE

# What brokers and controllers send to each other over a broker's listener. The proxy refuses them.
REFUSED = {
    "InitializeShareGroupState",
    "ReadShareGroupState",
    "WriteShareGroupState",
    "DeleteShareGroupState",
    "ReadShareGroupStateSummary",
}

# Later versions are for brokers.
HIGHEST = {"AddPartitionsToTxn": 3}

# Version 0 was a preview, whose layout changed from release to release.
FROM_1 = {"ShareGroupHeartbeat", "ShareGroupDescribe", "ShareFetch", "ShareAcknowledge"}

# Where our tables differ by design: (API, field, attribute) to our value.
DEVIATIONS = {
    # Nullable in the preview only. A null is passed on rather than taken for a fault.
    ("ShareFetch", "records", "nullable"): True,
    # The struct is shared with Fetch. These fields are always sent, so no default is ever used.
    ("ShareFetch", "leader_id", "default"): -1,
    ("ShareFetch", "leader_epoch", "default"): -1,
    ("ShareAcknowledge", "leader_id", "default"): -1,
    ("ShareAcknowledge", "leader_epoch", "default"): -1,
}


@pytest.fixture(scope="module")
def ours():
    printer = MODULE.parent / "t/e2e/print_schemas"
    lines = subprocess.run([printer], check=True, capture_output=True, text=True).stdout
    return [json.loads(line) for line in lines.splitlines()]


def default_of(field):
    text = str(field.get("default", "")).lower()
    return int(text, 0) if text.lstrip("-")[:1].isdigit() else int(text == "true")


def kafkas_fields(api, fields, version, common):
    def has(field, key):
        return version in schema.version_range(field.get(key, "none"))

    for field in fields:
        if has(field, "versions"):
            kind = field["type"].removeprefix("[]")
            nested = field.get("fields", common.get(kind))
            name = schema.snake_case(field["name"])
            described = {
                "name": name,
                "type": kind if nested is None else "struct",
                "array": field["type"].startswith("[]"),
                "nullable": has(field, "nullableVersions"),
                "tag": int(field["tag"]) if has(field, "taggedVersions") else -1,
                "default": default_of(field),
                "fields": list(kafkas_fields(api, nested or [], version, common)),
            }
            yield {key: DEVIATIONS.get((api, name, key), value) for key, value in described.items()}


@pytest.mark.parametrize("side", ["Request", "Response"])
def test_every_version_has_kafkas_fields(ours, side):
    assert len(ours) > 50
    for message in ours:
        api, version = message["api"], message["version"]
        release = KAFKA_4 if version in schema.stable_versions(api) else KAFKA_3
        kafkas = schema.load(api + side, release)
        common = {struct["name"]: struct["fields"] for struct in kafkas.get("commonStructs", [])}

        where = f"{api}{side} v{version}"
        assert version in schema.version_range(kafkas["validVersions"]), where
        assert message["key"] == kafkas["apiKey"], where
        flexible = version in schema.version_range(kafkas["flexibleVersions"])
        assert message["flexible"] == flexible, where
        assert message[side] == list(kafkas_fields(api, kafkas["fields"], version, common)), where


def test_versions_run_up_to_kafkas_highest(ours):
    for api, messages in itertools.groupby(ours, key=lambda message: message["api"]):
        highest = HIGHEST.get(api, schema.stable_versions(api)[-1])
        expected = range(1 if api in FROM_1 else 0, highest + 1)
        assert [message["version"] for message in messages] == list(expected), api


def test_every_api_of_a_brokers_listener_is_in_the_table_or_refused(ours):
    kafkas = {
        api
        for api in schema.api_names().values()
        if "broker" in schema.load(api + "Request").get("listeners", [])
    }
    assert {message["api"] for message in ours} == kafkas - REFUSED
    assert kafkas >= REFUSED
