"""A condition on the time in an ID is planned as a range of IDs."""

import re

import pytest

from support.helpers import in_background, settings
from support.plans import estimate, nodes, rows_read, tables_read
from support.timed import BY_HAND, DAY, fill, one_day


@pytest.fixture
def db(db):
    return fill(db)


def test_each_spelling_of_a_day_reads_only_that_day(db):
    db.run("""CREATE VIEW dated AS SELECT *, snowflake_time(id) AS at FROM flat;
              CREATE VIEW parsed AS SELECT * FROM flat, snowflake_parse(id);
              CREATE VIEW grouped AS SELECT id, snowflake_time(id) AS at, sum(n) FROM flat GROUP BY id;
              CREATE VIEW joined AS TABLE months_1 UNION ALL TABLE months_2""")
    conditions = [
        one_day("snowflake_time(id)"),
        one_day("snowflake_time(id, 'twitter')"),
        one_day("snowflake_time(layout => 'hutool', id => id)"),
        one_day("(snowflake_parse(id)).created_at"),
        f"{DAY} <= snowflake_time(id) AND NOT snowflake_time(id) >= '2025-02-11Z'",
        "snowflake_time(id) BETWEEN timestamp '2025-02-10' AND timestamp '2025-02-10 23:59'",
        "snowflake_time(id) BETWEEN SYMMETRIC '2025-02-10 23:59Z' AND '2025-02-10Z'",
        "snowflake_time(id) >= date '2025-02-10' AND snowflake_time(id) < date '2025-02-11'",
        "snowflake_time(id) <@ tstzrange '[2025-02-10Z, 2025-02-11Z)'",
        "tstzrange('2025-02-09 23:50Z', '2025-02-11Z', '()') @> snowflake_time(id)",
        "snowflake_time(id)::date = '2025-02-10'",
        "date(snowflake_time(id)) > '2025-02-09' AND date(snowflake_time(id)) < '2025-02-11'",
        f"snowflake_time(id) > now() - (now() - {DAY}) - interval '1s' AND id < snowflake_floor('2025-02-11Z')",
        "snowflake_time(id) < '2025-01-01 12:00Z' OR snowflake_time(id) >= '2025-03-31 12:00Z'",
    ]
    queries = [
        *(f"FROM flat WHERE {condition}" for condition in conditions),
        f"FROM flat, snowflake_parse(id) WHERE {one_day('created_at')}",
        f"FROM flat, snowflake_parse(id, 'twitter') p WHERE {one_day('p.created_at')}",
        f"FROM flat LEFT JOIN snowflake_parse(id) ON true WHERE {one_day('created_at')}",
        f"FROM dated WHERE {one_day('at')}",
        f"FROM parsed WHERE {one_day('created_at')}",
        f"FROM grouped WHERE {one_day('at')}",
        f"FROM joined WHERE {one_day('snowflake_time(id)')}",
        f"FROM (SELECT) one LEFT JOIN flat ON {one_day('snowflake_time(id)')}",
    ]
    for query in queries:
        # Each is the first statement of its session.
        with db.another(options="-c TimeZone=UTC") as session:
            assert rows_read(session, f"SELECT * {query}") == 144, query
        assert db.value(f"SELECT count(*) {query}") == 144, query

    db.run("SET snowflake_ext.time_routing = off")
    assert rows_read(db, f"SELECT * {queries[0]}") == 90 * 144


def test_estimates_are_those_of_the_range_written_by_hand(db):
    for table in ("flat", "months"):
        by_hand = estimate(db, f"SELECT FROM {table} WHERE {BY_HAND}")
        for condition in [
            one_day("snowflake_time(id)"),
            one_day("snowflake_time(id, 'twitter')"),
            "snowflake_time(id)::date = '2025-02-10'",
        ]:
            routed = estimate(db, f"SELECT FROM {table} WHERE {condition}")
            assert routed == pytest.approx(by_hand, abs=3), (table, condition)


def test_parameters_and_joins_use_the_index_and_prune(db):
    db.run("SET plan_cache_mode = force_generic_plan")
    for n, (sql_type, condition) in enumerate(
        [
            ("timestamptz", "{0} >= $1 AND {0} < $1 + interval '1 day'"),
            ("timestamp", "{0} >= date_trunc('day', $1) AND {0} < $1 + 24 * interval '1 hour'"),
            ("date", "{0} >= $1 AND {0} < $1 + 1"),
            ("date", "{0}::date = $1"),
            ("timestamptz", "{0} <@ tstzrange($1, $1 + interval '1 day')"),
            ("timestamptz", "{0} >= (SELECT $1) AND {0} < (SELECT $1 + interval '1 day')"),
        ]
    ):
        condition = condition.format("snowflake_time(id)")
        db.run(f"PREPARE p{n} ({sql_type}) AS SELECT * FROM months WHERE {condition}")
        scans = [node for node in nodes(db, f"EXECUTE p{n}({DAY})") if node["Actual Loops"]]
        assert {node.get("Relation Name") for node in scans} == {None, "months_2"}, condition
        assert rows_read(db, f"EXECUTE p{n}({DAY})") == 144, condition

    days = "(VALUES (date '2025-01-05'), ('2025-03-05')) AS days (day)"
    for condition in ["{0} >= day AND {0} < day + 1", "{0}::date = day"]:
        join = f"SELECT * FROM {days} LEFT JOIN flat ON {condition.format('snowflake_time(id)')}"
        assert rows_read(db, join) == 2 * 144


