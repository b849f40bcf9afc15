"""The operator classes, gene_partition(), gene_skew() and gene_hotspots()."""

from decimal import Decimal

import pytest

from support.helpers import gene_table

RELATIONS = "SELECT count(*) FROM pg_class"


@pytest.mark.parametrize("by", ["order_id", "user_id"])
@pytest.mark.parametrize("shards", [1, 3, 16, 100])
def test_every_row_sits_in_remainder_gene_mod_modulus(db, by, shards):
    gene_table(db, "t", by, shards, f"PRIMARY KEY ({by})")
    db.run("INSERT INTO t SELECT gene_next(u), u FROM generate_series(-4096, 4095) AS u")
    bounds = (
        f"'FOR VALUES WITH (modulus {shards}, remainder ' || (user_id & 4095) % {shards} || ')'"
    )
    placed = f"""SELECT count(*) FROM t JOIN pg_class c ON c.oid = t.tableoid
                 WHERE pg_get_expr(relpartbound, c.oid) = {bounds}"""
    assert db.value(placed) == 8192
    for value in ["42", "42::smallint", "-42", "(-42)::smallint", "4200000000"]:
        assert "Append" not in db.plan(f"SELECT * FROM t WHERE {by} = {value}")
    assert db.value("SELECT count(*) FROM t WHERE user_id IN (-42::smallint, 42)") == 2


def test_foreign_keys_and_partitionwise_joins_work(db):
    gene_table(db, "orders", "order_id", 4, "PRIMARY KEY (order_id)")
    gene_table(db, "items", "order_id", 4, "FOREIGN KEY (order_id) REFERENCES orders")
    db.run("INSERT INTO orders VALUES (1024, 1); INSERT INTO items TABLE orders")
    db.fails("23503", "foreign key", "INSERT INTO items VALUES (2048, 2)")
    db.run("SET enable_partitionwise_join = on")
    assert db.plan("SELECT * FROM orders JOIN items USING (order_id)").startswith("Append")


def test_hashing_for_joins_is_still_the_ordinary_one(db):
    first = """SELECT DISTINCT amproc::text FROM pg_amproc JOIN pg_opfamily f ON f.oid = amprocfamily
               WHERE opfname LIKE 'gene%' AND amprocnum = 1 ORDER BY 1"""
    assert db.column(first) == ["hashint2", "hashint4", "hashint8"]


def test_a_hash_index_in_a_gene_class_finds_rows_by_the_other_column(db):
    gene_table(db, "t", "order_id", 2)
    db.run("""INSERT INTO t SELECT gene_next(u), u FROM generate_series(1, 99) AS u;
              CREATE INDEX ON t USING hash (order_id gene_id_ops); SET enable_seqscan = off""")
    assert db.column("SELECT user_id FROM t WHERE user_id = 7") == [7]


def test_partitions_get_whole_names(db):
    name = '"' + "é" * 29 + '\'""% x"'
    db.run(f"CREATE TABLE {name} (id bigint) PARTITION BY HASH (id gene_id_ops)")
    made = db.column("SELECT gene_partition(%s, 11)::text", name)
    assert [child.rsplit("_")[-1] for child in made] == [f'{n}"' for n in range(11)]


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "pattern"),
    [
        ("'t', 0", "22023", "from 1 to 4096"),
        ("'t', 4097", "22023", "from 1 to 4096"),
        ("'t', NULL", "22004", "must not be null"),
        ("'t', 4, '{}'", "22023", "from 1 to 4 servers"),
        ("'t', 4, '{a,a}'", "22023", "each once"),
        ("'t', 1, '{a,b}'", "22023", "from 1 to 1 servers"),
        ("'t', 4, '{a,NULL}'", "22004", "must not contain nulls"),
        ("'t', 4, '{a,nowhere}'", "42704", 'server "nowhere"'),
        ("'t', 8", "42P07", '"t_5" already exists'),
        ("'plain_hash', 4", "42809", "not partitioned by gene.*gene_id_ops"),
        ("'t_5', 4", "42809", "not partitioned by gene"),
        ("'done', 4", "55000", "has partitions already"),
    ],
)
def test_a_bad_call_leaves_nothing_half_made(db, arguments, sqlstate, pattern):
    gene_table(db, "done", "user_id", 2)
    db.run("""CREATE TABLE t (id bigint) PARTITION BY HASH (id gene_id_ops);
              CREATE TABLE plain_hash (id bigint) PARTITION BY HASH (id);
              CREATE TABLE t_5 ();
              CREATE FOREIGN DATA WRAPPER inert; CREATE SERVER a FOREIGN DATA WRAPPER inert""")
    before = db.value(RELATIONS)
    db.fails(sqlstate, pattern, f"SELECT gene_partition({arguments})")
    assert db.value(RELATIONS) == before


