-- Pages across all shards, newest first. IDs sort by time, so the last ID of a
-- page is the whole cursor, and each shard reads at most a page from its index.
-- During a burst, IDs are in the order of their making only within one gene.

CREATE FUNCTION orders_before(cursor bigint, page_size integer) RETURNS SETOF orders STABLE
BEGIN ATOMIC
    SELECT * FROM orders WHERE order_id < cursor ORDER BY order_id DESC LIMIT page_size;
END;

SELECT * FROM orders_before(9223372036854775807, 3);
SELECT coalesce(min(order_id), 0) AS cursor FROM orders_before(9223372036854775807, 3) \gset
SELECT * FROM orders_before(:cursor, 3);
