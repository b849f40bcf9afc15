-- Orders, items and payments. All rows of one user are on one shard.

CREATE TABLE users (user_id bigint PRIMARY KEY DEFAULT snowflake_next(), email text NOT NULL UNIQUE);

CREATE TABLE orders (
    order_id bigint PRIMARY KEY DEFAULT gene_default(),
    user_id bigint NOT NULL REFERENCES users,
    merchant_id bigint NOT NULL,
    amount numeric NOT NULL,
    CHECK (gene_matches(order_id, user_id))
) PARTITION BY HASH (order_id gene_id_ops);
CREATE INDEX ON orders (user_id);

-- A child's gene is that in its order's ID.
CREATE TABLE items (
    item_id bigint DEFAULT gene_default(),
    order_id bigint REFERENCES orders ON DELETE CASCADE,
    product text NOT NULL,
    PRIMARY KEY (order_id, item_id),
    CHECK (gene_matches(item_id, gene_shard(order_id)))
) PARTITION BY HASH (order_id gene_id_ops);

CREATE TABLE payments (
    payment_id bigint DEFAULT gene_default(),
    order_id bigint REFERENCES orders,
    paid numeric NOT NULL,
    PRIMARY KEY (order_id, payment_id),
    CHECK (gene_matches(payment_id, gene_shard(order_id)))
) PARTITION BY HASH (order_id gene_id_ops);

SELECT count(*) AS partitions FROM unnest('{orders,items,payments}'::regclass[]) AS t, gene_partition(t, 8);

INSERT INTO users SELECT n, n || '@example.com' FROM generate_series(0, 499) AS n;
INSERT INTO orders (user_id, merchant_id, amount) VALUES (42, 7, 5.00) RETURNING order_id \gset
INSERT INTO items (order_id, product) VALUES (:order_id, 'tea'), (:order_id, 'milk');
INSERT INTO payments (order_id, paid) VALUES (:order_id, 5.00) RETURNING payment_id \gset

-- Each reads one partition of each table.
EXPLAIN (COSTS OFF) SELECT * FROM orders WHERE order_id = :order_id;
EXPLAIN (COSTS OFF) SELECT * FROM payments WHERE payment_id = :payment_id;
SET enable_partitionwise_join = on;
EXPLAIN (COSTS OFF)
SELECT * FROM orders JOIN items USING (order_id) JOIN payments USING (order_id) WHERE user_id = 42;

SELECT order_id, amount FROM users JOIN orders USING (user_id) WHERE email = '42@example.com';

-- An ID can't change its gene, so an order that changes user is a new order. The lock
-- keeps new children from being added to the old one meanwhile.
CREATE FUNCTION give_order(old_id bigint, new_user bigint, OUT new_id bigint) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO orders (user_id, merchant_id, amount)
    SELECT new_user, merchant_id, amount FROM orders WHERE order_id = old_id FOR UPDATE
    RETURNING order_id INTO STRICT new_id;
    UPDATE items SET order_id = new_id, item_id = gene_next(new_user) WHERE order_id = old_id;
    UPDATE payments SET order_id = new_id, payment_id = gene_next(new_user) WHERE order_id = old_id;
    DELETE FROM orders WHERE order_id = old_id;
END $$;

SELECT give_order(:order_id, 45);
SELECT tableoid::regclass AS shard, * FROM items;
