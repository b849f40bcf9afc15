"""snowflake_partition(): which partitions it makes and drops."""

import itertools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from support.calendars import EVENTS, add_partition, bounds, call, month, session_at, set_time
from support.checking import assert_finds, assert_well
from support.helpers import settings


def starts(session, layout="twitter"):
    """The time at which each partition starts. Asserts that each ends where the next starts."""
    ranges = sorted((int(low), int(high)) for low, high in bounds(session).values())
    assert all(one[1] == other[0] for one, other in itertools.pairwise(ranges))
    query = "SELECT snowflake_time(id, %s) FROM unnest(%s::bigint[]) AS id"
    return session.column(query, layout, [low for low, _ in ranges])


def test_a_dry_run_shows_what_a_real_run_does_and_a_repeat_does_nothing(db):
    db.run(f"{EVENTS}; BEGIN")
    add_partition(db, "old", month(-3), month(-2))
    shown = db.column("SELECT snowflake_partition('t', '1 month', keep => '1 month')")
    assert list(bounds(db)) == ["old"]
    db.run(f"SAVEPOINT s; {''.join(shown)}")
    by_hand = bounds(db)
    assert db.column(f"ROLLBACK TO s; {call(more='keep => $$1 month$$')}") == shown
    assert bounds(db) == by_hand
    expected = [
        tuple(str(db.value(f"SELECT {month(m)}")) for m in (n, n + 1)) for n in range(-1, 4)
    ]
    assert list(by_hand.values()) == expected
    assert db.column(call(more="keep => '1 month'")) == [] == db.notices


@pytest.mark.once
def test_where_periods_start_and_what_they_are_called(box):
    session = session_at(box, "2031-08-14T15:20Z")
    session.run("SET timezone = 'Asia/Kathmandu'; SET DateStyle = 'ISO, DMY'")
    for every, zone, name, first, second in [
        ("10 years", "UTC", "t_2030", "2030-01-01T00:00Z", "2040-01-01T00:00Z"),
        ("1 year", "Asia/Tokyo", "t_2031", "2030-12-31T15:00Z", "2031-12-31T15:00Z"),
        ("3 months", "utc", "t_2031_07", "2031-07-01T00:00Z", "2031-10-01T00:00Z"),
        ("1 month", "CET", "t_2031_08", "2031-07-31T22:00Z", "2031-08-31T22:00Z"),
        ("1 week", "UTC", "t_2031_08_11", "2031-08-11T00:00Z", "2031-08-18T00:00Z"),
        ("24 hours", "etc/gmt-9", "t_2031_08_15", "2031-08-14T15:00Z", "2031-08-15T15:00Z"),
        ("6 hours", "Asia/Kolkata", "t_2031_08_14_18_00", "2031-08-14T12:30Z", "2031-08-14T18:30Z"),
    ]:
        session.run(f"BEGIN; {EVENTS}; {call(every, f'1, time_zone => $${zone}$$')}")
        assert starts(session) == [datetime.fromisoformat(at) for at in (first, second)]
        assert next(iter(bounds(session))) == name
        assert session.value("SHOW timezone") == "Asia/Kathmandu"
        session.run("ROLLBACK")


