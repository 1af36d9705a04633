"""Subjects are spelled and mapped as Java and Kafka's own classes do it, or they are denied."""

import random
import subprocess

import pytest

from rig.host import MODULE, REPO
from rig.kafka import java

DENIED, REFUSED = object(), object()

BITS, UTF8, NUMERIC, PRINTABLE, T61, IA5, UNIVERSAL, BMP = 3, 12, 18, 19, 20, 22, 28, 30
CN, C, O = "2.5.4.3", "2.5.4.6", "2.5.4.10"  # noqa: E741
EMAIL = "1.2.840.113549.1.9.1"
OIDS = [f"2.5.4.{n}" for n in (3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 17, 42, 46, 97)]
OIDS += [EMAIL, "0.9.2342.19200300.100.1.1", "0.9.2342.19200300.100.1.25", f"2.25.{2**100}"]


def der(tag, *parts):
    body = b"".join(parts)
    size = len(body).to_bytes((len(body).bit_length() + 7) // 8 or 1)
    return bytes([tag]) + (bytes([0x80 | len(size)]) if len(body) > 127 else b"") + size + body


def oid(text):
    first, second, *rest = map(int, text.split("."))
    body = b""
    for arc in (40 * first + second, *rest):
        shifts = range((max(arc.bit_length(), 1) - 1) // 7 * 7, -1, -7)
        body += bytes(arc >> shift & 0x7F | (0x80 if shift else 0) for shift in shifts)
    return der(6, body)


def pair(kind, value, tag=UTF8):
    return der(0x30, oid(kind), der(tag, value.encode() if isinstance(value, str) else value))


def name(*rdns):
    """An RDN is a pair or a list of pairs."""
    return der(0x30, *(der(0x31, *(r if isinstance(r, list) else [r])) for r in rdns))


def certificate(subject):
    """Well formed, but not signed. Java wants a critical alternative name with an empty subject."""
    algorithm = der(0x30, oid("1.3.101.112"))
    validity = der(0x30, der(23, b"200101000000Z"), der(23, b"400101000000Z"))
    key = der(0x30, algorithm, der(BITS, b"\0\x01" + bytes(31)))
    alias = der(0x30, oid("2.5.29.17"), der(1, b"\xff"), der(4, der(0x30, der(0x82, b"a.test"))))
    head = der(0xA0, der(2, b"\2")), der(2, b"\1"), algorithm, name(pair(CN, "CA")), validity
    body = der(0x30, *head, subject, key, der(0xA3, der(0x30, alias)))
    return der(0x30, body, algorithm, der(BITS, bytes(65)))


def person(text):
    return name(pair(C, "US", PRINTABLE), pair(O, "Acme"), pair(CN, text))


def random_name(rng):
    def attribute():
        text = "".join(rng.choices('ab0  \0\\\\,+=#;"<>\r\n\t/é東😀', k=rng.randrange(5)))
        return pair(rng.choice([CN, O, rng.choice(OIDS)]), text)

    return name(*([attribute() for _ in range(rng.choice([1, 1, 3]))] for _ in range(3)))


def random_rules(rng):
    def rule():
        atoms = ["(.*)", "(.*?)", "(?<n>[^,]*)", "CN=", ",", "(x)?", "\\w+", ".*", "|", "^", "$"]
        words = ["$0", "$1", "$2", "$12", "$01", "${n}", "\\$", "\\/", "\\\\", "@", "É", ","]
        pattern = "".join(rng.choices(atoms, k=rng.randrange(1, 5)))
        replacement = "".join(rng.choices(words, k=rng.randrange(3)))
        return rng.choice(["DEFAULT", "", *(f"RULE:{pattern}/{replacement}/{c}" for c in "  LU")])

    return rng.choice([",", " ,\n "]).join(rule() for _ in range(rng.randrange(1, 4)))


RNG = random.Random(1)
TEXTS = ["App", "José", "a,O=b", "a+b", "#1", " a ", "\ra\r", "a\0b", "a\\00b", "a\nb", "a/b", ""]

SUBJECTS = [
    name(),
    *map(person, [*TEXTS, "  ", "a\\ ", "東京😀", "\ufeffa", "\ufffd", "a\u2028b", "a\x85b"]),
    *(name(pair(kind, "ab", tag)) for kind in OIDS for tag in (UTF8, PRINTABLE, T61, IA5)),
    *(name(pair(kind, "12", NUMERIC)) for kind in (CN, EMAIL)),
    *(name(pair(kind, "é".encode("utf-32-be"), UNIVERSAL)) for kind in (CN, EMAIL)),
    name(pair(EMAIL, "é".encode("utf-16-be"), BMP)),
    name(pair(CN, b"\4\xf0", BITS)),
    name(pair(EMAIL, "a" * 300, IA5)),
    name([pair(CN, "a"), pair(O, "b")], pair(C, "US")),
    name([pair(O, "b"), pair(CN, "a")], pair(C, "US")),
    *(random_name(RNG) for _ in range(500)),
]

# Java 17 reads every string as UTF-8, and so garbles these. Java 25 gives what is listed.
WIDE = {
    name(pair(CN, "é東,".encode("utf-16-be"), BMP)): "CN=é東\\,",
    **{name(pair(CN, b"Jos\xe9", tag)): "CN=José" for tag in (T61, IA5, PRINTABLE)},
}

MALFORMED = [
    *(name(pair(CN, text)) for text in (b"a\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xc3")),
    *(name(pair(CN, text, BMP)) for text in (b"\0a\0", b"\xd8\0")),
    name(pair(CN, "a"), []),
    name(pair(CN, "a" * 4096)),
]

RULES = [
    "DEFAULT",
    "",
    " ,, DEFAULT ,",
    "RULE:^CN=(.*?),O=Acme.*$/$1/",
    "RULE:^CN=(.*?),O=(.*?),C=(.*?)$/$1@$2/L,DEFAULT",
    "RULE:^CN=([a-zA-Z0-9.]*).*$/$1/U",
    "RULE:^.*[Cc][Nn]=([^,]*).*$/$1/L, RULE:.*/nobody/",
    "RULE:(?i)cn=(APP),.*/$1/,DEFAULT",
    "RULE:(?s)CN=(.*),O.*/$1/",
    "RULE:CN=(\\p{L}+),.*/$1/",
    "RULE:CN=(\\w+)(\\s*),.*/$1$2/",
    "RULE:CN=((\\\\.|[^,])*),.*/$1/",
    "RULE:CN=a\\/b.*/a\\/b,c/",
    "RULE:\\QCN=a\\+b\\E.*/sum/",
    "RULE:(.*)/$1x/",
    "RULE:(.*?)/-/",
    "RULE:CN|CN.*/x/",
    "RULE:CN=(?<who>[^,]*).*/${who}$0/",
    "RULE:CN=([^,]*)(x)?.*/$1@$4$2/",
    "RULE:CN=([^,]*).*/$10$01$23/",
    "RULE:^.*/\\$1\\\\/",
]
WRONG_RULES = ["default", "DEFAULTS", "RULE:a", "RULE:a/b", "RULE:a/b/X", "RULE:a/b/LU", "RULE:(//"]

# Latin, Greek, Cyrillic, and a sample of other scripts and of symbols.
LETTERS = [chr(n) for n in (*range(0x80, 0x600), *range(0x1000, 0x2E00, 3), 0x10400, 0x10428)]

CASES = {
    "subjects": [(subject, "DEFAULT") for subject in SUBJECTS],
    "wide": [(subject, "DEFAULT") for subject in WIDE],
    "malformed": [(subject, "DEFAULT") for subject in MALFORMED],
    "rules": [(person(text), rules) for rules in RULES for text in TEXTS],
    "wrong": [(person("a"), rules) for rules in WRONG_RULES],
    "random": [(person(RNG.choice(TEXTS)), random_rules(RNG)) for _ in range(3000)],
    "letters": [(person(each), f"RULE:(?s)(.+)/$1/{case}") for each in LETTERS for case in "LU"],
}


def run(command):
    """Each family's results, as pairs of subject and name."""

    def value(word):
        return {"-": DENIED, "!": REFUSED}.get(word) or bytes.fromhex(word[1:]).decode()

    cases = [case for family in CASES.values() for case in family]
    text = "".join(f"x{certificate(s).hex()} x{rules.encode().hex()}\n" for s, rules in cases)
    output = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    lines = iter(output.splitlines())
    return {
        family: [tuple(map(value, next(lines).split())) for _ in members]
        for family, members in CASES.items()
    }


@pytest.fixture(scope="module")
def ours():
    return run([MODULE.parent / "t/e2e/print_principals"])


@pytest.fixture(scope="module")
def kafkas():
    return run(java(REPO / "t/java/Principals.java"))


@pytest.mark.parametrize("family", ["subjects", "rules", "wrong"])
def test_results_are_those_of_kafka(ours, kafkas, family):
    for case, our, their in zip(CASES[family], ours[family], kafkas[family], strict=True):
        assert our == their, case
        assert our[0] is not DENIED and (our[1] is REFUSED) == (family == "wrong"), case


@pytest.mark.parametrize("family", ["random", "letters"])
def test_name_is_that_of_kafka_or_none(ours, kafkas, family):
    for case, our, their in zip(CASES[family], ours[family], kafkas[family], strict=True):
        assert our == their or our[1] is (REFUSED if family == "random" else DENIED), case
    assert sum(isinstance(name, str) for _, name in ours[family]) > len(CASES[family]) / 4


def test_different_subjects_are_spelled_differently(ours):
    spellings = {
        spelling: subject
        for subject, (spelling, _) in zip(SUBJECTS, ours["subjects"], strict=True)
        if not any(der(tag, b"ab") in subject for tag in (PRINTABLE, T61, IA5))
    }
    assert not any("\0" in each for each in spellings)
    assert set(SUBJECTS) - set(spellings.values()) == {
        name(pair(kind, "ab", tag)) for kind in OIDS for tag in (PRINTABLE, T61, IA5)
    }


def test_each_string_type_is_read_in_its_own_encoding(ours):
    assert [subject for subject, _ in ours["wide"]] == list(WIDE.values())


def test_malformed_or_huge_subject_is_denied(ours):
    assert ours["malformed"] == [(DENIED, DENIED)] * len(MALFORMED)
