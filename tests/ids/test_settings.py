"""Settings: their errors, and changing them by reload."""

import time

import pytest

from support.helpers import Session, repeating, rises, settings
from support.servers import crashed, restarted
from tools.system import wait_until

WORKER_OF_NEXT = "SELECT worker_id FROM snowflake_parse(snowflake_next())"
PARALLEL_QUERY = "SELECT wrapped() FROM t"


def test_without_a_worker_id_only_generating_fails(box, next_id):
    with Session(box.server(settings(worker_id=None))) as session:
        session.fails(
            "55000", "worker ID is not set.*ALTER SYSTEM SET snowflake_ext.worker_id", next_id
        )
        status = "SELECT worker_id, layout, last_id, problem FROM snowflake_status"
        assert session.rows(status) == [(None, "twitter", None, "worker ID is not set")]
        assert session.value("SELECT snowflake_time(2::bigint << 50) < comb_time(comb_uuid())")


@pytest.mark.slow
def test_a_script_can_make_an_id_straight_after_setting_the_worker_id(box, next_id):
    session = Session(box.server(settings(worker_id=None)))
    session.fails("55000", "worker ID is not set", next_id)
    session.run("ALTER SYSTEM SET snowflake_ext.worker_id = 3")
    session.fails("55000", "worker ID is not set", next_id)
    session.run("ALTER SYSTEM SET snowflake_ext.worker_id = 4")
    # Within one message, a session would never read the files of its own accord.
    assert session.value(f"SELECT pg_reload_conf(); {next_id}") > 0
    assert session.value(WORKER_OF_NEXT) == 4


def test_a_reload_that_fails_in_mid_statement_is_not_lost(box):
    server = box.server(settings(worker_id=16))
    server.execute("""CREATE ROLE app LOGIN; CREATE SCHEMA closed;
                      CREATE TEXT SEARCH CONFIGURATION closed.words (COPY = simple);
                      GRANT EXECUTE ON FUNCTION pg_reload_conf TO app""")
    # Within a statement, checking this value takes a privilege that app lacks.
    server.reload({"default_text_search_config": "closed.words"})
    admin, app = Session(server), Session(server, user="app")
    assert admin.value(WORKER_OF_NEXT) == 16
    admin.run("ALTER SYSTEM SET snowflake_ext.worker_id = 3")
    admin.run("ALTER SYSTEM SET work_mem = '7MB'")
    app.fails("42501", "schema closed", "SELECT pg_reload_conf(), pg_sleep(0.2), gene_next(1)")
    wait_until(lambda: admin.value(WORKER_OF_NEXT) == 3, "the new worker ID is in force")
    assert [session.value(WORKER_OF_NEXT) for session in (app, admin)] == [3, 3]
    assert app.value("SHOW work_mem") == "7MB"


def test_a_worker_id_that_does_not_fit_names_its_range(box):
    server = box.server(settings(worker_id=16))
    session = Session(server)
    assert session.value(WORKER_OF_NEXT) == 16
    session.fails(
        "22023", "worker_id is 16.*gene_worker_bits allows 0 to 15", "SELECT gene_next(1)"
    )
    server.reload(settings(worker_id=1024, gene_worker_bits=0))
    session = Session(server)
    session.fails("22023", "worker_id is 1024.*layout allows 0 to 1023", WORKER_OF_NEXT)
    assert session.value("SELECT gene_shard(gene_next(9))") == 9


def test_a_layout_outside_its_time_says_so(server):
    server.value("SELECT snowflake_next()")
    server.reload(settings(layout="baidu"))
    Session(server).fails("2200H", "expired at 2024-11-20 13:24:16 UTC", WORKER_OF_NEXT)
    server.reload(settings(layout="twitter epoch=2200-01-01"))
    Session(server).fails("55000", "before the layout's epoch, 2200-01-01", WORKER_OF_NEXT)


def test_a_layout_warns_before_it_runs_out(box):
    epoch = int(time.time() * 1000) - 2**41 + 10 * 86_400_000
    server = box.server(settings(layout=f"twitter epoch={epoch}"), clock=True)
    for _ in range(3):
        assert server.value("SELECT snowflake_next()") > 0
    assert server.log().count("WARNING:  layout will expire at") == 1
    server.set_clock(11 * 86_400)
    Session(server).fails("2200H", "layout expired at", WORKER_OF_NEXT)


@pytest.mark.parametrize(
    "bad", [{"layout": "time=99"}, {"worker_id": "many"}, {"gene_worker_bits": 9}, {"max_lead": -1}]
)
def test_a_bad_value_in_a_reload_leaves_the_old_one_in_force(box, bad):
    server = box.server(settings(layout="js", worker_id=3, gene_worker_bits=2, max_lead=0))
    old = Session(server)
    old.value(WORKER_OF_NEXT)
    server.reload(settings(**bad))
    for session in (Session(server), old):
        assert session.value(WORKER_OF_NEXT) == 3
        status = "SELECT layout, gene_worker_bits, last_id < 2 ^ 53 FROM snowflake_status"
        assert session.rows(status) == [("js", 2, True)]


def test_a_lone_session_takes_up_a_change(server, session):
    session.run("SELECT snowflake_next()")
    server.reload(settings(worker_id=2))
    # Decoded here, so that nothing but the making of an ID can notice the change.
    wait_until(lambda: session.value("SELECT snowflake_next()") >> 12 & 1023 == 2, "it has", 10)


