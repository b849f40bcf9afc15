"""A move loses no row, whatever its key, and whatever is done to the tables meanwhile."""

import pytest

from support.moves.tables import (
    MOVE,
    PREPARE,
    UNDO,
    id_type,
    interrupted,
    leftovers,
    phase,
    plain_tables,
)


def assert_alike(session):
    assert session.rows("TABLE t ORDER BY 1") == session.rows("TABLE t2 ORDER BY 1") != []


def test_progress_is_told_and_a_call_resumes(owner):
    owner.run("ANALYZE t")
    interrupted(owner, rows=10)
    view = "SELECT tbl::text, target::text, phase, rows_copied, rows_total, backlog"
    owner.run("UPDATE t SET n = 0 WHERE id IN (1, 50); INSERT INTO t VALUES (0), (200)")
    assert owner.rows(f"{view}, started_at < now(), eta > started_at FROM snowflake_moves") == [
        ("t", "t2", "copying", 10, 100, 4, True, True)
    ]
    owner.fails("55000", "has not switched", "CALL snowflake_move_finish('t')")
    copied_by = owner.value("SELECT xmin::text FROM t2 WHERE id = 2")

    owner.notices.clear()
    owner.run(MOVE)
    told = [notice.removeprefix("move of public.").split(": ")[1] for notice in owner.notices]
    assert [word for word in told if "waiting for" not in word][-5:] == [
        "catching up", "waiting", "ready", "validating", "switched"
    ]  # fmt: skip
    assert owner.rows(f"{view} FROM snowflake_moves") == [("t", "t2", "switched", 100, 100, 0)]
    assert owner.value("SELECT xmin::text FROM t WHERE id = 2") == copied_by
    owner.run(MOVE)
    assert id_type(owner) == "bigint"
    assert_alike(owner)


def test_keys_of_any_type_under_any_settings(alice):
    alice.run("""
        CREATE TYPE size AS ENUM ('small', 'large');
        CREATE DOMAIN filled AS text NOT NULL;
        CREATE DOMAIN label AS filled;
        CREATE TABLE t (a size NOT NULL, b label COLLATE "C" NOT NULL, c float8 NOT NULL,
                        d timestamptz NOT NULL, e char(3) NOT NULL, f int[] NOT NULL, UNIQUE (a, b, c, d, e, f));
        INSERT INTO t SELECT a, b, c, '2020-02-01 03:04:05.678 Asia/Kolkata', 'x', '{1,NULL}'
        FROM unnest(enum_range(NULL::size)) AS a, unnest(ARRAY['', 'NULL', E'"''%s\\\\,é']) AS b,
             unnest(ARRAY[0.3, 0.1::float8 + 0.2]) AS c;
        CREATE TABLE t2 (LIKE t);
        SET datestyle = 'SQL, DMY'; SET timezone = 'Asia/Kolkata'; SET extra_float_digits = -5;
        SET default_transaction_isolation = 'serializable'""")
    alice.run("CALL snowflake_move('t', 't2', batch => 1)")
    alice.run("DELETE FROM t WHERE b = ''; UPDATE t SET e = 'y' WHERE a = 'small'")
    assert alice.rows("SELECT rows_copied, backlog FROM snowflake_moves") == [(12, 0)]
    assert alice.value("SELECT count(*) FROM t NATURAL JOIN t2") == 8


def test_a_batch_reads_only_its_part_of_a_large_tenant(alice):
    alice.run("""CREATE TABLE t (tenant int, id int, PRIMARY KEY (tenant, id)) WITH (autovacuum_enabled = off);
                 INSERT INTO t SELECT 1, generate_series(1, 40000); CREATE TABLE t2 (LIKE t)""")

    def pages_read():
        alice.run("SELECT pg_stat_force_next_flush()")
        return alice.value("SELECT pg_stat_get_blocks_fetched('t_pkey'::regclass)")

    before = pages_read()
    alice.run("CALL snowflake_move('t', 't2', batch => 2000, switch => false)")
    pages = alice.value("SELECT pg_relation_size('t_pkey') / 8192")
    assert 2 * pages < pages_read() - before < 10 * pages


