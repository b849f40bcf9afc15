"""A snapshot that is older than a constraint may see rows that break it."""

import pytest

from support.helpers import gene_table
from support.plans import partitions_read

CHECK = "CONSTRAINT has_gene CHECK (gene_matches(order_id, user_id))"
REPAIR = "UPDATE t SET order_id = 1 << 10 WHERE user_id = 1"
QUERY = "SELECT count(*) FROM t WHERE user_id = 1"
BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ"

# What the table has at first, the ID of its bad row, and what makes the planner trust it.
CHANGES = {
    "validate": (f"ADD {CHECK} NOT VALID", "2 << 10", "VALIDATE CONSTRAINT has_gene"),
    "add": ("OWNER TO CURRENT_USER", "2 << 10", f"ADD {CHECK}"),
    "not null": (f"ADD {CHECK}", "NULL", "ALTER order_id SET NOT NULL"),
}


@pytest.fixture(params=CHANGES)
def change(db, request):
    first, bad_id, last = CHANGES[request.param]
    gene_table(db, "t", "order_id", 4, check="")
    if bad_id == "NULL":
        db.run("ALTER TABLE t ALTER order_id DROP NOT NULL")
    db.run(f"INSERT INTO t VALUES ({bad_id}, 1); ALTER TABLE t {first}")
    return f"ALTER TABLE t {last}"


def test_an_older_snapshot_finds_the_old_row(db, change):
    report = db.another(options="-c plan_cache_mode=force_generic_plan")
    report.run("PREPARE q (bigint) AS SELECT count(*) FROM t WHERE user_id = $1")
    report.run(f"{BEGIN}; SELECT 1")
    db.run(f"{REPAIR}; {change}")
    assert report.value(QUERY) == 1 == report.value("EXECUTE q(1)")
    assert partitions_read(db, QUERY) == [1]
    report.run("COMMIT")
    assert partitions_read(report, "EXECUTE q(1)") == [1]


def test_so_does_the_transaction_that_makes_the_change(db, change):
    db.run(f"{BEGIN}; SELECT 1")
    db.another().run(REPAIR)
    db.run(change)
    assert db.value(QUERY) == 1


def test_a_cached_plan_is_not_run_under_an_imported_snapshot(db, change):
    exporter, report = db.another(), db.another()
    snapshot = exporter.value(f"{BEGIN}; SELECT pg_export_snapshot()")
    db.run(f"{REPAIR}; {change}")
    report.run(f"PREPARE q AS {QUERY}; EXECUTE q")
    report.run(f"{BEGIN}; SET TRANSACTION SNAPSHOT '{snapshot}'")
    assert report.value("EXECUTE q") == 1


def test_an_older_writer_keeps_nobody_else_from_pruning(db, change):
    writer = db.another()
    writer.run("BEGIN; SELECT pg_current_xact_id()")
    db.run(f"{REPAIR}; {change}")
    assert partitions_read(db, QUERY) == [1]


@pytest.mark.parametrize("is_own", [False, True])
def test_a_cached_plan_is_not_run_under_an_open_cursors_snapshot(db, change, is_own):
    report = db.another()
    db.run(
        f"CREATE FUNCTION counted() RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN ({QUERY}); END $$"
    )
    report.run("BEGIN; DECLARE c CURSOR FOR SELECT counted() FROM generate_series(1, 1)")
    db.run(REPAIR)
    (report if is_own else db).run(change)
    assert report.value("SELECT counted()") == 1 == report.value("FETCH c")


def test_a_transaction_prunes_by_what_it_has_just_validated(db, change):
    db.run(f"BEGIN; {REPAIR}; {change}")
    assert db.plan(QUERY).count("Scan") == 1
