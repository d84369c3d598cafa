"""Reads the repository's Markdown: its code blocks, tables and links."""

import re
import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = {
    str(path.relative_to(CHECKOUT)): path.read_text(encoding="utf-8")
    for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)


def blocks(page, language):
    return [textwrap.dedent(body) for _, found, body in FENCE.findall(PAGES[page]) if found == language]


def block_with(page, words):
    [block] = [block for block in blocks(page, "sh") if words in block]
    return block


def code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def table_rows(text):
    """Every row of every table, as a dictionary from its column headings to its cells."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.M):
        headings, _, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
        for row in rows:
            yield dict(zip(headings, row, strict=True))


def prose(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    """The anchors that GitHub makes of a file's headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(path)):
        name, _, anchor = link.partition("#")
        yield (path.parent / name if name else path).resolve(), anchor


def broken_links(paths):
    return [
        f"{path}: {target}#{anchor}"
        for path in paths
        for target, anchor in links(path)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