@pytest.mark.parametrize("when", ["copied", "logged", "mirrored"])
def test_a_row_that_does_not_fit_stops_the_move_and_is_named(owner, when):
    owner.run("ALTER TABLE t2 ADD CHECK (n >= 0)")
    if when == "logged":
        interrupted(owner, rows=50)
    elif when == "mirrored":
        owner.run(PREPARE)
    owner.run("UPDATE t SET n = CASE id WHEN 37 THEN -1 ELSE 0 END")
    owner.fails("23514", r"key \(id\)=\(37\) does not fit.*t2_n_check", MOVE)
    assert owner.rows("SELECT count(*), sum(n), pg_typeof(min(id))::text FROM t") == [
        (100, -1, "integer")
    ]
    owner.run("UPDATE t SET n = 1 WHERE id = 37")
    owner.run(MOVE)
    assert id_type(owner) == "bigint"
    assert_alike(owner)


def test_a_write_that_the_old_table_cannot_hold_succeeds_and_stops_an_undo(alice):
    plain_tables(alice, columns="id int PRIMARY KEY, n varchar(3)")
    alice.run("ALTER TABLE t2 ALTER n TYPE text")
    alice.run(MOVE)
    alice.run("INSERT INTO t VALUES (1e12, 'a')")
    alice.fails("22003", r"\(id\)=\(1000000000000\) does not fit", UNDO)
    alice.run("UPDATE t SET id = 0, n = 'a     ' WHERE id = 1e12")
    alice.fails("22001", r"\(id\)=\(0\) does not fit", UNDO)
    assert id_type(alice) == "bigint"
    alice.run("UPDATE t SET n = 'a' WHERE id = 0")
    alice.run(UNDO)
    assert (id_type(alice), alice.value("SELECT count(*) FROM t")) == ("integer", 101)


