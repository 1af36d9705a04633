"""A message codec driven by the JSON schemas inside the kafka-clients jars.

It shares nothing with the module's own tables, so each checks the other. Fields have Kafka's names
in snake case. Encoding fills in defaults and leaves out fields that the version lacks. Decoding is
strict, and yields exactly the fields of the version.
"""

import functools
import json
import re
import struct
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .binary import MalformedError, Reader, uvarint
from .host import KAFKA_3, KAFKA_4, kafka_jars

ZERO_ID = uuid.UUID(int=0)

_NUMBERS = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "float64": "d",
}


class Struct(dict[str, Any]):
    """A decoded message, or a part of one. Its fields are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"no field {name} among {list(self)}")
        return self[name]


@dataclass(frozen=True)
class Field:
    """A field as one version of its message has it. `type` is "struct" for any nested struct."""

    name: str
    type: str
    array: bool = False
    nullable: bool = False
    compact: bool = False
    tag: int | None = None
    default: Any = None
    present: bool = True
    fields: tuple["Field", ...] = ()


@functools.cache
def load(name: str, release: str = KAFKA_4) -> dict[str, Any]:
    """Returns the schema of a message, such as "FetchRequest", from one Kafka release."""
    with zipfile.ZipFile(kafka_jars(release) / f"kafka-clients-{release}.jar") as jar:
        text = jar.read(f"common/message/{name}.json").decode()
    return json.loads(re.sub(r"^\s*//.*$", "", text, flags=re.MULTILINE))


def version_range(text: str) -> range:
    if text == "none":
        return range(0)
    if text.endswith("+"):
        return range(int(text[:-1]), 0x8000)
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def api_key(api: str) -> int:
    return load(f"{api}Request")["apiKey"]


@functools.cache
def api_names() -> dict[int, str]:
    with zipfile.ZipFile(kafka_jars(KAFKA_4) / f"kafka-clients-{KAFKA_4}.jar") as jar:
        names = re.findall(r"common/message/(\w+)Request\.json", " ".join(jar.namelist()))
    return {api_key(name): name for name in names}


def stable_versions(api: str) -> range:
    """The versions of an API that Kafka 4 serves."""
    schema = load(f"{api}Request")
    versions = version_range(schema["validVersions"])
    return versions[:-1] if schema.get("latestVersionUnstable") else versions


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


@functools.cache
def message(name: str, version: int) -> Field:
    """The layout of one version of a message, from Kafka 3.9 if Kafka 4 dropped the version."""
    current = _resolve(name, version, KAFKA_4)
    if version >= version_range(load(name)["validVersions"]).start:
        return current
    return _with_later_fields(_resolve(name, version, KAFKA_3), current)


def _with_later_fields(old: Field, new: Field) -> Field:
    """Adds the fields that came after Kafka 3.9, as absent, so that a request may name them."""
    later = {each.name: each for each in new.fields}
    kept = [_with_later_fields(each, later.pop(each.name, each)) for each in old.fields]
    return replace(old, fields=(*kept, *(replace(f, present=False) for f in later.values())))


def _resolve(name: str, version: int, release: str) -> Field:
    schema = load(name, release)
    flexible = version in version_range(schema["flexibleVersions"])
    common = {each["name"]: each["fields"] for each in schema.get("commonStructs", [])}

    def resolve(spec: dict[str, Any]) -> Field:
        def holds(key: str) -> bool:
            return version in version_range(spec.get(key, "none"))

        base = spec["type"].removeprefix("[]")
        members = spec.get("fields", common.get(base))
        return Field(
            name=snake_case(spec["name"]),
            type=base if members is None else "struct",
            array=base != spec["type"],
            nullable=holds("nullableVersions"),
            compact=holds("flexibleVersions") if "flexibleVersions" in spec else flexible,
            tag=int(spec["tag"]) if holds("taggedVersions") else None,
            default=spec.get("default"),
            present=holds("versions"),
            fields=tuple(map(resolve, members or ())),
        )

    return Field(name, "struct", compact=flexible, fields=tuple(map(resolve, schema["fields"])))


def _default(field: Field) -> Any:
    text = "" if field.default is None else str(field.default)
    if text == "null" or field.type == "records":
        return None
    if field.array:
        return []
    if field.type == "struct":
        return Struct({each.name: _default(each) for each in field.fields if each.present})
    if field.type == "bool":
        return text.lower() == "true"
    if field.type == "float64":
        return float(text or 0)
    if field.type in _NUMBERS:
        return int(text or "0", 0)
    return {"string": text, "bytes": b"", "uuid": ZERO_ID}[field.type]


def _length_layout(field: Field, of_array: bool) -> str:
    return "h" if field.type == "string" and not of_array else "i"


def _encode_length(field: Field, length: int, of_array: bool = False) -> bytes:
    if field.compact:
        return uvarint(length + 1)
    return struct.pack(">" + _length_layout(field, of_array), length)


def _encode_struct(field: Field, values: Mapping[str, Any]) -> bytes:
    if unknown := set(values) - {each.name for each in field.fields} - {"unknown_tags"}:
        raise KeyError(f"{field.name} has no field {sorted(unknown)}")

    out = []
    tagged = dict(values.get("unknown_tags", {}))
    for each in field.fields:
        if each.present and each.tag is None:
            out.append(_encode_field(each, values.get(each.name, _default(each))))
        elif each.tag is not None and each.name in values:
            tagged[each.tag] = _encode_field(each, values[each.name])

    if field.compact:
        out.append(uvarint(len(tagged)))
        out += [uvarint(tag) + uvarint(len(data)) + data for tag, data in sorted(tagged.items())]
    return b"".join(out)


def _encode_item(field: Field, value: Any) -> bytes:
    if field.type in _NUMBERS:
        return struct.pack(">" + _NUMBERS[field.type], value)
    if field.type == "uuid":
        return value.bytes
    if field.type == "struct":
        return _encode_struct(field, value)
    if value is None:
        return _encode_length(field, -1)
    data = value.encode() if isinstance(value, str) else value
    return _encode_length(field, len(data)) + data


def _encode_field(field: Field, value: Any) -> bytes:
    if field.array:
        head = _encode_length(field, -1 if value is None else len(value), of_array=True)
        return head + b"".join(_encode_item(field, item) for item in value or ())
    if field.type == "struct" and field.nullable:
        return b"\xff" if value is None else b"\x01" + _encode_struct(field, value)
    return _encode_item(field, value)


def _decode_length(field: Field, reader: Reader, of_array: bool = False) -> int:
    layout = _length_layout(field, of_array)
    length = reader.uvarint() - 1 if field.compact else reader.number(layout)
    if length < (-1 if field.nullable else 0):
        raise MalformedError(f"{field.name} has length {length}")
    return length


def _decode_struct(field: Field, reader: Reader) -> Struct:
    out = Struct()
    for each in field.fields:
        if each.present:
            out[each.name] = _decode_field(each, reader) if each.tag is None else _default(each)

    tagged = {each.tag: each for each in field.fields if each.tag is not None}
    previous = -1
    for _ in range(reader.uvarint() if field.compact else 0):
        tag = reader.uvarint()
        if tag not in tagged or tag <= previous:
            raise MalformedError(f"{field.name} has an unknown or misplaced tag {tag}")
        inner = Reader(reader.take(reader.uvarint()))
        out[tagged[tag].name] = _decode_field(tagged[tag], inner)
        inner.finish(tagged[tag].name)
        previous = tag
    return out


def _decode_item(field: Field, reader: Reader) -> Any:
    if field.type in _NUMBERS:
        return reader.number(_NUMBERS[field.type])
    if field.type == "uuid":
        return uuid.UUID(bytes=reader.take(16))
    if field.type == "struct":
        return _decode_struct(field, reader)
    data = reader.take_nullable(_decode_length(field, reader))
    return data.decode() if data is not None and field.type == "string" else data


def _decode_field(field: Field, reader: Reader) -> Any:
    if field.array:
        count = _decode_length(field, reader, of_array=True)
        return None if count == -1 else [_decode_item(field, reader) for _ in range(count)]
    if field.type == "struct" and field.nullable and reader.number("b") < 0:
        return None
    return _decode_item(field, reader)


def encode(name: str, version: int, values: Mapping[str, Any]) -> bytes:
    """Encodes a message. Any struct may carry `unknown_tags`, a mapping of tag to bytes."""
    return _encode_struct(message(name, version), values)


def decode(name: str, version: int, reader: Reader) -> Struct:
    return _decode_struct(message(name, version), reader)
