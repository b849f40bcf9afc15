"""The trigger gene_assign(), with and without arguments."""

import pytest

from support.helpers import KEY_FORMS, gene_table

TRIGGER = "CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION gene_assign()"


def test_the_trigger_fills_only_a_null_id(db):
    gene_table(db, "orders", "user_id", 2)
    db.run("""ALTER TABLE orders DETACH PARTITION orders_1;
              CREATE TABLE odd (gone int, user_id bigint NOT NULL, order_id bigint NOT NULL,
                  CONSTRAINT orders_check CHECK (gene_matches(order_id, user_id)));
              ALTER TABLE odd DROP gone;
              ALTER TABLE orders ATTACH PARTITION odd FOR VALUES WITH (MODULUS 2, REMAINDER 1);
              CREATE TRIGGER assign BEFORE INSERT ON orders
              FOR EACH ROW EXECUTE FUNCTION gene_assign(order_id, user_id)""")
    insert = "INSERT INTO orders VALUES (NULL, 4), (NULL, -1), (7168, 7) RETURNING order_id"
    ids = db.column(insert)
    assert [id >> 10 & 4095 for id in ids] == [4, 4095, 7]
    assert ids[0] > 2**60 and ids[2] == 7168


@pytest.mark.parametrize(
    ("timing", "arguments", "sqlstate", "pattern"),
    [
        ("BEFORE INSERT", "\"I D\", small", None, None),
        ("BEFORE INSERT", "\"I D\", missing", "42703", 'column "missing"'),
        ("BEFORE INSERT", "\"I D\", ctid", "42703", 'column "ctid"'),
        ("BEFORE INSERT", "\"I D\", label", "42804", 'column "label"'),
        ("BEFORE INSERT", "small, \"I D\"", "42804", 'column "small"'),
        ("BEFORE INSERT", "\"I D\", absent", "23502", 'column "absent"'),
        ("BEFORE INSERT", "\"I D\"", "39P01", "two columns"),
        ("AFTER INSERT", "\"I D\", small", "39P01", "before INSERT"),
    ],
)  # fmt: skip
def test_the_trigger_checks_its_arguments(db, timing, arguments, sqlstate, pattern):
    db.run(f"""CREATE TABLE t ("I D" bigint, small smallint, label text, absent int);
               CREATE TRIGGER assign {timing} ON t
               FOR EACH ROW EXECUTE FUNCTION gene_assign({arguments})""")
    insert = "INSERT INTO t (small, label) VALUES (-2, 'x') RETURNING gene_shard(\"I D\")"
    if sqlstate:
        db.fails(sqlstate, pattern, insert)
    else:
        assert db.value(insert) == 4094


def test_the_trigger_says_why_it_cannot_fill_the_partition_key(db):
    gene_table(db, "t", "order_id", 4)
    db.run(
        "CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION gene_assign(order_id, user_id)"
    )
    db.fails(
        "0A000",
        'cannot fill the partition key "order_id".*gene_default.*gene_next',
        "INSERT INTO t VALUES (NULL, 5)",
    )
    # An application that picks the partition itself has always been served.
    for user in range(4):
        insert = f"INSERT INTO t_{user} VALUES (NULL, {user}) RETURNING gene_shard(order_id)"
        assert db.value(insert) == user


@pytest.mark.parametrize(
    ("check", "sqlstate", "constraint"),
    [("VALUE < 2 ^ 53", "23514", "small"), ("refuse(VALUE)", "U0001", "own")],
)
def test_the_trigger_enforces_a_domain_and_its_error_arrives_whole(db, check, sqlstate, constraint):
    db.run(f"""CREATE FUNCTION refuse(bigint) RETURNS bool LANGUAGE plpgsql STRICT
               AS $$ BEGIN RAISE SQLSTATE 'U0001' USING CONSTRAINT = 'own'; END $$;
               CREATE DOMAIN checked AS bigint CONSTRAINT small CHECK ({check});
               CREATE TABLE t (id checked, u int);
               CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION gene_assign(id, u)""")
    for _ in range(10):
        error = db.fails(sqlstate, "", "INSERT INTO t (u) VALUES (1)")
        assert error.diag.constraint_name == constraint
    db.run("ALTER DOMAIN checked DROP CONSTRAINT small; ALTER DOMAIN checked ADD CHECK (VALUE > 0)")
    assert db.value("INSERT INTO t (u) VALUES (1) RETURNING id") > 2**53


@pytest.mark.parametrize(("sql_type", "key", "value"), KEY_FORMS)
def test_without_arguments_it_follows_the_check_and_serves_copy(db, sql_type, key, value):
    opclass = "gene_key_ops" if key == "k" else "gene_key_int4_ops"
    db.run(f"""CREATE TABLE t (gone int, id bigint NOT NULL, k {sql_type}, CHECK (gene_matches(id, {key})))
               PARTITION BY HASH (({key}{"::bigint" * (key == "k")}) {opclass});
               ALTER TABLE t DROP gone; SELECT gene_partition('t', 4); {TRIGGER};
               ALTER TABLE t RENAME k TO "The key" """)
    keys = db.column(f"SELECT ({value})::text FROM generate_series(1, 200) AS n")
    db.copy('t ("The key")', "".join(f"{key}\n" for key in keys))
    assert db.rows("SELECT count(DISTINCT id), count(DISTINCT tableoid) FROM t") == [(200, 4)]
    db.fails("23502", 'column "The key" has no gene', "INSERT INTO t DEFAULT VALUES")


def test_it_sees_a_key_that_an_earlier_trigger_set_and_leaves_a_parents_id_alone(db):
    db.run(f"""
        CREATE TABLE t (id bigint, order_id bigint, user_id int,
                        CHECK (gene_matches(order_id, user_id)),
                        CHECK (id < 100 OR gene_matches(id, gene_shard(order_id))));
        CREATE FUNCTION find_order() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.order_id := 7 << 10; RETURN NEW; END';
        CREATE TRIGGER "0" BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION find_order(); {TRIGGER}
    """)
    assert db.value("INSERT INTO t (user_id) VALUES (7) RETURNING gene_shard(id)") == 7


@pytest.mark.parametrize(
    ("more", "sqlstate", "pattern"),
    [
        ("CHECK (id > 0)", "55000", "no CHECK says which column.*Add CHECK"),
        ("CHECK (gene_matches(id, k + 1))", "55000", '"id" has an unusable key.*gene_hash'),
        ("CHECK (gene_matches(k, id))", "42804", 'column "k" has the wrong type'),
        ("g int GENERATED ALWAYS AS (k) STORED, CHECK (gene_matches(id, g))", "0A000", '"g" is a generated'),
        ("b bigint, CHECK (gene_matches(id, k) AND gene_matches(b, k))", "42702", "more than one.*id_column"),
    ],
)  # fmt: skip
def test_without_arguments_it_needs_one_usable_check(db, more, sqlstate, pattern):
    db.run(f"CREATE TABLE t (id bigint, k int, {more}); {TRIGGER}")
    db.fails(sqlstate, pattern, "INSERT INTO t (k) VALUES (1)")
