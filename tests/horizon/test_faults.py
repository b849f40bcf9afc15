"""The horizon with prepared transactions, crashes, standbys, and clocks that go wrong."""

import time

import pytest

from support.checking import assert_finds, assert_well
from support.helpers import HOUR, Session, add_database, c_library, in_background, settings
from support.horizons import BOTH_KINDS, GENE, IN_FLIGHT, PLAIN
from support.pausing import paused
from support.servers import crashed, restarted, standby_of

pytestmark = pytest.mark.usefixtures("without_server_mark")

TWO_PHASE = {"max_prepared_transactions": 3}
QUIET = {
    "autovacuum": "off",
    "bgwriter_lru_maxpages": 0,
    "wal_level": "minimal",
    "max_wal_senders": 0,
}


def prepare(kind, session, gid):
    id = kind.begin(session)
    session.run(f"PREPARE TRANSACTION '{gid}'")
    return id


def freeze(server):
    """Freezes the clock, and returns a function that sets it so many milliseconds on.

    libfaketime may fall a nanosecond short, so it takes two to be sure of the next tick.
    """
    start = int(time.time()) + 2
    server.freeze_clock(start)
    return lambda ms: server.freeze_clock(start, ms)


@BOTH_KINDS
def test_a_prepared_transaction_holds_it_back_wherever_it_is_ended(box, kind):
    server = box.server(TWO_PHASE | {"max_connections": 10})
    db, reader = Session(server), Session(server)
    db.run(kind.table)
    db.run("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'no IDs'")
    for ending in ("COMMIT", "ROLLBACK"):
        held, later = prepare(kind, db, "late"), kind.insert(db)
        assert kind.bound(db) == held
        assert db.rows(IN_FLIGHT) == [(None, "late", kind.name, held)]
        reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        # This session never loads the library.
        server.execute(f"{ending} PREPARED 'late'")
        assert kind.bound(db) > later and db.rows(IN_FLIGHT) == []
        # Far more than there is room for, so that the first is retired.
        for _ in range(60):
            db.run(f"BEGIN; SELECT {kind.next}; PREPARE TRANSACTION 'next'")
            db.run("COMMIT PREPARED 'next'")
        assert kind.bound(reader) == held
        reader.run("COMMIT")

    prepare(kind, db, "taken")
    kind.begin(db)
    db.fails("42710", "already in use", "PREPARE TRANSACTION 'taken'")
    assert [row[:2] for row in db.rows(IN_FLIGHT)] == [(None, "taken")]


def test_ids_that_are_made_as_a_transaction_ends_hold_it_back_and_let_it_go(box):
    server = box.server(TWO_PHASE | {"max_connections": 10})
    db = Session(server)
    db.run(f"{PLAIN.table}; CREATE TABLE causes ()")
    db.run("""
        CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO events DEFAULT VALUES; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON causes INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION announce()
    """)
    # The IDs come first from that trigger, and then from another extension's callback. That
    # runs after ours, since it is registered before the session's first ID.
    for setup, work in [
        ("", "INSERT INTO causes DEFAULT VALUES"),
        (f"LOAD '{c_library(box, 'last_word')}'", ""),
    ]:
        writer = Session(server)
        writer.run(setup)
        # More than there is room for, unless those that have ended are retired.
        for _ in range(60):
            rows = db.column("SELECT id FROM events ORDER BY id")
            writer.run(f"BEGIN; {work}; PREPARE TRANSACTION 'late'")
            PLAIN.insert(db)
            assert db.column(PLAIN.poll) == rows
            db.run("COMMIT PREPARED 'late'")
            assert len(db.column(PLAIN.poll)) == len(rows) + 2
        xmin = f"SELECT backend_xmin FROM pg_stat_activity WHERE pid = {writer.pid}"
        assert db.value(xmin) is None


def promote(server):
    standby = standby_of(server)
    assert standby.execute(IN_FLIGHT) == []
    server.kill()
    standby.promote()
    return standby


