"""A refusal is a message, a detail and a hint, without the chain of our own calls."""

import pytest

from support.helpers import event_trigger, gene_table

REFUSALS = [
    ("42809", "SELECT snowflake_partition('plain', '1 month')"),
    ("22023", "SELECT snowflake_partition('events', '1 month', keep => '90')"),
    ("22023", "SELECT * FROM snowflake_partition('events', '1 month', layout => 'nothing')"),
    ("42809", "SELECT gene_partition('plain', 2)"),
    ("42809", "SELECT * FROM gene_skew('plain')"),
    ("42809", "SELECT * FROM gene_hotspots('plain')"),
    ("42703", "SELECT snowflake_adopt('plain', 'nothing')"),
    ("42704", "SELECT * FROM snowflake_fleet('{nowhere}')"),
    ("0A000", "CALL snowflake_move('plain', 'events')"),
    ("55000", "CALL snowflake_move_undo('plain')"),
    ("55000", "CALL snowflake_move_finish('plain')"),
    ("42703", "CALL snowflake_adopt_online('plain', 'nothing')"),
    ("42809", "CALL gene_split('plain')"),
    ("22023", "CALL gene_reshard('t', 0)"),
]


@pytest.fixture
def db(db):
    gene_table(db, "t", "order_id", 2)
    db.run("CREATE TABLE plain (id int); CREATE TABLE events (id bigint) PARTITION BY RANGE (id)")
    return db


def test_a_refusal_has_no_context_of_ours(db):
    for sqlstate, statement in REFUSALS:
        context = db.fails(sqlstate, "", statement).diag.context or ""
        assert "snowflake_internal" not in context and context.count("\n") <= 1, statement
    assert db.fails("42809", "", REFUSALS[0][1]).diag.context is None


def test_the_users_own_callers_and_callees_stay(db):
    event_trigger(
        db, "veto", "ddl_command_start", "RAISE 'no' USING ERRCODE = 'U0001', TABLE = 'x'"
    )
    partition = "snowflake_partition('events', '1 year', dry_run => false)"
    error = db.fails("U0001", "no", f"DO $$ BEGIN PERFORM {partition}; END $$").diag
    lines = error.context.splitlines()
    assert "veto()" in lines[0] and "CREATE TABLE" in lines[1] and error.table_name == "x"
    assert partition in lines[2] and "inline_code_block" in lines[3] and len(lines) == 4
