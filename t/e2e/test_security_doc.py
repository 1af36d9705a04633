"""The manual's security page. test_examples.py runs its hardened example."""

import re

from rig.host import REPO

PAGE = (REPO / "docs/security.md").read_text()
SOURCE = REPO / "ngx_kafka_module"


def test_the_page_says_what_each_api_needs():
    table = "\n".join(re.findall(r"\| API \| Needs \|\n\S+\n(.*?)\n\n", PAGE, re.DOTALL))
    listed = [name for row in table.splitlines() for name in re.findall(r"\w+", row.split("|")[1])]
    rows = re.findall(r"(?m)^ACCESS\((\w+),", (SOURCE / "session/access.def").read_text())
    assert sorted(listed) == sorted(rows)
