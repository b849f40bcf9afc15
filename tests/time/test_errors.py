"""A value is worked out before the scan, and yet fails only for a row that reaches it."""

import pytest

from support.plans import rows_read
from support.timed import DAY, fill


@pytest.fixture
def db(db):
    return fill(db)


def test_no_new_error_comes_from_a_value_that_was_never_reached(db):
    db.run("""SET plan_cache_mode = force_generic_plan; SET enable_hashjoin = off; SET enable_mergejoin = off;
              CREATE TABLE empty (id bigint PRIMARY KEY)""")
    for n, (parameters, arguments, condition) in enumerate(
        [
            ("text", "'soon'", "> $1::timestamptz"),
            ("text", "'Mars'", "> now() AT TIME ZONE $1"),
            ("integer", "0", "> now() - interval '1 day' / $1"),
            ("integer", "13", "> make_date(2025, $1, 1)"),
            ("timestamptz, timestamptz", "now(), 'epoch'", "<@ tstzrange($1, $2)"),
            ("bigint", "1e15", "> to_timestamp($1)"),
            ("tstzrange", "'[2001-01-01, 2002-01-01)'", "<@ ($1 + tstzrange(now(), NULL))"),
            ("timestamptz", "'infinity'", "> now() - ($1 - $1)"),
            ("date", "'5000000-01-01'", "< $1"),
            ("timestamptz", "'infinity'", ">= $1"),
        ]
    ):
        db.run(f"""PREPARE p{n} ({parameters}) AS
                   SELECT FROM empty WHERE snowflake_time(id) {condition} ORDER BY id""")
        assert db.rows(f"SET enable_seqscan = off; EXECUTE p{n}({arguments})") == [], condition
    assert db.rows("SELECT FROM empty WHERE snowflake_time(id, 'no such layout') < now()") == []

    db.run("SET enable_indexscan = off; SET enable_bitmapscan = off")
    guarded = "snowflake_time(id) >= '2025-01-01 00:10Z'::timestamptz AND 1 / n >= 0"
    assert db.value(f"SELECT count(*) FROM flat WHERE {guarded}") == 90 * 144 - 1


GUARDED = [
    ("text", "''", "$1 = '' OR {} > (SELECT $1::timestamptz)", "22007"),
    ("int", "2147483647", "$1 = 2147483647 OR {} > now() - $1 * interval '1 day'", "22008"),
    ("int", "2147483647", "$1 > 9 OR {}::date = current_date + $1", "22008"),
    ("int", "2147483647", "$1 > 9 OR {} <@ tstzrange(now() - make_interval(days => $1), NULL)", "22008"),
    ("date", "'5000000-01-01'", "$1 > '3000-01-01' OR {} < date_trunc('day', $1::timestamp)", "22008"),
    ("int", "0", "$1 = 0 OR {} > (SELECT now() FROM flat WHERE n < 2)", "21000"),
    ("int", "0", "$1 = 0 OR {} > (SELECT max(to_timestamp(n / $1)) FROM flat)", "22012"),
    ("int", "0", "$1 = 0 OR {} > current_setting('my.time')::timestamptz", "22007"),
    ("int", "0", "$1 = 0 OR {} > my_time()", "P0001"),
]  # fmt: skip


@pytest.mark.parametrize("table", ["months", "flat"])
def test_a_guard_holds_and_without_it_the_error_comes(db, table):
    db.run("""SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off;
              CREATE FUNCTION my_time() RETURNS timestamptz STABLE LANGUAGE plpgsql AS $$ BEGIN
                  IF current_setting('my.time') = '' THEN RAISE 'no time'; END IF; RETURN now();
              END $$""")
    for sql_type, value, condition, sqlstate in GUARDED:
        guard, test = condition.format("snowflake_time(id)").split(" OR ")
        count = f"({sql_type}) AS SELECT count(*) FROM {table} WHERE"
        db.run(f"""DEALLOCATE ALL; SET my.time = {DAY};
                   PREPARE either {count} {guard} OR {test}; PREPARE bare {count} {test};
                   PREPARE neither {count} n IS NULL AND {test}""")
        # The plans are made while the setting is sound.
        for name in ("either", "bare", "neither") * ("my" in test):
            db.run(f"EXECUTE {name}({value})")
        db.run("SET my.time = ''")
        assert db.value(f"EXECUTE either({value})") == 90 * 144, condition
        assert db.value(f"EXECUTE neither({value})") == 0, condition
        db.fails(sqlstate, "", f"EXECUTE bare({value})")


def test_so_does_one_on_a_column_of_another_table(db):
    db.run("""CREATE TABLE rules AS VALUES (2147483647), (0); ANALYZE rules""")
    condition = "column1 > 9 OR snowflake_time(id) > now() - column1 * interval '1 day'"
    assert db.value(f"SELECT count(*) FROM rules LEFT JOIN months ON {condition}") == 90 * 144 + 1


@pytest.mark.parametrize(
    "value",
    [
        "(SELECT max(at) FROM jobs)",
        "(SELECT at FROM jobs WHERE name = 'export')",
        "(SELECT at FROM jobs ORDER BY at DESC LIMIT 1)",
        "(SELECT current_setting('my.time')::timestamptz)",
        "current_setting('my.time')::timestamptz + interval '0'",
        "my_time()",
    ],
)
def test_a_value_that_does_not_fail_is_routed(db, value):
    db.run("""SET my.time = '2025-03-31Z'; CREATE TABLE jobs (name text UNIQUE, at timestamptz);
              INSERT INTO jobs VALUES ('export', '2025-03-31Z');
              CREATE FUNCTION my_time() RETURNS timestamptz STABLE LANGUAGE plpgsql
              AS $$ BEGIN RETURN current_setting('my.time'); END $$""")
    query = f"SELECT * FROM months WHERE snowflake_time(id) >= {value}"
    assert len(db.rows(query)) == 144
    assert rows_read(db, query) <= 145


