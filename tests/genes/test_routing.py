"""Routing helpers against independent implementations."""

import bisect
import hashlib
import random
import struct
import zlib

import jump
import psycopg
import pytest
from uhashring import HashRing

from support.helpers import Session
from support.pausing import process_status
from tools.system import AS_OWNER, run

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


def libketama(nodes):
    """A function from a key to its node, for nodes of equal weight, in libketama's arithmetic."""

    def single(number):
        return struct.unpack("f", struct.pack("f", number))[0]

    def words(text):
        return struct.unpack("<4I", hashlib.md5(text.encode()).digest())

    digests = int(single(single(1 / len(nodes)) * 40.0 * len(nodes)))
    points = sorted(
        (p, node) for node in nodes for i in range(digests) for p in words(f"{node}-{i}")
    )
    return lambda key: points[bisect.bisect_left(points, (words(key)[0], "")) % len(points)][1]


@pytest.mark.parametrize(("count", "differing"), [(60, range(1)), (61, range(45, 105))])
def test_the_style_libketama_is_exact_where_the_default_is_not(db, count, differing):
    nodes = [f"10.0.0.{n}:11211" for n in range(count)]
    query = """SELECT ketama_node(k, n), ketama_node(k, n, NULL, 'libketama'), ketama_node(k, n, NULL, ' Stable')
               FROM unnest(%s::text[]) AS k, CAST(%s AS text[]) AS n"""
    default, exact, stable = zip(*db.rows(query, KEYS, nodes), strict=True)
    assert list(exact) == list(map(libketama(nodes), KEYS))
    assert sum(a != b for a, b in zip(default, exact, strict=True)) in differing
    assert stable == default


def test_the_style_stable_moves_keys_only_to_the_node_that_grew(db):
    query = """SELECT DISTINCT after FROM unnest(%s::text[]) AS k,
                   ketama_node(k, '{a,b,c}', '{1,2,3}', 'stable') AS before,
                   ketama_node(k, '{a,b,c}', '{1,2,7}', 'stable') AS after
               WHERE before <> after"""
    assert db.column(query, KEYS) == ["c"]
    db.fails(
        "22023", "sum of weights.*16384", "SELECT ketama_node('k', '{a}', '{16385}', 'stable')"
    )
    db.fails("22023", "libketama or stable", "SELECT ketama_node('k', '{a}', '{1}', 'nginx')")
    assert db.value("SELECT ketama_node('k', '{a}', '{1}', NULL)") is None


def test_node_lists_that_alternate_keep_their_rings(db):
    """Building a ring for each row would take over ten minutes."""
    lists = [[f"{side}{n}" for n in range(4096)] for side in "ab"]
    db.run("SET statement_timeout = '1min'")
    query = """SELECT left(ketama_node(k::text, CASE k %% 2 WHEN 0 THEN %s::text[] ELSE %s::text[] END), 1)
               FROM generate_series(0, 19999) AS k"""
    assert db.column(query, *lists) == ["a", "b"] * 10_000


def limit_memory(session, megabytes):
    """Lets a backend's address space grow by that much."""
    limit = int(process_status(session.pid, "VmSize")) * 1024 + megabytes * 2**20
    run("prlimit", f"--pid={session.pid}", f"--as={limit}", **AS_OWNER)


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [120, 170, 220, 270, 320, 600])
def test_a_huge_node_name_is_at_worst_out_of_memory(box, megabytes):
    session = Session(box.server())
    limit_memory(session, megabytes)
    try:
        assert session.value("SELECT length(ketama_node('k', ARRAY[repeat('n', 50000000)]))") == 5e7
    except psycopg.errors.OutOfMemory:
        assert megabytes < 600
    assert session.value("SELECT ketama_node('k', '{a}')") == "a"


@pytest.mark.slow
def test_many_large_rings_in_one_query_stay_within_a_bound(box):
    session = Session(box.server())
    limit_memory(session, 150)
    nodes = "ARRAY(SELECT '{}.' || n FROM generate_series(1, 4096) AS n)".format
    calls = ", ".join(f"ketama_node('k', {nodes(call)})" for call in range(40))
    assert [int(node.split(".")[0]) for node in session.rows(f"SELECT {calls}")[0]] == [*range(40)]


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
