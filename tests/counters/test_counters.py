"""Counters."""

import itertools
import random

import pytest

from support.helpers import Session, admit, concurrently, held_up, repeating
from support.servers import crashed, restarted

MAX = 2**63 - 1


def test_values_leases_and_the_listing(db):
    db.run("SELECT counter_create('c', 10, 5)")
    assert db.value("SELECT counter_current('c')") is None
    assert db.rows(
        "SELECT counter_next('c'), counter_next('c', 7), counter_lease('c', 100)::text"
    ) == [(10, 17, "[18,118)")]
    assert db.rows("TABLE snowflake_counters") == [("c", 117, 5, "postgres", "snowflake_counter.c")]
    db.run("SELECT counter_drop('c')")
    db.fails("42704", 'counter "c" does not exist.*counter_create', "SELECT counter_next('c')")
    db.fails("42704", "does not exist", "SELECT counter_drop('c')")
    assert db.rows("TABLE snowflake_counters") == []


def test_creating_again_never_lowers_a_counter(db):
    for start, segment, expected in [(5, 10, 5), (1, 10, 6), (-9, 500, 7), (100, 500, 100)]:
        db.run(f"BEGIN; SELECT counter_create('c', {start}, {segment})")
        assert db.value("SELECT counter_next('c')") == expected
        db.run("ROLLBACK" if start == -9 else "COMMIT")
    assert db.value("SELECT segment FROM snowflake_counters") == 500
    db.run(
        "SELECT counter_create('unused', 1), counter_create('unused', 50), counter_create('unused', 2)"
    )
    assert db.rows("SELECT counter_current('unused'), counter_next('unused')") == [(None, 50)]


def test_applications_that_start_at_once_share_one_counter(db):
    def start(_):
        with db.another() as session:
            return [
                session.value(f"SELECT counter_create('c{n}'); SELECT counter_next('c{n}')")
                for n in range(20)
            ]

    assert [sorted(values) for values in zip(*concurrently(6, start), strict=True)] == [
        [1, 2, 3, 4, 5, 6]
    ] * 20


def test_concurrent_leases_tile_the_range_despite_rollbacks_and_checkpoints(db):
    db.run("SELECT counter_create('c', segment => 50)")

    def lease(seed):
        rng, leases = random.Random(seed), []
        with db.another() as session:
            for n in range(300):
                count = rng.choice([1, 1, 7, 49, 50, 51, 10**9])
                leases.append(session.value(f"BEGIN; SELECT counter_lease('c', {count})"))
                assert leases[-1].upper - leases[-1].lower == count
                session.run(rng.choice(["COMMIT", "ROLLBACK"]) + "; CHECKPOINT" * (n % 100 == 0))
        return leases

    leases = sorted(itertools.chain(*concurrently(6, lease)))
    assert all(a.upper == b.lower for a, b in itertools.pairwise(leases))


def test_a_long_transaction_blocks_no_other_caller(db):
    db.run("SELECT counter_create('c', segment => 1)")
    db.run("BEGIN; SELECT counter_next('c'); SELECT counter_create('c', 1, 2)")
    other = db.another(options="-c lock_timeout=10s")
    assert other.value("SELECT counter_create('c', 1, 1); SELECT counter_next('c')") == 2


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_crash_repeats_nothing_and_skips_less_than_a_segment(server, checkpoint):
    server.execute("SELECT counter_create('c', segment => 100)")
    session = Session(server)
    session.run("BEGIN; SELECT counter_lease('c', 250)")
    if checkpoint:
        server.execute("CHECKPOINT")
    seen = session.value("SELECT counter_lease('c', 10)").upper - 1
    assert seen < crashed(server).value("SELECT counter_next('c')") <= seen + 100


def test_a_clean_restart_leaves_no_gap(server):
    server.execute("SELECT counter_create('c'), counter_next('c', 3)")
    assert restarted(server).execute("SELECT counter_current('c'), counter_next('c')") == [(3, 4)]


