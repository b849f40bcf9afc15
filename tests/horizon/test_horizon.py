"""The horizon on a server that stays up: whom it waits for, and under which snapshot."""

import pytest

from support.helpers import Session, held_up, in_background
from support.horizons import BOTH_KINDS, GENE, IN_FLIGHT, PLAIN
from support.pausing import process_status
from tools.system import wait_until

COMMITS = (
    "DO $$ BEGIN FOR n IN 1..{} LOOP INSERT INTO events DEFAULT VALUES; COMMIT; END LOOP; END $$"
)


@BOTH_KINDS
def test_an_open_transaction_holds_it_back_until_it_ends(db, kind):
    db.run(f"{kind.table}; GRANT ALL ON events TO PUBLIC")
    reader, writer = db.another("alice"), db.another("bob")
    reader.run("SET default_transaction_read_only = on")
    assert reader.column(kind.poll) == []
    rows = [kind.insert(db)]
    for ending in ("COMMIT", "ROLLBACK", "disconnect", "terminate"):
        held, later = kind.begin(writer), kind.insert(db)
        kind.insert(writer)
        assert (kind.bound(reader), kind.bound(writer)) == (held, held)
        assert reader.column(kind.poll) == rows
        assert reader.rows(IN_FLIGHT) == [(writer.pid, None, kind.name, held)]

        if ending.isupper():
            writer.run(ending)
        else:
            if ending == "terminate":
                db.run("SELECT pg_terminate_backend(%s)", writer.pid)
            else:
                writer.connection.close()
            wait_until(lambda: not reader.rows(IN_FLIGHT), "the backend has gone")
            writer = db.another("bob")
        rows = db.column("SELECT id FROM events ORDER BY id")
        assert reader.column(kind.poll) == rows and later in rows


def test_a_backend_that_is_terminated_in_the_middle_of_its_ids_lets_go(db):
    writer = db.another()
    with in_background(
        writer.run, "SELECT count(*) FROM (SELECT snowflake_next_many(100000000)) s"
    ):
        wait_until(lambda: db.rows(IN_FLIGHT), "it makes IDs")
        assert db.value("SELECT pg_terminate_backend(%s, 30000)", writer.pid)
    assert db.rows(IN_FLIGHT) == []


def test_only_this_databases_ids_of_that_kind_hold_it_back(db):
    db.run(PLAIN.table)
    elsewhere, genes, no_ids = Session(db.server, "postgres"), db.another(), db.another()
    with elsewhere:
        elsewhere.run("BEGIN; SELECT snowflake_next(); SELECT pg_current_xact_id()")
        held = genes.value("BEGIN; SELECT gene_next(7)")
        no_ids.run("BEGIN; INSERT INTO events VALUES (1); SELECT comb_uuid()")
        # More commits than the history holds, all behind those old transactions.
        db.run("SET synchronous_commit = off")
        db.run(COMMITS.format(18_000))
        assert db.value(f"SELECT count(*) FROM ({PLAIN.poll}) AS read") == 18_000
        assert db.rows(IN_FLIGHT) == [(genes.pid, None, "gene", held)]
        assert GENE.bound(db) == held


def test_a_snapshot_that_is_older_than_the_history_gets_zero(db):
    db.run(f"{PLAIN.table}; SET synchronous_commit = off")
    asked, recent, old = db.another(), db.another(), db.another()
    last = PLAIN.insert(db)
    for reader in (asked, recent, old):
        reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    bound = PLAIN.bound(asked)
    db.run(COMMITS.format(16_000))
    assert PLAIN.bound(recent) == db.value("SELECT min(id) FROM events WHERE id > %s", last)
    db.run(COMMITS.format(2_000))
    assert (PLAIN.bound(asked), PLAIN.bound(old)) == (bound, 0)


