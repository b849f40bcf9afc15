"""A mark is raised before it is needed, and no ID relies on it before it is durable.

The clock is frozen, and mostly moved a second at a time. A mark that is written in one second covers
the first tick of the next, so an ID made then is still covered, and raises the mark early.
"""

import time

import pytest

from support.helpers import HOUR, Session, add_database, in_background
from support.pausing import paused
from support.servers import crashed
from tools.system import wait_until

pytestmark = pytest.mark.usefixtures("without_server_mark")

MARK = "SELECT greatest(mark, gene_mark) FROM snowflake_status"
FLUSHED = "SELECT pg_current_wal_flush_lsn() - '0/0'"
INSERTED = "SELECT pg_current_wal_insert_lsn() - '0/0'"

# Only the WAL writer flushes in the background, and it does so whatever the clock says.
QUIET = {
    "autovacuum": "off",
    "bgwriter_lru_maxpages": 0,
    "wal_writer_delay": "10ms",
    "wal_writer_flush_after": 0,
    "wal_sender_timeout": 0,
    "wal_receiver_timeout": 0,
}


def freeze(server):
    """Freezes the clock, and returns a function that moves it on."""
    start, elapsed_ms = int(time.time()) + 1, 0

    def tick(ms=1000):
        nonlocal elapsed_ms
        elapsed_ms += ms
        server.freeze_clock(start, elapsed_ms)

    tick()
    return tick


def wait_until_flushed(server):
    # The next record would start after the header of a page, if the last one filled its page.
    end = server.value(INSERTED) - 40
    wait_until(lambda: server.value(FLUSHED) >= end, "the WAL is flushed")


def wait_until_confirmed(server, standby):
    wait_until(lambda: standby.value(MARK) == server.value(MARK), "the standby has the mark")
    # A commit returns once the standby has confirmed all WAL before it.
    server.execute("SELECT pg_logical_emit_message(true, '', '')")


@pytest.fixture
def server(box):
    return box.server(QUIET, clock=True)


def steady_inserts(server, next_id, setup):
    """Returns a function with which two sessions take turns to insert for 0.7 s of the clock."""
    server.execute(f"CREATE TABLE t (id bigint PRIMARY KEY DEFAULT {next_id.split()[1]})")
    tick, sessions = freeze(server), [Session(server), Session(server)]
    for session in sessions:
        session.run(setup)
        session.run("INSERT INTO t DEFAULT VALUES")

    def insert():
        for session in sessions * 7:
            tick(50)
            session.run("INSERT INTO t DEFAULT VALUES")

    return insert


@pytest.mark.slow
def test_steady_inserts_never_flush_though_the_wal_writer_lags(server, next_id):
    insert = steady_inserts(server, next_id, "SET synchronous_commit = off")
    for _ in range(6):
        with paused(server, "walwriter"):
            mark, flushed = server.value(MARK), server.value(FLUSHED)
            insert()
            assert server.value(MARK) > mark and server.value(FLUSHED) == flushed
        wait_until_flushed(server)


@pytest.mark.slow
def test_steady_inserts_never_wait_though_a_synchronous_standby_lags(server, next_id):
    standby = server.standby().start()
    server.reload({"synchronous_standby_names": "*"})
    # They stay in one transaction, since a commit would wait for the standby.
    insert = steady_inserts(server, next_id, "BEGIN")
    for _ in range(6):
        with paused(standby, "walreceiver"), in_background(insert) as inserting:
            inserting.result(30)
            assert server.value(MARK) > standby.value(MARK)
        wait_until_confirmed(server, standby)


def test_no_id_waits_for_an_early_mark_and_a_crash_may_lose_it(server, next_id):
    tick, session = freeze(server), Session(server)
    with paused(server, "walwriter"):
        session.value(next_id)
        durable_mark, flushed = session.value(MARK), session.value(FLUSHED)
        # Short of the mark's last tick, which three IDs could overflow.
        tick(900)
        seen = [session.value(next_id), session.value(next_id), Session(server).value(next_id)]
        assert max(seen) <= durable_mark < session.value(MARK)
        assert session.value(FLUSHED) == flushed
        crashed(server, clock=-HOUR)
    assert server.value(MARK) == durable_mark
    assert server.value(next_id) > max(seen)


