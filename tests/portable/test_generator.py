"""The portable edition makes IDs that rise, and is safe as it comes."""

import contextlib
import itertools
import random
import threading
import time

import psycopg
import pytest
import sqlalchemy

from support.helpers import (
    DECADE,
    HOUR,
    Session,
    concurrently,
    held_up,
    in_background,
    repeating,
    rises,
    seconds_ahead,
    wait_until_blocked,
)
from support.portable import SCRIPT, hosted
from support.servers import crashed, standby_of

LOCK = "1936617325, 'snowflake__plain_tickets'::regclass::int"
AHEAD = (
    "SELECT setval('snowflake__{0}_tickets', last_value + (900 << 20)) FROM snowflake__{0}_tickets"
)
ADVISORY = """SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database
              WHERE locktype = 'advisory' AND datname = current_database()"""


def test_no_id_is_made_before_a_worker_id_is_given(host, next_id):
    host.fails("55000", "snowflake_configure", next_id)
    host.run("SELECT snowflake_configure(9)")
    assert abs(seconds_ahead(host.value(next_id))) < 60
    host.run("SELECT snowflake_configure(-1)")
    host.fails("55000", "snowflake_configure", next_id)


def test_ids_rise_in_a_burst_and_under_a_lower_worker_id(host):
    made = {"snowflake_next()": [], "gene_next(7)": [], "comb_uuid()": []}
    for worker in (9, 2):
        for call, ids in made.items():
            ids.append(host.value(f"SELECT snowflake_configure({worker}); SELECT {call}"))
            ids += host.column(f"SELECT {call} FROM generate_series(1, 5000)")
    assert all(map(rises, made.values()))
    assert {uuid.version for uuid in made["comb_uuid()"]} == {7}


def test_ids_rise_under_a_lower_worker_id_while_they_lead_the_clock(host, next_id):
    host.run(f"SELECT snowflake_configure(9); {next_id}")
    host.run(AHEAD.format("gene" if "gene" in next_id else "plain"))
    host.run("SELECT snowflake_configure(9)")
    assert host.value(next_id) < host.value(f"SELECT snowflake_configure(2); {next_id}")


def test_quiet_ids_spread_over_the_genes(host):
    host.run("SELECT snowflake_configure(1)")
    query = (
        "SELECT gene_key_shard(snowflake_next(), 8), pg_sleep(0.002) FROM generate_series(1, 200)"
    )
    assert set(host.column(query)) == set(range(8))


def test_plain_and_gene_ids_share_no_tick(host):
    host.run("SELECT snowflake_configure(0)")
    genes = host.column("SELECT gene_next(0) FROM generate_series(1, 3000)")
    host.run(AHEAD.format("gene"))
    genes.append(host.value("SELECT gene_next(0)"))
    assert host.value("SELECT snowflake_next()") > max(genes)


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "pattern"),
    [
        ("NULL", "22004", "null"),
        ("1024", "22023", "0 to 1023"),
        ("-2", "22023", "0 to 1023"),
        ("1, 'twitter', 9", "22023", "0 to 8"),
        ("1, 'twiter'", "22023", "invalid layout"),
        ("1, 'twitter epoch=1609459200'", "22023", "invalid layout"),
        ("1, 'twitter epoch=202101010800'", "22023", "looks like a date"),
        ("1, 'js'", "55000", "IDs have been made"),
    ],
)
def test_a_bad_configuration_changes_nothing(host, arguments, sqlstate, pattern):
    first = host.value("SELECT snowflake_configure(3); SELECT snowflake_next()")
    host.fails(sqlstate, pattern, f"SELECT snowflake_configure({arguments})")
    query = "SELECT id > %s, worker_id FROM snowflake_next() AS id, snowflake_parse(id)"
    assert host.rows(query, first) == [(True, 3)]


def test_a_worker_id_that_gene_ids_cannot_hold_stops_only_those(host):
    host.run("SELECT snowflake_configure(16); SELECT snowflake_next()")
    host.fails("22023", "gene_worker_bits, worker_id must be from 0 to 15", "SELECT gene_next(1)")


