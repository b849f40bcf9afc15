"""A serial ID has no time, with time routing and without."""

import pytest

from support.helpers import Session, held_up, settings
from support.plans import rows_read
from support.upgrading import UPDATE, from_release, restart_on_this_version

FIRST_ID = 3_600_000 << 22
TIME = "snowflake_time(id)"


@pytest.fixture
def db(db):
    """Three serial IDs and a thousand days of IDs, in a plain table and in a partitioned one."""
    db.run(f"""
        CREATE TABLE flat (id bigint PRIMARY KEY, n integer);
        INSERT INTO flat VALUES (0, -3), (7, -2), ({FIRST_ID - 1}, -1);
        INSERT INTO flat SELECT snowflake_make(now() - n * interval '1 day', 1, 0), n
        FROM generate_series(1, 1000) AS n;
        CREATE TABLE ranged (LIKE flat INCLUDING ALL) PARTITION BY RANGE (id);
        CREATE TABLE ranged_1 PARTITION OF ranged
            FOR VALUES FROM (MINVALUE) TO (snowflake_floor(now() - interval '500 days'));
        CREATE TABLE ranged_2 PARTITION OF ranged DEFAULT;
        INSERT INTO ranged TABLE flat; ANALYZE flat, ranged""")
    return db


def test_the_first_hour_has_a_time_only_under_a_named_layout(db):
    times = """SELECT snowflake_time(id)::text, created_at::text, snowflake_time(id, 'twitter')::text
               FROM (SELECT %s::bigint) AS given (id), snowflake_parse(id)"""
    assert db.rows(times, FIRST_ID - 1) == [(None, None, "2010-11-04 02:42:54.656+00")]
    assert db.rows(times, FIRST_ID) == [("2010-11-04 02:42:54.657+00",) * 3]


def test_the_first_hour_is_that_of_the_layout_in_force(box):
    session = Session(box.server(settings(layout="sonyflake")))
    first = 360_000 << 24
    query = f"SELECT id FROM unnest(ARRAY[{first - 1}, {first}]) AS id WHERE {TIME} IS NULL"
    assert session.column(query) == [first - 1]


@pytest.mark.parametrize("routing", ["on", "off"])
def test_retention_spares_the_rows_from_before_an_adoption(db, routing):
    db.run(f"""SET snowflake_ext.time_routing = {routing};
               CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES;
               SELECT snowflake_adopt('t', 'id', dry_run => false);
               INSERT INTO t VALUES (snowflake_make(now() - interval '91 days', 1, 0));
               DELETE FROM t WHERE {TIME} < now() - interval '90 days'""")
    assert db.column("TABLE t") == [1]


@pytest.mark.parametrize(
    ("order", "serials_lead"),
    [("ASC", False), ("DESC", True), ("ASC NULLS FIRST", True), ("DESC NULLS LAST", False)],
)
def test_a_sort_puts_them_with_the_nulls_and_uses_the_index(db, order, serials_lead):
    direction = order.split()[0]
    days, serials = list(range(1000, 0, -1)), [-3, -2, -1]
    if direction == "DESC":
        days, serials = days[::-1], serials[::-1]
    expected = serials + days if serials_lead else days + serials
    for table in ("flat", "ranged"):
        query = f"SELECT n FROM {table} ORDER BY {TIME} {order}, id {direction}"
        assert db.column(query) == expected
        assert db.column(f"{query} LIMIT 5") == expected[:5]
        assert rows_read(db, f"{query} LIMIT 5") < 10
        assert rows_read(db, f"SELECT * FROM {table} ORDER BY {TIME} {order} LIMIT 1") < 5

        dated = f"SELECT n FROM {table} WHERE {TIME} < now() ORDER BY {TIME} {order} LIMIT 5"
        assert db.column(dated) == days[:5]
        assert rows_read(db, dated) < 10


def test_a_sort_of_a_union_goes_by_the_column_that_each_branch_gives(db):
    db.run("""CREATE TABLE swapped (key bigint PRIMARY KEY, id bigint NOT NULL);
              INSERT INTO swapped SELECT n, id FROM flat WHERE n > 0; ANALYZE swapped""")
    union = "(SELECT id FROM swapped UNION ALL SELECT id FROM flat) AS each"
    oldest = db.value("SELECT id FROM flat WHERE n = 1000")
    assert db.column(f"SELECT id FROM {union} ORDER BY {TIME} LIMIT 2") == [oldest] * 2


def test_a_sort_that_waits_for_a_changed_row_still_finds_it(db):
    db.run("BEGIN; UPDATE flat SET n = 0 WHERE n = 1000")
    oldest = f"SELECT n FROM flat ORDER BY {TIME} LIMIT 1 FOR UPDATE"
    assert held_up(db.another().value, oldest, by=db) == 0


def test_a_merge_join_on_the_time_passes_them_over(db):
    db.run("SET enable_hashjoin = off; SET enable_nestloop = off; SET enable_sort = off")
    join = """SELECT count(a.id), count(b.id), count(*) FROM flat a
              FULL JOIN ranged b ON snowflake_time(a.id) = snowflake_time(b.id)"""
    assert db.rows(f"{join} ORDER BY 1") == [(1003, 1003, 1006)]
    ordered = f"(SELECT {TIME} AS at FROM flat ORDER BY 1)"
    query = f"SELECT count(*) FROM {ordered} a JOIN {ordered} b USING (at)"
    assert "Merge Join" in db.plan(query)
    assert db.value(query) == 1000


@pytest.mark.once
@from_release("0.2.0")
def test_they_have_no_time_before_the_update_which_names_what_reads_it(old_box):
    server = old_box.server()
    server.execute(f"""CREATE TABLE t (id bigint PRIMARY KEY, n text DEFAULT snowflake_serial('', '-0300'),
                                       m text DEFAULT snowflake_serial('', '-03:00'));
                       INSERT INTO t VALUES (7), ({FIRST_ID});
                       CREATE VIEW dated AS SELECT id, {TIME} AS at FROM t;
                       CREATE VIEW named AS SELECT snowflake_time(id, 'twitter') FROM t;
                       CREATE FUNCTION newest() RETURNS bigint LANGUAGE sql
                       AS 'SELECT id FROM t ORDER BY snowflake_time(id) DESC LIMIT 1';
                       CREATE PROCEDURE purge() BEGIN ATOMIC DELETE FROM t WHERE id < snowflake_floor(now()); END;
                       CREATE FUNCTION bound() RETURNS bigint RETURN snowflake_floor(now())""")
    session = Session(restart_on_this_version(server))
    assert "lowest_id" in session.plan("SELECT id FROM dated WHERE at < now()")
    assert session.column("SELECT id FROM dated WHERE at < now()") == [FIRST_ID]
    assert session.column("SELECT id FROM dated ORDER BY at") == [FIRST_ID, 7]

    details = []
    session.connection.add_notice_handler(lambda notice: details.append(notice.message_detail))
    session.run(UPDATE)
    assert (
        "These read the time of an ID without a layout: rule _RETURN on view public.dated."
        in details
    )
    assert "They are public.newest(), public.purge()." in details
    assert "These will fail: default value for column n of table public.t." in details