def test_prepared_transactions_hold_it_back_after_any_fault(box):
    server = box.server(TWO_PHASE)
    add_database(server, "other")
    server.execute("BEGIN; SELECT snowflake_next(); PREPARE TRANSACTION 'other'", "other")
    db = Session(server)
    db.run(PLAIN.table)
    db.run("BEGIN; SELECT pg_advisory_xact_lock(1); PREPARE TRANSACTION 'no IDs'")
    first, held = PLAIN.insert(db), PLAIN.begin(db)
    gene = db.value("SAVEPOINT s; INSERT INTO events VALUES (1); SELECT gene_next(7)")
    db.run("PREPARE TRANSACTION 'both'")
    later = PLAIN.insert(db)

    for fault in (crashed, restarted, promote):
        db = Session(server := fault(server))
        assert db.rows(f"SELECT {PLAIN.horizon}, {GENE.horizon}") == [(held, gene)]
        assert set(db.rows(IN_FLIGHT)) == {
            (None, "both", "plain", held),
            (None, "both", "gene", gene),
        }
        since = (
            "SELECT since = prepared FROM snowflake_in_flight JOIN pg_prepared_xacts USING (gid)"
        )
        assert db.column(since) == [True, True]
    server.execute("COMMIT PREPARED 'both'")
    assert db.column(PLAIN.poll) == [1, first, held, later]


def test_a_prepared_transaction_that_ends_before_the_library_is_used(box):
    server = box.server(TWO_PHASE)
    db = Session(server)
    db.run(PLAIN.table)
    rows = [prepare(PLAIN, db, "early"), PLAIN.insert(db)]
    reader = Session(restarted(server))
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    server.execute("COMMIT PREPARED 'early'")
    assert PLAIN.bound(reader) == 0
    assert reader.column(f"COMMIT; {PLAIN.poll}") == rows


def test_a_standby_refuses_and_a_cursor_outlives_its_promotion(server, session):
    session.run(PLAIN.table)
    row = PLAIN.insert(session)
    standby = standby_of(server)
    standby.disconnect()
    lost = session.value("SELECT max(snowflake_next_many) FROM snowflake_next_many(5000)")
    bounds = [kind.bound(session) for kind in (PLAIN, GENE)]
    reader = Session(standby)
    for kind in (PLAIN, GENE):
        reader.fails("25006", "cannot find the horizon on a standby", f"SELECT {kind.horizon}")

    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    standby.set_clock(-HOUR)
    standby.promote()
    assert PLAIN.bound(reader) == 0
    assert reader.column(f"COMMIT; {PLAIN.poll}") == [row]
    assert reader.value(f"SELECT {PLAIN.next}") >= bounds[0] > lost
    assert reader.value(f"SELECT {GENE.next}") >= bounds[1]


@BOTH_KINDS
def test_no_id_falls_below_it_after_a_crash_though_another_database_was_ahead(server, kind):
    add_database(server, "other")
    busy, db = Session(server, "other"), Session(server)
    db.run(kind.table)
    row = kind.insert(db)
    server.set_clock(HOUR)
    busy.run(f"SELECT {kind.next}")
    bound = kind.bound(db)
    db = Session(crashed(server, clock=-HOUR))
    assert db.column(kind.poll) == [row]
    after = kind.bound(db)
    assert db.value(f"SELECT {kind.next}") >= after >= bound > row


def test_it_does_not_rely_on_a_mark_that_a_crash_would_lose(box):
    server = box.server(QUIET, clock=True)
    add_database(server, "other")
    busy, db, set_clock = Session(server, "other"), Session(server), freeze(server)
    db.run("SELECT snowflake_next()")
    set_clock(900)
    busy.run("SELECT snowflake_next()")
    with paused(server, "walwriter"):
        # This raises the mark early. The generator then passes the mark before it.
        made = db.value("SELECT snowflake_next()")
        set_clock(1100)
        busy.run("SELECT snowflake_next()")
        bound = PLAIN.bound(db)
        server.kill()
    server.set_clock(-HOUR)
    assert server.start().value("SELECT snowflake_next()") >= bound > made


def test_it_neither_waits_for_a_synchronous_standby_nor_passes_what_that_has(box):
    server = box.server({"wal_sender_timeout": 0}, clock=True)
    standby = server.standby().start()
    server.reload({"synchronous_standby_names": "*"})
    db, writer = Session(server), Session(server)
    db.run(PLAIN.table)
    row = PLAIN.insert(db)
    mark = db.value("SELECT mark FROM snowflake_status")
    standby.stop()
    server.set_clock(HOUR)
    with in_background(PLAIN.insert, writer) as waiting:
        writer.wait_until_waiting("Extension")
        assert (PLAIN.bound(db), db.column(PLAIN.poll)) == (mark + 1, [row])
        standby.start()
        assert [row, waiting.result()] == db.column(PLAIN.poll)


