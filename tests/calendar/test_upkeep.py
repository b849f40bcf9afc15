"""Calendar partitions over time: under a scheduler, and as snowflake_check() sees them."""

import itertools
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from support.calendars import EVENTS, add_partition, bounds, call, month, session_at, set_time
from support.checking import assert_finds, assert_well
from support.helpers import Session, repeating, skip_without_module
from support.manual import code_blocks
from tools.system import wait_until


@pytest.mark.slow
def test_a_year_under_inserts(box):
    """Alice keeps a year of months, each in four shards, beside rows from a sequence."""
    now = datetime(2031, 1, 10, 12, tzinfo=UTC)
    admin = session_at(box, now.isoformat())
    admin.run("CREATE ROLE alice LOGIN; GRANT CREATE ON SCHEMA public TO alice")
    alice = admin.another("alice")
    alice.run("""CREATE TABLE t (id bigint PRIMARY KEY DEFAULT gene_default(), u bigint NOT NULL,
                                 CHECK (id < 1000 OR gene_matches(id, u))) PARTITION BY RANGE (id)""")
    add_partition(alice, "serial", "MINVALUE", month(-12))
    add_partition(alice, "first", month(-12), month(-11), "PARTITION BY HASH (id gene_id_ops)")
    upkeep = call(more="1, keep => '1 year'")
    alice.run(f"SELECT gene_partition('first', 4); {upkeep}")
    serial = set(
        alice.column("INSERT INTO t SELECT n, n FROM generate_series(1, 999) AS n RETURNING id")
    )
    made = alice.rows("""INSERT INTO t SELECT snowflake_floor(now() - n * interval '1 day') + (n << 10), n
                         FROM generate_series(1, 365) AS n RETURNING id, snowflake_time(id)""")

    def writer():
        session, keys = admin.another("alice"), itertools.count()
        insert = "INSERT INTO t (u) VALUES (%s) RETURNING id, now()"
        return lambda: made.extend(session.rows(insert, next(keys)))

    with repeating(writer(), writer()) as are_running:
        while now < datetime(2032, 2, 1, tzinfo=UTC):
            now += timedelta(days=13)
            set_time(admin.server, now.isoformat())
            wait_until(lambda now=now: made[-1][1] >= now or not are_running(), "a row of this day")
            admin.run("SELECT snowflake_reset_clock()")
            alice.run(upkeep)
            cutoff = now.replace(year=now.year - 1)
            due = {id for id, at in list(made) if at >= cutoff}
            stored = set(alice.column("SELECT id FROM t"))
            assert due | serial <= stored
            oldest = alice.value("SELECT snowflake_time(min(id)) FROM t WHERE id > 999")
            assert oldest >= cutoff.replace(day=1, hour=0)

    assert alice.notices == []
    months = [f"t_{2031 + n // 12}_{n % 12 + 1:02}" for n in range(1, 15)]
    assert list(bounds(alice)) == ["serial", *months]
    shards = "SELECT DISTINCT right(tableoid::regclass::text, 1)::int - u % 4 FROM t WHERE id > 999"
    assert alice.column(shards) == [0]


@pytest.mark.once
def test_the_manuals_job_under_pg_cron(box):
    skip_without_module(box, "pg_cron")
    admin = session_at(box, "2031-01-30T12:00Z")
    server = admin.server
    server.stop()
    # Jobs connect through this server's own socket.
    server.settings |= {"shared_preload_libraries": "pg_cron", "cron.host": server.home}
    server.start().execute("""CREATE EXTENSION pg_cron; CREATE ROLE alice LOGIN;
                              GRANT USAGE ON SCHEMA cron TO alice; GRANT CREATE ON SCHEMA public TO alice""")
    alice = admin.another("alice")
    alice.run(EVENTS.replace(" t ", " events "))
    add_partition(alice, "old", month(-13), month(-12), table="events")
    alice.run(*code_blocks("docs/guide/calendar.md", "postgresql"))
    # The scheduler's own process doesn't follow the moved clock, so restarts set the job off.
    server.execute("UPDATE cron.job SET schedule = '@reboot'")

    for day, first, last in [("01-31", "2030_01", "2031_04"), ("02-02", "2030_02", "2031_05")]:
        server.execute("TRUNCATE cron.job_run_details")
        server.stop()
        set_time(server, f"2031-{day}T03:00Z")
        session = Session(server.start())
        runs = "SELECT username, status FROM cron.job_run_details WHERE end_time IS NOT NULL"
        wait_until(partial(session.rows, runs), "the job has run")
        assert session.rows(runs) == [("alice", "succeeded")]
        names = list(bounds(session, "events"))
        assert (names[0], names[-1]) == (f"events_{first}", f"events_{last}")


def test_the_hint_of_the_check_mends_what_it_finds(db):
    db.run(EVENTS)
    assert_finds(db, ("error", "public.t", "no partition.* snowflake_partition"))
    db.run(call())
    assert_well(db)


def test_the_check_sees_that_a_default_partition_has_taken_over(db):
    db.run(f"{EVENTS}; CREATE TABLE rest PARTITION OF t DEFAULT")
    add_partition(db, "serial", 0, 1000)
    assert_well(db)
    add_partition(db, "old", month(-2), month(-1))
    assert_finds(db, ("warning", "public.t", "go to its DEFAULT partition.* snowflake_partition"))
    db.run(call())
    assert_well(db)
    db.run("UPDATE pg_class SET reltuples = 2e6 WHERE relname = 'rest'")
    assert_finds(db, ("warning", "public.rest", "over a million rows"))
    db.run("ANALYZE rest")
    assert_well(db)


def test_the_check_sees_a_missing_shard(db):
    db.run("CREATE TABLE t (id bigint DEFAULT gene_next(3)) PARTITION BY RANGE (id)")
    add_partition(db, "present", month(0), month(2), "PARTITION BY HASH (id gene_id_ops)")
    for modulus, remainder in [(2, 0), (4, 1), (4, 3)]:
        assert_finds(db, ("error", "public.present", "for each remainder"))
        db.fails("23514", "no partition", "INSERT INTO t DEFAULT VALUES")
        db.run(f"""CREATE TABLE shard_{remainder} PARTITION OF present
                   FOR VALUES WITH (MODULUS {modulus}, REMAINDER {remainder})""")
    assert_well(db)
