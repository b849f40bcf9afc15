-- From one table to 2 shards, and on to 4, while the application runs.

CREATE TABLE shop.two_shards (LIKE shop.one_table INCLUDING ALL)
PARTITION BY HASH (order_id gene_id_ops);
SELECT * FROM gene_partition('shop.two_shards', 2);
CALL shop.move('shop.one_table', 'shop.two_shards');

SELECT from_shard, to_shard, count(*) AS genes FROM gene_reshard_plan(2, 4) GROUP BY 1, 2 ORDER BY 1;

CREATE TABLE shop.four_shards (LIKE shop.one_table INCLUDING ALL)
PARTITION BY HASH (order_id gene_id_ops);
SELECT * FROM gene_partition('shop.four_shards', 4);
CALL shop.move('shop.two_shards', 'shop.four_shards');

DROP TABLE shop.one_table, shop.two_shards;
SELECT * FROM gene_skew('shop.four_shards');