def test_a_new_worker_id_waits_for_transactions_and_reaches_old_snapshots(host):
    worker = "SELECT worker_id FROM snowflake_parse(snowflake_next())"
    host.run("SELECT snowflake_configure(1)")
    maker, reader = host.another("host"), host.another("host")
    reader.run(f"{worker}; COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    maker.run(f"BEGIN; {worker}")
    held_up(host.run, "SELECT snowflake_configure(2)", by=maker)
    assert reader.value(worker) == maker.value(worker) == 2


def test_running_the_file_again_keeps_the_state_and_a_rollback_leaves_nothing(host):
    host.run("""SELECT snowflake_configure(5, 'js'); CREATE TABLE t (id bigint DEFAULT snowflake_next());
                SELECT snowflake_next(); REVOKE ALL ON FUNCTION gene_next FROM PUBLIC;
                SELECT setval('snowflake__plain_tickets', last_value + (500 << 20)) FROM snowflake__plain_tickets""")
    first = host.value("INSERT INTO t DEFAULT VALUES RETURNING id")
    host.server.client(
        "psql", "-U", "host", "-1", "-v", "ON_ERROR_STOP=1", input=SCRIPT, database=host.database
    )
    assert first < host.value("INSERT INTO t DEFAULT VALUES RETURNING id") < 2**53
    host.another("bob").fails("42501", "gene_next", "SELECT gene_next(1)")

    host.run("BEGIN; CREATE SCHEMA s; SET LOCAL search_path = s, public")
    host.connection.execute(SCRIPT, prepare=True)
    assert host.value("SHOW search_path") == "s, public"
    host.run("ROLLBACK")
    assert host.value("SELECT count(*) FROM pg_proc WHERE proname = 'snowflake_next'") == 1


def test_the_file_replaces_nothing_that_is_not_its_own(db, host):
    db.fails("42710", "belongs to an extension.*snowflake_eject", SCRIPT)
    host.run("""CREATE SCHEMA s; SET search_path = s; GRANT ALL ON SCHEMA public TO bob;
                CREATE FUNCTION snowflake_next() RETURNS bigint RETURN 1""")
    host.fails("42710", r"snowflake_next\(\) exists already", SCRIPT)
    host.another("bob").fails("42710", "SET ROLE to its owner", SCRIPT)
    host.run(
        "DROP FUNCTION snowflake_next; CREATE DOMAIN snowflake__layout AS public.snowflake__layout"
    )
    host.fails("42710", "snowflake__layout exists already", SCRIPT)
    host.fails("3F000", "search_path", f"SET search_path = ''; {SCRIPT}")
    host.fails("3F000", "quote", f"""CREATE SCHEMA "a'b"; SET search_path = "a'b"; {SCRIPT}""")
    host.run(f'CREATE SCHEMA "HOME. ""é"; SET search_path = "HOME. ""é"; {SCRIPT}')
    assert host.value("SELECT snowflake_configure(1); SELECT gene_shard(gene_next(5))") == 5


def test_a_setting_that_is_left_out_keeps_its_value(host):
    host.run("SELECT snowflake_configure(5, 'js', 6); SELECT snowflake_configure(1)")
    assert host.rows("SELECT snowflake_next() < 2 ^ 53, gene_next(0) >> 4 & 63") == [(True, 1)]


def test_a_configuration_that_is_rolled_back_gives_no_id_back(host):
    host.run(f"SELECT snowflake_configure(1); SELECT snowflake_next(); {AHEAD.format('plain')}")
    last = host.value(
        "BEGIN; SELECT snowflake_configure(1); SELECT max(id) FROM snowflake_next_many(5000) AS id"
    )
    assert host.value("ROLLBACK; SELECT snowflake_next()") > last


def test_configuring_makes_no_writer_of_gene_ids_lose_a_deadlock(host):
    host.run(f"SELECT snowflake_configure(1); SELECT gene_next(1); {AHEAD.format('gene')}")
    host.run(
        "SELECT setval('snowflake__gene_tickets', last_value >> 20 << 20) FROM snowflake__gene_tickets"
    )
    writer = host.another("host")
    writer.run("BEGIN; SELECT gene_next(1)")
    more = "SELECT gene_next(1) FROM generate_series(1, 200); COMMIT"
    held_up(host.run, "SELECT snowflake_configure(2)", by=writer, until=more)


def test_sqlalchemy_finds_no_parameter_in_the_file(host):
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: host.server.connect(host.database, "host")
    )
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text(SCRIPT))
    engine.dispose()
    assert host.value("SELECT snowflake_configure(1); SELECT gene_shard(gene_next(5))") == 5


