"""Restarts, crashes and failovers, each with the clock set back afterwards."""

import contextlib
import time

import psycopg
import pytest

from support.helpers import HOUR, Session, add_database, seconds_ahead, settings
from support.servers import crashed, restarted
from tools.system import hand_over, wait_until

pytestmark = pytest.mark.usefixtures("without_server_mark")


def read_uncommitted(server, next_id):
    """A session in an open transaction, and the highest ID that it has seen.

    The clock moves on first, so that no earlier mark happens to cover these IDs.
    """
    server.value(next_id)
    server.execute("CHECKPOINT")
    server.set_clock(5)
    session = Session(server)
    session.run("BEGIN")
    return session, max(session.column(f"{next_id} FROM generate_series(1, 1000)"))


@pytest.mark.parametrize("step", [1, HOUR])
@pytest.mark.parametrize("fault", [restarted, crashed])
def test_ids_resume_above_those_of_an_open_transaction(server, next_id, fault, step):
    _session, seen = read_uncommitted(server, next_id)
    assert fault(server, clock=5 - step).value(next_id) > seen


def test_a_killed_backend_takes_no_ids_with_it(server, next_id):
    _session, seen = read_uncommitted(server, next_id)
    server.set_clock(-HOUR)
    server.kill_backend()
    assert server.value(next_id) > seen


def test_a_mark_that_another_session_raised_counts_only_once_it_is_durable(server, next_id):
    server.reload({"synchronous_standby_names": "absent"})
    server.freeze_clock(time.time())
    for session in (Session(server), Session(server)):
        session.connection.pgconn.send_query(next_id.encode())
        assert session.wait_until_waiting("Extension")


def test_a_mark_that_was_durable_enough_for_one_statement_may_not_be_for_the_next(server, next_id):
    server.reload({"synchronous_standby_names": "absent"})
    server.freeze_clock(time.time())
    session = Session(server)
    session.run("SET synchronous_commit = local")
    session.value(next_id)
    session.value(next_id)
    session.run("RESET synchronous_commit")
    session.connection.pgconn.send_query(next_id.encode())
    assert session.wait_until_waiting("Extension")


def test_each_database_keeps_its_own_mark(server, next_id):
    add_database(server, "other")
    server.value(next_id)
    server.set_clock(60)
    seen = server.value(next_id, "other")
    assert crashed(server, clock=-HOUR).value(next_id) < seen < server.value(next_id, "other")
    assert server.value(next_id) > seen


def test_new_sessions_do_not_skip_to_the_mark(box, next_id):
    server = box.server()
    assert all(seconds_ahead(server.value(next_id)) <= 0 for _ in range(5))


def test_a_standby_reads_and_refuses(server, next_id):
    seen = server.value(next_id)
    server.execute("SELECT counter_create('c'), counter_next('c')")
    standby = Session(server.standby(settings(worker_id=None)).start())
    for query in [next_id, "SELECT snowflake_serial()", "SELECT snowflake_reset_clock()",
                  "SELECT counter_next('c')", "SELECT counter_create('d')"]:  # fmt: skip
        standby.fails("25006", "on a standby.*Connect to the primary", query)
    status = "SELECT greatest(mark, gene_mark) >= %s, problem FROM snowflake_status"
    assert standby.rows(status, seen) == [(True, "cannot generate IDs on a standby")]
    assert standby.value("SELECT snowflake_time(%s) <= comb_time(comb_uuid())", seen)
    assert standby.value("SELECT counter_current('c')") >= 1


def fail_over(primary, standby):
    primary.kill()
    standby.set_clock(-HOUR)
    standby.promote()


def test_a_caught_up_standby_resumes_above(server, next_id):
    standby = server.standby().start()
    _session, seen = read_uncommitted(server, next_id)
    standby.catch_up_with(server)
    fail_over(server, standby)
    assert standby.value(next_id) > seen


@pytest.mark.parametrize("restart", [False, True])
def test_a_standby_that_lost_wal_resumes_above(server, next_id, restart):
    standby = server.standby().start()
    # The margin counts from this ID, so the standby's making must not come after it.
    first = server.value(next_id)
    has_mark = f"SELECT greatest(mark, gene_mark) >= {first} FROM snowflake_status"
    wait_until(lambda: standby.value(has_mark), "the standby has the mark")
    standby.disconnect()
    _session, seen = read_uncommitted(server, next_id)
    fail_over(server, standby)
    if restart:
        restarted(standby)
    assert standby.value(next_id) > seen


