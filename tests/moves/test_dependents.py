"""What uses a table keeps its meaning, and its users notice nothing. test_differential.py has more forms."""

import pytest

from support.helpers import event_trigger, steady_traffic
from support.moves.tables import MOVE, UNDO, id_type, leftovers, plain_tables

WIDEN = "CALL snowflake_widen('t', 'id')"


@pytest.fixture
def mails(db, alice):
    """A table with the mails Ann and bob, in a citext whose operators are off the path."""
    db.run(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; GRANT USAGE ON SCHEMA ext TO PUBLIC"
    )
    alice.run("""CREATE TABLE t (id int PRIMARY KEY, mail ext.citext); INSERT INTO t VALUES (1, 'Ann'), (2, 'bob');
                 CREATE TABLE t2 (id bigint, mail ext.citext); GRANT SELECT ON t TO bob""")
    return alice


@pytest.mark.parametrize("calls", [[WIDEN], [MOVE], [MOVE, UNDO]])
def test_an_operator_off_the_path_stays_the_same(db, mails, calls):
    mails.run("""
        SET search_path = public, ext;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, ADD CHECK (mail IS DISTINCT FROM 'zed');
        CREATE POLICY hide ON t USING (mail IS DISTINCT FROM 'ann');
        CREATE VIEW joined AS SELECT id FROM t JOIN (SELECT 'ann'::citext AS mail) AS a USING (mail) WHERE mail <> '';
        CREATE VIEW cased AS SELECT id FROM t WHERE CASE mail WHEN 'ann' THEN true END;
        RESET search_path""")
    for call in calls:
        mails.run(call)
    assert db.another("bob").column("SELECT id FROM t") == [2]
    assert mails.column("TABLE joined UNION ALL TABLE cased") == [1, 1]
    mails.fails("23514", "", "INSERT INTO t VALUES (3, 'ZED')")


def test_so_does_one_that_was_off_the_path_when_it_was_made(mails):
    """A restored dump has such views. pg_depend shows the same operator either way."""
    mails.run("""CREATE VIEW joined AS SELECT id FROM t JOIN (SELECT 'ann'::ext.citext AS mail) AS a USING (mail)
                 WHERE t.mail OPERATOR(ext.=) 'ann'; SET search_path = public, ext""")
    mails.run(WIDEN)
    assert mails.rows("TABLE joined") == []


def test_what_no_path_brings_back_is_refused(db, mails):
    db.run("""CREATE SCHEMA odd; GRANT USAGE ON SCHEMA odd TO PUBLIC;
              CREATE FUNCTION odd.always(ext.citext, ext.citext) RETURNS bool RETURN true;
              CREATE OPERATOR odd.= (LEFTARG = ext.citext, RIGHTARG = ext.citext, FUNCTION = odd.always)""")
    mails.run(
        """SET search_path = public, odd; CREATE POLICY hide ON t USING (mail IS DISTINCT FROM 'ann')"""
    )
    db.run("ALTER OPERATOR odd.= (ext.citext, ext.citext) SET SCHEMA information_schema")
    mails.fails("0A000", "policy hide on table public.t would call other operators", MOVE)


@pytest.mark.parametrize("rows", [10, 70000])
def test_a_materialized_view_keeps_its_rows_and_its_readers(db, alice, rows):
    plain_tables(alice)
    alice.run(f"""CREATE MATERIALIZED VIEW m AS SELECT id, g FROM t, generate_series(1, {rows}) AS g WHERE id = 1;
                  CREATE UNIQUE INDEX ON m (g); CREATE VIEW v AS SELECT g FROM m WHERE id > 0;
                  DELETE FROM t WHERE id = 1""")
    # A large one is filled by a transaction that holds no lock on the table.
    held = "SELECT FROM pg_locks WHERE (pid, relation, mode) = (pg_backend_pid(), 't'::regclass, 'AccessExclusiveLock')"
    body = f"IF tg_tag ~ 'REFRESH' THEN RAISE NOTICE 'locked: %', EXISTS ({held}); END IF"
    event_trigger(db, "spy", "ddl_command_start", body)
    with steady_traffic(db, "SELECT 1 / count(*) FROM (SELECT FROM v LIMIT 1) AS one"):
        alice.run(WIDEN)
    assert {n for n in alice.notices if "locked" in n} == {f"locked: {'t' if rows == 10 else 'f'}"}
    assert (id_type(alice, "m"), alice.value("SELECT count(*) FROM v")) == ("bigint", rows)
    alice.run("REFRESH MATERIALIZED VIEW CONCURRENTLY m")
    assert (alice.rows("TABLE v"), leftovers(db)) == ([], [])


def test_a_refresh_after_the_shadow_was_built_is_not_lost(db, alice):
    plain_tables(alice)
    alice.run("""CREATE MATERIALIZED VIEW m AS SELECT id, n, g FROM t, generate_series(1, 700) AS g;
                 CREATE UNIQUE INDEX ON m (id, g)""")
    has_shadow = "SELECT FROM pg_class WHERE relname ~ '^snowflake_move' AND relkind = 'm' AND relispopulated"
    stop = f"IF tg_tag = 'DROP TRIGGER' AND EXISTS ({has_shadow}) THEN RAISE query_canceled; END IF"
    event_trigger(db, "stop", "ddl_command_start", stop)
    alice.fails("57014", "", MOVE)
    db.run("DROP EVENT TRIGGER stop")
    alice.run("UPDATE t SET n = 0 WHERE id = 1; REFRESH MATERIALIZED VIEW CONCURRENTLY m")
    alice.run(MOVE)
    assert (id_type(alice, "m"), alice.value("SELECT min(n) FROM m")) == ("bigint", 0)


TYPED = """CREATE FUNCTION first_id() RETURNS bigint LANGUAGE plpgsql AS $$
           DECLARE one t%ROWTYPE; many t[]; key t.id%TYPE; BEGIN
               SELECT * INTO one FROM t ORDER BY id DESC; many := ARRAY[one]; key := many[1].id; RETURN key;
           END $$"""


def test_an_open_session_goes_on_with_a_function_that_takes_its_types_from_the_table(db, owner):
    owner.run(TYPED)
    assert db.value("SELECT first_id()") == 100
    assert ("warning", "public.first_id()") in owner.rows(
        "SELECT severity, object FROM snowflake_adopt_check('t', 'id')"
    )
    owner.run(WIDEN)
    assert db.value("INSERT INTO t VALUES (1e12); SELECT first_id()") == 10**12


def test_a_resharding_keeps_the_table_and_its_row_type(db, alice):
    alice.run("""CREATE TABLE t (id bigint PRIMARY KEY) PARTITION BY HASH (id gene_key_ops);
                  SELECT gene_partition('t', 2); INSERT INTO t VALUES (1), (2); CREATE TABLE u (whole t)""")
    db.run(TYPED)
    before = db.rows("SELECT 't'::regclass::oid, first_id()")
    alice.run("CALL gene_reshard('t', 3)")
    assert db.rows("SELECT 't'::regclass::oid, first_id()") == before


def test_a_default_that_names_its_own_table_comes_along(owner):
    owner.run(
        "ALTER TABLE t ADD home regclass DEFAULT 't'::regclass; ALTER TABLE t2 ADD home regclass"
    )
    owner.run(MOVE)
    owner.run("CALL snowflake_move_finish('t')")
    assert owner.value("INSERT INTO t VALUES (0) RETURNING home = tableoid")
