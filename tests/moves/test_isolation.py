"""A transaction that spans a switch gets the right answer or an error, and none puts it off for good."""

import pytest

from support.helpers import (
    Session,
    event_trigger,
    in_background,
    steady_traffic,
    wait_until_blocked,
)
from support.moves.tables import (
    MOVE,
    PREPARE,
    UNDO,
    id_type,
    owner_of,
    pause_at_switch,
    plain_tables,
)
from support.servers import standby_of
from tools.system import wait_until

WIDEN = "CALL snowflake_widen('t', 'id')"


@pytest.mark.parametrize("change", ["n = 7", "n = 7, id = -1"])
def test_a_statement_that_waits_across_the_switch_follows_its_row(db, owner, change):
    """Its snapshot is older than the update, which it can reach only by the row's next version."""
    owner.run(
        "ALTER TABLE t ADD tag int DEFAULT 0; UPDATE t SET tag = 1 WHERE id = 1; ALTER TABLE t2 ADD tag int"
    )
    waiter, writer = db.another(), db.another()
    owner.run(PREPARE)
    db.run("SELECT pg_advisory_lock(5)")
    # This is what a statement on t becomes when the tables swap names while it waits.
    query = (
        "SELECT n FROM t2 WHERE tag = 1 AND pg_advisory_xact_lock_shared(5) IS NOT NULL FOR UPDATE"
    )
    with in_background(waiter.column, query) as found:
        wait_until_blocked(waiter, db)
        writer.run(f"UPDATE t SET {change} WHERE id = 1")
        db.run("SELECT pg_advisory_unlock(5)")
        assert found.result() == [7]


@pytest.mark.parametrize("call", [WIDEN, "CALL gene_reshard('t', 3)"])
def test_a_write_skew_across_the_switch_is_found(db, alice, call):
    partitioned = "gene" in call
    alice.run(f"""CREATE TABLE t (id int PRIMARY KEY, n int) {"PARTITION BY HASH (id gene_key_int4_ops)" * partitioned};
                  {"SELECT gene_partition('t', 2);" * partitioned} INSERT INTO t VALUES (1, 1), (2, 1)""")
    early, late = db.another(), db.another()
    leave = "UPDATE t SET n = 0 WHERE id = {} AND (SELECT sum(n) FROM t) = 2"
    with pause_at_switch(db, alice, call):
        late.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")
        early.run(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {leave.format(1)}; COMMIT")
    late.fails("40001", "", f"{leave.format(2)}; COMMIT")
    assert db.value("SELECT sum(n) FROM t") == 1


def test_a_standby_that_reports_no_snapshots_ends_those_that_would_miss_rows(box):
    server = box.server({"max_standby_streaming_delay": 0, "autovacuum": "off"})
    server.execute("CREATE ROLE alice LOGIN")
    plain_tables(alice := owner_of(Session(server)))
    standby = standby_of(server)
    # A snapshot in another database keeps no row here, but a transaction ID does. Without it, the
    # removal of old rows could end the reader's snapshot too.
    (holder := Session(server, "template1")).run("BEGIN; SELECT pg_current_xact_id()")
    server.execute("CREATE TABLE sign ()")
    standby.catch_up_with(server)
    (reader := Session(standby)).run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    alice.run(MOVE)
    standby.catch_up_with(server)
    reader.fails("40001", "conflict with recovery", "SELECT count(*) FROM t")
    assert standby.value("SELECT count(*) FROM t") == 100
    holder.run("COMMIT")


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize("beside", ["SELECT", "BEGIN; SELECT pg_current_xact_id()"])
def test_a_snapshot_that_is_imported_late_is_waited_for(db, owner, beside):
    exporter, importer = db.another(), db.another()
    db.run(beside)
    snapshot = exporter.value("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()")
    owner.run("SET lock_timeout = '2500ms'")
    with in_background(owner.fails, "55P03", f"held by process {importer.pid}\\.", MOVE) as move:
        wait_until(
            lambda: any("older snapshot" in notice for notice in owner.notices), "the move waits"
        )
        importer.run(
            f"BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{snapshot}'"
        )
        exporter.run("COMMIT")
        move.result()
    assert importer.value("SELECT count(*) FROM t") == 100


SWAP = "UPDATE t SET n = 3 - n WHERE id IN (1, 2)"
STEADY = {
    "a swap in one statement": ("UNIQUE DEFERRABLE", SWAP),
    "a swap in two": (
        "UNIQUE DEFERRABLE INITIALLY DEFERRED",
        "UPDATE t SET n = 3 - n WHERE id = 1; UPDATE t SET n = 3 - n WHERE id = 2",
    ),
    "a value that is taken back": (
        "",
        "UPDATE t SET n = -1 WHERE id = 1 AND pg_typeof(id) = 'int'::regtype; UPDATE t SET n = 1 WHERE id = 1",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("writes", STEADY)
def test_steady_writes_that_cannot_be_mirrored_row_by_row_do_not_put_the_switch_off(
    db, alice, writes
):
    unique, write = STEADY[writes]
    plain_tables(alice, columns=f"id int PRIMARY KEY, n int {unique}")
    alice.run("ALTER TABLE t2 ADD CHECK (n > 0); SET lock_timeout = '10s'")
    with steady_traffic(db, write, "SELECT pg_sleep(0.1)"):
        alice.run(MOVE)
    assert (id_type(db), db.rows("TABLE t ORDER BY 1")) == (
        "bigint",
        db.rows("TABLE t2 ORDER BY 1"),
    )


@pytest.mark.once
def test_lock_timeout_ends_a_switch_that_is_put_off_again_and_again(db, owner):
    """These writers say that they have found the target locked and will retry, and so only log."""
    name = f"snowflake_move_{db.value('''SELECT 't'::regclass::oid''')}"
    owner.run("SET lock_timeout = '700ms'")
    write = f"SET {name}.is_locked = on; SET {name}.will_retry = on; UPDATE t SET n = n + 1 WHERE id = 1"
    with steady_traffic(db, write, "SELECT pg_sleep(0.1)", "SELECT pg_sleep(0.13)"):
        owner.fails("55P03", "Writes kept coming", MOVE)
    owner.run(MOVE)


@pytest.mark.parametrize(("before", "call"), [(PREPARE, MOVE), (MOVE, UNDO)])
def test_a_standard_body_that_waits_behind_the_switch_loses_no_write(db, owner, before, call):
    owner.run("CREATE FUNCTION put(k int) RETURNS void BEGIN ATOMIC INSERT INTO t VALUES (k); END")
    owner.run(before)
    hold = """IF tg_tag = 'CREATE FUNCTION' AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgname = 'snowflake_move') THEN
                  SET LOCAL lock_timeout = 0; PERFORM pg_advisory_xact_lock(5);
              END IF"""
    event_trigger(db, "hold", "ddl_command_start", hold)
    db.run("SELECT pg_advisory_lock(5)")
    writer = db.another()
    with in_background(owner.run, call) as move:
        wait_until_blocked(owner, db)
        with in_background(writer.fails, "40001", "has been replaced", "SELECT put(0)") as write:
            wait_until_blocked(writer, owner)
            db.run("SELECT pg_advisory_unlock(5)")
            write.result()
        move.result()
    assert writer.value("SELECT put(0); SELECT count(*) FROM t") == 101
