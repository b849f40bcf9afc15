"""A move that is under way is dumped and restored with its tables."""

import pytest

from support.helpers import Session
from support.moving import (
    MOVE,
    PREPARE,
    UNDO,
    id_type,
    interrupted,
    leftovers,
    phase,
    plain_tables,
    shards,
)


@pytest.fixture
def restored(db):
    """A function that restores a dump into a second database, and gives alice's session there."""
    name = f"{db.database}_restored"

    def restore(*options):
        db.run(f"CREATE DATABASE {name} STRATEGY file_copy")
        db.server.psql(db.server.client("pg_dump", *options, database=db.database), database=name)
        return Session(db.server, name, "alice")

    yield restore
    db.run(f"DROP DATABASE IF EXISTS {name} (FORCE)")


@pytest.mark.parametrize("call", [None, MOVE])
def test_a_move_goes_on_in_the_restored_database(owner, restored, call):
    owner.run(call) if call else interrupted(owner, rows=10)
    owner.run("DELETE FROM t WHERE id = 1")
    owner = restored()
    owner.run("DELETE FROM t WHERE id = 2")
    owner.run(MOVE)
    assert (id_type(owner), owner.value("SELECT count(*) FROM t")) == ("bigint", 98)
    owner.run(UNDO)
    assert (id_type(owner), owner.value("SELECT count(*) FROM t")) == ("integer", 98)


def test_so_does_a_split(alice, restored):
    alice.run("""CREATE TABLE t (id bigint PRIMARY KEY) PARTITION BY HASH (id gene_key_ops);
                 SELECT gene_partition('t', 1); INSERT INTO t SELECT generate_series(1, 100)""")
    interrupted(alice, rows=10, call="gene_split('t_0'")
    alice = restored()
    alice.run("CALL gene_split('t_0')")
    assert shards(alice, "t") == {"t_0": (2, 0), "t_1": (2, 1)}
    assert alice.value("SELECT count(*) FROM t_1") == 50


def test_a_dump_of_the_schema_alone_leaves_a_move_to_be_undone(owner, restored):
    owner.run(PREPARE)
    owner = restored("--schema-only")
    owner.run("INSERT INTO t VALUES (1)")
    assert phase(owner) == ["lost"]
    owner.fails("55006", "part of another move", MOVE)
    owner.run(UNDO)
    owner.run("DROP TABLE t2")
    assert (leftovers(owner), owner.column("SELECT id FROM t")) == ([], [1])


@pytest.mark.parametrize(
    ("call", "then", "result"), [(PREPARE, MOVE, "bigint"), (MOVE, UNDO, "integer")]
)
def test_a_move_goes_on_across_postgresql_18(db, call, then, result):
    """From 18 on, NOT NULL constraints have names. The state here is as the other side has it."""
    plain_tables(db, columns='"the key" int PRIMARY KEY, id int NOT NULL')
    state = "snowflake_move_" + db.value("SELECT 't'::regclass::oid::text")
    db.run(call)
    has_names = db.server.sandbox.major >= 18
    change = (r'NULL ("[^"]*"|\w+) ', "NULL ") if has_names else ("NULL ", "NULL name ")
    facts = "ARRAY(SELECT regexp_replace(unnest(shape), %s, %s))"
    assert db.value(f"SELECT shape <> {facts} FROM {state}", *change)
    db.run(f"UPDATE {state} SET shape = {facts}", *change)

    db.run("ALTER TABLE t ALTER id DROP NOT NULL")
    db.fails("55000", "DETAIL:  Gone from public.t: NOT NULL id\nHINT", then)
    db.run("ALTER TABLE t ALTER id SET NOT NULL")
    db.run(then)
    assert id_type(db) == result