@pytest.mark.parametrize("deferral", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_an_outdated_copy_is_in_the_way_of_no_one(alice, deferral):
    plain_tables(alice, columns=f"id int PRIMARY KEY, n int UNIQUE {deferral}")
    alice.run("ALTER TABLE t2 ADD CHECK (n >= 0)")
    interrupted(alice, rows=10)
    alice.run("UPDATE t SET n = 0 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 99")
    alice.run(PREPARE)
    # This can't be mirrored, so the copy keeps the 2 that the next writer takes.
    alice.run("UPDATE t SET n = -2 WHERE id = 2")
    alice.run("UPDATE t SET n = 2 WHERE id = 3")
    alice.run("UPDATE t SET n = 3 WHERE id = 2")
    alice.run(MOVE)
    assert_alike(alice)


def test_a_trigger_that_changes_its_row_again_leaves_nothing_to_replay(owner):
    """Or else steady inserts would put the switch off for ever."""
    owner.run("""CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN UPDATE t SET n = 7 WHERE id = NEW.id; RETURN NEW; END';
                 CREATE TRIGGER again AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION again()""")
    owner.run(PREPARE)
    owner.run("INSERT INTO t VALUES (-1)")
    owner.run("BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO t VALUES (-2); COMMIT")
    assert owner.value("SELECT backlog FROM snowflake_moves") == 0
    assert_alike(owner)


def test_a_long_backlog_is_replayed_without_a_lock(alice):
    plain_tables(alice, 11000)
    alice.run("ALTER TABLE t2 ADD CHECK (n >= 0)")
    alice.run(PREPARE)
    alice.run("UPDATE t SET n = -1")
    alice.run("UPDATE t SET n = 0")
    alice.notices.clear()
    alice.run(MOVE)
    assert alice.notices[0] == "move of public.t: catching up"
    assert_alike(alice)


def test_any_difference_stops_the_switch(alice):
    plain_tables(alice, columns="id int PRIMARY KEY, n numeric")
    alice.run(PREPARE)
    for key, damage in [
        (7, "UPDATE t2 SET n = 7.0 WHERE id = 7"),
        (100, "DELETE FROM t2 WHERE id = 100"),
        (0, "INSERT INTO t2 VALUES (0)"),
        (500, "INSERT INTO t2 VALUES (500)"),
    ]:
        alice.run(damage)
        alice.fails("22000", rf"differ at key \(id\)=\({key}\)", MOVE.replace(")", ", 50)"))
        alice.run(
            f"DELETE FROM t2 WHERE id = {key}; INSERT INTO t2 SELECT * FROM t WHERE id = {key}"
        )
    assert id_type(alice) == "integer"
    alice.run(MOVE)
    assert id_type(alice) == "bigint"


def test_a_writer_that_acts_as_a_replica_is_followed(db, owner):
    owner.run(PREPARE)
    db.run("SET session_replication_role = replica; DELETE FROM t WHERE id > 1")
    assert_alike(owner)


def test_what_would_lose_rows_is_refused(alice):
    alice.run("""CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
                 CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1);
                 CREATE TABLE t2 (LIKE t)""")
    alice.run(PREPARE)
    for table in ("t", "part"):
        alice.fails("55006", "cannot truncate .* during a move", f"TRUNCATE {table}")
    for table in ("t", "part", "t2"):
        alice.fails("2BP01", "guard", f"DROP TABLE {table}")
    alice.fails("2BP01", "guard", "ALTER TABLE t DROP n")
    alice.fails("0A000", "guard", "ALTER TABLE t ALTER n TYPE bigint")
    alice.run(MOVE)
    alice.fails("55006", "cannot truncate", "TRUNCATE t")
    assert_alike(alice)


def test_a_change_that_the_target_lacks_stops_the_move_and_no_writer(owner):
    owner.run(PREPARE)
    for change, named, back in [
        ("ALTER TABLE t ADD extra int", "column extra", "ALTER TABLE t DROP extra"),
        ("ALTER TABLE t RENAME n TO m", "column m", "ALTER TABLE t RENAME m TO n"),
        ("ALTER TABLE t2 RENAME n TO m", "column m", "ALTER TABLE t2 RENAME m TO n"),
        ("CREATE INDEX late ON t (n)", "INDEX late", "DROP INDEX late"),
        (
            "ALTER TABLE t ADD CONSTRAINT c CHECK (n > 0)",
            "CHECK",
            "ALTER TABLE t DROP CONSTRAINT c",
        ),
    ]:
        owner.run(change)
        owner.run("INSERT INTO t SELECT max(id) + 1, 1 FROM t")
        owner.fails("55000", f"have been altered.*{named}", MOVE)
        owner.run(back)
    owner.run(MOVE)
    assert owner.value("SELECT count(*) FROM t") == 105


@pytest.mark.parametrize(
    "bypass",
    [
        "ALTER TABLE t DISABLE TRIGGER USER; {}; ALTER TABLE t ENABLE ALWAYS TRIGGER snowflake_move,"
        " ENABLE ALWAYS TRIGGER snowflake_move_truncate",
        "ALTER TABLE t RENAME id TO k; {}; ALTER TABLE t RENAME k TO id",
    ],
)
def test_a_write_behind_the_triggers_back_is_found(owner, bypass):
    owner.run(PREPARE)
    owner.run(bypass.format("DELETE FROM t WHERE n = 5"))
    owner.fails("22000", r"differ at key \(id\)=\(5\)", MOVE)
    owner.run(UNDO)
    assert (leftovers(owner), owner.value("SELECT count(*) FROM t")) == ([], 99)


def test_renaming_the_schema_fails_no_writer_and_loses_no_write(db, alice):
    db.run("CREATE SCHEMA a AUTHORIZATION alice")
    alice.run("SET search_path = a, public")
    plain_tables(alice)
    alice.run(PREPARE)
    db.run("ALTER SCHEMA a RENAME TO b; DELETE FROM b.t WHERE id = 5")
    alice.fails("55000", "have been altered", "CALL snowflake_move('b.t', 'b.t2')")
    db.run("ALTER SCHEMA b RENAME TO a")
    alice.run(MOVE)
    assert (id_type(alice), alice.value("SELECT count(*) FROM t")) == ("bigint", 99)


@pytest.mark.parametrize("call", [None, PREPARE])
def test_nor_does_renaming_the_type_of_a_key_or_its_schema(db, alice, call):
    db.run(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; GRANT USAGE ON SCHEMA ext TO alice"
    )
    plain_tables(alice, columns="id int, n ext.citext, PRIMARY KEY (id, n)")
    alice.run(call) if call else interrupted(alice, rows=10)
    db.run("ALTER TYPE ext.citext RENAME TO mail; ALTER SCHEMA ext RENAME TO moved")
    db.another().run("UPDATE t SET n = 'x' WHERE id = 5")
    alice.fails("55000", "have been altered.*moved.mail", MOVE)
    db.run("ALTER TYPE moved.mail RENAME TO citext; ALTER SCHEMA moved RENAME TO ext")
    alice.run(MOVE)
    assert alice.value("SELECT n::text FROM t WHERE id = 5") == "x"


def test_the_mirror_writes_to_no_other_table_of_the_same_name(owner):
    owner.run(MOVE)
    owner.run("ALTER TABLE t2 RENAME TO old; CREATE TABLE t2 AS TABLE t")
    owner.run("DELETE FROM t WHERE id > 1")
    assert owner.rows("SELECT (SELECT count(*) FROM t2), (SELECT count(*) FROM old)") == [(100, 1)]
    owner.run("CALL snowflake_move_finish('t')")
    assert owner.rows("SELECT count(*), to_regclass('old') FROM t2") == [(100, None)]


def test_a_check_that_is_tightened_before_an_undo_stays_so(owner):
    owner.run("ALTER TABLE t ADD CONSTRAINT c CHECK (n < 1000)")
    owner.run(PREPARE)
    owner.run("ALTER TABLE t DROP CONSTRAINT c, ADD CONSTRAINT c CHECK (n < 200)")
    owner.run(UNDO)
    owner.run(MOVE)
    owner.fails("23514", '"c"', "INSERT INTO t VALUES (0, 500)")


@pytest.mark.parametrize(
    "columns", ["1 AS copied_to", "1 AS copied_to, 0::oid AS source, 0::oid AS target"]
)
def test_a_table_that_only_looks_like_the_state_of_a_move_is_passed_over(db, alice, columns):
    alice.run(f"CREATE TABLE snowflake_move_1 AS SELECT {columns}")
    plain_tables(db)
    db.run(MOVE)
    assert phase(db) == ["switched"]


def test_what_is_attached_during_a_move_comes_along(db, owner):
    owner.run(PREPARE)
    owner.run("""CREATE VIEW v AS TABLE t; GRANT INSERT ON t TO bob; ALTER TABLE t ALTER n SET DEFAULT 3;
                 CREATE TABLE child (id int REFERENCES t)""")
    owner.run(MOVE)
    owner.run("CALL snowflake_move_finish('t')")
    db.another("bob").run("INSERT INTO t VALUES (1e12)")
    assert owner.rows("SELECT * FROM v WHERE id > 100") == [(10**12, 3)]
    owner.fails("23503", "child", "INSERT INTO child VALUES (0)")


def test_the_move_of_a_dropped_table_can_be_ended_and_keeps_the_copy(owner):
    owner.run(PREPARE)
    owner.run("DROP TABLE t CASCADE")
    owner.run(f"CALL snowflake_move_undo({owner.value('SELECT tbl::oid FROM snowflake_moves')})")
    assert (phase(owner), owner.value("SELECT count(*) FROM t2")) == ([], 100)


def test_a_prepared_statement_fails_only_if_its_result_has_widened(db, owner):
    db.run("PREPARE by_id (int) AS SELECT n FROM t WHERE id = $1; PREPARE ids AS SELECT id FROM t")
    db.run("EXECUTE by_id (1); EXECUTE ids")
    owner.run("CALL snowflake_adopt_online('t', 'id')")
    assert db.value("EXECUTE by_id (5)") == 5
    db.fails("0A000", "cached plan must not change result type", "EXECUTE ids")


def test_odd_names_are_only_names(alice):
    """PL/pgSQL reserves these words and SQL doesn't, and the index's name reads like its definition."""
    alice.run("""CREATE TABLE t (begin int, by int, loop int, "a""b" int, PRIMARY KEY (begin, by, "a""b"));
                 CREATE INDEX "on public.t USING what" ON t (loop); CREATE TABLE t2 (LIKE t)""")
    alice.run(PREPARE)
    alice.run("INSERT INTO t VALUES (1, 2, 3, 4)")
    assert_alike(alice)


def test_a_replay_evicts_a_copy_whose_key_is_in_a_later_batch(alice):
    plain_tables(alice, 1100, "id int PRIMARY KEY, n int UNIQUE")
    interrupted(alice, rows=1100)
    alice.run("UPDATE t SET n = 0 WHERE id = 1")
    alice.run("UPDATE t SET n = -n WHERE id > 2")
    alice.run("UPDATE t SET n = -2 WHERE id = 2; UPDATE t SET n = 2 WHERE id = 1")
    alice.run("CALL snowflake_move('t', 't2', batch => 1000)")
    assert_alike(alice)
