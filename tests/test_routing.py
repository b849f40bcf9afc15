"""Routing helpers against independent implementations, and the trigger."""

import random
import zlib

import jump
import pytest
from helpers import gene_table
from uhashring import HashRing

KEYS = [f"user:{n}:é" for n in range(3000)]


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 5, 8]])
def test_ketama_agrees_with_uhashring(db, weights):
    nodes = [f"10.0.0.{n}:11211" for n in range(5)]
    ring = HashRing(dict(zip(nodes, weights, strict=True)) if weights else nodes, hash_fn="ketama")
    arguments = [nodes, weights] if weights else [nodes]
    query = f"SELECT ketama_node(k, %s{', %s::int[]' * bool(weights)}) FROM unnest(%s::text[]) k"
    expected = [ring.get_node(key) for key in KEYS]
    assert db.column(query, *arguments, KEYS) == expected
    assert db.column(query, *[argument[::-1] for argument in arguments], KEYS) == expected


def test_a_cached_argument_is_noticed_when_it_changes(db):
    db.run("""CREATE FUNCTION each_call() RETURNS SETOF text LANGUAGE plpgsql AS $$
              DECLARE name text; nodes text[];
              BEGIN
                  FOREACH name IN ARRAY '{js,tsid,js}'::text[] LOOP
                      nodes := ARRAY[name];
                      RETURN NEXT ketama_node('k', nodes) || extract(year FROM snowflake_time(0, name));
                  END LOOP;
              END $$""")
    assert db.column("SELECT each_call()") == ["js2025", "tsid2020", "js2025"]


def test_the_largest_ring_from_a_toasted_column(db):
    db.run(
        "CREATE TABLE rings AS SELECT array_agg('n' || n) AS nodes FROM generate_series(1, 4096) n"
    )
    picked = db.column("SELECT ketama_node(k::text, nodes) FROM rings, generate_series(1, 200) k")
    assert len(set(picked)) > 180


def test_jump_hash_agrees_with_jump_consistent_hash(db):
    rng = random.Random(1)
    cases = [
        (rng.randrange(-(2**63), 2**63), rng.randrange(1, 2 ** rng.randint(1, 31))) for _ in KEYS
    ]
    query = "SELECT jump_shard(k, n) FROM unnest(%s::bigint[], %s::int[]) AS c (k, n)"
    assert db.column(query, *map(list, zip(*cases, strict=True))) == [
        jump.hash(key % 2**64, shards) for key, shards in cases
    ]


def test_gene_hash_is_crc32(db):
    hashed = db.column("SELECT gene_hash(k) FROM unnest(%s::text[]) k", KEYS)
    assert hashed == [zlib.crc32(key.encode()) & 4095 for key in KEYS]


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
