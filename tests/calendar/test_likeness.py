"""A new partition has its siblings' replica identity and unique indexes."""

import pytest

from support.calendars import add_partition, call, month

ORDERS = """CREATE TABLE t (id bigint NOT NULL DEFAULT gene_default(), user_id bigint NOT NULL, "re quest" text,
                            CHECK (gene_matches(id, user_id))) PARTITION BY RANGE (id)"""
SHARDED = "PARTITION BY HASH (id gene_id_ops); SELECT gene_partition('old', 2)"
INSERT = "INSERT INTO t VALUES (DEFAULT, 7, 'a')"
LEAVES = "SELECT relid::text FROM pg_partition_tree(%s) WHERE isleaf ORDER BY 1"


def identity(session, table):
    """Its kind, the columns of its index, and how many indexes the table has."""
    return session.rows(
        """SELECT relreplident::text,
                  substring(pg_get_indexdef(min(indexrelid) FILTER (WHERE indisreplident)), '[(].*'), count(indexrelid)
           FROM pg_class LEFT JOIN pg_index ON indrelid = oid WHERE oid = %s::regclass GROUP BY 1""",
        table,
    )[0]


@pytest.mark.parametrize("below", ["", SHARDED], ids=["plain", "shards"])
@pytest.mark.parametrize(
    "setup",
    [
        "CREATE UNIQUE INDEX k ON t (user_id, id)",
        "ALTER TABLE t ADD CONSTRAINT k UNIQUE (user_id, id)",
        "ALTER TABLE t ADD CONSTRAINT k PRIMARY KEY (user_id, id)",
    ],
)
def test_the_parents_identity_index(alice, db, below, setup):
    alice.run(f"{ORDERS}; {setup}; ALTER TABLE t REPLICA IDENTITY USING INDEX k")
    add_partition(alice, "old", month(-1), month(0), below)
    db.run("CREATE PUBLICATION p FOR TABLE t")
    alice.run(f"{call()}; {INSERT}")
    new = alice.value("SELECT tableoid::regclass::text FROM t")
    assert identity(alice, new) == ("i", "(user_id, id)", 1)
    assert alice.value(f"UPDATE {new} SET user_id = 7 RETURNING user_id") == 7


@pytest.mark.parametrize("below", ["", SHARDED], ids=["plain", "shards"])
@pytest.mark.parametrize(
    "setup",
    [
        "ALTER TABLE {0} REPLICA IDENTITY NOTHING",
        "ALTER TABLE {0} REPLICA IDENTITY FULL",
        """ALTER TABLE {0} ALTER "re quest" SET NOT NULL; CREATE UNIQUE INDEX {0}_k ON {0} (user_id, "re quest");
           ALTER TABLE {0} REPLICA IDENTITY USING INDEX {0}_k""",
    ],
)
def test_the_latest_partitions_own_identity(alice, below, setup):
    alice.run(ORDERS)
    add_partition(alice, "old", month(-1), month(0), below)
    for leaf in alice.column(LEAVES, "old"):
        alice.run(setup.format(leaf))
    # What a dry run shows works too.
    alice.run("".join(alice.column("SELECT snowflake_partition('t', '1 month', 0)")))
    alice.run(call())
    leaves = alice.column(LEAVES, "t")
    assert len(leaves) == (10 if below else 5)
    assert len({identity(alice, leaf) for leaf in leaves}) == 1


@pytest.mark.parametrize(
    "unique",
    [
        'CREATE UNIQUE INDEX ON {} (user_id, "re quest")',
        'ALTER TABLE {} ADD UNIQUE NULLS NOT DISTINCT (user_id, "re quest")',
        'CREATE UNIQUE INDEX ON {} (user_id, lower("re quest")) WHERE user_id > 0',
        'ALTER TABLE {} ADD EXCLUDE USING hash ("re quest" WITH =)',
    ],
)
def test_the_shards_unique_indexes(alice, unique):
    alice.run(ORDERS)
    add_partition(alice, "old", month(-1), month(0), SHARDED)
    alice.run("CREATE UNIQUE INDEX ON old (id); CREATE INDEX ON old_0 (user_id)")
    for leaf in alice.column(LEAVES, "old"):
        alice.run(unique.format(leaf))
    alice.run(f"{call()}; {INSERT}, (DEFAULT, 7, 'a') ON CONFLICT DO NOTHING")
    assert alice.value("SELECT count(*) FROM t") == 1
    assert {identity(alice, leaf)[2] for leaf in alice.column(LEAVES, "t")[2:]} == {2}


def test_new_gene_shards_have_the_parents_identity_and_their_siblings_indexes(alice):
    alice.run("""CREATE TABLE t (id bigint NOT NULL, n int, CONSTRAINT k UNIQUE (id))
                 PARTITION BY HASH (id gene_id_ops);
                 ALTER TABLE t REPLICA IDENTITY USING INDEX k; SELECT gene_partition('t', 2)""")
    assert identity(alice, "t_1") == ("i", "(id)", 1)
    alice.run("DROP TABLE t_1; CREATE UNIQUE INDEX ON t_0 (n)")
    assert alice.column("SELECT gene_partition('t', 2)::text") == ["t_1"]
    assert identity(alice, "t_1") == ("i", "(id)", 2)


def test_the_shards_of_a_first_month_have_the_identity_of_the_table_above(alice):
    alice.run(f"{ORDERS}; ALTER TABLE t REPLICA IDENTITY FULL")
    add_partition(alice, "old", month(-1), month(0), SHARDED)
    assert identity(alice, "old_1")[0] == "f"


def test_a_default_partition_is_the_model_if_there_is_no_other(alice):
    alice.run(f"""{ORDERS}; CREATE TABLE rest PARTITION OF t DEFAULT; CREATE UNIQUE INDEX ON rest (user_id);
                  ALTER TABLE rest REPLICA IDENTITY FULL; {call()}""")
    assert {identity(alice, leaf) for leaf in alice.column(LEAVES, "t")} == {("f", None, 1)}


@pytest.mark.parametrize("name", ["t", "t" * 61])
def test_the_identity_of_a_new_shard_finds_a_free_name(alice, name):
    alice.run(f"""CREATE TABLE {name} (id bigint NOT NULL) PARTITION BY HASH (id gene_id_ops);
                  SELECT gene_partition('{name}', 2); DROP TABLE {name}_1; CREATE TABLE t_1_identity ();
                  ALTER TABLE {name}_0 ADD CONSTRAINT k UNIQUE (id);
                  ALTER TABLE {name}_0 REPLICA IDENTITY USING INDEX k; SELECT gene_partition('{name}', 2)""")
    assert identity(alice, f"{name}_1") == ("i", "(id)", 1)
