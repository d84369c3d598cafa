"""Every link in the repository's Markdown resolves, and so does every path to the manual in other files."""

import re
import subprocess

from markdown_files import CHECKOUT, PAGES, broken_links, links


def repository_files(*patterns):
    """Those that are tracked, or that would be."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns]
    paths = [CHECKOUT / name for name in subprocess.check_output(command, cwd=CHECKOUT, text=True).splitlines()]
    return [path for path in paths if path.is_file()]


def test_every_link_and_anchor_resolves():
    files = repository_files("*.md")
    assert {CHECKOUT / page for page in [*PAGES, "SECURITY.md"]} <= set(files)
    assert broken_links(files) == []


def test_a_broken_link_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[good](page.md#a-title) [no file](gone.md) [no anchor](#gone)\n")
    assert len(broken_links([page])) == 2


def test_the_index_lists_every_page():
    index = CHECKOUT / "docs/README.md"
    listed = {target for target, _ in links(index)}
    assert set(CHECKOUT.glob("docs/**/*.md")) - listed == {index}


def test_pages_that_other_files_name_exist():
    files = repository_files("dist", "Dockerfile", "docs/alerts.yml", "*.toml", "*.rs")
    named = {name for path in files for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8"))}
    assert named
    assert named - set(PAGES) == set()