def test_a_quiet_gene_stays_above_it_when_the_clock_steps_back(server):
    db, set_clock = Session(server), freeze(server)
    made = db.value("SELECT gene_next(7)")
    assert GENE.bound(db) <= made
    set_clock(2)
    assert GENE.bound(db) > made
    set_clock(900)
    db.run("SELECT gene_next(7)")
    set_clock(902)
    bound = GENE.bound(db)
    set_clock(500)
    assert GENE.bound(db) == bound
    assert db.value("SELECT gene_next(3)") >= bound


def test_the_lowest_gene_id_counts_though_it_is_not_the_first(server):
    db, set_clock = Session(server), freeze(server)
    made = db.column("BEGIN; SELECT gene_next(g) FROM unnest('{9,3,5}'::bigint[]) AS g")
    set_clock(2)
    assert db.rows(IN_FLIGHT) == [(db.pid, None, "gene", made[1])]
    assert GENE.bound(db) == made[1] < made[0]


def test_it_holds_across_a_change_of_settings(box):
    server = box.server(settings(worker_id=9))
    db, writer = Session(server), Session(server)
    db.run(PLAIN.table)
    rows = [PLAIN.insert(db)]
    for change in [{"worker_id": 2}, {"layout": "twitter epoch=2010-01-01"}, {"worker_id": -1}]:
        held, later = PLAIN.begin(writer), PLAIN.insert(db)
        server.reload(settings(**change))
        assert (PLAIN.bound(db), db.column(PLAIN.poll)) == (held, rows)
        writer.run("COMMIT")
        rows += [held, later]
        assert db.column(PLAIN.poll) == rows


def test_polling_an_idle_server_writes_no_wal(box):
    server = box.server(QUIET, clock=True)
    db = Session(server)
    db.run("CREATE TABLE events (id bigint PRIMARY KEY)")
    db.run("INSERT INTO events VALUES (snowflake_next()), (gene_next(7))")
    # The second round finds marks from before a restart.
    for round in range(2):
        db = Session(server)
        # Reading the catalogs for the first time may prune their pages.
        db.run("VACUUM FREEZE")
        before = db.value("SELECT pg_current_wal_insert_lsn()")
        for hours in range(1, 4):
            server.set_clock((3 * round + hours) * HOUR)
            for kind in (PLAIN, GENE):
                db.run(kind.poll)
                assert kind.bound(db) > 2**60
            db.run(IN_FLIGHT)
        assert db.value("SELECT pg_current_wal_insert_lsn()") == before
        restarted(server)


def test_an_old_holder_shows_in_the_metrics_and_the_check(box):
    server = box.server(TWO_PHASE, clock=True)
    server.execute("CREATE ROLE watcher LOGIN")
    watcher, writer, set_clock = Session(server, user="watcher"), Session(server), freeze(server)
    age = "SELECT value FROM snowflake_metrics WHERE name = 'oldest_in_flight_seconds'"
    writer.run("BEGIN")
    set_clock(60_000)
    assert watcher.value(age) == 0
    writer.run("SELECT snowflake_next()")
    set_clock(350_000)
    writer.run("SELECT snowflake_next(), gene_next(7)")
    assert watcher.value(age) == pytest.approx(290, abs=0.01)
    assert_well(watcher)

    set_clock(361_000)
    assert_finds(
        watcher, ("warning", "server", rf"process {writer.pid} has held.*\({writer.pid}\)")
    )
    writer.run("PREPARE TRANSACTION 'stuck'")
    assert watcher.value(age) == pytest.approx(301, abs=0.01)
    assert_finds(watcher, ("warning", "server", "transaction 'stuck' has held.*COMMIT PREPARED"))
    set_clock(0)
    assert watcher.value(age) == 0
    set_clock(361_000)
    writer.run("COMMIT PREPARED 'stuck'")
    assert_well(watcher)


@pytest.mark.slow
@pytest.mark.once
def test_with_thousands_of_connections_allowed_and_hundreds_in_flight(box):
    server = box.server({"max_connections": 3000})
    db, writers = Session(server), [Session(server) for _ in range(200)]
    held = [writer.value("BEGIN; SELECT snowflake_next()") for writer in writers]
    assert db.rows(IN_FLIGHT) == [
        (w.pid, None, "plain", id) for w, id in zip(writers, held, strict=True)
    ]
    for writer, id in zip(writers, held, strict=True):
        assert PLAIN.bound(db) == id
        writer.run("COMMIT")
    assert PLAIN.bound(db) == held[-1] + 1
