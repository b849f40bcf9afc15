"""Pruning by hashed keys, parents' IDs and shard numbers, below ranges, and in nested loops."""

import pytest

from support.checking import assert_well
from support.helpers import KEY_FORMS, Session, add_database, gene_table
from support.manual import code_blocks
from support.plans import partitions_read, tables_read

GENERIC = "SET plan_cache_mode = force_generic_plan"
NEW = 1 << 40


def literally_and_prepared(session, query, value):
    """The query with a constant for `{}`, and a statement that runs its generic plan."""
    session.run(f"{GENERIC}; DEALLOCATE ALL; PREPARE p AS {query.format('$1')}")
    return [query.format(f"'{value}'"), f"EXECUTE p('{value}')"]


def assert_reads(session, query, value, tables, rows):
    for statement in literally_and_prepared(session, query, value):
        assert tables_read(session, statement) == tables, statement
        assert len(session.rows(statement)) == rows, statement


@pytest.mark.parametrize("by_id", [True, False])
@pytest.mark.parametrize(("sql_type", "key", "value"), KEY_FORMS[2:])
def test_either_column_prunes_with_each_form_of_key(db, by_id, sql_type, key, value):
    by = {"gene_shard(k)": "k gene_id_ops"}.get(key, f"{key} gene_key_int4_ops")
    db.run(f"""CREATE TABLE t (id bigint NOT NULL DEFAULT gene_default(), k {sql_type} NOT NULL,
                               CHECK (gene_matches(id, {key})))
               PARTITION BY HASH ({"id gene_id_ops" if by_id else by});
               SELECT gene_partition('t', 7);
               INSERT INTO t (k) SELECT {value} FROM generate_series(1, 30) AS n""")
    assert_well(db)
    rows = db.rows("SELECT id, k, tableoid::regclass::text FROM t ORDER BY id")
    for id, k, partition in rows[:3]:
        assert_reads(db.another(), "SELECT * FROM t WHERE k = {}", k, [partition], 1)
        assert_reads(db, "SELECT * FROM t WHERE id = {}", id, [partition], 1)
        assert_reads(db, f"SELECT * FROM t WHERE k IN ({{}}, '{k}')", k, [partition], 1)
        join = "SELECT * FROM t JOIN t AS u USING (k) WHERE u.k = {}"
        assert_reads(db, join, k, [partition], 1)


