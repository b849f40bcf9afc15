-- One partitioned table, read by order or by user.

CREATE TABLE orders (
    order_id bigint PRIMARY KEY,
    user_id bigint NOT NULL,
    merchant_id bigint NOT NULL,
    amount numeric NOT NULL,
    CHECK (gene_matches(order_id, user_id))
) PARTITION BY HASH (order_id gene_id_ops);
SELECT count(*) AS partitions FROM gene_partition('orders', 8);
CREATE INDEX ON orders (user_id);

INSERT INTO orders VALUES (gene_next(42), 42, 7, 5.00) RETURNING order_id \gset

-- Each reads one partition.
EXPLAIN (COSTS OFF) SELECT * FROM orders WHERE order_id = :order_id;
EXPLAIN (COSTS OFF) SELECT * FROM orders WHERE user_id = 42;
