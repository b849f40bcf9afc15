"""From each release, built from its commit, to this version."""

import re
import shutil
import time

import psycopg
import pytest

from support import old_dumps
from support.helpers import HOUR, Session
from support.moves.old_moves import assert_moves_can_end, begin_moves
from support.sample import NEXT_OF_EACH, assert_whole, dump_and_restore, fill, pg_upgrade
from support.upgrading import INSTALLED, UPDATE, from_release
from tools import builds, script
from tools.releases import EARLIER, PREVIOUS, VERSION
from tools.sandbox import Sandbox
from tools.staging import staged_directory


def on_the_new_library(server, how="stop"):
    """A release's server, now on the new library with its clock behind."""
    getattr(server, how)()
    server.sandbox.install()
    server.set_clock(-HOUR)
    return server.start()


def upgraded(old_box, how="stop"):
    seen = fill(server := old_box.server(clock=True))
    return on_the_new_library(server, how), seen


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


def last_catalog(server):
    try:
        return catalog(server)
    finally:
        server.remove()


@pytest.fixture(scope="module")
def fresh_catalog(sandbox):
    fill(server := sandbox.server())
    return last_catalog(server)


@pytest.fixture(scope="module")
def older_postgres(sandbox, request):
    """A sandbox for the old side of pg_upgrade."""
    with Sandbox(request.config.getoption("upgrade_from") or sandbox.pg_config) as older:
        yield older


@pytest.fixture(scope="module")
def fresh_catalog_after_pg_upgrade(sandbox, older_postgres):
    """PostgreSQL's own upgrade leaves traces, in names of constraints and in parentheses."""
    older_postgres.install()
    fill(server := older_postgres.server())
    return last_catalog(pg_upgrade(server, sandbox).start())


def assert_has_arrived(server, release, seen):
    assert server.value(INSTALLED) == VERSION
    assert_whole(server, seen)
    assert_moves_can_end(server, release)


def test_in_place(old_box, release, fresh_catalog):
    begin_moves(server := old_box.server(clock=True), release)
    seen = fill(server)
    on_the_new_library(server).execute(UPDATE)
    assert_has_arrived(server, release, seen)
    assert catalog(server) == fresh_catalog


@pytest.mark.slow
def test_by_pg_upgrade(box, release, older_postgres, fresh_catalog, fresh_catalog_after_pg_upgrade):
    older_postgres.install(builds.released(release, older_postgres.pg_config, older_postgres.major))
    begin_moves(old := older_postgres.server(clock=True), release)
    seen = fill(old)
    new = pg_upgrade(old, box)
    new.set_clock(-HOUR)
    assert new.start().value(INSTALLED) == release.version
    new.execute(UPDATE)
    assert_has_arrived(new, release, seen)
    # What the update has made was not there for pg_upgrade to leave its traces on.
    updated, carried = catalog(new), fresh_catalog_after_pg_upgrade
    assert updated - carried - fresh_catalog == set() == (carried & fresh_catalog) - updated
    assert len(updated) == len(carried)


@pytest.mark.parametrize("release", EARLIER.values(), ids=EARLIER)
def test_from_the_dump_that_is_checked_in(box, release, fresh_catalog):
    """This needs no build of the release, and so none of the tree's history."""
    server = box.blank(clock=True)
    server.set_clock(old_dumps.MADE_AT - HOUR - time.time())
    seen = old_dumps.restore(release, server.start())
    assert_has_arrived(server, release, seen)
    # A dump of 0.1.0 brings its comment on the extension along.
    server.execute("COMMENT ON EXTENSION snowflake_ext IS NULL")
    assert catalog(server) == fresh_catalog


@pytest.mark.once
def test_from_a_dump_in_the_custom_format(box, old_box):
    seen = fill(old := old_box.server())
    new = box.blank(clock=True)
    new.set_clock(-HOUR)
    dump_and_restore(old, new.start(), "custom")
    assert new.value(INSTALLED) == VERSION
    assert_whole(new, seen)


@pytest.mark.once
@pytest.mark.parametrize("how", [["plain", "--single-transaction"], ["custom", "--jobs=2"]])
def test_a_dump_with_privileges_on_every_function_and_view(box, old_box, how):
    old, new = old_box.server(), box.blank().start()
    old.execute("""REVOKE ALL ON ALL ROUTINES IN SCHEMA public FROM PUBLIC;
                   GRANT ALL ON ALL ROUTINES IN SCHEMA public TO pg_monitor;
                   GRANT ALL ON ALL TABLES IN SCHEMA public TO pg_monitor""")
    dump_and_restore(old, new, *how)
    granted = """SELECT proname, proacl::text FROM pg_proc
                 WHERE pronamespace = 'public'::regnamespace AND proacl::text ~ 'pg_monitor'"""
    assert set(old.execute(granted)) == set(new.execute(granted)) != set()


