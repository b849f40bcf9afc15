"""When the planner reads one partition, and when it must not."""

import pytest

from support.helpers import c_library, gene_table
from support.plans import partitions_read

BOTH_WAYS = pytest.mark.parametrize("by", ["order_id", "user_id"])


@BOTH_WAYS
def test_either_column_finds_one_of_128_partitions_on_a_first_query(db, by):
    gene_table(db, "t", by, 128)
    order = db.value("INSERT INTO t VALUES (gene_next(1001), 1001) RETURNING order_id")
    for column, value in [("order_id", order), ("user_id", 1001)]:
        plan = db.another("postgres").plan(f"SELECT * FROM t WHERE {column} = {value}")
        assert plan.count("Scan") == 1 and "t_105 " in plan

        generic = db.another(options="-c plan_cache_mode=force_generic_plan")
        generic.run(f"PREPARE p (bigint) AS SELECT * FROM t WHERE {column} = $1")
        assert "Subplans Removed: 127" in generic.plan(f"EXECUTE p({value})")
        assert generic.rows(f"EXECUTE p({value})") == [(order, 1001)]


@BOTH_WAYS
def test_each_form_of_query_prunes(db, by):
    gene_table(db, "t", by, 16, "note text")
    gene_table(db, "u", by, 16)
    db.run(
        "INSERT INTO t SELECT n << 10, n FROM generate_series(0, 31) n; INSERT INTO u SELECT order_id, user_id FROM t"
    )
    other, (a, b) = ("user_id", (3, 21)) if by == "order_id" else ("order_id", (3 << 10, 21 << 10))
    db.run(f"""SET plan_cache_mode = force_generic_plan; SET my.value = {a};
               PREPARE pair (int, smallint) AS SELECT * FROM t WHERE {other} IN ($1, $2);
               PREPARE change (int) AS UPDATE t SET note = 'x' WHERE {other} = $1;
               PREPARE remove (bigint) AS DELETE FROM t WHERE $1 = {other}""")
    for query, expected in [
        (f"SELECT * FROM t WHERE {a} = {other} AND note IS NULL", [3]),
        (f"SELECT * FROM t WHERE {other} IN ({a}, {b}, NULL)", [3, 5]),
        (f"SELECT * FROM t WHERE {other} = {a} OR {other} = {b} AND note = 'x'", [3, 5]),
        (f"SELECT * FROM t WHERE {other} = current_setting('my.value')::int", [3]),
        (f"SELECT * FROM t WHERE {other} = (SELECT {a})", [3]),
        (f"SELECT * FROM t JOIN u USING ({other}) WHERE {other} = {a}", [3]),
        (f"SELECT * FROM t LEFT JOIN u USING ({other}) WHERE t.{other} = {a}", [3]),
        (f"SELECT max(note) FROM (SELECT * FROM t) AS s WHERE {other} = {a}", [3]),
        (f"UPDATE t SET note = 'x' WHERE {other} = {a}", [3]),
        (f"DELETE FROM t WHERE {other} = {a}", [3]),
        (f"EXECUTE pair({a}, {b})", [3, 5]),
        (f"EXECUTE change({a})", [3]),
        (f"EXECUTE remove({a})", [3]),
        (f"SELECT * FROM t WHERE {other} <> {a}", list(range(16))),
        (f"SELECT * FROM t WHERE {other} = {a} OR note = 'x'", list(range(16))),
        (f"SELECT * FROM t WHERE {other} = {a} + (random() * 0)::int", list(range(16))),
    ]:
        assert partitions_read(db, query) == expected, query
    db.run("SET snowflake_ext.gene_routing = off")
    assert len(partitions_read(db, f"SELECT * FROM t WHERE {other} = {a}")) == 16


def test_a_plpgsql_variable_prunes_in_a_generic_plan(db):
    gene_table(db, "t", "order_id", 16)
    db.run("""CREATE FUNCTION orders_of(u bigint) RETURNS bigint LANGUAGE plpgsql
              SET plan_cache_mode = force_generic_plan
              AS $$ BEGIN RETURN (SELECT count(*) FROM t WHERE user_id = u); END $$""")
    session = db.another()
    session.run("BEGIN; SELECT orders_of(u) FROM generate_series(3, 160, 16) AS u")
    scans = "SELECT relname, seq_scan FROM pg_stat_xact_user_tables WHERE seq_scan > 0"
    assert session.rows(scans) == [("t_3", 10)]


