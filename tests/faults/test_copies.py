"""A copy of a server that has kept its worker ID."""

import shutil
import socket

import pytest

from support.helpers import HOUR, Session, c_library, settings
from support.sample import dump_and_restore, pg_upgrade
from support.servers import crashed, restarted
from support.upgrading import UPDATE, from_release, restart_on_this_version
from tools.system import hand_over, run

NEXT = "SELECT snowflake_next()"
COPIED_FROM = "SELECT copied_from FROM snowflake_status"
ORIGINAL = f"{socket.gethostname()}:5432"
COPY = f"this server is a copy of {ORIGINAL}, and has the same worker ID"
LENIENT = settings(on_copy="warn")


def file_copy(server):
    """Keeps the owners and times that a careful administrator would."""
    server.stop()
    copy = server.sandbox.blank(server.settings)
    copy.settings["unix_socket_directories"] = copy.home
    shutil.rmtree(copy.data)
    run("cp", "--archive", server.data, copy.data)
    server.start()
    return copy


def used(server):
    server.value(NEXT)
    return server


def assert_no_alarm(server):
    session = Session(server)
    assert session.value(COPIED_FROM) is None
    session.run(f"{NEXT}, gene_next(1)")
    assert session.value(COPIED_FROM) is None
    assert [notice for notice in session.notices if "worker ID" in notice] == []


@pytest.fixture(params=[file_copy, lambda server: server.backup()], ids=["cp", "pg_basebackup"])
def copy_of(request):
    return request.param


@pytest.mark.slow
def test_a_copy_that_may_make_ids_warns_until_it_has_another_worker_id(box, copy_of, next_id):
    original = box.server(LENIENT)
    original.value(next_id)
    copy = copy_of(original).start()
    assert copy.value(COPIED_FROM) == ORIGINAL
    session = Session(copy)
    session.run(f"{next_id}; {next_id}")
    assert session.notices == [COPY]
    health = "SELECT name, value FROM snowflake_metrics WHERE name IN ('healthy', 'copied')"
    assert dict(session.rows(health)) == {"healthy": 1, "copied": 1}

    assert crashed(copy).value(COPIED_FROM) == ORIGINAL
    copy.reload(settings(worker_id=2))
    assert_no_alarm(copy)
    assert_no_alarm(original)


def test_a_copy_is_refused_again_if_it_gets_its_old_worker_id_back(box):
    copy = used(box.server()).backup(settings(worker_id=9)).start()
    assert_no_alarm(copy)
    assert_no_alarm(crashed(copy))
    copy.reload(settings(worker_id=1))
    Session(copy).fails("55000", COPY, NEXT)
    copy.execute("SELECT snowflake_accept_copy()")
    assert_no_alarm(copy)


def test_a_copy_is_refused_until_a_superuser_accepts_it(box, copy_of):
    original = used(box.server())
    original.execute("CREATE DATABASE other TEMPLATE postgres", "template1")
    copy = copy_of(original).start()
    session, other = Session(copy), Session(copy, "other")
    for call in ["snowflake_next()", "gene_next(1)", "snowflake_serial()"]:
        session.fails("55000", f"{COPY}.*worker_id.*snowflake_accept_copy", f"SELECT {call}")
    status = "SELECT problem, gene_problem, ids_issued FROM snowflake_status"
    assert other.rows(status) == [(COPY, COPY, 0)]
    session.run("SELECT comb_uuid(), counter_create('c'), counter_next('c')")

    session.run("SELECT snowflake_accept_copy()")
    assert_no_alarm(crashed(copy))
    assert copy.value(NEXT, "other") > 0
    # The acceptance is copied too, and is of no use there.
    Session(copy_of(copy).start()).fails("55000", "is a copy", NEXT)


def test_a_session_on_a_copy_is_stopped_when_the_setting_changes(box):
    copy = used(box.server(LENIENT)).backup().start()
    session = Session(copy)
    session.run(NEXT)
    copy.reload(settings(on_copy=None))
    Session(copy).fails("55000", "is a copy", NEXT)
    session.fails("55000", "is a copy", NEXT)