def test_a_promoted_standby_goes_on_above(server):
    server.execute("SELECT counter_create('c'), counter_next('c')")
    standby = server.standby().start()
    session = Session(server)
    session.run("BEGIN; SELECT counter_next('c', 5000)")
    standby.catch_up_with(server)
    seen = session.value("SELECT counter_next('c', 10)")
    server.kill()
    standby.promote()
    assert standby.value("SELECT counter_next('c')") > seen


def test_nextval_on_the_sequence_never_meets_our_values(server):
    server.execute("SELECT counter_create('c')")
    mixed = "SELECT counter_next('c'), nextval('snowflake_counter.c') FROM generate_series(1, 50)"
    assert [*itertools.chain(*server.execute(mixed))] == list(range(1, 101))
    # Past the 32 values that nextval has logged ahead.
    assert [server.value("SELECT counter_next('c', 50)") for _ in range(2)] == [150, 200]
    assert crashed(server).value("SELECT counter_next('c')") > 200


def test_a_counter_belongs_to_its_creator(db):
    admit(db, "alice", "bob")
    alice, bob = db.another("alice"), db.another("bob")
    alice.run("SELECT counter_create('c'), counter_next('c')")
    for call in ["next('c')", "lease('c', 1)", "current('c')", "create('c')", "drop('c')"]:
        bob.fails("42501", 'counter "c"', f"SELECT counter_{call}")
    assert bob.rows("SELECT name, current, owner FROM snowflake_counters") == [("c", None, "alice")]

    alice.run("GRANT USAGE ON SEQUENCE snowflake_counter.c TO bob")
    assert bob.value("SELECT counter_create('c'); SELECT counter_next('c')") == 2
    bob.fails("42501", "must be owner", "SELECT counter_create('c', 1, 5)")
    bob.fails("42501", "must be owner", "SELECT counter_drop('c')")
    assert bob.value("SELECT current_user") == "bob"
    alice.run("REVOKE ALL ON SEQUENCE snowflake_counter.c FROM bob")
    bob.fails("42501", "GRANT USAGE", "SELECT counter_next('c')")

    db.run("DROP OWNED BY alice")
    bob.fails("42704", "does not exist", "SELECT counter_next('c')")
    assert bob.value("SELECT counter_create('c', 7, 3); SELECT counter_next('c')") == 7


def test_any_text_is_a_name(db):
    names = ["", " ", "A", "a", "x'; DROP TABLE t; --", '"', "a.b", "%s\\", "订单\n号", "é" * 100]
    names += ["n" * length for length in (62, 63, 64, 200)]
    for start, name in enumerate(names):
        db.run("SELECT counter_create(%s, %s)", name, start)
    assert [db.value("SELECT counter_next(%s)", name) for name in names] == list(range(len(names)))
    assert sorted(db.column("SELECT name FROM snowflake_counters")) == sorted(names)
    assert len(db.rows("SELECT counter_drop(n) FROM unnest(%s::text[]) n", names)) == len(names)
    db.fails("42622", "200 bytes", "SELECT counter_create(%s)", "é" * 101)


def test_a_session_notices_that_a_counter_was_replaced(db):
    db.run("SELECT counter_create('c'), counter_next('c'), counter_next('c')")
    db.another().run("SELECT counter_drop('c'), counter_create('c', 50)")
    assert db.value("SELECT counter_next('c')") == 50


@pytest.mark.parametrize(
    ("grant", "change", "sqlstate"),
    [
        ("GRANT USAGE ON {c} TO alice", "REVOKE USAGE ON {c} FROM alice", "42501"),
        ("GRANT USAGE ON {c} TO alice", "ALTER SEQUENCE {c} MAXVALUE 3", "2200H"),
        ("GRANT USAGE ON {c} TO alice", "ALTER SEQUENCE {c} RENAME TO d", "42704"),
        (
            "GRANT USAGE ON {c} TO pg_database_owner; ALTER DATABASE {db} OWNER TO alice",
            "ALTER DATABASE {db} OWNER TO bob",
            "42501",
        ),
    ],
)
def test_a_session_notices_what_changes_between_its_calls(db, grant, change, sqlstate):
    names = {"c": "snowflake_counter.c", "db": db.value("SELECT current_database()")}
    db.run(f"SELECT counter_create('c'); {grant.format(**names)}")
    alice = db.another("alice")
    assert [alice.value("SELECT counter_next('c')") for _ in range(3)] == [1, 2, 3]
    db.run(change.format(**names))
    alice.fails(sqlstate, "counter", "SELECT counter_next('c')")


