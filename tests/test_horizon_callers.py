"""The horizon under other statements, and IDs that a cursor carries past a commit."""

import pytest
from helpers import in_background
from horizons import BOTH_KINDS, IN_FLIGHT, PLAIN

from tools.system import wait_until

# A poll takes its snapshot, and then waits here until the writer has committed.
STALL = "(SELECT count(pg_advisory_xact_lock(1))) > 0"


@BOTH_KINDS
def test_a_volatile_function_returns_a_horizon_that_is_safe_for_its_callers(db, kind):
    db.run(f"""
        {kind.table};
        CREATE FUNCTION in_sql() RETURNS bigint LANGUAGE sql SET work_mem = '1MB'
        AS 'SELECT {kind.horizon}';
        CREATE FUNCTION in_plpgsql() RETURNS bigint LANGUAGE plpgsql
        AS 'BEGIN RETURN {kind.horizon}; END';
        CREATE FUNCTION deep() RETURNS bigint LANGUAGE plpgsql AS 'DECLARE bound bigint; BEGIN
            FOR bound IN SELECT in_sql() LOOP RETURN bound; END LOOP;
            EXCEPTION WHEN division_by_zero THEN RETURN 0; END';
        CREATE FUNCTION batch_end() RETURNS bigint LANGUAGE plpgsql
        AS 'BEGIN RETURN (SELECT max(id) + 1 FROM events WHERE id < {kind.horizon}); END';
        CREATE FUNCTION polls() RETURNS SETOF bigint LANGUAGE plpgsql
        AS 'BEGIN RETURN QUERY SELECT id FROM events WHERE {STALL} AND id < deep(); END';
        CREATE FUNCTION stable_poll() RETURNS SETOF bigint STABLE LANGUAGE plpgsql
        AS 'DECLARE bound bigint; BEGIN PERFORM {STALL}; bound := in_plpgsql();
            RETURN QUERY SELECT id FROM events WHERE id < bound; END'
    """)
    writer = db.another()
    poll = f"SELECT id FROM events WHERE {STALL} AND id < {{}}()".format
    direct = map(poll, ["in_sql", "in_plpgsql", "deep", "batch_end"])
    for query in [*direct, "SELECT polls()", "SELECT * FROM stable_poll()"]:
        db.run("TRUNCATE events")
        first, _, _ = kind.insert(db), kind.begin(writer), kind.insert(db)
        writer.run("SELECT pg_advisory_xact_lock(1)")
        # In a new session, the library may be loaded only by the innermost call.
        with db.another() as reader, in_background(reader.column, query) as read:
            reader.wait_until_waiting("Lock")
            writer.run("COMMIT")
            assert read.result() == [first], query


@pytest.mark.parametrize(
    "call",
    [
        "SELECT await_row()",
        "SELECT count(*) FROM await_row()",
        "CALL await_with_result(NULL)",
        "DO 'DECLARE n bigint; BEGIN n := await_row(); END'",
        "DO 'BEGIN WHILE (SELECT first_row() FROM pg_am LIMIT 1) IS NULL LOOP "
        "PERFORM pg_sleep(0.01); COMMIT; END LOOP; END'",
    ],
    ids=["select", "from", "call", "assignment", "commits"],
)
def test_a_routine_that_polls_by_itself_sees_it_move(db, call):
    wait = f"""LOOP FOR found_id IN {PLAIN.poll} LOOP RETURN; END LOOP;
               PERFORM pg_sleep(0.01); END LOOP"""
    db.run(f"""
        {PLAIN.table}; SET statement_timeout = '20s';
        CREATE FUNCTION first_row() RETURNS bigint LANGUAGE sql AS '{PLAIN.poll}';
        CREATE FUNCTION await_row(OUT found_id bigint) LANGUAGE plpgsql AS 'BEGIN {wait}; END';
        CREATE PROCEDURE await_with_result(OUT found_id bigint) LANGUAGE plpgsql
        AS 'BEGIN {wait}; END'
    """)
    writer = db.another()
    PLAIN.begin(writer)
    with in_background(db.run, call) as done:
        db.wait_until_waiting("Timeout")
        writer.run("COMMIT")
        assert done.exception() is None


@pytest.mark.parametrize(
    "source",
    [
        "SELECT snowflake_next_many(4)",
        "SELECT * FROM snowflake_next_many(4)",
        "SELECT snowflake_next() FROM generate_series(1, 4)",
    ],
)
def test_a_loop_that_commits_holds_back_the_ids_that_it_has_yet_to_store(db, source):
    db.run(f"{PLAIN.table}; SELECT pg_advisory_lock(1)")
    writer = db.another()
    loop = f"""DO 'DECLARE made bigint; BEGIN FOR made IN {source} LOOP
        INSERT INTO events VALUES (made); COMMIT; ROLLBACK; PERFORM pg_advisory_xact_lock(1);
    END LOOP; END'"""
    with in_background(writer.run, loop) as done:
        writer.wait_until_waiting("Lock")
        PLAIN.insert(db)
        early = db.column(PLAIN.poll)
        db.run("SELECT pg_advisory_unlock(1)")
        done.result()
    rows = db.column(PLAIN.poll)
    assert len(rows) == 5 and early == rows[: len(early)]


def test_a_loop_that_only_reads_holds_nothing_back(db):
    db.run(PLAIN.table)
    db.run("""DO 'DECLARE made bigint; BEGIN FOR made IN SELECT generate_series(1, 3) LOOP
        INSERT INTO events DEFAULT VALUES RETURNING id INTO made; COMMIT;
        ASSERT snowflake_horizon() > made;
    END LOOP; END'""")


def test_a_cursor_with_ids_lets_go_however_it_ends(db):
    declare = "DECLARE c CURSOR WITH HOLD FOR SELECT gene_next(7)"
    writer = db.another()
    writer.run(declare)
    held = writer.value("FETCH c")
    assert db.rows(IN_FLIGHT) == [(writer.pid, None, "gene", held)]
    writer.run("BEGIN; CLOSE c")
    assert db.rows(IN_FLIGHT) == [(writer.pid, None, "gene", held)]
    writer.run("COMMIT")
    assert db.rows(IN_FLIGHT) == []

    held = writer.value(f"BEGIN; SAVEPOINT s; {declare}; FETCH c")
    writer.run("ROLLBACK TO s")
    assert db.rows(IN_FLIGHT) == [(writer.pid, None, "gene", held)]
    writer.run(f"{declare}; FETCH c; ROLLBACK")
    assert db.rows(IN_FLIGHT) == []
    loop = "FOR made IN SELECT snowflake_next_many(3) LOOP COMMIT; made := made / 0; END LOOP"
    writer.fails("22012", "", f"DO 'DECLARE made bigint; BEGIN {loop}; END'")
    wait_until(lambda: not db.rows(IN_FLIGHT), "the failed loop has let go")

    writer.run(declare)
    writer.connection.close()
    wait_until(lambda: not db.rows(IN_FLIGHT), "the backend has gone")
