"""snowflake_duplicates() and snowflake_claim()."""

import time
from pathlib import Path

import pytest
from helpers import concurrently, gene_table, in_background

CLAIMS = "SELECT count(*) FROM snowflake_internal.claims"


def test_duplicates_are_found_within_and_across_tables(db):
    gene_table(db, "parts", "user_id", 2, check="")
    db.run(f"""
        INSERT INTO parts VALUES (1, 0), (1, 1), (2, 0), (3, 0);
        CREATE TABLE "it's a table" (order_id int);
        INSERT INTO "it's a table" VALUES (2), (4), (4), (4), (NULL), (NULL);
        CREATE VIEW seen AS SELECT 5 AS order_id;
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{db.server.home}', dbname '{db.database}');
        CREATE USER MAPPING FOR CURRENT_USER SERVER here OPTIONS (user 'postgres');
        CREATE FOREIGN TABLE far (order_id int) SERVER here OPTIONS (table_name 'seen');
    """)
    query = "SELECT id, occurrences, found_in::text[] FROM snowflake_duplicates(%s::regclass[], 'order_id')"
    odd = '"it\'s a table"'
    assert db.rows(query, ["parts", odd, odd, "parts_0", "seen", "far"]) == [
        (1, 2, ["parts_0", "parts_1"]),
        (2, 2, ["parts_0", odd]),
        (4, 3, [odd]),
        (5, 2, ["seen", "far"]),
    ]
    db.fails("22023", "at least one", query, [])
    db.run(
        "CREATE TABLE a (order_id int); CREATE TABLE b (LIKE a); CREATE TABLE ab () INHERITS (a, b)"
    )
    db.fails("22023", "public.ab inherits from more than one", query, ["a", "b"])
    db.fails("22004", "nulls", query, ["parts", None])
    db.fails("42703", "pg_class", query, ["parts", "pg_class"])
    db.another("alice").fails("42501", "parts", query, ["parts"])


def test_duplicates_stays_within_work_mem(db):
    db.run("""CREATE TABLE small AS SELECT generate_series(1, 50000) AS id;
              CREATE TABLE large AS SELECT greatest(g, 500000) AS id FROM generate_series(1, 1500000) g""")
    session = db.another(options="-c work_mem=1MB -c max_parallel_workers_per_gather=0")
    peaks = []
    for table, expected in [("small", []), ("large", [500_000])]:
        assert (
            session.column(f"SELECT id FROM snowflake_duplicates('{{{table}}}', 'id')") == expected
        )
        status = Path(f"/proc/{session.pid}/status").read_text()
        peaks.append(int(status.split("VmPeak:")[1].split()[0]))
    assert peaks[1] - peaks[0] < 4096


@pytest.mark.parametrize(("ending", "second"), [("COMMIT", False), ("ROLLBACK", True)])
def test_a_second_claim_waits_for_the_first(db, ending, second):
    alice, bob = db.another("alice"), db.another("bob")
    assert alice.value("BEGIN; SELECT snowflake_claim('s', 1)")
    with in_background(bob.value, "SELECT snowflake_claim('s', 1)") as claim:
        bob.wait_until_waiting("Lock")
        alice.run(ending)
        assert claim.result(60) == second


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
