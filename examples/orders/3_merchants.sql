-- A merchant's orders, through a second table that a trigger keeps. It is
-- sharded by the merchant's gene, or by several if the merchant is hot.

-- Raise ways freely: the old genes are among the new. Never lower it.
CREATE TABLE hot_merchants (merchant_id bigint PRIMARY KEY, ways integer NOT NULL);
CREATE FUNCTION ways(merchant bigint) RETURNS integer STABLE
RETURN coalesce((SELECT ways FROM hot_merchants WHERE merchant_id = merchant), 1);

CREATE TABLE merchant_orders (
    gene bigint,
    merchant_id bigint,
    order_id bigint,
    PRIMARY KEY (merchant_id, order_id, gene)
) PARTITION BY HASH (gene gene_key_ops);
SELECT count(*) AS partitions FROM gene_partition('merchant_orders', 8);

CREATE FUNCTION index_by_merchant() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN
        DELETE FROM merchant_orders
        WHERE merchant_id = OLD.merchant_id AND order_id = OLD.order_id;
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO merchant_orders
        VALUES (gene_spread(NEW.merchant_id, NEW.order_id, ways(NEW.merchant_id)),
                NEW.merchant_id, NEW.order_id);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER index_by_merchant AFTER INSERT OR DELETE OR UPDATE OF order_id, merchant_id
ON orders FOR EACH ROW EXECUTE FUNCTION index_by_merchant();
INSERT INTO merchant_orders SELECT gene_key_shard(merchant_id), merchant_id, order_id FROM orders;

CREATE FUNCTION orders_of_merchant(merchant bigint) RETURNS SETOF orders STABLE
BEGIN ATOMIC
    SELECT orders.*
    FROM unnest(gene_spread_all(merchant, ways(merchant))) AS genes (gene)
    JOIN merchant_orders USING (gene)
    JOIN orders USING (order_id)
    WHERE merchant_orders.merchant_id = merchant;
END;

-- Merchant 1 takes half of all orders, and is spread over four genes.
INSERT INTO hot_merchants VALUES (1, 4);
INSERT INTO orders (user_id, merchant_id, amount)
SELECT n % 500, CASE n % 2 WHEN 0 THEN 1 ELSE 2 + n / 2 % 40 END, n % 90 + 10
FROM generate_series(1, 4000) AS n;

SELECT tableoid::regclass AS shard, count(*) FROM merchant_orders
WHERE merchant_id = 1 GROUP BY 1 ORDER BY 1;
SELECT count(*) FROM orders_of_merchant(1);
