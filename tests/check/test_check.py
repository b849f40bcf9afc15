"""snowflake_check() as a whole, and what it says of the server and the extension."""

import threading

import pytest

from support.checking import CHECK, assert_finds, assert_well
from support.helpers import Session, gene_table, repeating, settings
from support.manual import code_blocks
from tools.releases import VERSION
from tools.staging import staged_directory
from tools.system import wait_until

# A fault for each check that looks at tables.
TROUBLE = """
    CREATE TABLE "It's" ("I D" bigint PRIMARY KEY DEFAULT {0}.snowflake_next());
    INSERT INTO "It's" VALUES ({0}.snowflake_floor(now() + '1 hour'));
    CREATE TABLE refs (a integer REFERENCES "It's", "it's_id" integer);
    CREATE TABLE genes (id bigint DEFAULT {0}.snowflake_next(), u bigint)
        PARTITION BY HASH (id {0}.gene_id_ops);
    SELECT {0}.gene_partition('genes', 1);
    CREATE TABLE ranges (id bigint DEFAULT {0}.snowflake_next()) PARTITION BY RANGE (id)"""
FOUND = [
    ("error", 'public."It\'s"."I D"', "made again"),
    ("error", "public.ranges", "no partition"),
    ("error", "public.refs.a", "too small"),
    ("warning", "public.genes", "no CHECK"),
    ("warning", "public.genes.id", "carry no gene"),
    ("warning", 'public.refs."it\'s_id"', "named like"),
]


def test_the_tables_of_the_readme_are_well(box):
    server = box.blank(settings(worker_id=None)).start()
    server.psql("".join(code_blocks("README.md", "sql")))
    session = Session(server)
    assert session.value("SELECT count(*) FROM purchases") == 1
    assert_well(session)


def test_a_worker_id_that_is_unset_or_too_large(box):
    server = box.server(settings(worker_id=None))
    server.execute("CREATE TABLE t (id bigint DEFAULT gene_next(1))")
    assert_finds(Session(server), ("error", "server", "cannot make IDs: worker ID is not set.*SET"))
    server.reload(settings(worker_id=1020, worker_count=8))
    assert_finds(
        Session(server),
        ("error", "server", "cannot make IDs: .* allows 0 to 1023"),
        ("error", "server", "cannot make gene IDs: .* allows 0 to 15"),
    )
    server.reload(settings(worker_id=8))
    assert_well(Session(server))


@pytest.mark.parametrize(
    "use",
    [
        "SELECT gene_next(1)",
        "CREATE TABLE t (id bigint DEFAULT gene_next(1))",
        "CREATE TABLE t (id bigint, u bigint, CHECK (gene_matches(id, u)))",
    ],
)
def test_what_stops_gene_ids_counts_only_where_they_are_used(box, use):
    server = box.server(settings(worker_id=16))
    assert_well(Session(server))
    server.reload(settings(worker_id=15))
    server.execute(use)
    server.reload(settings(worker_id=16))
    assert_finds(Session(server), ("error", "server", "cannot make gene IDs.*gene_worker_bits"))
    server.reload(settings(gene_worker_bits=5))
    assert_well(Session(server))


def test_a_layout_that_is_not_known_is_a_finding_and_no_failure(box, server):
    server.execute(TROUBLE.format("public"))
    server.stop()
    server.settings |= settings(layout="nonsense")
    if "shared_preload_libraries" in box.settings:
        server.settings["shared_preload_libraries"] = ""
    errors = f"{CHECK} WHERE severity = 'error'"
    assert_finds(Session(server.start()), FOUND[2], ("error", "server", "not known"), query=errors)


@pytest.mark.parametrize("on_copy", ["warn", "error"])
def test_a_copy_is_reported_once(box, on_copy):
    original = box.server(settings(on_copy=on_copy))
    original.execute("SELECT snowflake_next(), gene_next(1)")
    copy = Session(original.backup().start())
    assert_finds(copy, ("error", "server", r"a copy of \S+:5432.*snowflake_accept_copy"))
    assert_well(Session(original))
    copy.run("SELECT snowflake_accept_copy()")
    assert_well(copy)


