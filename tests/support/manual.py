"""The pages of the manual, and their examples."""

import re

from support.helpers import settings
from tools.system import PORTABLE, REPOSITORY


def code_blocks(page, language, tree=REPOSITORY):
    """The fenced blocks of one language in a page of the manual."""
    text = (tree / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def pages(tree=REPOSITORY):
    return ["README.md", *sorted(str(page.relative_to(tree)) for page in tree.glob("docs/**/*.md"))]


def assert_examples_hold(box, page, scratch, tree=REPOSITORY):
    """Runs a page's SQL on a new server, and checks each result that it shows after `-- =>`."""
    if page == "README.md":
        server = box.blank(settings(worker_id=None)).start()
    elif page == "docs/guide/portable.md":
        server = box.blank().start()
        server.client("psql", "-f", "-", input=PORTABLE.read_text())
    else:
        server = box.server()
    assert_script_holds(server, "".join(code_blocks(page, "sql", tree)), scratch)


def assert_script_holds(server, script, scratch):
    expected = []

    def capture(match):
        expected.append(re.findall(r"-- => (.*)", match[1]))
        return f" \\g {scratch / str(len(expected))}"

    server.psql(re.sub(r";((?:\s+-- => .*)+)", capture, script), "--no-align", "--tuples-only")
    results = [(scratch / str(n + 1)).read_text().splitlines() for n in range(len(expected))]
    assert results == expected != [], results
