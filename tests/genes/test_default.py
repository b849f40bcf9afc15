"""DEFAULT gene_default(). Each table's CHECK would refuse an ID with the wrong gene."""

import psycopg
import pytest

from support.helpers import KEY_FORMS, Session

ORDERS = """
    CREATE TABLE orders (
        note text, id bigint PRIMARY KEY DEFAULT gene_default(), user_id bigint NOT NULL,
        CHECK (gene_matches(id, user_id))
    ) PARTITION BY HASH (id gene_id_ops);
    SELECT gene_partition('orders', 4);
    CREATE TABLE users (id int, email text) PARTITION BY HASH (id gene_key_int4_ops);
    SELECT gene_partition('users', 2);
    INSERT INTO users VALUES (5, 'a'), (6, 'b');
    CREATE VIEW mine (owner, number) AS SELECT user_id, id FROM orders WHERE user_id > 0 WITH CHECK OPTION;
    CREATE VIEW outer_view AS SELECT number, owner FROM mine;
    CREATE SEQUENCE s START 5
"""
MERGE = "MERGE INTO orders USING users AS u ON user_id = u.id WHEN NOT MATCHED"

# Each inserts a row for user 5 and one for user 6.
STATEMENTS = [
    "INSERT INTO orders (user_id) VALUES (5); INSERT INTO orders (id, user_id) VALUES (DEFAULT, 6)",
    "INSERT INTO orders (user_id) VALUES (5), (6)",
    "INSERT INTO orders (user_id, id) VALUES (5, DEFAULT), (6, DEFAULT)",
    "INSERT INTO orders (id, user_id) VALUES (gene_next(5), 5), (DEFAULT, (SELECT 6))",
    "INSERT INTO orders (user_id) VALUES (generate_series(5, 6))",
    "INSERT INTO orders (user_id) SELECT 5; INSERT INTO orders (user_id) SELECT a FROM (SELECT 6) AS x (a), (SELECT) y",
    "INSERT INTO orders (user_id) SELECT id FROM users",
    "INSERT INTO orders (user_id) SELECT id FROM users WHERE id = 5 UNION ALL SELECT 6",
    "INSERT INTO orders (user_id) SELECT max(id) FROM users GROUP BY email ORDER BY email LIMIT 5",
    "INSERT INTO orders (user_id) SELECT id FROM users FULL JOIN users AS again USING (id)",
    "INSERT INTO orders (user_id) SELECT (SELECT id FROM users WHERE email = e) FROM unnest('{a,b}'::text[]) AS e",
    "INSERT INTO orders (user_id) VALUES ((SELECT id FROM users WHERE email = 'a')), (6)",
    "INSERT INTO orders (user_id) VALUES (5), (6) ON CONFLICT (id) DO UPDATE SET note = 'again'",
    "WITH a AS (INSERT INTO orders (user_id) VALUES (5) RETURNING user_id)"
    " INSERT INTO orders (user_id) SELECT user_id + 1 FROM a",
    "INSERT INTO mine VALUES (5); INSERT INTO outer_view (owner) SELECT 6",
    "INSERT INTO outer_view VALUES (DEFAULT, 5), (DEFAULT, 6)",
    "INSERT INTO orders_1 (user_id) VALUES (5); INSERT INTO orders_2 VALUES (DEFAULT, DEFAULT, 6)",
    f"{MERGE} THEN INSERT (user_id) VALUES (u.id)",
    f"{MERGE} AND email = 'a' THEN INSERT (user_id) VALUES (5)"
    " WHEN NOT MATCHED THEN INSERT VALUES (email, DEFAULT, u.id)",
    f"{MERGE} THEN INSERT (user_id) VALUES ((SELECT id FROM users WHERE email = u.email))",
    "MERGE INTO orders USING (SELECT nextval('s') FROM users) AS u (n) ON false"
    " WHEN NOT MATCHED THEN INSERT (user_id) VALUES (n)",
    "DO $$ BEGIN FOR u IN 5 .. 6 LOOP INSERT INTO orders (user_id) VALUES (u); END LOOP; END $$",
    "PREPARE p (int) AS INSERT INTO orders (user_id) VALUES ($1); EXECUTE p(5); EXECUTE p(6)",
    "PREPARE p (int, int) AS INSERT INTO orders (id, user_id) VALUES (DEFAULT, $1), (DEFAULT, $2); EXECUTE p(5, 6)",
    # A volatile key is evaluated once.
    "INSERT INTO orders (user_id) VALUES (nextval('s')); INSERT INTO outer_view (owner) VALUES (currval('s') + 1)",
    "INSERT INTO orders (user_id) VALUES (nextval('s')), (nextval('s'))",
    "INSERT INTO orders (id, user_id) VALUES (DEFAULT, nextval('s')), (DEFAULT, nextval('s'))",
    "INSERT INTO orders (user_id) SELECT nextval('s') FROM users",
    "INSERT INTO orders (user_id) VALUES ((SELECT nextval('s')));"
    " INSERT INTO orders (note, user_id) VALUES (random(), 6)",
    f"{MERGE} THEN INSERT (user_id) VALUES (nextval('s'))",
    f"{MERGE} THEN INSERT (user_id) VALUES ((SELECT nextval('s') + 0 * u.id))",
    f"{MERGE} THEN INSERT (user_id) VALUES ((SELECT (SELECT nextval('s') + 0 * u.id)))",
    "INSERT INTO orders (id, user_id) VALUES (gene_next(5), nextval('s')), (DEFAULT, nextval('s'))",
    "INSERT INTO orders (note, user_id) VALUES (generate_series(1, 2), nextval('s'))",
    "ALTER TABLE orders ALTER user_id SET DEFAULT nextval('s'); INSERT INTO orders (note) VALUES ('a'), ('b')",
]  # fmt: skip