def test_every_way_to_an_id_holds_it_back(db):
    db.run("""
        CREATE TABLE t (id bigint DEFAULT gene_default(), k bigint, CHECK (gene_matches(id, k)));
        CREATE TABLE assigned (id bigint, k bigint, CHECK (gene_matches(id, k)));
        CREATE TRIGGER a BEFORE INSERT ON assigned FOR EACH ROW EXECUTE FUNCTION gene_assign();
        CREATE TABLE copied (id bigint DEFAULT snowflake_next(), k bigint)
    """)
    for statement, kind in [
        ("SELECT snowflake_serial()", "plain"),
        ("SELECT snowflake_next_many(1)", "plain"),
        ("COPY copied (k) FROM PROGRAM 'echo 1'", "plain"),
        ("INSERT INTO t (k) VALUES (1)", "gene"),
        ("INSERT INTO assigned (k) VALUES (1)", "gene"),
    ]:
        db.run(f"BEGIN; {statement}")
        assert db.rows(IN_FLIGHT) == [(db.pid, None, kind, db.value("SELECT snowflake_last()"))]
        db.run("COMMIT")


def test_savepoints_and_procedures(db):
    db.run(PLAIN.table)
    writer = db.another()
    held = writer.value("BEGIN; SAVEPOINT s; SELECT snowflake_next()")
    writer.fails("22012", "", "SELECT 1 / 0")
    writer.run("ROLLBACK TO s")
    later = PLAIN.insert(db)
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    writer.run(f"INSERT INTO events VALUES ({held}); COMMIT AND CHAIN")
    assert PLAIN.bound(db) == held
    assert db.column(f"COMMIT; {PLAIN.poll}") == [held, later]

    db.run("""DO $$ DECLARE made bigint; BEGIN FOR n IN 1..6 LOOP
        INSERT INTO events DEFAULT VALUES RETURNING id INTO made;
        ASSERT snowflake_horizon() = made;
        IF n % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF;
        ASSERT snowflake_horizon() > made;
    END LOOP; END $$""")


@BOTH_KINDS
def test_a_commit_between_the_snapshot_and_the_call_holds_it_back(db, kind):
    db.run(f"""
        {kind.table};
        CREATE FUNCTION in_sql() RETURNS bigint STABLE SET work_mem = '1MB' RETURN {kind.horizon};
        CREATE FUNCTION in_plpgsql() RETURNS bigint STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN {kind.horizon}; END'
    """)
    reader, writer = db.another(), db.another()
    stalled = "SELECT {} FROM (SELECT pg_advisory_xact_lock(1) OFFSET 0) AS stall".format
    reader.run(f"PREPARE poll AS {stalled(kind.horizon)}")
    for query in [*map(stalled, [kind.horizon, "in_sql()", "in_plpgsql()"]), *["EXECUTE poll"] * 2]:
        held = kind.begin(writer)
        writer.run("SELECT pg_advisory_xact_lock(1)")
        kind.insert(db)
        assert held_up(reader.value, query, by=writer) == held, query


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_transaction_with_one_snapshot_has_one_horizon_and_exports_it(db, level):
    db.run(PLAIN.table)
    exporter, importer, writer = db.another(), db.another(), db.another()
    first = PLAIN.insert(db)
    # It has no xid yet when the snapshot is taken.
    held = writer.value("BEGIN; SELECT snowflake_next()")
    PLAIN.insert(db)
    name = exporter.value(f"BEGIN ISOLATION LEVEL {level}; SELECT pg_export_snapshot()")
    writer.run(f"INSERT INTO events VALUES ({held}); COMMIT")
    importer.run(f"BEGIN ISOLATION LEVEL {level}; SET TRANSACTION SNAPSHOT '{name}'")
    for reader in (exporter, importer):
        assert (PLAIN.bound(reader), reader.column(PLAIN.poll)) == (held, [first])
        reader.run("COMMIT")

    PLAIN.begin(writer)
    bound = db.value(f"BEGIN ISOLATION LEVEL {level}; SELECT {PLAIN.horizon}")
    writer.run("ROLLBACK")
    assert PLAIN.bound(db) == bound < PLAIN.bound(writer)