def test_a_copy_needs_worker_ids_that_its_original_does_not_own(box):
    copy = used(box.server(settings(worker_count=3))).backup().start()
    copy.reload(settings(worker_id=3))
    Session(copy).fails("55000", COPY, NEXT)
    copy.reload(settings(worker_id=4))
    assert_no_alarm(copy)


def test_a_copy_from_before_the_first_id_is_refused(box, copy_of):
    Session(copy_of(box.server()).start()).fails("55000", COPY, NEXT)


def test_so_is_one_from_before_the_worker_id_was_set(box):
    original = box.server(settings(worker_id=None))
    original.reload(settings(worker_id=1))
    copy = Session(original.backup().start())
    copy.fails("55000", "may have the same worker ID.*of its own.*snowflake_accept_copy", NEXT)
    copy.run("SELECT snowflake_accept_copy()")
    assert_no_alarm(copy.server)
    assert_no_alarm(original)


def test_a_database_that_is_new_on_a_copy_is_refused_too(box):
    copy = used(box.server()).backup().start()
    copy.execute("CREATE DATABASE new")
    session = Session(copy, "new")
    session.run("CREATE EXTENSION snowflake_ext")
    assert session.notices == [COPY]
    session.fails("55000", COPY, NEXT)


def test_a_promotion_is_no_copy(box):
    primary = box.server()
    standby = primary.standby().start()
    standby.catch_up_with(used(primary))
    session = Session(standby)
    status = "SELECT copied_from, problem_if_promoted FROM snowflake_status"
    assert session.rows(status) == [(None, None)]
    session.fails("25006", "on a standby", "SELECT snowflake_accept_copy()")
    standby.promote()
    # Nothing in memory tells of the promotion after this.
    assert_no_alarm(crashed(standby))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3])
def test_a_copy_of_a_promoted_standby_that_has_made_no_id_yet(box, copy_of, count):
    standby = used(box.server(settings(worker_count=count))).standby().start()
    standby.promote()
    Session(copy_of(standby).start()).fails("55000", "is a copy", NEXT)
    assert_no_alarm(standby)


def test_a_database_that_was_idle_for_a_lap_of_the_range_raises_no_alarm(box):
    server = used(box.server(settings(worker_count=2)))
    for _ in range(2):
        server = server.standby().start()
        server.promote()
    assert_no_alarm(server)


def make_subscriber(standby, primary):
    """Before PostgreSQL 17 there is no program for it, so this leaves the same traces by hand."""
    box = standby.sandbox
    if box.major >= 17:
        standby.stop()
        hand_over(standby.home)
        options = ["-D", standby.data, "-P", primary.dsn(), "-s", standby.home, "-U", "postgres"]
        box.run_as_owner("pg_createsubscriber", *options, cwd=standby.home)
        # Its recovery target would stop a standby of the subscriber.
        (standby.data / "postgresql.auto.conf").unlink()
    else:
        standby.promote()
        standby.stop()
        # pg_resetwal mends the checksum of a control file that it can read.
        with (standby.data / "global/pg_control").open("r+b") as control:
            control.write(b"changed!")
        box.run_as_owner("pg_resetwal", "--force", standby.data)
    return standby.start()


@pytest.mark.parametrize("count", [1, 2])
def test_a_subscriber_that_was_a_standby_is_a_copy(box, count):
    primary = box.blank({"wal_level": "logical"} | settings(worker_count=count)).start()
    # It is older than the extension, so only the WAL can tell it who made IDs.
    standby = primary.standby().start()
    primary.execute("CREATE EXTENSION snowflake_ext")
    standby.catch_up_with(used(primary))
    subscriber = make_subscriber(standby, primary)
    Session(subscriber).fails("55000", COPY, NEXT)
    subscriber.reload(settings(worker_id=3))
    assert_no_alarm(subscriber)


