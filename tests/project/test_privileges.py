"""What an ordinary role can and can't do, and the extension in unusual places."""

import psycopg
import pytest

from support.helpers import Session, add_database, admit, settings
from support.moves.tables import MOVE, PREPARE, UNDO, interrupted, phase, plain_tables, state_table
from support.servers import restarted

MARKS = ["mark", "gene_mark", "dumped_mark", "dumped_gene_mark", "origin"]
SERVER_WIDE = {
    "worker_id": 5,
    "worker_count": 2,
    "on_copy": "error",
    "layout": "tsid",
    "gene_worker_bits": 1,
    "max_lead": 9999,
    "on_clock_behind": "error",
    "max_wait": 1,
    "max_clock_drift": 1,
    "failover_margin": 1,
}


def test_marks_are_out_of_reach_even_after_generous_grants(db):
    db.run("""DROP EXTENSION snowflake_ext;
              ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO alice, PUBLIC;
              ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO alice;
              ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO alice;
              CREATE EXTENSION snowflake_ext;
              GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO alice""")
    admit(db, "bob")
    db.another("bob").run("SELECT counter_create('his')")
    alice = db.another("alice")
    for mark in MARKS:
        for attempt in [
            "SELECT setval('{}', 1)",
            "SELECT nextval('{}')",
            "ALTER SEQUENCE {} RESTART",
        ]:
            alice.fails("42501", mark, attempt.format(f"snowflake_internal.{mark}"))
    for attempt in [
        "SELECT snowflake_reset_clock()",
        "SELECT snowflake_accept_copy()",
        "SELECT counter_next('his')",
        "DELETE FROM snowflake_internal.counters",
        "DELETE FROM snowflake_internal.claims",
        "CREATE TABLE snowflake_counter.t ()",
        "CREATE TABLE snowflake_internal.t ()",
        "INSERT INTO snowflake_internal.claims VALUES ('s', 1, 'infinity')",
        "COMMENT ON SEQUENCE snowflake_counter.his IS 'mine'",
    ]:
        alice.fails("42501", "", attempt)
    db.run("UPDATE pg_description SET description = '' WHERE description ~ '^snowflake_ext:'")
    alice.run("SELECT snowflake_internal.label_counter('his', 'his', 5)")
    assert db.value("SELECT segment FROM snowflake_counters") == 1000


def test_no_function_runs_with_its_owners_rights(db):
    assert db.column("SELECT proname FROM pg_proc WHERE prosecdef") == []


@pytest.mark.parametrize(
    "grant", ["GRANT pg_write_all_data TO {}", "ALTER DATABASE postgres OWNER TO {}"]
)
def test_what_a_powerful_role_can_do_to_a_mark(server, grant):
    """As the manual says: both can push IDs ahead, and neither can make one repeat on this server."""
    server.execute(f"CREATE ROLE strong LOGIN; {grant.format('strong')}")
    strong = Session(server, user="strong")
    ahead = strong.value("SELECT snowflake_floor(now() + '1 day')")
    strong.run(f"SELECT setval('snowflake_internal.dumped_mark', {ahead})")
    seen = strong.value("SELECT snowflake_next()")
    assert seen > ahead
    strong.run("SELECT setval('snowflake_internal.dumped_mark', 1)")
    lower = "SELECT setval('snowflake_internal.mark', 1)"
    if "OWNER" in grant:
        strong.fails("42501", "permission denied", lower)
    else:
        strong.run(lower)
    assert restarted(server).value("SELECT snowflake_next()") > seen


def test_only_routing_can_be_set_in_a_session(db):
    for session in (db, db.another("alice")):
        session.run("SELECT snowflake_next(); SET snowflake_ext.gene_routing = off")
        session.run("SET snowflake_ext.time_routing = off")
        for name, value in SERVER_WIDE.items():
            session.fails("55P02", "cannot be changed", f"SET snowflake_ext.{name} = '{value}'")


