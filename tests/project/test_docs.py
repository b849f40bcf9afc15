"""The manual: its SQL runs, gives the results it shows, and leaves nothing out."""

import re

import pytest

from support.manual import assert_examples_hold, code_blocks, pages
from support.servers import promoted
from tools.system import REPOSITORY

PAGES = pages()
HIGH_AVAILABILITY = "docs/operate/high-availability.md"


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "sql")])
def test_the_examples(box, page, tmp_path):
    assert_examples_hold(box, page, tmp_path)


@pytest.mark.parametrize(
    ("page", "language", "worker"),
    [("README.md", "ini", 1), (HIGH_AVAILABILITY, "ini", 5), (HIGH_AVAILABILITY, "yaml", 4)],
)
def test_the_configurations_survive_a_promotion(box, page, language, worker):
    lines = re.findall(r'(snowflake_ext\.\w+)(?: = |: ")(\w+)', code_blocks(page, language)[-1])
    primary = box.server(dict(lines))
    primary.value("SELECT snowflake_next()")
    standby = promoted(primary)
    assert standby.value("SELECT worker_id FROM snowflake_parse(snowflake_next())") == worker


def test_the_reference_has_an_example_of_everything():
    listing = (REPOSITORY / "tests/expected/interface.txt").read_text()
    names = re.findall(
        r"^(?:function|procedure|view|setting|operator class) ([\w.]+)", listing, re.MULTILINE
    )
    used = set(re.findall(r"[\w.]+", "".join(code_blocks("docs/reference/sql.md", "sql"))))
    assert len(names) > 50
    assert set(names) - used == set()


@pytest.mark.once
@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    source = REPOSITORY / page
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", source.read_text()):
        target = source.parent / path if path else source
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [h.lower().replace(" ", "-").replace("'", "") for h in headings]
