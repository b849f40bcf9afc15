"""An online change gives what the plain, blocking statements give. pg_dump and the rows are the judges."""

import difflib

import psycopg
import pytest

from support.helpers import Session, add_database
from support.moves.random_schemas import COMMON, Schema
from support.moves.tables import leftovers, schema

BATCH = 6


def pytest_generate_tests(metafunc):
    """All but the first batch are left out of the quick tier."""
    firsts = range(0, metafunc.config.getoption("schemas"), BATCH)
    batches = [pytest.param(first, marks=[pytest.mark.slow] * (first > 0)) for first in firsts]
    metafunc.parametrize("first", batches)


@pytest.fixture(scope="module")
def home(sandbox):
    server = sandbox.server({"allow_in_place_tablespaces": "on", "wal_level": "logical"})
    server.execute("CREATE TABLESPACE spare LOCATION ''")
    server.execute("""CREATE ROLE alice LOGIN; CREATE ROLE bob; CREATE ROLE carol;
                      GRANT CREATE ON TABLESPACE spare TO alice""")
    add_database(server, "common")
    server.execute(COMMON, "common")
    yield server
    server.remove()


def database(server, name):
    server.execute(f"DROP DATABASE IF EXISTS {name} (FORCE)")
    server.execute(f"CREATE DATABASE {name} TEMPLATE common STRATEGY file_copy")
    server.execute(f"GRANT CREATE ON DATABASE {name} TO alice")
    return Session(server, name, options="-c search_path=public,ext")


def rows(session):
    """Of every table and view, as a superuser and as bob sees them."""
    found = {}
    for role in "postgres", "bob":
        session.run(f"SET ROLE {role}")
        for name in session.column("""
            SELECT oid::regclass::text FROM pg_class
            WHERE relnamespace::regnamespace::text ~ '^(s|"Other )[0-9]' AND relkind IN ('r', 'p', 'v', 'm')
              AND relispopulated AND has_table_privilege(oid, 'SELECT')"""):
            found[role, name] = session.column(f"SELECT x::text FROM {name} AS x ORDER BY 1")
    return found


def change(session, case):
    """Asserts that snowflake_adopt_check() has an error just where the change is refused."""
    with session.another("alice") as alice:
        alice.run(f"SET search_path = {case.path}; SET default_tablespace = {case.tablespace}")
        if case.goal in ("widen", "adopt"):
            check = "SELECT problem FROM snowflake_adopt_check(%s, %s) WHERE severity = 'error'"
            errors = alice.column(check, case.table, case.column)
            assert bool(errors) == case.is_refused, errors
        for call in case.online():
            if case.is_refused:
                alice.fails("0A000", "cannot move", call)
            else:
                alice.run(call)


def test_the_schema_and_the_rows_are_those_of_the_blocking_statements(home, first):
    with database(home, "online") as online, database(home, "blocking") as blocking:
        for case in map(Schema, range(first, first + BATCH)):
            try:
                for session, statements in (online, case.before()), (blocking, case.blocking()):
                    session.run(";\n".join(["SET ROLE alice", *statements]))
                change(online, case)
            except (psycopg.Error, AssertionError) as error:
                error.add_note(f"seed {case.seed}: {case.goal}, {case.layout}")
                raise
        ours, theirs = schema(online), schema(blocking)
        sides = ("\n".join(sorted(side)).splitlines() for side in (theirs - ours, ours - theirs))
        if difference := "\n".join(difflib.unified_diff(*sides, "blocking", "online", n=2)):
            pytest.fail(difference)
        assert rows(online) == rows(blocking)
        assert leftovers(online) == []
