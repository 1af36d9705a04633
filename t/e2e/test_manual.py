"""The manual's links, and the code that its contributor's guide quotes."""

import re

import pytest

from rig.host import REPO

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
GUIDE = (REPO / "docs/contributing.md").read_text()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them: a repeated heading gets a number."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    repeats = (slugs[:at].count(slug) for at, slug in enumerate(slugs))
    return {f"{slug}-{n}" if n else slug for slug, n in zip(slugs, repeats, strict=True)}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_resolves():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    ]

    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def in_tree(path):
    return REPO / path if path.startswith(("t/", "docs/")) else REPO / "ngx_kafka_module" / path


@pytest.mark.parametrize(
    "block", re.findall(r"(?ms)^```\w+\n(.*?)^```", GUIDE), ids=lambda block: block.split()[1]
)
def test_the_guide_quotes_the_code_as_it_is(block):
    comment, code = block.split("\n", 1)

    assert code in in_tree(comment.split()[1]).read_text()


def test_the_files_that_the_guide_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.(?:c|h|def|py))`", GUIDE)

    assert named
    assert [each for each in named if not in_tree(each).is_file()] == []
