"""SQL that was written for a release keeps working, but for the differences that are listed."""

import difflib
import shutil
from pathlib import Path

import pytest
from helpers import assert_examples_hold, assert_matches_file, code_blocks, pages, psql_output
from upgrading import UPDATE

pytestmark = pytest.mark.once

EXPECTED = Path(__file__).parent / "expected"

# The examples that break on purpose: a release, its page, a text there, and what it must become.
# Each is among the breaks in the changelog.
AMENDMENTS = []


@pytest.mark.parametrize("is_updated", [False, True])
def test_the_old_sql_tests_differ_only_as_listed(db, old_build, release, is_updated, request):
    db.run(
        f"DROP EXTENSION snowflake_ext; CREATE EXTENSION snowflake_ext VERSION '{release.version}'"
    )
    if is_updated:
        db.run(UPDATE)
    differences = [f"How this version's output for the tests/sql/ of {release.version} differs."]
    for path in sorted(old_build.source.glob("tests/sql/*.sql")):
        old = (old_build.source / f"tests/expected/{path.stem}.out").read_text().splitlines()
        new = "\n".join(psql_output(db, path)).rstrip().splitlines()
        diff = difflib.unified_diff(old, new, n=0, lineterm="")
        differences += [
            f"{path.name}: {line}" for line in diff if line[:2] not in ("--", "++", "@@")
        ]
    assert_matches_file(differences, EXPECTED / f"changes_since_{release.version}.txt", request)


def test_the_old_manuals_examples_hold(box, old_build, release, tmp_path):
    tree = tmp_path / "release"
    shutil.copytree(old_build.source, tree, ignore=shutil.ignore_patterns("*.so"))
    for version, page, old, new in AMENDMENTS:
        if version == release.version:
            text = (tree / page).read_text()
            assert old in text, page
            (tree / page).write_text(text.replace(old, new))

    examples = [page for page in pages(tree) if code_blocks(page, "sql", tree)]
    assert len(examples) >= 6
    for page in examples:
        assert_examples_hold(box, page, tmp_path, tree)
    for recipe in [tree / "examples/demo.sql"], sorted(tree.glob("examples/orders/*.sql")):
        box.server().psql("".join(path.read_text() for path in recipe))


def test_the_old_interface_is_still_there(old_build):
    """A view may gain columns at its end. Whose rights a function has is not its caller's concern."""

    def listing(tree):
        text = (tree / "tests/expected/interface.txt").read_text()
        return text.replace(", security definer", "").splitlines()

    new = listing(EXPECTED.parent.parent)
    for line in listing(old_build.source):
        grown = line.startswith("view") and any(n.startswith(f"{line[:-1]}, ") for n in new)
        assert line in new or grown
