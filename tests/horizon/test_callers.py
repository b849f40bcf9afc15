"""The horizon under other statements, and IDs that a cursor carries past a commit."""

import pytest

from support.helpers import held_up, in_background
from support.horizons import BOTH_KINDS, IN_FLIGHT, PLAIN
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
            RETURN QUERY SELECT id FROM events WHERE id < bound; END';
        CREATE FUNCTION selected() RETURNS bigint STABLE LANGUAGE plpgsql
        AS 'DECLARE bound bigint; BEGIN SELECT in_plpgsql() INTO bound; RETURN bound; END';
        CREATE FUNCTION sql_poll() RETURNS SETOF bigint LANGUAGE sql
        AS 'SELECT id FROM events WHERE {STALL} AND id + 0 < selected()';
        CREATE FUNCTION all_rows() RETURNS SETOF bigint LANGUAGE sql
        AS 'SELECT id FROM events WHERE {STALL}';
        CREATE FUNCTION spi_poll() RETURNS bigint LANGUAGE plpgsql
        AS 'BEGIN RETURN (SELECT stable_poll() ORDER BY 1 DESC LIMIT 1); END'
    """)
    writer = db.another()
    poll = f"SELECT id FROM events WHERE {STALL} AND id < {{}}()".format
    direct = map(poll, ["in_sql", "in_plpgsql", "deep", "batch_end"])
    nested = ["SELECT polls()", "SELECT * FROM stable_poll()", "SELECT sql_poll()"]
    filtered = "SELECT id FROM all_rows() AS id WHERE id < in_plpgsql()"
    for query in [*direct, *nested, "SELECT spi_poll()", filtered]:
        db.run("TRUNCATE events")
        first, _, _ = kind.insert(db), kind.begin(writer), kind.insert(db)
        writer.run("SELECT pg_advisory_xact_lock(1)")
        # In a new session, the library may be loaded only by the innermost call.
        with db.another() as reader:
            assert held_up(reader.column, query, by=writer) == [first], query


def test_a_query_may_read_its_rows_through_an_operator_an_aggregate_or_a_built_in_function(db):
    db.run(f"""
        {PLAIN.table};
        CREATE FUNCTION late() RETURNS bigint LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN {PLAIN.horizon}; END';
        CREATE FUNCTION kept(bigint) RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
        CREATE FUNCTION step(bigint, bigint) RETURNS bigint STABLE RETURN kept($2);
        CREATE OPERATOR ### (RIGHTARG = bigint, FUNCTION = kept);
        CREATE AGGREGATE last(bigint) (SFUNC = step, STYPE = bigint)
    """)
    writer = db.another()
    built_in = "word::bigint FROM ts_stat(format('SELECT %L::tsvector', late()))"
    for query in ["### late()", "last(late())", built_in]:
        unseen = PLAIN.begin(writer)
        writer.run("SELECT pg_advisory_xact_lock(1)")
        assert held_up(db.value, f"SELECT {query}", by=writer) <= unseen, query


@pytest.mark.parametrize(
    "call",
    [
        "SELECT await_row()",
        "SELECT count(*) FROM await_row()",
        "CALL await_with_result(NULL)",
        "DO 'DECLARE n bigint; BEGIN n := await_row(); END'",
        "DO 'BEGIN WHILE (SELECT first_row() FROM pg_am LIMIT 1) IS NULL LOOP "
        "PERFORM pg_sleep(0.01); COMMIT; END LOOP; END'",
        "DO 'BEGIN PERFORM await_row(); END'",
        "DO 'DECLARE n bigint; BEGIN SELECT (SELECT await_row()) INTO n; END'",
        "DO 'DECLARE n bigint; BEGIN FOR n IN SELECT await_row() LOOP END LOOP; END'",
        "CREATE FUNCTION in_sql() RETURNS void BEGIN ATOMIC SELECT; SELECT await_row(); END; "
        "SELECT in_sql()",
        "PREPARE waits AS SELECT await_row(); EXECUTE waits",
        "EXPLAIN ANALYZE SELECT await_row()",
        "INSERT INTO waiters VALUES (1), (2)",
        "DO 'DECLARE c refcursor; n integer; BEGIN OPEN c FOR SELECT 1 / (random() * 0); "
        "BEGIN FETCH c INTO n; EXCEPTION WHEN division_by_zero THEN END; PERFORM await_row(); END'",
    ],
    ids=str.split(
        "select from call assignment commits perform into loop sql prepared explain trigger failed"
    ),
)
def test_a_routine_that_polls_by_itself_sees_it_move(db, call):
    wait = f"""LOOP FOR found_id IN {PLAIN.poll} LOOP RETURN; END LOOP;
               PERFORM pg_sleep(0.01); END LOOP"""
    db.run(f"""
        {PLAIN.table};
        CREATE FUNCTION first_row() RETURNS bigint LANGUAGE sql AS '{PLAIN.poll}';
        CREATE FUNCTION await_row(OUT found_id bigint) LANGUAGE plpgsql AS 'BEGIN {wait}; END';
        CREATE PROCEDURE await_with_result(OUT found_id bigint) LANGUAGE plpgsql
        AS 'BEGIN {wait}; END';
        CREATE FUNCTION on_insert() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM await_row(); RETURN NEW; END';
        CREATE TABLE waiters (n integer);
        CREATE TRIGGER waits AFTER INSERT ON waiters FOR EACH ROW EXECUTE FUNCTION on_insert()
    """)
    # In a new session, the library may be loaded only by the innermost call.
    writer, reader = db.another(), db.another()
    reader.run("SET statement_timeout = '10s'")
    PLAIN.begin(writer)
    with in_background(reader.run, call) as done:
        reader.wait_until_waiting("Timeout")
        writer.run("COMMIT")
        assert done.exception() is None


@pytest.mark.parametrize(
    "call", ["SELECT consume(name) FROM consumers", "UPDATE consumers SET name = name"]
)
def test_a_consumer_under_a_query_of_a_table_moves_on_from_call_to_call(db, call):
    db.run(f"""
        {PLAIN.table};
        CREATE TABLE consumers AS SELECT 'a' AS name;
        CREATE TABLE consumed (id bigint);
        CREATE FUNCTION consume(text) RETURNS bigint LANGUAGE sql
        AS 'INSERT INTO consumed SELECT id FROM events WHERE id < snowflake_horizon()
            AND id > (SELECT coalesce(max(id), 0) FROM consumed) RETURNING id';
        CREATE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM consume(NEW.name); RETURN NEW; END';
        CREATE TRIGGER a AFTER UPDATE ON consumers FOR EACH ROW EXECUTE FUNCTION on_update();
    """)
    writer, rows = db.another(), []
    db.run("BEGIN")
    for _ in range(3):
        rows.append(PLAIN.insert(writer))
        db.run(call)
        assert db.column("SELECT id FROM consumed ORDER BY id") == rows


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