def test_a_standby_and_its_promotion(box):
    primary = box.server()
    primary.execute("SELECT snowflake_next()")
    standby = primary.standby().start()
    for server in (primary, standby):
        assert_well(Session(server))

    standby.reload(settings(worker_id=1024))
    assert_finds(Session(standby), ("error", "server", "a promotion would leave it unable"))
    standby.reload(settings(worker_id=1))
    standby.promote()
    assert_well(Session(standby))


def test_a_jump_of_the_clock_that_ids_ignore(server):
    server.value("SELECT snowflake_next()")
    server.set_clock(100.5 * 86400)
    assert_finds(Session(server), ("warning", "server", "jumped 100 days.*snowflake_reset_clock"))
    server.execute("SELECT snowflake_reset_clock()")
    assert_well(Session(server))


def test_a_layout_near_its_end(box):
    server = box.server(settings(max_clock_drift=2**31 - 1), clock=True)
    left = float(
        server.value("SELECT extract(epoch FROM expires_at - now()) FROM snowflake_status")
    )
    year = 365.25 * 86400
    server.set_clock(left - 5.1 * year)
    assert_well(Session(server))
    server.set_clock(left - 4.9 * year)
    assert_finds(Session(server), ("warning", "server", "will expire at 2080.*more time bits"))
    server.set_clock(left + year)
    assert_finds(Session(server), ("error", "server", "layout expired at 2080"))
    server.reload(settings(layout="discord"))
    assert_finds(Session(server), ("warning", "server", "will expire at 2084"))
    server.reload(settings(layout="sonyflake"))
    assert_well(Session(server))


def test_a_database_that_is_older_than_the_library(db):
    claim = "UPDATE pg_extension SET extversion = %s WHERE extname = 'snowflake_ext'"
    db.run(claim, "0.1.10")
    assert_finds(db, ("warning", "extension", f"version 0.1.10, .* {VERSION}.*UPDATE"))
    for version in [VERSION, f"{VERSION}-patched"]:
        db.run(claim, version)
        assert_well(db)


def test_a_library_that_is_older_than_the_installed_files(spare_box):
    session = Session(spare_box.server())
    shared = staged_directory(spare_box.pg_config, "--sharedir", spare_box.stage)
    control = shared / "extension/snowflake_ext.control"
    control.write_text(control.read_text().replace(VERSION, "0.100.0"))
    assert_finds(session, ("warning", "extension", f"{VERSION}, but 0.100.0 .*Connect again"))
    spare_box.install()
    assert_well(session)


def test_tables_are_checked_on_a_standby_and_in_a_read_only_transaction(box):
    primary = box.server(settings(worker_count=2))
    primary.execute(TROUBLE.format("public"))
    primary.execute("CREATE UNLOGGED TABLE u (id bigint PRIMARY KEY DEFAULT snowflake_next())")
    standby = primary.standby().start()
    assert_finds(Session(standby), *FOUND)
    assert_finds(Session(primary), *FOUND, query=f"BEGIN READ ONLY; {CHECK}")


def test_an_ordinary_role_with_the_extension_in_any_schema(db):
    schema = '"My ""odd"" $chema\'s 名"'
    db.run(f"DROP EXTENSION snowflake_ext; CREATE SCHEMA {schema}")
    db.run(f"CREATE EXTENSION snowflake_ext SCHEMA {schema}; {TROUBLE.format(schema)}")
    db.run(f"GRANT USAGE ON SCHEMA {schema} TO alice")
    query = f"SELECT * FROM {schema}.snowflake_check()"
    assert_finds(db, *FOUND, query=query)
    alice = db.another("alice", options="-c standard_conforming_strings=off")
    assert_finds(alice, *FOUND[1:], query=query)


def test_none_of_a_users_code_runs(db):
    db.run("""
        CREATE FUNCTION trap() RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 1; END';
        CREATE DOMAIN id AS bigint DEFAULT snowflake_next() + trap() CHECK (VALUE > trap());
        CREATE TABLE t (id id PRIMARY KEY);
        CREATE INDEX ON t (id, (id + trap())) WHERE id > trap();
        INSERT INTO t VALUES (snowflake_floor(now() + '1 hour'));
        CREATE TABLE g (id bigint, u bigint, CHECK (gene_matches(id, u) AND u > trap()))
            PARTITION BY HASH ((u + trap()) gene_key_ops);
        SELECT gene_partition('g', 1);
        CREATE OR REPLACE FUNCTION trap() RETURNS bigint LANGUAGE plpgsql IMMUTABLE
            AS 'BEGIN RAISE division_by_zero; END';
        CREATE FUNCTION lower(name) RETURNS text RETURN trap()::text;
        CREATE FUNCTION unnest(smallint[]) RETURNS smallint RETURN trap()""")
    fresh = db.another(options="-c search_path=public,pg_catalog")
    assert_finds(
        fresh, ("error", "public.t.id", "made again"), ("warning", "public.g", "expression")
    )