def test_the_skew_report(db):
    gene_table(db, "t", "user_id", 4, check="")
    db.run("""DROP TABLE t_0;
              CREATE TABLE t_0 PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER 0)
                  PARTITION BY RANGE (order_id);
              CREATE TABLE low PARTITION OF t_0 FOR VALUES FROM (0) TO (30);
              CREATE TABLE high PARTITION OF t_0 DEFAULT;
              GRANT SELECT ON t TO alice""")
    assert db.rows("SELECT DISTINCT rows, ratio, hot, bar FROM gene_skew('t')") == [
        (0, 0, False, "")
    ]
    db.run(
        "INSERT INTO t SELECT n, u FROM (VALUES (0, 60), (1, 30), (2, 10)) v (u, c), generate_series(1, c) n"
    )
    assert db.another("alice").rows("SELECT * FROM gene_skew('t')") == [
        ("t_0", 0, 60, Decimal("2.4"), True, "#" * 40),
        ("t_1", 1, 30, Decimal("1.2"), False, "#" * 20),
        ("t_2", 2, 10, Decimal("0.4"), False, "#" * 7),
        ("t_3", 3, 0, 0, False, ""),
    ]
    assert db.column("SELECT shard FROM gene_skew('t', 1.1) WHERE hot") == [0, 1]
    db.fails("42809", "not partitioned by gene", "SELECT gene_skew('low')")
    db.fails("22023", "threshold", "SELECT gene_skew('t', 0)")


@pytest.mark.slow
@pytest.mark.parametrize(
    "bounds",
    [
        [(2**n, 2 ** (n - 1) - 1) for n in range(1, 13)] + [(4096, 4095)],
        [(32, r) for r in range(31)] + [(4096, r) for r in range(31, 4096, 32)],
        [(3, 0), (3, 1)] + [(3000, r) for r in range(2, 3000, 3)],
        [(8, r) for r in range(7)] + [(4000, r) for r in range(7, 4000, 8)],
        [(2, 0), (8192, 1)],
    ],
)
def test_even_data_shows_no_skew_under_any_moduli(db, bounds):
    db.run("CREATE TABLE t (key bigint) PARTITION BY HASH (key gene_key_ops)")
    for modulus, remainder in bounds:
        db.run(f"""CREATE TABLE t_{remainder} PARTITION OF t
                   FOR VALUES WITH (MODULUS {modulus}, REMAINDER {remainder})""")
    genes = [gene for modulus, remainder in bounds for gene in range(remainder, 4096, modulus)]
    db.run("INSERT INTO t SELECT unnest(%s::int[])", genes * 3)
    assert db.rows("SELECT DISTINCT ratio, hot, bar FROM gene_skew('t', 1)") == [
        (1, False, "#" * 40)
    ]
    db.run("INSERT INTO t SELECT %s FROM generate_series(1, 9)", genes[-1])
    assert db.column("SELECT shard FROM gene_skew('t') WHERE hot") == [bounds[-1][1]]


def test_a_partition_that_no_gene_reaches_is_not_hot(db):
    db.run("""CREATE TABLE t (key bigint) PARTITION BY HASH (key gene_key_ops);
              CREATE TABLE even PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
              CREATE TABLE beyond PARTITION OF t FOR VALUES WITH (MODULUS 8192, REMAINDER 4097);
              INSERT INTO t VALUES (2)""")
    assert db.rows("SELECT ratio, hot FROM gene_skew('t')") == [(1, False), (0, False)]


@pytest.mark.parametrize(
    ("column", "opclass", "warns"),
    [
        ("bigint DEFAULT snowflake_next()", "gene_id_ops", True),
        ("plain_id", "gene_id_ops", True),
        ("plain_id DEFAULT gene_next(snowflake_next())", "gene_id_ops", False),
        ("bigint, other bigint DEFAULT snowflake_next()", "gene_id_ops", False),
        ("bigint DEFAULT snowflake_next()", "gene_key_ops", False),
    ],
)
def test_plain_ids_in_a_gene_id_key_draw_a_warning(db, column, opclass, warns):
    db.run(f"""CREATE DOMAIN plain_id AS bigint DEFAULT snowflake_next();
               CREATE TABLE t (id {column}) PARTITION BY HASH (id {opclass})""")
    assert len(db.column("SELECT gene_partition('t', 16)")) == 16
    assert db.notices == ["snowflake_next() would fill the partitions of public.t unevenly"] * warns