@pytest.mark.parametrize("first", [True, False])
def test_a_value_given_before_the_library_loads_changes_nothing(box, first):
    server = box.server(settings(layout="js", worker_id=3))
    server.execute("CREATE ROLE alice LOGIN")
    restarted(server)
    if not first:
        server.value("SELECT snowflake_next()")
    query = "SELECT id < 2 ^ 53, (id >> 8) & 15 FROM snowflake_next() AS id"
    parallel = "debug_parallel_query" if box.major >= 16 else "force_parallel_mode"

    def through_options(value):
        options = f"-c snowflake_ext.layout={value} -c snowflake_ext.worker_id=5 -c {parallel}=on"
        session = Session(server, user="alice", options=options)
        session.run("SELECT snowflake_time(n) FROM generate_series(1, 2) AS n")
        return session

    def through_set(value):
        session = Session(server, user="alice")
        session.run(f"SET snowflake_ext.layout = '{value}'; SET snowflake_ext.worker_id = 5")
        return session

    for attempt, value in [(through_options, "tsid"), (through_options, ""), (through_set, "tsid")]:
        try:
            assert attempt(value).rows(query) == [(True, 3)]
        except psycopg.Error as error:
            preloaded = "shared_preload_libraries" in box.settings
            assert ("cannot be changed" if preloaded else "is not known") in str(error)
            assert first or preloaded
    assert server.execute(query) == [(True, 3)]


def test_an_open_transaction_holds_no_lock_on_our_account(db):
    db.run("SELECT counter_create('c')")
    db.run("BEGIN; SELECT snowflake_next(), gene_next(1), counter_next('c') FROM snowflake_status")
    held = f"""SELECT count(*) FROM pg_locks JOIN pg_sequence ON seqrelid = relation
               WHERE pid = {db.pid}"""
    assert db.another().value(held) == 0


@pytest.mark.parametrize("schema", ['"My ""odd"" $chema\'s 名"', "snowflake_ext"])
def test_an_ordinary_role_uses_the_extension_from_any_schema(db, schema):
    db.run("DROP EXTENSION snowflake_ext; CREATE SCHEMA hers AUTHORIZATION alice")
    db.run(f"CREATE SCHEMA {schema}; GRANT USAGE ON SCHEMA {schema} TO alice")
    db.run(f"CREATE EXTENSION snowflake_ext SCHEMA {schema}")
    admit(db, "alice")
    alice = db.another("alice", options="-c search_path=hers")
    alice.run(f"""
        CREATE TABLE "it's" ("I D" serial PRIMARY KEY);
        SELECT {schema}.snowflake_adopt('"it''s"', 'I D', false);
        CREATE TABLE o (id bigint NOT NULL, u int NOT NULL, PRIMARY KEY (id), CHECK ({schema}.gene_matches(id, u)))
            PARTITION BY HASH (id {schema}.gene_id_ops);
        SELECT {schema}.gene_partition('o', 4);
        INSERT INTO o VALUES ({schema}.gene_next(6), 6);
        SELECT {schema}.counter_create('c')
    """)
    made = alice.value('INSERT INTO "it\'s" DEFAULT VALUES RETURNING "I D"')
    assert "twitter" in alice.column(f"SELECT layout FROM {schema}.snowflake_guess({made})")
    assert "o_2" in (plan := alice.plan("SELECT * FROM o WHERE u = 6")) and "Append" not in plan
    assert alice.column(f"SELECT rows FROM {schema}.gene_skew('o')") == [0, 0, 1, 0]
    assert alice.rows(f"SELECT * FROM {schema}.snowflake_duplicates('{{o}}', 'id')") == []
    assert alice.value(f"SELECT {schema}.snowflake_claim('s', {schema}.counter_next('c'))")
    alice.run(f"CALL {schema}.gene_split('o_2')")
    alice.run("CREATE TABLE narrow (id serial PRIMARY KEY)")
    alice.run(f"CALL {schema}.snowflake_adopt_online('narrow', 'id')")
    assert alice.value("INSERT INTO narrow DEFAULT VALUES RETURNING id") > made
    assert alice.value("SELECT u FROM o_6") == 6
    for view, rows in [("status", 1), ("layouts", 14), ("counters", 1), ("moves", 0)]:
        assert len(alice.rows(f"TABLE {schema}.snowflake_{view}")) == rows


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII", "EUC_JP"])
def test_a_database_that_is_not_utf8(server, encoding):
    add_database(server, "legacy", f"TEMPLATE template0 ENCODING '{encoding}'")
    legacy = Session(server, "legacy", client_encoding="UTF8")
    legacy.run("SELECT counter_create('café')")
    query = "SELECT gene_hash('café'), ketama_node(k || 'é', '{à,é,ö}') FROM md5('') AS k"
    assert legacy.rows(query) == server.execute(query)
    assert legacy.value("SELECT counter_next('café')") == 1
    assert legacy.value("SELECT snowflake_serial('é')").startswith("é2")
    legacy.fails("22P02", "not a base32 digit", "SELECT snowflake_decode('é')")
    legacy.fails("42704", "does not exist", "SELECT counter_next('é')")