def test_a_table_partitioned_by_an_integer_key_prunes_both_ways(db):
    db.run("""CREATE TABLE t (id bigint NOT NULL, u int NOT NULL, CHECK (gene_matches(id, u)))
              PARTITION BY HASH (u gene_key_int4_ops);
              SELECT gene_partition('t', 6);
              INSERT INTO t SELECT gene_next(u), u FROM generate_series(-50, 50) AS u;
              SET plan_cache_mode = force_generic_plan;
              PREPARE by_id (bigint) AS SELECT u FROM t WHERE id = $1""")
    placed = "SELECT bool_and(tableoid::regclass::text = 't_' || gene_key_shard(u, 6)) FROM t"
    assert db.value(placed)
    id = db.value("SELECT id FROM t WHERE u = -3")
    for where in ["u = -3", "u = -3::bigint", f"id = {id}"]:
        assert partitions_read(db, f"SELECT u FROM t WHERE {where}") == [4093 % 6]
    assert partitions_read(db, f"EXECUTE by_id({id})") == [4093 % 6]
    assert db.value(f"EXECUTE by_id({id})") == -3


def test_an_integer_key_a_domain_and_row_security_prune(db):
    db.run("""CREATE DOMAIN person AS int;
              CREATE TABLE t (id bigint NOT NULL, u person NOT NULL, CHECK (id > 0 AND gene_matches(id, u)))
              PARTITION BY HASH (id gene_id_ops);
              SELECT gene_partition('t', 8);
              ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO alice;
              CREATE POLICY own ON t USING (u = current_setting('my.user')::int)""")
    assert partitions_read(db, "SELECT * FROM t WHERE u = -3") == [5]
    assert partitions_read(db.another("alice", options="-c my.user=10"), "TABLE t") == [2]


@pytest.mark.parametrize(
    "change",
    [
        "DROP CONSTRAINT t_check",
        "DROP CONSTRAINT t_check, ADD CHECK (gene_matches(order_id, user_id) OR user_id = 5)",
        "DROP CONSTRAINT t_check, ADD CHECK (gene_matches(user_id, order_id))",
        "DROP CONSTRAINT t_check, ADD CHECK (mine.gene_matches(order_id, user_id))",
        "ALTER order_id DROP NOT NULL",
    ],
)
@pytest.mark.parametrize("restore", [False, True])
def test_a_cached_plan_forgets_a_constraint_that_no_longer_holds(db, change, restore):
    gene_table(db, "t", "order_id", 8)
    db.run("""CREATE SCHEMA mine;
              CREATE FUNCTION mine.gene_matches(bigint, bigint) RETURNS bool LANGUAGE plpgsql
              AS 'BEGIN RETURN true; END';
              SET plan_cache_mode = force_generic_plan;
              PREPARE fixed AS SELECT count(*) FROM t WHERE user_id = 5;
              PREPARE given (int) AS SELECT count(*) FROM t WHERE user_id = $1""")
    queries = ["EXECUTE fixed", "EXECUTE given(5)"]
    assert [partitions_read(db, query) for query in queries] == [[5], [5]]

    stray = "NULL" if "NOT NULL" in change else "0"
    admin = db.another()
    admin.run(f"ALTER TABLE t {change}; INSERT INTO t VALUES ({stray}, 5)")
    if restore and stray == "0":
        admin.run("ALTER TABLE t ADD CHECK (gene_matches(order_id, user_id)) NOT VALID")
    elif restore and db.server.sandbox.major >= 18:
        admin.run("ALTER TABLE t ADD NOT NULL order_id NOT VALID")
    assert [db.value(query) for query in queries] == [1, 1]


def test_a_guarded_expression_over_a_parameter_prunes_and_adds_no_error(db):
    gene_table(db, "t", "order_id", 4)
    db.run("""SET plan_cache_mode = force_generic_plan;
              PREPARE p (text) AS SELECT * FROM t WHERE $1 ~ '^[0-9]+$' AND user_id = $1::bigint""")
    assert db.rows("EXECUTE p('abc')") == []
    assert "Subplans Removed: 3" in db.plan("EXECUTE p('42')")


@pytest.mark.parametrize(
    ("value", "sqlstate", "prunes"),
    [
        ("current_setting('my.key')::bigint", "22P02", True),
        ("(SELECT current_setting('my.key')::bigint)", "22P02", True),
        ("my_user()", "22P02", True),
        ("(SELECT id FROM users WHERE strpos(name, current_setting('my.key')) = 1)", "21000", False),
    ],
)  # fmt: skip
def test_a_value_fails_only_for_a_row_that_reaches_it(db, value, sqlstate, prunes):
    gene_table(db, "t", "order_id", 4, "note text")
    count = "SELECT count(*) FROM t WHERE"
    db.run(f"""INSERT INTO t VALUES (5 << 10, 5), (6 << 10, 6); SET my.key = 5;
               CREATE TABLE users AS SELECT id, id::text AS name FROM generate_series(5, 6) AS id;
               CREATE FUNCTION my_user() RETURNS bigint STABLE LANGUAGE plpgsql
               AS $$ BEGIN RETURN current_setting('my.key'); END $$;
               PREPARE bare AS {count} user_id = {value};
               PREPARE guarded AS {count} note IS NOT NULL AND user_id = {value} OR user_id = 6""")
    assert db.value("EXECUTE bare") == db.value("EXECUTE guarded") == 1
    assert (partitions_read(db, "EXECUTE bare") == [1]) == prunes
    db.run("SET my.key = ''")
    assert db.value("EXECUTE guarded") == 1
    db.fails(sqlstate, "", "EXECUTE bare")


