"""Conditions on the time of an ID, on foreign tables."""

import pytest

from support.helpers import link
from support.plans import estimate, nodes, rows_read
from support.timed import BY_HAND, DAY, fill, one_day


@pytest.fixture
def coordinator(db):
    """The first two months are on a foreign server, which is this database again."""
    link(fill(db), "far", db.server, db.database)
    db.run("""CREATE FOREIGN TABLE far_flat (id bigint, n integer) SERVER far OPTIONS (table_name 'flat');
              CREATE TABLE spread (LIKE flat) PARTITION BY RANGE (id)""")
    for month in (1, 2):
        db.run(f"""CREATE FOREIGN TABLE far_{month} PARTITION OF spread FOR VALUES
            FROM (snowflake_floor('2025-{month}-01Z')) TO (snowflake_floor('2025-{month + 1}-01Z'))
            SERVER far OPTIONS (table_name 'months_{month}')""")
    db.run("CREATE TABLE near PARTITION OF spread DEFAULT; ANALYZE far_flat, spread")
    return db


def test_the_bounds_reach_a_foreign_server(coordinator):
    stable = "id >= snowflake_floor(now() - (now() - {0}), 'twitter') AND id < snowflake_floor({0}::date + 1)"
    for table in ("far_flat", "spread"):
        for condition in [BY_HAND, stable.format(DAY), one_day("snowflake_time(id)")]:
            query = f"SELECT * FROM {table} WHERE {condition}"
            with coordinator.another(options="-c TimeZone=UTC") as session:
                assert rows_read(session, query) == len(session.rows(query)) == 144, query
                assert estimate(session, query) == pytest.approx(144, abs=6), query

    # The bound is worked out again for each row of an outer query.
    count = "SELECT count(*) FROM far_flat WHERE snowflake_time(id) < date '2025-01-01' + days"
    query = f"SELECT ({count}) FROM generate_series(0, 2) AS days"
    assert coordinator.column(query) == [0, 144, 288]
    assert rows_read(coordinator, query) == 3 * 144
    # With a value that can't fail, no condition has to stay behind.
    query = f"SELECT ({count.split('<')[0]} < day) FROM unnest(ARRAY[now(), 'epoch']) AS day"
    assert "count(*) FROM public.flat WHERE" in str(nodes(coordinator, query))

    latest = f"SELECT max(id) FROM spread WHERE {one_day('snowflake_time(id)')}"
    assert "Limit" in coordinator.plan(latest)
    assert coordinator.value(latest) == coordinator.value(
        f"SELECT max(id) FROM flat WHERE {BY_HAND}"
    )

    deletion = f"DELETE FROM spread WHERE {one_day('snowflake_time(id)')}"
    assert "DELETE FROM public.months_2 WHERE ((id >= $1" in str(nodes(coordinator, deletion))
    assert coordinator.value("SELECT count(*) FROM months") == 89 * 144


def test_a_guarded_floor_is_not_sent(coordinator):
    coordinator.run("""SET plan_cache_mode = force_generic_plan;
        PREPARE p (timestamptz) AS SELECT count(*) FROM far_flat WHERE $1 = 'infinity' OR id < snowflake_floor($1)""")
    assert coordinator.value("EXECUTE p('infinity')") == 90 * 144


def test_a_floor_that_can_fail_is_sent_and_fails_only_for_a_row(coordinator):
    coordinator.run("""SET plan_cache_mode = force_generic_plan;
        PREPARE p (timestamptz, int) AS SELECT * FROM far_flat WHERE n >= $2 AND id < snowflake_floor($1)""")
    assert rows_read(coordinator, "EXECUTE p('2025-01-02Z', 0)") == 144
    assert coordinator.rows("EXECUTE p('infinity', 99999)") == []
    coordinator.fails("22008", "time is infinite", "EXECUTE p('infinity', 0)")


@pytest.mark.parametrize("time", ["snowflake_time(y.id)", "snowflake_time(y.id, 'twitter')"])
def test_a_semi_join_is_not_steered_to_the_server(coordinator, time):
    coordinator.run("ALTER SERVER far OPTIONS (use_remote_estimate 'true')")
    query = f"""SELECT n FROM far_flat x WHERE n < 3 AND EXISTS (
                    SELECT FROM far_flat y WHERE {time} < '2025-01-02Z' AND y.id::text < x.id::text)"""
    assert sorted(coordinator.column(query)) == [1, 2]


@pytest.mark.parametrize("condition", ["snowflake_time(id) >= {}", "id >= snowflake_floor({})"])
def test_a_subquery_does_not_run_while_the_connection_is_needed(coordinator, condition):
    """The subquery has its row from the local partition, while its request to the server is open."""
    coordinator.run("""ALTER SERVER far OPTIONS (async_capable 'true');
                       INSERT INTO near VALUES (snowflake_make('2025-03-31Z', 1, 0), 0)""")
    day = f"(SELECT {DAY}::timestamptz + 0 * n * interval '1s' FROM spread LIMIT 1)"
    query = f"SELECT count(*) FROM far_flat WHERE {condition.format(day)}"
    assert coordinator.value(query) == 50 * 144