@pytest.mark.parametrize("is_same_session", [True, False])
def test_an_id_that_only_an_early_mark_covers_flushes_it(server, next_id, is_same_session):
    tick, session = freeze(server), Session(server)
    with paused(server, "walwriter"):
        session.value(next_id)
        durable_mark = session.value(MARK)
        tick()
        session.value(next_id)
        early_mark = session.value(MARK)
        # More IDs than the last tick of the durable mark has.
        many = f"{next_id} FROM generate_series(1, 5000)"
        seen = max((session if is_same_session else Session(server)).column(many))
        assert durable_mark < seen <= early_mark == session.value(MARK)
        crashed(server, clock=-HOUR)
    assert server.value(next_id) > seen


def test_an_early_mark_is_flushed_without_a_commit_and_then_nothing_is_written(server, next_id):
    tick, session = freeze(server), Session(server)
    with paused(server, "background writer"):
        session.run(f"BEGIN; {next_id}; {MARK}; {INSERTED}; {FLUSHED}")
        tick()
        session.value(next_id)
        early_mark, inserted = session.value(MARK), session.value(INSERTED)
        wait_until_flushed(server)
        for _ in range(3):
            tick()
            assert (session.value(MARK), session.value(INSERTED)) == (early_mark, inserted)
        crashed(server, clock=-HOUR)
    assert server.value(MARK) == early_mark


def test_a_synchronous_standby_gets_each_mark_before_an_id_needs_it(server, next_id):
    standby = server.standby({"snowflake_ext.failover_margin": 0}).start()
    server.reload({"synchronous_standby_names": "*"})
    tick, session = freeze(server), Session(server)
    session.run(f"BEGIN; {next_id}")
    tick()
    session.value(next_id)
    early_mark = session.value(MARK)
    wait_until_confirmed(server, standby)

    with paused(standby, "walreceiver"):
        tick()
        with in_background(session.value, next_id) as answer:
            seen = answer.result(30)
        assert seen <= early_mark < session.value(MARK)
        tick()
        for waiter in (session, Session(server)):
            waiter.connection.pgconn.send_query(next_id.encode())
            assert waiter.wait_until_waiting("Extension")
        server.kill()
        crashed(standby, clock=-HOUR).promote()
    assert standby.value(next_id) > seen


@pytest.mark.slow
def test_an_idle_server_writes_no_wal_after_steady_inserts(server, next_id):
    """The clock runs here, for longer than a mark lasts."""
    server.execute(f"CREATE TABLE t (id bigint DEFAULT {next_id.split()[1]})")
    session, marks = Session(server), set()

    def has_raised_marks():
        marks.add(session.value(f"INSERT INTO t DEFAULT VALUES; {MARK}"))
        return len(marks) > 2

    # The background writer logs the running transactions now and then.
    with paused(server, "background writer"):
        wait_until(has_raised_marks, "the mark has been raised twice")
        before = session.value(INSERTED)
        time.sleep(1.5)
        assert (session.value(MARK), session.value(INSERTED)) == (max(marks), before)


# A statement, the database that runs it, and the one that then makes IDs.
EVENTS = [
    # As in the restore of an old dump.
    ("""SELECT setval('snowflake_internal.dumped_mark', 1),
               setval('snowflake_internal.dumped_gene_mark', 1)""", "first", "first"),
    ("CREATE DATABASE second TEMPLATE first STRATEGY wal_log", "postgres", "second"),
    ("CREATE DATABASE second TEMPLATE first STRATEGY file_copy", "postgres", "second"),
    ("DROP EXTENSION snowflake_ext; CREATE EXTENSION snowflake_ext", "first", "first"),
    ("", "postgres", "postgres"),
]  # fmt: skip


@pytest.mark.slow
def test_what_befalls_an_early_mark_leaves_no_id_uncovered(box):
    """With `wal_level = minimal`, a new sequence or a copied one has no record of its own."""
    minimal = {"wal_level": "minimal", "max_wal_senders": 0, "wal_skip_threshold": 0}
    server = box.server(QUIET | minimal, clock=True)
    tick = freeze(server)
    many = "SELECT max(snowflake_next()) FROM generate_series(1, 5000)"
    for event, place, database in EVENTS:
        server.execute("DROP DATABASE IF EXISTS first")
        server.execute("DROP DATABASE IF EXISTS second")
        add_database(server, "first")
        for _ in range(2):
            tick()
            server.value("SELECT snowflake_next()", "first")
        server.execute(event, place)
        with paused(server, "walwriter"):
            for _ in range(3):
                tick()
                seen = server.value(many, database)
            server.kill()
        assert server.start().value(MARK, database) >= seen, event