def test_a_constant_under_a_given_layout_prunes_while_planning(db):
    query = f"""SELECT FROM months WHERE {one_day("snowflake_time(id, 'twitter')")}"""
    assert re.findall(r" on (months_\d) ", db.plan(query)) == ["months_2"]
    assert "Subplans Removed" not in db.plan(query)
    assert tables_read(db, query.replace("SELECT", "DELETE")) == ["months_2"]


def test_an_equality_between_tables_can_still_be_hashed(db):
    db.run("CREATE TABLE times AS SELECT snowflake_time(id) AS at FROM flat; ANALYZE times")
    for kind in ("INNER", "FULL"):
        join = f"SELECT count(*) FROM flat {kind} JOIN times ON snowflake_time(id) = at"
        assert re.search("Hash Cond|Merge Cond", db.plan(join))
        assert db.value(join) == 90 * 144
    assert estimate(db, "SELECT FROM flat JOIN times ON snowflake_time(id) = at") == 90 * 144


def test_a_default_partition_is_not_pruned_by_mistake(db):
    db.run("""CREATE TABLE later PARTITION OF months DEFAULT;
              INSERT INTO months VALUES (snowflake_make('2026-01-01Z', 1, 0))""")
    for condition in [
        "snowflake_time(id, 'discord') > '2030-01-01Z'",
        "snowflake_time(id) > '2025-12-01Z' OR id = 1",
    ]:
        assert db.value(f"SELECT count(*) FROM months WHERE id IS NOT NULL AND ({condition})") == 1


def test_an_index_can_be_built_in_a_statement_that_decodes(db):
    db.run("""CREATE MATERIALIZED VIEW dated AS SELECT id, snowflake_time(id) FROM flat;
              CREATE INDEX ON dated (id); REFRESH MATERIALIZED VIEW dated; CLUSTER flat USING flat_pkey""")
    assert db.value("SELECT count(*) FROM dated") == 90 * 144


def test_the_latest_and_the_earliest_come_from_the_index(db):
    for query, most in [
        ("SELECT * FROM flat ORDER BY snowflake_time(id) DESC LIMIT 10", 10),
        ("SELECT snowflake_time(id) FROM months ORDER BY 1 DESC, id DESC LIMIT 10", 12),
        ("SELECT snowflake_time(id) FROM months ORDER BY 1 DESC NULLS LAST LIMIT 10", 10),
        ("SELECT * FROM flat, snowflake_parse(id) ORDER BY created_at NULLS FIRST LIMIT 10", 10),
        ("SELECT min(t), max(t) FROM (SELECT snowflake_time(id, 'twitter') AS t FROM months) s", 2),
    ]:
        assert rows_read(db, query) == most, query
        routed = db.rows(query)
        assert routed == db.rows(f"SET snowflake_ext.time_routing = off; {query}")
        db.run("RESET snowflake_ext.time_routing")


def test_ties_in_time_stay_ties_where_that_matters(db):
    db.run("INSERT INTO flat SELECT id + 1, -1 FROM flat WHERE n = 0")
    first = "SELECT n FROM flat ORDER BY snowflake_time(id)"
    assert db.column(f"{first}, n LIMIT 2") == db.column(f"{first}, id DESC LIMIT 2") == [-1, 0]
    assert sorted(db.column(f"{first} FETCH FIRST ROW WITH TIES")) == [-1, 0]
    distinct = "SELECT DISTINCT ON (1) snowflake_time(id), n FROM flat ORDER BY 1 LIMIT 2"
    assert db.rows(distinct)[1][1] == 1