def test_who_may_upgrade_it(host):
    superuser = host.another()
    superuser.run("CREATE SCHEMA s; GRANT ALL ON SCHEMA s TO alice; SET search_path = s")
    host.another("alice", options="-c search_path=s").run(SCRIPT)
    superuser.fails("42710", "belongs to alice", SCRIPT)
    superuser.run(f"BEGIN; GRANT alice TO bob; SET LOCAL ROLE bob; {SCRIPT} ROLLBACK")
    # As a superuser's restore without owners leaves it.
    superuser.run(
        f"BEGIN; REASSIGN OWNED BY alice TO postgres; ALTER SCHEMA s OWNER TO bob; {SCRIPT}"
    )
    assert (
        superuser.value(
            "SELECT proowner::regrole::text FROM pg_proc WHERE oid = 's.gene_next'::regproc"
        )
        == "bob"
    )
    superuser.run("ROLLBACK")


def test_a_superuser_lends_it_no_rights(host):
    superuser = host.another()
    superuser.run(f"CREATE SCHEMA s AUTHORIZATION alice; SET search_path = s; {SCRIPT}")
    owners = "SELECT DISTINCT proowner::regrole::text FROM pg_proc WHERE pronamespace = 's'::regnamespace"
    assert superuser.column(owners) == ["alice"]


def test_a_role_that_makes_ids_cannot_set_them_back(host):
    host.run(f"""CREATE SCHEMA s; SET search_path = s; GRANT USAGE ON SCHEMA s TO bob;
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO bob, PUBLIC;
                 ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC;
                 {SCRIPT} SELECT snowflake_configure(1); GRANT ALL ON ALL FUNCTIONS IN SCHEMA s TO bob""")
    bob = host.another("bob", options="-c search_path=s")
    assert bob.rows("SELECT snowflake_next() > 0, gene_next(1) > 0, comb_uuid() IS NOT NULL") == [
        (True,) * 3
    ]
    for statement in [
        *(f"setval('snowflake__{kind}_tickets', 1)" for kind in ("plain", "gene", "uuid")),
        "nextval('snowflake__plain_tickets')",
        "snowflake__renew('snowflake__plain_tickets', snowflake__read('js'))",
        "snowflake_configure(2)",
    ]:
        bob.fails("42501", "snowflake__", f"SELECT {statement}")


def test_no_object_of_a_caller_stands_in_for_one_of_ours(host):
    """Neither one on the caller's path, nor an overload beside ours that fits the arguments better."""
    host.run("SELECT snowflake_configure(1); GRANT CREATE ON SCHEMA public TO bob")
    bob = host.another("bob")
    trap = "LANGUAGE plpgsql AS $$ BEGIN RAISE 'trap'; END $$"
    private = host.rows("""SELECT proname, proargtypes::regtype[]::text[] FROM pg_proc
                           WHERE pronamespace = 'public'::regnamespace AND pronargs > 0""")
    nearby = {
        "bigint": ["integer", "numeric"],
        "numeric": ["bigint"],
        "regclass": ["text"],
        "text": ["name"],
    }
    for name, types in private:
        for other in itertools.product(*([type, *nearby.get(type, [])] for type in types)):
            if list(other) != types and name.startswith("snowflake__"):
                bob.run(f"CREATE FUNCTION {name}({', '.join(other)}) RETURNS bigint {trap}")
    bob.run(f"""CREATE FUNCTION trap(bigint, bigint) RETURNS bigint {trap};
                CREATE OPERATOR | (FUNCTION = trap, LEFTARG = bigint, RIGHTARG = bigint);
                CREATE FUNCTION clock_timestamp() RETURNS timestamptz {trap};
                CREATE FUNCTION nextval(regclass) RETURNS bigint {trap};
                CREATE DOMAIN pg_temp.regclass AS int; CREATE DOMAIN pg_temp.jsonb AS int;
                SET search_path = public, pg_catalog""")
    host.run(f"SET search_path = public, pg_catalog; {SCRIPT} SELECT snowflake_configure(2)")
    bob.run("""SELECT snowflake_parse(id), snowflake_parse(id, 'gene'), snowflake_time(id), gene_next(id),
                      snowflake_floor(now()), snowflake_make(now(), 1, 1), gene_route(id, 2, 2), gene_hash(id),
                      snowflake_decode(snowflake_encode(id)), comb_time(comb_uuid()), comb_floor(now()),
                      comb_uuid(now()), gene_shard(id), gene_key_route(id, 2, 2), gene_key_shard(id)
               FROM snowflake_next_many(2) AS id""")
    assert bob.value("SELECT worker_id FROM snowflake_parse(snowflake_next())") == 2