def test_a_session_that_knows_a_counter_waits_for_a_change_to_it(db):
    db.run("SELECT counter_create('c')")
    other = db.another()
    assert [other.value("SELECT counter_next('c')") for _ in range(3)] == [1, 2, 3]
    db.run("BEGIN; ALTER SEQUENCE snowflake_counter.c CACHE 2")
    other.fails("55P03", "", "SET lock_timeout = 50; SELECT counter_next('c')")


def test_a_statement_that_repeats_a_call_notices_what_changes_meanwhile(db):
    db.run("SELECT counter_create('c'), counter_create('d', 500)")
    thrice = "PERFORM counter_next('c'), counter_next('d') FROM generate_series(1, 3)"
    for change, sqlstate in [
        ("SET ROLE alice", "42501"),
        ("DROP SEQUENCE snowflake_counter.c", "42704"),
        ("ALTER SEQUENCE snowflake_counter.c CACHE 2", "55000"),
        ("SET TRANSACTION READ ONLY", "25006"),
    ]:
        db.fails(sqlstate, "counter", f"DO $$ BEGIN {thrice}; {change}; {thrice}; END $$")
    assert db.rows("SELECT counter_current('c'), counter_current('d')") == [(12, 511)]


def test_bulk_callers_share_a_counter_and_survive_a_crash(server):
    server.execute("SELECT counter_create('c', segment => 5000)")
    bulk = "SELECT counter_next('c') FROM generate_series(1, 50100)"
    with repeating(lambda: server.execute("CHECKPOINT")):
        values = sorted(
            v for rows in concurrently(3, lambda _: server.execute(bulk)) for (v,) in rows
        )
    assert values == list(range(1, 150_301))
    # No checkpoint saves these.
    (seen,) = server.execute(bulk)[-1]
    assert crashed(server).value("SELECT counter_next('c')") > seen


@pytest.mark.slow
@pytest.mark.once
def test_ten_thousand_counters_with_default_settings(box):
    server = box.server()
    each = "SELECT count(counter_{}('c' || n)) FROM generate_series(1, 10000) AS n"
    assert [server.value(each.format(call)) for call in ("create", "next")] == [10_000] * 2
    assert server.value("SELECT sum(current) FROM snowflake_counters") == 10_000
    assert server.client("pg_dump").count("setval('snowflake_counter.c") == 10_000


def test_a_drop_in_progress_makes_callers_wait_for_its_outcome(db):
    db.run("SELECT counter_create('c'), counter_next('c')")
    caller = db.another()
    db.run("BEGIN; SELECT counter_drop('c')")
    assert held_up(caller.value, "SELECT counter_next('c')", by=db, until="ROLLBACK") == 2


def test_bad_calls_take_nothing(db):
    db.run(f"SELECT counter_create('c', {MAX - 2})")
    for sqlstate, pattern, call in [
        ("22023", "step must be from 1", "counter_next('c', 0)"),
        ("22023", "count must be from 1", "counter_lease('c', -1)"),
        ("22023", "segment must be from 1", "counter_create('d', 1, 0)"),
        ("22004", "must not be null", "counter_create(NULL)"),
        ("2200H", "end of bigint", "counter_next('c', 4)"),
        ("2200H", "end of bigint", "counter_lease('c', 3)"),
    ]:
        db.fails(sqlstate, pattern, f"SELECT {call}")
    for start, sqlstate, pattern in [
        ("BEGIN READ ONLY", "25006", "read-only"),
        (
            "BEGIN; ALTER SEQUENCE snowflake_counter.c CACHE 2",
            "55000",
            "altered in this transaction",
        ),
    ]:
        db.fails(sqlstate, pattern, f"{start}; SELECT counter_next('c')")
        db.run("ROLLBACK")
    assert db.rows("SELECT lower(counter_lease('c', 2)), counter_next('c')") == [(MAX - 2, MAX)]
    db.fails("2200H", "end of bigint", "SELECT counter_next('c')")
