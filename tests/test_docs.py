"""The manual: its SQL runs, gives the results it shows, and leaves nothing out."""

import re

import pytest
from helpers import code_blocks, settings

from tools.system import REPOSITORY

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in REPOSITORY.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "sql")])
def test_the_examples(box, page, tmp_path):
    server = box.blank(settings(worker_id=None)).start() if page == "README.md" else box.server()
    expected = []

    def capture(match):
        expected.append(re.findall(r"-- => (.*)", match[1]))
        return f" \\g {tmp_path / str(len(expected))}"

    script = "".join(code_blocks(page, "sql"))
    script = re.sub(r";((?:\s+-- => .*)+)", capture, script)
    server.psql(script, "--no-align", "--tuples-only")
    assert expected
    assert [
        (tmp_path / str(n + 1)).read_text().splitlines() for n in range(len(expected))
    ] == expected


def test_the_reference_has_an_example_of_everything():
    listing = (REPOSITORY / "tests/expected/interface.txt").read_text()
    names = re.findall(r"^(?:function|view|setting|operator class) ([\w.]+)", listing, re.MULTILINE)
    used = set(re.findall(r"[\w.]+", "".join(code_blocks("docs/reference.md", "sql"))))
    assert len(names) > 50
    assert set(names) - used == set()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    source = REPOSITORY / page
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", source.read_text()):
        target = source.parent / path if path else source
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
