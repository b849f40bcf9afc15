"""A shop whose tables get gene columns, and the statements of an application that knows nothing of them."""

import re

SHOP = """
    CREATE TABLE users (id bigint PRIMARY KEY DEFAULT snowflake_next(), name text);
    CREATE TABLE orders (
        id bigint PRIMARY KEY DEFAULT gene_default(), user_id bigint NOT NULL REFERENCES users, n int,
        CHECK (gene_matches(id, user_id)));
    CREATE TABLE items (
        id bigint PRIMARY KEY DEFAULT gene_default(), order_id bigint NOT NULL REFERENCES orders ON DELETE CASCADE,
        n int, CHECK (gene_matches(id, gene_shard(order_id))));
    CREATE VIEW sales AS SELECT orders.id AS sale, user_id, items.n FROM orders JOIN items ON order_id = orders.id
"""
ROWS = """
    INSERT INTO users SELECT u, 'user ' || u FROM generate_series(1, 40) AS u;
    INSERT INTO orders SELECT (n << 22) + (u << 10), u, n FROM generate_series(1, 39) AS u, generate_series(1, 2) AS n;
    INSERT INTO items SELECT id + i, id, i FROM orders, generate_series(1, 2) AS i WHERE user_id % 5 <> 0
"""
TABLES = "'{users,orders,items}'"
USER, ORDER, ITEM = 7, 1 << 22 | 7 << 10, 1 << 22 | 7 << 10 | 1

# Each concerns the rows of one user. $1 is that user, $2 an order and $3 an item.
ONE_SHARD = [
    "SELECT * FROM orders WHERE id = $2",
    "SELECT * FROM orders WHERE $1 = user_id AND n > 0",
    "SELECT * FROM items WHERE id = $3",
    "SELECT * FROM orders WHERE id IN ($2, $2::bigint)",
    "SELECT * FROM orders WHERE id = $2 OR user_id = $1 AND n = 2",
    "SELECT * FROM users u JOIN orders o ON o.user_id = u.id LEFT JOIN items i ON i.order_id = o.id WHERE i.id = $3",
    "SELECT * FROM users u JOIN orders o ON o.user_id = u.id LEFT JOIN items i ON i.order_id = o.id WHERE u.id = $1",
    "SELECT * FROM items, orders, users WHERE order_id = orders.id AND user_id = users.id AND orders.id = $2",
    "SELECT * FROM items RIGHT JOIN (SELECT id AS order_id, user_id FROM orders) o USING (order_id) WHERE user_id = $1",
    "SELECT * FROM sales WHERE sale = $2",
    "SELECT * FROM users JOIN sales ON user_id = id WHERE id = $1",
    "SELECT * FROM (SELECT user_id, count(*) FROM orders GROUP BY user_id) o WHERE user_id = $1",
    "SELECT * FROM (SELECT id FROM orders WHERE user_id = $1 ORDER BY id LIMIT 1) o LEFT JOIN items ON order_id = o.id",
    "WITH o AS MATERIALIZED (SELECT id FROM orders WHERE user_id = $1) SELECT * FROM o JOIN items ON order_id = o.id",
    "SELECT * FROM items WHERE order_id IN (SELECT id FROM orders WHERE user_id = $1)",
    "SELECT * FROM orders WHERE id = $2 AND id IN (SELECT order_id FROM items)",
    "SELECT * FROM orders o WHERE user_id = $1 AND EXISTS (SELECT FROM items WHERE order_id = o.id)",
    "SELECT (SELECT count(*) FROM items WHERE order_id = o.id) FROM orders o WHERE id = $2",
    "SELECT * FROM orders o, LATERAL (SELECT n FROM items WHERE order_id = o.id ORDER BY n LIMIT 1) i WHERE id = $2",
    "SELECT * FROM orders WHERE id = $2 FOR UPDATE",
    "UPDATE orders SET n = n + 1 WHERE id = $2 RETURNING n",
    "UPDATE items SET n = o.n FROM orders o WHERE order_id = o.id AND user_id = $1 RETURNING items.n",
    "DELETE FROM items WHERE id = $3 RETURNING n",
    "DELETE FROM items USING orders o WHERE order_id = o.id AND o.id = $2 RETURNING items.n",
]  # fmt: skip

