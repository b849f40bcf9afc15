"""Creating counters and making claims take CREATE on the schema snowflake_counter."""

import pytest

from support.helpers import Session, admit
from support.sample import dump_and_restore, pg_upgrade
from support.upgrading import UPDATE, restart_on_this_version

USE = "SELECT counter_create('invoice'), snowflake_claim('orders', 1)"
WAY_ON = "GRANT CREATE ON SCHEMA snowflake_counter"
ROLES = "CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; CREATE ROLE carol LOGIN"
ALICE_OWNS = "ALTER DATABASE postgres OWNER TO alice"
ADMITTED = """SELECT rolname FROM pg_roles WHERE rolcanlogin AND NOT rolsuper
              AND has_schema_privilege(oid, 'snowflake_counter', 'CREATE') ORDER BY 1"""


def admitted(server):
    return [role for (role,) in server.execute(ADMITTED)]


def test_a_stranger_gets_no_name_and_no_id_before_the_application(db):
    bob = db.another("bob")
    bob.fails("42501", f"to create a counter.*{WAY_ON}", "SELECT counter_create('invoice', 666)")
    bob.fails("42501", f"to claim an ID.*{WAY_ON}", "SELECT snowflake_claim('orders', 1)")
    admit(db, "alice")
    alice = db.another("alice")
    assert alice.rows(f"{USE}, counter_next('invoice')") == [("", True, 1)]
    db.run("REVOKE CREATE ON SCHEMA snowflake_counter FROM alice")
    alice.fails("42501", WAY_ON, "SELECT snowflake_claim('orders', 2)")
    # What she has stays hers.
    assert (
        alice.value("SELECT counter_create('invoice', 5, 7); SELECT counter_next('invoice')") == 5
    )
    alice.run("COMMENT ON SEQUENCE snowflake_counter.invoice IS 'mine'")
    alice.run("SELECT counter_drop('invoice')")


def test_a_function_lends_its_owners_privilege(db):
    admit(db, "alice")
    db.run("""CREATE FUNCTION is_new(id bigint) RETURNS boolean SECURITY DEFINER
              RETURN snowflake_claim('orders', id);
              ALTER FUNCTION is_new OWNER TO alice""")
    assert db.another("bob").rows("SELECT is_new(1), is_new(1)") == [(True, False)]


def test_there_is_no_other_way_to_a_name(db):
    hashed = "#" + "0" * 62
    db.run(f"""CREATE SCHEMA his AUTHORIZATION bob;
               CREATE SEQUENCE snowflake_counter."{hashed}";
               ALTER SEQUENCE snowflake_counter."{hashed}" OWNER TO bob;
               GRANT INSERT ON snowflake_internal.counters TO bob""")
    bob = db.another("bob")
    for attempt in [
        "CREATE SEQUENCE snowflake_counter.invoice",
        "CREATE SEQUENCE his.invoice; ALTER SEQUENCE invoice SET SCHEMA snowflake_counter",
        f'ALTER SEQUENCE snowflake_counter."{hashed}" RENAME TO invoice',
        f"""COMMENT ON SEQUENCE snowflake_counter."{hashed}"
            IS 'snowflake_ext: segment 1, name "reçu"'""",
        f"SELECT snowflake_internal.label_counter('reçu', '{hashed}', 1)",
        f"INSERT INTO snowflake_internal.counters VALUES ('reçu', '{hashed}', 1)",
    ]:
        bob.fails("42501", "schema snowflake_counter", f"SET search_path = his; {attempt}")
    assert db.column("SELECT name FROM snowflake_counters") == [hashed]


def test_the_owner_of_a_database_admits_others_and_restores_that(box):
    source, target = box.server(), box.server()
    for server in source, target:
        server.execute(f"{ROLES}; {ALICE_OWNS}")
    alice = Session(source, user="alice")
    alice.run(USE)
    admit(alice, "bob")
    dump_and_restore(source, target, "custom", "--username=alice", "--no-owner")
    assert admitted(source) == admitted(target) == ["alice", "bob"]


def test_a_counter_that_the_owner_of_the_database_replaces_keeps_its_place(db):
    db.run(f"ALTER DATABASE {db.database} OWNER TO alice")
    db.run("SELECT counter_create('c'), counter_next('c', 100)")
    alice = db.another("alice")
    alice.run("DROP SEQUENCE snowflake_counter.c; CREATE SEQUENCE snowflake_counter.c")
    assert alice.value("SELECT counter_next('c')") == 101


def test_the_update_admits_the_owners_of_counters_for_good(box, old_box):
    server = old_box.server()
    server.execute(f'{ROLES}; CREATE ROLE "o\'dd" LOGIN; CREATE ROLE dave LOGIN')
    server.execute("""REVOKE EXECUTE ON FUNCTION snowflake_claim FROM PUBLIC;
                      GRANT EXECUTE ON FUNCTION snowflake_claim TO carol, dave;
                      SELECT counter_create('his'), snowflake_claim('orders', 1)""")
    for role in "alice", "o'dd":
        Session(server, user=role).run("SELECT counter_create(current_user::text)")
    # As the changelog advises.
    server.execute(f"{WAY_ON} TO carol WITH GRANT OPTION")

    alice = Session(restart_on_this_version(server), user="alice")
    assert alice.value("SELECT counter_create('alice'); SELECT counter_next('alice')") == 1
    alice.fails("42501", WAY_ON, "SELECT counter_create('second')")
    assert Session(server, user="carol").value("SELECT snowflake_claim('orders', 2)")

    (superuser := Session(server)).run(UPDATE)
    assert [notice for notice in superuser.notices if "snowflake_counter" in notice] == [
        'these roles own counters, and now have CREATE on the schema snowflake_counter: alice, "o\'dd"',
        "snowflake_claim() now takes CREATE on the schema snowflake_counter",
        "these roles were granted counter_create() or snowflake_claim(), "
        "and lack CREATE on the schema snowflake_counter: dave",
    ]
    alice.run("SELECT counter_create('second')")

    restored = box.blank().start()
    restored.psql(server.client("pg_dumpall").replace("CREATE ROLE postgres;", ""))
    may_grant = "has_schema_privilege('carol', 'snowflake_counter', 'CREATE WITH GRANT OPTION')"
    for successor in restored, pg_upgrade(server, box).start():
        assert admitted(successor) == ["alice", "carol", "o'dd"]
        assert successor.value(f"SELECT {may_grant}")
        successor.execute("DROP OWNED BY alice, carol; DROP ROLE alice, carol")


@pytest.mark.once
def test_the_update_is_silent_where_nobody_is_affected(old_box):
    server = old_box.server()
    server.execute("SELECT counter_create('c')")
    (superuser := Session(restart_on_this_version(server))).run(UPDATE)
    assert superuser.notices == []
