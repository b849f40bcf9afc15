"""Other transactions delay a move, and the move doesn't delay them."""

import pytest

from support.helpers import Session, in_background, repeating
from support.moves.tables import (
    MOVE,
    PREPARE,
    UNDO,
    cancelled_before_validating,
    id_type,
    interrupted,
    owner_of,
    phase,
    plain_tables,
)
from support.servers import standby_of
from tools.system import wait_until

SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"


def wait_for_notice(session, text):
    wait_until(lambda: any(text in notice for notice in session.notices), f"a notice of {text}")


def gives_up(session, pattern, call=MOVE):
    """Asserts that the call waits for something until its lock_timeout has passed."""
    session.run("SET lock_timeout = '200ms'")
    session.fails("55P03", f"could not go on.*{pattern}", call)
    session.run("RESET lock_timeout")


def test_a_long_transaction_delays_the_move_and_nobody_else(db, owner):
    report, writer = db.another(), db.another()
    report.run("BEGIN; SELECT FROM t")
    writer.run("SET lock_timeout = '900ms'")
    with in_background(owner.run, MOVE) as move:
        # The move's first attempt holds a writer up for less than deadlock_timeout.
        wait_until(lambda: writer.run("DELETE FROM t WHERE id = 0") or owner.notices, "a notice")
        wait_for_notice(owner, f"waiting for a lock on public.t, held by process {report.pid}")
        # NOWAIT fails if anyone holds a lock in the way, or is queued for one.
        for _ in range(50):
            writer.run("BEGIN; LOCK t IN ROW EXCLUSIVE MODE NOWAIT; UPDATE t SET n = n + 1; COMMIT")
        report.run("COMMIT")
        move.result()
    assert (id_type(db), db.value("SELECT min(n) FROM t")) == ("bigint", 51)


@pytest.mark.slow
@pytest.mark.parametrize(("before", "call"), [(PREPARE, MOVE), (MOVE, UNDO), (PREPARE, UNDO)])
def test_lock_timeout_limits_the_wait(db, owner, before, call):
    owner.run(before)
    was = id_type(db)
    db.run("BEGIN; DELETE FROM t WHERE id = 1")
    gives_up(owner, f"a lock on public.t, held by process {db.pid}", call)
    db.run("COMMIT")
    assert id_type(db) == was
    owner.run(call)
    assert db.value("SELECT count(*) FROM t") == 99


def test_the_application_never_loses_a_deadlock(db, owner):
    owner.run("CREATE TABLE child (id int REFERENCES t)")
    owner.run(PREPARE)
    db.run("SET deadlock_timeout = '1s'; BEGIN; SELECT FROM child")
    with in_background(owner.run, MOVE) as move:
        wait_for_notice(owner, "waiting for a lock on public.child")
        db.run("INSERT INTO t VALUES (0); COMMIT")
        move.result()
    assert db.value("SELECT count(*) FROM t") == 101


def test_the_switch_waits_for_a_snapshot_that_cannot_see_the_copy(db, owner):
    db.run(SNAPSHOT)
    gives_up(owner, f"an older snapshot, held by process {db.pid}")
    assert db.value("SELECT count(*) FROM t") == 100
    db.run("DELETE FROM t WHERE id = 1; UPDATE t SET n = 0 WHERE id = 2; COMMIT")
    owner.run(MOVE)
    assert db.rows("SELECT * FROM t ORDER BY id LIMIT 1") == [(2, 0)]


def test_it_waits_for_a_snapshot_that_saw_the_tables_differ(db, owner):
    """The snapshot begins after the comparison, and the rows are alike again by the switch."""
    owner.run("ALTER TABLE t2 ADD CHECK (n >= 0)")
    owner.run(PREPARE)
    blocker, writer = db.another(), db.another()
    blocker.run("BEGIN; LOCK t IN ACCESS SHARE MODE")
    owner.notices.clear()
    with in_background(owner.run, MOVE) as move:
        wait_for_notice(owner, ": ready")
        writer.run("UPDATE t SET n = -1 WHERE id = 1")
        db.run(SNAPSHOT)
        writer.run("UPDATE t SET n = 5 WHERE id = 1")
        blocker.run("COMMIT")
        wait_until(lambda: move.done() or phase(writer) == ["waiting"], "the move goes on")
        assert db.value("SELECT n FROM t WHERE id = 1") == -1
        db.run("COMMIT")
        move.result()