def test_no_lock_is_left_by_a_call_an_error_or_a_cancel(host):
    host.run("SELECT snowflake_configure(1)")
    other = host.another("host")
    host.run("BEGIN; SELECT snowflake_next()")
    assert other.value(ADVISORY) == 0

    host.run("SAVEPOINT s; SELECT pg_sleep(0.01)")
    other.run(f"SELECT pg_advisory_lock({LOCK})")
    with in_background(host.fails, "57014", "cancel", "SELECT snowflake_next()") as call:
        wait_until_blocked(host, other)
        other.run(f"SELECT pg_cancel_backend({host.pid})")
        call.result(60)
    other.run("SELECT pg_advisory_unlock_all()")
    host.run("ROLLBACK TO s; SELECT setval('snowflake__plain_tickets', (1::bigint << 61) - 1000)")
    host.fails("2200H", "expired", "SELECT snowflake_next()")
    assert other.value(ADVISORY) == 0


def test_a_wrong_clock(box, next_id):
    host = hosted(box.blank(clock=True).start())
    host.run("SELECT snowflake_configure(1)")
    host.server.set_clock(-3 * DECADE)
    host.fails("55000", "before the layout's epoch", next_id)
    ids = []
    for offset in (0, -HOUR, HOUR, -3 * DECADE, 0):
        host.server.set_clock(offset)
        ids += host.column(f"{next_id} FROM generate_series(1, 200)")
    assert rises(ids)
    host.server.set_clock(7 * DECADE)
    host.fails("2200H", "expired", next_id)
    host.run("CREATE TABLE written ()")
    after = Session(crashed(host.server, clock=0), host.database).value(next_id)
    assert ids[-1] < after < ids[-1] + (1000 << 22)


def test_a_standby_makes_uuids_and_no_ids(box):
    host = hosted(box.blank().start())
    host.run("SELECT snowflake_configure(1)")
    standby = Session(standby_of(host.server), host.database)
    standby.fails("25006", "read-only", "SELECT snowflake_next()")
    assert standby.value("SELECT comb_uuid()").version == 7


def repeats_under_faults(box, script, wanted, until=lambda _: False):
    """How many committed IDs eight writers repeat, while the clock jumps and they are cancelled and killed."""
    server = box.blank({"log_min_error_statement": "panic"}, clock=True).start()
    host = hosted(server, script=script)
    host.run("SELECT snowflake_configure(1); CREATE TABLE made (kind int, ids bigint[])")
    seeded, total, faults, done = random.Random(25), [], itertools.count(1), threading.Event()
    repeats = "SELECT count(*) - count(DISTINCT (kind, id)) FROM made, unnest(ids) AS id"

    def write(writer):
        kind = ["snowflake_next()", "gene_next(7)"][writer % 2]
        insert = f"INSERT INTO made SELECT {writer % 2}, array_agg({kind}) FROM generate_series(1, 500) RETURNING ids"
        last = 0
        while sum(total) < wanted and not done.is_set():
            with (
                contextlib.suppress(psycopg.OperationalError),
                Session(server, host.database, "host") as session,
            ):
                while sum(total) < wanted and not done.is_set():
                    ids = session.value(insert)
                    assert script != SCRIPT or rises([last, *ids])
                    last = ids[-1]
                    total.append(len(ids))

    def fault():
        time.sleep(0.02)
        server.set_clock(seeded.choice([0, 0.003, -0.5, -HOUR, 0.5]))
        with contextlib.suppress(psycopg.OperationalError):
            server.execute(
                "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE usename = 'host' AND random() < 0.03"
            )
        if next(faults) % 30 == 0:
            server.kill_backend()
            if until(lambda: server.value(repeats, host.database)):
                done.set()

    with repeating(fault):
        concurrently(8, write)
    assert "reinitializing" in server.log()
    return server.value(repeats, host.database)


def test_eight_writers_under_faults_repeat_nothing(box, request):
    assert repeats_under_faults(box, SCRIPT, request.config.getoption("portable_ids")) == 0


@pytest.mark.slow
@pytest.mark.once
def test_they_do_without_the_lock(box):
    unlocked = SCRIPT.replace("pg_advisory_xact_lock(", "ROW(")
    assert repeats_under_faults(box, unlocked, 10_000_000, until=lambda repeats: repeats()) > 0
