"""snowflake_partition() with keep: what it must not take for old."""

from datetime import UTC, datetime, timedelta

import pytest

from support.calendars import EVENTS, add_partition, bounds, call, month, session_at, set_time
from support.helpers import Session, held_up, settings

START = datetime(2031, 8, 14, 15, 20, tzinfo=UTC)
EXPIRE = call(more="0, keep => '0'")
KEPT = 'partition "old" of public.t is not dropped'


def jump(server, days):
    set_time(server, (START + timedelta(days=days)).isoformat())


def reasons(session):
    """A list that collects the detail and hint of each warning."""
    found = []
    session.connection.add_notice_handler(
        lambda notice: found.append(f"{notice.message_detail} {notice.message_hint}")
    )
    return found


@pytest.mark.once
def test_a_keep_without_its_unit_is_refused(db):
    db.run(EVENTS)
    add_partition(db, "old", month(-1), month(0))
    for every, keep, meant in [
        ("1 month", "90", "90 days"),
        ("1 month", "6M", "6 months"),
        ("1 month", "180", "180 days"),
        ("1 month", "120M", "120 months"),
        ("1 month", "3650", "3650 days"),
        ("1 month", "1Y6M", "1 year 6 months"),
        ("1 month", "6M 15D", "15 days 6 months"),
        ("1 day", "24M", "24 months"),
        ("1 hour", "365", "365 days"),
        ("1 minute", "90", "90 days"),
    ]:
        db.fails("22023", f"as minutes.*'{meant}'", call(every, f"keep => '{keep}'"))
    db.fails("22023", "as seconds", call("30"))
    assert list(bounds(db)) == ["old"]
    for every, keep in [("1 month", "1 day"), ("1 day", "1 hour"), ("5 min", "10 min")]:
        assert db.column(f"SELECT snowflake_partition('t', '{every}', keep => '{keep}')") != []
    db.run(EXPIRE)
    assert "old" not in bounds(db)


@pytest.mark.parametrize(
    ("type", "floor", "days"), [("bigint", "snowflake_floor", 20), ("uuid", "comb_floor", 30.001)]
)
def test_retention_follows_no_jump_of_the_clock_until_it_is_confirmed(box, type, floor, days):
    """One jump is within max_clock_drift, and one beyond. No ID is made, and a crash follows."""
    session = session_at(box, START.isoformat())
    server = session.server
    session.run(f"CREATE TABLE t (id {type}) PARTITION BY RANGE (id)")
    for name, start, end in [("expired", "08-01", "08-02"), ("old", "08-13", "08-14")]:
        add_partition(session, name, f"{floor}('2031-{start}Z')", f"{floor}('2031-{end}Z')")
    upkeep = call("1 day", "0, keep => '7 days'")
    jump(server, days)
    for fault in (lambda: None, server.kill_backend):
        fault()
        session = Session(server)
        why = reasons(session)
        session.run(upkeep)
        assert bounds(session).keys() & {"expired", "old"} == {"old"}
        assert len(why) == 1 and "snowflake_reset_clock" in why[0]
    session.run(f"SELECT snowflake_reset_clock(); {upkeep}")
    assert "old" not in bounds(session)


@pytest.mark.once
def test_ids_follow_no_wild_jump_that_comes_before_the_first_call(box):
    """The jump is smaller than the time for which the machine has been up."""
    server = session_at(box, START.isoformat(), settings(max_clock_drift="10s")).server
    jump(server, 120 / 86400)
    assert server.value("SELECT snowflake_time(snowflake_next()) < now() - interval '10 s'")


@pytest.mark.once
def test_a_jump_of_the_clock_ends_no_claim(box):
    session = session_at(box, START.isoformat())
    claim = "SELECT snowflake_claim('s', %s)"
    assert session.value(claim, 1)
    jump(session.server, 2)
    assert [session.value(claim, id) for id in (2, 1)] == [True, False]
    session.run("SELECT snowflake_reset_clock()")
    assert [session.value(claim, id) for id in (2, 1)] == [False, True]


def test_a_partition_stays_until_the_horizon_has_passed_it(box):
    session = session_at(box, START.isoformat(), {"max_prepared_transactions": 1})
    makers = {"plain": "snowflake_next()", "gene": "gene_next(1)"}
    columns = {kind: f"DEFAULT {maker}" for kind, maker in makers.items()} | {"undeclared": ""}
    for table, default in columns.items():
        session.run(f"CREATE TABLE {table} (id bigint {default}) PARTITION BY RANGE (id)")
        session.run(call("1 day", "0", table))
    writers = {kind: session.another() for kind in makers}
    for kind, writer in writers.items():
        writer.run(f"BEGIN; SELECT {makers[kind]}")
        session.run(f"INSERT INTO {kind} DEFAULT VALUES")
    jump(session.server, 2)
    session.run("SELECT snowflake_reset_clock()")
    why = reasons(session)

    def survivors():
        for table in columns:
            session.run(call("1 day", "0, keep => '1 day'", table))
        return [table for table in columns if f"{table}_2031_08_14" in bounds(session, table)]

    assert survivors() == ["plain", "gene", "undeclared"]
    assert f"process {writers['plain'].pid} " in why[0]
    writers["plain"].run("COMMIT")
    writers["gene"].run("PREPARE TRANSACTION 'slow'")
    assert survivors() == ["gene", "undeclared"] and "transaction 'slow'" in why[-1]
    session.run("COMMIT PREPARED 'slow'")
    assert survivors() == []


