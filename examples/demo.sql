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

-- A heavy shard is split while it is in use.
SET client_min_messages = error;
CALL gene_split('orders_10');
SELECT tableoid::regclass AS stored_in, user_id FROM orders WHERE user_id = 42;

-- A table with serial keys, and a view on it, changes over without stopping.
CREATE TABLE users (id serial PRIMARY KEY, name text);
CREATE VIEW names AS SELECT id, name FROM users;
INSERT INTO users (name) VALUES ('old'), ('older');
CALL snowflake_adopt_online('users', 'id');
RESET client_min_messages;
INSERT INTO users (name) VALUES ('new');
SELECT * FROM names;

-- The primary key serves queries by time, and a pasted ID tells what it is.
SELECT count(*) FROM notes WHERE snowflake_time(id) > now() - interval '1 hour';
SELECT form, layout, created_at FROM snowflake_inspect('1ASD-13XH-1F800') LIMIT 1;

-- A reader that stops at the horizon misses no row that commits late.
SELECT id, note FROM notes WHERE id > 0 AND id < snowflake_horizon() ORDER BY id;

-- The public gets a sealed ID, which tells nothing and can't be made up.
CREATE TABLE secret AS SELECT sha256(uuid_send(gen_random_uuid())) AS key;
SELECT id, sealed, snowflake_unseal(sealed, key, 'note') = id AS comes_back
FROM notes, secret, snowflake_seal(id, key, 'note') AS sealed LIMIT 1;

-- An integer key is widened under a publication and a materialized view.
CREATE TABLE invoices (id serial PRIMARY KEY, total numeric);
CREATE MATERIALIZED VIEW latest AS SELECT max(id) FROM invoices;
SET client_min_messages = error;
CREATE PUBLICATION books FOR TABLE invoices;
CALL snowflake_widen('invoices', 'id');
RESET client_min_messages;
SELECT tablename AS published, pg_typeof((TABLE latest)) FROM pg_publication_tables;

-- There is a way out. Plain SQL takes the extension's place, and IDs go on rising.
DROP TABLE orders;
SELECT count(*) AS statements FROM snowflake_eject(dry_run => false);
INSERT INTO notes (note) VALUES ('without the extension') RETURNING id;