@pytest.mark.slow
def test_daylight_saving_leaves_no_gap_and_drops_nothing_early(box):
    session = session_at(box, "2024-01-01T00:00Z")
    # The clocks change near each: at midnight, by half an hour, or so that its time comes again.
    for zone, moment in [
        ("America/Havana", "2024-03-10T05:10Z"),
        ("Europe/Berlin", "2024-03-31T01:10Z"),
        ("Australia/Lord_Howe", "2024-04-06T15:10Z"),
        ("Europe/Berlin", "2024-10-27T00:50Z"),
        ("America/Havana", "2024-11-03T05:10Z"),
    ]:
        now = datetime.fromisoformat(moment)
        for every, minutes, before in [("1 day", 1440, 49), ("20 min", 20, 3)]:
            set_time(session.server, (now - timedelta(hours=before)).isoformat())
            session.run("SELECT snowflake_reset_clock()")
            in_zone = f"time_zone => '{zone}'"
            session.run(f"BEGIN; {EVENTS}; {call(every, f'{3 * before // 4 + 8}, {in_zone}')}")
            local = [at.astimezone(ZoneInfo(zone)) for at in starts(session)]
            for at in local:
                earlier = at.astimezone(UTC) - timedelta(minutes=61)
                was_skipped = earlier.astimezone(at.tzinfo).dst() != at.dst()
                assert (at.hour * 60 + at.minute) % minutes == 0 or was_skipped, at
            set_time(session.server, moment)
            session.run("SELECT snowflake_reset_clock()")
            session.run(call(every, f"keep => '1 hour', {in_zone}"))
            kept = starts(session)
            assert kept[0] <= now - timedelta(hours=1) < kept[1]
            insert = "INSERT INTO t VALUES (snowflake_floor(clock_timestamp()))"
            session.run(f"{insert}; ROLLBACK")
            session.run(f"BEGIN; {EVENTS}; {call(every, f'0, {in_zone}')}; {insert}; ROLLBACK")


def test_uuids(db):
    db.run("CREATE DOMAIN key AS uuid DEFAULT comb_uuid(); BEGIN")
    db.run("CREATE TABLE t (id key PRIMARY KEY) PARTITION BY RANGE (id)")
    floors = db.column("""SELECT comb_floor(date_trunc('month', now()) + n * interval '1 month')::text
                          FROM generate_series(-2, 2) AS n""")
    # As other tools write a bound, without a version.
    bare = [f"'{floor[:13]}-0000-0000-000000000000'" for floor in floors]
    add_partition(db, "old", bare[0], bare[1])
    add_partition(db, "present", bare[2], bare[3])
    db.run(call(more="1, keep => '1 day'::interval * (extract(day FROM now()) + 1)"))
    assert list(bounds(db).values())[1:] == [
        (floors[1], bare[2].strip("'")),
        (floors[3], floors[4]),
    ]
    db.run("INSERT INTO t DEFAULT VALUES")
    assert_well(db)


@pytest.mark.once
def test_the_layout_is_the_given_one_or_else_follows_from_the_column(box):
    session = session_at(box, "2031-08-14T15:20Z", settings(layout="js"))
    session.run("CREATE TABLE orders (id bigint PRIMARY KEY) PARTITION BY HASH (id gene_id_ops)")
    slow = "time=30 sequence=20 tick=1min"
    for column, given, layout in [
        ("id bigint", "NULL", "js"),
        ("id bigint, u int, CHECK (id < 99 OR gene_matches(id, gene_hash(u)))", "NULL", "gene"),
        ("id bigint DEFAULT gene_next(1)", "NULL", "gene"),
        ("id bigint REFERENCES orders", "NULL", "gene"),
        ("id bigint, other bigint REFERENCES orders", "NULL", "js"),
        ("id bigint", "'discord'", "discord"),
        ("id bigint", f"'{slow}'", slow),
    ]:
        session.run(f"BEGIN; CREATE TABLE t ({column}) PARTITION BY RANGE (id)")
        add_partition(session, "old", month(-2, layout), month(-1, layout))
        session.run(call(more=f"0, keep => '0', layout => {given}"))
        expected = session.rows(f"SELECT {month(0, layout)}::text, {month(1, layout)}::text")[0]
        assert bounds(session) == {"t_2031_08": expected}
        session.run("ROLLBACK")


@pytest.mark.parametrize(("bits", "end"), [(31, str(2**53)), (41, "MAXVALUE"), (42, "MAXVALUE")])
@pytest.mark.slow
def test_the_end_of_a_layout(db, bits, end):
    """Each layout expires in two and a half days. That of 64 bits would turn negative then."""
    expiry = db.value(
        "SELECT 1000 * extract(epoch FROM date_trunc('day', now()) + '60 hours')::bigint"
    )
    layout = f"time={bits} sequence=22 epoch={expiry - 2 ** min(bits, 41)}"
    db.run(f"{EVENTS}; {call('1 day', f'9, layout => $${layout}$$')}")
    assert [high for _, high in bounds(db).values()][2:] == [end]
    assert db.column(call("1 day", f"9, layout => '{layout}'")) == []
    assert len(db.notices) == 2 and all("expires at" in notice for notice in db.notices)