@pytest.mark.parametrize("worker_id", [None, 1])
@pytest.mark.once
def test_a_horizon_that_nobody_holds_back_keeps_nothing(box, worker_id):
    """The table has an application's own IDs, and the database has made none or an earlier one."""
    session = session_at(box, START.isoformat(), settings(worker_id=worker_id))
    session.run(f"{EVENTS}; {call('1 day', '1')}" + "; SELECT snowflake_next()" * bool(worker_id))
    session.run("INSERT INTO t VALUES (snowflake_floor('2031-08-15 12:00Z'))")
    session.server.stop()
    jump(session.server, 3)
    session = Session(session.server.start())
    session.run(call("1 day", "0, keep => '0'"))
    assert list(bounds(session)) == ["t_2031_08_17"] and session.notices == []


@pytest.fixture
def alice(alice):
    """Her table of UUIDs has a partition for January 2025, with one row."""
    alice.run("SET statement_timeout = '1min'")
    alice.run(
        """CREATE TABLE t ("I'D" uuid, filler char(900) DEFAULT '') PARTITION BY RANGE ("I'D")"""
    )
    january = "comb_floor('2025-01-01Z')", "comb_floor('2025-02-01Z')"
    add_partition(alice, "old", *january, "WITH (fillfactor = 10)")
    alice.run("INSERT INTO t VALUES (comb_uuid('2025-01-09Z'))")
    return alice


RANDOM = "INSERT INTO t VALUES ('01945000-0000-4000-8000-000000000000')"
REMOVE_RANDOM = """DELETE FROM t WHERE "I'D"::text LIKE '01945000%'"""
HIDE = "ALTER TABLE old ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
ENLARGE = "INSERT INTO t SELECT comb_uuid('2025-01-09Z') FROM generate_series(1, 4200)"


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("marks", ["4000-8000", "7000-c000"], ids=["version", "variant"])
def test_a_uuid_without_a_time_keeps_its_partition(db, alice, marks, is_hidden):
    alice.run(RANDOM.replace("4000-8000", marks) + f"; {HIDE}" * is_hidden)
    why = reasons(alice)
    assert len(alice.column(EXPIRE)) == 2
    assert alice.notices == [KEPT] and "version 7" in why[0]
    assert db.value("SELECT count(*) FROM t") == 2
    alice.run(f"{REMOVE_RANDOM}; {EXPIRE}")
    assert "old" not in bounds(db)


@pytest.mark.parametrize(
    "setup", ["SELECT", ENLARGE, f"{ENLARGE}; {HIDE}"], ids=["small", "large", "hidden"]
)
def test_so_does_one_that_arrives_after_the_search(db, alice, setup):
    db.run(setup)
    db.run(f"BEGIN; {RANDOM}")
    held_up(alice.run, EXPIRE, by=db)
    alice.run(EXPIRE)
    assert alice.notices == [KEPT] * 2 and "old" in bounds(db)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_large_partition_of_uuids_is_not_searched_under_the_locks(db, alice, is_hidden):
    alice.run(ENLARGE + f"; {HIDE}" * is_hidden)
    assert alice.column(EXPIRE)[-1].endswith(" NOT VALID;") and alice.notices == [KEPT]
    db.fails("23514", "snowflake_version_7", RANDOM)
    assert alice.column(EXPIRE) == ["DROP TABLE public.old;"]


@pytest.mark.once
def test_a_partition_that_cannot_be_searched_stops_nothing_else(db, alice):
    alice.run("BEGIN; LOCK old")
    db.run("SET deadlock_timeout = '50ms'; SET statement_timeout = '1min'")
    why = reasons(db)
    db.run(EXPIRE)
    assert len(bounds(db)) == 2 and "could not be searched" in why[0]


@pytest.mark.once
def test_a_wrong_layout_drops_nothing_that_the_columns_default_shows_to_be_young(db):
    """The epochs are whole days apart, so the boundaries agree."""
    today = "snowflake_floor(date_trunc('day', now()) + interval '{} days')"
    db.run(EVENTS)
    add_partition(db, "old", today.format(-1), today.format(2))
    db.run("INSERT INTO t DEFAULT VALUES")
    earlier = f"twitter epoch={1288834974657 - 100 * 86400000}"
    db.run(call("1 day", f"0, keep => '7 days', layout => '{earlier}'"))
    assert db.value("SELECT count(*) FROM t") == 1 and db.notices == [KEPT]


@pytest.mark.once
def test_a_change_of_the_epoch_by_one_period_drops_nothing_early(box):
    session = session_at(box, START.isoformat(), settings(layout="twitter epoch=2021-01-02"))
    session.run(f"{EVENTS}; {call('1 day', '0')}; INSERT INTO t DEFAULT VALUES")
    session.server.reload(settings(layout="twitter epoch=2021-01-01"))
    session.run(call("1 day", "0, keep => '0'"))
    assert session.value("SELECT count(*) FROM t") == 1
    jump(session.server, 1)
    session.run("SELECT snowflake_reset_clock()")
    session.run(call("1 day", "0, keep => '0'"))
    assert session.value("SELECT count(*) FROM t") == 0
