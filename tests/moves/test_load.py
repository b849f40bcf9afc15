"""Moves under load, and with faults. The application is in support/moves/load.py."""

import random

import pytest

from support.helpers import Session
from support.moves.load import SCHEMA, Saboteur, application
from support.moves.tables import id_type, leftovers, owner_of, shards

SLOWLY = "batch => 20, pause => '5 ms'"
WIDE = "CREATE TABLE wide (id bigint, user_id int, code bigint, n int)"
BY_GENE = """CREATE TABLE sharded (LIKE orders) PARTITION BY HASH (id gene_key_int4_ops);
             SELECT gene_partition('sharded', 2)"""
DIVIDED = "CREATE TABLE sharded (LIKE orders) PARTITION BY HASH (id gene_key_int4_ops);" + "".join(
    f"""CREATE TABLE s{n} PARTITION OF sharded FOR VALUES WITH (MODULUS 2, REMAINDER {n})
        PARTITION BY RANGE (id);
        CREATE TABLE s{n}_old PARTITION OF s{n} FOR VALUES FROM (MINVALUE) TO (100);
        CREATE TABLE s{n}_new PARTITION OF s{n} FOR VALUES FROM (100) TO (MAXVALUE);"""
    for n in range(2)
)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("move_seeds")))


def widen(call, sql):
    """With a second unique index, in which outdated copies collide."""
    sql(WIDE)
    call(f"snowflake_move('orders', 'wide', {SLOWLY}, switch => false)")
    call("snowflake_move_undo('orders')")
    call(f"snowflake_move('orders', 'wide', {SLOWLY})")
    assert id_type(sql("SELECT"), "orders") == "bigint"
    call("snowflake_move_undo('orders')")
    assert id_type(sql("DROP TABLE wide"), "orders") == "integer"
    call(f"snowflake_adopt_online('orders', 'id', {SLOWLY})")
    assert id_type(sql("SELECT"), "totals") == "bigint"


def shard(call, sql, target=BY_GENE):
    sql(target)
    call(f"snowflake_move('orders', 'sharded', {SLOWLY})")
    call("snowflake_move_finish('orders')")
    call(f"gene_reshard('orders', 4, {SLOWLY})")
    call(f"gene_reshard('orders', 3, {SLOWLY})")
    assert shards(sql("SELECT"), "orders") == {f"orders_{n}": (3, n) for n in range(3)}


def shard_in_two_levels(call, sql):
    shard(call, sql, DIVIDED)
    assert sql("SELECT").value("SELECT count(*) FROM pg_partition_tree('orders') WHERE isleaf") == 6


STORIES = [pytest.param(widen, "UNIQUE", id="widen"), pytest.param(shard, "", id="shard")]
TWO_LEVELS = pytest.param(shard_in_two_levels, "", id="levels", marks=pytest.mark.slow)


@pytest.mark.parametrize(("story", "unique"), [*STORIES, TWO_LEVELS])
def test_the_application_notices_nothing(db, alice, story, unique, seed):
    alice.run(SCHEMA.format(unique=unique))
    with application(db, seed) as let_all_commit:

        def call(procedure):
            alice.run(f"CALL {procedure}")
            let_all_commit(3)

        story(call, lambda statement: [alice.run(statement), alice][1])
    assert leftovers(db) == []


@pytest.mark.slow
@pytest.mark.parametrize(("story", "unique"), STORIES)
def test_a_move_survives_faults_in_every_phase(box, story, unique, seed):
    server = box.server()
    server.execute("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
    db = Session(server)
    owner_of(db).run(SCHEMA.format(unique=unique))
    saboteur = Saboteur(server, ["cancel", "terminate"] * 2 + ["crash"], random.Random(seed))

    def sql(statement):
        (alice := db.another("alice")).run(statement)
        return alice

    with application(db, seed, survives_crashes=True) as let_all_commit:
        story(lambda procedure: [saboteur.call(procedure), let_all_commit()], sql)
    assert saboteur.struck >= {"copying", "catching up", "waiting", "verifying", "validating"}
    assert leftovers(db.another()) == []