def test_only_our_function_is_found_by_its_old_arguments(db):
    old = "snowflake_partition(regclass, interval, integer, interval, text, text, boolean"
    may_run = f"SELECT has_function_privilege('pg_monitor', '{old}, timestamptz)', 'EXECUTE')"
    # PL/pgSQL keeps these statements, and runs them again.
    db.run(f"""DO $$ BEGIN FOR n IN 1..3 LOOP
                   GRANT ALL ON FUNCTION snowflake_next, {old}) TO PUBLIC;
                   REVOKE ALL ON ROUTINE public.{old}) FROM PUBLIC;
               END LOOP; END $$""")
    assert not db.value(may_run)
    db.run(f"CREATE SCHEMA own; CREATE FUNCTION own.{old}, timestamptz) RETURNS integer RETURN 1")
    db.fails("42883", r"boolean\) does not exist", f"GRANT ALL ON FUNCTION own.{old}) TO PUBLIC")
    db.run(
        f"CREATE FUNCTION {old}) RETURNS integer RETURN 1; GRANT ALL ON FUNCTION {old}) TO PUBLIC"
    )
    assert not db.value(may_run)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_new_library_under_the_old_script_and_then_the_update(old_box, release, how):
    server, seen = upgraded(old_box, how)
    assert server.value(INSTALLED) == release.version
    assert_whole(server, seen)
    (seen,) = server.execute(NEXT_OF_EACH)
    session = Session(server)
    create = "SELECT counter_create('meanwhile', 5, 9)"
    if release.version == "0.1.0":
        session.fails("55000", "ALTER EXTENSION snowflake_ext UPDATE", create)
    else:
        session.run(create)

    server.execute(UPDATE)
    assert server.value(INSTALLED) == VERSION
    session.run(create)
    listed = "SELECT segment, counter_next(name) FROM snowflake_counters WHERE name = 'meanwhile'"
    assert session.rows(listed) == [(9, 5)]
    session.run("SELECT counter_drop('meanwhile')")
    assert_whole(server, seen)


@pytest.mark.once
def test_each_database_is_updated_on_its_own(old_box, release):
    server, _ = upgraded(old_box)
    server.execute("CREATE DATABASE other TEMPLATE postgres", "template1")
    server.execute(UPDATE, "other")
    ids = []
    for database, version in [("postgres", release.version), ("other", VERSION)] * 2:
        assert server.value(INSTALLED, database) == version
        ids.append(server.value("SELECT snowflake_next() FROM snowflake_status", database))
    assert ids == sorted(set(ids))


@pytest.mark.once
@from_release(PREVIOUS.version)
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
    # The other kinds warn, convert what this database may not have, or make what it has.
    for n in [n for kind, n in kinds.items() if not re.match("DO|SELECT|CALL|.*IF NOT", kind)]:
        assert catalog_after(statements[:n] + statements[n + 1 :]) != whole, statements[n]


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


@pytest.mark.once
@from_release(*(version for version, release in EARLIER.items() if release.sha256))
def test_a_released_script_is_frozen(release, tmp_path):
    assert script.altered_releases() == []
    (name,) = release.sha256
    assert (script.SQL / name).read_text() == (builds.source_of(release) / "sql" / name).read_text()
    shutil.copytree(script.SQL, tmp_path, dirs_exist_ok=True)
    with (tmp_path / name).open("a") as file:
        file.write("\n")
    assert script.altered_releases(tmp_path) == [name]


@pytest.mark.once
def test_the_update_script_gets_the_statements_that_changed():
    old = (
        "CREATE VIEW v AS SELECT 1; CREATE FUNCTION f() RETURNS text RETURN 1; GRANT ALL ON v TO a;"
    )
    body = "FUNCTION f() RETURNS text BEGIN ATOMIC SELECT $$;$$; END"
    new = f"-- Reworded.\nCREATE VIEW v AS SELECT 1;\nCREATE {body};\nCREATE TABLE t ();"
    assert script.changed_statements(old, new) == [f"CREATE OR REPLACE {body}", "CREATE TABLE t ()"]


@pytest.mark.once
def test_the_update_script_drops_what_has_gone_or_cannot_be_replaced():
    user = "FUNCTION f(a t, OUT b int) RETURN 1"
    old = f"CREATE TYPE t AS (a int); CREATE {user}; CREATE PROCEDURE p(INOUT a int) AS '';"
    assert script.changed_statements(old, f"CREATE TYPE t AS (a text); CREATE {user};") == [
        "DROP PROCEDURE p(integer)",
        "DROP FUNCTION f(t)",
        "DROP TYPE t",
        "CREATE TYPE t AS (a text)",
        f"CREATE OR REPLACE {user}",
    ]
