"""Counters beside plain SQL on their sequences, and beside users' event triggers."""

import pytest

from support.helpers import Session, admit, event_trigger, held_up
from support.manual import code_blocks
from support.servers import crashed

LOGGER = """
    CREATE TABLE ddl_log (tag text, role name, object text);
    GRANT ALL ON ddl_log TO PUBLIC;
    CREATE FUNCTION log_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO ddl_log
        SELECT tg_tag, current_user, min(object_identity) FROM pg_event_trigger_ddl_commands();
    END $$;
    CREATE EVENT TRIGGER log_ddl ON ddl_command_end EXECUTE FUNCTION log_ddl();
"""


def values(db, count):
    return db.column(f"SELECT counter_next('c') FROM generate_series(1, {count})")


def alter(db, options):
    db.run(f"ALTER SEQUENCE snowflake_counter.c {options}")


@pytest.mark.parametrize("has_default_privileges", [False, True])
def test_event_triggers_run_as_the_caller_with_the_callers_path(db, has_default_privileges):
    admit(db, "alice")
    alice = db.another("alice")
    if has_default_privileges:
        alice.run("ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO bob, PUBLIC")
        alice.run("ALTER DEFAULT PRIVILEGES REVOKE ALL ON SEQUENCES FROM alice")
    db.run(LOGGER)
    assert alice.value("SELECT counter_create('c'); SELECT counter_next('c')") == 1
    db.another("bob").fails("42501", "permission denied", "SELECT counter_next('c')")
    alice.run("SELECT counter_drop('c')")
    logged = db.rows("TABLE ddl_log")
    assert logged[0] == ("CREATE SEQUENCE", "alice", "snowflake_counter.c")
    assert logged[-1] == ("DROP SEQUENCE", "alice", None)
    assert {role for _, role, _ in logged} == {"alice"}


def test_a_temporary_table_gets_no_code_run_as_superuser(db):
    admit(db, "alice")
    alice = db.another("alice")
    alice.run("""
        CREATE TEMP TABLE ddl_log (tag text, role name, object text);
        CREATE FUNCTION pg_temp.tell() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN RAISE NOTICE '%', current_user; RETURN NEW; END $$;
        CREATE TRIGGER tell BEFORE INSERT ON ddl_log FOR EACH ROW EXECUTE FUNCTION pg_temp.tell()
    """)
    db.run(LOGGER)
    alice.run("SELECT counter_create('c'), counter_create('c', 1, 5), counter_drop('c')")
    assert set(alice.notices) == {"alice"}


@pytest.mark.parametrize(
    ("event", "tag"),
    [
        ("ddl_command_start", "CREATE SEQUENCE"),
        ("ddl_command_end", "CREATE SEQUENCE"),
        ("ddl_command_end", "GRANT"),
        ("sql_drop", "DROP SEQUENCE"),
    ],
)
def test_an_event_triggers_error_arrives_as_it_was_raised(db, event, tag):
    admit(db, "alice")
    refuse = "RAISE 'frozen' USING ERRCODE = 'FR0ZE', HINT = 'Ask the DBA.'"
    event_trigger(db, "refuse", f"{event} WHEN TAG IN ('{tag}')", refuse)
    alice, both = db.another("alice"), "counter_create('c'), counter_drop('c')"
    alice.fails("FR0ZE", r"frozen.*Ask the DBA.*function refuse\(\)", f"SELECT {both}")
    alice.run(f"""DO $$ BEGIN FOR n IN 1..3 LOOP
                      BEGIN PERFORM {both}; EXCEPTION WHEN SQLSTATE 'FR0ZE' THEN NULL; END;
                  END LOOP; END $$""")
    assert alice.rows("SELECT current_user, count(*) FROM snowflake_counters") == [("alice", 0)]
    assert alice.notices == []


@pytest.mark.parametrize("options", ["MAXVALUE 3", "MAXVALUE 3 CYCLE"])
def test_maxvalue_is_honoured_and_nothing_is_reserved_past_it(server, session, options):
    session.run("SELECT counter_create('c')")
    alter(session, options)
    assert values(session, 2) == [1, 2]
    session.fails("2200H", "MAXVALUE, 3", "SELECT counter_lease('c', 2)")
    session.fails("22023", "no value from 4", "SELECT counter_create('c', 4)")
    assert values(session, 1) == [3]
    why = "does not CYCLE" if "CYCLE" in options else "ALTER SEQUENCE"
    session.fails("2200H", why, "SELECT counter_next('c')")
    session = Session(crashed(server))
    assert session.value("SELECT last_value FROM snowflake_counter.c") == 3
    alter(session, "NO MAXVALUE")
    assert values(session, 1) == [4]


def test_a_smaller_type_is_a_maxvalue(db):
    db.run("SELECT counter_create('c', 32767)")
    alter(db, "AS smallint")
    assert values(db, 1) == [32767]
    db.fails("2200H", "MAXVALUE, 32767", "SELECT counter_next('c')")


