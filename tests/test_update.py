"""From the last release, built from its commit, to this version."""

import difflib
import re
import shutil
from pathlib import Path

import psycopg
import pytest
from helpers import (
    HOUR,
    Session,
    assert_examples_hold,
    assert_matches_file,
    code_blocks,
    pages,
    psql_output,
)
from sample import NEXT_OF_EACH, assert_whole, dump_and_restore, fill, pg_upgrade

from tools import builds, script
from tools.releases import VERSION
from tools.sandbox import Sandbox
from tools.staging import staged_directory

UPDATE = "ALTER EXTENSION snowflake_ext UPDATE"
INSTALLED = "SELECT extversion FROM pg_extension WHERE extname = 'snowflake_ext'"
EXPECTED = Path(__file__).parent / "expected"


def upgraded(old_box, how="stop"):
    """A server that the last release filled, now on the new library with its clock behind."""
    server = old_box.server(clock=True)
    seen = fill(server)
    getattr(server, how)()
    old_box.install()
    server.set_clock(-HOUR)
    return server.start(), seen


def catalog(server, database="postgres"):
    """Every definition, comment and grant in a database, the extension's own included."""
    # Only this kind of dump spells an extension's objects out. It adds OIDs and values.
    dump = server.client("pg_dump", "--binary-upgrade", "--schema-only", database=database)
    varies = r"binary_upgrade_(set_next|create_empty)|relfrozenxid|pg_catalog.setval"
    definitions = {s for s in script.statements(dump) if not re.search(varies, s)}
    dumped = (
        "SELECT extversion, unnest(extconfig)::regclass, unnest(extcondition) FROM pg_extension"
    )
    return definitions | set(map(str, server.execute(dumped, database)))


def fresh_catalog(box):
    fill(server := box.server())
    return catalog(server)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_new_library_under_the_old_script_and_then_the_update(old_box, release, how):
    server, seen = upgraded(old_box, how)
    assert server.value(INSTALLED) == release.version
    assert_whole(server, seen)
    (seen,) = server.execute(NEXT_OF_EACH)
    session = Session(server)
    session.run(
        "SELECT counter_create('meanwhile', 5, 9), counter_create('gone'), counter_drop('gone')"
    )
    meanwhile = (
        "SELECT name, segment, counter_next(name) FROM snowflake_counters WHERE name ~ '^[mg]'"
    )
    assert session.rows(meanwhile) == [("meanwhile", 9, 5)]

    server.execute(UPDATE)
    assert server.value(INSTALLED) == VERSION
    assert session.rows(meanwhile) == [("meanwhile", 9, 6)]
    session.run("SELECT counter_drop('meanwhile')")
    assert_whole(server, seen)


def test_each_database_is_updated_on_its_own(old_box, release):
    server, _ = upgraded(old_box)
    server.execute("CREATE DATABASE other TEMPLATE postgres", "template1")
    server.execute(UPDATE, "other")
    ids = []
    for database, version in [("postgres", release.version), ("other", VERSION)] * 2:
        assert server.value(INSTALLED, database) == version
        ids.append(server.value("SELECT snowflake_next() FROM snowflake_status", database))
    assert ids == sorted(set(ids))


def test_the_updated_catalog_is_a_fresh_one(box, old_box):
    server, _ = upgraded(old_box)
    server.execute(UPDATE)
    assert catalog(server) == fresh_catalog(box)