def test_odd_bounds_are_filled_around_and_never_dropped(db):
    db.run(f"{EVENTS}; BEGIN")
    kept = {
        "negative": ("MINVALUE", -5),
        "serial": (0, month(-40)),
        "odd_start": (f"{month(-9)} + 1", month(-8)),
        "odd_end": (month(-8), f"{month(-7)} - 1"),
        "mid_month": (month(-7), f"{month(-7)} + (86400000::bigint << 22)"),
        "island": (f"{month(1)} + 100", f"{month(1)} + 200"),
        "endless": (f"{month(2)} + 5", "MAXVALUE"),
    }
    for name, (start, end) in (kept | {"expired": (month(-6), month(-3))}).items():
        add_partition(db, name, start, end)
    db.run(call(more="keep => '0'"))
    made = sorted(
        (int(low), int(high)) for name, (low, high) in bounds(db).items() if name not in kept
    )
    m0, m1, m2 = db.rows(f"SELECT {month(0)}, {month(1)}, {month(2)}")[0]
    assert made == [(m0, m1), (m1, m1 + 100), (m1 + 200, m2), (m2, m2 + 5)]
    assert kept.keys() <= bounds(db).keys()
    assert db.notices == ["no partition can follow public.endless, which ends at MAXVALUE"]


@pytest.mark.once
def test_serial_ids_are_kept_where_the_epoch_is_a_boundary(db):
    db.run(EVENTS)
    add_partition(db, "serial", 0, "snowflake_floor('2020-02-01Z', 'tsid')")
    db.run(call(more="keep => '0', layout => 'tsid'"))
    assert "serial" in bounds(db)


@pytest.mark.parametrize("wrong", ["twitter", "tsid"])
@pytest.mark.once
def test_the_partitions_of_another_layout_are_kept(db, wrong):
    """The epoch of tsid is four years earlier to the day, so even the boundaries agree."""
    db.run(f"{EVENTS}; {call('1 day', 'layout => $$pg_snowid$$')}")
    theirs = bounds(db)
    db.run(call("1 day", f"keep => '0', layout => '{wrong}'"))
    assert theirs.items() < bounds(db).items()


@pytest.mark.once
def test_a_gap_after_a_long_pause(db):
    db.run(f"{EVENTS}; BEGIN")
    add_partition(db, "before", month(-101), month(-100))
    db.run(f"SAVEPOINT s; {call(more='0')}")
    months = [at.year * 12 + at.month for at in starts(db)]
    assert [n - months[-1] for n in months] == [-101, -100, *range(-31, 1)]
    db.run(f"ROLLBACK TO s; {call(more='0, keep => $$2 months$$')}")
    assert [at.year * 12 + at.month for at in starts(db)] == months[-3:]
    add_partition(db, "serial", "MINVALUE", 1000)
    assert db.column(call(more="0")) == []


@pytest.mark.once
def test_ids_that_are_ahead_of_the_clock_or_behind_it(box):
    session = session_at(box, "2031-08-14T15:20Z")
    session.run(f"{EVENTS}; {call('1 day', '1')}; INSERT INTO t DEFAULT VALUES")
    set_time(session.server, "2051-08-14T15:20Z")
    assert_finds(session, ("warning", "server", "jump"))
    session.run(call("1 day", "1, keep => '1 day'"))
    assert session.value("INSERT INTO t DEFAULT VALUES; SELECT count(*) FROM t") == 2

    set_time(session.server, "2031-08-14T16:20Z")
    session.run("SELECT setval('snowflake_internal.dumped_mark', snowflake_floor('2031-08-25Z'))")
    session.run(call("1 day", "1, keep => '1 day'"))
    assert session.value("INSERT INTO t DEFAULT VALUES; SELECT count(*) FROM t") == 3


