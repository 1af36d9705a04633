"""The manual's directive reference, against the module's tables and what `nginx -t` takes."""

import contextlib
import re
from collections import namedtuple

import pytest

from rig.host import REPO
from rig.nginx import Nginx
from rig.website import temporary_paths

PAGE = (REPO / "docs/directives.md").read_text()
GLUE = REPO / "ngx_kafka_module/nginx"
CODE = "".join(each.read_text() for each in sorted(GLUE.glob("*.[ch]")))

Entry = namedtuple("Entry", "syntax default context text")
ENTRY = re.compile(
    r"(?m)^### (\w+)\n\n"
    r"    Syntax:  (.+(?:\n {13}.+)*)\n    Default: (.+)\n    Context: (.+)\n\n(.+)"
)
ENTRIES = {name: Entry(*rest) for name, *rest in ENTRY.findall(PAGE)}

# The rows of the module's tables, by name. `include` is nginx's, repeated for kafka_broker.
TABLES = "".join(re.findall(r"(?s)ngx_command_t \w+\[\] = \{(.*?)ngx_null_command", CODE))
ROWS = dict(re.findall(r'\{\.name = ngx_string\("(?!include")(\w+)"\)([^}]*)\}', TABLES))

# The arguments of each directive whose Default line is not itself one to try.
ARGUMENTS = {
    "kafka_broker": "other { path other; }",
    "path": "data",
    "config": "num.partitions 6",
    "config_file": "server.properties",
    "peer": "1 127.0.0.1:9094 rack=a",
    "peer_ssl_certificate": "certificate.pem",
    "peer_ssl_certificate_key": "key.pem",
    "peer_ssl_trusted_certificate": "certificate.pem",
    "kafka_peer": "main",
    "kafka": "main",
    "kafka_advertise": "localhost:9092",
    "kafka_max_connections": "100",
    "kafka_quota": "user=* produce=1m",
    "kafka_pass": "corp",
    "kafka_proxy_ssl_trusted_certificate": "certificate.pem",
    "kafka_proxy_ssl_name": "localhost",
    "kafka_proxy_ssl_certificate": "certificate.pem",
    "kafka_proxy_ssl_certificate_key": "key.pem",
    "kafka_plugin": "users password",
    "kafka_ssl_principal_rules": "DEFAULT",
    "kafka_auth_lifetime": "1h",
    "kafka_auth_delay": "1s",
    "kafka_status": "",
}

CONTEXTS = ("main", "http", "stream", "upstream", "server", "kafka_broker", "location")
USUAL = {"kafka_broker": "path data;", "server": "kafka main;"}

# What stands in a block in place of the usual, so that a directive is all that it lacks.
BESIDE = {
    "path": {"kafka_broker": ""},
    "peer": {"kafka_broker": "path data; peer_insecure on;", "server": "kafka_peer main;"},
    "kafka_peer": {"kafka_broker": "path data; peer_insecure on;", "server": ""},
    "kafka": {"server": ""},
    "kafka_pass": {"server": "kafka_advertise localhost:9092;"},
}
PEER_FILES = {name: f"{name} {file};" for name, file in ARGUMENTS.items() if "peer_ssl" in name}
BESIDE |= {
    name: {"kafka_broker": " ".join(["path data;", *PEER_FILES.values()]).replace(line, "")}
    for name, line in PEER_FILES.items()
}

ODD_REFUSALS = {
    ("kafka_broker", "kafka_broker"): 'unexpected "{"',
    # nginx has a directive of that name, which declares a pool.
    ("thread_pool", "main"): 'invalid number of arguments in "thread_pool"',
}


def stated_default(name):
    """The argument on the Default line, if that is a directive."""
    found = re.fullmatch(rf"{name} (\w+);", ENTRIES[name].default)
    return found and found[1]


@pytest.fixture(scope="module")
def idle():
    with contextlib.closing(Nginx()) as made:
        (made.prefix / "server.properties").write_text("num.partitions=6\n")
        yield made


def check(nginx, blocks):
    """Runs `nginx -t` with that text in each block."""
    text = dict.fromkeys(CONTEXTS, "") | blocks
    if text["location"]:
        server = f"listen {nginx.host}:{nginx.tls_port}; location / {{ {text['location']} }}"
        text["http"] = f"{temporary_paths(nginx)} access_log off; server {{ {server} }}"
    nginx.config = f"""{nginx.preamble()}
        {text["main"]}
        {text["http"] and f"http {{ {text['http']} }}"}
        stream {{
            {text["stream"]}
            upstream corp {{ server {nginx.address(tls=True)}; {text["upstream"]} }}
            server {{ listen {nginx.address()}; {text["server"]} }}
            kafka_broker main {{ {text["kafka_broker"]} }}
        }}"""
    return nginx.test_config()


