"""snowflake_claim()."""

import itertools
import random
import time

import pytest

from support.helpers import Session, admit, concurrently, held_up, in_background, repeating
from support.servers import crashed

CLAIMS = "SELECT count(*) FROM snowflake_internal.claims"


def add_expired(db, scope, count):
    db.run(f"""INSERT INTO snowflake_internal.claims
               SELECT '{scope}', n, now() - interval '1 hour' FROM generate_series(1, {count}) n""")


@pytest.mark.parametrize(("ending", "second"), [("COMMIT", False), ("ROLLBACK", True)])
def test_a_second_claim_waits_for_the_first(db, ending, second):
    admit(db, "alice", "bob")
    alice, bob = db.another("alice"), db.another("bob")
    assert alice.value("BEGIN; SELECT snowflake_claim('s', 1)")
    assert held_up(bob.value, "SELECT snowflake_claim('s', 1)", by=alice, until=ending) == second


@pytest.mark.parametrize("expired", [False, True])
def test_each_id_has_one_winner_among_many(db, expired):
    if expired:
        db.run(
            "SELECT snowflake_claim('s', n, '200 ms') FROM generate_series(0, 299) n; SELECT pg_sleep(0.2)"
        )

    def claim(_):
        with db.another() as session:
            return [session.value("SELECT snowflake_claim('s', %s)", id) for id in range(300)]

    assert [sum(claims) for claims in zip(*concurrently(4, claim), strict=True)] == [1] * 300


def test_scopes_are_apart_and_claims_expire(db):
    claim = "SELECT snowflake_claim(%s, 1, %s::interval)"
    assert [db.value(claim, scope, "1h") for scope in ["a", "A", "'名\"", "a"]] == [
        True,
        True,
        True,
        False,
    ]
    assert db.value(claim, "brief", "1 ms")
    time.sleep(0.01)
    assert db.value(claim, "brief", "1h")
    db.fails("22023", "ttl must be above 0", claim, "a", "0")
    db.fails("42622", "200 bytes", claim, "s" * 201, "1h")


def test_the_claims_table_does_not_grow_without_bound(db):
    db.run("SELECT snowflake_claim('old', n, '300 ms') FROM generate_series(1, 1000) n")
    time.sleep(0.3)
    db.run("SELECT snowflake_claim('new', 0)")
    assert db.value(CLAIMS) == 1
    db.run("SELECT snowflake_claim('bulk', n, '1 us') FROM generate_series(1, 10000) n")
    assert db.value(CLAIMS) < 5000


def test_clearing_an_expired_claim_blocks_nobody(db):
    add_expired(db, "b", 5)
    assert db.value("BEGIN; SELECT snowflake_claim('a', 1)")
    other = db.another(options="-c lock_timeout=5s")
    assert other.value("BEGIN; SELECT snowflake_claim('b', 5)")
    # Nor does the commit wait for the row that the other has taken over.
    db.run("SET LOCAL lock_timeout = '5s'; COMMIT")
    other.run("COMMIT")
    assert db.rows("SELECT scope, id FROM snowflake_internal.claims ORDER BY 1") == [
        ("a", 1),
        ("b", 5),
    ]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_claims_of_different_ids_never_fail_each_other(db, isolation):
    add_expired(db, "s", 20_000)

    def claim(client):
        ids = random.Random(client).sample(range(client, 20_000, 6), 300)
        with db.another() as session:
            for start in range(0, len(ids), 3):
                session.run(f"BEGIN ISOLATION LEVEL {isolation}")
                for id in ids[start : start + 3]:
                    assert session.value("SELECT snowflake_claim('s', %s)", id)
                session.run("COMMIT")

    concurrently(6, claim)
    assert db.value(CLAIMS) == 1800


def test_a_rival_that_the_snapshot_cannot_see_is_a_serialization_failure(db):
    db.run("SELECT snowflake_claim('s', 1)")
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.another().run("SELECT snowflake_claim('s', 2)")
    claims = "SELECT snowflake_claim('s', n) FROM unnest('{1,3,3}'::int[]) n"
    assert db.column(claims) == [False, True, False]
    db.fails("40001", "ID 2 was claimed after", "SELECT snowflake_claim('s', 2)")