def test_a_subquery_of_an_outer_row_is_followed(db):
    gene_table(db, "t", "order_id", 4)
    db.run("INSERT INTO t SELECT n << 10, n FROM generate_series(1, 4) AS n")
    count = "SELECT count(*) FROM t WHERE user_id = (SELECT n + 1)"
    assert db.column(f"SELECT ({count}) FROM generate_series(0, 3) AS n") == [1] * 4


def test_a_token_in_a_setting_prunes(db):
    gene_table(db, "t", "order_id", 4)
    claim = "nullif(current_setting('my.claims', true), '')::jsonb ->> 'sub'"
    value = f"coalesce(nullif(current_setting('my.sub', true), ''), {claim})::bigint"
    db.run("""SET my.claims = '{"sub": 5}'""")
    assert partitions_read(db, f"SELECT * FROM t WHERE user_id = (SELECT {value})") == [1]


def test_a_lookup_by_a_unique_key_prunes(db):
    gene_table(db, "t", "order_id", 4)
    db.run("CREATE TABLE users (id bigint, email text UNIQUE); INSERT INTO users VALUES (5, 'a')")
    query = "SELECT * FROM t WHERE user_id = (SELECT id FROM users WHERE email = 'a')"
    assert partitions_read(db, query) == [1]


@pytest.mark.parametrize("value", ["5", "5 + 0 * length(current_user)"])
def test_thousands_of_conditions_are_planned_and_prune(db, value):
    """Work that grew with the cube of their number would take a quarter of an hour."""
    gene_table(db, "t", "order_id", 8, "a bigint, b bigint, c bigint")
    db.run("INSERT INTO t VALUES (5 << 10, 5, 1, 1, 5); SET statement_timeout = '1min'")
    conditions = ["a = b AND user_id = c", f"c = {value}"] * 10_000
    query = f"SELECT count(*) FROM t WHERE {' AND '.join(conditions)}"
    assert partitions_read(db, query) == [5]
    assert db.value(query) == 1


def test_a_chain_of_equalities_and_a_huge_array_prune(db):
    gene_table(db, "t", "order_id", 8, ", ".join(f"c{n} int" for n in range(300)))
    chain = " AND ".join(f"c{n + 1} = c{n}" for n in reversed(range(299)))
    assert partitions_read(
        db, f"SELECT 1 FROM t WHERE {chain} AND c0 = user_id AND c299 IN (3, 13)"
    ) == [3, 5]
    keys = ",".join(str(n * 8 + 2) for n in range(200_000))
    assert partitions_read(
        db, f"SELECT 1 FROM t WHERE user_id = ANY ('{{{keys}}}') AND user_id IN (2, 3)"
    ) == [2]


@pytest.mark.parametrize("value", ["5", "length(current_user) - 3"])
@pytest.mark.parametrize("fraction", [0, 0.1, 1])
@pytest.mark.parametrize("end", ["", "LIMIT 1 FOR UPDATE", "FOR UPDATE"])
def test_a_cursors_row_can_be_updated(db, value, fraction, end):
    gene_table(db, "t", "order_id", 4, "note text")
    db.run("INSERT INTO t VALUES (5 << 10, 5)")
    assert partitions_read(db, "SELECT * FROM t WHERE user_id = 5 FOR UPDATE") == [1]
    db.run(f"SET cursor_tuple_fraction = {fraction}")
    db.run(f"BEGIN; DECLARE c CURSOR FOR SELECT * FROM t WHERE user_id = {value} {end}; FETCH c")
    assert db.value("UPDATE t SET note = 'x' WHERE CURRENT OF c RETURNING user_id") == 5


def test_it_chains_to_a_hook_that_was_there_first(db):
    gene_table(db, "t", "order_id", 8)
    session = db.another()
    session.run(f"LOAD '{c_library(db.server.sandbox, 'planner_hooks')}'")
    assert partitions_read(session, "SELECT * FROM t WHERE user_id = 5") == [5]
    assert session.notices == ["info", "paths", "final"]
    session.fails("U0001", "not this table", "SELECT * FROM t AS forbidden")
