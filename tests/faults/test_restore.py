"""Dumps, upgrades, templates, and dropping the extension."""

import time

import pytest

from support.helpers import DECADE, HOUR, Session, add_database, admit, in_background, seconds_ahead
from support.sample import NEXT_OF_EACH, assert_whole, dump_and_restore, fill, pg_upgrade
from support.servers import crashed, restarted
from tools.sandbox import Sandbox

pytestmark = pytest.mark.usefixtures("without_server_mark")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "options"), [("plain", []), ("plain", ["-1"]), ("custom", []), ("custom", ["-j2"])]
)
def test_a_restore_on_a_server_whose_clock_is_behind(box, server, format, options):
    seen = fill(server)
    target = box.blank(clock=True)
    target.set_clock(-HOUR)
    dump_and_restore(server, target.start(), format, *options)
    assert_whole(target, seen)


def test_a_restore_reaches_a_session_that_has_made_ids(box, server, next_id):
    server.set_clock(HOUR)
    seen = server.value(next_id)
    target = box.server(clock=True)
    target.freeze_clock(time.time())
    session = Session(target)
    session.value(next_id)
    dump_and_restore(server, target, "plain")
    assert session.value(next_id) > seen


@pytest.mark.parametrize("is_amid_a_statement", [False, True])
def test_a_restored_mark_alone_reaches_a_session_that_keeps_making_ids(
    server, session, next_id, is_amid_a_statement
):
    """Nothing in the catalogs changes here, as in a restore of the data alone."""
    if not is_amid_a_statement:
        server.freeze_clock(time.time() + 1)
    restored = max(session.value(next_id) for _ in range(3)) + (60_000 << 22)
    mark = "dumped_gene_mark" if "gene" in next_id else "dumped_mark"
    restore = f"setval('snowflake_internal.{mark}', {restored})"
    if is_amid_a_statement:
        # Its second ID raises the other copy.
        session.run(f"SELECT ({next_id}), {restore}, pg_sleep(0.3), ({next_id})")
    else:
        server.execute(f"SELECT {restore}")
    assert session.value(next_id) > restored


@pytest.mark.parametrize("option", ["--data-only", "--clean"])
def test_an_old_dump_does_not_lower_the_mark(server, next_id, option):
    server.value(next_id)
    server.client("pg_dump", "--format=custom", "--file=old")
    server.set_clock(60)
    seen = server.value(next_id)
    server.client("pg_restore", "--exit-on-error", "--dbname=postgres", option, "old")
    assert restarted(server, clock=-HOUR).value(next_id) > seen


@pytest.mark.slow
def test_a_dump_from_the_far_future_stops_only_its_own_database(box, server, next_id):
    restarted(server, clock=DECADE).value(next_id)
    target = box.server()
    add_database(target, "sound")
    dump_and_restore(server, target, "plain")
    Session(target).fails("55000", "snowflake_reset_clock", next_id)
    assert abs(seconds_ahead(target.value(next_id, "sound"))) < 60


def test_the_owner_of_a_database_can_dump_it(db):
    db.run("SELECT snowflake_next()")
    admit(db, "alice")
    db.another("alice").run("SELECT counter_create('hers')")
    dump = db.server.client("pg_dump", "--username=alice", database=db.database)
    assert "setval('snowflake_internal.dumped_mark'" in dump
    assert "ALTER SEQUENCE snowflake_counter.hers OWNER TO alice" in dump.replace(
        "TABLE", "SEQUENCE"
    )


def test_pg_upgrade(box, request):
    with Sandbox(request.config.getoption("upgrade_from") or box.pg_config) as old_box:
        old = old_box.server(clock=True)
        seen = fill(old)
        new = pg_upgrade(old, box)
    new.set_clock(-HOUR)
    assert_whole(new.start(), seen)


@pytest.mark.parametrize("strategy", ["wal_log", "file_copy"])
def test_a_copy_of_a_template_is_safe_from_its_first_call(server, strategy):
    server.execute("CREATE EXTENSION snowflake_ext", "template1")
    server.execute("SELECT counter_create('o''dd \"名\"')", "template1")
    server.execute(NEXT_OF_EACH, "template1")
    server.execute(f"CREATE DATABASE copy STRATEGY {strategy}")
    (seen,) = server.execute(NEXT_OF_EACH, "copy")
    (made,) = crashed(server, clock=-HOUR).execute(NEXT_OF_EACH, "copy")
    assert all(new > old for new, old in zip(made, seen, strict=True))


@pytest.mark.parametrize("used_again", [True, False])
def test_dropping_and_creating_the_extension_keeps_the_mark(server, session, next_id, used_again):
    seen = session.value(next_id)
    server.execute("DROP EXTENSION snowflake_ext")
    server.execute("CREATE EXTENSION snowflake_ext")
    if used_again:
        seen = max(session.column(f"{next_id} FROM generate_series(1, 100)"))
    assert crashed(server, clock=-HOUR).value(next_id) > seen


def test_ids_made_while_the_extension_is_being_replaced_stay_covered(server, next_id):
    server.freeze_clock(time.time())
    client, admin = Session(server), Session(server)
    admin.run("SELECT pg_advisory_lock(1)")
    # One message is one statement to the generator, which outlasts the pause in the middle.
    script = f"{next_id}; SELECT pg_advisory_lock(1); {next_id} FROM generate_series(1, 10000)"
    with in_background(client.column, script) as made:
        client.wait_until_waiting("Lock")
        admin.run("BEGIN; DROP EXTENSION snowflake_ext; CREATE EXTENSION snowflake_ext")
        admin.run("SELECT pg_advisory_unlock(1)")
        seen = max(made.result(60))
    admin.run("COMMIT")
    assert crashed(server, clock=-HOUR).value(next_id) > seen


def test_an_extension_that_was_rolled_back_leaves_its_ids_used(box, next_id):
    server = box.blank(clock=True).start()
    session = Session(server)
    seen = session.value(f"BEGIN; CREATE EXTENSION snowflake_ext; {next_id}")
    session.run("ROLLBACK")
    server.set_clock(-HOUR)
    session.run("CREATE EXTENSION snowflake_ext")
    later = session.value(next_id)
    assert crashed(server).value(next_id) > later > seen
