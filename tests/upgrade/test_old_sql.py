"""SQL that was written for a release keeps working, but for the differences that are listed."""

import difflib
import re
import shutil

import pytest

from support.helpers import assert_matches_file, psql_output, remove_servers
from support.manual import assert_examples_hold, code_blocks, pages
from support.upgrading import UPDATE, recreate_as
from tools import builds
from tools.system import REPOSITORY

pytestmark = pytest.mark.once

EXPECTED = REPOSITORY / "tests/expected"

# What breaks on purpose: a release, its file, a text there, and what that must become.
# Each is among the breaks in the changelog.
AMENDMENTS = [
    (
        "0.2.0",
        "docs/counters.md",
        "CREATE ROLE tickets;",
        "CREATE ROLE tickets; GRANT CREATE ON SCHEMA snowflake_counter TO tickets;",
    ),
    (
        "0.2.0",
        "docs/checking.md",
        "PARTITION BY HASH (id gene_id_ops);",
        "PARTITION BY HASH (id gene_id_ops); SELECT gene_partition('orders', 2);",
    ),
    (
        "0.2.0",
        "tests/expected/interface.txt",
        "on_copy, enum, sighup, default warn",
        "on_copy, enum, sighup, default error",
    ),
]


@pytest.fixture
def old_tree(release, tmp_path):
    """The release's source, with its amendments."""
    tree = tmp_path / "release"
    shutil.copytree(builds.source_of(release), tree, ignore=shutil.ignore_patterns("*.so"))
    for version, file, old, new in AMENDMENTS:
        if version == release.version:
            text = (tree / file).read_text()
            assert old in text, file
            (tree / file).write_text(text.replace(old, new))
    return tree


@pytest.mark.parametrize("is_updated", [False, True])
def test_the_old_sql_tests_differ_only_as_listed(db, release, is_updated, request):
    recreate_as(db, source := builds.source_of(release), release.version)
    if is_updated:
        db.run(UPDATE)
    differences = [f"How this version's output for the tests/sql/ of {release.version} differs."]
    for path in sorted(source.glob("tests/sql/*.sql")):
        old = (source / f"tests/expected/{path.stem}.out").read_text().splitlines()
        new = "\n".join(psql_output(db, path)).rstrip().splitlines()
        diff = difflib.unified_diff(old, new, n=0, lineterm="")
        differences += [
            f"{path.name}: {line}" for line in diff if line[:2] not in ("--", "++", "@@")
        ]
    assert_matches_file(differences, EXPECTED / f"changes_since_{release.version}.txt", request)


@pytest.mark.slow
def test_the_old_manuals_examples_hold(box, shared, old_tree, tmp_path):
    examples = [page for page in pages(old_tree) if code_blocks(page, "sql", old_tree)]
    assert len(examples) >= 6
    failures = []
    for page in examples:
        try:
            assert_examples_hold(box, page, tmp_path, old_tree)
        except (AssertionError, RuntimeError) as error:
            failures.append(f"{page}: {error}")
        remove_servers(box, keep=shared)
    assert not failures, "\n".join(failures)
    for recipe in [old_tree / "examples/demo.sql"], sorted(old_tree.glob("examples/orders/*.sql")):
        box.server().psql("".join(path.read_text() for path in recipe))


def test_the_old_interface_is_still_there(old_tree):
    """A view may gain columns at its end, and a function an optional argument.

    Whose rights a function has is not its caller's concern.
    """

    def listing(tree):
        text = (tree / "tests/expected/interface.txt").read_text()
        return text.replace(", security definer", "").splitlines()

    new = listing(REPOSITORY)
    new += [re.sub(r", [\w ]+ DEFAULT [^,]+(?=\) returns)", "", line) for line in new]
    for line in listing(old_tree):
        grown = line.startswith("view") and any(n.startswith(f"{line[:-1]}, ") for n in new)
        assert line in new or grown
