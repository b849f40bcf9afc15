"""Primary keys, foreign keys and sequences of every kind come through a move."""

import pytest

from support.helpers import event_trigger, steady_traffic
from support.moves.tables import (
    MOVE,
    PREPARE,
    UNDO,
    id_type,
    interrupted,
    leftovers,
    pause_at_switch,
    phase,
    plain_tables,
)

WIDEN = "CALL snowflake_widen('t', 'id')"
FINISH = "CALL snowflake_move_finish('t')"
INVALID = "SELECT conname FROM pg_constraint WHERE NOT convalidated"


@pytest.mark.parametrize(
    ("by", "call"),
    [
        ("", "snowflake_widen('orders', 'id')"),
        ("PARTITION BY HASH (id gene_key_int4_ops)", "gene_reshard('orders', 3)"),
    ],
)
def test_foreign_keys_act_in_the_order_that_they_did(db, alice, by, call):
    """The shipment must have gone with its order before its address goes. Alice doesn't own users."""
    db.run("CREATE TABLE users (id int PRIMARY KEY); GRANT ALL ON users TO alice")
    alice.run(f"""
        CREATE TABLE orders (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE) {by};
        {"SELECT gene_partition('orders', 2);" * bool(by)}
        CREATE TABLE addresses (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE);
        CREATE TABLE shipments (order_id int PRIMARY KEY REFERENCES orders ON DELETE CASCADE,
                                address_id int REFERENCES addresses);
        INSERT INTO users VALUES (1); INSERT INTO orders VALUES (1, 1);
        INSERT INTO addresses VALUES (1, 1); INSERT INTO shipments VALUES (1, 1)""")
    alice.run("BEGIN; DELETE FROM users; ROLLBACK")
    alice.run(f"CALL {call}")
    assert alice.rows("DELETE FROM users; TABLE shipments") == []