def test_a_session_that_slept_through_a_change_does_not_undo_it(server):
    sleeper = Session(server)
    sleeper.value(WORKER_OF_NEXT)
    server.reload(settings(worker_id=2))
    assert server.value(WORKER_OF_NEXT) == 2
    server.reload(settings(worker_id="many"))
    assert sleeper.value(WORKER_OF_NEXT) == 2


def test_a_bad_layout_at_start_is_not_replaced_by_the_default(box):
    server = box.server(settings(layout="jss"))
    Session(server).fails("55000", "value of snowflake_ext.layout is not known", WORKER_OF_NEXT)
    server.reload(settings(layout="js"))
    assert server.value("SELECT snowflake_next()") < 2**53


def test_alter_system_checks_a_layout(db):
    db.run("LOAD 'snowflake_ext'")
    db.fails(
        "22023",
        "needs a sequence.*snowflake_layouts",
        "ALTER SYSTEM SET snowflake_ext.layout = 'time=4'",
    )


def test_a_removed_setting_returns_to_its_default(box):
    server = box.server(settings(layout="js"))
    assert server.value("SELECT snowflake_next()") < 2**53
    server.reload(settings(layout=None))
    assert server.value("SELECT snowflake_next()") > 2**53


def test_a_reload_reaches_a_statement_that_is_running(server, session):
    session.connection.pgconn.send_query(
        b"""DO $$ BEGIN
                WHILE (snowflake_next() >> 12) & 1023 <> 2 LOOP PERFORM pg_sleep(0.01); END LOOP;
            END $$"""
    )
    session.wait_until_waiting("Timeout")
    server.reload(settings(worker_id=2))
    assert server.value(WORKER_OF_NEXT) == 2
    state = f"SELECT state FROM pg_stat_activity WHERE pid = {session.pid}"
    wait_until(lambda: server.value(state) == "idle", "the statement has the new worker ID")


def test_sessions_agree_when_one_has_read_a_change_too_early(server):
    idle, busy = Session(server), Session(server)
    server.reload({})
    busy.value(WORKER_OF_NEXT)
    # A session that slept through a reload reads the files as they are when it wakes.
    busy.run("ALTER SYSTEM SET snowflake_ext.worker_id = 2")
    assert len({session.value(WORKER_OF_NEXT) for session in [idle, busy] * 3}) == 1
    assert [server.value(WORKER_OF_NEXT), idle.value(WORKER_OF_NEXT)] == [1, 1]


def parallel_session(server):
    """A session, on the restarted server, that runs PARALLEL_QUERY in parallel."""
    server.execute("""CREATE TABLE t AS SELECT generate_series(1, 10);
                      CREATE FUNCTION wrapped() RETURNS bigint PARALLEL RESTRICTED
                      LANGUAGE plpgsql AS 'BEGIN RETURN snowflake_next(); END'""")
    session = Session(restarted(server))
    session.run(
        "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0"
    )
    assert "Gather" in session.plan(PARALLEL_QUERY)
    return session


def test_the_library_may_first_be_loaded_in_a_parallel_query(box):
    assert rises(parallel_session(box.server()).column(PARALLEL_QUERY))


def test_gene_routing_stays_off_when_the_library_is_first_loaded_in_a_parallel_query(box):
    session = parallel_session(box.server(settings(gene_routing="off")))
    session.run(PARALLEL_QUERY)
    assert (session.value("SHOW snowflake_ext.gene_routing"), session.notices) == ("off", [])


def test_a_parallel_query_leaves_a_reload_for_later(box):
    server = box.server(settings(worker_id=None))
    server.execute("ALTER SYSTEM SET work_mem = '7MB'")
    session = parallel_session(server)
    session.run("ALTER SYSTEM RESET work_mem")
    session.fails("55000", "worker ID is not set", f"SELECT pg_reload_conf(); {PARALLEL_QUERY}")
    wait_until(lambda: session.value("SHOW work_mem") == "4MB", "the session has reloaded", 10)


@pytest.mark.slow
def test_ids_rise_while_settings_change_under_load(box, next_id):
    server = box.server(settings(worker_id=9, layout="js"))
    sessions = [Session(server) for _ in range(3)]
    made = [[] for _ in sessions]
    query = f"{next_id} FROM generate_series(1, 300)"
    jobs = [
        lambda s=s, ids=ids: ids.extend(s.column(query))
        for s, ids in zip(sessions, made, strict=True)
    ]
    with repeating(*jobs):
        for change in [
            settings(worker_id=2),
            settings(layout="pgedge", gene_worker_bits=8),
            settings(layout="twitter", worker_id=15, gene_worker_bits=5),
            settings(layout="time=41 sequence=12 worker=10", worker_id=0, gene_worker_bits=0),
            settings(layout="twitter epoch=2010-11-05", gene_worker_bits=4),
        ]:
            before = server.value(next_id)
            server.reload(change)
            assert server.value(next_id) > before
            time.sleep(0.1)
    assert all(map(rises, made))
    assert len(set().union(*made)) == sum(map(len, made)) > 0


def test_a_smaller_layout_needs_a_reset_and_the_old_one_does_not(server):
    first = server.value("SELECT snowflake_next()")
    server.reload(settings(layout="js"))
    Session(server).fails("55000", "max_clock_drift.*snowflake_reset_clock", WORKER_OF_NEXT)
    server.reload(settings(layout="twitter"))
    assert server.value("SELECT snowflake_next()") > first

    server.reload(settings(layout="js"))
    session = Session(server)
    session.run("SELECT snowflake_reset_clock()")
    assert [notice.split(" up to")[0] for notice in session.notices] == [
        "snowflake_next() may now repeat IDs"
    ]
    assert crashed(server).value("SELECT snowflake_next()") < 2**53