@pytest.mark.parametrize("is_hidden", [False, True])
def test_rows_in_the_default_partition_stay_and_stop_nothing_else(db, is_hidden):
    db.run("GRANT CREATE ON SCHEMA public TO alice; SET ROLE alice")
    db.run(
        f"{EVENTS}; CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (DEFAULT)"
    )
    if is_hidden:
        db.run("ALTER TABLE rest ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    else:
        assert len(db.column("SELECT snowflake_partition('t', '1 month')")) == 6
    assert len(db.column(call(more="keep => '0'"))) == 6
    assert "is not made" in db.notices[-1]
    assert db.column("SELECT tableoid::regclass::text FROM t") == ["rest", "rest"]
    db.run(f"DELETE FROM t WHERE id > 1; {call()}")
    assert len(bounds(db)) == 5


def test_wrong_tables_and_arguments(db):
    for n, key in enumerate(["HASH (id)", "LIST (id)", "RANGE (id, n)", "RANGE ((id + 1))"]):
        db.run(f"CREATE TABLE t{n} (id bigint, n int) PARTITION BY {key}")
        db.fails("42809", "not partitioned by range of one column", call(table=f"t{n}"))
    db.fails("42809", "not partitioned by range", call(table="pg_class"))
    for type in ["integer", "date", "uuid"]:
        db.run(f'CREATE TABLE "{type}s" (id {type}) PARTITION BY RANGE (id)')
    db.fails("42804", "has type integer", call(table="integers"))
    db.fails("42804", "has type date", call(table="dates"))
    db.fails("22023", "has no layout", call(more="layout => 'js'", table="uuids"))

    db.run(EVENTS)
    for every in ["0", "-1 month", "1 second", "101 years"]:
        db.fails("22023", "from 1 minute to 100 years", call(every))
    for every in ["1 month 1 day", "1 month -1 day", "1 day 1 hour", "36 hours", "7 hours", "90 s"]:
        db.fails("22023", "not a period of the calendar", call(every))
    for zone in ["Mars/Olympus", "", "+09:00", "UTC+9", "9", "nan"]:
        db.fails("22023", "time zone .* is not known", call(more=f"time_zone => '{zone}'"))
    for sqlstate, message, more in [
        ("22023", "ahead must be", "-1"),
        ("22023", "ahead must be", "1001"),
        ("22023", "keep must be", "keep => '-1 day'"),
        ("22023", "keep must be", "keep => '99999 years'"),
        ("22023", "invalid layout", "layout => 'twiter'"),
        ("22008", "no IDs for the present", "layout => 'baidu'"),
        ("22008", "no IDs for the present", "layout => 'js epoch=2999-01-01'"),
        ("22004", "may be null", "NULL"),
        ("22004", "may be null", "time_zone => NULL"),
    ]:
        db.fails(sqlstate, message, call(more=more))
    for arguments in ["NULL, '1 day'", "'t', NULL", "'t', '1 day', dry_run => NULL"]:
        db.fails("22004", "may be null", f"SELECT snowflake_partition({arguments})")
    db.another("alice").fails("42501", "must be owner", call())
    db.fails("25000", "READ COMMITTED", f"BEGIN ISOLATION LEVEL REPEATABLE READ; {call()}")
    db.run("ROLLBACK")
    assert bounds(db) == {}


@pytest.mark.slow
def test_a_call_stays_within_the_lock_table(box):
    small = {"max_locks_per_transaction": 11, "max_connections": 10}
    session = session_at(box, "2031-08-14T15:20Z", small)
    session.run(EVENTS)
    session.run(call("1 day", "1000"))
    assert list(bounds(session)) == [f"t_2031_08_{day}" for day in range(14, 20)]
    session.run(call("1 day", "11"))
    set_time(session.server, "2031-08-22T15:20Z")
    session.run("SELECT snowflake_reset_clock()")
    for left in (6, 4):
        session.run(call("1 day", "keep => '0'"))
        assert len(bounds(session)) == left
    assert session.notices == [
        'partition "t_2031_08_20" of public.t is not made',
        'partition "t_2031_08_20" of public.t is not dropped',
    ]
    add_partition(session, "wide", month(1), month(2), "PARTITION BY HASH (id gene_id_ops)")
    session.run("SELECT gene_partition('wide', 16)")
    session.fails("54000", "max_locks_per_transaction", call("1 day", "4"))