def test_increment_is_honoured_upwards_and_refused_downwards(db):
    db.run("SELECT counter_create('c', 3, 2)")
    alter(db, "INCREMENT 10")
    assert values(db, 4) == [3, 13, 23, 33]
    assert db.value("SELECT counter_create('c', 50, 2); SELECT counter_next('c', 2)") == 63
    assert db.value("SELECT counter_lease('c', 1)::text") == "[73,74)"
    db.fails("55000", "no consecutive values", "SELECT counter_lease('c', 2)")
    alter(db, "INCREMENT -1")
    db.fails("55000", "negative INCREMENT", "SELECT counter_next('c')")
    assert db.value("SELECT counter_current('c')") == 73


def test_cache_is_a_least_segment(server, session):
    session.run("SELECT counter_create('c', 1, 5)")
    alter(session, "CACHE 50")
    assert session.rows("SELECT segment, counter_next(name) FROM snowflake_counters") == [(50, 1)]
    assert crashed(server).value("SELECT counter_next('c')") == 51


def test_restart_starts_again_and_setval_does_not(db):
    db.run("SELECT counter_create('c'), counter_next('c', 10)")
    for lower in ["1, false", "3", "11, false"]:
        seen = db.value("SELECT counter_current('c')")
        db.run(f"SELECT setval('snowflake_counter.c', {lower})")
        assert db.rows("SELECT counter_current('c'), counter_next('c')") == [(seen, seen + 1)]
    assert db.notices == [f'counter "c" was set back, and goes on above {n}' for n in (10, 11, 12)]
    db.run("SELECT setval('snowflake_counter.c', 50)")
    assert values(db, 1) == [51]
    alter(db, "RESTART 7")
    assert values(db, 2) == [7, 8]
    assert len(db.notices) == 3


@pytest.mark.parametrize("changes", [["MAXVALUE 999"], ["SET UNLOGGED", "SET LOGGED"]])
@pytest.mark.parametrize("is_set_back_first", [False, True])
def test_no_other_change_is_taken_for_a_restart(db, changes, is_set_back_first):
    db.run("SELECT counter_create('c'), counter_next('c', 10)")
    set_back = "SELECT setval('snowflake_counter.c', 1, false)"
    db.run(set_back if is_set_back_first else "SELECT 1")
    for change in changes:
        alter(db, change)
    db.run(set_back)
    assert values(db, 1) == [11]


def test_a_restart_holds_after_nextval_and_not_after_a_rollback(db):
    db.run("SELECT counter_create('c'), counter_next('c', 10)")
    db.run("BEGIN; ALTER SEQUENCE snowflake_counter.c RESTART; ROLLBACK")
    db.run("SELECT setval('snowflake_counter.c', 1, false)")
    assert values(db, 1) == [11]
    alter(db, "RESTART")
    assert db.rows("SELECT nextval('snowflake_counter.c'), counter_next('c')") == [(1, 2)]


@pytest.mark.parametrize(
    "before",
    [
        "SELECT counter_create('c', 101)",
        "SELECT counter_next('c', 100); ALTER SEQUENCE c SET UNLOGGED",
    ],
)
def test_a_counter_that_is_replaced_by_hand_keeps_its_place(db, before):
    db.run(f"SET search_path = public, snowflake_counter; SELECT counter_create('c'); {before}")
    db.run("DROP SEQUENCE c; CREATE SEQUENCE snowflake_counter.c; SELECT setval('c', 10)")
    assert values(db, 1) == [101]
    db.run("DROP SEQUENCE c")
    assert db.value("SELECT counter_create('c'); SELECT counter_next('c')") == 1


def test_other_sequences_are_left_alone(db):
    db.run("CREATE SCHEMA s; GRANT CREATE ON SCHEMA s TO alice")
    db.another("alice").run("CREATE SEQUENCE s.q; CREATE TEMP SEQUENCE t; DROP SEQUENCE pg_temp.t")
    db.run(
        "SELECT setval('s.q', 9); DROP SEQUENCE s.q; CREATE SEQUENCE s.q; ALTER SEQUENCE s.q CACHE 2"
    )
    assert db.value("SELECT nextval('s.q')") == 1


@pytest.mark.parametrize(
    "call", ["counter_create('c', 1, 7)", "counter_drop('c')", "snowflake_claim('s', 1)"]
)
def test_a_function_that_is_wrongly_marked_parallel_safe(db, call):
    parallel = "debug_parallel_query" if db.server.sandbox.major >= 16 else "force_parallel_mode"
    db.run(f"""SELECT counter_create('c');
               CREATE FUNCTION f() RETURNS text PARALLEL SAFE LANGUAGE plpgsql
               AS $$ BEGIN RETURN {call}; END $$""")
    db.fails("25000", "during a parallel operation", f"SET {parallel} = on; SELECT f()")


