-- An event written in the order's transaction. Its ID carries the same gene, so
-- it lands on the order's shard, and no transaction spans two.

CREATE TABLE outbox (event_id bigint PRIMARY KEY, payload jsonb NOT NULL)
PARTITION BY HASH (event_id gene_id_ops);
SELECT count(*) AS partitions FROM gene_partition('outbox', 8);

CREATE FUNCTION place_order(user_id bigint, merchant_id bigint, amount numeric) RETURNS bigint
BEGIN ATOMIC
    WITH placed AS (
        INSERT INTO orders (user_id, merchant_id, amount) VALUES (user_id, merchant_id, amount)
        RETURNING order_id
    ), announced AS (
        INSERT INTO outbox
        SELECT gene_next(user_id), jsonb_build_object('placed', order_id::text) FROM placed
    )
    SELECT order_id FROM placed;
END;

-- A relay deletes what it has sent. It must not remember "the last ID sent"
-- instead: a transaction with a lower ID may commit later.
CREATE FUNCTION take_events(most integer) RETURNS SETOF outbox
BEGIN ATOMIC
    DELETE FROM outbox WHERE event_id = ANY (ARRAY(
        SELECT event_id FROM outbox ORDER BY event_id LIMIT most FOR UPDATE SKIP LOCKED))
    RETURNING *;
END;

SELECT place_order(42, 7, 12.50);
SELECT * FROM take_events(100);