def test_the_failover_of_a_subscriber_that_was_accepted(box):
    primary = used(box.server({"wal_level": "logical"}))
    subscriber = make_subscriber(primary.standby().start(), primary)
    standby = subscriber.standby().start()
    foreseen = "SELECT problem_if_promoted FROM snowflake_status"
    assert standby.value(foreseen) == COPY
    subscriber.execute("SELECT snowflake_accept_copy()")
    standby.catch_up_with(subscriber)
    assert standby.value(foreseen) is None
    standby.promote()
    assert_no_alarm(standby)


def test_restarts_crashes_and_moves_raise_no_alarm(box):
    server = used(box.server(clock=True))
    assert_no_alarm(restarted(server, clock=-HOUR))
    assert_no_alarm(crashed(server))
    server.kill_backend()
    assert_no_alarm(server)

    # A container that is made anew finds its volume under another path, and changes its owner and times.
    server.stop()
    server.data = server.data.rename(server.home / "volume")
    hand_over(server.home)
    server.data.touch()
    assert_no_alarm(server.start())

    server.stop()
    (server.data / "standby.signal").touch()
    server.start().promote()
    assert_no_alarm(server)


def test_another_host_name_or_port_is_only_reported(box):
    server = used(box.server())
    server.stop()
    server.settings["port"] = 6543
    server.environment["LD_PRELOAD"] = str(c_library(box, "host_name"))
    assert_no_alarm(server.start())
    assert server.backup().start().value(COPIED_FROM) == "new?pod??:6543"


@pytest.mark.slow
def test_a_dump_and_pg_upgrade_start_afresh(box):
    old = used(box.server())
    dump_and_restore(old, restored := box.blank().start(), "plain")
    assert_no_alarm(restored)
    upgraded = pg_upgrade(old, box)
    assert_no_alarm(upgraded.start())


@pytest.mark.slow
def test_nor_is_pg_upgrade_a_copy_where_it_keeps_the_sequences_files(box, spare_box):
    """PostgreSQL 18 does with --swap. The others have only --link, which makes them anew."""
    # It has another initdb behind it.
    old = used(spare_box.server())
    assert_no_alarm(pg_upgrade(old, box, "--swap" if box.major >= 18 else "--link").start())


def test_the_update_raises_no_alarm_and_starts_the_record(old_box):
    server = restart_on_this_version(used(old_box.server()))
    server.execute(UPDATE)
    assert server.backup().start().value(COPIED_FROM) == ORIGINAL
    assert_no_alarm(server)


@from_release("0.2.0")
@pytest.mark.once
def test_what_the_last_release_warned_of_is_refused_if_it_is_a_copy(old_box):
    original = used(old_box.server())
    copy, accepted, promoted = original.backup(), original.backup(), original.standby()
    promoted.start().promote()
    accepted.start().execute("SELECT snowflake_accept_copy()")
    # The changelog's way to tell beforehand.
    will_refuse = "SELECT count(*) FROM snowflake_check() WHERE problem LIKE 'it is a copy%'"
    servers = [used(copy.start()), used(accepted), used(promoted)]
    assert [server.value(will_refuse) for server in servers] == [1, 0, 0]

    for server in servers:
        restart_on_this_version(server)
    session = Session(copy)
    session.fails("55000", COPY, NEXT)
    session.run(UPDATE)
    assert COPY in session.notices
    assert_no_alarm(accepted)
    assert_no_alarm(promoted)


def test_the_stored_form_of_the_record(box):
    server = used(box.server(settings(worker_id=3)))
    system = server.value("SELECT system_identifier FROM pg_control_system()") % 2**64
    page = server.data / server.value("SELECT pg_relation_filepath('snowflake_internal.origin')")
    server.execute("SELECT snowflake_accept_copy()")
    server.stop()
    inode, born = run("stat", "--format=%i %.9W", server.data).split()
    directory = f"{system} {inode} {int(born.replace('.', ''))}"
    record = f"{directory} 3 1 {ORIGINAL} alone 1 {box.major} regular"
    assert record.encode() in page.read_bytes()
    for file in ("snowflake_ext.origin", "snowflake_ext.accepted"):
        assert (server.data / file).read_text() == f"{record}\n"