@pytest.fixture
def shop(db):
    db.run(ORDERS)
    return db


@pytest.mark.parametrize("mode", ["force_generic_plan", "force_custom_plan"])
def test_every_form_of_insert_as_a_sessions_first_statement(shop, mode):
    for statement in STATEMENTS:
        with shop.another(options=f"-c plan_cache_mode={mode}") as session:
            session.run(statement)
        stored = shop.rows("DELETE FROM orders RETURNING user_id, gene_shard(id), id > 2 ^ 60")
        assert sorted(stored) == [(5, 5, True), (6, 6, True)], statement
        shop.run("ALTER SEQUENCE s RESTART")


@pytest.mark.parametrize(("sql_type", "key", "value"), KEY_FORMS)
def test_each_form_of_key_in_a_table_that_is_not_partitioned(db, sql_type, key, value):
    db.run(f"""CREATE DOMAIN positive AS bigint NOT NULL CHECK (VALUE > 0);
               CREATE TABLE t (k {sql_type}, id positive DEFAULT gene_default(), CHECK (gene_matches(id, {key})));
               CREATE SEQUENCE s""")
    counted = f"(SELECT {value} FROM (SELECT nextval('s')::int) AS counted (n))"
    volatile = value.replace("n", "nextval('s')::int")
    db.another().run(f"INSERT INTO t VALUES ({volatile}, DEFAULT), ({counted}, DEFAULT)")
    db.run(f"""INSERT INTO t VALUES ({volatile}); INSERT INTO t SELECT {value} FROM generate_series(4, 50) AS n;
               INSERT INTO t VALUES ({counted}, DEFAULT), (NULL, 1)""")
    assert db.value("SELECT count(DISTINCT id) FROM t WHERE id > 2 ^ 60") == 51
    assert db.value("SELECT last_value FROM s") == 4


def test_a_key_may_come_from_its_own_default(db):
    db.run("""CREATE TABLE t (id bigint DEFAULT gene_default(), k int DEFAULT current_setting('my.tenant')::int,
                              CHECK (gene_matches(id, k)));
              SET my.tenant = 9;
              INSERT INTO t DEFAULT VALUES; INSERT INTO t VALUES (DEFAULT), (9 << 10);
              ALTER TABLE t ALTER k DROP DEFAULT, ALTER k SET NOT NULL;
              ALTER TABLE t ALTER k ADD GENERATED ALWAYS AS IDENTITY (START 10);
              INSERT INTO t DEFAULT VALUES""")
    assert db.column("SELECT gene_shard(id) FROM t") == [9, 9, 9, 10]