def test_a_locked_table_is_skipped_and_said_to_be(db):
    db.run(TROUBLE.format("public"))
    gene_table(db, "orders", "order_id", 4, "PRIMARY KEY (order_id)")
    other = db.another()
    other.run("""BEGIN; LOCK "It's", refs, genes, ranges, orders""")
    db.run("SET statement_timeout = '20s'")
    locked = [("warning", f"public.{t}", "has locked") for t in ['"It\'s"', "genes", "orders"]]
    assert_finds(db, *FOUND[1:3], *locked[:2], FOUND[4], locked[2], FOUND[5])
    other.run("""ROLLBACK; BEGIN; REINDEX TABLE "It's" """)
    assert_finds(db, *FOUND[1:3], locked[0], *FOUND[3:])
    other.run("""ROLLBACK; BEGIN; LOCK "It's", orders IN EXCLUSIVE MODE""")
    assert_finds(db, *FOUND)


def test_no_lock_is_kept_on_a_users_table(db):
    db.run(TROUBLE.format("public"))
    gene_table(db, "orders", "order_id", 64, "PRIMARY KEY (order_id)")
    assert_finds(db, *FOUND, query=f"BEGIN ISOLATION LEVEL SERIALIZABLE; {CHECK}")
    held = """SELECT relname FROM pg_locks JOIN pg_class ON oid = relation
              WHERE relnamespace = 'public'::regnamespace AND pid = pg_backend_pid()"""
    assert db.column(held) == []


@pytest.mark.slow
def test_tables_may_come_and_go_meanwhile(db):
    other = db.another()
    other.run("SET synchronous_commit = off")
    keep_tables = threading.Lock()

    def churn():
        other.run(TROUBLE.format("public"))
        other.run("CREATE INDEX ON genes (id)")
        other.run("CREATE TABLE part PARTITION OF ranges FOR VALUES FROM (0) TO (9)")
        with keep_tables:
            other.run("""DROP TABLE "It's", refs, genes, ranges""")

    with repeating(churn) as is_running:
        for _ in range(50):
            db.run(CHECK)
        # A slow check may never end within the life of one set of tables.
        with keep_tables:
            small = f"{CHECK} WHERE problem ~ 'too small'"
            wait_until(lambda: not is_running() or db.rows(small), "it sees the tables")
    assert_well(db)


def test_the_temporary_tables_of_other_sessions_are_left_out(db):
    other = db.another()
    other.run(TROUBLE.format("public").replace("CREATE TABLE", "CREATE TEMP TABLE"))
    assert len(other.rows(CHECK)) == len(FOUND)
    assert_well(db)


def test_the_functions_behind_it_take_any_argument(db):
    db.run(TROUBLE.format("public"))
    db.run("""CREATE INDEX ON genes (id); CREATE INDEX ON "It's" USING hash ("I D");
              CREATE INDEX ON "It's" (("I D" + 1)); CREATE INDEX ON refs (a)""")
    everything = "(SELECT oid FROM pg_class UNION VALUES (0::oid), (4000000000)) AS any_oid"
    read = f"""SELECT oid::regclass::text FROM {everything}, snowflake_internal.highest_above(oid, -1)
               WHERE highest IS NOT NULL"""
    assert db.column(read) == ['"It\'s_pkey"']
    causes = f"SELECT DISTINCT cause FROM {everything}, snowflake_internal.pruning_hindrance(oid)"
    assert set(db.column(causes)) == {"key", "check", None}
    ends = """SELECT snowflake_internal.last_id_at('-infinity', false),
                     snowflake_internal.last_id_at('infinity', true),
                     snowflake_internal.time_of_id(-1, false) = snowflake_time(0, 'twitter')"""
    assert db.rows(ends) == [(2**22 - 1, 2**63 - 1, True)]