def test_text_that_is_equal_without_being_the_same_does_not_prune(db):
    # From version 16, even a build without ICU lists one collation of that provider, but not this.
    if not db.value("SELECT count(*) > 0 FROM pg_collation WHERE collname = 'und-x-icu'"):
        db.run("""CREATE COLLATION blind FROM "C";
                  UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'blind'""")
    else:
        db.run(
            "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
    db.run("""CREATE TABLE t (id bigint NOT NULL DEFAULT gene_default(), k text COLLATE blind NOT NULL,
                              CHECK (gene_matches(id, gene_hash(k)))) PARTITION BY HASH (id gene_id_ops);
              SELECT gene_partition('t', 4); INSERT INTO t (k) VALUES ('shop'), ('Shop')""")
    assert partitions_read(db, "SELECT * FROM t WHERE k = 'shop'") == [0, 1, 2, 3]
    assert len(partitions_read(db, "SELECT * FROM t WHERE k = 'shop' COLLATE \"C\"")) == 1


HASHED = """CREATE TABLE t (id bigint NOT NULL, k text NOT NULL, CHECK (gene_matches(id, gene_hash(k))))
            PARTITION BY HASH (id gene_id_ops); SELECT gene_partition('t', 2); GRANT SELECT ON t TO PUBLIC"""


def test_pruning_by_a_hash_needs_no_privilege(db):
    db.run(f"{HASHED}; REVOKE EXECUTE ON FUNCTION gene_hash(text) FROM PUBLIC")
    _, prepared = literally_and_prepared(db, "SELECT * FROM t WHERE k = {}", "a")
    assert partitions_read(db, prepared) == [1]
    db.run("SET ROLE alice")
    assert partitions_read(db, prepared) == [0, 1]
    assert partitions_read(db, "SELECT * FROM t WHERE k = 'a'") == [1]


def test_text_without_a_form_in_utf8_is_no_error(server):
    add_database(server, "bytes", "ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
    db = Session(server, "bytes", client_encoding="UTF8")
    db.run(f"{HASHED}; {GENERIC}; PREPARE p AS SELECT * FROM t WHERE k = $1")
    assert db.rows(r"SELECT * FROM t WHERE k = E'\xff'") == db.rows(r"EXECUTE p(E'\xff')") == []
    assert partitions_read(db, "SELECT * FROM t WHERE k = 'a'") == [1]


def test_links_are_followed_from_an_item_to_its_user(db):
    db.run("""CREATE TABLE t (id bigint NOT NULL, order_id bigint NOT NULL, user_id int NOT NULL,
                  CHECK (gene_matches(id, gene_shard(order_id))), CHECK (gene_matches(order_id, user_id)))
              PARTITION BY HASH (id gene_id_ops); SELECT gene_partition('t', 4)""")
    assert partitions_read(db, "SELECT * FROM t WHERE user_id = 7") == [3]
    assert partitions_read(db, "SELECT * FROM t WHERE user_id = 7 OR id = 1024") == [1, 3]
    db.run("ALTER TABLE t ALTER order_id DROP NOT NULL; INSERT INTO t VALUES (0, NULL, 7)")
    assert db.value("SELECT count(*) FROM t WHERE user_id = 7") == 1


@pytest.mark.parametrize("by", ["order_id", "user_id"])
def test_a_condition_on_the_shard_prunes(db, by):
    gene_table(db, "t", by, 8)
    db.run("INSERT INTO t SELECT n << 10, n FROM generate_series(0, 4095) AS n")
    for condition, value, partitions, rows in [
        ("gene_shard(order_id, 8) = {}", 3, [3], 512),
        ("{} = gene_shard(shards => 4, id => order_id)", 3, [3, 7], 1024),
        ("gene_key_shard(user_id, 6) = {}", 5, [1, 3, 5, 7], 682),
        ("gene_key_shard(user_id, 4095) = {}", 0, [0, 7], 2),
        ("gene_shard(order_id) IN ({}, 10)", 9, [1, 2], 2),
        ("gene_shard(order_id, 16) = gene_key_shard({}, 16)", -3, [5], 256),
        ("gene_key_shard(user_id) = gene_shard({})", 42 << 10, [2], 1),
        ("gene_matches(order_id, {})", 42, [2], 1),
        ("gene_matches(order_id, gene_hash({}::text))", "a", [3], 1),
        ("gene_matches({}, user_id)", 42 << 10, [2], 1),
        ("gene_matches(user_id, {})", 3, range(8), 1024),
        ("gene_shard(user_id, 8) = {}", 3, range(8), 1024),
        ("gene_shard(order_id, 8) <> {}", 3, range(8), 3584),
    ]:
        tables = [f"t_{n}" for n in partitions]
        assert_reads(db, f"SELECT * FROM t WHERE {condition}", value, tables, rows)
    db.fails("22023", "shards", "SELECT * FROM t WHERE gene_shard(order_id, 0) = 1")
    db.run("ALTER TABLE t DROP CONSTRAINT t_check")
    own = "gene_shard(order_id, 8)" if by == "order_id" else "gene_key_shard(user_id, 8)"
    assert partitions_read(db, f"SELECT * FROM t WHERE {own} = 3") == [3]


@pytest.fixture
def ages(db):
    """Serial IDs in a partition of their own, and two periods of gene IDs."""
    db.run(f"""
        CREATE TABLE t (id bigint NOT NULL, u int NOT NULL, CHECK (id < 1000 OR gene_matches(id, u)))
            PARTITION BY RANGE (id);
        CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO (1000);
        CREATE TABLE a PARTITION OF t FOR VALUES FROM (1000) TO ({NEW}) PARTITION BY HASH (id gene_id_ops);
        CREATE TABLE b (u int NOT NULL, id bigint NOT NULL, CONSTRAINT t_check CHECK (id < 1000 OR gene_matches(id, u)))
            PARTITION BY HASH (id gene_id_ops);
        ALTER TABLE t ATTACH PARTITION b FOR VALUES FROM ({NEW}) TO (MAXVALUE);
        SELECT gene_partition('a', 2), gene_partition('b', 3);
        INSERT INTO t SELECT unnest(ARRAY[u, u << 10, {NEW} + (u << 10)]), u FROM generate_series(1, 9) AS u;
        CREATE INDEX ON t (u)
    """)
    return db


def test_gene_partitions_below_a_range_prune_and_old_rows_are_found(ages):
    by_user = "SELECT * FROM t WHERE u = {}"
    assert_reads(ages.another(), by_user, 5, ["a_1", "b_2", "old"], 3)
    assert_reads(ages, f"{by_user} AND id >= {NEW}", 5, ["b_2"], 1)
    assert_reads(ages, f"{by_user} ORDER BY id", 4, ["a_0", "b_1", "old"], 3)
    assert_reads(ages, "SELECT * FROM b WHERE u = {}", 5, ["b_2"], 1)
    assert ages.column("SELECT * FROM t WHERE u = NULL UNION ALL SELECT 1, 1") == [1]
    assert_well(ages)


def test_a_level_with_old_rows_is_read_whole_and_the_others_still_prune(ages):
    ages.run("""DROP TABLE old;
                CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (1000) PARTITION BY HASH (id gene_id_ops);
                SELECT gene_partition('old', 2); INSERT INTO t VALUES (1, 5)""")
    assert_reads(ages, "SELECT * FROM t WHERE u = {}", 5, ["a_1", "b_2", "old_0", "old_1"], 3)
    ((table, problem),) = ages.rows("SELECT object, problem FROM snowflake_check()")
    assert table == "public.old" and "exempts old rows" in problem


def test_a_cached_plan_forgets_a_range_that_no_longer_holds(ages):
    statements = literally_and_prepared(ages, "SELECT * FROM a WHERE u = {}", 5)
    ages.run(f"PREPARE fixed AS {statements[0]}")
    statements[0] = "EXECUTE fixed"
    assert [tables_read(ages, statement) for statement in statements] == [["a_1"]] * 2
    ages.another().run("ALTER TABLE t DETACH PARTITION a; INSERT INTO a VALUES (1, 5)")
    assert [len(ages.rows(statement)) for statement in statements] == [2, 2]


@pytest.mark.parametrize("exempt", ["order_id < 1024", "1023 >= order_id"])
def test_where_the_key_picks_the_partition_only_a_new_id_prunes(db, exempt):
    gene_table(db, "t", "user_id", 4, check=f"CHECK (gene_matches(order_id, user_id) OR {exempt})")
    db.run("INSERT INTO t VALUES (1023, 3), (1024, 1), (-5, 2)")
    by_id, every = "SELECT * FROM t WHERE order_id = {}", ["t_0", "t_1", "t_2", "t_3"]
    assert_reads(db, by_id, 1024, ["t_1"], 1)
    assert_reads(db, by_id, 1023, every, 1)
    assert_reads(db, by_id, -5, every, 1)
    assert_reads(db, "SELECT * FROM t WHERE order_id IN ({}, 1024)", 1023, every, 2)
    assert_reads(db, "SELECT * FROM t WHERE gene_matches(order_id, {})", 0, every, 1)
    assert_well(db)


def test_a_partition_that_is_split_by_the_same_key_prunes_at_both_levels(db):
    gene_table(db, "t", "order_id", 2)
    db.run("""DROP TABLE t_1;
              CREATE TABLE s PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)
              PARTITION BY HASH (order_id gene_id_ops);
              SELECT gene_partition('s', 3); INSERT INTO t SELECT n << 10, n FROM generate_series(0, 11) AS n""")
    assert_reads(db, "SELECT * FROM t WHERE user_id IN ({}, 5)", 3, ["s_0", "s_2"], 2)
    assert_reads(
        db, "SELECT * FROM t WHERE gene_shard(order_id, 4) = {}", 1, ["s_0", "s_1", "s_2"], 3
    )


USERS = """CREATE TABLE users AS SELECT n AS id, n || '@example.com' AS email FROM generate_series(1, 9) AS n;
           ANALYZE; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_seqscan = off;
           SET enable_material = off; SET jit = off"""


def test_a_nested_loop_reads_one_partition_for_each_outer_row(ages):
    ages.run(USERS)
    read = ["a_1", "b_2", "old", "users"]
    for join in ["JOIN t ON u = users.id", "LEFT JOIN t ON users.id = u",
                 "CROSS JOIN LATERAL (SELECT * FROM t WHERE u = users.id) AS l"]:  # fmt: skip
        assert_reads(
            ages, f"SELECT * FROM users {join} WHERE email = {{}}", "5@example.com", read, 3
        )
    assert ages.value("SELECT count(*) FROM users JOIN t ON u = users.id") == 27
    assert ages.value("SELECT count(*) FROM users JOIN t ON u = users.id + 1") == 24


def test_a_nested_loop_keeps_its_memoize_node(db):
    gene_table(db, "t", "order_id", 4)
    db.run(f"""INSERT INTO t SELECT n << 10, n FROM generate_series(1, 4000) AS n; CREATE INDEX ON t (user_id);
               CREATE TABLE visits AS SELECT 1 + n % 2 * 4 AS user_id FROM generate_series(1, 1000) AS n; {USERS}""")
    query = "SELECT * FROM visits LEFT JOIN t USING (user_id)"
    assert "Memoize" in db.plan(query)
    assert partitions_read(db, query) == [1]
    assert db.value(f"SELECT count(order_id) FROM ({query}) AS joined") == 1000


def test_the_manuals_way_in_for_an_existing_table_reads_and_copies_no_row(db):
    blocks = code_blocks("docs/guide/genes.md", "sql")
    prepare, switch = (block for block in blocks if "is_old" in block)
    db.run(prepare)
    file = db.value("SELECT pg_relation_filenode('invoices')")
    session = db.another()
    session.run(switch.split("COMMIT")[0])
    assert session.value("SELECT pg_stat_get_xact_numscans('old_invoices'::regclass)") == 0
    session.run("COMMIT")
    assert db.value("SELECT pg_relation_filenode('old_invoices')") == file
    by_user = "SELECT * FROM invoices WHERE user_id = {}"
    assert_reads(db, by_user, 42, ["new_invoices_10", "old_invoices"], 1)
    assert_well(db)
