"""Every function, given the worst values of each argument's type."""

import itertools

import psycopg
import pytest

from support.helpers import Session, gene_table

VALUES = {
    "bigint": ["1", "0", "-1", "9223372036854775807", "-9223372036854775808"],
    "integer": ["2", "0", "-1", "2147483647", "-2147483648"],
    "oid": ["0", "'pg_class'::regclass", "'snowflake_internal.mark'::regclass"],
    "pg_node_tree": ["SELECT conbin FROM pg_constraint WHERE conrelid = 'orders'::regclass AND contype = 'c'",
                     "SELECT relpartbound FROM pg_class WHERE relname = 'orders_1'",
                     "SELECT prosqlbody FROM pg_proc WHERE prosqlbody IS NOT NULL LIMIT 1",
                     "SELECT ev_action FROM pg_rewrite LIMIT 1"],
    "smallint": ["1", "-32768"],
    "double precision": ["1", "0", "'NaN'", "'Infinity'", "1e308", "1e-308"],
    "numeric": ["1541815603606036480", "0", "-1", "0.5", "18446744073709551616", "'NaN'", "'-Infinity'",
                "1e131071", "1e-16383"],
    "bytea": ["''", "repeat('k', 16)", "sha256('')", "repeat('k', 2000000)"],
    "boolean": ["true", "false"],
    "text": ["'c'", "''", "'twitter'", "'time=62 sequence=2 tick=1min'", "'base62'", "'legacy'",
             "E'\\'\"%s\\\\ 名\\n'", "repeat('é', 2000000)"],
    "name": ["'order_id'", "''", "'ctid'", "repeat('\"', 63)"],
    "uuid": ["'ffffffff-ffff-7fff-bfff-ffffffffffff'", "'00000000-0000-1000-8000-000000000000'"],
    "timestamp with time zone": ["now()", "'infinity'", "'-infinity'", "'4714-11-24 BC'",
                                 "'294276-12-31 23:59:59'"],
    "interval": ["'1 hour'", "'0'", "'-178000000 years'", "'2562047788 hours'", "'1 us'",
                 "'-2562047788 hours'"],
    "regclass": ["'orders'", "'pg_class'", "'pg_stat_activity'", "'snowflake_internal.mark'", "0"],
    "regclass[]": ["'{orders}'", "'{}'", "'{NULL}'", "'{{orders},{orders}}'", "'{0}'"],
    "name[]": ["'{}'", "'{NULL}'", "'{{a},{b}}'", "'{nowhere}'"],
    "text[]": ["'{a,b}'", "'{}'", "'{NULL}'", "'[-5:-4]={\"\",é}'", "ARRAY[repeat('n', 2000000)]"],
    "integer[]": ["'{2147483647,2147483647}'", "'{}'", "'{-2147483648,1}'", "'{{1},{1}}'"],
}  # fmt: skip

FUNCTIONS = """
    SELECT oid::regproc::text, proargtypes::regtype[]::text[], prokind = 'p' FROM pg_proc
    WHERE (pronamespace = 'public'::regnamespace OR probin LIKE '%snowflake_ext')
      AND prorettype <> 'internal'::regtype AND 'anyelement'::regtype <> ALL (proargtypes)
      AND proname <> 'run_outside_script'  -- its argument is SQL
    ORDER BY proname = 'counter_drop', 1, 2
"""

# A call that works, for each function that has too many arguments to try all combinations.
SOUND_CALLS = {
    "snowflake_partition": ["'events'", "'1 day'", "1", "NULL", "'UTC'", "NULL", "false", "NULL"],
    "snowflake_move": ["'moved'", "'spare'", "2", "'0'", "false"],
    "snowflake_adopt_online": ["'adopted'", "'id'", "2", "'0'"],
    "gene_split": ["'orders_1'", "2", "2", "'0'"],
    "gene_reshard": ["'resharded'", "2", "2", "'0'"],
}


def argument_lists(function, choices):
    """All combinations or, for a function with a sound call, that with any one argument changed."""
    if not (sound := SOUND_CALLS.get(function)):
        return itertools.product(*choices)
    return (
        [*sound[:n], value, *sound[n + 1 :]] for n, values in enumerate(choices) for value in values
    )


@pytest.mark.slow
def test_no_call_gives_an_internal_error_or_hangs(box):
    session = Session(box.server(), options="-c statement_timeout=30s")
    gene_table(session, "orders", "order_id", 2)
    session.run("CREATE TABLE events (id bigint) PARTITION BY RANGE (id)")
    gene_table(session, "resharded", "order_id", 1, "PRIMARY KEY (order_id)")
    session.run("""CREATE TABLE adopted (id int PRIMARY KEY); CREATE TABLE moved (id int PRIMARY KEY);
                   CREATE TABLE spare (id int)""")
    values = VALUES | {
        "interval": VALUES["interval"] + ["'infinity'", "'-infinity'"] * (box.major >= 17)
    }
    outcomes, failures = set(), []
    for function, types, is_procedure in session.rows(FUNCTIONS):
        choices = [[f"({value})::{type}" for value in [*values[type], "NULL"]] for type in types]
        for arguments in argument_lists(function, choices):
            call = f"{function}({', '.join(arguments)})"
            try:
                session.run(f"CALL {call}" if is_procedure else f"SELECT {call}::text")
                outcomes.add("value")
            except psycopg.Error as error:
                outcomes.add(error.sqlstate)
                unclear = error.sqlstate in (None, "42601", "42883", "57014", "P0001")
                if unclear or error.sqlstate.startswith("XX") or len(str(error)) > 2000:
                    failures.append((call, error.sqlstate, str(error)[:200]))
    assert failures == []
    assert {"value", "22023", "22003", "22008", "22P02"} <= outcomes


def test_the_bounds_that_plans_call_take_any_value(db):
    bound = "SELECT snowflake_internal.highest_id({}, {}, {}, false)".format
    db.run("CREATE DOMAIN day AS date")
    for test in ("'<'", "'date <'"):
        assert db.value(bound(test, "'5874897-12-31'::day", "''")) == 2**63 - 1
        assert db.value(bound(test, "'4714-11-24 BC'::date", "'js'")) is None
    for test, value in [
        ("''", "now()"),
        ("'date <'", "now()"),
        ("'<'", "1"),
        ("'<@'", "'(,)'::daterange"),
    ]:
        db.fails("22023", "not a comparison", bound(test, value, "''"))
    db.fails("22023", "layout", bound("'<'", "now()", "repeat('é', 2000000)"))
    # So an empty layout in a plan can stand for the setting.
    db.fails("22023", "layout", "SELECT snowflake_time(1, '')")
