"""Asserts on a whole reply, so that no field goes unchecked and one text serves every version."""

from collections.abc import Callable
from typing import Any

from .schema import Struct


class Where:
    """Equal to any value for which the predicate holds."""

    def __init__(self, name: str, predicate: Callable[[Any], bool]) -> None:
        self.name = name
        self.predicate = predicate

    def __eq__(self, other: object) -> bool:
        return self.predicate(other)

    def __repr__(self) -> str:
        return f"<{self.name}>"


ANY = Where("anything", lambda _: True)

# Error messages are checked for presence only: the wording is each broker's own.
TEXT = Where("some text", lambda value: isinstance(value, str) and value != "")
NO_TEXT = Where("null or empty", lambda value: value in (None, ""))
MAYBE_TEXT = Where("null or text", lambda value: value is None or isinstance(value, str))


def mismatches(actual: Any, expected: Any, path: str = "reply") -> list[str]:
    if isinstance(actual, Struct) and isinstance(expected, dict):
        found = []
        for name, value in actual.items():
            if name in expected:
                found += mismatches(value, expected[name], f"{path}.{name}")
            else:
                found.append(f"{path}.{name} is {value!r:.200}, and nothing is expected of it")
        return found

    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        pairs = enumerate(zip(actual, expected, strict=True))
        return [each for i, (a, e) in pairs for each in mismatches(a, e, f"{path}[{i}]")]

    return [] if expected == actual else [f"{path} is {actual!r:.600}, expected {expected!r:.600}"]


def expect(actual: Struct, **expected: Any) -> None:
    """Every field of `actual` must be named and equal. Those its version lacks are ignored."""
    __tracebackhide__ = True
    if found := mismatches(actual, expected):
        raise AssertionError("\n".join(found))
