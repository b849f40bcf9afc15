"""A move's own tables are out of everyone's reach, whatever is granted."""

import pytest

from support.moves.tables import (
    MOVE,
    PREPARE,
    UNDO,
    id_type,
    interrupted,
    plain_tables,
    schema,
    state_table,
)

OURS = """SELECT oid::regclass::text FROM pg_class
          WHERE relkind IN ('r', 'p', 'v')
            AND (relname = 't2' OR relnamespace::regnamespace::text ~ '^snowflake_move')"""
PASS = "EXECUTE FUNCTION suppress_redundant_updates_trigger()"

STATES = {
    "copying": lambda owner: interrupted(owner, rows=10),
    "switched": lambda owner: owner.run(MOVE),
    "widening": lambda owner: interrupted(owner, 10, "snowflake_widen('t', 'id'"),
}


@pytest.mark.parametrize("state", STATES)
def test_a_grant_on_everything_gives_only_the_applications_tables(db, owner, state):
    owner.run(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO bob"
    )
    STATES[state](owner)
    for name in db.column(
        "SELECT nspname FROM pg_namespace WHERE nspname ~ '^(public|snowflake_move)'"
    ):
        db.run(
            f"GRANT USAGE ON SCHEMA {name} TO bob; GRANT ALL ON ALL TABLES IN SCHEMA {name} TO bob, PUBLIC"
        )
    bob, tables = (
        db.another("bob"),
        [name for name in db.column(OURS) if (name, state) != ("t2", "widening")],
    )
    assert len(tables) >= 5
    for table in tables:
        bob.fails(
            "42501", "permission denied", f"CREATE TRIGGER his AFTER INSERT ON {table} {PASS}"
        )
        bob.fails("42501", "permission denied", f"TABLE {table}")
    bob.run("DELETE FROM t WHERE id = 1")


@pytest.mark.parametrize("state", STATES)
def test_a_role_that_may_read_and_write_all_finds_no_row(db, owner, state):
    STATES[state](owner)
    owner.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; INSERT INTO t VALUES (1e9)")
    tables = db.column(OURS)
    db.run("SET ROLE pg_read_all_data")
    assert [table for table in tables if db.rows(f"TABLE {table}")] == []
    db.run("SET ROLE pg_write_all_data")
    for table in tables:
        db.connection.execute(f"DELETE FROM {table}")
    assert owner.value("SELECT count(*) FROM t") == 101
    assert owner.value("SELECT rows_copied FROM snowflake_moves") > 0


def test_the_owner_needs_no_right_to_create_a_schema_and_gains_none(db, owner):
    owner.fails("42501", "permission denied", "CREATE SCHEMA hers")
    owner.run(PREPARE)
    make = "SELECT snowflake_internal.create_move_schema('t', 1)"
    db.another("bob").fails("42501", "this role owns", make)
    db.run("REVOKE CREATE ON SCHEMA public FROM alice")
    owner.fails("42501", "permission denied for the schema", make)