def test_a_cancellation_is_no_failed_attempt(db):
    db.run("""CREATE FUNCTION slow(int) RETURNS int STABLE LANGUAGE plpgsql
              AS $$ BEGIN PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(60); END $$""")
    db.fails("57014", "", "SELECT snowflake_internal.attempt(NULL::int, 'slow'::regproc, 1)")


def test_an_error_without_a_code_of_its_own_is_a_failed_attempt_but_corruption_is_not(db):
    db.run("""CREATE FUNCTION fail(text) RETURNS int STABLE LANGUAGE plpgsql
              AS $$ BEGIN RAISE USING ERRCODE = $1; END $$""")
    attempt = "SELECT snowflake_internal.attempt(NULL::int, 'fail'::regproc, %s::text)"
    assert db.value(attempt, "XX000") is None
    db.fails("XX001", "", attempt, "XX001")


def test_an_attempt_makes_no_call_that_sql_could_not(db, alice):
    attempt = "SELECT snowflake_internal.attempt({})".format
    assert alice.value(attempt("NULL::int, 'int4div'::regproc, 6, 2")) == 3
    assert alice.value(attempt("NULL::int, 'int4div'::regproc, 6, 0")) is None
    for arguments in [
        "NULL::text, 'int4div'::regproc, 6, 2",
        "NULL::int, 'int4div'::regproc, 6",
        "NULL::int, 'textlen'::regproc, 6",
        "NULL::int, 'int4recv'::regproc, 6",
        "NULL::int, 'cardinality'::regproc, ARRAY[1]",
        "NULL::bigint, 'snowflake_next'::regproc",
        "NULL::int, 0::regproc",
        "NULL::int, NULL::regproc",
        "NULL::int, 'int4abs'::text, 1",
        "NULL::int, VARIADIC '{int4abs}'::regproc[]",
    ]:
        alice.fails("22023", "not a call that can be attempted", attempt(arguments))
    changing = attempt("NULL::int, f, 1") + " FROM unnest('{int4abs,textlen}'::regproc[]) AS f"
    alice.fails("22023", "not a call", changing)

    db.run(
        "CREATE FUNCTION secret() RETURNS int STABLE RETURN 7; REVOKE ALL ON FUNCTION secret FROM PUBLIC"
    )
    assert [it.value(attempt("NULL::int, 'secret'::regproc")) for it in (db, alice)] == [7, None]
    db.run("CREATE SCHEMA hidden; CREATE FUNCTION hidden.open() RETURNS int STABLE RETURN 7")
    number = db.value("SELECT 'hidden.open'::regproc::oid")
    assert alice.value(attempt(f"NULL::int, {number}::regproc")) is None


def test_any_function_can_be_attempted(db):
    """One is written in SQL, and so has things to clean up. The other asks its call for its type."""
    attempt = "SELECT snowflake_internal.attempt(NULL::{}, '{}'::regprocedure::regproc, {})".format
    logarithms = (
        attempt("numeric", "log10(numeric)", "x") + " FROM unnest('{0,10}'::numeric[]) AS x"
    )
    assert db.column(logarithms) == [None, 1] and db.notices == []
    assert db.value(attempt("int4range", "int4range(int,int)", "1, 3")).upper == 3


def test_nothing_turns_a_failure_into_a_value(db):
    db.run(f"SET my.time = {DAY}; SET plan_cache_mode = force_generic_plan")
    time = "current_setting('my.time')::timestamptz"
    values = [
        f"coalesce({time}, '-infinity')",
        f"least({time}, 'infinity')",
        f"CASE WHEN {time} IS NULL THEN 'infinity' ELSE now() END",
        f"nullif(now(), {time})",
    ]
    for n, value in enumerate(values):
        db.run(
            f"PREPARE p{n} AS SELECT FROM months WHERE snowflake_time(id) > {value}; EXECUTE p{n}"
        )
    db.run("SET my.time = 'junk'")
    for n in range(len(values)):
        db.fails("22007", "junk", f"EXECUTE p{n}")

    db.run("""PREPARE recent (timestamptz) AS
              SELECT * FROM months WHERE snowflake_time(id) >= greatest($1, now() - interval '99 years')""")
    assert rows_read(db, "EXECUTE recent('2025-03-31Z')") == 144


def test_a_subquery_is_not_worked_out_for_each_row_or_in_a_worker(db):
    db.run("""CREATE TABLE heap AS TABLE flat; SET my.leader = 0;
              CREATE FUNCTION look() RETURNS timestamptz STABLE PARALLEL RESTRICTED LANGUAGE plpgsql AS $$ BEGIN
                  RAISE NOTICE 'called';
                  RETURN CASE pg_backend_pid()::text WHEN current_setting('my.leader')
                      THEN '2025-03-31Z' ELSE now() END;
              END $$;
              SELECT set_config('my.leader', pg_backend_pid()::text, false)""")
    query = "SELECT count(*) FROM heap WHERE snowflake_time(id) >= (SELECT look())"
    assert (
        db.value(f"SET max_parallel_workers_per_gather = 0; {query}") == 144 and len(db.notices) < 5
    )
    db.run("""RESET max_parallel_workers_per_gather; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
              SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off""")
    assert "Gather" in db.plan(query) and db.value(query) == 144
