"""Clocks that step back, jitter and jump, and the waits that follow."""

import itertools
import time
from datetime import timedelta

import pytest

from support.helpers import (
    DECADE,
    HOUR,
    Session,
    add_database,
    in_background,
    repeating,
    rises,
    seconds_ahead,
    settings,
)
from support.servers import crashed, restarted
from tools.system import wait_until


@pytest.mark.parametrize("step", [2, HOUR])
def test_a_step_back_stalls_no_insert(server, session, next_id, step):
    session.run(f"CREATE TABLE t (id bigint PRIMARY KEY DEFAULT {next_id.split()[1]}, n int)")
    insert = "INSERT INTO t (n) SELECT generate_series(1, 100) RETURNING id"
    now = time.time()
    server.freeze_clock(now)
    ids = session.column(insert)
    server.freeze_clock(now - step)
    for _ in range(10):
        ids += Session(server).column(insert)
    assert rises(ids)
    status = "SELECT waits, clock_steps_back, greatest(clock_lead, gene_clock_lead) FROM snowflake_status"
    ((waits, steps, lead),) = session.rows(status)
    assert (waits, steps) == (0, 1)
    # A gene has 32 IDs a millisecond.
    assert timedelta(seconds=step) <= lead <= timedelta(seconds=step, milliseconds=40)
    assert server.log().count("behind the last ID") == 1


@pytest.mark.slow
@pytest.mark.once
def test_jitter_keeps_ids_and_uuids_rising(server, next_id):
    offsets = itertools.cycle([0.003, -0.002, 0, -0.004, 0.001])
    rows = []

    def has_stepped_back_often():
        rows.extend(server.execute(f"{next_id}, comb_uuid() FROM generate_series(1, 50000)"))
        return server.value("SELECT clock_steps_back FROM snowflake_status") > 10

    # A backend misses the steps that come while it waits for a CPU, so one round may not do.
    with repeating(lambda: server.set_clock(next(offsets))):
        wait_until(has_stepped_back_often, "the clock has stepped back", 300)
    assert all(map(rises, zip(*rows, strict=True)))


@pytest.mark.parametrize("policy", ["wait", "error"])
def test_an_hour_back_is_an_error_under_a_strict_policy_and_changes_nothing(
    server, next_id, policy
):
    server.reload(settings(on_clock_behind=policy, max_wait="30min"))
    session = Session(server, options="-c statement_timeout=1min")
    first = session.value(next_id)
    state = "SELECT last_id, ids_issued, mark, gene_mark FROM snowflake_status"
    before = session.rows(state)
    server.set_clock(-HOUR)
    session.fails("55000", "behind the last ID.*on_clock_behind", next_id)
    assert session.rows(state) == before
    assert "behind" in session.value("SELECT concat(problem, gene_problem) FROM snowflake_status")
    server.set_clock(0)
    assert session.value(next_id) > first


@pytest.mark.slow
@pytest.mark.once
def test_the_wait_policy_sits_out_a_short_step(server, next_id):
    server.reload(settings(on_clock_behind="wait", max_lead=0))
    session = Session(server)
    first = session.value(next_id)
    server.set_clock(-2)
    second = session.value(next_id)
    assert second > first
    assert seconds_ahead(second) <= -2


def wait_for_the_clock(server, next_id):
    server.reload(settings(on_clock_behind="wait", max_wait="2h"))
    server.value(next_id)
    server.set_clock(-HOUR)
    return next_id


def wait_for_a_tick(server, next_id):
    server.reload(settings(layout="time=41 worker=1 sequence=1 tick=1min", gene_worker_bits=8))
    return f"{next_id} FROM (SELECT generate_series(1, 100000000)) AS many"


def wait_for_a_standby(server, next_id):
    server.reload({"synchronous_standby_names": "absent"})
    return next_id


@pytest.mark.parametrize("cause", [wait_for_the_clock, wait_for_a_tick, wait_for_a_standby])
def test_a_wait_is_visible_holds_no_lock_and_can_be_cancelled(server, next_id, cause):
    query = cause(server, next_id)
    session = Session(server)
    with in_background(session.fails, "57014", "", query) as waiting:
        event = session.wait_until_waiting("Extension")
        assert event.startswith("Snowflake" if server.sandbox.major >= 17 else "Extension")
        locks = f"SELECT count(*) FROM pg_locks WHERE pid = {session.pid} AND relation IS NOT NULL"
        wait_until(lambda: server.value(locks) == 0, "no lock is held")
        assert server.value("SELECT comb_uuid() IS NOT NULL FROM snowflake_status")
        session.connection.cancel()
        assert waiting.result(60).diag.message_detail is None
    session.run("SET statement_timeout = 200")
    session.fails("57014", "statement timeout", query)


@pytest.mark.parametrize("cause", [wait_for_the_clock, wait_for_a_standby])
def test_a_wait_ends_when_its_cause_does(server, next_id, cause):
    query = cause(server, next_id)
    session = Session(server)
    with in_background(session.value, query) as waiting:
        session.wait_until_waiting("Extension")
        server.set_clock(0)
        server.reload({"synchronous_standby_names": None})
        assert waiting.result(60) > 0


@pytest.mark.parametrize("used_before", [True, False])
def test_ten_years_ahead_and_back_leaves_no_trace(server, next_id, used_before):
    ids = [server.value(next_id)] if used_before else []
    server.set_clock(DECADE)
    ids.append(server.value(next_id))
    assert server.value("SELECT comb_time(comb_uuid()) < now() - interval '9 years'")
    assert server.value("SELECT ignored_clock_jump > '3600 days' FROM snowflake_status")
    assert server.log().count("IDs do not follow it") == 1
    server.set_clock(0)
    ids.append(server.value(next_id))
    ids.append(restarted(server).value(next_id))
    assert rises(ids)
    assert all(abs(seconds_ahead(id)) < 60 for id in ids)


def test_a_reset_accepts_a_jump_that_was_real(server, next_id):
    server.value(next_id)
    server.set_clock(DECADE)
    session = Session(server)
    session.run("SELECT snowflake_reset_clock()")
    assert abs(seconds_ahead(session.value(next_id)) - DECADE) < 60
    assert not session.notices


def test_a_reset_is_the_way_back_from_a_server_that_started_in_the_future(server, next_id):
    add_database(server, "other")
    restarted(server, clock=DECADE)
    sessions = Session(server), Session(server, "other")
    for session in sessions:
        session.run(f"{next_id}, comb_uuid()")
    server.set_clock(0)

    for session in sessions:
        session.fails("55000", "max_clock_drift.*snowflake_reset_clock", next_id)
        session.run("SELECT snowflake_reset_clock()")
        assert "may now repeat IDs" in session.notices[-1]
        assert abs(seconds_ahead(session.value(next_id))) < 60
    assert server.value("SELECT comb_time(comb_uuid()) < now() + interval '1 min'")
    assert abs(seconds_ahead(crashed(server).value(next_id))) < 60


@pytest.mark.slow
@pytest.mark.once
def test_a_needless_reset_under_load_risks_nothing(box, next_id):
    server = box.server()
    client, admin, ids = Session(server), Session(server), []
    query = f"{next_id} FROM generate_series(1, 5000)"
    with repeating(lambda: ids.extend(client.column(query))) as is_running:
        while is_running() and len(ids) < 100_000:
            admin.run("SELECT snowflake_reset_clock()")
    assert rises(ids)
    assert not admin.notices