def test_a_write_behind_the_triggers_back_after_the_comparison_is_found(db, owner):
    owner.run(PREPARE)
    db.run("BEGIN; LOCK t IN ACCESS SHARE MODE")
    owner.notices.clear()
    with in_background(owner.fails, "22000", "differ at key", MOVE) as move:
        wait_for_notice(owner, ": ready")
        db.run("""ALTER TABLE t DISABLE TRIGGER snowflake_move; DELETE FROM t WHERE id = 1;
                  ALTER TABLE t ENABLE ALWAYS TRIGGER snowflake_move; COMMIT""")
        move.result()


def test_a_lock_on_the_target_holds_up_no_writer(db, owner):
    owner.run(PREPARE)
    owner.run("BEGIN; LOCK t2")
    db.run("BEGIN; SET LOCAL statement_timeout = '3s'; SET LOCAL lock_timeout = '7min'")
    db.run("DELETE FROM t WHERE id = 1; UPDATE t SET n = 0")
    assert db.value("SHOW lock_timeout") == "7min"
    db.run("COMMIT")
    owner.run("COMMIT")
    db.run("UPDATE t SET n = 7 WHERE id = 2")
    assert db.value("SELECT n FROM t2 WHERE id = 2") == 7
    owner.run(MOVE)
    assert db.value("SELECT count(*) FROM t") == 99


def test_a_later_call_takes_the_move_over(db, owner):
    db.run(SNAPSHOT)
    second = db.another("alice")
    with in_background(owner.fails, "55006", "another call has taken over", MOVE) as first:
        wait_until(lambda: phase(second) == ["waiting"], "the first call waits")
        second.run(UNDO)
        db.run("COMMIT")
        first.result()
    assert (phase(db), id_type(db)) == ([], "integer")


def test_the_keys_are_enforced_while_they_wait_to_be_validated(db, owner):
    owner.run("CREATE TABLE child (id bigint REFERENCES t); INSERT INTO child VALUES (1)")
    cancelled_before_validating(db, owner, "CALL snowflake_adopt_online('t', 'id')")
    is_valid = "SELECT convalidated FROM pg_constraint WHERE contype = 'f'"
    assert (id_type(db), db.value(is_valid)) == ("bigint", False)
    owner.fails("23503", "child", "DELETE FROM t")
    owner.fails("55000", "has dropped the old table", UNDO)
    owner.run("CALL snowflake_move_finish('t')")
    assert (phase(db), db.value(is_valid)) == ([], True)


@pytest.mark.once
def test_a_prepared_transaction_and_a_standby_are_waited_for(box):
    server = box.server({"max_prepared_transactions": 1, "hot_standby_feedback": "on",
                         "wal_receiver_status_interval": "1s"})  # fmt: skip
    server.execute("CREATE ROLE alice LOGIN")
    plain_tables(alice := owner_of(db := Session(server)))
    interrupted(alice, rows=10)
    standby = standby_of(server)
    (reader := Session(standby)).run(SNAPSHOT)
    reported = "SELECT 1 FROM pg_stat_replication WHERE backend_xmin IS NOT NULL"
    wait_until(lambda: db.rows(reported), "the standby reports its snapshot")
    gives_up(alice, "an older snapshot")
    assert reader.value("SELECT count(*) FROM t") == 100
    reader.run("COMMIT")
    reader.fails("25006", "cannot move a table on a standby", MOVE)
    standby.stop()

    db.run("BEGIN; DELETE FROM t WHERE id = 1; PREPARE TRANSACTION 'late'")
    gives_up(alice, "held by a prepared transaction")
    db.run("COMMIT PREPARED 'late'")
    alice.run(MOVE)
    assert (id_type(db), db.value("SELECT count(*) FROM t")) == ("bigint", 99)


