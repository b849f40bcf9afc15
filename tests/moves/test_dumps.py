"""A move that is under way is dumped and restored with its tables."""

import pytest

from support.helpers import Session
from support.moves.tables import (
    MOVE,
    PREPARE,
    UNDO,
    id_type,
    interrupted,
    leftovers,
    phase,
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


def test_a_dump_may_restore_the_target_first_and_print_a_check_otherwise(alice, restored):
    alice.run("""CREATE TABLE users (id int PRIMARY KEY, state varchar(9) CHECK (state IN ('new', 'paid')),
                                     CHECK (id BETWEEN 1 AND 9 AND state <> ''));
                 INSERT INTO users VALUES (1, 'new'); CREATE TABLE sharded (LIKE users)""")
    alice.run("CALL snowflake_move('users', 'sharded', switch => false)")
    alice = restored()
    alice.run("CALL snowflake_move('users', 'sharded')")
    assert phase(alice) == ["switched"]


def test_a_check_that_differs_only_in_its_parentheses_is_another(owner):
    add = "ALTER TABLE t ADD CONSTRAINT c CHECK"
    owner.run(f"{add} (n > 0 AND id > 0 OR id < 0)")
    owner.run(PREPARE)
    owner.run(f"ALTER TABLE t DROP CONSTRAINT c; {add} (n > 0 AND (id > 0 OR id < 0))")
    owner.fails("55000", "have been altered", MOVE)