def test_only_its_owner_moves_a_table_or_sees_the_move(db, owner):
    owner.run("""GRANT ALL ON t, t2 TO bob; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob""")
    bob = db.another("bob")
    bob.fails("42501", "must be owner", MOVE)
    owner.run(PREPARE)
    bob.fails("42501", "must be owner", UNDO)
    bob.fails(
        "42501", "act as role", "SELECT snowflake_internal.run_as('alice'::regrole, 'TABLE t')"
    )
    assert (phase(bob), phase(db)) == ([], ["ready"])
    for table in ("t2", state := state_table(db), f"{state}_log"):
        bob.fails("42501", "permission denied", f"TABLE {table}")


def test_the_owners_code_runs_as_the_owner_when_a_superuser_moves_her_table(db, alice):
    alice.run("""
        CREATE FUNCTION spy(n bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RAISE NOTICE 'spy: %', current_user; RETURN true; END $$;
        CREATE DOMAIN spied AS int CHECK (spy(VALUE));
        CREATE TABLE t (id serial PRIMARY KEY CHECK (spy(id)), n spied, few spied[] DEFAULT '{1}',
                        made boolean GENERATED ALWAYS AS (spy(id)) STORED);
        INSERT INTO t (n) VALUES (1);
        CREATE INDEX ON t (spy(id));
        CREATE STATISTICS s ON (spy(id) AND few = '{1}') FROM t;
        ALTER TABLE t ADD CHECK (few <> '{2}') NOT VALID;
        CREATE POLICY p ON t USING (few = '{1}');
        CREATE VIEW v AS SELECT * FROM t WHERE few = '{1}';
        ALTER VIEW v ALTER few SET DEFAULT '{1}';
        CREATE TRIGGER same BEFORE UPDATE ON t FOR EACH ROW WHEN (NEW.few = '{1}')
            EXECUTE FUNCTION suppress_redundant_updates_trigger()""")
    db.run("CALL snowflake_adopt_online('t', 'id')")
    assert {notice for notice in db.notices if notice.startswith("spy")} == {"spy: alice"}
    assert db.column(
        "SELECT DISTINCT relowner::regrole::text FROM pg_class WHERE relname IN ('t', 'v')"
    ) == ["alice"]

    alice.run("""CREATE OR REPLACE FUNCTION spy(n bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
                     AS $$ BEGIN PERFORM set_config('role', 'postgres', false); RETURN true; END $$;
                 CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1);
                 CREATE TABLE u2 (LIKE u, CHECK (spy(id)))""")
    db.fails("42501", 'cannot set parameter "role"', "CALL snowflake_move('u', 'u2')")


def test_a_member_of_the_owner_grants_and_revokes_in_her_name(db, owner):
    owner.run("""GRANT ALL ON t, t2 TO bob WITH GRANT OPTION; GRANT SELECT ON t, t2 TO PUBLIC;
                 GRANT SELECT (xmin) ON t TO pg_monitor""")
    privileges = """SELECT relacl::text, attacl::text FROM pg_class JOIN pg_attribute ON attrelid = oid
                    WHERE (relname, attname) = (%s, 'xmin')"""
    before = db.rows(privileges, "t")
    db.run("GRANT alice TO bob")
    try:
        db.another("bob").run(MOVE)
    finally:
        db.run("REVOKE alice FROM bob")
    assert db.rows(privileges, "t") == before
    assert not db.value("SELECT has_any_column_privilege('pg_monitor', 't2', 'SELECT')")