def test_a_key_is_validated_though_its_table_forces_row_security(db, owner):
    owner.run("""CREATE TABLE child (id bigint REFERENCES t); INSERT INTO child VALUES (1);
                 ALTER TABLE child ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    owner.run(WIDEN)
    assert (phase(db), db.column(INVALID)) == ([], [])


@pytest.mark.parametrize("end", [UNDO, FINISH])
def test_an_orphan_under_a_valid_key_leaves_a_way_out(db, owner, end):
    owner.run("CREATE TABLE child (id bigint REFERENCES t)")
    db.run("SET session_replication_role = replica; INSERT INTO child VALUES (404)")
    owner.run(MOVE)
    assert any("child_id_fkey of public.child is left NOT VALID" in n for n in owner.notices)
    owner.run(end)
    assert (leftovers(db), db.column(INVALID)) == ([], ["child_id_fkey"])
    owner.fails("23503", "child", "INSERT INTO child VALUES (405)")


def test_a_key_is_validated_without_an_exclusive_lock_whatever_its_owner_has_revoked(db, owner):
    owner.run(
        "CREATE TABLE child (id bigint REFERENCES t); REVOKE UPDATE, DELETE, TRUNCATE ON child FROM alice"
    )
    modes = "SELECT max(mode) FILTER (WHERE mode ~ '^AccessE') FROM pg_locks WHERE relation = 'child'::regclass"
    is_validated = "SELECT FROM public.snowflake_moves WHERE phase = 'validating'"
    body = f"IF tg_tag = 'ALTER TABLE' AND EXISTS ({is_validated}) THEN RAISE NOTICE 'held: %', ({modes}); END IF"
    event_trigger(db, "spy", "ddl_command_end", body)
    owner.run(WIDEN)
    assert {n for n in owner.notices if n.startswith("held")} == {"held: <NULL>"}


def test_a_small_referencing_table_needs_no_key(db, owner):
    owner.run("""CREATE TABLE notes (t_id int REFERENCES t, n int); CREATE TABLE model (LIKE notes);
                 INSERT INTO notes SELECT 1 + g % 3, g % 2 FROM generate_series(1, 50) AS g;
                 INSERT INTO model TABLE notes""")
    writes = """INSERT INTO {0} VALUES (1, 0), (1, 0); UPDATE {0} SET n = n + 1 WHERE t_id = 2;
                DELETE FROM {0} WHERE ctid = (SELECT min(ctid) FROM {0} WHERE (t_id, n) = (1, 0))"""
    same = "SELECT 1 / ((SELECT count(*) FROM notes) = (SELECT count(*) FROM model))::int"
    with steady_traffic(db, "; ".join(map(writes.format, ["notes", "model"])), same):
        owner.run(WIDEN)
    assert db.value("SELECT pg_typeof(t_id)::text FROM notes LIMIT 1") == "bigint"
    assert db.rows("TABLE notes ORDER BY 1, 2") == db.rows("TABLE model ORDER BY 1, 2")


@pytest.mark.once
def test_the_hint_for_a_large_one_is_a_way_on(owner):
    owner.run(
        "CREATE TABLE notes (t_id int REFERENCES t); INSERT INTO notes SELECT 1 FROM generate_series(1, 70000)"
    )
    owner.fails("0A000", "public.notes has no primary key.*too large.*gen_random_uuid", WIDEN)
    owner.run("ALTER TABLE notes ADD row_id uuid NOT NULL DEFAULT gen_random_uuid()")
    owner.run("CREATE UNIQUE INDEX CONCURRENTLY ON notes (row_id)")
    assert (
        owner.rows("SELECT * FROM snowflake_adopt_check('t', 'id') WHERE severity = 'error'") == []
    )


def test_a_key_may_have_operators_of_several_schemas(db, alice):
    db.run(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; GRANT USAGE ON SCHEMA ext TO alice"
    )
    alice.run("""CREATE TABLE t (id int, tag ext.citext, PRIMARY KEY (id, tag)); CREATE TABLE t2 (LIKE t);
                 INSERT INTO t SELECT g, unnest('{a,B,c,D}'::text[]) FROM generate_series(1, 3) AS g""")
    alice.run("CALL snowflake_move('t', 't2', batch => 3)")
    alice.run("UPDATE t SET tag = upper(tag)")
    assert (
        alice.value("SELECT string_agg(tag::text, '' ORDER BY tag) FROM t2 WHERE id = 2") == "ABCD"
    )
    assert alice.rows("SELECT rows_copied, backlog FROM snowflake_moves") == [(12, 0)]


def test_a_temporal_key_gets_the_true_reason(db, alice, sandbox):
    key = (
        "PRIMARY KEY (id, during WITHOUT OVERLAPS)"
        if sandbox.major >= 18
        else "UNIQUE (id, during)"
    )
    alice.run(f"CREATE TABLE t (id int4range, during tsrange, {key}); CREATE TABLE t2 (LIKE t)")
    alice.fails("0A000", "is not a B-tree" if sandbox.major >= 18 else "may be null", MOVE)


def test_the_targets_own_primary_key_prevails(db, alice):
    alice.run("""CREATE TABLE t (id int PRIMARY KEY, user_id int NOT NULL); INSERT INTO t VALUES (1, 1), (2, 2);
                 CREATE TABLE t2 (LIKE t, PRIMARY KEY (user_id, id)) PARTITION BY HASH (user_id gene_key_int4_ops);
                 SELECT gene_partition('t2', 2)""")
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    interrupted(alice, rows=2)
    alice.run("SET lock_timeout = '300ms'")
    alice.fails("55P03", "older snapshot", MOVE)
    db.run("UPDATE t SET user_id = 4 WHERE id = 1; COMMIT")
    alice.run("RESET lock_timeout")
    alice.run(MOVE)
    alice.run("INSERT INTO t VALUES (1, 1)")
    alice.fails("23505", r"\(id\)=\(1\) does not fit", UNDO)
    alice.run(FINISH)
    assert alice.rows("TABLE t ORDER BY 1, 2") == [(1, 1), (1, 4), (2, 2)]
    assert alice.column(
        "SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = 't'::regclass"
    ) == ["t_pkey"]


@pytest.mark.parametrize("key", ["serial", "int GENERATED ALWAYS AS IDENTITY"])
@pytest.mark.parametrize("call", [MOVE, WIDEN])
def test_a_sequence_goes_on_past_the_end_of_its_old_type(db, alice, key, call):
    alice.run(f"""CREATE TABLE t (id {key} PRIMARY KEY); CREATE TABLE t2 (id bigserial);
                  SELECT setval('t_id_seq', 2147483646); INSERT INTO t DEFAULT VALUES""")
    alice.run(call)
    assert alice.rows("INSERT INTO t DEFAULT VALUES RETURNING id, currval('t_id_seq')") == [
        (2**31, 2**31)
    ]


def test_a_sequence_that_the_target_brings_starts_above_the_keys(alice):
    plain_tables(alice)
    alice.run("DROP TABLE t2; CREATE TABLE t2 (id bigserial, n int)")
    alice.run(MOVE)
    assert alice.value("INSERT INTO t DEFAULT VALUES RETURNING id") == 101


@pytest.mark.parametrize(
    "call",
    [MOVE, "CALL snowflake_adopt_online('t', 'id')", "SELECT snowflake_adopt('t', 'id', false)"],
)
def test_an_identitys_sequence_stays_for_those_who_draw_on_it(db, alice, call):
    alice.run(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY); CREATE TABLE t2 (id bigint)"
    )
    first = db.value("SELECT nextval('t_id_seq')")
    with steady_traffic(db, "SELECT nextval('t_id_seq')"):
        alice.run(call)
    assert (
        db.value("SELECT currval('t_id_seq')")
        == first
        < db.value("SELECT nextval('t_id_seq')") - 50
    )


def test_an_identity_that_stays_behind_is_mirrored_and_comes_back(alice):
    alice.run("""CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int); INSERT INTO t DEFAULT VALUES;
                 CREATE TABLE t2 (id bigint DEFAULT 0, n int)""")
    alice.run(PREPARE)
    alice.run(MOVE)
    alice.run("UPDATE t SET n = 5")
    assert alice.rows("SELECT n, backlog FROM t2, snowflake_moves") == [(5, 0)]
    alice.run(UNDO)
    alice.fails("428C9", "GENERATED ALWAYS", "INSERT INTO t VALUES (9)")
    assert id_type(alice) == "integer"


@pytest.mark.once
def test_a_long_statement_on_a_table_without_a_key_is_followed(db, alice):
    alice.run("""CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 1);
                 ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    writer = db.another()
    with pause_at_switch(db, db, WIDEN):
        writer.run("UPDATE t SET n = 2 WHERE pg_sleep(1.1) IS NOT NULL")
    assert db.rows("TABLE t") == [(1, 2)]
