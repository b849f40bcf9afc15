"""snowflake_duplicates()."""

import pytest

from support.helpers import gene_table, link
from support.pausing import process_status


def test_duplicates_are_found_within_and_across_tables(db):
    gene_table(db, "parts", "user_id", 2, check="")
    link(db, "here", db.server, db.database)
    db.run("""
        INSERT INTO parts VALUES (1, 0), (1, 1), (2, 0), (3, 0);
        CREATE TABLE "it's a table" (order_id int);
        INSERT INTO "it's a table" VALUES (2), (4), (4), (4), (NULL), (NULL);
        CREATE VIEW seen AS SELECT 5 AS order_id;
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


@pytest.mark.slow
def test_duplicates_stays_within_work_mem(db):
    db.run("""CREATE TABLE small AS SELECT generate_series(1, 50000) AS id;
              CREATE TABLE large AS SELECT greatest(g, 500000) AS id FROM generate_series(1, 1500000) g""")
    session = db.another(options="-c work_mem=1MB -c max_parallel_workers_per_gather=0")
    peaks = []
    for table, expected in [("small", []), ("large", [500_000])]:
        assert (
            session.column(f"SELECT id FROM snowflake_duplicates('{{{table}}}', 'id')") == expected
        )
        peaks.append(int(process_status(session.pid, "VmPeak")))
    assert peaks[1] - peaks[0] < 4096
