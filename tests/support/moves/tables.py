"""What the tests of moves share."""

import contextlib
import re

from support.helpers import event_trigger, in_background
from tools import script
from tools.system import wait_until

MOVE = "CALL snowflake_move('t', 't2')"
PREPARE = "CALL snowflake_move('t', 't2', switch => false)"
UNDO = "CALL snowflake_move_undo('t')"


def owner_of(db):
    """A session of alice, who is no superuser and may create tables."""
    db.run("GRANT CREATE ON SCHEMA public TO alice")
    return db.another("alice")


def schema(session):
    """Every definition, comment and grant of the user's in a database."""
    dump = session.server.client("pg_dump", "--schema-only", database=session.database)
    return set(script.statements(dump))


def leftovers(session):
    """The names of the objects that a move makes for itself."""
    return session.column("""
        SELECT name FROM (SELECT relname FROM pg_class WHERE relname <> 'snowflake_moves'
                          UNION ALL SELECT tgname FROM pg_trigger
                          UNION ALL SELECT conname FROM pg_constraint
                          UNION ALL SELECT nspname FROM pg_namespace
                          UNION ALL SELECT stxname FROM pg_statistic_ext
                          UNION ALL SELECT proname FROM pg_proc WHERE prokind = 'f') AS names (name)
        WHERE name ~ '^snowflake_move'""")


def shards(session, table):
    """The modulus and remainder of each partition, by its name."""
    bounds = session.rows(f"""SELECT relname, pg_get_expr(relpartbound, oid) FROM pg_class
                              JOIN pg_inherits ON inhrelid = oid WHERE inhparent = '{table}'::regclass""")
    return {name: tuple(map(int, re.findall(r"\d+", bound))) for name, bound in bounds}


def phase(session):
    return session.column("SELECT phase FROM snowflake_moves")


def plain_tables(session, rows=100, columns="id int PRIMARY KEY, n int"):
    """A table t of numbered rows, and an empty t2 whose id is a bigint."""
    session.run(f"""CREATE TABLE t ({columns});
                    INSERT INTO t SELECT g, g FROM generate_series(1, {rows}) AS g;
                    CREATE TABLE t2 (LIKE t); ALTER TABLE t2 ALTER id TYPE bigint""")


def id_type(session, table="t"):
    return session.value(f"SELECT pg_typeof((NULL::{table}).id)::text")


def interrupted(session, rows, call="snowflake_move('t', 't2'"):
    """Cancels a move in the pause after its first batch. The call lacks its last arguments."""
    watcher = session.another()
    slowly = f"CALL {call}, batch => {rows}, pause => '1 min')"
    copying = "SELECT count(*) FROM snowflake_moves WHERE rows_copied > 0"
    others = watcher.value(copying)
    with in_background(session.fails, "57014", "canceling", slowly) as cancelled:
        wait_until(lambda: cancelled.done() or watcher.value(copying) > others, "a batch is copied")
        watcher.run(f"SELECT pg_cancel_backend({session.pid})")
        cancelled.result()


def cancelled_before_validating(superuser, session, call):
    """Cancels a move that has switched, and has yet to validate its foreign keys."""
    stop = """IF EXISTS (SELECT FROM public.snowflake_moves WHERE phase = 'validating') THEN
                  RAISE query_canceled;
              END IF"""
    event_trigger(superuser, "stop", "ddl_command_start", stop)
    session.fails("57014", "", call)
    superuser.run("DROP EVENT TRIGGER stop")


@contextlib.contextmanager
def pause_at_switch(superuser, session, call):
    """Runs the block when the call has compared the tables, and lets it switch afterwards."""
    blocker, snapshot = superuser.another(), superuser.another()
    snapshot.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    session.notices.clear()

    def reach(phase):
        wait_until(lambda: move.done() or any(n.endswith(phase) for n in session.notices), phase)

    with in_background(session.run, call) as move:
        reach(": waiting")
        blocker.run("BEGIN; LOCK t IN ACCESS SHARE MODE")
        snapshot.run("COMMIT")
        reach(": ready")
        yield blocker
        blocker.run("COMMIT")
        move.result()


def state_table(session):
    return session.value("SELECT state::text FROM snowflake_internal.known_moves('pg_catalog')")
