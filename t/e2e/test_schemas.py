"""The module's field tables equal the schemas inside the kafka-clients jars."""

import itertools
import json
import subprocess

import pytest

from rig import schema
from rig.host import KAFKA_3, KAFKA_4, MODULE


@pytest.fixture(scope="module")
def ours():
    printer = MODULE.parent / "t/e2e/print_schemas"
    lines = subprocess.run([printer], check=True, capture_output=True, text=True).stdout
    return [json.loads(line) for line in lines.splitlines()]


def default_of(field):
    text = str(field.get("default", "")).lower()
    return int(text, 0) if text.lstrip("-")[:1].isdigit() else int(text == "true")


def kafkas_fields(fields, version, common):
    def has(field, key):
        return version in schema.version_range(field.get(key, "none"))

    for field in fields:
        if has(field, "versions"):
            kind = field["type"].removeprefix("[]")
            nested = field.get("fields", common.get(kind))
            yield {
                "name": schema.snake_case(field["name"]),
                "type": kind if nested is None else "struct",
                "array": field["type"].startswith("[]"),
                "nullable": has(field, "nullableVersions"),
                "tag": int(field["tag"]) if has(field, "taggedVersions") else -1,
                "default": default_of(field),
                "fields": list(kafkas_fields(nested or [], version, common)),
            }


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
        assert message[side] == list(kafkas_fields(kafkas["fields"], version, common)), where


def test_versions_run_from_zero_to_kafkas_highest(ours):
    for api, messages in itertools.groupby(ours, key=lambda message: message["api"]):
        highest = schema.stable_versions(api)[-1]
        assert [message["version"] for message in messages] == list(range(highest + 1)), api
