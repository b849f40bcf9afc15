"""Loading old rows: partitions for past periods, and gene IDs of their age."""

import pytest

from support.calendars import EVENTS, add_partition, bounds, call, month
from support.helpers import settings
from support.upgrading import UPDATE, from_release


def test_200_days_of_orders(alice):
    alice.run("""CREATE TABLE t (id bigint PRIMARY KEY DEFAULT gene_default(), user_id bigint NOT NULL,
                                 CHECK (gene_matches(id, user_id))) PARTITION BY RANGE (id)""")
    add_partition(alice, "t_now", month(0), month(1), "PARTITION BY HASH (id gene_id_ops)")
    alice.run(f"""SELECT gene_partition('t_now', 2); {call(more="since => now() - interval '200 days'")};
        INSERT INTO t SELECT gene_make(now() - n * interval '1 day', n, 0, 0), n FROM generate_series(0, 200) AS n""")
    assert alice.value("""SELECT bool_and(age = user_id AND right(tableoid::regclass::text, 1)::int = age % 2)
                          FROM t, extract(day FROM now() - snowflake_time(id)) AS age""")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("every", "more", "count"),
    [
        ("1 day", "since => now() - interval '200 days'", 201),
        ("1 day", "since => now() - interval '200 days', keep => '10 days'", 11),
        ("1 day", "since => '-infinity', keep => '10 days'", 11),
        ("1 day", "since => 'infinity'", 1),
        ("1 month", "since => date_trunc('month', now()) - interval '40 months'", 41),
        ("1 year", "since => '1900-01-01', layout => 'js'", None),
    ],
)
def test_each_period_gets_one_as_far_back_as_keep_and_the_layout_allow(db, every, more, count):
    db.run("CREATE TABLE t (id bigint) PARTITION BY RANGE (id)")
    db.run(call(every, f"0, {more}"))
    years = db.value("SELECT extract(year FROM now()) - 2024")
    assert len(bounds(db)) == (count or years) and db.notices == []


def test_a_gap_from_before_since_is_still_filled_in_one(db):
    db.run(EVENTS)
    add_partition(db, "first", month(-60), month(-59))
    db.run(call(more="0, since => date_trunc('month', now()) - interval '40 months'"))
    assert len(bounds(db)) == 1 + 1 + 41


def test_too_many_periods_are_refused_at_once(db):
    db.run(EVENTS)
    db.fails("22023", "at most 10000 periods ago", call("1 minute", "since => '-infinity'"))


def test_gene_make_gives_the_fields_back_and_refuses_what_does_not_fit(server, session):
    made = "gene_make('2025-03-01 09:00:00.123Z', {}, {}, {})".format
    parse = (
        "SELECT created_at::text, gene, worker_id, sequence FROM snowflake_parse({}, '{}')".format
    )
    assert session.rows(parse(made(-1, 15, 63), "gene")) == [
        ("2025-03-01 09:00:00.123+00", 4095, 15, 63)
    ]
    session.fails("22023", "worker_id must be from 0 to 15", f"SELECT {made(1, 16, 0)}")
    session.fails("22023", "sequence must be from 0 to 63", f"SELECT {made(1, 0, 64)}")
    session.fails("22008", "out of range", "SELECT gene_make('2000-01-01', 1, 0, 0)")
    server.reload(settings(gene_worker_bits=2))
    assert server.execute(parse(made(7, 3, 255), "gene worker=2 sequence=8"))[0][1:] == (7, 3, 255)


@from_release("0.2.0")
def test_the_update_keeps_what_calls_snowflake_partition_and_who_may(old_box):
    server = old_box.server()
    server.execute(f"""{EVENTS}; REVOKE ALL ON FUNCTION snowflake_partition FROM PUBLIC;
                       CREATE PROCEDURE nightly() BEGIN ATOMIC {call()}; END""")
    server.stop()
    old_box.install()
    server.start().execute(f"{UPDATE}; CALL nightly()")
    assert server.value("SELECT count(*) FROM pg_partition_tree('t')") == 5
    assert not server.value(
        "SELECT has_function_privilege('public', 'snowflake_partition'::regproc, 'execute')"
    )