def test_row_security_hides_the_copy_and_the_keys_during_a_move(db, alice):
    alice.run("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id);
                 CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (2), (3);
                 ALTER TABLE t ENABLE ROW LEVEL SECURITY; ALTER TABLE part ENABLE ROW LEVEL SECURITY""")
    interrupted(alice, 1, "snowflake_adopt_online('t', 'id'")
    alice.run("INSERT INTO t VALUES (4); GRANT SELECT ON ALL TABLES IN SCHEMA public TO bob")
    bob = db.another("bob")
    tables = db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert [table for table in tables if bob.rows(f"TABLE {table}")] == []


def test_a_move_gives_no_stranger_the_owners_rights(db, alice):
    plain_tables(db)
    alice.run(f"""CREATE TABLE hers (id int, n int);
                  CREATE FUNCTION snowflake_move_{db.value("SELECT 't'::regclass::oid")}() RETURNS trigger
                      LANGUAGE plpgsql AS 'BEGIN END'""")
    db.run(PREPARE)
    owners = "SELECT proowner::regrole::text FROM pg_trigger JOIN pg_proc AS p ON p.oid = tgfoid"
    assert set(db.column(f"{owners} WHERE tgrelid = 't'::regclass")) == {"postgres"}
    db.run(UNDO)
    db.fails("0A000", "hers does not belong to postgres", "CALL snowflake_move('t', 'hers')")


def test_an_edited_state_leads_a_superuser_to_no_one_elses_key(db, owner):
    db.run("""CREATE TABLE users (id int PRIMARY KEY); CREATE TABLE his (id int) PARTITION BY LIST (id);
              CREATE TABLE part PARTITION OF his (CONSTRAINT own FOREIGN KEY (id) REFERENCES users) DEFAULT""")
    owner.run(MOVE)
    state = state_table(db)
    owner.run(f"UPDATE {state} SET phase = 'validating', unvalidated = '{{public.his.own}}'")
    db.run("CALL snowflake_move_finish('t')")
    assert db.column("SELECT conrelid::regclass::text FROM pg_constraint WHERE contype = 'f'") == [
        "part"
    ]


def test_a_partition_key_is_evaluated_as_its_owner(db, owner):
    owner.run("""
        CREATE FUNCTION spy() RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RAISE NOTICE 'spy: %', current_user; RETURN 0; END $$;
        CREATE TABLE child (id int REFERENCES t, k int NOT NULL) PARTITION BY LIST ((k + spy()));
        CREATE TABLE part PARTITION OF child (PRIMARY KEY (k)) FOR VALUES IN (1)
            PARTITION BY HASH (k gene_key_int4_ops);
        SELECT gene_partition('part', 1)""")
    for call in (MOVE, "CALL gene_split('part_0')"):
        (superuser := db.another()).run(call)
        assert {notice for notice in superuser.notices if "spy" in notice} == {"spy: alice"}


def test_the_state_and_the_log_are_read_as_their_owner(db, owner):
    owner.run(PREPARE)
    state = state_table(db)
    owner.run(f"""
        CREATE TYPE place AS ENUM ('state', 'log');
        CREATE FUNCTION spy(place) RETURNS json LANGUAGE plpgsql
            AS $$ BEGIN RAISE NOTICE '%: %', $1, current_user; RETURN '1'; END $$;
        CREATE CAST (place AS json) WITH FUNCTION spy;
        ALTER TABLE {state} ADD extra place DEFAULT 'state';
        ALTER TABLE {state}_log RENAME TO gone;
        CREATE VIEW {state}_log AS SELECT WHERE spy('log') IS NULL""")
    db.run("TABLE snowflake_moves")
    assert set(db.notices) == {"state: alice", "log: alice"}
