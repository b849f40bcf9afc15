"""The recipes in examples/, and that they do what they say."""

import random
import re

from helpers import Session, repeating

from tools.example import RECIPES
from tools.system import REPOSITORY, wait_until


def cook(server, recipes):
    return [server.psql(recipe.read_text()) for recipe in recipes]


def test_the_demo(db):
    output = db.server.psql((REPOSITORY / "examples/demo.sql").read_text(), database=db.database)
    assert "Seq Scan on orders_10 orders" in output
    assert db.value("SELECT count(DISTINCT id) FROM notes") == 3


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


def test_a_move_under_concurrent_writes_loses_and_repeats_no_order(box):
    server = box.server()
    cook(server, RECIPES[6:7])
    before = server.execute("SELECT order_id, amount FROM shop.one_table")
    ledgers = [dict(before[n::4]) for n in range(4)]
    writes = []

    def writer(n):
        session, rng, ledger = Session(server), random.Random(n), ledgers[n]
        orders = list(ledger)

        def write():
            amount = rng.choice([None, rng.randrange(1000), rng.randrange(1000)])
            if rng.random() < 0.4:
                orders.append(session.value("CALL shop.place(%s, 1)", rng.randrange(10**6)))
                ledger[orders[-1]] = 1
            elif ledger[order := rng.choice(orders)] is not None:
                session.run("CALL shop.amend(%s, %s)", order, amount)
                ledger[order] = amount
            writes.append(n)

        return write

    move, cleanup = RECIPES[7].read_text().split("DROP TABLE")
    with repeating(*map(writer, range(4))):
        wait_until(lambda: len(set(writes)) == 4, "all writers have started")
        started = len(writes)
        server.psql(move)
        assert len(writes) > started + 50
    server.psql(f"DROP TABLE{cleanup}")

    expected = [row for ledger in ledgers for row in ledger.items() if row[1] is not None]
    assert sorted(server.execute("SELECT order_id, amount FROM shop.four_shards")) == sorted(
        expected
    )
    assert server.execute("SELECT DISTINCT home FROM shop.homes") == [("shop.four_shards",)]


def test_a_mirrored_update_keeps_the_rows_that_reference_the_copy(db):
    db.server.psql(RECIPES[6].read_text(), database=db.database)
    db.run("""
        CREATE TABLE target (LIKE shop.one_table INCLUDING ALL) PARTITION BY HASH (order_id gene_id_ops);
        SELECT gene_partition('target', 2);
        CREATE TABLE items (order_id bigint REFERENCES target ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TRIGGER mirror AFTER INSERT OR UPDATE OR DELETE ON shop.one_table
            FOR EACH ROW EXECUTE FUNCTION shop.mirror('target');
        UPDATE shop.one_table SET amount = 1 WHERE user_id <= 3;
        INSERT INTO items SELECT order_id FROM target;
        UPDATE shop.one_table SET amount = 2 WHERE user_id = 1;
        UPDATE shop.one_table SET order_id = gene_next(7), user_id = 7 WHERE user_id = 2;
        DELETE FROM shop.one_table WHERE user_id = 3
    """)
    kept = "SELECT user_id, amount FROM items JOIN target USING (order_id)"
    assert sorted(db.rows(kept)) == [(1, 2), (7, 1)]
    assert db.rows("TABLE target EXCEPT TABLE shop.one_table") == []
