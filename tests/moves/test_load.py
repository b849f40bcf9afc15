"""Moves under load, and with faults. The application is in move_load.py."""

import random
import threading
import time

import psycopg
import pytest

from support.helpers import Session
from support.move_load import SCHEMA, application
from support.moving import id_type, leftovers, owner_of, phase, shards

SLOWLY = "batch => 20, pause => '5 ms'"
WIDE = "CREATE TABLE wide (id bigint, user_id int, code bigint, n int)"
BY_GENE = """CREATE TABLE sharded (LIKE orders) PARTITION BY HASH (id gene_key_int4_ops);
             SELECT gene_partition('sharded', 2)"""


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


def shard(call, sql):
    sql(BY_GENE)
    call(f"snowflake_move('orders', 'sharded', {SLOWLY})")
    call("snowflake_move_finish('orders')")
    call(f"gene_reshard('orders', 4, {SLOWLY})")
    call(f"gene_reshard('orders', 3, {SLOWLY})")
    assert shards(sql("SELECT"), "orders") == {f"orders_{n}": (3, n) for n in range(3)}


STORIES = [pytest.param(widen, "UNIQUE", id="widen"), pytest.param(shard, "", id="shard")]


@pytest.mark.parametrize(("story", "unique"), STORIES)
def test_the_application_notices_nothing(db, alice, story, unique, seed):
    alice.run(SCHEMA.format(unique=unique))
    with application(db, seed) as let_all_commit:

        def call(procedure):
            alice.run(f"CALL {procedure}")
            let_all_commit(3)

        story(call, lambda statement: [alice.run(statement), alice][1])
    assert leftovers(db) == []


class Saboteur:
    """Interrupts a call once in each phase that it tells of, after a random delay, and once more
    at a random time. It then calls again."""

    def __init__(self, server, faults, rng):
        self.server, self.faults, self.rng = server, faults, rng
        self.struck = set()

    def strike(self, fault, pid, delay):
        time.sleep(delay)
        if fault == "crash":
            self.server.kill()
            self.server.start()
        else:
            self.server.execute(f"SELECT pg_{fault}_backend({pid})")

    def attempt(self, procedure, spared):
        """Whether the call came to its end."""
        strikes = []

        def notice(phase, longest=0.01):
            if not strikes and phase not in spared:
                spared.add(phase)
                self.struck.add(phase)
                plan = self.rng.choice(self.faults), session.pid, self.rng.random() * longest
                strikes.append(threading.Thread(target=self.strike, args=plan))
                strikes[0].start()

        with Session(self.server, user="alice") as session:
            session.connection.add_notice_handler(
                lambda n: (
                    n.message_primary.startswith("move of")
                    and notice(n.message_primary.split(": ")[1].split(",")[0])
                )
            )
            notice("any", 0.2)
            try:
                session.run(f"CALL {procedure}")
            except psycopg.OperationalError as error:
                assert strikes and error.sqlstate in (None, "57014", "57P01"), error
                return False
            finally:
                for strike in strikes:
                    strike.join()
        return True

    def call(self, procedure):
        spared = set()
        while not self.attempt(procedure, spared):
            with Session(self.server) as session:
                if procedure.startswith("snowflake_move_") and not phase(session):
                    return  # The fault came when all was done.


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