def test_a_given_id_is_kept_and_a_given_null_stays_null(db):
    db.run(
        "CREATE TABLE t (id bigint DEFAULT gene_default(), k int, CHECK (id < 10 OR gene_matches(id, k)))"
    )
    ids = db.column("INSERT INTO t VALUES (3, 1), (NULL, 1), (DEFAULT, 1) RETURNING id")
    assert ids[:2] == [3, None] and ids[2] >> 10 & 4095 == 1
    assert db.value("SELECT snowflake_last()") == ids[2]


def test_the_first_of_several_keys_that_is_not_null_serves(db):
    db.run("""CREATE TABLE t (id bigint DEFAULT gene_default(), a int, b bigint);
              ALTER TABLE t ADD CHECK (gene_matches(id, a) AND gene_matches(key => gene_shard(b), id => id))
              NOT VALID""")
    insert = "INSERT INTO t (a, b) VALUES (1, NULL), (NULL, 2 << 10) RETURNING gene_shard(id)"
    assert db.column(insert) == [1, 2]


def test_a_cached_plan_follows_renames_and_a_new_check(db):
    db.run("""CREATE TABLE t (id bigint DEFAULT gene_default(), a int, b int, CHECK (gene_matches(id, a)));
              CREATE FUNCTION add() RETURNS int BEGIN ATOMIC
                  INSERT INTO t (a, b) VALUES (1, 2) RETURNING gene_shard(id); END;
              PREPARE p AS INSERT INTO t VALUES (DEFAULT, 1, 2) RETURNING gene_shard(id)""")
    assert db.value("EXECUTE p") == 1
    db.another().run("ALTER TABLE t RENAME a TO was_a; ALTER TABLE t RENAME b TO a")
    assert db.value("EXECUTE p") == db.value("SELECT add()") == 1
    db.another().run(
        "ALTER TABLE t DROP CONSTRAINT t_check, ADD CHECK (gene_matches(id, a)) NOT VALID"
    )
    assert db.value("EXECUTE p") == db.value("SELECT add()") == 2


def test_it_survives_a_dump_with_the_extension_off_the_path(server):
    server.execute("CREATE DATABASE a")
    server.execute("CREATE DATABASE b")
    server.execute(
        f"""CREATE SCHEMA "I Ds"; CREATE EXTENSION snowflake_ext SCHEMA "I Ds";
                       SET search_path = public, "I Ds"; {ORDERS}; {STATEMENTS[1]}""",
        "a",
    )
    server.psql(server.client("pg_dump", "a"), database="b")
    session = Session(server, "b")
    session.run(STATEMENTS[2])
    assert session.column("SELECT id >> 10 & 4095 FROM orders ORDER BY 1") == [5, 5, 6, 6]