@pytest.mark.slow
@pytest.mark.once
def test_autovacuum_gives_way(box):
    server = box.server({"autovacuum": "on", "autovacuum_naptime": 1, "deadlock_timeout": "200ms"})
    server.execute("CREATE ROLE alice LOGIN")
    plain_tables(alice := owner_of(db := Session(server)), 50000)
    alice.run("""ALTER TABLE t SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
                 SELECT pg_stat_force_next_flush()""")
    vacuums = "SELECT 1 FROM pg_stat_progress_vacuum WHERE relid = 't'::regclass"
    wait_until(lambda: db.rows(vacuums), "autovacuum works on the table")
    alice.run("CALL snowflake_adopt_online('t', 'id')")
    assert "canceling autovacuum task" in server.log()


def test_a_session_that_was_waiting_already_finds_no_deadlock_through_the_move(db, owner):
    """It looks for one a second after it began to wait, which is while the move would wait for it."""
    owner.run("CREATE TABLE child ()")
    waiter, holder = db.another(), db.another()
    holder.run("BEGIN; SELECT pg_advisory_xact_lock(1)")
    waiter.run("BEGIN; SELECT FROM child")
    attempt = """SELECT snowflake_internal.take_locks(array_agg(lock), NULL, '500 ms', NULL, 'public')
        FROM unnest('{t,child}'::regclass[]) AS rel, snowflake_internal.lock_on(rel, 'ACCESS EXCLUSIVE') AS lock"""
    with in_background(waiter.run, "SELECT pg_advisory_xact_lock(1); COMMIT") as waited:
        waiter.wait_until_waiting("Lock")
        db.run("SELECT pg_sleep_until(waitstart + '600 ms') FROM pg_locks WHERE NOT granted")
        with in_background(owner.fails, "SF002", "", attempt) as move:
            is_queued = f"SELECT 1 FROM pg_locks WHERE pid = {owner.pid} AND NOT granted"
            wait_until(lambda: move.done() or db.rows(is_queued), "the move waits")
            holder.run("SELECT FROM t; COMMIT")
            waited.result()
            move.result()


@pytest.mark.parametrize(
    "call",
    [
        MOVE,
        "CALL snowflake_widen('t', 'id')",
        "CALL gene_reshard('t', 3)",
        "CALL gene_split('t_0')",
    ],
)
def test_a_start_holds_no_lock_on_the_table_that_it_waits_for(db, alice, call):
    """Or else a reader that went on to ask for a stronger lock would be aborted at once."""
    alice.run("""CREATE TABLE t (id int, n serial CHECK (n > 0), PRIMARY KEY (id, n))
                     PARTITION BY HASH (n gene_key_int4_ops);
                 CREATE TABLE t2 (LIKE t); SELECT gene_partition('t', 2);
                 CREATE POLICY p ON t USING (id IN (SELECT id FROM t AS same))""")
    db.run("BEGIN; SELECT FROM t")
    locks = f"""SELECT relation::regclass::text, granted FROM pg_locks
                WHERE pid = {alice.pid} AND relation IN ('t'::regclass, 't_0'::regclass)"""
    seen = set()

    def is_waiting():
        seen.clear()
        seen.update(db.rows(locks))
        return ("t", False) in seen

    alice.run("SET lock_timeout = '50ms'")
    with repeating(lambda: alice.fails("55P03", "could not go on", call)):
        wait_until(is_waiting, "the move waits for the table")
    assert seen == {("t", False)}


def test_a_reader_of_the_moves_is_named_and_holds_up_no_one(db, owner):
    owner.run(PREPARE)
    db.run("BEGIN; TABLE snowflake_moves")
    gives_up(owner, f"_log, held by process {db.pid}")