def test_an_unlogged_counter_is_refused_as_such(db):
    db.run("SELECT counter_create('c'), counter_create('d'), counter_next('c')")
    alter(db, "SET UNLOGGED")
    for call in ["next('c')", "current('c')", "create('c')"]:
        db.fails("55000", "is unlogged.*SET LOGGED", f"SELECT counter_{call}")
    assert db.rows("SELECT current FROM snowflake_counters WHERE name = 'c'") == [(None,)]
    alter(db, "SET LOGGED")
    assert values(db, 1) == [2]
    db.run("ALTER SEQUENCE snowflake_counter.d SET UNLOGGED; SELECT counter_drop('d')")


@pytest.mark.parametrize("name", ["c", "名", "long " * 20])
@pytest.mark.parametrize("new", ["new", "n" * 63])
def test_renaming_the_sequence_renames_the_counter(db, name, new):
    db.run("SELECT counter_create(%s, 5, 7)", name)
    db.run(f"ALTER SEQUENCE {db.value('SELECT sequence FROM snowflake_counters')} RENAME TO {new}")
    listing = "SELECT name, segment, counter_next(name) FROM snowflake_counters"
    assert db.rows(listing) == [(new, 7, 5)]
    db.fails("42704", "does not exist", "SELECT counter_next(%s)", name)
    db.run(f"ALTER SEQUENCE snowflake_counter.{new} SET SCHEMA public")
    assert db.rows(listing) == []


def test_a_users_comment_and_the_label_keep_each_other(db):
    comment = "SELECT obj_description(sequence) FROM snowflake_counters"
    db.run("SELECT counter_create('c', 1, 5)")
    db.run("COMMENT ON SEQUENCE snowflake_counter.c IS 'for invoices'")
    assert db.value(comment) == "for invoices\nsnowflake_ext: segment 5"
    db.run("SELECT counter_create('c', 1, 6)")
    assert db.value(comment) == "for invoices\nsnowflake_ext: segment 6"
    db.run("COMMENT ON SEQUENCE snowflake_counter.c IS NULL")
    assert db.value(comment) == "snowflake_ext: segment 6"
    db.run("CREATE SEQUENCE c; COMMENT ON SEQUENCE c IS 'plain'; DROP SEQUENCE IF EXISTS nothing")
    assert db.value("SELECT obj_description('c'::regclass)") == "plain"


def test_another_relation_is_not_a_counter(db):
    db.run("CREATE TABLE snowflake_counter.c ()")
    for call in ["create", "next", "current", "drop"]:
        db.fails("42809", "not a counter", f"SELECT counter_{call}('c')")


@pytest.mark.parametrize("name", ["c", "名"])
def test_a_counter_newer_than_the_snapshot_exists(db, name):
    db.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SAVEPOINT before")
    db.fails("42704", "does not exist", "SELECT counter_next(%s)", name)
    db.run("ROLLBACK TO before")
    db.another().run("SELECT counter_create(%s, 1, 5)", name)
    assert db.value("SELECT counter_next(%s)", name) == 1
    db.run("SELECT counter_create(%s, 1, 5)", name)
    db.run("COMMIT")


@pytest.mark.parametrize(("ending", "first"), [("COMMIT", 100), ("ROLLBACK", 1)])
def test_a_second_creator_waits_for_the_first(db, ending, first):
    db.run("BEGIN; SELECT counter_create('c', 100)")
    second = db.another()
    second.run("SELECT counter_create('other')")
    both = "SELECT counter_create('c'); SELECT counter_next('c')"
    assert held_up(second.value, both, by=db, until=ending) == first


def test_a_stranger_gets_no_place_in_the_queue_for_a_lock(db):
    db.run("SELECT counter_create('c')")
    db.run("BEGIN; SELECT counter_create('c', 1, 5)")
    bob = db.another("bob", options="-c lock_timeout=5s")
    for attempt in [
        "SELECT counter_drop('c')",
        "SELECT counter_create('c', 1, 9)",
        "DROP SEQUENCE snowflake_counter.c",
    ]:
        bob.fails("42501", "must be owner", attempt)


def test_the_manuals_daily_numbers_block_no_caller(server):
    (recipe,) = [
        sql for sql in code_blocks("docs/guide/counters.md", "sql") if "next_ticket" in sql
    ]
    server.psql(
        f"{recipe} CREATE ROLE a LOGIN IN ROLE cashier; CREATE ROLE b LOGIN IN ROLE cashier;"
    )
    a, b = (Session(server, user=user, options="-c lock_timeout=5s") for user in "ab")
    tomorrow = "SELECT next_ticket(current_date + 1)"
    assert [session.value(f"BEGIN; {tomorrow}") for session in (a, b, a)] == [1, 2, 3]
    Session(server, options="-c lock_timeout=5s").run("SET ROLE tickets; CALL prepare_tickets()")
    assert b.rows(f"{tomorrow}, next_ticket(current_date + 2)") == [(4, 1)]
