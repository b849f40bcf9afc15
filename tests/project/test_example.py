"""The recipes in examples/, and that they do what they say."""

import random
import re
import time

import pytest

from support.helpers import Session, repeating
from support.manual import code_blocks
from support.moves.tables import leftovers, shards
from tools.system import REPOSITORY, wait_until

RECIPES = sorted(REPOSITORY.glob("examples/orders/*.sql"))


def cook(server, recipes):
    return [server.psql(recipe.read_text()) for recipe in recipes]


def test_the_demo(db):
    tour, way_out = (REPOSITORY / "examples/demo.sql").read_text().split("-- There is a way out.")
    output = db.server.psql(tour, database=db.database)
    assert "Seq Scan on orders_10 orders" in output
    assert db.value("SELECT count(DISTINCT id) FROM notes") == 3
    assert len(shards(db, "orders")) == 17
    assert re.search(r"note_\w{26} +\| t", output) and re.search(r"invoices +\| bigint", output)
    db.server.psql(f"--{way_out}", database=db.database)
    assert db.value("SELECT count(DISTINCT id) FROM notes") == 4
    assert db.value("SELECT count(*) FROM pg_extension WHERE extname = 'snowflake_ext'") == 0
    assert db.value("SELECT note FROM notes ORDER BY id DESC LIMIT 1") == "without the extension"
    assert db.column("SELECT id > 2^53 FROM users ORDER BY id") == [False, False, True]


def test_the_procedure_reaches_all_128_tables(box):
    server = box.server()
    cook(server, RECIPES[:1])
    session = Session(server)
    for user in range(128):
        order = session.value("CALL route_order(%s, %s)", user, user)
        assert session.value("SELECT routed_amount(%s)", order) == user
    for db in range(8):
        tables = " UNION ALL ".join(f"SELECT {n}, user_id FROM orders_{n}" for n in range(16))
        found = server.execute(f"SELECT * FROM ({tables}) t WHERE user_id < 128", f"db{db}")
        assert found == [(table, table * 8 + db) for table in range(16)]


def test_the_order_system(box):
    server = box.server()
    plans, *_ = cook(server, RECIPES[1:6])
    scanned = sorted(re.findall(r" on (\w+_\d) ", plans))
    assert scanned == ["items_2", "orders_2", "orders_2", "payments_2", "payments_2"]
    session = Session(server)
    given = """SELECT user_id, product, paid, items.tableoid::regclass::text
               FROM orders JOIN items USING (order_id) JOIN payments USING (order_id) ORDER BY 2"""
    assert session.rows(given) == [(45, "milk", 5, "items_5"), (45, "tea", 5, "items_5")]

    session.run("""UPDATE orders SET merchant_id = 1 WHERE user_id = 3;
                   DELETE FROM orders WHERE user_id = 4; UPDATE hot_merchants SET ways = 6""")
    for merchant in (1, 7):
        direct = session.rows("SELECT * FROM orders WHERE merchant_id = %s", merchant)
        assert sorted(session.rows("SELECT * FROM orders_of_merchant(%s)", merchant)) == sorted(
            direct
        )
    assert session.column("SELECT shard FROM gene_skew('merchant_orders', 1.25) WHERE hot") == [
        1,
        2,
        3,
        4,
    ]

    paged = [2**63 - 1]
    while page := session.column("SELECT order_id FROM orders_before(%s, 700)", paged[-1]):
        paged += page
    assert paged[1:] == session.column("SELECT order_id FROM orders ORDER BY 1 DESC")

    assert_the_outbox_serves_each_consumer(session)


def assert_the_outbox_serves_each_consumer(session):
    def take(consumer, most=10):
        placed = "SELECT (payload ->> 'placed')::bigint FROM take_events(%s, %s)"
        return session.column(placed, consumer, most)

    def wait_for_the_clock():
        is_past = "SELECT max(snowflake_time(event_id, 'gene')) + '1 ms' < now() FROM outbox"
        wait_until(lambda: session.value(is_past), "the clock has passed all events")

    session.run("SELECT place_order(8, 1, 1)")
    wait_for_the_clock()
    assert take("mailer")[-1:] == take("search")[-1:] != []
    session.run("BEGIN; SELECT place_order(9, 1, 1); ROLLBACK")
    slow = session.another()
    orders = [slow.value("BEGIN; SELECT place_order(9, 1, 1)")]
    orders += [session.value("SELECT place_order(10, 1, 1)")]
    wait_for_the_clock()
    assert take("mailer") == []
    slow.run("COMMIT")
    assert [take("mailer", 1), take("mailer"), take("mailer")] == [orders[:1], orders[1:], []]

    session.run("BEGIN")
    assert take("search") == orders
    session.run("ROLLBACK; CALL trim_outbox()")
    assert session.column("SELECT gene_shard(event_id) FROM outbox ORDER BY 1") == [9, 10]
    assert take("search") == orders
    assert session.column("CALL trim_outbox(); TABLE outbox") == []


@pytest.mark.slow
@pytest.mark.once
def test_the_last_recipe_doubles_the_shards(box):
    server = box.server()
    cook(server, RECIPES[1:6])
    session = Session(server)
    joined = (
        "SELECT * FROM orders LEFT JOIN items USING (order_id) LEFT JOIN payments USING (order_id)"
    )
    before = set(session.rows(joined))
    cook(server, RECIPES[6:])
    assert set(session.rows(joined)) == before
    assert session.column("SELECT DISTINCT tableoid::regclass::text FROM items") == ["items_13"]
    assert shards(session, "orders") == {f"orders_{n}": (16, n) for n in range(16)}


@pytest.mark.slow
def test_the_manuals_shop_changes_under_load(db, alice):
    shop, *steps = code_blocks("docs/guide/moves.md", "sql")
    db.run(f"GRANT CREATE ON DATABASE {db.database} TO alice")
    alice.run(shop)
    # The amount of each order. A writer has the users, from 50 up, that leave its remainder.
    mine = "SELECT id, amount FROM orders WHERE user_id >= 50 AND user_id %% 2 = %s"
    ledgers = [dict(alice.rows(mine, n)) for n in range(2)]
    turns = [0, 0]

    def writer(n):
        session, rng, ledger = db.another("alice"), random.Random(n), ledgers[n]
        place = """WITH placed AS (INSERT INTO orders (user_id, amount) VALUES (%s, 1) RETURNING id)
                   INSERT INTO items SELECT id, 1 FROM placed RETURNING order_id"""

        def write():
            ledger[session.value(place, rng.randrange(50 + n, 10_000, 2))] = 1
            changed, deleted = rng.sample(list(ledger), 2)
            ledger[changed] += 1
            change = "UPDATE orders SET amount = amount + 1 WHERE id = %s RETURNING amount"
            assert session.value(change, changed) == ledger[changed]
            delete = "DELETE FROM orders WHERE id = %s RETURNING amount"
            assert session.value(delete, deleted) == ledger.pop(deleted)
            turns[n] += 1
            time.sleep(0.005)

        return write

    with repeating(*map(writer, range(2))):
        db.server.psql("SET ROLE alice;" + "".join(steps), database=db.database)
    assert min(turns) > 10
    assert [dict(alice.rows(mine, n)) for n in range(2)] == ledgers
    assert alice.value("SELECT count(*) FROM items") == 2000
    assert len(shards(alice, "orders_new")) == 9
    assert leftovers(db) == []
