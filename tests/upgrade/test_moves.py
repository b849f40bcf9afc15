"""A move that 0.2.0 began gets this version's protections. test_update.py ends one in each phase."""

from support.helpers import Session
from support.moves.tables import MOVE, PREPARE, UNDO, interrupted, owner_of, plain_tables, schema
from support.upgrading import UPDATE, from_release, restart_on_this_version

pytestmark = from_release("0.2.0")


def begin(old_box):
    server = old_box.server()
    server.execute("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
    return owner_of(Session(server))


def updated(alice):
    restart_on_this_version(alice.server).execute(UPDATE)
    return alice.another("alice")


def test_the_update_takes_back_what_was_granted_meanwhile(old_box):
    plain_tables(alice := begin(old_box))
    alice.run(PREPARE)
    alice.run("GRANT ALL ON ALL TABLES IN SCHEMA public TO bob")
    log = alice.value("SELECT relname FROM pg_class WHERE relname ~ '^snowflake_move_[0-9]+_log$'")
    his = f"CREATE TRIGGER his BEFORE UPDATE ON {log} EXECUTE FUNCTION suppress_redundant_updates_trigger()"
    alice.another("bob").run(his)

    alice = updated(alice)
    assert alice.rows("SELECT FROM pg_trigger WHERE tgname = 'his'") == []
    for attempt in his, "TABLE t2":
        alice.another("bob").fails("42501", "permission denied", attempt)
    assert alice.another().rows("SET ROLE pg_read_all_data; TABLE t2") == []
    alice.run(MOVE)
    assert len(alice.another("bob").rows("TABLE t")) == 100


def test_partitions_keep_the_names_of_their_indexes(old_box):
    (alice := begin(old_box)).run("""
        CREATE TABLE t (id int PRIMARY KEY, state varchar(9) CHECK (state <> '')) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (9); CREATE INDEX ON t (state);
        CREATE INDEX own ON low (lower(state)); INSERT INTO t VALUES (1), (2)""")
    before = {each for each in schema(alice) if "INDEX" in each or "KEY" in each}
    interrupted(alice, 1, "snowflake_adopt_online('t', 'id'")
    alice = updated(alice)
    alice.run("CALL snowflake_widen('t', 'id')")
    assert {each for each in schema(alice) if "INDEX" in each or "KEY" in each} == before


def test_a_copy_whose_check_has_changed_its_meaning_is_not_switched_to(old_box):
    alice = begin(old_box)
    alice.server.execute(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; GRANT USAGE ON SCHEMA ext TO alice"
    )
    alice.run("""SET search_path = public, ext;
                 CREATE TABLE t (id int PRIMARY KEY, mail citext CHECK (mail IS DISTINCT FROM 'zed'));
                 CREATE TABLE t2 (LIKE t); RESET search_path""")
    alice.run(PREPARE)
    alice = updated(alice)
    alice.fails("55000", "t_mail_check calls other operators", MOVE)
    alice.run(UNDO)
    alice.run("DROP TABLE t2; CREATE TABLE t2 (LIKE t)")
    alice.run(MOVE)
    alice.fails("23514", "t_mail_check", "INSERT INTO t VALUES (1, 'ZED')")
