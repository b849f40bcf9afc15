-- IDs from a DEFAULT, and what they hold.
CREATE TABLE notes (id bigint PRIMARY KEY DEFAULT snowflake_next(), note text);
INSERT INTO notes (note) VALUES ('first'), ('second'), ('third');
SELECT id, note, created_at, worker_id, sequence, snowflake_encode(id) AS code
FROM notes, snowflake_parse(id);

-- UUIDs that sort by time.
SELECT uuid, comb_time(uuid) FROM (SELECT comb_uuid() AS uuid FROM notes) AS made;

-- An order's ID carries its user's gene, so both lead to the same shard.
CREATE TABLE orders (
    order_id bigint PRIMARY KEY DEFAULT gene_default(),
    user_id bigint NOT NULL,
    CHECK (gene_matches(order_id, user_id))
) PARTITION BY HASH (order_id gene_id_ops);
SELECT count(*) AS partitions FROM gene_partition('orders', 16);
INSERT INTO orders (user_id) VALUES (7), (42), (1001);
SELECT tableoid::regclass AS stored_in, order_id, gene_shard(order_id, 16),
       user_id, gene_key_shard(user_id, 16)
FROM orders;
EXPLAIN (COSTS OFF) SELECT * FROM orders WHERE user_id = 42;