def test_the_users_code_runs_under_the_callers_search_path(db):
    db.run("""
        CREATE TABLE ddl_log (tag text);
        CREATE FUNCTION log_ddl() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO ddl_log VALUES (tg_tag); END';
        CREATE FUNCTION is_logged() RETURNS bool LANGUAGE sql AS 'SELECT count(*) > 0 FROM ddl_log';
        CREATE TABLE t (key bigint) PARTITION BY HASH (key gene_key_ops);
        CREATE POLICY logged ON t USING (is_logged());
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t, ddl_log TO alice;
        CREATE EVENT TRIGGER log_ddl ON ddl_command_end EXECUTE FUNCTION log_ddl();
        SELECT gene_partition('t', 2); INSERT INTO t VALUES (1)
    """)
    assert db.column("TABLE ddl_log") == ["CREATE TABLE", "ALTER TABLE"] * 2
    assert db.another("alice").column("SELECT rows FROM gene_skew('t')") == [0, 1]


def test_a_temporary_table_is_not_mistaken_for_its_namesake(db):
    db.run("""SET search_path = public, pg_temp;
              CREATE TABLE t (key bigint) PARTITION BY HASH (key gene_key_ops);
              CREATE TEMP TABLE t (key bigint) PARTITION BY HASH (key gene_key_ops);
              SELECT gene_partition('pg_temp.t', 2); INSERT INTO pg_temp.t VALUES (1)""")
    assert db.column("SELECT rows FROM gene_skew('pg_temp.t')") == [0, 1]
    assert db.rows("SELECT * FROM gene_skew('t')") == []


@pytest.mark.parametrize(
    ("columns", "by", "key", "top_keys"),
    [
        ("k int, CHECK (gene_matches(id, k))", "id gene_id_ops", "n", ["4101", "2"]),
        ("k bigint", "k gene_key_ops", "n", ["4101", "2"]),
        ("k int", "(k + 0) gene_key_int4_ops", "n", ["4101", "2"]),
        ("k int", "id gene_id_ops", "n", [None, None]),
        ("k bigint, CHECK (gene_matches(id, gene_shard(k)))", "k gene_id_ops", "n << 10", ["4199424", "2048"]),
    ],
)  # fmt: skip
def test_the_heaviest_genes(db, columns, by, key, top_keys):
    db.run(f"""CREATE TABLE t (id bigint, {columns}) PARTITION BY HASH ({by});
               SELECT gene_partition('t', 4); GRANT SELECT ON t TO alice""")
    assert db.rows("SELECT * FROM gene_hotspots('t')") == []
    db.run(f"""INSERT INTO t SELECT gene_next(n), {key} FROM unnest('{{5,4101,4101,4101,2,2,3,NULL}}'::int[]) AS n;
               ALTER TABLE t RENAME k TO "%s 'key'" """)
    assert db.another("alice").rows("SELECT * FROM gene_hotspots('t', 2)") == [
        (5, "t_1", 4, Decimal("0.5"), top_keys[0]),
        (2, "t_2", 2, Decimal("0.25"), top_keys[1]),
    ]
    assert db.column("SELECT gene FROM gene_hotspots('t')") == [5, 2, 3]


@pytest.mark.parametrize("by", ["id gene_id_ops", "gene_hash(gene) gene_key_int4_ops"])
def test_the_top_key_of_a_hashed_gene_is_the_text(db, by):
    db.run(f"""CREATE TABLE t (id bigint DEFAULT gene_default(), gene text, CHECK (gene_matches(id, gene_hash(gene))))
               PARTITION BY HASH ({by});
               SELECT gene_partition('t', 2); INSERT INTO t (gene) VALUES ('a'), ('b'), ('b')""")
    assert db.column("SELECT top_key FROM gene_hotspots('t')") == ["b", "a"]
    db.fails("22023", "top must be at least 1", "SELECT gene_hotspots('t', 0)")
    db.fails("42809", "not partitioned by gene", "SELECT gene_hotspots('t_0')")
    db.another("alice").fails("42501", "permission denied", "SELECT gene_hotspots('t')")


def test_a_repeated_call_makes_only_what_is_missing(db):
    gene_table(db, "t", "order_id", 4, "PRIMARY KEY (order_id)")
    again = "SELECT gene_partition('t', 4)::text"
    assert db.column(again) == []
    db.run("CALL gene_split('t_1')")
    assert db.column(again) == []

    db.run("DROP TABLE t_2")
    db.fails("55000", "lacks some of its shards.*gene_partition", "CALL gene_reshard('t', 8)")
    assert db.column(again) == ["t_2"]
    db.run("CALL gene_reshard('t', 8)")
    assert db.value("SELECT count(*) FROM pg_partition_tree('t') WHERE isleaf") == 8
    db.fails("55000", "None of them is one of 4 shards", again)
    db.fails("55000", "on those servers", "SELECT gene_partition('t', 8, '{east}')")
