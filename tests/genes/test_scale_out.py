"""Shards on other servers, through postgres_fdw."""

import pytest

from support.helpers import Session, gene_table, link, settings

COLUMNS = "order_id bigint NOT NULL, user_id bigint NOT NULL, note text"
CHECK = "CHECK (gene_matches(order_id, user_id))"


def statements_on_orders(server):
    return sum("orders_" in line and "LOG:" in line for line in server.log().splitlines())


@pytest.fixture(params=["user_id", "order_id"])
def cluster(box, request):
    """A coordinator's session, its two shard servers, and the partition key."""
    by = request.param
    coordinator = Session(box.server(settings(worker_id=0)))
    shards = [box.server(settings(worker_id=n) | {"log_statement": "all"}) for n in (1, 2)]
    for n, shard in enumerate(shards):
        session = Session(shard)
        gene_table(session, "orders", by, 4, f"note text, PRIMARY KEY ({by}, note)")
        session.run("""CREATE TRIGGER assign BEFORE INSERT ON orders
                       FOR EACH ROW EXECUTE FUNCTION gene_assign(order_id, user_id)""")
        link(coordinator, f"shard {n}", shard)
    opclass = "gene_key_ops" if by == "user_id" else "gene_id_ops"
    coordinator.run(f"""CREATE TABLE orders ({COLUMNS}, {CHECK}) PARTITION BY HASH ({by} {opclass});
                        SELECT gene_partition('orders', 4, '{{"shard 0","shard 1"}}')""")
    return coordinator, shards, by


def test_only_one_foreign_server_is_asked(cluster):
    coordinator, shards, by = cluster
    # A trigger can't fill the partition key, so there the coordinator makes the IDs.
    new_id = "NULL" if by == "user_id" else "gene_next(u)"
    orders = dict(coordinator.rows(f"""INSERT INTO orders SELECT {new_id}, u, 'new'
                                       FROM generate_series(0, 99) u RETURNING user_id, order_id"""))  # fmt: skip
    for user, order in orders.items():
        assert order >> 10 & 4095 == user
        assert order >> 6 & 15 == (1 + user % 2 if by == "user_id" else 0)
    assert coordinator.column("SELECT rows FROM gene_skew('orders')") == [25] * 4

    for user in (6, 7):
        for column, value in [("order_id", orders[user]), ("user_id", user)]:
            before = [statements_on_orders(shard) for shard in shards]
            session = coordinator.another(options="-c plan_cache_mode=force_generic_plan")
            session.run(f"PREPARE p (bigint) AS SELECT user_id FROM orders WHERE {column} = $1")
            assert session.value(f"EXECUTE p({value})") == user
            update = f"UPDATE orders SET note = 'paid' WHERE {column} = {value} RETURNING user_id"
            assert "Foreign Update on orders_" in session.plan(update)
            assert "Foreign Scan" not in session.plan(update)
            assert session.value(update) == user
            asked = [statements_on_orders(s) > was for s, was in zip(shards, before, strict=True)]
            assert asked == [user % 2 == 0, user % 2 == 1]


def test_a_default_on_the_coordinator_makes_the_ids(cluster):
    coordinator, _, _ = cluster
    coordinator.run("""ALTER TABLE orders ALTER order_id SET DEFAULT gene_default();
                       INSERT INTO orders (user_id, note) VALUES (6, 'new'), (7, 'new')""")
    made = (
        "SELECT user_id, gene, worker_id FROM orders, snowflake_parse(order_id, 'gene') ORDER BY 1"
    )
    assert coordinator.rows(made) == [(6, 6, 0), (7, 7, 0)]
