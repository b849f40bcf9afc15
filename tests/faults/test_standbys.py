"""Waiting for synchronous standbys, and the time after a promotion."""

import time

import pytest

from support.helpers import (
    HOUR,
    Session,
    add_database,
    in_background,
    rises,
    seconds_ahead,
    settings,
)
from support.pausing import paused, process_status
from support.servers import crashed, failed_over, restarted
from tools.system import wait_until

PROBLEMS = "SELECT problem, gene_problem FROM snowflake_status"
WAITING = [("new IDs are waiting for a synchronous standby",) * 2]


def test_inserts_that_wait_for_a_standby_are_idle_and_the_status_says_why(box):
    server = box.server({"max_connections": 200})
    server.execute("CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next())")
    server.reload({"synchronous_standby_names": "absent"})
    assert server.execute(PROBLEMS) == [(None, None)]
    sessions = [Session(server) for _ in range(150)]
    for session in sessions:
        session.connection.pgconn.send_query(b"INSERT INTO t DEFAULT VALUES")
    waiters = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Extension'"
    wait_until(lambda: server.value(waiters) == 150, "every insert waits")

    def wake_ups():
        return sum(int(process_status(each.pid, "voluntary_ctxt_switches")) for each in sessions)

    # After a second, each sleeps for an eighth of one or more. A slow machine wakes them less.
    time.sleep(1)
    since, before = time.monotonic(), wake_ups()
    time.sleep(0.5)
    assert (wake_ups() - before) / 150 < 20 * (time.monotonic() - since)
    wait_until(lambda: server.execute(PROBLEMS) == WAITING, "the status says why")

    server.reload({"synchronous_standby_names": None})
    wait_until(lambda: server.value("SELECT count(*) FROM t") == 150, "every insert is done")
    wait_until(lambda: server.execute(PROBLEMS) == [(None, None)], "the status is clear")


@pytest.mark.slow
def test_the_status_forgets_a_wait_that_was_cancelled(server):
    server.reload({"synchronous_standby_names": "absent"})
    session = Session(server)
    with in_background(session.fails, "57014", "", "SELECT gene_next(7)") as waiting:
        wait_until(lambda: server.execute(PROBLEMS) == WAITING, "the status says why")
        session.connection.cancel()
        waiting.result(60)
    wait_until(lambda: server.execute(PROBLEMS) == [(None, None)], "the status is clear")


@pytest.mark.parametrize("call", ["counter_next('c')", "snowflake_next()"])
def test_what_a_session_took_without_a_standby_is_not_confirmed_for_its_next_call(server, call):
    server.execute("SELECT counter_create('c')")
    server.reload({"synchronous_standby_names": "absent"})
    server.freeze_clock(time.time() + 1)
    session = Session(server, options="-c synchronous_commit=local")
    for _ in range(3):
        session.run(f"SELECT {call}")
    session.run("SET synchronous_commit = on")
    waits = f"SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = {session.pid}"
    with in_background(session.fails, "57014", "", f"SELECT {call}") as waiting:
        wait_until(lambda: waiting.done() or server.value(waits), "it waits")
        session.connection.cancel()
        waiting.result(60)


@pytest.mark.parametrize("call", ["counter_next('c')", "snowflake_next()"])
def test_a_standby_that_turns_synchronous_on_an_idle_server_is_asked_to_confirm(box, call):
    """Nothing else writes WAL here, and nothing else makes the standby reply."""
    silent = {"wal_sender_timeout": 0, "wal_receiver_timeout": 0, "autovacuum": "off"}
    server = box.server(silent | {"wal_receiver_status_interval": "1h"}, clock=True)
    standby = server.standby().start()
    session = Session(server, options="-c synchronous_commit=remote_write")
    server.freeze_clock(time.time() + 1)
    with paused(server, "background writer"):
        session.run("SELECT counter_create('c')")
        first = session.value(f"SELECT {call}")
        standby.catch_up_with(server)
        reported = (
            "SELECT flush_lsn = pg_current_wal_flush_lsn(), sync_state FROM pg_stat_replication"
        )
        wait_until(lambda: server.execute(reported) == [(True, "async")], "the last reply")
        with paused(standby, "startup"):
            server.reload({"synchronous_standby_names": "*"})
            wait_until(lambda: server.execute(reported)[0][1] == "sync", "the standby counts")
            with in_background(session.value, f"SELECT {call}") as answer:
                assert answer.result(30) > first


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["continue", "error"])
def test_the_lead_from_a_promotion_is_never_taken_for_a_clock_that_is_behind(box, policy):
    wanted = settings(on_clock_behind=policy, failover_margin="10min", worker_count=3)
    server = box.server(wanted, clock=True)
    both = "SELECT snowflake_next(), gene_next(7)"
    rows = server.execute(both)
    for event in (failed_over, restarted, crashed, failed_over, restarted):
        server = event(server)
        assert server.execute(PROBLEMS) == [(None, None)]
        rows += server.execute(both)
        assert "behind" not in server.log(), event.__name__
    assert all(map(rises, zip(*rows, strict=True)))
    assert all(seconds_ahead(id) > 900 for id in rows[-1])

    # A clock that really is behind is still noticed.
    session = Session(restarted(server, clock=-HOUR))
    if policy == "error":
        session.fails("55000", "behind the last ID", both)
    else:
        session.run(both)
        assert "behind the last ID" in session.notices[0]


def test_the_lead_that_a_new_extension_inherits_is_no_clock_fault(box):
    server = box.server(settings(on_clock_behind="error", failover_margin="10min"))
    server.execute("SELECT snowflake_next()")
    server = failed_over(server)
    first = server.value("SELECT snowflake_next()")
    add_database(server, "other")
    assert restarted(server).value("SELECT snowflake_next()", "other") > first
