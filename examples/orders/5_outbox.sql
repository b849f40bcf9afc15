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

-- Each consumer has a cursor, which is the ID of the last event that it has taken.
CREATE TABLE consumers (name text PRIMARY KEY, last_id bigint NOT NULL DEFAULT 0);

-- A consumer's next events. The horizon keeps its cursor from passing an event that
-- commits late. The cursor moves when the caller commits, so a consumer that fails
-- before then gets the same events again. Two processes of one consumer take turns.
CREATE FUNCTION take_events(consumer text, most integer) RETURNS SETOF outbox
LANGUAGE plpgsql AS $$
DECLARE
    taken_to bigint;
BEGIN
    SELECT last_id INTO STRICT taken_to FROM consumers WHERE name = consumer FOR UPDATE;
    RETURN QUERY
    WITH batch AS (
        SELECT * FROM outbox WHERE event_id > taken_to AND event_id < gene_horizon()
        ORDER BY event_id LIMIT most
    ), moved AS (
        UPDATE consumers SET last_id = (SELECT max(event_id) FROM batch)
        WHERE name = consumer AND EXISTS (SELECT FROM batch)
    )
    SELECT * FROM batch ORDER BY event_id;
END $$;

-- An event can go once every consumer has taken it.
CREATE PROCEDURE trim_outbox()
BEGIN ATOMIC
    DELETE FROM outbox WHERE event_id <= (SELECT min(last_id) FROM consumers);
END;

INSERT INTO consumers VALUES ('mailer'), ('search');
SELECT place_order(42, 7, 12.50);
SELECT pg_sleep(0.01);  -- a gene ID is below the horizon once the clock has passed it
SELECT * FROM take_events('mailer', 100);
SELECT * FROM take_events('search', 100);
CALL trim_outbox();