def test_the_work_of_many_claims_is_linear(db):
    """Counts the index entries that are read, as a measure that no other load can disturb."""
    add_expired(db, "old", 20_000)
    db.run("SELECT count(snowflake_claim('new', n)) FROM generate_series(1, 20000) n")
    db.run("SELECT pg_stat_force_next_flush()")
    read = "SELECT sum(idx_tup_read) FROM pg_stat_all_indexes WHERE relname = 'claims'"
    assert db.value(read) < 3 * 20_000
    assert db.value(CLAIMS) == 20_000


def test_a_claim_is_undone_with_its_savepoint(db):
    db.run("BEGIN; SAVEPOINT a; SELECT snowflake_claim('s', 1); ROLLBACK TO a")
    assert db.another(options="-c lock_timeout=5s").value("SELECT snowflake_claim('s', 1)")
    db.run("COMMIT")
    db.run("BEGIN; SELECT snowflake_claim('s', 2); DROP EXTENSION snowflake_ext; COMMIT")
    assert db.value("SELECT to_regclass('snowflake_internal.claims')") is None


def test_a_prepared_claim_holds_across_a_crash(box):
    server = box.server({"max_prepared_transactions": 1})
    session = Session(server)
    add_expired(session, "old", 3)
    session.run("BEGIN; SELECT snowflake_claim('s', 1); PREPARE TRANSACTION 'p'")
    # The next transaction is not left with the prepared one's clearing to do.
    session.run("BEGIN READ ONLY; SELECT 1; COMMIT")
    assert session.value(CLAIMS) == 3
    rival = Session(crashed(server))
    with in_background(rival.value, "SELECT snowflake_claim('s', 1)") as claim:
        rival.wait_until_waiting("Lock")
        server.execute("COMMIT PREPARED 'p'")
        assert claim.result(60) is False


def test_a_claim_beside_rows_that_a_restore_brings(db):
    restore, arrived = db.another(), itertools.count(1)
    insert = "INSERT INTO snowflake_internal.claims VALUES ('s', 0, clock_timestamp() + '2 days')"
    restore.run(insert)
    with repeating(lambda: (restore.run(insert), next(arrived))):
        claims = "SELECT bool_or(snowflake_claim('s', 0)) FROM generate_series(1, 200)"
        assert not any(db.value(claims) for _ in range(500))
    assert next(arrived) > 10

    restore.run("BEGIN; INSERT INTO snowflake_internal.claims VALUES ('s', 1, 'infinity')")
    assert held_up(db.value, "SELECT snowflake_claim('s', 1)", by=restore) is False


def test_an_index_that_a_superuser_has_added_is_kept_up(db):
    db.run("CREATE INDEX mine ON snowflake_internal.claims (lower(scope)) WHERE id > 1")
    db.run("SELECT snowflake_claim('S', n) FROM generate_series(1, 3) n; SET enable_seqscan = off")
    query = "SELECT id FROM snowflake_internal.claims WHERE lower(scope) = 's' AND id > 1"
    assert "mine" in db.plan(query) and sorted(db.column(query)) == [2, 3]


def test_claims_that_cannot_be_made(db):
    claim = "SELECT snowflake_claim('s', 1, %s::interval)"
    for ttl in ["-1 s", "100 years 1 us", "178000000 years"]:
        db.fails("22023", "at most 100 years, not", claim, ttl)
    db.fails("25006", "read-only", "BEGIN READ ONLY; SELECT snowflake_claim('s', 1)")
    db.run("ROLLBACK")
    for change in [
        "ALTER TABLE snowflake_internal.claims ALTER id TYPE numeric",
        "ALTER TABLE snowflake_internal.claims ADD note text",
        "ALTER TABLE snowflake_internal.claims DROP CONSTRAINT claims_pkey",
    ]:
        db.fails("55000", "do not match", f"{change}; SELECT snowflake_claim('s', 1)")
    assert db.value(claim, "100 years")