def test_every_directive_has_one_entry_in_nginxs_form():
    assert len(ROWS) == TABLES.count(".name =") - 1
    assert sorted(re.findall(r"(?m)^### ([a-z]\w*)$", PAGE)) == sorted(ROWS) == sorted(ENTRIES)

    for name, entry in ENTRIES.items():
        assert {re.split("[ ;]", line.strip())[0] for line in entry.syntax.splitlines()} == {name}
        assert set(entry.context.split(", ")) <= set(CONTEXTS), name
        assert not entry.text.startswith("#"), f"{name} has no text"
        assert bool(stated_default(name)) != (name in ARGUMENTS), name


@pytest.mark.parametrize("name", ENTRIES)
def test_a_directive_is_taken_in_its_contexts_and_no_other(idle, name):
    arguments = stated_default(name) or ARGUMENTS[name]
    line = f"{name} {arguments}{'' if arguments.endswith('}') else ';'}"
    blocks = USUAL | BESIDE.get(name, {})
    misplaced = f'"{name}" directive is not allowed here|unknown directive "{name}"'

    for context in CONTEXTS:
        result = check(idle, blocks | {context: f"{blocks.get(context, '')} {line}"})
        if context in ENTRIES[name].context.split(", "):
            assert result.returncode == 0, f"in {context}: {result.stderr}"
        else:
            refusal = ODD_REFUSALS.get((name, context), misplaced)
            assert result.returncode == 1, f"in {context}"
            assert re.search(refusal, result.stderr), f"in {context}: {result.stderr}"


# Directives that nginx's own functions store as a number, and the units that each takes.
SLOTS = {
    "num": {"": 1},
    "size": {"k": 1 << 10, "m": 1 << 20},
    "msec": {"ms": 1, "s": 1000, "m": 60_000},
}


def number(slot, text):
    if slot == "flag":
        return ["off", "on"].index(text)
    digits, unit = re.fullmatch(r"(\d+)(\w*)", text).groups()
    return int(digits) * SLOTS[slot][unit]


def default_in_code(field):
    """What a field gets when it is unset. A peer port sets some anew, but merges none."""
    for verb in "merge", "init":
        call = rf"ngx_conf_{verb}_\w*value\(\w+->{re.escape(field)},(?:[^,;]+,)?\s+(\w+)\);"
        if found := re.findall(call, CODE):
            break
    (value,) = found

    if not value.isdigit():
        headers = "".join(each.read_text() for each in GLUE.parent.glob("coordinator/*.h"))
        (value,) = re.findall(rf"#define {value} +(.*)", CODE + headers)
    digits, shift = re.fullmatch(r"(?:\(\(size_t\) )?(\d+)(?: << (\d+)\))?", value).groups("0")
    return int(digits) << int(shift)


def test_a_numeric_default_is_the_codes():
    stated, coded = {}, {}
    for name in filter(stated_default, ENTRIES):
        if slot := re.search(r"ngx_conf_set_(flag|num|size|msec)_slot", ROWS[name]):
            (field,) = re.findall(r"offsetof\(\w+, (?:pass\.)?([\w.]+)\)", ROWS[name])
            stated[name] = number(slot[1], stated_default(name))
            coded[name] = default_in_code(field)

    assert stated and stated == coded


def test_a_default_that_follows_a_setting_is_that_settings():
    settings = (REPO / "docs/settings.md").read_text()
    followed = re.findall(r"Default: the broker's (\S+), which is (\w+?)(?:ms)?\n", PAGE)

    assert followed
    for key, value in followed:
        assert f"| `{key}` | {value} |" in settings


def test_every_variable_is_listed_and_can_be_logged(idle):
    code = (GLUE / "ngx_kafka_variables.c").read_text()
    listed = re.findall(r"(?m)^\| `\$(\w+)` \|", PAGE)
    assert listed == re.findall(r'ngx_string\("(\w+)"\)', code)

    fields = " ".join(f"${each}" for each in listed)
    result = check(idle, USUAL | {"stream": f"log_format all '{fields}';"})
    assert result.returncode == 0, result.stderr


def test_every_close_reason_is_listed():
    code = (GLUE.parent / "session/close_reason.h").read_text()
    reasons = re.findall(r'\[KF_CLOSED_\w+\] = "(\w+)"', code)

    assert re.findall(r"(?m)^\| `(\w+)` \|.* \| \d{3}\b.*\|$", PAGE) == [*dict.fromkeys(reasons)]