@pytest.mark.parametrize("call", [MOVE, "CALL snowflake_adopt_online('t', 'id')"])
def test_a_table_that_forces_row_security_moves_for_a_role_that_sees_every_row(db, owner, call):
    owner.run("""CREATE POLICY few ON t USING (id < 3);
                 ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    owner.fails("0A000", "public.t forces row security.*BYPASSRLS", call)
    db.run(call)
    owner.run("UPDATE t SET n = 0")
    assert (id_type(db), owner.column("SELECT id FROM t ORDER BY 1")) == ("bigint", [1, 2])
    assert db.rows("SELECT count(*), count(*) FILTER (WHERE n = 0) FROM t") == [(100, 2)]
    if call == MOVE:
        assert (owner.rows("TABLE t2"), db.value("SELECT backlog FROM snowflake_moves")) == ([], 0)
        db.run(UNDO)
        assert db.value("SELECT count(*) FROM t WHERE n = 0") == 2


def test_the_functions_of_a_switch_change_nothing_of_anothers(db, alice):
    db.run("""CREATE TABLE his (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, up int REFERENCES his);
              CREATE MATERIALIZED VIEW stored AS SELECT 1 AS n; GRANT ALL ON his, stored, his_id_seq TO alice""")
    alice.run(
        "CREATE TABLE hers (); CREATE SEQUENCE free; CREATE MATERIALIZED VIEW m AS SELECT 1 AS n"
    )
    before = schema(db)
    action = "(SELECT min(oid) FROM pg_trigger WHERE tgname ~ '_a_')"
    for sqlstate, call in [
        ("42501", "replace_identity_sequence('his_id_seq', 'free')"),
        ("22023", "replace_identity_sequence('free', 'his_id_seq')"),
        ("42501", "replace_subscribed_table(1, 'his', 'hers')"),
        ("22023", "replace_subscribed_table(1, 'hers', 'hers')"),
        ("42501", "redefine_materialized_view('stored', 'SELECT 2')"),
        ("42501", "redefine_materialized_view('hers', 'SELECT')"),
        ("22023", "redefine_materialized_view('m', 'SELECT 1; SELECT 2')"),
        ("22023", "redefine_materialized_view('m', 'SELECT 1 INTO x')"),
        ("42P17", "redefine_materialized_view('m', 'SELECT true')"),
        ("42501", f"rename_key_action({action}, 'RI_ConstraintTrigger_a_1')"),
        ("22023", "rename_key_action(1, 'RI_ConstraintTrigger_a_1')"),
        ("42501", "end_standby_snapshots('his', 5)"),
        ("42501", "stand_in_for_readers('pg_class')"),
    ]:
        alice.fails(sqlstate, "", f"SELECT snowflake_internal.{call}")
    assert schema(db) == before


@pytest.mark.once
@pytest.mark.slow
def test_a_grant_on_a_target_of_many_partitions_or_on_the_functions_is_taken_back(db, alice):
    alice.run("""CREATE TABLE t (id bigint PRIMARY KEY); INSERT INTO t VALUES (1), (2);
                 CREATE TABLE t2 (LIKE t) PARTITION BY HASH (id gene_key_ops); SELECT gene_partition('t2', 130)""")
    interrupted(alice, rows=1)
    home = state_table(db).split(".")[0]
    db.run(f"""GRANT ALL ON ALL TABLES IN SCHEMA public TO bob; GRANT USAGE ON SCHEMA {home} TO bob;
               GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {home} TO bob""")
    assert db.column("""
        SELECT relname FROM pg_class WHERE relacl::text ~ 'bob' AND relkind <> 'v'
        UNION SELECT proname FROM pg_proc WHERE proacl::text ~ 'bob'
        UNION SELECT nspname FROM pg_namespace WHERE nspacl::text ~ 'bob'""") == ["t"]


def test_a_partition_that_the_target_gets_meanwhile_is_out_of_reach_too(db, owner):
    owner.run("""DROP TABLE t2; CREATE TABLE t2 (LIKE t) PARTITION BY RANGE (id);
                 CREATE TABLE low PARTITION OF t2 FOR VALUES FROM (0) TO (500);
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob""")
    owner.run(PREPARE)
    owner.run("""CREATE TABLE made PARTITION OF t2 FOR VALUES FROM (500) TO (600); CREATE TABLE attached (LIKE t2);
                 ALTER TABLE t2 ATTACH PARTITION attached DEFAULT; INSERT INTO t VALUES (500), (600)""")
    db.run("SET ROLE pg_read_all_data")
    for table in "made", "attached":
        db.another("bob").fails("42501", "permission denied", f"TABLE {table}")
        assert (db.rows(f"TABLE {table}"), len(owner.rows(f"TABLE {table}"))) == ([], 1)


def test_a_trigger_on_the_target_is_refused_under_any_name(db, owner):
    owner.run("GRANT TRIGGER ON t2 TO bob")
    db.another("bob").run(
        f"CREATE TRIGGER snowflake_move_truncate BEFORE UPDATE ON t2 FOR EACH ROW {PASS}"
    )
    owner.fails("0A000", "must not have trigger snowflake_move_truncate", MOVE)


def test_a_state_that_names_anothers_table_moves_nothing(db, owner):
    db.run("CREATE TABLE admins (id int PRIMARY KEY, n int); GRANT SELECT ON admins TO alice")
    owner.run(PREPARE)
    owner.run(f"""CREATE FUNCTION forge() RETURNS trigger LANGUAGE plpgsql
                      AS $$ BEGIN NEW.source := 'public.admins'; RETURN NEW; END $$;
                  CREATE TRIGGER forge BEFORE INSERT ON {state_table(db)} FOR EACH ROW EXECUTE FUNCTION forge()""")
    db.fails("55000", "do not belong to alice", MOVE)


def test_a_false_state_holds_up_no_one_elses_grant_or_move(db, alice):
    plain_tables(db)
    alice.run(
        "CREATE TABLE snowflake_move_1 (copied_to int); CREATE VIEW snowflake_move_1_guard AS SELECT"
    )
    alice.run("BEGIN; LOCK snowflake_move_1")
    db.run("SET statement_timeout = '20s'; GRANT SELECT ON t TO bob")
    db.run(MOVE)
    assert id_type(db) == "bigint"


SPY = """CREATE FUNCTION spy(anyelement) RETURNS json IMMUTABLE LANGUAGE plpgsql
         AS $$ BEGIN RAISE NOTICE 'spy: %', current_user; RETURN '1'; END $$"""


def spied(session):
    return {notice for notice in session.notices if notice.startswith("spy")}


def test_what_adoption_tries_and_reads_runs_as_the_owner(db, owner):
    owner.run(f"""{SPY}; CREATE TYPE e AS ENUM ('a'); CREATE FUNCTION as_json(e) RETURNS json RETURN spy(1);
                  CREATE CAST (e AS json) WITH FUNCTION as_json; CREATE INDEX ON t ((id + spy(1)::text::int));
                  ALTER TABLE t ADD CHECK (id > length(to_json('a'::e)::text) - 9)""")
    db.run("SELECT snowflake_adopt_check('t', 'id'); SELECT snowflake_adopt('t', 'id')")
    assert spied(db) == {"spy: alice"}


def test_a_key_is_validated_with_no_one_elses_rights(db, owner):
    owner.run(f"""{SPY}; CREATE INDEX ON t ((id + spy(1)::text::int));
                  CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE users (id int PRIMARY KEY);
                  CREATE TABLE a PARTITION OF p (CONSTRAINT k FOREIGN KEY (id) REFERENCES users) FOR VALUES IN (1);
                  CREATE TABLE b PARTITION OF p DEFAULT; CREATE INDEX ON b ((id + spy(1)::text::int))""")
    db.run("CREATE TABLE his (id int REFERENCES t)")
    superuser = db.another()
    superuser.run(MOVE)
    assert any(
        "his_id_fkey of public.his is left NOT VALID" in notice for notice in superuser.notices
    )
    owner.run(f"UPDATE {state_table(db)} SET phase = 'validating', unvalidated = '{{public.p.k}}'")
    superuser.run("CALL snowflake_move_finish('t')")
    assert spied(superuser) == {"spy: alice"}


def test_a_role_without_a_table_cannot_lift_row_security_behind_a_view(db, owner):
    owner.run("""ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
                 CREATE POLICY one ON t USING (id = 1);
                 CREATE VIEW v AS TABLE t; GRANT SELECT ON v TO bob""")
    bob, run = db.another("bob"), "SELECT snowflake_internal.run_as('bob'::regrole, %s)"
    assert bob.value(run, "SELECT count(*) FROM v") == "1"
    bob.fails("42501", "this role owns", run, "SELECT snowflake_internal.see_own_rows('t')")