# Each adds two rows.
INSERTS = [
    "INSERT INTO users (name) VALUES ('a'); INSERT INTO users DEFAULT VALUES",
    "INSERT INTO users (name) VALUES ('a'), ('b')",
    "INSERT INTO users (name, id) VALUES ('a', DEFAULT), ('b', snowflake_next())",
    "INSERT INTO users (name) SELECT name FROM users WHERE id < 3",
    "INSERT INTO users (name) SELECT 'a' FROM generate_series(1, 2)",
    "INSERT INTO orders (user_id) VALUES (5); INSERT INTO orders VALUES (DEFAULT, 6)",
    "INSERT INTO orders (user_id, n) VALUES (5, 1), (6, DEFAULT)",
    "INSERT INTO orders (id, user_id) VALUES (gene_next(5), 5), (DEFAULT, 6)",
    "INSERT INTO orders (gene, user_id) VALUES (5, 5), (DEFAULT, 6)",
    "INSERT INTO orders (user_id) VALUES (1 + (random() * 30)::int), (1 + (random() * 30)::int)",
    "INSERT INTO orders (user_id) SELECT id FROM users ORDER BY id LIMIT 2",
    "INSERT INTO orders (user_id, n) SELECT '5', '1' UNION ALL SELECT 6, 2",
    "INSERT INTO items (order_id, n) SELECT id, '3' FROM orders WHERE id IN (SELECT id FROM orders WHERE user_id = 39)",
    "WITH u AS (SELECT id FROM users WHERE id < 3) INSERT INTO orders (user_id) SELECT id FROM u",
    "WITH o AS (INSERT INTO orders (user_id) VALUES (5) RETURNING id) INSERT INTO items (order_id) SELECT id FROM o",
    "DO $$ BEGIN FOR u IN 1 .. 2 LOOP INSERT INTO orders (user_id) VALUES (u); END LOOP; END $$",
    f"INSERT INTO orders VALUES ({ORDER}, {USER}), (DEFAULT, 1), (DEFAULT, 2) ON CONFLICT (id) DO UPDATE SET n = 0",
]  # fmt: skip
COUNT = "SELECT (SELECT count(*) FROM users) + (SELECT count(*) FROM orders) + (SELECT count(*) FROM items)"


def with_values(statement):
    return re.sub(r"\$(\d)", lambda it: str([USER, ORDER, ITEM][int(it[1]) - 1]), statement)


def prepared(session, statement):
    """Prepares it in the place of the last one, and returns the command that runs it."""
    session.run(f"DEALLOCATE ALL; PREPARE p (int, bigint, bigint) AS {statement}")
    return f"EXECUTE p({USER}, {ORDER}, {ITEM})"


def add_gene_columns(session, tables=TABLES):
    """Runs what gene_distribute() would, but for what takes Citus."""
    plan = session.column(f"SELECT gene_distribute({tables})")
    session.run(
        "".join(statement for statement in plan if statement.split()[0] not in ("SELECT", "SET"))
    )


def partitioned_shop(session):
    """The shop with its rows, each table in eight partitions by its gene column."""
    columns = {
        "users": ("snowflake_next()", "name text", "gene_key_shard(id)"),
        "orders": (
            "gene_default()",
            "user_id bigint NOT NULL, n int, CHECK (gene_matches(id, user_id))",
            "gene_key_shard(user_id)",
        ),
        "items": (
            "gene_default()",
            "order_id bigint NOT NULL, n int, CHECK (gene_matches(id, gene_shard(order_id)))",
            "gene_shard(order_id)",
        ),
    }
    for table, (default, more, gene) in columns.items():
        session.run(f"""CREATE TABLE {table} (id bigint DEFAULT {default}, {more},
                            gene int DEFAULT gene_default() CHECK (gene = {gene}), PRIMARY KEY (id, gene))
                        PARTITION BY HASH (gene)""")
        for n in range(8):
            bound = f"FOR VALUES WITH (MODULUS 8, REMAINDER {n})"
            session.run(f"CREATE TABLE {table}_{n} PARTITION OF {table} {bound}")
    session.run(f"""ALTER TABLE orders ADD FOREIGN KEY (user_id, gene) REFERENCES users;
                    ALTER TABLE items ADD FOREIGN KEY (order_id, gene) REFERENCES orders ON DELETE CASCADE;
                    {SHOP[SHOP.index("CREATE VIEW") :]}; {ROWS}""")
