"""No database makes the IDs of another on the same server."""

import fcntl
import struct
import time
import zlib
from pathlib import Path

import pytest

from support.helpers import DECADE, HOUR, Session, seconds_ahead, settings
from support.servers import crashed, restarted

BOOT = bytes.fromhex(Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", ""))


@pytest.fixture
def server(server):
    server.execute("CREATE DATABASE quiet TEMPLATE postgres", "template1")
    server.execute("SELECT snowflake_next(), gene_next(7)", "quiet")
    return server


def restart_machine(server):
    """Leaves the file as a later run of the machine may find it: only its far bounds are sure."""
    file = server.data / "snowflake_ext.mark"
    _, *numbers, _ = struct.unpack("<16s8qI", file.read_bytes())
    numbers[0] = numbers[4] = 0
    body = struct.pack("<16s8q", bytes(16), *numbers)
    file.write_bytes(body + struct.pack("<I", zlib.crc32(body)))


@pytest.mark.parametrize("how", ["stop", "kill", "restart_machine"])
def test_a_quiet_database_resumes_above_a_busy_one(server, next_id, how):
    server.set_clock(HOUR)
    last = server.value(next_id)
    server.stop() if how == "stop" else server.kill()
    if how == "restart_machine":
        restart_machine(server)
    server.set_clock(0)
    assert server.start().value(next_id, "quiet") > last


def test_it_outlives_the_database_that_made_the_ids(server, next_id):
    server.set_clock(HOUR)
    last = server.value(next_id, "quiet")
    server.execute("DROP DATABASE quiet")
    server.execute("DROP EXTENSION snowflake_ext")
    crashed(server, clock=0).execute("CREATE EXTENSION snowflake_ext")
    assert server.value(next_id) > last


def test_only_a_restart_of_the_machine_puts_ids_far_ahead_and_that_is_no_clock_fault(server):
    server.kill()
    server.settings |= settings(on_clock_behind="error")
    assert seconds_ahead(server.start().value("SELECT snowflake_next()")) < 3
    server.kill()
    restart_machine(server)
    far = struct.unpack_from("<q", (server.data / "snowflake_ext.mark").read_bytes(), 24)[0]
    session = Session(server.start())
    first = session.value("SELECT snowflake_next()")
    assert first > far and seconds_ahead(first) < 33 and session.notices == []


def test_a_reset_lowers_it(server):
    restarted(server, clock=DECADE).execute("SELECT snowflake_next()")
    quiet = Session(restarted(server, clock=0), "quiet")
    assert "further behind" in quiet.value("SELECT problem FROM snowflake_status")
    quiet.fails("55000", "further behind.*snowflake_reset_clock", "SELECT snowflake_next()")
    quiet.run("SELECT snowflake_reset_clock()")
    assert seconds_ahead(crashed(server).value("SELECT snowflake_next()", "quiet")) < 3


def test_a_standby_that_has_it_from_before_a_reset_is_not_stopped(server):
    server.reload(settings(layout="clickhouse"))
    server.execute("SELECT snowflake_next()")
    standby = server.standby(settings(layout="twitter")).start()
    server.reload(settings(layout="twitter"))
    server.execute("SELECT snowflake_reset_clock()")
    standby.catch_up_with(server)
    assert standby.value("SELECT problem_if_promoted FROM snowflake_status") is None
    standby.promote()
    first = standby.value("SELECT snowflake_next()")
    assert crashed(standby).value("SELECT snowflake_next()", "quiet") > first


def test_a_call_that_waits_for_the_file_can_be_cancelled(server):
    with (restarted(server).data / "snowflake_ext.mark").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        Session(server).fails("57014", "timeout", "SET statement_timeout = 50; SELECT gene_next(1)")
    assert server.value("SELECT gene_next(1)") > 0


def test_the_stored_form(server):
    server.freeze_clock(now := int(time.time()) + HOUR)
    server.execute("SELECT snowflake_next()")
    stored = (server.data / "snowflake_ext.mark").read_bytes()
    boot, near, far, stamp, reached_ms, *_, crc = struct.unpack("<16s8qI", stored)
    assert stamp == server.value("SELECT log_cnt FROM snowflake_internal.mark")
    assert (boot, reached_ms, crc) == (BOOT, now * 1000, zlib.crc32(stored[:-4]))
    assert (near, far - near) == (server.value("SELECT mark FROM snowflake_status"), 30_000 << 22)