@pytest.mark.slow
@pytest.mark.parametrize("used_before", [True, False])
def test_the_margin_counts_from_the_last_commit_of_a_quiet_primary(server, next_id, used_before):
    if used_before:
        server.value(next_id)
    standby = server.standby({"wal_receiver_timeout": 0}).start()
    server.reload({"wal_sender_timeout": 0})
    server.set_clock(600)
    server.execute("CREATE TABLE activity ()")
    standby.catch_up_with(server)
    standby.disconnect()
    seen = server.value(next_id)
    fail_over(server, standby)
    assert standby.value(next_id) > seen


def test_the_margin_allows_for_a_burst(server):
    server.reload(settings(max_lead="1min", gene_worker_bits=8))
    server.value("SELECT gene_next(7)")
    standby = server.standby().start()
    standby.disconnect()
    seen = server.value("SELECT max(gene_next(7)) FROM generate_series(1, 100000)")
    fail_over(server, standby)
    assert standby.value("SELECT gene_next(7)") > seen


@pytest.mark.slow
def test_a_second_standby_resumes_above_one_that_failed_at_once(server, next_id):
    server.value(next_id)
    first, second = server.standby().start(), server.standby().start()
    server.kill()
    first.set_clock(2)
    first.promote()
    seen = first.value(f"SELECT max(id) FROM ({next_id} FROM generate_series(1, 500)) made (id)")
    second.set_clock(3)
    second.promote()
    assert second.value(next_id) > seen


def test_a_promotion_is_no_clock_fault(server, next_id):
    server.value(next_id)
    strict = settings(on_clock_behind="error", failover_margin="10min", worker_count=2)
    standby = server.standby(strict).start()
    standby.promote()
    assert 540 < seconds_ahead(standby.value(next_id)) < 603
    assert "WARNING" not in standby.log()


@pytest.mark.slow
def test_a_synchronous_standby_needs_no_margin(server, next_id):
    standby = server.standby(settings(failover_margin=0)).start()
    server.reload({"synchronous_standby_names": "*"})
    session, seen = read_uncommitted(server, next_id)
    standby.disconnect()
    # Only just past the mark, since libfaketime delays any timeout by this offset.
    server.set_clock(8)
    with contextlib.suppress(psycopg.errors.QueryCanceled):
        seen = session.value(f"SET statement_timeout = 300; {next_id}")
    fail_over(server, standby)
    assert standby.value(next_id) > seen


def test_point_in_time_recovery_resumes_above_its_target(box, next_id):
    server = box.blank({"archive_mode": "on", "archive_command": "cp %p ../archive/%f"}, clock=True)
    archive = server.home / "archive"
    archive.mkdir()
    hand_over(archive)
    server.start().execute("CREATE EXTENSION snowflake_ext")
    copy = server.backup({"archive_mode": "off", "restore_command": f"cp {archive}/%f %p"})

    server.set_clock(60)
    server.value(next_id)
    server.execute("SELECT pg_create_restore_point('here')")
    server.set_clock(63)
    seen_after_target = server.value(next_id)
    last_file = server.value("SELECT pg_walfile_name(pg_switch_wal())")
    archived = "SELECT last_archived_wal FROM pg_stat_archiver"
    wait_until(lambda: (server.value(archived) or "") >= last_file, "the WAL is archived")

    copy.settings |= {"recovery_target_name": "here", "recovery_target_action": "promote"}
    (copy.data / "recovery.signal").touch()
    copy.set_clock(-HOUR)
    copy.start()
    wait_until(lambda: not copy.value("SELECT pg_is_in_recovery()"), "recovery has ended")
    assert copy.value(next_id) > seen_after_target


@pytest.mark.slow
def test_two_workers_write_one_logically_replicated_table(box, next_id):
    table = f"CREATE TABLE t (id bigint PRIMARY KEY DEFAULT {next_id.split()[1]}, origin int)"
    servers = {n: box.server(settings(worker_id=n) | {"wal_level": "logical"}) for n in (1, 2)}
    for n, server in servers.items():
        server.execute(table)
        server.execute(
            f"CREATE PUBLICATION mine FOR TABLE t WHERE (origin = {n}) WITH (publish = 'insert')"
        )
    for n, server in servers.items():
        server.execute(f"""CREATE SUBSCRIPTION theirs CONNECTION '{servers[3 - n].dsn()}'
                           PUBLICATION mine WITH (copy_data = false)""")

    sessions = {n: Session(server) for n, server in servers.items()}
    start = time.time() + 0.2
    for n, session in sessions.items():
        query = f"""SELECT pg_sleep_until(to_timestamp({start}));
                    INSERT INTO t (origin) SELECT {n} FROM generate_series(1, 20000)"""
        session.connection.pgconn.send_query(query.encode())
    for server in servers.values():
        wait_until(
            lambda s=server: s.value("SELECT count(*) FROM t") == 40_000, "all rows are on both"
        )
    assert len({server.value("SELECT sum(id) FROM t") for server in servers.values()}) == 1