@pytest.mark.once
def test_that_check_notices_each_kind_of_statement_left_out_of_the_update(old_box):
    server, _ = upgraded(old_box)
    server.set_clock(0)
    # Only then does a GRANT EXECUTE to PUBLIC change anything.
    server.execute("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
    scripts = staged_directory(old_box.pg_config, "--sharedir", old_box.stage) / "extension"
    # The first statement only checks the library's version, and has a test of its own.
    _, *statements = script.statements(script.UPDATE_SCRIPT.read_text())

    def catalog_after(statements):
        (scripts / script.UPDATE_SCRIPT.name).write_text("".join(f"{s};\n" for s in statements))
        server.execute("DROP DATABASE IF EXISTS trial", "template1")
        server.execute("CREATE DATABASE trial TEMPLATE postgres STRATEGY file_copy", "template1")
        try:
            server.execute(UPDATE, "trial")
        except (psycopg.ProgrammingError, psycopg.errors.DependentObjectsStillExist):
            return None
        return catalog(server, "trial")

    whole = catalog_after(statements)
    assert whole and whole == catalog_after(statements)
    # The last of a kind is the least likely to be missed by another statement.
    kinds = {re.match("[A-Z ]+", statement)[0]: n for n, statement in enumerate(statements)}
    assert len(kinds) > 10
    for n in kinds.values():
        assert catalog_after(statements[:n] + statements[n + 1 :]) != whole, statements[n]


@pytest.mark.parametrize("format", ["plain", "custom"])
def test_an_old_dump_restores_into_the_new_version(box, old_box, format):
    seen = fill(old := old_box.server())
    new = box.blank(clock=True)
    new.set_clock(-HOUR)
    dump_and_restore(old, new.start(), format)
    assert new.value(INSTALLED) == VERSION
    assert_whole(new, seen)


def test_pg_upgrade_together_with_the_update(box, release, request):
    with Sandbox(request.config.getoption("upgrade_from") or box.pg_config) as old_box:
        # PostgreSQL's own upgrade leaves traces, such as the names of NOT NULL constraints.
        fill(fresh := old_box.server())
        fresh = pg_upgrade(fresh, box)
        old_box.install(builds.released(release, old_box.pg_config, old_box.major))
        seen = fill(old := old_box.server(clock=True))
        new = pg_upgrade(old, box)
    new.set_clock(-HOUR)
    assert new.start().value(INSTALLED) == release.version
    new.execute(UPDATE)
    assert catalog(new) == catalog(fresh.start())
    assert_whole(new, seen)


def test_a_new_standby_of_an_old_primary(box, old_box):
    primary = old_box.server(clock=True)
    standby = primary.standby(sandbox=box).start()
    seen = fill(primary)
    standby.catch_up_with(primary)
    marks = "SELECT mark, gene_mark FROM snowflake_status"
    assert standby.execute(marks) == primary.execute(marks)
    primary.kill()
    standby.set_clock(-HOUR)
    standby.promote()
    assert_whole(standby, seen)
    standby.execute(UPDATE)
    assert_whole(standby, seen)


@pytest.mark.parametrize("is_updated", [False, True])
def test_the_old_sql_tests_differ_only_as_listed(db, old_build, release, is_updated, request):
    db.run(
        f"DROP EXTENSION snowflake_ext; CREATE EXTENSION snowflake_ext VERSION '{release.version}'"
    )
    if is_updated:
        db.run(UPDATE)
    differences = ["How this version's output for the last release's tests/sql/ differs."]
    for path in sorted(old_build.source.glob("tests/sql/*.sql")):
        old = (old_build.source / f"tests/expected/{path.stem}.out").read_text().splitlines()
        new = "\n".join(psql_output(db, path)).rstrip().splitlines()
        diff = difflib.unified_diff(old, new, n=0, lineterm="")
        differences += [
            f"{path.name}: {line}" for line in diff if line[:2] not in ("--", "++", "@@")
        ]
    assert_matches_file(differences, EXPECTED / "changes_since_release.txt", request)


def test_the_old_manuals_examples_hold(box, old_build, tmp_path):
    tree = old_build.source
    examples = [page for page in pages(tree) if code_blocks(page, "sql", tree)]
    assert len(examples) >= 6
    for page in examples:
        assert_examples_hold(box, page, tmp_path, tree)
    recipes = box.server()
    for recipe in [tree / "examples/demo.sql"], sorted(tree.glob("examples/orders/*.sql")):
        recipes.psql("".join(path.read_text() for path in recipe))
        recipes = box.server()


@pytest.mark.once
def test_the_old_interface_is_still_there(old_build):
    """A view may gain columns at its end. Whose rights a function has is not its caller's concern."""

    def listing(tree):
        text = (tree / "tests/expected/interface.txt").read_text()
        return text.replace(", security definer", "").splitlines()

    new = listing(EXPECTED.parent.parent)
    for line in listing(old_build.source):
        grown = line.startswith("view") and any(n.startswith(f"{line[:-1]}, ") for n in new)
        assert line in new or grown


@pytest.mark.once
def test_a_released_script_is_frozen(old_build, release, tmp_path):
    assert script.altered_releases() == script.altered_releases(old_build.source / "sql") == []
    shutil.copytree(script.SQL, tmp_path, dirs_exist_ok=True)
    name = f"snowflake_ext--{release.version}.sql"
    with (tmp_path / name).open("a") as file:
        file.write("\n")
    assert script.altered_releases(tmp_path) == [name]


@pytest.mark.once
def test_the_update_script_gets_the_statements_that_changed():
    old = (
        "CREATE VIEW v AS SELECT 1; CREATE FUNCTION f() RETURNS int RETURN 1; GRANT ALL ON v TO a;"
    )
    body = "FUNCTION f() RETURNS text BEGIN ATOMIC SELECT $$;$$; END"
    new = f"-- Reworded.\nCREATE VIEW v AS SELECT 1;\nCREATE {body};\nCREATE TABLE t ();"
    assert script.changed_statements(old, new) == [f"CREATE OR REPLACE {body}", "CREATE TABLE t ()"]