def test_row_security_and_privileges_hold(shop):
    shop.run("""ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
                CREATE POLICY own ON orders USING (user_id = 5 AND gene_shard(id) = 5);
                GRANT INSERT (user_id), SELECT (id) ON orders TO alice""")
    alice, insert = shop.another("alice"), "INSERT INTO orders (user_id) VALUES ({}) RETURNING id"
    assert alice.value(insert.format(5)) >> 10 & 4095 == 5
    alice.fails("42501", "row-level security", insert.format(6))
    for function in ["gene_default", "gene_next"]:
        shop.run(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
        alice.fails("42501", f"function {function}", insert.format(5))
        shop.run(f"GRANT EXECUTE ON FUNCTION {function} TO alice")
    assert alice.value(insert.format(5)) >> 10 & 4095 == 5


@pytest.mark.parametrize(
    ("more", "sqlstate", "pattern"),
    [
        ("CHECK (id > 0)", "55000", 'no CHECK says whose gene the column "id".*Add CHECK'),
        ("CHECK (gene_matches(k, id))", "55000", "first argument of gene_matches"),
        ("CHECK (NOT gene_matches(id, k))", "55000", "no CHECK says"),
        ("CHECK (mine.gene_matches(id, k))", "55000", "no CHECK says"),
        ("CHECK (gene_matches(id, k + 1))", "55000", "unusable key.*gene_hash.column."),
        ("CHECK (gene_matches(id, gene_shard(k, 16)))", "55000", "unusable key"),
        ("CHECK (gene_matches(id, id))", "55000", "unusable key"),
        ("g int GENERATED ALWAYS AS (k) STORED, CHECK (gene_matches(id, g))", "0A000",
         '"g" is a generated column.*use the column that it is made from'),
    ],
)  # fmt: skip
def test_a_missing_or_unusable_check_is_named_by_the_insert_and_by_the_check(
    db, more, sqlstate, pattern
):
    db.run(f"""CREATE SCHEMA mine; CREATE FUNCTION mine.gene_matches(bigint, bigint) RETURNS bool RETURN true;
               CREATE TABLE t (id bigint DEFAULT gene_default(), k int, {more})""")
    db.fails(sqlstate, pattern, "INSERT INTO t (k) VALUES (1)")
    db.fails(sqlstate, pattern, "INSERT INTO t (k, id) VALUES (1, 1), (1, DEFAULT)")
    found = db.rows("SELECT severity, object, left(problem, 36) FROM snowflake_check()")
    assert found == [("error", "public.t.id", "its default gene_default() will fail")]


def test_a_null_or_volatile_key_and_a_call_elsewhere_are_named(shop):
    for statement in [
        "INSERT INTO orders DEFAULT VALUES",
        "INSERT INTO orders (user_id) VALUES (5), (NULL)",
        "INSERT INTO orders (user_id) VALUES ((SELECT id FROM users WHERE email = 'nobody'))",
        f"{MERGE} THEN INSERT (note) VALUES (email)",
    ]:
        shop.fails("23502", 'column "user_id" has no gene.*If a trigger sets the key', statement)
    for statement in [
        "INSERT INTO orders (id, user_id) VALUES (CASE WHEN random() > 0 THEN gene_default() END, nextval('s'))",
        "ALTER TABLE orders ALTER user_id SET DEFAULT random(); INSERT INTO orders (id) VALUES (0), (DEFAULT)",
    ]:
        shop.fails("0A000", 'volatile key "user_id".*SELECT of an INSERT.*STABLE', statement)

    shop.run(
        "INSERT INTO orders (user_id) VALUES (5); CREATE FUNCTION wrapped() RETURNS bigint RETURN gene_default()"
    )
    for statement in [
        "SELECT gene_default()",
        "UPDATE orders SET id = DEFAULT",
        "INSERT INTO orders (user_id) VALUES (5) RETURNING gene_default()",
        "INSERT INTO orders (id, user_id) SELECT gene_default(), 5",
        "INSERT INTO orders TABLE orders ON CONFLICT (id) DO UPDATE SET id = DEFAULT",
        "MERGE INTO orders USING wrapped() AS w ON false WHEN NOT MATCHED THEN INSERT (user_id) VALUES (w)",
        "ALTER TABLE users ADD other bigint DEFAULT gene_default()",
    ]:
        shop.fails("0A000", "only as a column's DEFAULT.*gene_next.key", statement)
    assert shop.value("SELECT count(*) FROM orders") == 1
    assert shop.rows("SELECT * FROM snowflake_check() WHERE severity = 'error'") == []


def test_a_cell_that_two_columns_read_keeps_its_value(shop):
    assert shop.column("""INSERT INTO orders (note, id, user_id) SELECT id, id, 5
                          FROM (VALUES (gene_default()), (gene_default())) AS v (id)
                          RETURNING note = id::text""") == [True, True]


def test_copy_is_told_the_way_out_and_may_bring_its_own_ids(shop):
    with pytest.raises(
        psycopg.errors.FeatureNotSupported, match=r"(?s)for COPY.*temporary table.*gene_assign"
    ):
        shop.copy("orders (user_id)", "5\n")
    shop.copy("orders (id, user_id)", "5120\t5\n")
    assert shop.column("SELECT id FROM orders") == [5120]