def test_a_cursor_keeps_its_bound_from_one_scan_to_the_next(db):
    """The two scans stand for partitions. The second must not read further than the first."""
    db.run("""
        CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_next(), part integer);
        CREATE FUNCTION wrapped() RETURNS bigint STABLE LANGUAGE plpgsql
        AS 'DECLARE bound bigint; BEGIN SELECT snowflake_horizon() INTO bound FROM pg_am; RETURN bound; END';
        SET enable_seqscan = off; SET enable_bitmapscan = off
    """)
    writer = db.another()
    for call in (PLAIN.horizon, "wrapped()"):
        insert = "INSERT INTO events (part) VALUES (1), (2) RETURNING id"
        before = db.column(f"TRUNCATE events; {insert}")
        writer.run("BEGIN; SELECT snowflake_next()")
        db.run(insert)
        part = f"SELECT id FROM events WHERE part = {{}} AND id < {call}".format
        db.run(f"BEGIN; DECLARE c CURSOR WITH HOLD FOR {part(1)} UNION ALL {part(2)}")
        assert db.column("FETCH 1 FROM c") == before[:1]
        writer.run("ROLLBACK")
        # This statement's snapshot lists the same transactions as the cursor's.
        assert len(db.column(PLAIN.poll)) == 4
        assert db.column("COMMIT; FETCH ALL FROM c") == before[1:]
        db.run("CLOSE c")


def test_a_loop_within_one_statement_sees_it_move_though_nothing_commits(db):
    writer = db.another()
    held = writer.value("BEGIN; SELECT snowflake_next()")
    db.run("SET statement_timeout = '20s'")
    loop = (
        f"DO 'BEGIN WHILE snowflake_horizon() <= {held} LOOP PERFORM pg_sleep(0.01); END LOOP; END'"
    )
    with in_background(db.run, loop) as done:
        db.wait_until_waiting("Timeout")
        writer.run("COMMIT")
        assert done.result() == []


def test_polling_keeps_no_snapshot_and_no_memory(db):
    loop = "DO 'DECLARE b bigint; BEGIN FOR n IN 1..100000 LOOP b := gene_horizon(); END LOOP; END'"
    db.run("BEGIN; SELECT gene_horizon()")
    assert (
        db.server.value(f"SELECT backend_xmin FROM pg_stat_activity WHERE pid = {db.pid}") is None
    )
    before = int(process_status(db.pid, "RssAnon"))
    db.run(loop)
    assert int(process_status(db.pid, "RssAnon")) - before < 2000


def test_it_bounds_an_index_scan_and_prunes_in_a_parallel_plan_too(db):
    db.run(f"""
        {PLAIN.table} PARTITION BY RANGE (id);
        CREATE TABLE present PARTITION OF events FOR VALUES FROM (0) TO (9e18);
        CREATE TABLE future PARTITION OF events DEFAULT;
        INSERT INTO events SELECT FROM generate_series(1, 1000);
        CREATE FUNCTION mislabelled() RETURNS bigint STABLE PARALLEL SAFE LANGUAGE plpgsql
        AS 'BEGIN RETURN snowflake_horizon(); END'
    """)
    plan = db.plan(f"{PLAIN.poll} LIMIT 10")
    assert "Index Cond: ((id > 0) AND (id < snowflake_horizon()))" in plan
    assert "Subplans Removed: 1" in plan

    writer = db.another()
    PLAIN.begin(writer)
    PLAIN.insert(db)
    db.run("""SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET enable_indexscan = off;
              SET min_parallel_table_scan_size = 0; SET enable_bitmapscan = off;
              SET parallel_leader_participation = off""")
    count = "SELECT count(*) FROM present WHERE id < {}".format
    assert "Parallel Seq Scan" in db.plan(count(f"(SELECT {PLAIN.horizon})"))
    assert db.value(count(f"(SELECT {PLAIN.horizon})")) == db.value(count(PLAIN.horizon)) == 1000
    db.fails("25000", "cannot find the horizon during a parallel", count("mislabelled()"))


def test_a_parallel_worker_leaves_no_entry_behind(db):
    db.run("""
        CREATE TABLE numbers AS SELECT generate_series(1, 1000);
        CREATE FUNCTION mislabelled() RETURNS bigint PARALLEL SAFE LANGUAGE plpgsql
        AS 'BEGIN RETURN snowflake_next(); END';
        SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;
        SET parallel_leader_participation = off
    """)
    assert "Gather" in db.plan(query := "SELECT max(mislabelled()) FROM numbers")
    assert db.value(query) < PLAIN.bound(db)