@pytest.mark.parametrize(
    ("table", "setup"),
    [
        ("flat", "CREATE INDEX used ON flat ({time})"),
        ("flat", "CREATE INDEX used ON flat (n) WHERE {time} >= '2025-02-10Z' AND {time} < '2025-02-11Z'"),
        ("months", "CREATE INDEX used ON months_2 ({time})"),
        ("keyed", """CREATE TABLE keyed (LIKE flat) PARTITION BY RANGE ({time});
                     CREATE TABLE used PARTITION OF keyed FOR VALUES FROM ('2025-02-01Z') TO (MAXVALUE);
                     CREATE TABLE unused PARTITION OF keyed DEFAULT"""),
        ("parent", """CREATE TABLE parent (LIKE flat);
                      CREATE TABLE used (CHECK ({time} >= '2025-02-01Z')) INHERITS (parent);
                      CREATE TABLE unused (CHECK ({time} < '2025-02-01Z')) INHERITS (parent)"""),
    ],
    ids=["index", "predicate", "partition's index", "partition key", "child's CHECK"],
)  # fmt: skip
def test_what_was_built_on_a_decoder_is_still_used(db, table, setup):
    time = "snowflake_time(id, 'twitter')"
    db.run(setup.format(time=time) + "; ANALYZE")
    assert set(re.findall(r"\w*used", db.plan(f"SELECT * FROM {table} WHERE {one_day(time)}"))) == {
        "used"
    }
    assert rows_read(db, f"SELECT * FROM months_1 WHERE {time} < '2025-01-02Z'") == 144


def test_a_number_that_is_no_id_has_no_time(db):
    db.run(f"INSERT INTO flat VALUES (-1, -1), ({1 << 53}, -2), ({1 << 50}, -3)")
    assert db.column(
        f"DELETE FROM flat WHERE snowflake_time(id) < '2010-12-01Z' AND id < {1 << 51} RETURNING n"
    ) == [-3]
    assert db.column("SELECT n FROM flat WHERE snowflake_time(id, 'js') > '2020-01-01Z'") == []


def test_a_volatile_value_is_still_worked_out_for_each_row(db):
    db.run("""CREATE SEQUENCE calls;
              SELECT FROM months_2 WHERE snowflake_time(id) = to_timestamp(1735689600 + nextval('calls'))""")
    assert db.value("SELECT currval('calls')") == 28 * 144


def test_privileges_are_those_of_the_query_as_written(db):
    db.run("""GRANT SELECT ON flat TO alice; REVOKE ALL ON SCHEMA snowflake_internal FROM PUBLIC;
              ALTER TABLE flat ENABLE ROW LEVEL SECURITY; CREATE POLICY even ON flat USING (n % 2 = 0)""")
    query = f"SELECT * FROM flat WHERE {one_day('snowflake_time(id)')}"
    alice = db.another("alice")
    assert (len(alice.rows(query)), rows_read(alice, query)) == (72, 144)
    # Only the plan knows of a decoder in a function that is inlined.
    db.run("CREATE FUNCTION made(id bigint) RETURNS timestamptz STABLE RETURN snowflake_time(id)")
    alice.run(f"PREPARE p AS SELECT FROM flat WHERE {one_day('made(id)')}; EXECUTE p")
    db.run("REVOKE EXECUTE ON FUNCTION snowflake_time(bigint) FROM PUBLIC")
    alice.fails("42501", "snowflake_time", "EXECUTE p")


def test_a_function_of_the_same_name_is_left_alone(db):
    db.run("""CREATE SCHEMA other; CREATE FUNCTION other.snowflake_time(bigint) RETURNS timestamptz
              LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN '2025-02-10Z'; END $$""")
    query = f"SELECT snowflake_time(id) FROM flat WHERE {one_day('other.snowflake_time(id)')}"
    assert len(db.rows(query)) == 90 * 144


def test_a_date_that_the_clock_shows_twice_is_found_whole(db):
    # At 00:01 on that Sunday, the clocks went back to 23:01 on Saturday.
    db.run("""SET TimeZone = 'America/St_Johns'; TRUNCATE flat;
              INSERT INTO flat SELECT snowflake_make(to_timestamp(1289097000 + 30 * n), 1, 0), n
              FROM generate_series(-1, 3) AS n""")
    for day, expected in [("2010-11-06", [-1, 2, 3]), ("2010-11-07", [0, 1])]:
        query = f"SELECT n FROM flat WHERE snowflake_time(id)::date = '{day}' ORDER BY n"
        assert db.column(query) == expected


def test_a_plan_follows_a_new_layout(server, session):
    session.run("""
        CREATE TABLE t (id bigint PRIMARY KEY); INSERT INTO t VALUES (1), (-1);
        CREATE PROCEDURE follow(INOUT latest bigint) LANGUAGE plpgsql AS $$ BEGIN
            FOR turn IN 1..6000 LOOP
                latest := (SELECT id FROM t WHERE snowflake_time(id) > '2100-01-01Z');
                EXIT WHEN latest IS NOT NULL;
                PERFORM pg_sleep(0.005); COMMIT;
            END LOOP;
        END $$;
        PREPARE late AS SELECT id FROM t WHERE snowflake_time(id) > '2100-01-01Z'
    """)
    assert session.column("EXECUTE late") == []
    procedure = session.another()
    with in_background(procedure.value, "CALL follow(NULL)") as followed:
        procedure.wait_until_waiting("Timeout")
        server.reload(settings(layout="discord"))
        assert session.column("EXECUTE late") == [-1]
        assert followed.result() == -1
